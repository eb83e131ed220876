//! The shop's application code: one function for each tag.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use holdup_core::{Cart, ClaimOutcome, Config, Item, ReservationId, ReserveOutcome, Shop, Ttl};
use mysql_async::prelude::Queryable;
use mysql_async::{Pool, TxOpts};
use tokio::time::sleep;

use super::{CARTS, ORDERS, PRODUCTS, Payment, Product, RANGE, SLOW_CALLER, Traffic};
use crate::latency::Latency;
use crate::{CancellationToken, Error, Result};

const PAGES_PER_VISIT: usize = 5;
const READING_MS: std::ops::Range<u64> = 10..60;
const ABANDONED_SHARE: f64 = 0.15;
const VISITS_PER_ORDER_HISTORY: u64 = 5;
const EXPORT_TIME: Duration = Duration::from_millis(300);
const REPORTED_VISITS: u64 = 5000;
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct App {
    pub(super) pool: Pool,
    pub(super) shop: Shop,
    products: String,
    carts: String,
    orders: String,
    visits: AtomicU64,
}

impl App {
    pub(super) fn new(config: &Config, pool: Pool, shop: Shop) -> Self {
        let [products, carts, orders] = [PRODUCTS, CARTS, ORDERS].map(|table| table.within(config));
        Self { pool, shop, products, carts, orders, visits: AtomicU64::new(0) }
    }

    /// Returns the times of its checkouts.
    pub(super) async fn keep_shopping(
        self: Arc<Self>,
        traffic: Traffic,
        closing: CancellationToken,
    ) -> Result<Latency> {
        let mut times = Latency::default();
        // Shoppers who start together would pay together.
        sleep(traffic.payment_time.mul_f64(rand::random())).await;
        loop {
            self.visit(traffic).await?.into_iter().for_each(|time| times.record(time));
            if closing.is_cancelled() {
                return Ok(times);
            }
        }
    }

    pub(super) async fn keep_exporting(self: Arc<Self>, closing: CancellationToken) -> Result<()> {
        while !closing.is_cancelled() {
            self.invoice_export().await?;
        }
        Ok(())
    }

    pub(super) async fn keep_reporting(self: Arc<Self>, closing: CancellationToken) -> Result<()> {
        while closing.run_until_cancelled(sleep(REPORT_INTERVAL)).await.is_some() {
            self.sales_report().await?;
        }
        Ok(())
    }

    /// Returns the time that its checkout took beside the payment, if it had one.
    async fn visit(&self, traffic: Traffic) -> Result<Option<Duration>> {
        for _ in 0..PAGES_PER_VISIT {
            self.product_page(any_product()).await?;
            sleep(Duration::from_millis(rand::random_range(READING_MS))).await;
        }
        let (visit, product) = (self.visits.fetch_add(1, Ordering::Relaxed), any_product());
        if visit.is_multiple_of(VISITS_PER_ORDER_HISTORY) {
            self.order_history(visit).await?;
        }
        self.cart_update(visit, product).await?;

        let reservation = ReservationId::new(format!("cart-{visit}"))?;
        let (cart, started) = (Cart::new([(Item::new(product.sku)?, 1)])?, Instant::now());
        match self.shop.reserve(&reservation, &cart, Ttl::default()).await? {
            ReserveOutcome::SoldOut { .. } => Ok(None),
            ReserveOutcome::Reserved { .. } if rand::random_bool(ABANDONED_SHARE) => {
                Ok(self.shop.release(&reservation).await.map(|_| None)?)
            }
            ReserveOutcome::Reserved { .. } => {
                let paying = self.checkout_completion(visit, product, &reservation, traffic).await?;
                Ok(Some(started.elapsed().saturating_sub(paying)))
            }
            other => Err(Error::WrongAnswer { request: "a reserve with a new id", answer: other.word() }),
        }
    }

    async fn product_page(&self, product: &Product) -> Result<()> {
        let sql = format!("/* conn_tag:product_page */ SELECT title, cents FROM {} WHERE sku = ?", self.products);
        Ok(self.pool.get_conn().await?.exec_drop(sql, (product.sku,)).await?)
    }

    /// A lesser flaw: one query for each row, in a transaction that only reads.
    async fn order_history(&self, visit: u64) -> Result<()> {
        let sql = format!("/* conn_tag:order_history */ SELECT sku, cents FROM {} WHERE id = ?", self.orders);
        let mut transaction = self.pool.start_transaction(TxOpts::default()).await?;
        transaction.exec_batch(sql, (1..=12).map(|back| (visit.saturating_sub(back),))).await?;
        Ok(transaction.commit().await?)
    }

