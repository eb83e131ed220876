use std::collections::HashMap;
use std::ops::Range;

use mysql_async::Row;

use crate::db::{Script, Session, columns, unreadable};
use crate::names::{GroupId, PoolId, StockKey};
use crate::{Cause, Error, Result, limits};

/// The least that a refill leaves in a pool, stock permitting.
const SMALLEST_POOL: u64 = 4;

pub(crate) const UNIT_KEY: &str = "shop_id, inventory_item_id, inventory_group_id, id";

/// A row of `inventory_ledger`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ledger {
    pub(crate) pool: PoolId,
    pub(crate) on_hand: i64,
    /// Unit rows plus reserved quantities. While it exceeds `on_hand` there are no unit rows.
    pub(crate) allotted: i64,
    /// No unit row has a lower id. Scans can start here, past the deleted rows that an old snapshot keeps in the index.
    pub(crate) first_unit_id: u64,
    pub(crate) next_unit_id: u64,
    pub(crate) movement_count: u64,
}

impl Ledger {
    pub(crate) const COLUMNS: &str =
        "item, location, inventory_group_id, on_hand, allotted, first_unit_id, next_unit_id, movement_count";

    pub(crate) fn from_row(row: Row) -> Result<(StockKey, Self)> {
        let (item, location, group_id, on_hand, allotted, first_unit_id, next_unit_id, movement_count) =
            columns::<(String, String, _, _, _, _, _, _)>(row)?;
        let key = StockKey { item: item.parse().map_err(unreadable)?, location: location.parse().map_err(unreadable)? };
        let pool = PoolId::new(&key.item, GroupId(group_id));
        Ok((key, Self { pool, on_hand, allotted, first_unit_id, next_unit_id, movement_count }))
    }

    /// Free units that have no unit row. Negative when more is held than is on hand.
    pub(crate) fn spare(&self) -> i64 {
        self.on_hand.saturating_sub(self.allotted)
    }

