//! The arithmetic of one ledger row, its pool of unit rows and its pending changes.

use std::ops::Range;

use super::keys::StockId;
use super::limits;
use super::stock::Cause;
use super::time::Timestamp;

/// The least that a refill leaves in a pool, stock permitting.
const SMALLEST_POOL: u64 = 4;

/// A row of `inventory_ledger`. The ledger is this row plus its [`Pending`] changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ledger {
    pub(crate) id: StockId,
    pub(crate) on_hand: i64,
    /// Unit rows, reserved quantities, and the holds that pending claims have ended. While it exceeds the stock
    /// above the floor there are no unit rows.
    pub(crate) allotted: i64,
    /// No unit row has a lower id. Scans can start here, past the deleted rows that an old snapshot keeps in the index.
    pub(crate) first_unit_id: u64,
    pub(crate) next_unit_id: u64,
    pub(crate) movement_count: u64,
    /// A copy of the guard row's flag. While it is set, claims and restocks lock this row, and nothing is pending.
    pub(crate) is_cut: bool,
    pub(crate) sale: Sale,
}

/// The columns of a ledger row that a checkout seldom changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Sale {
    /// Reserves take on-hand stock down to this.
    pub(crate) floor: i64,
    /// Claims of live holds take it down to this. It is never above zero or the floor, and is lower only for the
    /// pre-orders that were held when the floor rose.
    pub(crate) claim_floor: i64,
    /// The row is kept for its history. It has no stock, and stays flagged as cut so that a restock must lock it.
    pub(crate) is_removed: bool,
    /// The stock may have run out or come back since a sweep last looked.
    pub(crate) is_watched: bool,
}

impl Ledger {
    /// Whether the item is kept in the location. A row that a transaction has only just inserted has no movement.
    pub(crate) fn exists(&self) -> bool {
        self.movement_count > 0 && !self.sale.is_removed
    }

    pub(crate) fn above_floor(&self) -> i64 {
        self.on_hand.saturating_sub(self.sale.floor)
    }

    pub(crate) fn claimable(&self) -> i64 {
        self.on_hand.saturating_sub(self.sale.claim_floor)
    }

    /// Units for sale that have no unit row. A pending claim does not change it. Negative when the holds reach below
    /// the floor.
    pub(crate) fn spare(&self) -> i64 {
        self.above_floor().saturating_sub(self.allotted)
    }

    /// Whether its last available unit could be taken without a write to this row, and so without an event.
    pub(crate) fn may_run_out_unseen(&self) -> bool {
        self.may_have_units() && self.spare() <= 0
    }

    /// Leaves claims as much room below zero as the floor allows, or as the present holds need.
    fn raise_claim_floor(&mut self, free_unit_rows: i64) {
        let needed = self.sale.claim_floor.max(self.on_hand.saturating_sub(self.allotted - free_unit_rows));
        self.sale.claim_floor = needed.min(self.sale.floor).min(0);
    }

    pub(crate) fn may_have_units(&self) -> bool {
        self.allotted > 0 && self.first_unit_id < self.next_unit_id
    }

    /// Whether the stock above the floor is too little for all that is allotted, so that claims must check it.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.sale.is_removed || self.allotted > self.above_floor().max(0)
    }

    /// Unsettled claims count as allotted. A reserve that locks such a row settles it, which bounds the backlog.
    pub(crate) fn may_have_backlog(&self) -> bool {
        self.allotted > 2 * limits::POOL_UNITS as i64
    }

    /// A pool grows with each refill, so a slow seller never costs a thousand rows.
    fn pool_target(&self, demand: u64) -> u64 {
        self.next_unit_id.saturating_add(demand).clamp(SMALLEST_POOL, limits::POOL_UNITS)
    }

    /// A third, since a refill doubles the target and must not call for the next at once.
    pub(crate) fn wants_refill(&self, units: u64) -> bool {
        units < self.pool_target(0) / 3
    }
}

/// The committed unit rows of one ledger row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct UnitPool {
    pub(crate) units: u64,
    pub(crate) lowest_id: u64,
}

/// One change to on-hand stock, before it has a number in the history.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Change {
    pub(crate) at: Timestamp,
    pub(crate) cause: Cause,
    pub(crate) reference: String,
    pub(crate) delta: i64,
}

/// A row of `inventory_pending`: what one transaction did to one stock without locking its ledger row.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Pending {
    /// The first identifies the row. One with no delta is a line that a partial claim left out, and makes no movement.
    pub(crate) changes: Vec<Change>,
    /// The units that became free: a restock, or what a partial claim did not take.
    pub(crate) freed: i64,
    /// The deadline of the line that a claim by the procedure has left for settlement to delete.
    pub(crate) line_expires_at: Option<Timestamp>,
}

