// The argument is `prepared` or `text`.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

// Unlike `import`, `require` looks in NODE_PATH.
const mysql = createRequire(import.meta.url)("mysql2/promise");
const { DB_PORT: port, DB_USER: user, DB_PASSWORD: password, DB_NAME: database, SAMPLES } = process.env;
const { Refused, reserve, placeOrder } = await import(`${SAMPLES}/orders.mjs`);

const pool = mysql.createPool({ host: "127.0.0.1", port, user, password, database, connectionLimit: 1 });
if (process.argv[2] === "text") pool.on("connection", (connection) => (connection.execute = connection.query));

async function order(id, total) {
  try {
    return `order ${await placeOrder(pool, id, total)}`;
  } catch (error) {
    return error instanceof Refused ? `refused ${error.message}` : `failed ${error.errno ?? error}`;
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const [id, item, number] = line.split("\t");
  console.log(await (item ? reserve(id, item, Number(number)) : order(id, Number(number))));
}
await pool.end();
