use serde::Serialize;

use super::edits::EditCheck;
use super::keys::StockKey;
use super::names::{ChangeId, Item, Location, ShopId};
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
    /// Units that a buyer can reserve.
    pub available: u64,
    /// The [number](Movement::number) of the last change to `on_hand`.
    #[serde(skip)]
    pub last_movement: u64,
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

/// How an imported count is meant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// It is the on-hand stock.
    #[default]
    OnHand,
    /// It is what buyers can still reserve, so live holds are added to it.
    Available,
    /// It is the on-hand stock if the item is new to the location. Otherwise the row changes nothing.
    IfNew,
}

/// One row of an import.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StockCount {
    /// The item.
    pub item: Item,
    /// The location, or [`Location::default`] to name none.
    pub location: Location,
    /// The new count.
    pub on_hand: i64,
    /// How the count is meant.
    pub basis: Basis,
    /// Refuses the import unless this many are on hand, or the item is new to the location.
    pub expect: Option<i64>,
}

impl StockCount {
    pub(crate) fn key(&self, shop: ShopId) -> StockKey {
        StockKey::new(shop, &self.item, &self.location)
    }
}

/// Counts that are applied together or not at all.
#[derive(Debug, Clone)]
pub struct Import {
    pub(crate) id: ChangeId,
    /// In lock order, each with its place in the input.
    pub(crate) counts: Vec<(usize, StockCount)>,
    /// The units held, while an external store keeps the holds.
    pub(crate) held_externally: Option<std::collections::BTreeMap<(Item, Location), i64>>,
    pub(crate) lines: Vec<usize>,
    /// By place in the input.
    pub(crate) edit_checks: Vec<Option<EditCheck>>,
}

/// How [`Shop::import_with`](crate::Shop::import_with) treats an import.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ImportOptions {
    /// Lists what would change, and locks and writes nothing.
    pub dry_run: bool,
    /// Applies the other rows when some are stale, and lists those.
    pub skip_stale: bool,
    /// What to do with a new location that looks like another.
    pub similar_locations: SimilarLocations,
}

impl Import {
    /// Checks the limits, and that no item appears twice in one location.
    pub fn new(id: ChangeId, counts: Vec<StockCount>) -> Result<Self, Invalid> {
        if counts.len() > limits::IMPORT_ROWS {
            return Err(Invalid(format!("an import has at most {} rows", limits::IMPORT_ROWS)));
        }
        for count in &counts {
            checked_on_hand(&count.item, Some(count.on_hand))?;
        }
        let mut counts: Vec<_> = counts.into_iter().enumerate().collect();
        counts.sort_unstable_by(|(_, a), (_, b)| (&a.item, &a.location).cmp(&(&b.item, &b.location)));
        if let Some([(_, twice), _]) =
            counts.array_windows().find(|[(_, a), (_, b)]| (&a.item, &a.location) == (&b.item, &b.location))
        {
            return Err(Invalid(format!("{:?} appears twice in {:?}", twice.item, twice.location)));
        }
        Ok(Self { id, counts, held_externally: None, lines: Vec::new(), edit_checks: Vec::new() })
    }

    /// Gives the line of a file that each count came from, for errors to name.
    #[must_use]
    pub fn with_lines(self, lines: Vec<usize>) -> Self {
        Self { lines, ..self }
    }

    /// What a message calls the count that had this place in the input.
    pub(crate) fn row_name(&self, index: usize) -> String {
        self.lines.get(index).map_or_else(|| format!("counts[{index}]"), |line| format!("line {line}"))
    }
}

/// `None` stands for a sum that overflowed.
pub(crate) fn checked_on_hand(item: &Item, on_hand: Option<i64>) -> Result<i64, Invalid> {
    on_hand.filter(|count| (-limits::ON_HAND..=limits::ON_HAND).contains(count)).ok_or_else(|| {
        Invalid(format!("the stock of {item:?} must stay between -{limit} and {limit}", limit = limits::ON_HAND))
    })
}

/// How far an import has come. It starts over if its transaction has to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// Rows handled.
    pub done: usize,
    /// Rows in the import.
    pub total: usize,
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
}

impl Cause {
    pub(crate) const ALL: [Self; 5] = [Self::Set, Self::Add, Self::Import, Self::Claim, Self::Repair];

    /// The cause's name in JSON and in the `inventory_movements` table.
    pub fn word(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Add => "add",
            Self::Import => "import",
            Self::Claim => "claim",
            Self::Repair => "repair",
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
