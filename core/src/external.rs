//! The core's one interface for a store that decides on holds in its place, as Redis does during a rollout.
//! `holdup-rollout` builds on this; applications have no use for it.
//!
//! Such a store's claims go straight to the ledger, and touch no reservation table. `inventory_claims` has a row for
//! each of them, and for each claim of an inventory that was [opened](Tables::open) here. Its primary key is what keeps
//! two deciders from both deducting for one id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::batch::{Lanes, Pipeline};
pub use crate::model::external::{Count, ExternalRecord};
use crate::model::keys::{ItemKey, ReservationKey, StockKey};
pub use crate::model::reservation::{AsLine, RecordOf, Totals, totals};
pub use crate::model::stockroom::check_lookup;
pub use crate::model::{lifecycle, placement};
use crate::ops::external::deduct::Deduct;
pub use crate::ops::external::deduct::{Deducted, Deduction};
pub use crate::ops::external::put::Puts;
use crate::ops::external::put::{file_page_of_claims, put};
pub use crate::store::external::control::{Control, Figure};
pub use crate::store::external::decisions::{Decision, Decisions, Version};
use crate::store::external::read::Select;
use crate::store::external::{self as store, SharedClaims, control, decisions};
use crate::store::{Class, Session, Tag};
use crate::{Config, Inventory, Item, Location, ReservationId, Result, ShopId, Timestamp};

/// Reservations by id.
pub type Records = BTreeMap<ReservationId, ExternalRecord>;

/// Few enough for one statement.
const SHOPS_PER_FILING: usize = 250;

/// An inventory's tables, as an external store needs to see them.
///
/// Concurrent reads share a round trip, whatever their shops.
#[derive(Clone)]
pub struct Tables {
    inventory: Inventory,
    deductions: Arc<Lanes<Deduct>>,
    reads: Arc<Pipeline>,
}

/// The ledger and the claims. None of these waits for a reservation table.
impl Tables {
    /// Opens an inventory that takes part in a rollout: it shares its claims, and is not refused while one is under way.
    pub fn open(config: Config) -> Result<Self> {
        Inventory::with_hooks(config, &SharedClaims).map(Self::new)
    }

    /// Shares the inventory's connections.
    pub fn new(inventory: Inventory) -> Self {
        let (deductions, reads) =
            (Lanes::new(&inventory.0.database, &Arc::default()), Pipeline::new(&inventory.0.direct));
        Self { deductions, reads, inventory }
    }

    /// The inventory that it was made from.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Deducts for an id once, and never below zero. Concurrent calls share a transaction.
    pub async fn deduct(&self, shop: ShopId, deduction: Deduction) -> Result<Deducted> {
        self.deductions.submit(Deduct(ReservationKey::new(shop, &deduction.id), deduction)).await
    }

    /// Those of `ids` that `inventory_claims` has.
    pub async fn claims(&self, shop: ShopId, ids: &[ReservationId]) -> Result<Records> {
        self.reads.read(Select::Claims(keys(shop, ids))).await?.records()
    }

    /// Every location of these items.
    pub async fn counts(&self, shop: ShopId, items: &[Item]) -> Result<Vec<Count>> {
        self.reads.read(Select::Counts(items.iter().map(|item| ItemKey::new(shop, item)).collect())).await?.counts()
    }

    /// Only these rows of the ledger, each once.
    pub async fn counts_at(&self, shop: ShopId, rows: &[(&Item, &Location)]) -> Result<Vec<Count>> {
        let keys = rows.iter().map(|(item, location)| StockKey::new(shop, item, location));
        self.reads.read(Select::CountsAt(keys.collect())).await?.counts()
    }

    /// The next rows of the ledger. Pass each page's last row until a page is empty.
    pub async fn counts_page(
        &self,
        shop: ShopId,
        after: Option<(&Item, &Location)>,
        limit: usize,
    ) -> Result<Vec<Count>> {
        let after = after.map(|(item, location)| (item.clone(), location.clone()));
        self.reads.read(Select::PageOfCounts(shop, after, limit)).await?.counts()
    }

    /// As [`counts`](Self::counts), without removed stock.
    pub async fn listed(&self, shop: ShopId, items: &[Item]) -> Result<Vec<Count>> {
        self.reads.read(Select::Listed(items.iter().map(|item| ItemKey::new(shop, item)).collect())).await?.counts()
    }

    /// As [`counts_page`](Self::counts_page), without removed stock.
    pub async fn listed_page(
        &self,
        shop: ShopId,
        after: Option<(&Item, &Location)>,
        limit: usize,
    ) -> Result<Vec<Count>> {
        let after = after.map(|(item, location)| (item.clone(), location.clone()));
        self.reads.read(Select::PageOfListed(shop, after, limit)).await?.counts()
    }

    /// A shop that has a floor or a location's settings, which an external store would ignore. It reads the whole ledger.
    pub async fn shop_with_sale_limits(&self) -> Result<Option<ShopId>> {
        let direct = &self.inventory.0.direct;
        direct
            .run(Class::Bulk(None), Tag::Rollout, (), |session, ()| control::shop_with_sale_limits(session).boxed())
            .await
    }