impl Pending {
    pub(crate) fn delta(&self) -> i64 {
        self.changes.iter().map(|change| change.delta).sum()
    }

    pub(crate) fn movements(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.delta != 0)
    }
}

/// A ledger row that a transaction has locked, and what it has decided for it.
#[derive(Debug)]
pub(crate) struct LockedLedger {
    pub(crate) stored: Ledger,
    pub(crate) row: Ledger,
    /// Its pending changes have been read and folded in, so `row` is exact.
    pub(crate) is_settled: bool,
    pub(crate) settled: Vec<Pending>,
    pub(crate) movements: Vec<Change>,
    pub(crate) new_units: Range<u64>,
    /// The transaction sees to this stock's events itself, so the row need not be watched.
    pub(crate) is_reported: bool,
}

impl LockedLedger {
    pub(crate) fn new(row: Ledger) -> Self {
        let (settled, movements) = (Vec::new(), Vec::new());
        Self { stored: row, row, is_settled: false, settled, movements, new_units: 0..0, is_reported: false }
    }

    /// Spare units are available whatever becomes of the pool, and only a write to the row can take them. So stock runs
    /// out or comes back only around a write that finds or leaves none.
    pub(crate) fn update_watch(&mut self) {
        // Units that were freed and then taken in one transaction leave the row as it was.
        let is_written = self.row != self.stored || !self.settled.is_empty();
        let is_at_edge = is_written && self.stored.spare().min(self.row.spare()) <= 0;
        self.row.sale.is_watched = !self.is_reported && (self.row.sale.is_watched || is_at_edge);
    }

    pub(crate) fn settle(&mut self, pending: Pending) {
        self.row.on_hand += pending.delta();
        self.row.allotted += pending.delta() - pending.freed;
        pending.movements().for_each(|change| self.record(change.clone()));
        self.settled.push(pending);
    }

    pub(crate) fn record(&mut self, change: Change) {
        self.row.movement_count += 1;
        self.movements.push(change);
    }
}

/// A change that needs a ledger row which the transaction has not locked.
#[derive(Debug)]
pub(crate) struct NoLedgerRow;

/// What a transaction has locked of one item in one location: unit rows, the ledger row, or both.
#[derive(Debug)]
pub(crate) struct LockedStock {
    pub(crate) id: StockId,
    pub(crate) ledger: Option<LockedLedger>,
    /// Locked unit rows, by id. The first `spent` of them are to be deleted.
    pub(crate) units: Vec<u64>,
    spent: usize,
}

impl LockedStock {
    pub(crate) fn new(id: StockId) -> Self {
        Self { id, ledger: None, units: Vec::new(), spent: 0 }
    }

    pub(crate) fn row(&self) -> Option<Ledger> {
        self.ledger.as_ref().map(|ledger| ledger.row)
    }

    pub(crate) fn spent_units(&self) -> &[u64] {
        &self.units[..self.spent]
    }

    pub(crate) fn units_in_hand(&self) -> i64 {
        (self.units.len() - self.spent) as i64
    }

    /// Units that this transaction can take without another lock. Negative when the stock is overdrawn.
    pub(crate) fn takeable(&self) -> i64 {
        self.units_in_hand() + self.row().map_or(0, |row| row.spare())
    }

    pub(crate) fn locked_ledger(&mut self) -> Result<&mut LockedLedger, NoLedgerRow> {
        self.ledger.as_mut().ok_or(NoLedgerRow)
    }

    /// Moves units into a hold: unit rows first, then the ledger's spare.
    pub(crate) fn take(&mut self, quantity: u32) -> Result<(), NoLedgerRow> {
        let from_pool = self.units_in_hand().min(quantity.into());
        self.spent += from_pool as usize;
        if from_pool < quantity.into() {
            self.locked_ledger()?.row.allotted += i64::from(quantity) - from_pool;
        }
        Ok(())
    }

    pub(crate) fn give_back(&mut self, quantity: u32) -> Result<(), NoLedgerRow> {
        self.locked_ledger()?.row.allotted -= i64::from(quantity);
        Ok(())
    }

    pub(crate) fn change_on_hand(&mut self, change: Change) -> Result<(), NoLedgerRow> {
        let ledger = self.locked_ledger()?;
        ledger.row.on_hand += change.delta;
        ledger.record(change);
        self.drop_uncovered_units()
    }

    /// Applies a change that comes from outside the checkout, with the floor that is to follow it.
    pub(crate) fn set_count(&mut self, change: Change, floor: i64) -> Result<(), NoLedgerRow> {
        let in_hand = self.units_in_hand();
        let row = &mut self.locked_ledger()?.row;
        row.sale = Sale { floor, is_removed: change.cause == Cause::Remove, ..row.sale };
        // Before the count changes, so that a cut gains no room from it.
        row.raise_claim_floor(in_hand);
        self.change_on_hand(change)
    }