    /// Another: a transaction around one statement, as ORMs write it.
    async fn cart_update(&self, visit: u64, product: &Product) -> Result<()> {
        let sql = format!("/* conn_tag:cart_update */ INSERT INTO {} VALUES (?, ?)", self.carts);
        let mut transaction = self.pool.start_transaction(TxOpts::default()).await?;
        transaction.exec_drop(sql, (visit, product.sku)).await?;
        Ok(transaction.commit().await?)
    }

    /// Every statement here is fast. Returns how long the provider took.
    async fn checkout_completion(
        &self,
        visit: u64,
        product: &Product,
        reservation: &ReservationId,
        traffic: Traffic,
    ) -> Result<Duration> {
        const TAG: &str = "/* conn_tag:checkout_completion */";
        let (orders, mut paying) = (&self.orders, Duration::ZERO);
        if traffic.payment == Payment::BeforeTransaction {
            paying = call_service(traffic.payment_time).await;
        }
        let mut transaction = self.pool.start_transaction(TxOpts::default()).await?;
        let insert = format!("{TAG} INSERT INTO {orders} (id, sku, cents, paid) VALUES (?, ?, ?, FALSE)");
        transaction.exec_drop(insert, (visit, product.sku, product.cents)).await?;
        if traffic.payment == Payment::InsideTransaction {
            paying = call_service(traffic.payment_time).await;
        }
        transaction.exec_drop(format!("{TAG} UPDATE {orders} SET paid = TRUE WHERE id = ?"), (visit,)).await?;
        match self.shop.claim_in(&mut transaction, reservation).await? {
            ClaimOutcome::Claimed { .. } => Ok(transaction.commit().await.map(|()| paying)?),
            other => Err(Error::WrongAnswer { request: "the claim of a live hold", answer: other.word() }),
        }
    }

    async fn invoice_export(&self) -> Result<()> {
        let sql = format!("/* conn_tag:{SLOW_CALLER} */ SELECT * FROM {} ORDER BY id DESC LIMIT 20", self.orders);
        let mut transaction = self.pool.start_transaction(TxOpts::default()).await?;
        transaction.query_drop(sql).await?;
        call_service(EXPORT_TIME).await;
        Ok(transaction.commit().await?)
    }

    /// An export that has only read keeps its transaction open, and a deploy's migration arrives meanwhile.
    pub(super) async fn export_during_migration(self: Arc<Self>, closing: CancellationToken) -> Result<()> {
        let products = &self.products;
        let (mut export, mut deploy) =
            (self.pool.start_transaction(TxOpts::default()).await?, self.pool.get_conn().await?);
        export.query_drop(format!("/* conn_tag:catalog_export */ SELECT sku, title FROM {products}")).await?;
        let uploading = async {
            closing.cancelled().await;
            export.commit().await
        };
        let migrating =
            deploy.query_drop(format!("/* conn_tag:migration */ ALTER TABLE {products} COMMENT 'For sale'"));
        Ok(tokio::try_join!(uploading, migrating).map(drop)?)
    }

    /// A scan, which a slow-query log can see. Its lock, against two reports at once, pins it in transaction mode.
    async fn sales_report(&self) -> Result<()> {
        const TAG: &str = "/* conn_tag:sales_report */";
        let Self { carts, products, orders, .. } = self;
        let first = self.visits.load(Ordering::Relaxed).saturating_sub(REPORTED_VISITS);
        let mut connection = self.pool.get_conn().await?;
        connection.query_drop(format!("{TAG} SELECT GET_LOCK('{orders}', 10)")).await?;
        let sql = format!(
            "{TAG} SELECT p.title, COUNT(*), COUNT(o.id), SUM(o.cents) FROM {carts} c JOIN {products} p ON p.sku = c.sku \
             LEFT JOIN {orders} o ON o.id = c.id WHERE c.id >= {first} GROUP BY p.title",
        );
        connection.query_drop(sql).await?;
        Ok(connection.query_drop(format!("{TAG} SELECT RELEASE_LOCK('{orders}')")).await?)
    }
}

/// Returns how long it took.
async fn call_service(usual_time: Duration) -> Duration {
    let started = Instant::now();
    sleep(usual_time.mul_f64(rand::random_range(0.5..1.5))).await;
    started.elapsed()
}

fn any_product() -> &'static Product {
    &RANGE[rand::random_range(0..RANGE.len())]
}
