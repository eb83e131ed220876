//! Stock. The ledger is in MySQL at every stage, and the other stores are told of each change.

use holdup_core::external::{Count, check_lookup};
use holdup_core::{
    Audit, Basis, ChangeOptions, HistoryEntry, Import, ImportOptions, ImportOutcome, ImportReport, Item, Location,
    Movement, Progress, StockChange, StockLevel, StockOutcome, limits,
};

use crate::counters::PAGE;
use crate::stockroom::WITHOUT_REDIS;
use crate::stores::{Stores, distinct};
use crate::{Result, Shop, Stage, mirror, shadow};

/// Stock.
impl Shop {
    /// Changes on-hand stock.
    pub async fn change_stock(&self, change: &StockChange) -> Result<StockOutcome> {
        self.change_stock_with(change, &ChangeOptions::default()).await
    }

    /// The same with a reason, or for a new location that looks like another.
    pub async fn change_stock_with(&self, change: &StockChange, options: &ChangeOptions) -> Result<StockOutcome> {
        let outcome = self.stores().await?.core().change_stock_with(change, options).await?;
        if !outcome.is_refusal() {
            self.propagate(std::slice::from_ref(&change.item)).await;
        }
        Ok(outcome)
    }

    /// Sets many counts in one transaction.
    pub async fn import(&self, import: &Import, progress: impl FnMut(Progress) + Send) -> Result<ImportOutcome> {
        Ok(self.import_with(import, ImportOptions::default(), progress).await?.outcome)
    }

    /// What [`import`](Self::import) would answer now.
    pub async fn preview_import(
        &self,
        import: &Import,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<ImportOutcome> {
        let options = ImportOptions { dry_run: true, ..ImportOptions::default() };
        Ok(self.import_with(import, options, progress).await?.outcome)
    }

    /// [`import`](Self::import) with options, and with the rows behind its outcome.
    pub async fn import_with(
        &self,
        import: &Import,
        options: ImportOptions,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<ImportReport> {
        if import.has_floors() {
            self.in_term(|stores| std::future::ready(WITHOUT_REDIS.check("a floor", stores.term.stage))).await?;
        }
        let with_redis_holds = self.with_redis_holds(import).await?;
        let report = self.core().import_with(with_redis_holds.as_ref().unwrap_or(import), options, progress).await?;
        if !options.dry_run && !report.outcome.is_refusal() && self.pod.0.rollout.is_some() {
            self.propagate(&distinct(import.items().map(|(item, _)| item))).await;
        }
        Ok(report)
    }

    /// One item's stock, by location.
    pub async fn stock(&self, item: &Item) -> Result<Vec<StockLevel>> {
        self.stock_of(std::slice::from_ref(item)).await
    }

    /// The stock of many items, by item and location.
    pub async fn stock_of(&self, items: &[Item]) -> Result<Vec<StockLevel>> {
        check_lookup(items)?;
        self.in_term(|stores| async move {
            if !stores.term.stage.redis_decides() {
                return Ok(stores.core().stock_of(items).await?);
            }
            stores.levels(self.pod.0.ledger.listed(self.id, &distinct(items)).await?).await
        })
        .await
    }

    /// The next rows of all stock. Pass the item and location of each page's last row until a page is empty.
    pub async fn stock_page(&self, after: Option<(&Item, &Location)>, limit: usize) -> Result<Vec<StockLevel>> {
        let limit = limit.clamp(1, limits::PAGE_ROWS);
        self.in_term(|stores| async move {
            if stores.term.stage.redis_decides() {
                return stores.levels(self.pod.0.ledger.listed_page(self.id, after, limit).await?).await;
            }
            let last = after.map(|(item, location)| StockLevel::new(item.clone(), location.clone(), 0, 0));
            Ok(stores.core().stock_page(last.as_ref(), limit).await?)
        })
        .await
    }

    /// The history of on-hand stock, newest first.
    pub async fn movements(
        &self,
        item: &Item,
        location: &Location,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Movement>> {
        Ok(self.core().movements(item, location, before, limit).await?)
    }

    /// The same for one location or for all of an item's, merged by time.
    pub async fn history(
        &self,
        item: &Item,
        location: Option<&Location>,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<HistoryEntry>> {
        Ok(self.core().history(item, location, before, limit).await?)
    }

    /// Checks the shop's tables against each other.
    pub async fn audit(&self) -> Result<Audit> {
        Ok(self.core().audit().await?)
    }

    /// Rebuilds what can be derived from the ledger and the reservations, then audits again.
    pub async fn repair(&self) -> Result<Audit> {
        Ok(self.core().repair().await?)
    }

    pub(crate) fn core(&self) -> holdup_core::Shop {
        self.pod.inventory().shop(self.id)
    }

    async fn stores(&self) -> Result<Stores> {
        self.in_term(|stores| std::future::ready(Ok(stores))).await
    }

    /// While Redis decides, a count of available units must be added to Redis's holds and not to MySQL's.
    async fn with_redis_holds(&self, import: &Import) -> Result<Option<Import>> {
        self.in_term(|stores| async move {
            if !stores.term.stage.redis_decides() {
                return Ok(None);
            }
            let items = distinct(import.items().filter(|(_, basis)| *basis == Basis::Available).map(|(item, _)| item));
            let mut held = Vec::new();
            for items in items.chunks(PAGE) {
                let counters = stores.read_counters(items).await?.filled()?.counters.into_values().flatten();
                held.extend(counters.map(|(location, (count, units))| (count.item, location, units)));
            }
            Ok(Some(import.beside(held)))
        })
        .await
    }

    /// Copies changed counts to the other stores. It returns no error, since the ledger has committed and the caller
    /// might change it twice. A repair copies what is missed here.
    pub(crate) async fn propagate(&self, items: &[Item]) {
        if let (Err(error), Some(term)) = (self.try_propagate(items).await, self.pod.0.watch.last_seen()) {
            self.pod.0.figures.mirror_failed(term, items.len(), &error);
        }
    }

    async fn try_propagate(&self, items: &[Item]) -> Result<()> {
        self.in_term(|stores| async move {
            match stores.term.stage {
                Stage::MysqlOnly => {}
                Stage::Mysql => mirror::follow(&stores, [], items.iter().cloned()),
                Stage::Redis | Stage::Shadow => {
                    for items in items.chunks(PAGE) {
                        let counts = self.pod.0.ledger.counts(self.id, items).await?;
                        stores.write(&counts, &[]).await?;
                        if stores.term.stage == Stage::Shadow {
                            shadow::restock(stores.clone(), counts);
                        }
                    }
                }
            }
            Ok(())
        })
        .await
    }
}

impl Stores {
    async fn levels(&self, counts: Vec<Count>) -> Result<Vec<StockLevel>> {
        let mut levels = Vec::new();
        for counts in counts.chunks(PAGE) {
            let view = self.read_counters(&distinct(counts.iter().map(|count| &count.item))).await?.filled()?;
            levels.extend(counts.iter().map(|Count { item, location, on_hand, version }| {
                let held = view.counter(item, location).map_or(0, |(_, held)| held.unsigned_abs());
                StockLevel {
                    last_movement: *version,
                    ..StockLevel::new(item.clone(), location.clone(), *on_hand, held)
                }
            }));
        }
        Ok(levels)
    }
}
