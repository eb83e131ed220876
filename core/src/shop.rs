use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use mysql_async::Transaction;

use crate::model::keys::{ItemKey, ReservationKey};
use crate::model::outcome::Outcome;
use crate::model::plan::ReserveRequest;
use crate::ops::audit::audit;
use crate::ops::change::Change;
use crate::ops::claim::{self, Claim};
use crate::ops::extend::Extend;
use crate::ops::history::history;
use crate::ops::import::Importer;
use crate::ops::release::Release;
use crate::ops::repair::repair;
use crate::store::{Class, Session, Tag, read};
use crate::{
    Audit, Cart, ClaimOutcome, ExtendOutcome, HistoryEntry, Import, ImportOptions, ImportOutcome, ImportReport,
    Invalid, Inventory, Item, Location, Movement, Operation, Progress, Quantities, ReleaseOutcome, Reservation,
    ReservationId, ReserveOutcome, Result, ShopId, SimilarLocations, StockChange, StockLevel, StockOutcome, Ttl,
    limits,
};

/// One shop's stock and reservations.
///
/// A write that is repeated with the same id gives the same outcome and changes nothing. So after an error, or after
/// dropping a call's future, repeat the call to learn what happened.
#[derive(Debug, Clone)]
pub struct Shop {
    pub(crate) inventory: Inventory,
    pub(crate) id: ShopId,
}

/// Reservations.
impl Shop {
    /// The shop's id.
    pub fn id(&self) -> ShopId {
        self.id
    }

