//! A small shop with a flaw that no slow-query log shows: its checkout calls the payment provider in the middle of a
//! transaction.

mod callers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use holdup_core::{Audit, Config, Inventory, Item};
use mysql_async::prelude::Queryable;
use mysql_async::{OptsBuilder, Pool, PoolConstraints, PoolOpts};
use serde::Serialize;
use tokio::task::JoinSet;

use self::callers::App;
use crate::latency::Latency;
use crate::scratch::{SHOP, Table, put_on_shelves};
use crate::{CancellationToken, Result, Scratch};

const PRODUCTS: Table =
    Table { name: "products", columns: "sku VARCHAR(32) PRIMARY KEY, title VARCHAR(80) NOT NULL, cents INT NOT NULL" };
const CARTS: Table = Table { name: "carts", columns: "id BIGINT UNSIGNED PRIMARY KEY, sku VARCHAR(32) NOT NULL" };
const ORDERS: Table = Table {
    name: "orders",
    columns: "id BIGINT UNSIGNED PRIMARY KEY, sku VARCHAR(32) NOT NULL, cents INT NOT NULL, paid BOOL NOT NULL",
};

struct Product {
    sku: &'static str,
    title: &'static str,
    cents: u32,
    stock: u64,
}

/// The sneakers sell out within seconds, so the audit has something to prove.
const RANGE: [Product; 4] = [
    Product { sku: "sneakers", title: "Limited sneakers", cents: 18_000, stock: 20 },
    Product { sku: "mug", title: "Enamel mug", cents: 1_400, stock: 1_000_000 },
    Product { sku: "socks", title: "Wool socks", cents: 900, stock: 1_000_000 },
    Product { sku: "tote", title: "Canvas tote", cents: 2_200, stock: 1_000_000 },
];

/// An item in stock that no simulated shopper buys, for trying commands by hand.
pub const SPARE_ITEM: &str = "hat";
const SPARE_STOCK: u64 = 10;

/// The tag of a background job that keeps a transaction open while it calls a slow service.
pub const SLOW_CALLER: &str = "invoice_export";

/// When the checkout calls the payment provider.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Payment {
    /// The flaw.
    InsideTransaction,
    /// The fix. The reservation keeps the stock meanwhile.
    BeforeTransaction,
}

/// How the shop is visited, and how its code behaves.
#[derive(Debug, Clone, Copy)]
pub struct Traffic {
    /// Shoppers at any moment.
    pub shoppers: usize,
    /// How long the payment provider takes.
    pub payment_time: Duration,
    /// When it is called.
    pub payment: Payment,
    /// Workers that run the [`SLOW_CALLER`] job, one after another.
    pub slow_callers: usize,
    /// Whether a migration meets an export's open transaction, so that product pages queue behind both until closing.
    pub has_migration: bool,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            shoppers: 24,
            payment_time: Duration::from_millis(200),
            payment: Payment::InsideTransaction,
            slow_callers: 0,
            has_migration: false,
        }
    }
}

/// Completed checkouts, each timed from its reserve to its commit, less the payment.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Checkouts {
    /// How many there were.
    pub count: u64,
    /// Their median time.
    pub p50_ms: f64,
    /// Their 95th percentile.
    pub p95_ms: f64,
}

/// One product's orders beside the ledger.
#[derive(Debug, Serialize)]
pub struct Sales {
    /// The product.
    pub item: Item,
    /// Units at the start.
    pub stock: u64,
    /// Paid orders, of one unit each, in the shop's own table.
    pub ordered: u64,
    /// Units that the ledger has left.
    pub on_hand: i64,
}

/// The shop's orders checked against the ledger, and the ledger against itself.
#[derive(Debug, Serialize)]
pub struct Books {
    /// By product.
    pub sales: Vec<Sales>,
    /// Units ordered beyond the stock, or ordered and still on hand.
    pub oversold: u64,
    /// The core's audit of its tables.
    pub audit: Audit,
}

impl Books {
    /// Whether each order took exactly one unit that existed.
    pub fn balance(&self) -> bool {
        let adds_up = |sales: &Sales| sales.ordered.cast_signed() + sales.on_hand == sales.stock.cast_signed();
        self.oversold == 0 && self.sales.iter().all(adds_up) && self.audit.is_consistent()
    }
}

/// The shop, stocked and ready for shoppers.
pub struct Storefront {
    app: Arc<App>,
    inventory: Inventory,
    config: Config,
}

