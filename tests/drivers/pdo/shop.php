<?php

require getenv('SNIPPETS') . '/ConnTag.php';

function connect(array $options = []): PDO
{
    $dsn = sprintf('mysql:host=127.0.0.1;port=%d;dbname=%s;charset=utf8mb4', getenv('DB_PORT'), getenv('DB_NAME'));
    return new PDO($dsn, getenv('DB_USER'), getenv('DB_PASSWORD'), $options + [PDO::ATTR_EMULATE_PREPARES => false]);
}

function run(string $sql, array $parameters = []): PDOStatement
{
    global $db;
    $statement = $db->prepare(ConnTag::on($sql));
    $statement->execute($parameters);
    return $statement;
}

function say(mixed ...$values): void
{
    echo implode(' ', array_map(fn ($value) => is_string($value) ? $value : json_encode($value), $values)), "\n";
}

function migrate(): void
{
    ConnTag::run('migration', function () {
        array_map('run', array_filter(array_map('trim', explode(';', file_get_contents(__DIR__ . '/../schema.sql')))));
        say(run('SHOW CREATE TABLE products')->fetchColumn(1));
    });
}

function catalog(): void
{
    global $db;
    $photo = str_repeat(pack('C*', ...range(0, 255)), 4096);
    $stream = fopen('php://memory', 'r+');
    fwrite($stream, $photo);
    rewind($stream);
    $insert = $db->prepare(ConnTag::on(
        'INSERT INTO products (sku, name, price, stock, released_at, photo) VALUES (?, ?, ?, ?, ?, ?)'
    ));
    foreach (['hat', getenv('NAME'), '19.99', 10, '2024-02-29 23:59:58.123456'] as $index => $value) {
        $insert->bindValue($index + 1, $value);
    }
    $insert->bindValue(6, $stream, PDO::PARAM_LOB);
    $insert->execute();
    $hatId = $db->lastInsertId();
    $insert->execute(['pen', null, null, 0, null, null]);
    say('ids', $hatId, $db->lastInsertId());

    [$hat, $pen] = run('SELECT * FROM products ORDER BY id')->fetchAll(PDO::FETCH_OBJ);
    say("name $hat->name\nprice $hat->price\nreleased $hat->released_at");
    say('photo', $hat->photo === $photo);
    say('null', $pen->price === null);
    run('INSERT INTO visits (seconds) VALUES ' . implode(',', array_fill(0, 2000, '(?)')), range(1, 2000));
}

function checkout(): void
{
    global $db;
    // Prepared once, and run in several transactions.
    $order = $db->prepare(ConnTag::on('INSERT INTO orders (product_id, quantity) VALUES (1, :quantity)'));
    $db->beginTransaction();
    $stock = run('SELECT stock FROM products WHERE id = ? FOR UPDATE', [1])->fetchColumn();
    run('UPDATE products SET stock = ? WHERE id = 1', [$stock - 2]);
    usleep(200_000);
    $order->execute(['quantity' => 2]);
    say('order', $db->lastInsertId());
    $db->commit();

    $db->beginTransaction();
    run('UPDATE products SET stock = 0');
    $db->rollBack();
    say('stock', run('SELECT stock FROM products WHERE id = 1')->fetchColumn());

    $db->beginTransaction();
    $order->execute(['quantity' => 1]);
    $db->exec('SAVEPOINT inner_work');
    try {
        $order->execute(['quantity' => 100]);
        run('INSERT INTO products (sku) VALUES (?)', ['hat']);
    } catch (PDOException $error) {
        say('error', $error->errorInfo[1]);
        $db->exec('ROLLBACK TO SAVEPOINT inner_work');
    }
    $db->commit();
    say('ordered', run('SELECT SUM(quantity) FROM orders')->fetchColumn());

    $db->exec('SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED');
    $db->beginTransaction();
    say('drafts', run('SELECT COUNT(*) FROM drafts')->fetchColumn());
    $db->commit();
    say('drafts', run('SELECT COUNT(*) FROM drafts')->fetchColumn());
}

function shop(): void
{
    global $db;
    ConnTag::run('catalog', 'catalog');
    ConnTag::run('checkout', 'checkout');
    $db->setAttribute(PDO::MYSQL_ATTR_USE_BUFFERED_QUERY, false);
    $seconds = ConnTag::run(getenv('ODD_TAG'), fn () => run('SELECT seconds FROM visits')->fetchAll(PDO::FETCH_COLUMN));
    say('visits', array_sum($seconds));
}

function everyday(): void
{
    global $db;
    // The kind of statements with which frameworks set up a connection.
    $db->exec('use `' . getenv('DB_NAME') . '`');
    run("SET NAMES 'utf8mb4' COLLATE 'utf8mb4_unicode_ci', time_zone = '+02:00', SESSION sql_mode = 'STRICT_ALL_TABLES'");
    say(run('SELECT @@collation_connection, @@sql_mode, FROM_UNIXTIME(0)')->fetch(PDO::FETCH_NUM));
    say('changed', run('UPDATE products SET stock = stock')->rowCount());
    say('matched', connect([PDO::MYSQL_ATTR_FOUND_ROWS => true])->exec('UPDATE products SET stock = stock'));

    // PDO reads this from the server's status flags.
    $db->beginTransaction();
    say($db->inTransaction());
    $db->exec('CREATE TABLE ends_the_transaction (id INT)');
    say($db->inTransaction());

    run('SELECT SQL_CALC_FOUND_ROWS id FROM visits LIMIT 1')->fetchAll();
    say('found', run('SELECT FOUND_ROWS()')->fetchColumn());
    run("INSERT IGNORE INTO products (sku) VALUES ('hat')");
    $db->setAttribute(PDO::ATTR_EMULATE_PREPARES, true);
    say(array_column(run('SHOW WARNINGS')->fetchAll(), 'Code'));
    $db->setAttribute(PDO::ATTR_EMULATE_PREPARES, false);
    run('INSERT INTO visits (seconds) VALUES (?)', [1]);
    say('inserted', run('SELECT LAST_INSERT_ID()')->fetchColumn());

    $all = run('SELECT * FROM visits WHERE id = ?', [1]);
    say($all->getColumnMeta(1), $all->fetchAll(PDO::FETCH_NUM));
    $db->exec('ALTER TABLE visits ADD page INT DEFAULT 7');
    $all->execute([1]);
    say($all->fetchAll(PDO::FETCH_NUM));
    try {
        run('SELECT * FROM no_such_table');
    } catch (PDOException $error) {
        say($error->getCode(), $error->errorInfo[1]);
    }

    $db->exec("CREATE PROCEDURE two_lists() BEGIN SELECT sku FROM products ORDER BY id; SELECT COUNT(*) FROM orders; END");
    $lists = run('CALL two_lists()');
    do {
        say($lists->fetchAll(PDO::FETCH_NUM));
    } while ($lists->nextRowset());

    foreach ([1, 2] as $request) {
        say(connect([PDO::ATTR_PERSISTENT => true])->query("SELECT $request")->fetchColumn());
    }
}

function stateful(): void
{
    run('SET @rank = ?', [10]);
    say(run('SELECT sku, @rank := @rank + 1 FROM products ORDER BY id')->fetchAll(PDO::FETCH_NUM));
}

$db = connect();
$argv[1]();
