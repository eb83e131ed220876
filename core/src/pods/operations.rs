//! What the commands and the HTTP API ask of a shop, whichever store decides on its holds.

use async_trait::async_trait;

use super::PodResult;
use crate::{
    Cart, ChangeOptions, ClaimOutcome, EventCursor, EventPage, ExtendOutcome, FloorChange, HistoryEntry, Import,
    ImportOptions, ImportReport, Item, ListCursor, Location, LocationChange, LocationOutcome, LocationSettings,
    Progress, Quantities, ReleaseOutcome, Removal, RemoveOutcome, Reservation, ReservationFilter, ReservationId,
    ReservationPage, ReserveOutcome, Shop, SimilarLocations, StockChange, StockLevel, StockOutcome, Transfer,
    TransferOutcome, Ttl,
};

/// A shop's reservations and stock. [`Shop`] implements it, and so does a pod's rollout while it has a Redis.
#[async_trait]
pub trait ShopOperations: Send + Sync {
    /// As [`Shop::reserve`].
    async fn reserve(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> PodResult<ReserveOutcome>;

    /// As [`Shop::replace`].
    async fn replace(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> PodResult<ReserveOutcome>;

    /// As [`Shop::claim`].
    async fn claim(&self, id: &ReservationId) -> PodResult<ClaimOutcome>;

    /// As [`Shop::claim_part`].
    async fn claim_part(&self, id: &ReservationId, part: &Quantities) -> PodResult<ClaimOutcome>;

    /// As [`Shop::release`].
    async fn release(&self, id: &ReservationId) -> PodResult<ReleaseOutcome>;

    /// As [`Shop::extend`].
    async fn extend(&self, id: &ReservationId, ttl: Ttl) -> PodResult<ExtendOutcome>;

    /// As [`Shop::reservation`].
    async fn reservation(&self, id: &ReservationId) -> PodResult<Option<Reservation>>;

    /// As [`Shop::change_stock_with`].
    async fn change_stock_with(&self, change: &StockChange, options: &ChangeOptions) -> PodResult<StockOutcome>;

    /// As [`Shop::import_with`].
    async fn import_with(
        &self,
        import: &Import,
        options: ImportOptions,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> PodResult<ImportReport>;

    /// As [`Shop::stock_of`].
    async fn stock_of(&self, items: &[Item]) -> PodResult<Vec<StockLevel>>;

    /// As [`Shop::stock_page`], after an item and location.
    async fn stock_page(&self, after: Option<(&Item, &Location)>, limit: usize) -> PodResult<Vec<StockLevel>>;

    /// As [`Shop::history`].
    async fn history(
        &self,
        item: &Item,
        location: Option<&Location>,
        before: Option<u64>,
        limit: usize,
    ) -> PodResult<Vec<HistoryEntry>>;

    /// As [`Shop::reservations`].
    async fn reservations(
        &self,
        filter: &ReservationFilter,
        after: Option<&ListCursor>,
        limit: usize,
    ) -> PodResult<ReservationPage>;

    /// As [`Shop::transfer`].
    async fn transfer(&self, transfer: &Transfer, options: &ChangeOptions) -> PodResult<TransferOutcome>;

    /// As [`Shop::set_floor`].
    async fn set_floor(&self, change: &FloorChange, options: &ChangeOptions) -> PodResult<StockOutcome>;

    /// As [`Shop::remove_stock`].
    async fn remove_stock(&self, removal: &Removal, options: &ChangeOptions) -> PodResult<RemoveOutcome>;

    /// As [`Shop::set_location`].
    async fn set_location(&self, change: &LocationChange, similar: SimilarLocations) -> PodResult<LocationOutcome>;

    /// As [`Shop::locations`].
    async fn locations(&self) -> PodResult<Vec<LocationSettings>>;

    /// As [`Shop::stock_events`].
    async fn stock_events(&self, after: Option<EventCursor>, limit: usize) -> PodResult<EventPage>;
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
        let last = after.map(|(item, location)| StockLevel::new(item.clone(), location.clone(), 0, 0));
        Ok(self.stock_page(last.as_ref(), limit).await?)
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
