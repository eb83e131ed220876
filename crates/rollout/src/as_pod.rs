//! The core's traits, through which the commands and the HTTP API reach a pod that has a Redis.

use std::time::Duration;

use async_trait::async_trait;
use holdup_core::{
    Cart, ChangeOptions, ClaimOutcome, EventCursor, EventPage, ExtendOutcome, FloorChange, HistoryEntry, Import,
    ImportOptions, ImportReport, Inventory, Item, ListCursor, Location, LocationChange, LocationOutcome,
    LocationSettings, Migrated, PodResult, Progress, Quantities, ReleaseOutcome, Removal, RemoveOutcome, Reservation,
    ReservationFilter, ReservationId, ReservationPage, ReserveOutcome, ShopId, ShopOperations, SimilarLocations,
    StockChange, StockLevel, StockOutcome, SweepOptions, Transfer, TransferOutcome, Ttl,
};
use prometheus::core::Collector;

use crate::{Metrics, Pod, Shop, Swept};

#[async_trait]
impl holdup_core::Pod for Pod {
    fn name(&self) -> &str {
        self.name()
    }

    fn inventory(&self) -> &Inventory {
        self.inventory()
    }

    async fn shop(&self, id: ShopId) -> PodResult<Box<dyn ShopOperations>> {
        Ok(Box::new(self.shop(id)))
    }

    async fn connect(&self) -> PodResult<()> {
        Ok(self.connect().await?)
    }

    async fn check(&self) -> PodResult<&'static str> {
        Ok(self.check().await?.word())
    }

    async fn migrate(&self) -> PodResult<Migrated> {
        Ok(self.migrate().await?)
    }

    async fn sweep(&self, options: &SweepOptions) -> PodResult<Swept> {
        Ok(self.sweep(options).await?)
    }

    fn metrics(&self) -> Box<dyn Collector> {
        Box::new(Metrics::new(self))
    }

    async fn close(&self, limit: Duration) {
        self.close(limit).await;
    }
}

#[async_trait]
impl ShopOperations for Shop {
    async fn reserve(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> PodResult<ReserveOutcome> {
        Ok(self.reserve(id, cart, ttl).await?)
    }

    async fn replace(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> PodResult<ReserveOutcome> {
        Ok(self.replace(id, cart, ttl).await?)
    }

    async fn claim(&self, id: &ReservationId) -> PodResult<ClaimOutcome> {
        Ok(self.claim(id).await?)
    }

    async fn claim_part(&self, id: &ReservationId, part: &Quantities) -> PodResult<ClaimOutcome> {
        Ok(self.claim_part(id, part).await?)
    }

    async fn release(&self, id: &ReservationId) -> PodResult<ReleaseOutcome> {
        Ok(self.release(id).await?)
    }

    async fn extend(&self, id: &ReservationId, ttl: Ttl) -> PodResult<ExtendOutcome> {
        Ok(self.extend(id, ttl).await?)
    }

    async fn reservation(&self, id: &ReservationId) -> PodResult<Option<Reservation>> {
        Ok(self.reservation(id).await?)
    }

    async fn change_stock_with(&self, change: &StockChange, options: &ChangeOptions) -> PodResult<StockOutcome> {
        Ok(self.change_stock_with(change, options).await?)
    }

    async fn import_with(
        &self,
        import: &Import,
        options: ImportOptions,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> PodResult<ImportReport> {
        Ok(self.import_with(import, options, progress).await?)
    }

    async fn stock_of(&self, items: &[Item]) -> PodResult<Vec<StockLevel>> {
        Ok(self.stock_of(items).await?)
    }

    async fn stock_page(&self, after: Option<(&Item, &Location)>, limit: usize) -> PodResult<Vec<StockLevel>> {
        Ok(self.stock_page(after, limit).await?)
    }

    async fn history(
        &self,
        item: &Item,
        location: Option<&Location>,
        before: Option<u64>,
        limit: usize,
    ) -> PodResult<Vec<HistoryEntry>> {
        Ok(self.history(item, location, before, limit).await?)
    }

    async fn reservations(
        &self,
        filter: &ReservationFilter,
        after: Option<&ListCursor>,
        limit: usize,
    ) -> PodResult<ReservationPage> {
        Ok(self.reservations(filter, after, limit).await?)
    }

    async fn transfer(&self, transfer: &Transfer, options: &ChangeOptions) -> PodResult<TransferOutcome> {
        Ok(self.transfer(transfer, options).await?)
    }

    async fn set_floor(&self, change: &FloorChange, options: &ChangeOptions) -> PodResult<StockOutcome> {
        Ok(self.set_floor(change, options).await?)
    }

    async fn remove_stock(&self, removal: &Removal, options: &ChangeOptions) -> PodResult<RemoveOutcome> {
        Ok(self.remove_stock(removal, options).await?)
    }

    async fn set_location(&self, change: &LocationChange, similar: SimilarLocations) -> PodResult<LocationOutcome> {
        Ok(self.set_location(change, similar).await?)
    }

    async fn locations(&self) -> PodResult<Vec<LocationSettings>> {
        Ok(self.locations().await?)
    }

    async fn stock_events(&self, after: Option<EventCursor>, limit: usize) -> PodResult<EventPage> {
        Ok(self.stock_events(after, limit).await?)
    }
}
