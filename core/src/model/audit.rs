//! What an audit can find, and the rules that it checks.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};

use serde::Serialize;

use super::keys::{GroupId, StockKey};
use super::ledger::{Ledger, Sale};
use super::limits;
use super::names::{Item, Location, ReservationId};
use super::reservation::Record;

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
    /// There are more `units` rows than the cap or the stock above the floor allows, or some have ids that buyers do not look at.
    Pool { item: Item, location: Location, units: i64 },
    /// The movements add up to `moved`, and the ledger has `on_hand`.
    History { item: Item, location: Location, on_hand: i64, moved: i64 },
    /// Reservations have `claimed` one number of units, and another was `deducted` for them. It cannot be repaired.
    Claims { item: Item, location: Location, claimed: i64, deducted: i64 },
    /// The stock's row in `inventory_guards` is missing, or lets claims pass that the stock does not cover.
    Guard { item: Item, location: Location },
    /// The row is removed and yet has stock, its floors contradict each other, or it could sell out with no event.
    Sale { item: Item, location: Location },
    /// The item's transfers have added `net` units in all, and should add none. It cannot be repaired.
    Transfers { item: Item, net: i64 },
    /// The location has stock, and no row in `inventory_locations`.
    UnlistedLocation { location: Location },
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
            Self::Guard { item, location } => write!(f, "{item:?} in {location:?}: its guard row is missing or wrong"),
            Self::Sale { item, location } => {
                write!(f, "{item:?} in {location:?}: its floors or its flags for removal and events are wrong")
            }
            Self::Transfers { item, net } => write!(f, "{item:?}: its transfers add up to {net}, and not to 0"),
            Self::UnlistedLocation { location } => write!(f, "the location {location:?} has stock but is not listed"),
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

/// A row of `reserved_quantities`: its stock, deadline and quantity.
pub(crate) type LineOfStock = (GroupId, u64, u32);

/// The rows that a reservation should have there, sorted.
pub(crate) fn lines_of_stock(record: &Record) -> Vec<LineOfStock> {
    let lines = record.allotted_lines().iter();
    let mut lines: Vec<_> = lines.map(|line| (line.group_id, record.expires_at.micros, line.quantity)).collect();
    lines.sort_unstable();
    lines
}

/// Compares the rows of `reserved_quantities` with those that it should have, in any order and without keeping them.
///
/// Reservations are spread over 65,536 buckets, each with the sum of the hashes found less those expected. The hash has
/// a random key, so a difference goes unseen once in 2^64 audits, whatever the rows are.
#[derive(Debug, Default)]
pub(crate) struct LineChecksums {
    hasher: RandomState,
    differences: HashMap<u16, u64>,
}

impl LineChecksums {
    pub(crate) fn add_found(&mut self, id: &ReservationId, line: LineOfStock) {
        self.add(id, self.hasher.hash_one((id, line)));
    }

    pub(crate) fn add_expected(&mut self, id: &ReservationId, line: LineOfStock) {
        self.add(id, self.hasher.hash_one((id, line)).wrapping_neg());
    }

    pub(crate) fn agree(&self) -> bool {
        self.differences.values().all(|difference| *difference == 0)
    }

    /// True for each reservation whose lines are wrong, and for the others in its bucket.
    pub(crate) fn may_differ(&self, id: &ReservationId) -> bool {
        self.differences.get(&self.bucket(id)).is_some_and(|difference| *difference != 0)
    }

    fn add(&mut self, id: &ReservationId, hash: u64) {
        let difference = self.differences.entry(self.bucket(id)).or_default();
        *difference = difference.wrapping_add(hash);
    }

    fn bucket(&self, id: &ReservationId) -> u16 {
        self.hasher.hash_one(id) as u16
    }
}

/// What the other tables say about one ledger row.
#[derive(Debug, Default)]
pub(crate) struct Sums {
    pub(crate) held: i64,
    pub(crate) moved: i64,
    pub(crate) claimed: i64,
    pub(crate) deducted: i64,
    pub(crate) transferred: i64,
    /// Units claimed by an external store, which leaves the pool as it was.
    pub(crate) unfiled: i64,
    pub(crate) pending_rows: i64,
    pub(crate) pending_delta: i64,
    /// The units of the holds that pending claims have ended.
    pub(crate) pending_holds: i64,
}

/// The unit rows of one pool.
#[derive(Debug)]
pub(crate) struct UnitRows {
    pub(crate) count: i64,
    pub(crate) lowest_id: u64,
    pub(crate) highest_id: u64,
}

impl Audit {
    /// Checks one ledger row. `guard` is the flag of its guard row.
    pub(crate) fn compare(
        &mut self,
        key: &StockKey,
        row: &Ledger,
        guard: Option<bool>,
        pool: Option<UnitRows>,
        sums: &Sums,
    ) {
        let Sums { claimed, deducted, .. } = *sums;
        let (on_hand, moved) = (row.on_hand + sums.pending_delta, sums.moved + sums.pending_delta);
        let (allotted, held) = (row.allotted - sums.pending_holds, sums.held);
        let units = pool.as_ref().map_or(0, |pool| pool.count);
        let (item, location) = (|| key.item.clone(), || key.location.clone());
        let above_floor = on_hand.saturating_sub(row.sale.floor);
        self.stock_rows += 1;
        if allotted != units + held {
            self.problems.push(Problem::Allotment { item: item(), location: location(), allotted, units, held });
        }
        if let Some(UnitRows { lowest_id, highest_id, .. }) = pool
            && (units + held > above_floor + sums.unfiled
                || units > limits::POOL_UNITS as i64
                || lowest_id < row.first_unit_id
                || highest_id >= row.next_unit_id)
        {
            self.problems.push(Problem::Pool { item: item(), location: location(), units });
        }
        if moved != on_hand {
            self.problems.push(Problem::History { item: item(), location: location(), on_hand, moved });
        }
        if claimed != deducted {
            self.problems.push(Problem::Claims { item: item(), location: location(), claimed, deducted });
        }
        let Sale { floor, claim_floor, is_removed, is_watched } = row.sale;
        let needs_flag = is_removed || held > above_floor.max(0);
        if guard != Some(row.is_cut) || if row.is_cut { sums.pending_rows > 0 } else { needs_flag } {
            self.problems.push(Problem::Guard { item: item(), location: location() });
        }
        if claim_floor > floor.min(0)
            || (is_removed && (on_hand, held, floor) != (0, 0, 0))
            || (units > 0 && row.may_run_out_unseen() && !is_watched)
        {
            self.problems.push(Problem::Sale { item: item(), location: location() });
        }
    }
}
