class AddStock < ActiveRecord::Migration[7.2]
  def change
    add_column :products, :stock, :integer, null: false, default: 0
  end
end
