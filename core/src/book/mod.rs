//! The rows that one transaction has locked. Operations decide on these copies, and only then write the difference.
//!
//! `lock` has the locking reads that wait, in lock order, and `grab` those that do not. `write` has every write.

mod grab;
mod lock;
mod shelf;
mod shops;
mod write;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use lock::{Blocker, Patience, wait_until_free};
pub(crate) use shelf::{Ledger, Shelf, UNIT_KEY, count_pools};

use crate::names::StockKey;
use crate::reservation::{Placed, Record};
use crate::{Cause, Error, ReservationId, Result, State, Timestamp};

#[derive(Debug)]
pub(crate) struct Book {
    patience: Patience,
    may_wait: bool,
    pub(crate) now: Timestamp,
    entries: BTreeMap<ReservationId, Entry>,
    pub(crate) shelves: BTreeMap<StockKey, Shelf>,
    /// Rows that were wanted, and that someone else holds.
    busy: BTreeSet<Blocker>,
    /// The reservations that this transaction claims.
    pub(crate) sold: Vec<ReservationId>,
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

impl Book {
    pub(crate) fn new(patience: &Patience) -> Self {
        Self {
            patience: patience.clone(),
            may_wait: true,
            now: Timestamp::default(),
            entries: BTreeMap::new(),
            shelves: BTreeMap::new(),
            busy: BTreeSet::new(),
            sold: Vec::new(),
        }
    }

    /// For a transaction that has locks already, so that its waits would be out of order. An item's ledger row or unit
    /// row that someone else holds is then [`Error::Busy`].
    pub(crate) fn without_waiting() -> Self {
        Self { may_wait: false, ..Self::new(&Patience::default()) }
    }

    pub(crate) fn record(&self, id: &ReservationId) -> Option<&Record> {
        self.entries.get(id)?.wanted.as_ref()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = (&ReservationId, &Record)> {
        self.entries.iter().filter_map(|(id, entry)| Some((id, entry.wanted.as_ref()?)))
    }

    pub(crate) fn is_new(&self, id: &ReservationId) -> bool {
        self.entries.get(id).is_some_and(|entry| entry.is_new)
    }

    pub(crate) fn set_record(&mut self, id: &ReservationId, record: Option<Record>) {
        if let Some(entry) = self.entries.get_mut(id) {
            entry.wanted = record;
        }
    }

    pub(crate) fn shelf(&mut self, key: &StockKey) -> Result<&mut Shelf> {
        self.shelves.get_mut(key).ok_or_else(|| Error::no_ledger_row(&key.item))
    }

    pub(crate) fn takeable(&self, key: &StockKey) -> i64 {
        self.shelves.get(key).map_or(0, Shelf::takeable)
    }

    pub(crate) fn busy_reservation(&self, id: &ReservationId) -> Option<Blocker> {
        self.busy.get(&Blocker::Reservation(id.clone())).cloned()
    }

    pub(crate) fn busy_stock<'a>(&self, keys: impl IntoIterator<Item = &'a StockKey>) -> Option<Blocker> {
        keys.into_iter().find_map(|key| self.busy.get(&Blocker::Stock(key.clone())).cloned())
    }

    /// Why a reservation's stock cannot be given back in this transaction.
    pub(crate) fn busy_hold(&self, id: &ReservationId) -> Option<Blocker> {
        self.busy_reservation(id).or_else(|| self.busy_stock(self.record(id)?.allotted_keys()))
    }

    pub(crate) fn give_back(&mut self, lines: &[Placed]) -> Result<()> {
        lines.iter().try_for_each(|line| self.shelf(&line.key)?.give_back(line.quantity))
    }

    pub(crate) fn take(&mut self, lines: &[Placed]) -> Result<()> {
        lines.iter().try_for_each(|line| self.shelf(&line.key)?.take(line.quantity))
    }

    /// Gives back a reservation's stock, and leaves it released or expired.
    pub(crate) fn end(&mut self, id: &ReservationId, state: State) -> Result<()> {
        let Some(record) = self.record(id).cloned() else { return Ok(()) };
        self.give_back(record.allotted_lines())?;
        let ended_at = record.ended_at.or(Some(self.now));
        self.set_record(id, Some(Record { state, ended_at, ..record }));
        Ok(())
    }

    /// Deducts `lines`, which nothing holds any longer, and leaves the reservation claimed.
    pub(crate) fn sell(&mut self, id: &ReservationId, mut record: Record, lines: Vec<Placed>) -> Result<()> {
        for line in &lines {
            self.shelf(&line.key)?.change_on_hand(-i64::from(line.quantity), Cause::Claim, id.as_str())?;
        }
        self.sold.push(id.clone());
        record.detail.claimed = Some(lines).filter(|lines| *lines != record.detail.lines);
        self.set_record(id, Some(Record { state: State::Claimed, ended_at: None, ..record }));
        Ok(())
    }
}
