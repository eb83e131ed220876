<?php

// The argument is `prepared` or `text`.

require 'Illuminate/Database/autoload.php';
require getenv('SAMPLES') . '/orders.php';

$capsule = new Illuminate\Database\Capsule\Manager();
$capsule->addConnection([
    'driver' => 'mysql',
    'host' => '127.0.0.1',
    'port' => getenv('DB_PORT'),
    'database' => getenv('DB_NAME'),
    'username' => getenv('DB_USER'),
    'password' => getenv('DB_PASSWORD'),
    'charset' => 'utf8mb4',
    'strict' => true,
    'options' => [PDO::ATTR_EMULATE_PREPARES => $argv[1] === 'text'],
]);
$capsule->bootEloquent();
Illuminate\Support\Facades\DB::swap($capsule->getDatabaseManager());

class Order extends Illuminate\Database\Eloquent\Model
{
    public $timestamps = false;
    protected $fillable = ['checkout_id', 'total'];
}

function order(string $id, int $total): string
{
    try {
        return 'order ' . placeOrder($id, $total);
    } catch (Refused $refusal) {
        return 'refused ' . $refusal->getMessage();
    } catch (PDOException $error) {
        return 'failed ' . $error->errorInfo[1];
    }
}

while ($line = fgets(STDIN)) {
    [$id, $item, $number] = explode("\t", $line);
    echo $item === '' ? order($id, (int) $number) : reserve($id, $item, (int) $number), "\n";
}
