class CreateShop < ActiveRecord::Migration[7.2]
  def change
    create_table :products do |t|
      t.string :sku, null: false, index: { unique: true }
      t.string :name
      t.decimal :price, precision: 10, scale: 2
      t.datetime :released_at
      t.binary :photo, size: :medium
    end
    create_table :orders do |t|
      t.references :product, null: false, foreign_key: true
      t.integer :quantity, null: false
    end
    create_table(:visits) { |t| t.integer :seconds, null: false }
  end
end
