//! Many counts as one request.

use std::collections::BTreeMap;

use serde::Serialize;

use super::edits::EditCheck;
use super::keys::StockKey;
use super::names::{ChangeId, Item, Location, Reason, ShopId};
use super::stock::{SimilarLocations, checked_on_hand};
use super::stockroom::checked_floor;
use super::{Invalid, limits};

/// How an imported count is meant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// It is the on-hand stock.
    #[default]
    OnHand,
    /// It is what buyers can still reserve, so live holds and safety stock are added to it.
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
    pub(crate) held_externally: Option<BTreeMap<(Item, Location), i64>>,
    pub(crate) lines: Vec<usize>,
    /// By place in the input.
    pub(crate) edit_checks: Vec<Option<EditCheck>>,
    /// The same.
    pub(crate) floors: BTreeMap<usize, ImportedFloor>,
    pub(crate) reason: Option<Reason>,
}

/// The floor that one row of an import gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportedFloor {
    /// It replaces the floor.
    Set(i64),
    /// It applies only if the row makes the item new to its location.
    IfNew(i64),
}

impl ImportedFloor {
    pub(crate) fn value(self) -> i64 {
        let (Self::Set(floor) | Self::IfNew(floor)) = self;
        floor
    }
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
        Ok(Self {
            id,
            counts,
            held_externally: None,
            lines: Vec::new(),
            edit_checks: Vec::new(),
            floors: BTreeMap::new(),
            reason: None,
        })
    }

    /// Gives the line of a file that each count came from, for errors to name.
    #[must_use]
    pub fn with_lines(self, lines: Vec<usize>) -> Self {
        Self { lines, ..self }
    }

    /// Gives floors to the counts that had these places in the input. The others keep the floors that they have.
    pub fn with_floors(self, floors: impl IntoIterator<Item = (usize, ImportedFloor)>) -> Result<Self, Invalid> {
        let floors: BTreeMap<_, _> = floors.into_iter().collect();
        if let Some((index, _)) = floors.range(self.counts.len()..).next() {
            return Err(Invalid(format!("a floor is given for counts[{index}], which the import does not have")));
        }
        for (index, count) in &self.counts {
            floors.get(index).map(|floor| checked_floor(&count.item, floor.value())).transpose()?;
        }
        Ok(Self { floors, ..self })
    }

    /// Gives the reason that the history shows.
    #[must_use]
    pub fn with_reason(self, reason: Option<Reason>) -> Self {
        Self { reason, ..self }
    }

    /// Whether a row has a floor other than zero.
    pub fn has_floors(&self) -> bool {
        self.floors.values().any(|floor| floor.value() != 0)
    }

    /// What a message calls the count that had this place in the input.
    pub(crate) fn row_name(&self, index: usize) -> String {
        self.lines.get(index).map_or_else(|| format!("counts[{index}]"), |line| format!("line {line}"))
    }
}

/// How far an import has come. It starts over if its transaction has to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// Rows handled.
    pub done: usize,
    /// Rows in the import.
    pub total: usize,
}
