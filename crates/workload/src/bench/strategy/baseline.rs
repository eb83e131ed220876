//! What the baselines share: their tables, a connection per buyer, and the claim.
//!
//! They get every advantage that their designs allow. Statements that need no answer between them share a round trip,
//! the contended row is written last, and reserves never wait for the ledger row that claims lock. They also do less
//! than the core: no idempotency, expiry, locations or history.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_core::Config;
use mysql_async::Conn;
use mysql_async::prelude::{FromRow, Queryable};

use super::{ORDERS, insert_order};
use crate::Result;
use crate::bench::scenario::{Order, Rank, Scenario};
use crate::scratch::Table;

const LEDGER: Table =
    Table { name: "ledger", columns: "item INT UNSIGNED PRIMARY KEY, on_hand BIGINT UNSIGNED NOT NULL" };

/// `free` counts the units that are neither held, claimed nor in the pool of unit rows.
const COUNTERS: Table = Table {
    name: "counters",
    columns: "item INT UNSIGNED PRIMARY KEY, free BIGINT UNSIGNED NOT NULL, next_unit BIGINT UNSIGNED NOT NULL",
};

const UNITS: Table = Table { name: "units", columns: "item INT UNSIGNED, id BIGINT UNSIGNED, PRIMARY KEY (item, id)" };

const HOLDS: Table = Table {
    name: "holds",
    columns: "reservation BIGINT UNSIGNED, item INT UNSIGNED, quantity INT NOT NULL, PRIMARY KEY (reservation, item)",
};

pub(super) const TABLES: &[Table] = &[LEDGER, COUNTERS, UNITS, HOLDS, ORDERS];

/// The tables' names in this run.
pub(super) struct Names {
    ledger: String,
    pub(super) counters: String,
    pub(super) units: String,
    holds: String,
    orders: String,
}

impl Names {
    pub(super) fn insert_hold(&self, order: &Order) -> String {
        let lines = join(order.items.iter().map(|item| format!("({}, {item}, 1)", order.id)), ", ");
        format!("INSERT INTO {} VALUES {lines}", self.holds)
    }
}

/// One buyer's connection.
pub(in crate::bench) struct Session {
    connection: Conn,
    pub(super) names: Arc<Names>,
    pub(super) connection_time: Duration,
}

impl Session {
    pub(super) async fn open(config: &Config) -> Result<Self> {
        let mut connection = Conn::new(config.opts()).await?;
        connection.query_drop("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
        connection.query_drop("SET SESSION sql_mode = 'STRICT_ALL_TABLES', autocommit = 1").await?;
        let [ledger, counters, units, holds, orders] =
            [LEDGER, COUNTERS, UNITS, HOLDS, ORDERS].map(|table| table.within(config));
        let names = Arc::new(Names { ledger, counters, units, holds, orders });
        Ok(Self { connection, names, connection_time: Duration::ZERO })
    }

    /// Sends statements in one round trip and returns all their rows. The first to fail rolls the transaction back.
    pub(super) async fn rows<T: FromRow + Send + 'static>(&mut self, statements: String) -> Result<Vec<T>> {
        let started = Instant::now();
        let result = async {
            let mut results = self.connection.query_iter(statements).await?;
            let mut rows = Vec::new();
            while !results.is_empty() {
                rows.extend(results.collect::<T>().await?);
            }
            results.drop_result().await.map(|()| rows)
        }
        .await;
        if matches!(result, Err(mysql_async::Error::Server(_))) {
            self.connection.query_drop("ROLLBACK").await?;
        }
        self.connection_time += started.elapsed();
        Ok(result?)
    }

    pub(super) async fn run(&mut self, statements: String) -> Result<()> {
        self.rows::<mysql_async::Row>(statements).await.map(drop)
    }

    pub(super) async fn claim(&mut self, order: &Order) -> Result<()> {
        self.run(format!("/* conn_tag:bench_claim */ START TRANSACTION; {}; COMMIT", self.deduct(order))).await
    }

    /// Inserts the order and runs `claim` in one transaction. Every strategy's order has these same round trips.
    pub(super) async fn order(&mut self, order: &Order, claim: &str, before_commit: Duration) -> Result<()> {
        let insert = insert_order(&self.names.orders, order);
        let statements = format!("/* conn_tag:bench_order */ START TRANSACTION; {insert}; {claim}");
        if before_commit.is_zero() {
            return self.run(format!("{statements}; COMMIT")).await;
        }
        self.run(statements).await?;
        let started = Instant::now();
        // The runtime's timer would add up to a millisecond, which costs most where claims queue.
        tokio::task::spawn_blocking(move || std::thread::sleep(before_commit)).await?;
        self.connection_time += started.elapsed();
        self.run("COMMIT".to_owned()).await
    }

    /// All that a claim does in MySQL, for a design whose holds are elsewhere.
    pub(super) fn update_ledger(&self, order: &Order) -> String {
        format!("UPDATE {} SET on_hand = on_hand - 1 WHERE item IN ({})", self.names.ledger, join(&order.items, ", "))
    }

    pub(super) fn deduct(&self, order: &Order) -> String {
        format!("DELETE FROM {} WHERE reservation = {}; {}", self.names.holds, order.id, self.update_ledger(order))
    }

    pub(super) async fn close(self) -> Result<()> {
        Ok(self.connection.disconnect().await?)
    }
}

pub(super) async fn stock(config: &Config, scenario: &Scenario) -> Result<()> {
    let mut session = Session::open(config).await?;
    let Names { ledger, counters, .. } = &*Arc::clone(&session.names);
    let rows = join(scenario.stock().iter().enumerate().map(|(item, units)| format!("({item}, {units})")), ", ");
    session.run(format!("INSERT INTO {ledger} VALUES {rows}")).await?;
    session.run(format!("INSERT INTO {counters} SELECT item, on_hand, 0 FROM {ledger}")).await?;
    session.run(format!("ANALYZE TABLE {ledger}, {counters}")).await?;
    session.close().await
}

pub(super) async fn unsold(config: &Config) -> Result<BTreeMap<Rank, u64>> {
    let mut session = Session::open(config).await?;
    let Names { counters, units, .. } = &*session.names;
    let sql = format!("SELECT item, free + (SELECT COUNT(*) FROM {units} u WHERE u.item = c.item) FROM {counters} c");
    let rows: Vec<(Rank, u64)> = session.rows(sql).await?;
    session.close().await?;
    Ok(rows.into_iter().collect())
}

pub(super) fn join(parts: impl IntoIterator<Item: Display>, separator: &str) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(separator)
}
