//! Transfers, floors, removal, locations and events.

use futures_util::FutureExt;

use super::{Shop, check_page};
use crate::ops::change::Change;
use crate::ops::events;
use crate::ops::remove::Remover;
use crate::ops::set_location::set_location;
use crate::ops::transfer::Mover;
use crate::store::{Class, Tag, locations};
use crate::{
    ChangeOptions, EventCursor, EventPage, FloorChange, LocationChange, LocationOutcome, LocationSettings, Operation,
    Removal, RemoveOutcome, Result, SimilarLocations, StockOutcome, Transfer, TransferOutcome,
};

/// The stockroom.
impl Shop {
    /// Moves units that are on hand and not held, in one transaction. They may be safety stock, or in a location that
    /// does not sell.
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn load_van(shop: &Shop) -> Result<()> {
    /// let (id, item) = ("van-17:hat".parse()?, "hat".parse()?);
    /// let transfer = Transfer { id, item, quantity: 20, from: "Leeds".parse()?, to: "Köln".parse()? };
    /// if let TransferOutcome::Insufficient { free } = shop.transfer(&transfer, &ChangeOptions::default()).await? {
    ///     println!("only {free} can be moved");
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn transfer(&self, transfer: &Transfer, options: &ChangeOptions) -> Result<TransferOutcome> {
        let mover = Mover::new(self.id, transfer, options);
        let work = self.direct(Class::Change(self.id), Tag::Stock, mover, |session, mover| mover.run(session).boxed());
        self.counted(Operation::Transfer, work).await
    }

    /// Sets the on-hand stock that sales go down to. Raising it stops new reserves, and breaks no hold.
    ///
    /// Its location is checked as that of [`change_stock`](Self::change_stock) is. It is never stale.
    pub async fn set_floor(&self, change: &FloorChange, options: &ChangeOptions) -> Result<StockOutcome> {
        let change = Change::of_floor(self.id, change, options);
        let work =
            self.direct(Class::Change(self.id), Tag::Stock, change, |session, change| change.run(session).boxed());
        self.counted(Operation::SetFloor, work).await
    }

    /// Writes off an item's stock and floor, and takes it out of listings, unless some of it is held.
    ///
    /// Its history stays, and goes on if the item is stocked again.
    pub async fn remove_stock(&self, removal: &Removal, options: &ChangeOptions) -> Result<RemoveOutcome> {
        let remover = Remover::new(self.id, removal, options);
        let work =
            self.direct(Class::Change(self.id), Tag::Stock, remover, |session, remover| remover.run(session).boxed());
        self.counted(Operation::RemoveStock, work).await
    }

    /// Sets a location's priority, or whether it sells. Closing it stops new reserves, and breaks no hold.
    pub async fn set_location(&self, change: &LocationChange, similar: SimilarLocations) -> Result<LocationOutcome> {
        let work = self.direct(Class::Change(self.id), Tag::Stock, change, |session, change| {
            set_location(session, self.id, change, similar).boxed()
        });
        self.counted(Operation::SetLocation, work).await
    }

    /// Every location that has had stock or settings, in shipping order.
    pub async fn locations(&self) -> Result<Vec<LocationSettings>> {
        self.direct(Class::Direct, Tag::Read, (), |session, ()| locations::of_shop(session, self.id).boxed()).await
    }

    /// The items that have sold out or come back since a cursor, or since the oldest event that is kept.
    ///
    /// A [sweep](crate::Inventory::sweep) writes the events, after which each item's latest is true. A reader that passes
    /// each page's `next` misses none, or gets [`Error::CursorTooOld`](crate::Error::CursorTooOld).
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn poll(shop: &Shop, saved: &mut Option<EventCursor>) -> Result<()> {
    /// let page = shop.stock_events(*saved, 1_000).await?;
    /// for event in page.events {
    ///     println!("{}: {}", event.item, event.kind.word());
    /// }
    /// *saved = Some(page.next);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn stock_events(&self, after: Option<EventCursor>, limit: usize) -> Result<EventPage> {
        check_page(limit)?;
        self.direct(Class::Direct, Tag::Read, (), |session, ()| events::page(session, self.id, after, limit).boxed())
            .await
    }
}