    /// The next rows of `inventory_claims`. Pass each page's last id until a page is empty.
    pub async fn claims_page(&self, shop: ShopId, after: Option<&ReservationId>) -> Result<Records> {
        self.reads.read(Select::PageOfClaims(shop, after.cloned())).await?.records()
    }
}

/// The reservation tables.
impl Tables {
    /// Those of `ids` that exist.
    pub async fn holds(&self, shop: ShopId, ids: &[ReservationId]) -> Result<Records> {
        self.reads.read(Select::Reservations(keys(shop, ids))).await?.records()
    }

    /// The next reservations in any state. Pass each page's last id until a page is empty.
    pub async fn holds_page(&self, shop: ShopId, after: Option<&ReservationId>) -> Result<Records> {
        self.reads.read(Select::PageOfReservations(shop, after.cloned())).await?.records()
    }

    /// The ids of [`holds_page`](Self::holds_page).
    pub async fn ids_page(&self, shop: ShopId, after: Option<&ReservationId>) -> Result<BTreeSet<ReservationId>> {
        self.reads.read(Select::PageOfIds(shop, after.cloned())).await?.ids()
    }

    /// The reservations that hold stock now.
    pub async fn held_ids(&self, shop: ShopId) -> Result<BTreeSet<ReservationId>> {
        self.reads.read(Select::HeldIds(shop)).await?.ids()
    }

    /// Makes reservations what they are elsewhere, whether or not their stock is free, in one transaction.
    ///
    /// It leaves claimed ones alone, and never changes on-hand stock. Once `epoch` is over it writes nothing, and
    /// returns false.
    pub async fn put(&self, puts: &Puts, epoch: u64) -> Result<bool> {
        self.run(puts, |session, puts| put(session, puts, epoch).boxed()).await
    }

    /// Enters the claimed ones among `ids` in `inventory_claims`, before another store begins to decide.
    pub async fn share_claims(&self, shop: ShopId, ids: &[ReservationId]) -> Result<()> {
        self.run(keys(shop, ids), |session, keys| store::share(session, keys).boxed()).await
    }

    /// Enters every [`deduct`](Self::deduct) in `reservations`, before the core decides again. Returns how many.
    pub async fn file_claims(&self) -> Result<usize> {
        let shops = self.run((), |session, ()| store::shops_with_unfiled_claims(session).boxed()).await?;
        let mut filed = 0;
        for shops in shops.chunks(SHOPS_PER_FILING) {
            let mut count = store::UNFILED_PER_PAGE;
            while count == store::UNFILED_PER_PAGE {
                count = self.run(shops, |session, shops| file_page_of_claims(session, shops).boxed()).await?;
                filed += count;
            }
        }
        Ok(filed)
    }

    async fn run<I: Send, T>(
        &self,
        input: I,
        work: impl for<'a> Fn(&'a mut Session<'_>, &'a mut I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.inventory.0.direct.run(Class::Direct, Tag::Rollout, input, work).await
    }
}

/// The rollout's own tables.
impl Tables {
    /// The row as it is now, and the database's clock.
    pub async fn control(&self) -> Result<(Control, Timestamp)> {
        // Buyers wait for this read, so it must not queue behind stock changes that wait for locks.
        self.inventory.0.direct.run(Class::Fast, Tag::Rollout, (), |session, ()| control::read(session).boxed()).await
    }

    /// Replaces the row if it is still `old`, once the writes in flight in its epoch have ended. Says whether it did.
    pub async fn swap_control(&self, old: &Control, new: &Control) -> Result<bool> {
        self.run((old, new), |session, (old, new)| control::swap(session, old, new).boxed()).await
    }

    /// Keeps each decision, unless a later one is kept for its reservation. It waits for no other table.
    pub async fn save_decisions(&self, new: &Decisions) -> Result<()> {
        self.run(new, |session, new| decisions::save(session, new).boxed()).await
    }

    /// The latest decisions on those of `ids` that have one.
    pub async fn decisions(&self, shop: ShopId, ids: &[ReservationId]) -> Result<BTreeMap<ReservationId, Decision>> {
        self.reads.read(Select::Decisions(keys(shop, ids))).await?.decisions()
    }

    /// Deletes the decisions on `ids`, but for those with a later revision.
    pub async fn delete_decisions(&self, shop: ShopId, ids: &[ReservationId], up_to_revision: u64) -> Result<()> {
        let input = (keys(shop, ids), up_to_revision);
        self.run(input, |session, (keys, revision)| decisions::delete(session, keys, *revision).boxed()).await
    }

    /// Adds to an epoch's figures, which must be in the order of their names.
    pub async fn add_figures(&self, epoch: u64, figures: &[Figure]) -> Result<()> {
        self.run(figures, |session, figures| control::add(session, epoch, figures).boxed()).await
    }

    /// An epoch's figures.
    pub async fn figures(&self, epoch: u64) -> Result<Vec<Figure>> {
        self.run((), |session, ()| control::figures(session, epoch).boxed()).await
    }
}

fn keys(shop: ShopId, ids: &[ReservationId]) -> Vec<ReservationKey> {
    ids.iter().map(|id| ReservationKey::new(shop, id)).collect()
}
