require "logger"
require "rails"
require "active_record/railtie"
require "active_job/railtie"
require "action_controller/railtie"

ENV["DATABASE_URL"] = format("mysql2://%s:%s@127.0.0.1:%s/%s?encoding=utf8mb4", *ENV.values_at(*%w[DB_USER DB_PASSWORD DB_PORT DB_NAME]))
Rails.env = "production"

class Shop < Rails::Application
  config.load_defaults 7.2
  config.root = ENV["SNIPPETS"]
  config.api_only = true
  config.eager_load = false
  config.secret_key_base = "test"
  config.logger = Logger.new($stderr, level: :error)
  config.log_level = :error
  config.active_job.queue_adapter = :inline
end
require File.join(ENV["SNIPPETS"], "conn_tag")
Shop.initialize!

class Product < ActiveRecord::Base
  has_many :orders
end
class Order < ActiveRecord::Base; end
class Visit < ActiveRecord::Base; end
class Draft < ActiveRecord::Base; end

class CartsController < ActionController::API
  def show = render(plain: Product.find(params[:id]).sku)
end

class InvoiceJob < ActiveJob::Base
  def perform = puts("invoices #{Order.count}")
end

def tagged(name, &work) = ConnTag.set(process: name, &work)
def db = ActiveRecord::Base.lease_connection

def migrate
  ActiveRecord::Migration.verbose = false
  migrations = ActiveRecord::MigrationContext.new(File.join(__dir__, "migrate"))
  tagged("migration") do
    migrations.migrate
    migrations.rollback
    migrations.migrate
  end
  ActiveRecord::SchemaDumper.dump(ActiveRecord::Base.connection_pool, $stdout)
end

def shop
  photo = (0..255).to_a.pack("C*") * 4096
  hat = tagged("catalog") do
    released_at = Time.utc(2024, 2, 29, 23, 59, 58, 123_456)
    made = Product.create!(sku: "hat", name: ENV["NAME"], price: "19.99", stock: 10, released_at:, photo:)
    pen = Product.create!(sku: "pen")
    puts "ids #{made.id} #{pen.id}", "name #{made.reload.name}", "price #{made.price}"
    puts "released #{made.released_at.strftime('%F %T.%6N')}", "photo #{made.photo == photo}", "null #{pen.reload.price.nil?}"
    Visit.insert_all((1..2000).map { |seconds| { seconds: } })
    made
  end

  tagged("checkout") do
    hat.with_lock do
      hat.update!(stock: hat.stock - 2)
      sleep 0.2
      puts "order #{hat.orders.create!(quantity: 2).id}"
    end
    Product.transaction do
      hat.update!(stock: 0)
      raise ActiveRecord::Rollback
    end
    puts "stock #{hat.reload.stock}"
    Product.transaction do
      hat.orders.create!(quantity: 1)
      Product.transaction(requires_new: true) do
        hat.orders.create!(quantity: 100)
        Product.create!(sku: "hat")
      end
    rescue ActiveRecord::RecordNotUnique => error
      puts "error #{error.cause.error_number}"
    end
    puts "ordered #{Order.sum(:quantity)}"
    Draft.transaction(isolation: :read_uncommitted) { puts "drafts #{Draft.count}" }
    puts "drafts #{Draft.count}"
  end

  tagged(ENV["ODD_TAG"]) { puts "visits #{Visit.find_each(batch_size: 500).sum(&:seconds)}" }
end

def everyday
  Rails.application.routes.draw { resources :carts, only: :show }
  puts Rack::MockRequest.new(Rails.application).get("/carts/1").then { |reply| "#{reply.status} #{reply.body}" }
  InvoiceJob.perform_later

  puts "matched #{Product.update_all('stock = stock')}"
  Product.upsert_all([{ sku: "pen", name: "Pen" }, { sku: "cap", name: "Cap" }])
  p Product.includes(:orders).order(:sku).map { |product| [product.sku, product.name, product.orders.size] }
  p db.select_rows("SELECT @@sql_mode, @@wait_timeout, @@sql_auto_is_null, @@collation_connection")

  # Fixtures switch foreign key checks off, and multi-statements on with COM_SET_OPTION.
  db.insert_fixtures_set({ "visits" => [{ "seconds" => 1 }, { "seconds" => 2 }] }, ["visits"])
  p Visit.pluck(:seconds), db.select_value("SELECT @@foreign_key_checks")

  ActiveRecord.db_warnings_action = ->(warning) { puts "warning #{warning.code}" }
  db.execute("SELECT CAST('1x' AS SIGNED)")

  sales = Array.new(4) do
    Thread.new { 5.times { Product.transaction { Product.lock.find(1).increment!(:stock) } } }
  end
  sales.each(&:join)
  db.reset!
  db.verify!
  db.reconnect!
  puts "stock #{Product.find(1).stock}"
end

def stateful
  p db.get_advisory_lock("import"), Product.count, db.release_advisory_lock("import")
  db.create_table(:picks, temporary: true, id: false, as: "SELECT sku FROM products")
  p db.select_values("SELECT sku FROM picks ORDER BY sku")
  db.drop_table(:picks, temporary: true)
end

send(ARGV.fetch(0))
