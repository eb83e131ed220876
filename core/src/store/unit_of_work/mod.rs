//! The rows that one transaction has locked. Operations decide on these copies, and only then write the difference.
//!
//! `lock` has the locking reads that wait, in lock order, and `try_lock` those that do not. `guard` and `settle` have
//! what lets claims pass the ledger row. `write` has every write.

mod guard;
mod lock;
mod settle;
mod try_lock;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use guard::Guard;
pub(crate) use lock::{Blocker, LockWait, wait_until_free};

use crate::model::keys::{ReservationKey, StockId, StockKey};
use crate::model::ledger::{Change, Ledger, LockedLedger, LockedStock, Pending};
use crate::model::reservation::{Placed, Record, quantity_in};
use crate::{Cause, Error, Line, Result, State, Timestamp};

#[derive(Debug)]
pub(crate) struct UnitOfWork {
    lock_wait: LockWait,
    pub(crate) now: Timestamp,
    entries: BTreeMap<ReservationKey, Entry>,
    /// New ids whose insert is queued, and not yet known to have succeeded.
    inserting: BTreeMap<ReservationKey, Record>,
    stock: BTreeMap<StockKey, LockedStock>,
    guards: HashMap<StockKey, Guard>,
    /// New rows of `inventory_pending`.
    pending: BTreeMap<StockId, Pending>,
    /// Rows that were wanted, and that someone else holds.
    busy: BTreeSet<Blocker>,
    claimed: Vec<ReservationKey>,
}

/// A locked row of `reservations`.
#[derive(Debug)]
struct Entry {
    /// The row in the table.
    stored: Record,
    /// This transaction inserted it, as its lock on the id.
    is_new: bool,
    /// Its lines are in `reserved_quantities`.
    has_lines: bool,
    /// What the row is to become. `None` deletes it.
    wanted: Option<Record>,
}

impl UnitOfWork {
    pub(crate) fn new(lock_wait: &LockWait) -> Self {
        Self {
            lock_wait: lock_wait.clone(),
            now: Timestamp::default(),
            entries: BTreeMap::new(),
            inserting: BTreeMap::new(),
            stock: BTreeMap::new(),
            guards: HashMap::new(),
            pending: BTreeMap::new(),
            busy: BTreeSet::new(),
            claimed: Vec::new(),
        }
    }

