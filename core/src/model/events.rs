//! Items that sell out and come back.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::Invalid;
use super::names::Item;
use super::time::Timestamp;

/// What happened to an item's available stock over all locations.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// It fell to zero.
    SoldOut,
    /// It rose above zero.
    BackInStock,
}

impl EventKind {
    /// The kind's name in JSON and in the `inventory_events` table.
    pub fn word(self) -> &'static str {
        match self {
            Self::SoldOut => "sold_out",
            Self::BackInStock => "back_in_stock",
        }
    }
}

/// A place in one shop's events. Keep its text to go on from there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventCursor(pub(crate) u64);

impl fmt::Display for EventCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for EventCursor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse().map(Self).map_err(|_| Invalid("this is not a cursor of stock events".into()))
    }
}

impl Serialize for EventCursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// An item sold out, or came back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct StockEvent {
    /// The place just after this event.
    pub cursor: EventCursor,
    /// What happened.
    pub kind: EventKind,
    /// The item.
    pub item: Item,
    /// When a sweep found it.
    pub at: Timestamp,
    /// The item's available stock then, over all locations.
    pub available: u64,
}

/// Some of a shop's events, oldest first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct EventPage {
    /// None if the reader has seen all that there are.
    pub events: Vec<StockEvent>,
    /// Where to go on from, now or later.
    pub next: EventCursor,
}

/// An item's stock over all locations, beside what was last recorded of it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Availability {
    pub(crate) units: u64,
    pub(crate) is_recorded_as_sold_out: bool,
    /// It has had only its first count, which left nothing to sell.
    pub(crate) never_had_stock: bool,
}

impl Availability {
    pub(crate) fn has_changed(self) -> bool {
        (self.units == 0) != self.is_recorded_as_sold_out
    }

    /// An item that starts with nothing is recorded as sold out, with no event.
    pub(crate) fn event(self) -> Option<EventKind> {
        match self.units {
            _ if !self.has_changed() => None,
            0 => (!self.never_had_stock).then_some(EventKind::SoldOut),
            _ => Some(EventKind::BackInStock),
        }
    }
}