impl Storefront {
    /// Opens the shop in scratch tables on this server, hands it to `work`, and removes the tables.
    pub async fn open<T>(server: &Config, work: impl AsyncFnOnce(&Self) -> T) -> Result<T> {
        Scratch::run(server, &[PRODUCTS, CARTS, ORDERS], async |scratch| {
            let config = scratch.config().clone();
            let inventory = Inventory::connect(config.clone()).await?;
            let pool = application_pool(&config);
            let app = Arc::new(App::new(&config, pool.clone(), inventory.shop(SHOP)));
            let storefront = Self { app, inventory: inventory.clone(), config };
            let result = match storefront.stock().await {
                Ok(()) => Ok(work(&storefront).await),
                Err(error) => Err(error),
            };
            inventory.close().await;
            let closed = pool.disconnect().await;
            result.and_then(|result| Ok(closed.map(|()| result)?))
        })
        .await
    }

    /// The server, with the prefix of the shop's tables.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The reservation core that it uses.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Lets shoppers in until `closing` is cancelled, and returns when the last has left.
    pub async fn trade(&self, traffic: Traffic, closing: &CancellationToken) -> Result<Checkouts> {
        let (mut callers, app) = (JoinSet::new(), || Arc::clone(&self.app));
        if traffic.has_migration {
            callers.spawn(app().export_during_migration(closing.clone()).map_ok(|()| Latency::default()));
        }
        for _ in 0..traffic.shoppers {
            callers.spawn(app().keep_shopping(traffic, closing.clone()));
        }
        for _ in 0..traffic.slow_callers {
            callers.spawn(app().keep_exporting(closing.clone()).map_ok(|()| Latency::default()));
        }
        callers.spawn(app().keep_reporting(closing.clone()).map_ok(|()| Latency::default()));
        let mut times = Latency::default();
        while let Some(caller) = callers.join_next().await {
            times.add(&caller??);
        }
        Ok(Checkouts { count: times.count(), p50_ms: times.quantile_ms(0.5), p95_ms: times.quantile_ms(0.95) })
    }

    /// Checks the books. They only add up between calls of [`Storefront::trade`].
    pub async fn books(&self) -> Result<Books> {
        let orders = ORDERS.within(&self.config);
        let sql = format!("/* conn_tag:demo_audit */ SELECT sku, COUNT(*) FROM {orders} WHERE paid GROUP BY sku");
        let ordered: Vec<(String, u64)> = self.app.pool.get_conn().await?.query(sql).await?;
        let ordered = BTreeMap::from_iter(ordered);

        let mut sales = Vec::new();
        for product in &RANGE {
            let item = Item::new(product.sku)?;
            let on_hand = self.app.shop.stock(&item).await?.iter().map(|level| level.on_hand).sum();
            let ordered = ordered.get(product.sku).copied().unwrap_or(0);
            sales.push(Sales { item, stock: product.stock, ordered, on_hand });
        }
        let excess = |sales: &Sales| (sales.ordered + sales.on_hand.max(0).cast_unsigned()).saturating_sub(sales.stock);
        Ok(Books { oversold: sales.iter().map(excess).sum(), sales, audit: self.app.shop.audit().await? })
    }

    async fn stock(&self) -> Result<()> {
        let insert =
            format!("/* conn_tag:demo_setup */ INSERT INTO {} VALUES (?, ?, ?)", PRODUCTS.within(&self.config));
        let rows = RANGE.iter().map(|product| (product.sku, product.title, product.cents));
        self.app.pool.get_conn().await?.exec_batch(insert, rows).await?;

        let stock = RANGE.iter().map(|product| (product.sku, product.stock)).chain([(SPARE_ITEM, SPARE_STOCK)]);
        let stock: Result<Vec<_>> = stock.map(|(sku, units)| Ok((Item::new(sku)?, units))).collect();
        put_on_shelves(&self.app.shop, stock?).await
    }
}

/// A pool such as a web framework keeps: connections stay open, and are not reset between requests.
fn application_pool(config: &Config) -> Pool {
    const SIZE: PoolConstraints = PoolConstraints::new(64, 64).expect("the minimum does not exceed the maximum");
    let pool = PoolOpts::default().with_constraints(SIZE).with_reset_connection(false);
    Pool::new(OptsBuilder::from_opts(config.opts()).pool_opts(pool))
}