    /// Holds all of a cart, or nothing. An id that was released or has expired can be used again.
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn hold(shop: &Shop) -> Result<()> {
    /// let cart = Cart::new([("hat".parse()?, 2), ("scarf".parse()?, 1)])?;
    /// match shop.reserve(&"checkout-1042".parse()?, &cart, "10m".parse()?).await? {
    ///     ReserveOutcome::Reserved { expires_at, .. } => println!("pay before {expires_at}"),
    ///     ReserveOutcome::SoldOut { short } => println!("only {} of {}", short[0].available, short[0].item),
    ///     ReserveOutcome::Conflict | ReserveOutcome::AlreadyClaimed => println!("the id is taken"),
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn reserve(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> Result<ReserveOutcome> {
        let request = ReserveRequest { key: self.key(id), cart: cart.clone(), ttl, replaces: false }.into();
        self.counted(Operation::Reserve, self.inventory.0.reserves.submit(request)).await
    }

    /// Like [`reserve`](Self::reserve), but swaps another cart that the id holds. If refused, the old hold stays.
    pub async fn replace(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> Result<ReserveOutcome> {
        let request = ReserveRequest { key: self.key(id), cart: cart.clone(), ttl, replaces: true }.into();
        self.counted(Operation::Reserve, self.inventory.0.reserves.submit(request)).await
    }

    /// Deducts what is held from on-hand stock. After expiry it succeeds if the stock is still free.
    ///
    /// A paid order needs an answer, so repeat the call while its error may pass:
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn settle(shop: &Shop, id: &ReservationId) -> Result<ClaimOutcome> {
    /// loop {
    ///     match shop.claim(id).await {
    ///         Err(error) if error.is_retryable() => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
    ///         answer => return answer,
    ///     }
    /// }
    /// # }
    /// ```
    pub async fn claim(&self, id: &ReservationId) -> Result<ClaimOutcome> {
        let request = Claim { key: self.key(id), part: None };
        self.counted(Operation::Claim, self.inventory.0.claims.submit(request)).await
    }

    /// Claims part of what is held, and frees the rest.
    pub async fn claim_part(&self, id: &ReservationId, part: &Quantities) -> Result<ClaimOutcome> {
        let request = Claim { key: self.key(id), part: Some(part.clone()) };
        self.counted(Operation::Claim, self.inventory.0.claims.submit(request)).await
    }

    /// Claims in the caller's transaction, so that the deduction commits or rolls back with the caller's own rows.
    ///
    /// It is right at any isolation level, and a refusal or an error writes nothing. It is never retried: after
    /// [`Error::TransactionRolledBack`](crate::Error::TransactionRolledBack) or [`Error::Busy`](crate::Error::Busy),
    /// roll back and run the whole transaction again.
    ///
    /// It calls the procedure `claim_reservation`, so the account needs `EXECUTE`. A live hold locks only its own rows,
    /// and the open transaction delays no other buyer. If this future is dropped, drop the connection too. The
    /// [crate's front page](crate) has an example.
    pub async fn claim_in(&self, transaction: &mut Transaction<'_>, id: &ReservationId) -> Result<ClaimOutcome> {
        self.claim_in_callers(transaction, Claim { key: self.key(id), part: None }).await
    }

    /// [`claim_part`](Self::claim_part) in the caller's transaction, as for [`claim_in`](Self::claim_in).
    pub async fn claim_part_in(
        &self,
        transaction: &mut Transaction<'_>,
        id: &ReservationId,
        part: &Quantities,
    ) -> Result<ClaimOutcome> {
        self.claim_in_callers(transaction, Claim { key: self.key(id), part: Some(part.clone()) }).await
    }

    /// Frees what is held, and rules out a later claim.
    pub async fn release(&self, id: &ReservationId) -> Result<ReleaseOutcome> {
        self.counted(Operation::Release, self.inventory.0.releases.submit(Release(self.key(id)))).await
    }

    /// Keeps a live hold for at least `ttl` from now. It never shortens one.
    pub async fn extend(&self, id: &ReservationId, ttl: Ttl) -> Result<ExtendOutcome> {
        let request = Extend { key: self.key(id), ttl };
        self.counted(Operation::Extend, self.inventory.0.extends.submit(request)).await
    }

    /// Looks up a reservation.
    pub async fn reservation(&self, id: &ReservationId) -> Result<Option<Reservation>> {
        self.direct(Class::Direct, Tag::Read, self.key(id), |session, key| read::reservation(session, key).boxed())
            .await
    }
}

/// Stock.
impl Shop {
    /// Changes on-hand stock. It may go below what is held, or below zero.
    ///
    /// A change that would put stock in a location by mistake is [`Error::Invalid`](crate::Error::Invalid): one that
    /// names no location for an item that is kept only in others, or a new location that looks like one of the shop's.
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn stocktake(shop: &Shop) -> Result<()> {
    /// let counted = StockChange {
    ///     id: "stocktake-2031-03:hat".parse()?,
    ///     item: "hat".parse()?,
    ///     location: Location::default(),
    ///     amount: Amount::Set(38),
    ///     expect: Some(40),
    /// };
    /// if let StockOutcome::Stale { on_hand } = shop.change_stock(&counted).await? {
    ///     println!("the stock has moved to {on_hand} since the count began");
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn change_stock(&self, change: &StockChange) -> Result<StockOutcome> {
        self.change_stock_with(change, SimilarLocations::Refuse).await
    }

    /// [`change_stock`](Self::change_stock), which may create a location that looks like another.
    pub async fn change_stock_with(&self, change: &StockChange, similar: SimilarLocations) -> Result<StockOutcome> {
        let work = self.direct(
            Class::Change(self.id),
            Tag::Stock,
            Change::new(self.id, change, similar),
            |session, change| change.run(session).boxed(),
        );
        self.counted(Operation::ChangeStock, work).await
    }

    /// Changes on-hand stock in the caller's transaction, as for [`claim_in`](Self::claim_in).
    ///
    /// To rule out deadlocks, make several changes in the order of their items and locations.
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # use holdup_core::mysql_async::{Transaction, prelude::Queryable};
    /// # async fn refund(shop: &Shop, mut transaction: Transaction<'_>) -> Result<(), Box<dyn std::error::Error>> {
    /// transaction.query_drop("UPDATE orders SET refunded = TRUE WHERE id = 1042").await?;
    /// let (id, item) = ("refund:1042:hat".parse()?, "hat".parse()?);
    /// let restock = StockChange { id, item, location: Location::default(), amount: Amount::Add(2), expect: None };
    /// if shop.change_stock_in(&mut transaction, &restock).await?.is_refusal() {
    ///     transaction.rollback().await?;
    /// } else {
    ///     transaction.commit().await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn change_stock_in(
        &self,
        transaction: &mut Transaction<'_>,
        change: &StockChange,
    ) -> Result<StockOutcome> {
        self.change_stock_in_with(transaction, change, SimilarLocations::Refuse).await
    }

    /// [`change_stock_in`](Self::change_stock_in), which may create a location that looks like another.
    pub async fn change_stock_in_with(
        &self,
        transaction: &mut Transaction<'_>,
        change: &StockChange,
        similar: SimilarLocations,
    ) -> Result<StockOutcome> {
        let work = async { Change::new(self.id, change, similar).run(&mut self.callers(transaction)?).await };
        self.counted(Operation::ChangeStock, work).await
    }

    /// Sets many counts in one transaction. Reserves that need those items' ledger rows wait until it ends.
    ///
    /// Its locations are checked as those of [`change_stock`](Self::change_stock) are, and against each other.
    pub async fn import(&self, import: &Import, progress: impl FnMut(Progress) + Send) -> Result<ImportOutcome> {
        Ok(self.import_with(import, ImportOptions::default(), progress).await?.outcome)
    }

    /// What [`import`](Self::import) would answer now. It locks and writes nothing.
    pub async fn preview_import(
        &self,
        import: &Import,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<ImportOutcome> {
        let options = ImportOptions { dry_run: true, ..ImportOptions::default() };
        Ok(self.import_with(import, options, progress).await?.outcome)
    }

    /// [`import`](Self::import) with options, and with the rows behind its outcome.
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn stocktake(shop: &Shop, counts: &Import) -> Result<()> {
    /// let options = ImportOptions { skip_stale: true, ..ImportOptions::default() };
    /// for row in shop.import_with(counts, options, |_| {}).await?.skipped {
    ///     println!("count {} in {} again", row.item, row.location);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn import_with(
        &self,
        import: &Import,
        options: ImportOptions,
        mut progress: impl FnMut(Progress) + Send,
    ) -> Result<ImportReport> {
        let importer = Importer::new(self.id, import, options, &mut progress);
        let work = self.direct(Class::Bulk(Some(self.id)), Tag::Import, importer, |session, importer| {
            importer.run(session).boxed()
        });
        if options.dry_run { work.await } else { self.counted(Operation::Import, work).await }
    }

    /// One item's stock, by location.
    pub async fn stock(&self, item: &Item) -> Result<Vec<StockLevel>> {
        self.direct(Class::Direct, Tag::Read, item, |session, item| read::item_levels(session, self.id, item).boxed())
            .await
    }

    /// The next rows of all stock, by item and location. Pass each page's last row until a page is empty.
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn list(shop: &Shop) -> Result<()> {
    /// let mut page = shop.stock_page(None, 1_000).await?;
    /// while !page.is_empty() {
    ///     page.iter().for_each(|level| println!("{} in {}: {}", level.item, level.location, level.available));
    ///     page = shop.stock_page(page.last(), 1_000).await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn stock_page(&self, after: Option<&StockLevel>, limit: usize) -> Result<Vec<StockLevel>> {
        check_page(limit)?;
        self.direct(Class::Direct, Tag::Read, after, |session, after| {
            read::page_of_levels(session, self.id, *after, limit).boxed()
        })
        .await
    }

    /// The history of on-hand stock, newest first, starting below the [`Movement::number`] in `before`.
    pub async fn movements(
        &self,
        item: &Item,
        location: &Location,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Movement>> {
        let entries = self.history(item, Some(location), before, limit).await?;
        Ok(entries.into_iter().map(|entry| entry.movement).collect())
    }

    /// The same for one location or for all of an item's, merged by time.
    ///
    /// Each location numbers its own movements, so `before` needs a `location` if the item has several.
    pub async fn history(
        &self,
        item: &Item,
        location: Option<&Location>,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<HistoryEntry>> {
        check_page(limit)?;
        self.direct(Class::Direct, Tag::Read, (ItemKey::new(self.id, item), location), |session, (item, location)| {
            history(session, item, *location, before, limit).boxed()
        })
        .await
    }

    /// Checks the shop's tables against each other, at one moment and without locks.
    pub async fn audit(&self) -> Result<Audit> {
        self.direct(Class::Bulk(Some(self.id)), Tag::Audit, (), |session, ()| audit(session, self.id).boxed()).await
    }

    /// Rebuilds what can be derived from the ledger and the reservations, then audits again. Buyers can carry on.
    ///
    /// It never changes on-hand stock or a reservation.
    pub async fn repair(&self) -> Result<Audit> {
        self.direct(Class::Bulk(Some(self.id)), Tag::Audit, (), |session, ()| repair(session, self.id).boxed()).await
    }
}

impl Shop {
    async fn claim_in_callers(&self, transaction: &mut Transaction<'_>, claim: Claim) -> Result<ClaimOutcome> {
        let work = async { claim::in_callers_transaction(&mut self.callers(transaction)?, &claim).await };
        self.counted(Operation::ClaimInTransaction, work).await
    }

    fn key(&self, id: &ReservationId) -> ReservationKey {
        ReservationKey::new(self.id, id)
    }

    fn callers<'a>(&'a self, transaction: &'a mut Transaction<'_>) -> Result<Session<'a>> {
        Session::callers(&self.inventory.0.database, transaction)
    }

    async fn direct<I: Send, T>(
        &self,
        class: Class,
        tag: Tag,
        input: I,
        work: impl for<'a> Fn(&'a mut Session<'_>, &'a mut I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.inventory.0.direct.run(class, tag, input, work).await
    }

    async fn counted<T: Outcome>(&self, operation: Operation, work: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        let result = work.await;
        self.inventory.0.database.stats.answered(operation, &result, started.elapsed());
        result
    }
}

fn check_page(limit: usize) -> Result<(), Invalid> {
    if (1..=limits::PAGE_ROWS).contains(&limit) {
        Ok(())
    } else {
        Err(Invalid(format!("a page has 1 to {} rows", limits::PAGE_ROWS)))
    }
}
