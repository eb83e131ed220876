//! For a store outside MySQL that decides on holds, as Redis does during a rollout. `holdup-rollout` builds on this;
//! applications have no use for it.
//!
//! Such a store's claims go straight to the ledger, and touch no reservation table. `inventory_claims` has a row for
//! each of them, and for each of the core's own under [`Config::shares_claims`](crate::Config::shares_claims). Its
//! primary key is what keeps two deciders from both deducting for one id.

mod claim;
mod control;
mod hold;
mod pipeline;
mod put;
mod read;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use claim::{Deducted, Deduction};
pub(crate) use claim::{shared_claims, unfiled_units};
pub use control::{Control, Figure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub use hold::{Count, Hold};
pub(crate) use pipeline::PerShop;
use pipeline::Pipeline;

use crate::book::Ledger;
use crate::db::{Class, Script, Session, Tag, columns, unreadable};
use crate::lanes::Lanes;
use crate::{Inventory, Item, Location, ReservationId, Result, ShopId};

/// Reservations by id.
pub type Holds = BTreeMap<ReservationId, Hold>;

/// What reservations are to become, by shop. `None` deletes one.
pub type Puts = BTreeMap<ShopId, BTreeMap<ReservationId, Option<Hold>>>;

/// Few enough for one statement.
const SHOPS_PER_FILING: usize = 250;

/// An inventory's tables, as a store outside them needs to see them.
///
/// Concurrent reads share a round trip, whatever their shops.
#[derive(Clone)]
pub struct Books {
    inventory: Inventory,
    deductions: Arc<Lanes<Deduction>>,
    reads: Arc<Pipeline>,
}

/// The ledger and the claims. None of these waits for a reservation table.
impl Books {
    /// Shares the inventory's connections.
    pub fn new(inventory: Inventory) -> Self {
        Self { deductions: Lanes::new(&inventory.0.database, &Arc::default()), reads: Arc::default(), inventory }
    }

    /// The inventory that it was made from.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Deducts for an id once, and never below zero. Concurrent calls share a transaction.
    pub async fn deduct(&self, shop: ShopId, deduction: Deduction) -> Result<Deducted> {
        self.deductions.submit(shop, deduction).await
    }

    /// Those of `ids` that `inventory_claims` has.
    pub async fn claims(&self, shop: ShopId, ids: &[ReservationId]) -> Result<Holds> {
        let ids = ids.to_vec();
        self.read_holds(shop, move |session| read::select_claims(session, ids.iter())).await
    }

    /// Every shop that has stock.
    pub async fn shops(&self) -> Result<Vec<ShopId>> {
        self.run(ShopId(0), (), |session, ()| read::shops(session).boxed()).await
    }

    /// Every location of these items.
    pub async fn counts(&self, shop: ShopId, items: &[Item]) -> Result<Vec<Count>> {
        let items = items.to_vec();
        self.read_counts(shop, move |session| read::select_items(session, &items)).await
    }

    /// The next rows of the ledger. Pass each page's last row until a page is empty.
    pub async fn counts_page(
        &self,
        shop: ShopId,
        after: Option<(&Item, &Location)>,
        limit: usize,
    ) -> Result<Vec<Count>> {
        let after = after.map(|(item, location)| (item.clone(), location.clone()));
        self.read_counts(shop, move |session| read::select_ledger_page(session, after.as_ref(), limit)).await
    }

    /// The next rows of `inventory_claims`. Pass each page's last id until a page is empty.
    pub async fn claims_page(&self, shop: ShopId, after: Option<&ReservationId>) -> Result<Holds> {
        let after = after.cloned();
        self.read_holds(shop, move |session| read::select_claims_page(session, after.as_ref())).await
    }
}

/// The reservation tables.
impl Books {
    /// Those of `ids` that exist.
    pub async fn holds(&self, shop: ShopId, ids: &[ReservationId]) -> Result<Holds> {
        let ids = ids.to_vec();
        self.read_holds(shop, move |session| read::select_holds(session, &ids)).await
    }

    /// The next reservations in any state. Pass each page's last id until a page is empty.
    pub async fn holds_page(&self, shop: ShopId, after: Option<&ReservationId>) -> Result<Holds> {
        let after = after.cloned();
        self.read_holds(shop, move |session| read::select_holds_page(session, after.as_ref())).await
    }

    /// The reservations that hold stock now.
    pub async fn held_ids(&self, shop: ShopId) -> Result<BTreeSet<ReservationId>> {
        let (rows, _) = self.reads.read(&self.inventory, shop, read::select_held_ids).await?;
        rows.into_iter().map(|row| columns::<String>(row)?.parse().map_err(unreadable)).collect()
    }

    /// Makes reservations what they are elsewhere, whether or not their stock is free, in one transaction.
    ///
    /// It leaves claimed ones alone, and never changes on-hand stock. Once `epoch` is over it writes nothing, and
    /// returns false.
    pub async fn put(&self, puts: &Puts, epoch: u64) -> Result<bool> {
        self.run(ShopId(0), puts, |session, puts| put::put(session, puts, epoch).boxed()).await
    }

    /// Enters the claimed ones among `ids` in `inventory_claims`, before another store begins to decide.
    pub async fn share_claims(&self, shop: ShopId, ids: &[ReservationId]) -> Result<()> {
        self.run(shop, ids, |session, ids| claim::share(session, ids).boxed()).await
    }

    /// Enters every [`deduct`](Self::deduct) in `reservations`, before the core decides again. Returns how many.
    pub async fn file_claims(&self) -> Result<usize> {
        let shops = self.run(ShopId(0), (), |session, ()| put::shops_with_unfiled_claims(session).boxed()).await?;
        let mut filed = 0;
        for shops in shops.chunks(SHOPS_PER_FILING) {
            let mut count = claim::UNFILED_PER_PAGE;
            while count == claim::UNFILED_PER_PAGE {
                count = self
                    .run(ShopId(0), shops, |session, shops| put::file_page_of_claims(session, shops).boxed())
                    .await?;
                filed += count;
            }
        }
        Ok(filed)
    }

    async fn read_holds(
        &self,
        shop: ShopId,
        select: impl Fn(&Session<'_>) -> Script + Send + Sync + 'static,
    ) -> Result<Holds> {
        let (rows, now) = self.reads.read(&self.inventory, shop, select).await?;
        read::to_holds(rows, now)
    }

    async fn read_counts(
        &self,
        shop: ShopId,
        select: impl Fn(&Session<'_>) -> Script + Send + Sync + 'static,
    ) -> Result<Vec<Count>> {
        let (rows, _) = self.reads.read(&self.inventory, shop, select).await?;
        rows.into_iter().map(|row| Ledger::from_row(row).map(|(key, ledger)| Count::new(key, &ledger))).collect()
    }

    async fn run<I: Send, T>(
        &self,
        shop: ShopId,
        mut input: I,
        work: impl for<'a> Fn(&'a mut Session<'_>, &'a mut I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.inventory.direct(Class::Direct, shop, Tag::Rollout, &mut input, work).await
    }
}
