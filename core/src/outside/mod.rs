//! For a store outside MySQL that decides on holds, as Redis does during a rollout. `holdup-rollout` builds on this;
//! applications have no use for it.
//!
//! Such a store's claims go straight to the ledger, and touch no reservation table. `inventory_claims` has a row for
//! each of them, and for each of the core's own under [`Config::shares_claims`](crate::Config::shares_claims). Its
//! primary key is what keeps two deciders from both deducting for one id.

mod claim;
mod control;
mod hold;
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

use crate::db::{Class, Session, Tag};
use crate::lanes::Lanes;
use crate::{Inventory, Item, Location, ReservationId, Result, ShopId};

/// Reservations by id.
pub type Holds = BTreeMap<ReservationId, Hold>;

/// An inventory's tables, as a store outside them needs to see them.
#[derive(Clone)]
pub struct Books {
    inventory: Inventory,
    deductions: Arc<Lanes<Deduction>>,
}

/// The ledger and the claims. None of these waits for a reservation table.
impl Books {
    /// Shares the inventory's connections.
    pub fn new(inventory: Inventory) -> Self {
        Self { deductions: Lanes::new(&inventory.0.database, &Arc::default()), inventory }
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
        self.run(shop, ids, |session, ids| read::claims(session, ids).boxed()).await
    }

    /// Every shop that has stock.
    pub async fn shops(&self) -> Result<Vec<ShopId>> {
        self.run(ShopId(0), (), |session, ()| read::shops(session).boxed()).await
    }

    /// Every location of these items.
    pub async fn counts(&self, shop: ShopId, items: &[Item]) -> Result<Vec<Count>> {
        self.run(shop, items, |session, items| read::counts(session, items).boxed()).await
    }

    /// The next rows of the ledger. Pass each page's last row until a page is empty.
    pub async fn counts_page(
        &self,
        shop: ShopId,
        after: Option<(&Item, &Location)>,
        limit: usize,
    ) -> Result<Vec<Count>> {
        self.run(shop, after, |session, after| read::counts_page(session, *after, limit).boxed()).await
    }

    /// The next rows of `inventory_claims`. Pass each page's last id until a page is empty.
    pub async fn claims_page(&self, shop: ShopId, after: Option<&ReservationId>) -> Result<Holds> {
        self.run(shop, after, |session, after| read::claims_page(session, *after).boxed()).await
    }
}

/// The reservation tables.
impl Books {
    /// Those of `ids` that exist.
    pub async fn holds(&self, shop: ShopId, ids: &[ReservationId]) -> Result<Holds> {
        self.run(shop, ids, |session, ids| read::holds(session, ids).boxed()).await
    }

    /// The next reservations in any state. Pass each page's last id until a page is empty.
    pub async fn holds_page(&self, shop: ShopId, after: Option<&ReservationId>) -> Result<Holds> {
        self.run(shop, after, |session, after| read::holds_page(session, *after).boxed()).await
    }

    /// The reservations that hold stock now.
    pub async fn held_ids(&self, shop: ShopId) -> Result<BTreeSet<ReservationId>> {
        self.run(shop, (), |session, ()| read::held_ids(session).boxed()).await
    }

    /// Makes reservations what they are elsewhere, whether or not their stock is free. `None` deletes one.
    ///
    /// It leaves claimed ones alone, and never changes on-hand stock. Once `epoch` is over it writes nothing, and
    /// returns false.
    pub async fn put(&self, shop: ShopId, holds: &[(ReservationId, Option<Hold>)], epoch: u64) -> Result<bool> {
        self.run(shop, holds, |session, holds| put::put(session, holds, epoch).boxed()).await
    }

    /// Enters the claimed ones among `ids` in `inventory_claims`, before another store begins to decide.
    pub async fn share_claims(&self, shop: ShopId, ids: &[ReservationId]) -> Result<()> {
        self.run(shop, ids, |session, ids| claim::share(session, ids).boxed()).await
    }

    /// Enters every [`deduct`](Self::deduct) in `reservations`, before the core decides again. Returns how many.
    pub async fn file_claims(&self, shop: ShopId) -> Result<usize> {
        let mut filed = 0;
        loop {
            match self.run(shop, (), |session, ()| put::file_some_claims(session).boxed()).await? {
                (count, true) => filed += count,
                (count, false) => return Ok(filed + count),
            }
        }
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
