//! The shop's application code: one function for each tag.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use holdup_core::{Cart, ClaimOutcome, Config, Item, ReservationId, ReserveOutcome, Shop, Ttl};
use mysql_async::prelude::Queryable;
use mysql_async::{Pool, TxOpts};
use tokio::time::sleep;

use super::{CARTS, ORDERS, PRODUCTS, Product, RANGE, Traffic};
use crate::{CancellationToken, Error, Result};

const PAGES_PER_VISIT: usize = 5;
const READING_MS: std::ops::Range<u64> = 10..60;
const ABANDONED_SHARE: f64 = 0.15;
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

    pub(super) async fn keep_shopping(self: Arc<Self>, traffic: Traffic, closing: CancellationToken) -> Result<()> {
        while !closing.is_cancelled() {
            self.visit(traffic).await?;
        }
        Ok(())
    }

    pub(super) async fn keep_reporting(self: Arc<Self>, closing: CancellationToken) -> Result<()> {
        while closing.run_until_cancelled(sleep(REPORT_INTERVAL)).await.is_some() {
            self.sales_report().await?;
        }
        Ok(())
    }

    async fn visit(&self, traffic: Traffic) -> Result<()> {
        for _ in 0..PAGES_PER_VISIT {
            self.product_page(any_product()).await?;
            sleep(Duration::from_millis(rand::random_range(READING_MS))).await;
        }
        let (visit, product) = (self.visits.fetch_add(1, Ordering::Relaxed), any_product());
        self.cart_update(visit, product).await?;

        let reservation = ReservationId::new(format!("cart-{visit}"))?;
        let cart = Cart::new([(Item::new(product.sku)?, 1)])?;
        match self.shop.reserve(&reservation, &cart, Ttl::default()).await? {
            ReserveOutcome::SoldOut { .. } => Ok(()),
            ReserveOutcome::Reserved { .. } if rand::random_bool(ABANDONED_SHARE) => {
                Ok(self.shop.release(&reservation).await.map(drop)?)
            }
            ReserveOutcome::Reserved { .. } => self.checkout_completion(visit, product, &reservation, traffic).await,
            other => Err(Error::WrongAnswer { request: "a reserve with a new id", answer: other.word() }),
        }
    }

    async fn product_page(&self, product: &Product) -> Result<()> {
        let sql = format!("/* conn_tag:product_page */ SELECT title, cents FROM {} WHERE sku = ?", self.products);
        Ok(self.pool.get_conn().await?.exec_drop(sql, (product.sku,)).await?)
    }

    async fn cart_update(&self, visit: u64, product: &Product) -> Result<()> {
        let sql = format!("/* conn_tag:cart_update */ INSERT INTO {} VALUES (?, ?)", self.carts);
        Ok(self.pool.get_conn().await?.exec_drop(sql, (visit, product.sku)).await?)
    }

    /// Every statement here is fast, and the connection still serves nobody else until the provider has answered.
    async fn checkout_completion(
        &self,
        visit: u64,
        product: &Product,
        reservation: &ReservationId,
        traffic: Traffic,
    ) -> Result<()> {
        const TAG: &str = "/* conn_tag:checkout_completion */";
        let orders = &self.orders;
        let mut transaction = self.pool.start_transaction(TxOpts::default()).await?;
        let insert = format!("{TAG} INSERT INTO {orders} VALUES (?, ?, ?, FALSE)");
        transaction.exec_drop(insert, (visit, product.sku, product.cents)).await?;

        call_payment_provider(traffic).await;

        transaction.exec_drop(format!("{TAG} UPDATE {orders} SET paid = TRUE WHERE id = ?"), (visit,)).await?;
        match self.shop.claim_in(&mut transaction, reservation).await? {
            ClaimOutcome::Claimed { .. } => Ok(transaction.commit().await?),
            other => Err(Error::WrongAnswer { request: "the claim of a live hold", answer: other.word() }),
        }
    }

    /// A scan that grows with the shop's history: its hold time is all busy, and a slow-query log can see it.
    async fn sales_report(&self) -> Result<()> {
        let sql = format!(
            "/* conn_tag:sales_report */ SELECT p.title, COUNT(*), COUNT(o.id), SUM(o.cents) FROM {} c \
             JOIN {} p ON p.sku = c.sku LEFT JOIN {} o ON o.id = c.id GROUP BY p.title",
            self.carts, self.products, self.orders,
        );
        Ok(self.pool.get_conn().await?.query_drop(sql).await?)
    }
}

async fn call_payment_provider(traffic: Traffic) {
    sleep(traffic.payment.mul_f64(rand::random_range(0.5..1.5))).await;
}

fn any_product() -> &'static Product {
    &RANGE[rand::random_range(0..RANGE.len())]
}
