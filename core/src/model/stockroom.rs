//! Requests that move stock, limit its sale or retire it.

use super::names::{ChangeId, Item, Location, Reason};
use super::stock::SimilarLocations;
use super::{Invalid, limits};

/// What any change to stock may carry.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChangeOptions {
    /// Shown in the history. It is part of the request, so a repeat must have the same.
    pub reason: Option<Reason>,
    /// What to do with a new location that looks like another.
    pub similar_locations: SimilarLocations,
}

impl From<SimilarLocations> for ChangeOptions {
    fn from(similar_locations: SimilarLocations) -> Self {
        Self { reason: None, similar_locations }
    }
}

/// A move of units that are on hand and not held, from one location to another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transfer {
    /// The transfer is made once, however often it is sent with this key.
    pub id: ChangeId,
    /// The item.
    pub item: Item,
    /// How many units.
    pub quantity: u32,
    /// Where they are.
    pub from: Location,
    /// Where they go. The item may be new there.
    pub to: Location,
}

impl Transfer {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if !(1..=limits::QUANTITY).contains(&self.quantity) {
            return Err(Invalid(format!("a transfer moves 1 to {} units", limits::QUANTITY)));
        }
        if self.from == self.to {
            return Err(Invalid(format!("a transfer needs two locations, and both are {:?}", self.from)));
        }
        Ok(())
    }
}

/// A new floor for one item in one location. An item that is new there starts with none on hand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FloorChange {
    /// The change is applied once, however often it is sent with this key.
    pub id: ChangeId,
    /// The item.
    pub item: Item,
    /// The location, or [`Location::default`] to name none.
    pub location: Location,
    /// The on-hand stock that sales go down to: above zero it is safety stock, and below zero a cap on pre-orders.
    pub floor: i64,
}

/// Takes an item off sale and out of listings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Removal {
    /// The removal is made once, however often it is sent with this key.
    pub id: ChangeId,
    /// The item.
    pub item: Item,
    /// `None` stands for all of the item's locations.
    pub location: Option<Location>,
}

pub(crate) fn checked_floor(item: &Item, floor: i64) -> Result<i64, Invalid> {
    if (-limits::ON_HAND..=limits::ON_HAND).contains(&floor) {
        return Ok(floor);
    }
    Err(Invalid(format!("the floor of {item:?} must be between -{limit} and {limit}", limit = limits::ON_HAND)))
}

/// Checks how many items one lookup names.
pub fn check_lookup(items: &[Item]) -> Result<(), Invalid> {
    if items.len() > limits::LOOKUP_ITEMS {
        return Err(Invalid(format!("a lookup names at most {} items", limits::LOOKUP_ITEMS)));
    }
    Ok(())
}
