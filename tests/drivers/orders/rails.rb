require "logger"
require "active_record"

login = %w[port user password name].map { ENV.fetch("DB_#{_1.upcase}") }
ActiveRecord::Base.establish_connection(
  adapter: "mysql2", host: "127.0.0.1", encoding: "utf8mb4", **%i[port username password database].zip(login).to_h
)

class Order < ActiveRecord::Base; end
require File.join(ENV.fetch("SAMPLES"), "orders")

def order(id, total)
  "order #{place_order(id, total.to_i)}"
rescue Refused => refusal
  "refused #{refusal.message}"
rescue ActiveRecord::StatementInvalid => error
  "failed #{error.cause.error_number}"
end

$stdout.sync = true
$stdin.each_line(chomp: true) do |line|
  id, item, number = line.split("\t")
  puts(item.empty? ? order(id, number) : reserve(id, item, number.to_i))
end