    /// Drops the unit rows in hand that the stock above the floor no longer covers.
    pub(crate) fn drop_uncovered_units(&mut self) -> Result<(), NoLedgerRow> {
        self.drop_units_for_spare(0)
    }

    /// Drops unit rows in hand until that many units are spare.
    pub(crate) fn drop_units_for_spare(&mut self, wanted: i64) -> Result<(), NoLedgerRow> {
        let in_hand = self.units_in_hand();
        let row = &mut self.locked_ledger()?.row;
        let surplus = wanted.saturating_sub(row.spare()).clamp(0, in_hand);
        row.allotted -= surplus;
        self.spent += surplus as usize;
        Ok(())
    }

    /// Tops up a pool that has run low. `pool` was counted under the ledger's lock.
    ///
    /// One unit stays spare, so that whoever takes the last must write the ledger row, which a sweep then notices.
    pub(crate) fn refill(&mut self, pool: Option<UnitPool>, demand: u64) {
        let Some(LockedLedger { row, new_units, .. }) = &mut self.ledger else { return };
        let left = pool.map_or(0, |pool| pool.units).saturating_sub(self.spent as u64);
        let target = row.pool_target(demand);
        row.first_unit_id = pool.filter(|_| left > 0).map_or(row.next_unit_id, |pool| pool.lowest_id);
        if row.wants_refill(left) {
            let added = (target - left).min((row.spare().max(1) - 1) as u64);
            *new_units = row.next_unit_id..row.next_unit_id + added;
            row.next_unit_id += added;
            row.allotted += added as i64;
        }
    }

    /// Drops every unit row in hand, which must be all that there are, and counts only `held` as allotted.
    pub(crate) fn rebuild(&mut self, held: i64) -> Result<(), NoLedgerRow> {
        self.spent = self.units.len();
        let row = &mut self.locked_ledger()?.row;
        row.allotted = held;
        row.first_unit_id = row.next_unit_id;
        row.sale.claim_floor = row.sale.claim_floor.min(row.sale.floor).min(0);
        row.sale.is_removed &= row.on_hand == 0 && held == 0 && row.sale.floor == 0;
        row.sale.is_watched = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::keys::GroupId;
    use super::super::names::ShopId;
    use super::*;

    fn change(delta: i64) -> Change {
        Change { at: Timestamp::default(), cause: Cause::Add, reference: "change".into(), delta }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn units_are_conserved_and_the_pool_stays_covered(
            (spare, pool, mut held) in (0i64..3000, 0u64..=1000, 0i64..50),
            steps in prop::collection::vec((0u8..5, 1u32..700), 0..12),
        ) {
            let (allotted, id) = (pool as i64 + held, StockId { shop: ShopId(1), item_id: 1, group_id: GroupId(1) });
            let (on_hand, next_unit_id) = (allotted + spare, pool);
            let row = Ledger { id, on_hand, allotted, first_unit_id: 0, next_unit_id, movement_count: 1, is_cut: false, sale: Sale::default() };
            let (ledger, units) = (Some(LockedLedger::new(row)), (0..pool).collect());
            let mut stock = LockedStock { ledger, units, ..LockedStock::new(id) };
            for (kind, quantity) in steps {
                let units = i64::from(quantity);
                let pending = |delta, freed| Pending { changes: vec![change(delta)], freed, line_expires_at: None };
                match kind {
                    0 if stock.takeable() >= units => { stock.take(quantity).unwrap(); held += units }
                    1 if held >= units => { stock.give_back(quantity).unwrap(); held -= units }
                    2 if held >= units => {
                        stock.locked_ledger().unwrap().settle(pending(-units / 2, units - units / 2));
                        held -= units;
                    }
                    3 => stock.locked_ledger().unwrap().settle(pending(units, units)),
                    _ => stock.change_on_hand(change(200 - units)).unwrap(),
                }
                prop_assert_eq!(stock.takeable(), stock.row().unwrap().on_hand - held);
            }
            stock.refill(Some(UnitPool { units: pool, lowest_id: 0 }), 1);
            let in_hand = stock.units_in_hand();
            let LockedLedger { row, new_units, movements, .. } = stock.ledger.unwrap();
            let rows = in_hand + new_units.count() as i64;
            prop_assert_eq!(row.allotted, rows + held);
            prop_assert_eq!(row.on_hand, on_hand + movements.iter().map(|change| change.delta).sum::<i64>());
            prop_assert!(rows <= limits::POOL_UNITS as i64 && (rows == 0 || row.spare() >= 0));
        }
    }
}
