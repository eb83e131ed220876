use serde::{Deserialize, Serialize};

use super::names::{ChangeId, Item, Location, Reason, Reference};
use super::time::Timestamp;
use super::{Invalid, limits};

/// The stock of one item in one location.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct StockLevel {
    /// The item.
    pub item: Item,
    /// The location.
    pub location: Location,
    /// Units that are not sold. It can be set below zero.
    pub on_hand: i64,
    /// Units in holds whose deadline has not passed.
    pub held: u64,
    /// Units that a buyer can reserve: those on hand less the held ones and the floor, or none if the location does not
    /// sell.
    pub available: u64,
    /// The on-hand stock that sales go down to.
    pub floor: i64,
    /// Whether the location sells.
    pub sells: bool,
    /// The [number](Movement::number) of the last change to `on_hand`.
    #[serde(skip)]
    pub last_movement: u64,
}

impl StockLevel {
    /// Stock with a floor of zero, in a location that sells.
    pub fn new(item: Item, location: Location, on_hand: i64, held: u64) -> Self {
        Self { item, location, on_hand, held, available: 0, floor: 0, sells: true, last_movement: 0 }
            .limited_by(0, true)
    }

    pub(crate) fn limited_by(self, floor: i64, sells: bool) -> Self {
        let above_floor = self.on_hand.saturating_sub(floor).max(0).unsigned_abs();
        Self { available: if sells { above_floor.saturating_sub(self.held) } else { 0 }, floor, sells, ..self }
    }

    /// Units that are on hand and not held, whatever the floor. A transfer can move them.
    pub(crate) fn free(&self) -> u64 {
        self.on_hand.max(0).unsigned_abs().saturating_sub(self.held)
    }
}

/// How on-hand stock changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    /// To this count.
    Set(i64),
    /// By this many units, up or down.
    Add(i64),
}

/// A change to the on-hand stock of one item in one location.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StockChange {
    /// The change is applied once, however often it is sent with this key.
    pub id: ChangeId,
    /// The item.
    pub item: Item,
    /// The location, or [`Location::default`] to name none.
    pub location: Location,
    /// The new count, or the difference.
    pub amount: Amount,
    /// Refuses the change unless this many are on hand. An item that is new to the location has 0.
    pub expect: Option<i64>,
}

/// What to do with a new location whose name differs from another's only in case, spacing or punctuation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SimilarLocations {
    /// Fail with [`Error::Invalid`](crate::Error::Invalid), since a misspelling would put the same units on sale twice.
    #[default]
    Refuse,
    /// Create it.
    Allow,
}

impl SimilarLocations {
    /// [`Allow`](Self::Allow) if an option is set.
    pub fn allowed_if(is_set: bool) -> Self {
        if is_set { Self::Allow } else { Self::Refuse }
    }
}

/// `None` stands for a sum that overflowed.
pub(crate) fn checked_on_hand(item: &Item, on_hand: Option<i64>) -> Result<i64, Invalid> {
    on_hand.filter(|count| (-limits::ON_HAND..=limits::ON_HAND).contains(count)).ok_or_else(|| {
        Invalid(format!("the stock of {item:?} must stay between -{limit} and {limit}", limit = limits::ON_HAND))
    })
}

/// What changed on-hand stock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// [`Amount::Set`].
    Set,
    /// [`Amount::Add`].
    Add,
    /// An import.
    Import,
    /// A claim.
    Claim,
    /// A repair that found the ledger changed from outside.
    Repair,
    /// One side of a transfer.
    Transfer,
    /// A new floor, which leaves on-hand stock as it is.
    Floor,
    /// A removal, which writes off what was on hand.
    Remove,
}

impl Cause {
    pub(crate) const ALL: [Self; 8] =
        [Self::Set, Self::Add, Self::Import, Self::Claim, Self::Repair, Self::Transfer, Self::Floor, Self::Remove];

    /// The cause's name in JSON and in the `inventory_movements` table.
    pub fn word(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Add => "add",
            Self::Import => "import",
            Self::Claim => "claim",
            Self::Repair => "repair",
            Self::Transfer => "transfer",
            Self::Floor => "floor",
            Self::Remove => "remove",
        }
    }
}

/// One change to the on-hand stock of an item in a location.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Movement {
    /// Its place in that history, from 1.
    pub number: u64,
    /// When it was made.
    pub at: Timestamp,
    /// What made it.
    pub cause: Cause,
    /// The reservation id of a claim, or else the change id.
    pub reference: String,
    /// The difference.
    pub delta: i64,
    /// On-hand stock afterwards.
    pub on_hand: i64,
    /// What else the request said.
    #[serde(flatten)]
    pub note: Note,
}

/// What the request behind a [`Movement`] said, beyond its amount. Its JSON is stored with a change's receipt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// A change's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The reference of a claimed reservation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_reference: Option<Reference>,
    /// Where a transfer took the units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Location>,
    /// Where it put them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Location>,
    /// The new floor, unless an import set it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<i64>,
}

impl Note {
    pub(crate) fn because(reason: Option<&Reason>) -> Self {
        Self { reason: reason.cloned(), ..Self::default() }
    }
}

/// A movement in an item's history, with its location.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct HistoryEntry {
    /// Where the stock changed.
    pub location: Location,
    /// How it changed.
    #[serde(flatten)]
    pub movement: Movement,
}
