//! A shop's counts, their history and their audit.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use mysql_async::Transaction;

use super::{Shop, check_page};
use crate::model::keys::ItemKey;
use crate::model::stockroom::check_lookup;
use crate::ops::audit::audit;
use crate::ops::change::Change;
use crate::ops::history::history;
use crate::ops::import::Importer;
use crate::ops::repair::repair;
use crate::store::{Class, Tag, read};
use crate::{
    Audit, ChangeOptions, HistoryEntry, Import, ImportOptions, ImportOutcome, ImportReport, Item, Location, Movement,
    Operation, Progress, Result, StockChange, StockLevel, StockOutcome,
};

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
        self.change_stock_with(change, &ChangeOptions::default()).await
    }

    /// [`change_stock`](Self::change_stock) with a reason, or for a new location that looks like another.
    pub async fn change_stock_with(&self, change: &StockChange, options: &ChangeOptions) -> Result<StockOutcome> {
        let work = self.direct(
            Class::Change(self.id),
            Tag::Stock,
            Change::new(self.id, change, options),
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
        self.change_stock_in_with(transaction, change, &ChangeOptions::default()).await
    }

    /// [`change_stock_in`](Self::change_stock_in) with a reason, or for a new location that looks like another.
    pub async fn change_stock_in_with(
        &self,
        transaction: &mut Transaction<'_>,
        change: &StockChange,
        options: &ChangeOptions,
    ) -> Result<StockOutcome> {
        let work = async { Change::new(self.id, change, options).run(&mut self.callers(transaction)?).await };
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
        self.stock_of(std::slice::from_ref(item)).await
    }

    /// The stock of up to [`LOOKUP_ITEMS`](crate::limits::LOOKUP_ITEMS) items at one moment, by item and location. Unknown items have no row.
    pub async fn stock_of(&self, items: &[Item]) -> Result<Vec<StockLevel>> {
        check_lookup(items)?;
        let items: BTreeSet<_> = items.iter().map(|item| ItemKey::new(self.id, item)).collect();
        self.direct(Class::Direct, Tag::Read, items, |session, items| read::item_levels(session, items).boxed()).await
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
        let after = after.map(|last| (&last.item, &last.location));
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