    pub(crate) fn may_have_units(&self) -> bool {
        self.allotted > 0 && self.first_unit_id < self.next_unit_id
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
pub(crate) struct Pool {
    pub(crate) units: u64,
    lowest_id: u64,
}

/// Counts without locks. Under the ledger's lock nobody adds units, so the counts can only fall.
pub(crate) async fn count_pools(session: &mut Session<'_>, ledgers: &[Ledger]) -> Result<HashMap<GroupId, Pool>> {
    let (units, shop) = (&session.tables().units, session.shop);
    let mut script = Script::default();
    for chunk in ledgers.chunks(100) {
        let ranges = chunk
            .iter()
            .filter(|ledger| ledger.may_have_units())
            .map(|ledger| format!("({} AND id >= {})", ledger.pool, ledger.first_unit_id));
        let ranges = ranges.collect::<Vec<_>>().join(" OR ");
        if !ranges.is_empty() {
            script.append(format!(
                "SELECT inventory_group_id, COUNT(*), MIN(id) FROM {units} WHERE shop_id = {shop} AND ({ranges}) \
                 GROUP BY inventory_item_id, inventory_group_id"
            ));
        }
    }
    let pool = |row| columns(row).map(|(group_id, units, lowest_id)| (GroupId(group_id), Pool { units, lowest_id }));
    session.query(script).await?.into_iter().map(pool).collect()
}

/// What a transaction has locked of one item in one location: unit rows, the ledger row, or both.
#[derive(Debug)]
pub(crate) struct Shelf {
    pub(crate) pool: PoolId,
    pub(crate) stored: Option<Ledger>,
    pub(crate) ledger: Option<Ledger>,
    /// Locked unit rows, by id. The first `spent` of them are to be deleted.
    pub(super) units: Vec<u64>,
    pub(super) spent: usize,
    pub(super) new_units: Range<u64>,
    /// The one cause that a transaction has, with each change's reference and delta.
    pub(super) moved: Option<(Cause, Vec<(String, i64)>)>,
}

impl Shelf {
    pub(super) fn new(pool: PoolId) -> Self {
        Self { pool, stored: None, ledger: None, units: Vec::new(), spent: 0, new_units: 0..0, moved: None }
    }

    fn units_in_hand(&self) -> i64 {
        (self.units.len() - self.spent) as i64
    }

    /// Units that this transaction can take without another lock. Negative when the shelf is overdrawn.
    pub(crate) fn takeable(&self) -> i64 {
        self.units_in_hand() + self.ledger.map_or(0, |ledger| ledger.spare())
    }

    fn locked_ledger(&mut self) -> Result<&mut Ledger> {
        self.ledger.as_mut().ok_or_else(|| Error::Inconsistent("held stock has no ledger row".into()))
    }

    /// Moves units into a hold: unit rows first, then the ledger's spare.
    pub(super) fn take(&mut self, quantity: u32) -> Result<()> {
        let from_pool = self.units_in_hand().min(quantity.into());
        self.spent += from_pool as usize;
        if from_pool < quantity.into() {
            self.locked_ledger()?.allotted += i64::from(quantity) - from_pool;
        }
        Ok(())
    }

    pub(super) fn give_back(&mut self, quantity: u32) -> Result<()> {
        self.locked_ledger()?.allotted -= i64::from(quantity);
        Ok(())
    }

    /// Changes on-hand stock, and drops the unit rows in hand that it no longer covers.
    pub(crate) fn change_on_hand(&mut self, delta: i64, cause: Cause, reference: &str) -> Result<()> {
        let in_hand = self.units_in_hand();
        let ledger = self.locked_ledger()?;
        ledger.on_hand += delta;
        let surplus = (-ledger.spare()).clamp(0, in_hand);
        ledger.allotted -= surplus;
        self.spent += surplus as usize;
        self.record_movement(delta, cause, reference)
    }

    pub(crate) fn record_movement(&mut self, delta: i64, cause: Cause, reference: &str) -> Result<()> {
        self.locked_ledger()?.movement_count += 1;
        self.moved.get_or_insert((cause, Vec::new())).1.push((reference.to_owned(), delta));
        Ok(())
    }

    /// Tops up a pool that has run low. `pool` was counted under the ledger's lock.
    pub(crate) fn refill(&mut self, pool: Option<Pool>, demand: u64) {
        let Some(ledger) = &mut self.ledger else { return };
        let left = pool.map_or(0, |pool| pool.units).saturating_sub(self.spent as u64);
        let target = ledger.pool_target(demand);
        ledger.first_unit_id = pool.filter(|_| left > 0).map_or(ledger.next_unit_id, |pool| pool.lowest_id);
        if ledger.wants_refill(left) {
            let added = (target - left).min(ledger.spare().max(0) as u64);
            self.new_units = ledger.next_unit_id..ledger.next_unit_id + added;
            ledger.next_unit_id += added;
            ledger.allotted += added as i64;
        }
    }

    /// The unit rows that this transaction leaves, if nobody else takes any.
    pub(crate) fn likely_units(&self, surveyed: &Ledger) -> Option<Range<u64>> {
        let after_spent = self.spent.checked_sub(1).map(|last| self.units[last] + 1);
        let first = after_spent.or_else(|| self.new_units.clone().next())?;
        Some(first..self.ledger.unwrap_or(*surveyed).next_unit_id)
    }

    /// Drops every unit row in hand, which must be all that there are, and counts only `held` as allotted.
    pub(crate) fn rebuild(&mut self, held: i64) -> Result<()> {
        self.spent = self.units.len();
        let ledger = self.locked_ledger()?;
        ledger.allotted = held;
        ledger.first_unit_id = ledger.next_unit_id;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn units_are_conserved_and_the_pool_stays_covered(
            (spare, pool, mut held) in (0i64..3000, 0u64..=1000, 0i64..50),
            steps in prop::collection::vec((0u8..3, 1u32..700), 0..12),
        ) {
            let (allotted, id) = (pool as i64 + held, PoolId { item_id: 1, group_id: GroupId(1) });
            let on_hand = allotted + spare;
            let ledger =
                Ledger { pool: id, on_hand, allotted, first_unit_id: 0, next_unit_id: pool, movement_count: 1 };
            let mut shelf = Shelf { ledger: Some(ledger), units: (0..pool).collect(), ..Shelf::new(id) };
            for (kind, quantity) in steps {
                let units = i64::from(quantity);
                match kind {
                    0 if shelf.takeable() >= units => { shelf.take(quantity)?; held += units }
                    1 if held >= units => { shelf.give_back(quantity)?; held -= units }
                    _ => shelf.change_on_hand(200 - units, Cause::Add, "change")?,
                }
                prop_assert_eq!(shelf.takeable(), shelf.ledger.unwrap().on_hand - held);
            }
            shelf.refill(Some(Pool { units: pool, lowest_id: 0 }), 1);
            let (ledger, rows) = (shelf.ledger.unwrap(), shelf.units_in_hand() + shelf.new_units.count() as i64);
            prop_assert_eq!(ledger.allotted, rows + held);
            prop_assert!(rows <= limits::POOL_UNITS as i64 && (rows == 0 || ledger.spare() >= 0));
        }
    }
}
