//! The core, through its public API and with its default settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_core::{Cart, ClaimOutcome, Config, Inventory, Item, ReservationId, ReserveOutcome, Shop, Ttl, limits};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, TxOpts};

use super::{Answer, ORDERS, SharedCosts, insert_order};
use crate::bench::scenario::{Order, Phase, Rank, Scenario};
use crate::scratch::{SHOP, put_on_shelves};
use crate::{Error, Result};

/// Longer than any run: a hold that expired would be counted as both promised and for sale.
pub(super) const TTL: Duration = Duration::from_secs(6 * 3600);

pub(super) fn items(scenario: &Scenario) -> Result<Vec<Item>> {
    (0..=scenario.scarce_item()).map(|rank| Ok(Item::new(format!("{rank:05}"))?)).collect()
}

pub(super) async fn stock(config: &Config, scenario: &Scenario) -> Result<()> {
    let inventory = Inventory::connect(config.clone()).await?;
    put_on_shelves(&inventory.shop(SHOP), items(scenario)?.into_iter().zip(scenario.stock())).await?;
    inventory.close().await;
    Ok(())
}

pub(super) async fn unsold(config: &Config) -> Result<BTreeMap<Rank, u64>> {
    let inventory = Inventory::connect(config.clone()).await?;
    let shop = inventory.shop(SHOP);
    let mut levels = Vec::new();
    loop {
        let page = shop.stock_page(levels.last(), limits::PAGE_ROWS).await?;
        if page.is_empty() {
            break;
        }
        levels.extend(page);
    }
    let is_consistent = shop.audit().await?.is_consistent();
    inventory.close().await;
    if !is_consistent {
        return Err(Error::WrongAnswer { request: "the audit after the run", answer: "inconsistent" });
    }
    // The names sort as the ranks do.
    Ok((0..).zip(levels.iter().map(|level| level.available)).collect())
}

pub(in crate::bench) struct Store {
    config: Config,
    inventory: Inventory,
    items: Arc<[Item]>,
    phase: Phase,
}

impl Store {
    pub(super) async fn open(config: &Config, scenario: &Scenario) -> Result<Self> {
        let inventory = Inventory::connect(config.clone()).await?;
        Ok(Self { config: config.clone(), inventory, items: items(scenario)?.into(), phase: scenario.phase })
    }

    pub(super) async fn client(&self) -> Result<Client> {
        let own_connection = match self.phase {
            Phase::Reserve | Phase::Checkout => None,
            Phase::Order => {
                let mut connection = Conn::new(self.config.opts()).await?;
                connection.query_drop("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
                Some(connection)
            }
        };
        Ok(Client {
            shop: self.inventory.shop(SHOP),
            items: Arc::clone(&self.items),
            ttl: Ttl::new(TTL)?,
            orders: ORDERS.within(&self.config),
            own_connection,
            connection_time: Duration::ZERO,
        })
    }

    pub(super) fn shared_costs(&self) -> SharedCosts {
        let stats = self.inventory.stats();
        SharedCosts { connection_time: stats.connection_time, retries: stats.retries, deadlocks: stats.deadlocks }
    }

    pub(super) async fn close(self) {
        self.inventory.close().await;
    }
}

pub(in crate::bench) struct Client {
    shop: Shop,
    items: Arc<[Item]>,
    ttl: Ttl,
    orders: String,
    own_connection: Option<Conn>,
    pub(super) connection_time: Duration,
}

impl Client {
    pub(super) async fn reserve(&mut self, order: &Order) -> Result<Answer> {
        let cart = Cart::new(order.items.iter().map(|&rank| (self.items[rank as usize].clone(), 1)))?;
        match self.shop.reserve(&reservation_id(order)?, &cart, self.ttl).await? {
            ReserveOutcome::Reserved { .. } => Ok(Answer::Done),
            ReserveOutcome::SoldOut { .. } => Ok(Answer::SoldOut),
            other => Err(Error::WrongAnswer { request: "a reserve with a new id", answer: other.word() }),
        }
    }

    pub(super) async fn claim(&mut self, order: &Order) -> Result<()> {
        expect_claimed(&self.shop.claim(&reservation_id(order)?).await?)
    }

    pub(super) async fn claim_with_order(&mut self, order: &Order) -> Result<()> {
        let connection = self.own_connection.as_mut().expect("a client of the order phase has a connection");
        let started = Instant::now();
        let result = async {
            let mut transaction = connection.start_transaction(TxOpts::default()).await?;
            transaction.query_drop(format!("/* conn_tag:bench_order */ {}", insert_order(&self.orders, order))).await?;
            expect_claimed(&self.shop.claim_in(&mut transaction, &reservation_id(order)?).await?)?;
            Ok(transaction.commit().await?)
        }
        .await;
        self.connection_time += started.elapsed();
        result
    }

    pub(super) async fn close(self) -> Result<()> {
        if let Some(connection) = self.own_connection {
            connection.disconnect().await?;
        }
        Ok(())
    }
}

pub(super) fn reservation_id(order: &Order) -> Result<ReservationId> {
    Ok(ReservationId::new(format!("{:016x}", order.id))?)
}

pub(super) fn expect_claimed(outcome: &ClaimOutcome) -> Result<()> {
    match outcome {
        ClaimOutcome::Claimed { .. } => Ok(()),
        other => Err(Error::WrongAnswer { request: "the claim of a live hold", answer: other.word() }),
    }
}
