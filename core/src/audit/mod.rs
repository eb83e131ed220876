//! Checks the tables against each other, and rebuilds those that are derived.

mod check;
mod repair;

use std::fmt;

pub(crate) use check::audit;
pub(crate) use repair::repair;
use serde::Serialize;

use crate::{Item, Location, ReservationId};

/// What an audit of one shop found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Audit {
    /// Ledger rows checked.
    pub stock_rows: u64,
    /// Reservations checked.
    pub reservations: u64,
    /// What is wrong.
    pub problems: Vec<Problem>,
    /// What was wrong before a repair, and no longer is.
    pub repaired: Vec<Problem>,
}

impl Audit {
    /// Whether nothing is wrong.
    pub fn is_consistent(&self) -> bool {
        self.problems.is_empty()
    }
}

/// A contradiction between tables. holdup's own writes cause none.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Problem {
    /// The ledger's `allotted` is not its `units` rows plus what is `held`.
    Allotment { item: Item, location: Location, allotted: i64, units: i64, held: i64 },
    /// There are more `units` rows than the cap or the stock allows, or some have ids that buyers do not look at.
    Pool { item: Item, location: Location, units: i64 },
    /// The movements add up to `moved`, and the ledger has `on_hand`.
    History { item: Item, location: Location, on_hand: i64, moved: i64 },
    /// Reservations have `claimed` one number of units, and another was `deducted` for them. It cannot be repaired.
    Claims { item: Item, location: Location, claimed: i64, deducted: i64 },
    /// A reservation's rows in `reserved_quantities` are not its held lines.
    Lines { reservation: ReservationId },
    /// Some `units` rows have ids that are no ledger row's.
    StrayUnits { inventory_item_id: u32, inventory_group_id: u64, units: i64 },
    /// Reservations refer to an `inventory_group_id` that the ledger lacks. It cannot be repaired.
    MissingLedgerRow { inventory_group_id: u64 },
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allotment { item, location, allotted, units, held } => {
                write!(f, "{item:?} in {location:?}: {allotted} allotted, but {units} unit rows and {held} held")
            }
            Self::Pool { item, location, units } => {
                write!(f, "{item:?} in {location:?}: its {units} unit rows exceed the stock, the cap or their id range")
            }
            Self::History { item, location, on_hand, moved } => {
                write!(f, "{item:?} in {location:?}: {on_hand} on hand, but its movements add up to {moved}")
            }
            Self::Claims { item, location, claimed, deducted } => {
                write!(f, "{item:?} in {location:?}: {claimed} claimed, but {deducted} deducted")
            }
            Self::Lines { reservation } => write!(f, "reservation {reservation:?}: its reserved quantities are wrong"),
            Self::StrayUnits { inventory_item_id, inventory_group_id, units } => {
                write!(f, "item id {inventory_item_id}, group {inventory_group_id}: {units} unit rows of no ledger row")
            }
            Self::MissingLedgerRow { inventory_group_id } => {
                write!(f, "group {inventory_group_id} is in use but has no ledger row")
            }
        }
    }
}