    pub(crate) fn record(&self, key: &ReservationKey) -> Option<&Record> {
        self.entries.get(key)?.wanted.as_ref()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Record> {
        self.entries.values().filter_map(|entry| entry.wanted.as_ref())
    }

    pub(crate) fn is_new(&self, key: &ReservationKey) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.is_new)
    }

    pub(crate) fn is_inserting(&self, key: &ReservationKey) -> bool {
        self.inserting.contains_key(key)
    }

    pub(crate) fn set_record(&mut self, key: &ReservationKey, record: Option<Record>) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.wanted = record;
        }
    }

    pub(crate) fn stock(&mut self, key: &StockKey) -> Result<&mut LockedStock> {
        self.stock.get_mut(key).ok_or_else(|| Error::no_ledger_row(&key.item))
    }

    fn locked_ledger(&self, key: &StockKey) -> Option<&LockedLedger> {
        self.stock.get(key)?.ledger.as_ref()
    }

    /// The ledger row as decided so far, if it is locked.
    pub(crate) fn ledger(&self, key: &StockKey) -> Option<Ledger> {
        self.stock.get(key)?.row()
    }

    /// The same, if its pending changes are folded in.
    pub(crate) fn settled_ledger(&self, key: &StockKey) -> Option<Ledger> {
        self.locked_ledger(key).filter(|ledger| ledger.is_settled).map(|ledger| ledger.row)
    }

    pub(crate) fn ledgers(&self) -> impl Iterator<Item = (&StockKey, Ledger)> {
        self.stock.iter().filter_map(|(key, stock)| Some((key, stock.row()?)))
    }

    /// Whether the locked ledger row had a pool when it was read.
    pub(crate) fn may_have_units(&self, key: &StockKey) -> bool {
        self.locked_ledger(key).is_some_and(|ledger| ledger.stored.may_have_units())
    }

    pub(crate) fn takeable(&self, key: &StockKey) -> i64 {
        self.stock.get(key).map_or(0, LockedStock::takeable)
    }

    pub(crate) fn has_busy_rows(&self) -> bool {
        !self.busy.is_empty()
    }

    pub(crate) fn busy_reservation(&self, key: &ReservationKey) -> Option<Blocker> {
        self.busy.get(&Blocker::Reservation(key.clone())).cloned()
    }

    pub(crate) fn busy_stock<'a>(&self, keys: impl IntoIterator<Item = &'a StockKey>) -> Option<Blocker> {
        keys.into_iter().find_map(|key| self.busy.get(&Blocker::Stock(key.clone())).cloned())
    }

    /// Why a reservation's stock cannot be given back in this transaction.
    pub(crate) fn busy_hold(&self, key: &ReservationKey) -> Option<Blocker> {
        self.busy_reservation(key).or_else(|| self.busy_stock(self.record(key)?.allotted_keys()))
    }

    pub(crate) fn give_back(&mut self, lines: &[Placed]) -> Result<()> {
        lines.iter().try_for_each(|line| Ok(self.stock(&line.key)?.give_back(line.quantity)?))
    }

    pub(crate) fn take(&mut self, lines: &[Placed]) -> Result<()> {
        lines.iter().try_for_each(|line| Ok(self.stock(&line.key)?.take(line.quantity)?))
    }

    /// The ledger row must be settled, or the history would be out of order.
    pub(crate) fn change_on_hand(&mut self, key: &StockKey, delta: i64, cause: Cause, reference: &str) -> Result<()> {
        let change = Change { at: self.now, cause, reference: reference.to_owned(), delta };
        Ok(self.stock(key)?.change_on_hand(change)?)
    }

    /// Gives back a reservation's stock, and leaves it released or expired.
    pub(crate) fn end(&mut self, key: &ReservationKey, state: State) -> Result<()> {
        let Some(record) = self.record(key).cloned() else { return Ok(()) };
        self.give_back(record.allotted_lines())?;
        let ended_at = record.ended_at.or(Some(self.now));
        self.set_record(key, Some(Record { state, ended_at, ..record }));
        Ok(())
    }

    /// Ends a reservation's hold, deducts `lines` and leaves it claimed. Where the ledger row is not settled, the
    /// guard is locked instead and the deduction is left pending.
    pub(crate) fn claim(&mut self, key: &ReservationKey, lines: &[Line]) -> Result<()> {
        let Some(record) = self.record(key).cloned() else { return Ok(()) };
        let reference = key.id.as_str();
        for held in record.allotted_lines() {
            if self.settled_ledger(&held.key).is_some() {
                self.stock(&held.key)?.give_back(held.quantity)?;
                continue;
            }
            let delta = -i64::from(quantity_in(lines, &held.key.item, &held.key.location));
            let pending = self.pending.entry(StockId::new(&held.key, held.group_id)).or_default();
            pending.changes.push(Change { at: self.now, cause: Cause::Claim, reference: reference.to_owned(), delta });
            pending.freed += i64::from(held.quantity) + delta;
        }
        let mut claimed = Vec::with_capacity(lines.len());
        for &Line { ref item, ref location, quantity } in lines {
            let stock = StockKey::new(key.shop, item, location);
            let group_id = match self.settled_ledger(&stock) {
                Some(row) => self
                    .change_on_hand(&stock, -i64::from(quantity), Cause::Claim, reference)
                    .map(|()| row.id.group_id)?,
                None => self.guards.get(&stock).ok_or_else(|| Error::no_ledger_row(item))?.group_id,
            };
            claimed.push(Placed { key: stock, group_id, quantity });
        }
        self.claimed.push(key.clone());
        self.set_record(key, Some(Record { state: State::Claimed, ended_at: None, claimed, ..record }));
        Ok(())
    }
}
