import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

// Unlike `import`, `require` looks in NODE_PATH.
const mysql = createRequire(import.meta.url)("mysql2/promise");
const { env } = process;
const { withConnTag, tagged } = await import(`${env.SNIPPETS}/conn-tag.mjs`);

const { DB_PORT: port, DB_USER: user, DB_PASSWORD: password, DB_NAME: database } = env;
const login = { host: "127.0.0.1", port, user, password, database, allowPublicKeyRetrieval: true };
const db = await mysql.createConnection({ ...login, dateStrings: true });
const run = async (sql, values = [], on = db) => (await on.execute(tagged(sql), values))[0];
const value = async (...query) => Object.values((await run(...query))[0])[0];
const say = (...values) => console.log(values.map((it) => (typeof it === "string" ? it : JSON.stringify(it))).join(" "));

async function migrate() {
  const migrator = await mysql.createConnection({ ...login, multipleStatements: true });
  const schema = readFileSync(new URL("../schema.sql", import.meta.url), "utf8");
  await withConnTag("migration", () => migrator.query(tagged(schema)));
  say((await migrator.query("SHOW CREATE TABLE products"))[0]);
  await migrator.end();
}

async function catalog() {
  const photo = Buffer.alloc(1 << 20).map((_, index) => index % 256);
  const insert = "INSERT INTO products (sku, name, price, stock, released_at, photo) VALUES (?, ?, ?, ?, ?, ?)";
  const first = await run(insert, ["hat", env.NAME, "19.99", 10, "2024-02-29 23:59:58.123456", photo]);
  const second = await run(insert, ["pen", null, null, 0, null, null]);
  say("ids", first.insertId, second.insertId);
  const [hat, pen] = await run("SELECT * FROM products ORDER BY id");
  say(`name ${hat.name}\nprice ${hat.price}\nreleased ${hat.released_at}`);
  say(`photo ${hat.photo.equals(photo)}\nnull ${pen.price === null}`);
  await db.query(tagged("INSERT INTO visits (seconds) VALUES ?"), [Array.from({ length: 2000 }, (_, n) => [n + 1])]);
}

async function checkout() {
  const order = (quantity) => run("INSERT INTO orders (product_id, quantity) VALUES (1, ?)", [quantity]);
  await db.beginTransaction();
  const stock = await value("SELECT stock FROM products WHERE id = ? FOR UPDATE", [1]);
  await run("UPDATE products SET stock = ? WHERE id = 1", [stock - 2]);
  await sleep(200);
  say("order", (await order(2)).insertId);
  await db.commit();

  await db.beginTransaction();
  await run("UPDATE products SET stock = 0");
  await db.rollback();
  say("stock", await value("SELECT stock FROM products WHERE id = 1"));

  await db.beginTransaction();
  await order(1);
  await db.query("SAVEPOINT inner_work");
  await order(100);
  await run("INSERT INTO products (sku) VALUES (?)", ["hat"]).catch((error) => say("error", error.errno));
  await db.query("ROLLBACK TO SAVEPOINT inner_work");
  await db.commit();
  say("ordered", await value("SELECT SUM(quantity) FROM orders"));

  await db.query("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED");
  await db.beginTransaction();
  say("drafts", await value("SELECT COUNT(*) FROM drafts"));
  await db.commit();
  say("drafts", await value("SELECT COUNT(*) FROM drafts"));
}

async function shop() {
  await withConnTag("catalog", catalog);
  await withConnTag("checkout", checkout);
  const visits = withConnTag(env.ODD_TAG, () => db.connection.query(tagged("SELECT seconds FROM visits")).stream());
  say("visits", await visits.reduce((sum, visit) => sum + visit.seconds, 0));
}

async function everyday() {
  const { affectedRows, changedRows, info } = await run("UPDATE products SET stock = stock");
  say(affectedRows, changedRows, info);
  say((await run("INSERT IGNORE INTO products (sku) VALUES ('hat')")).warningStatus, (await db.query("SHOW WARNINGS"))[0]);
  // One statement, with other types each time.
  for (const given of ["text", Buffer.from("bytes"), null, true, 1.5]) say(await value("SELECT ?", [given]));

  // Two statements in the driver's cache, so it keeps closing and preparing them.
  const ssl = { rejectUnauthorized: false };
  const pool = mysql.createPool({ ...login, ssl, connectionLimit: 4, maxPreparedStatements: 2 });
  const restock = async () => {
    const connection = await pool.getConnection();
    await connection.beginTransaction();
    const stock = await value("SELECT stock FROM products WHERE id = 1 FOR UPDATE", [], connection);
    await run("UPDATE products SET stock = ? WHERE id = 1", [stock + 1], connection);
    await connection.commit();
    connection.release();
  };
  await Promise.all(Array.from({ length: 20 }, (_, n) => withConnTag(`worker_${n % 2}`, restock)));
  await pool.end();

  await db.query("SET time_zone = '+02:00'");
  await db.ping();
  say(await value("SELECT @@time_zone"));
  await db.reset();
  say(await value("SELECT @@time_zone"));
  await db.changeUser({ charset: "latin1_swedish_ci" });
  say(await value("SELECT @@character_set_client"), await value("SELECT 'café'"));
  say("stock", await value("SELECT stock FROM products WHERE id = 1"));

  const compressed = await mysql.createConnection({ ...login, compress: true });
  say((await compressed.query("SELECT REPEAT('x', 100000) AS text"))[0][0].text.length);
  await compressed.end();
}

async function stateful() {
  await db.query("LOCK TABLES products WRITE");
  await run("SELECT COUNT(*) FROM orders").catch((error) => say(error.code));
  say(await value("SELECT COUNT(*) FROM products"));
  await db.query("UNLOCK TABLES");
}

await { migrate, shop, everyday, stateful }[process.argv[2]]();
await db.end();
