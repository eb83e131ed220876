//! The keys of rows. Each has its shop, since one transaction may serve many shops. Rows are locked in key order.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::names::{Item, Location, ReservationId, ShopId};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ReservationKey {
    pub(crate) shop: ShopId,
    pub(crate) id: ReservationId,
}

impl ReservationKey {
    pub(crate) fn new(shop: ShopId, id: &ReservationId) -> Self {
        Self { shop, id: id.clone() }
    }
}

/// One item in all its locations.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ItemKey {
    pub(crate) shop: ShopId,
    pub(crate) item: Item,
}

impl ItemKey {
    pub(crate) fn new(shop: ShopId, item: &Item) -> Self {
        Self { shop, item: item.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LocationKey {
    pub(crate) shop: ShopId,
    pub(crate) location: Location,
}

impl LocationKey {
    pub(crate) fn new(shop: ShopId, location: &Location) -> Self {
        Self { shop, location: location.clone() }
    }
}

/// One ledger row.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StockKey {
    pub(crate) shop: ShopId,
    pub(crate) item: Item,
    pub(crate) location: Location,
}

impl StockKey {
    pub(crate) fn new(shop: ShopId, item: &Item, location: &Location) -> Self {
        Self { shop, item: item.clone(), location: location.clone() }
    }

    pub(crate) fn item_key(&self) -> ItemKey {
        ItemKey::new(self.shop, &self.item)
    }

    pub(crate) fn location_key(&self) -> LocationKey {
        LocationKey::new(self.shop, &self.location)
    }
}

/// The compact id of a ledger row, and so of an inventory group: the units of one item in one location. It is unique
/// over all shops.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct GroupId(pub(crate) u64);

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The ids by which other tables refer to one ledger row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StockId {
    pub(crate) shop: ShopId,
    pub(crate) group_id: GroupId,
    /// SQL's `CRC32(item)`, which needs no table to look it up in. Items may share one, since the group is unique.
    pub(crate) item_id: u32,
}

impl StockId {
    pub(crate) fn new(key: &StockKey, group_id: GroupId) -> Self {
        Self { shop: key.shop, group_id, item_id: crc32fast::hash(key.item.as_str().as_bytes()) }
    }
}
