//! The core, through its public API and with its default settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdup_core::{Cart, ClaimOutcome, Config, Inventory, Item, ReservationId, ReserveOutcome, ShopId, Ttl, limits};

use super::baseline::Session;
use super::{Answer, SharedCosts};
use crate::bench::scenario::{Order, Phase, Rank, Scenario};
use crate::scratch::put_on_shelves;
use crate::{Error, Result};

/// Longer than any run: a hold that expired would be counted as both promised and for sale.
pub(super) const TTL: Duration = Duration::from_secs(6 * 3600);

pub(super) fn items(scenario: &Scenario) -> Result<Vec<Item>> {
    (0..=scenario.scarce_item()).map(|rank| Ok(Item::new(format!("{rank:05}"))?)).collect()
}

pub(super) async fn stock(config: &Config, scenario: &Scenario) -> Result<()> {
    let inventory = Inventory::connect(config.clone()).await?;
    let mut shops = BTreeMap::<ShopId, Vec<_>>::new();
    for (rank, count) in (0..).zip(items(scenario)?.into_iter().zip(scenario.stock())) {
        shops.entry(scenario.shop_of(rank)).or_default().push(count);
    }
    for (id, counts) in shops {
        put_on_shelves(&inventory.shop(id), counts).await?;
    }
    inventory.close().await;
    Ok(())
}

pub(super) async fn unsold(config: &Config) -> Result<BTreeMap<Rank, u64>> {
    let inventory = Inventory::connect(config.clone()).await?;
    let (mut levels, mut is_consistent) = (Vec::new(), true);
    for id in inventory.shops().await? {
        let (shop, first) = (inventory.shop(id), levels.len());
        while let page = shop.stock_page(levels[first..].last(), limits::PAGE_ROWS).await?
            && !page.is_empty()
        {
            levels.extend(page);
        }
        is_consistent &= shop.audit().await?.is_consistent();
    }
    inventory.close().await;
    if !is_consistent {
        return Err(Error::WrongAnswer { request: "the audit after the run", answer: "inconsistent" });
    }
    // The names sort as the ranks do.
    levels.sort_by(|a, b| a.item.cmp(&b.item));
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
        Ok(Client {
            inventory: self.inventory.clone(),
            items: Arc::clone(&self.items),
            ttl: Ttl::new(TTL)?,
            procedure: format!("{}claim_reservation", self.config.table_prefix),
            session: if self.phase == Phase::Order { Some(Session::open(&self.config).await?) } else { None },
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
    inventory: Inventory,
    items: Arc<[Item]>,
    ttl: Ttl,
    procedure: String,
    /// The buyer's own connection, for orders.
    pub(super) session: Option<Session>,
}

impl Client {
    pub(super) async fn reserve(&mut self, order: &Order) -> Result<Answer> {
        let cart = Cart::new(order.items.iter().map(|&rank| (self.items[rank as usize].clone(), 1)))?;
        match self.inventory.shop(order.shop).reserve(&reservation_id(order)?, &cart, self.ttl).await? {
            ReserveOutcome::Reserved { .. } => Ok(Answer::Done),
            ReserveOutcome::SoldOut { .. } => Ok(Answer::SoldOut),
            other => Err(Error::WrongAnswer { request: "a reserve with a new id", answer: other.word() }),
        }
    }

    pub(super) async fn claim(&mut self, order: &Order) -> Result<()> {
        expect_claimed(&self.inventory.shop(order.shop).claim(&reservation_id(order)?).await?)
    }

    /// By plain SQL, as an application in any language does.
    pub(super) async fn claim_with_order(&mut self, order: &Order, before_commit: Duration) -> Result<()> {
        let session = self.session.as_mut().expect("a client of the order phase has a connection");
        let claim = format!("CALL {}({}, '{}')", self.procedure, order.shop, reservation_id(order)?);
        session.order(order, &claim, before_commit).await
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
