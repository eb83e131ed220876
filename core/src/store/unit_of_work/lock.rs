//! Every lock that the core waits for, in the order in which a transaction may do so:
//!
//! 1. `reservations`, by shop and id: the ids that it inserts, or else the rows that it finds.
//! 2. `inventory_guards`, by shop, item and location. These are in `guard`.
//! 3. `inventory_ledger`, in the same order.
//! 4. `reservation_units`, only of ledger rows that it holds.
//!
//! Anything else is taken without waiting, in `try_lock`. After picking unit rows that way a transaction waits for
//! nothing, so no cycle of waits can form. On MariaDB a skipped row counts as a wait, which `try_lock` allows for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mysql_async::Row;

use super::{Entry, UnitOfWork};
use crate::model::keys::{ItemKey, ReservationKey, StockKey};
use crate::model::ledger::{LockedLedger, LockedStock};
use crate::model::reservation::Record;
use crate::store::db::{Check, Session};
use crate::store::read::select_reservations;
use crate::store::rows::{RECORD_COLUMNS, in_pool, read_ledger, read_record, record_values, values};
use crate::store::sql::{Script, columns, unreadable};
use crate::store::stock::select_ledger;
use crate::{Error, Result, ShopId};

/// A row that another transaction holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Blocker {
    Reservation(ReservationKey),
    /// The ledger row, or some of its unit rows.
    Stock(StockKey),
}

impl Blocker {
    pub(crate) fn shop(&self) -> ShopId {
        match self {
            Self::Reservation(key) => key.shop,
            Self::Stock(key) => key.shop,
        }
    }
}

/// How long a transaction waits for locks before it goes on without the rows.
#[derive(Debug, Clone, Default)]
pub(crate) struct LockWait {
    /// `None` waits as long as the session does, and then fails.
    pub(crate) limit: Option<Duration>,
    /// Rows that have already been held for longer, and are not waited for.
    pub(crate) stuck: BTreeSet<Blocker>,
}

impl LockWait {
    pub(crate) const fn up_to(limit: Duration) -> Self {
        Self { limit: Some(limit), stuck: BTreeSet::new() }
    }

    /// Two stuck ledger rows in a shop are most likely an import, which holds many more. Finding each by a wait would
    /// delay the other shops in the batch.
    fn importing_shops(&self) -> BTreeSet<ShopId> {
        let stock = self.stuck.iter().filter(|row| matches!(row, Blocker::Stock(_)));
        let shops: Vec<_> = stock.map(Blocker::shop).collect();
        shops.array_windows().filter(|[a, b]| a == b).map(|[shop, _]| *shop).collect()
    }

    pub(super) fn wait(&self) -> Wait {
        self.limit.map_or(Wait::Fully, Wait::UpTo)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Fully,
    UpTo(Duration),
}

impl Wait {
    /// MySQL's lock wait cannot be under a second, but a statement's time limit can. Each server ignores the other's.
    pub(super) fn select(self) -> String {
        match self {
            Self::UpTo(limit) => format!(
                "/*M! SET STATEMENT max_statement_time={:.3} FOR */ SELECT /*+ MAX_EXECUTION_TIME({}) */",
                limit.as_secs_f64(),
                limit.as_millis()
            ),
            Self::Fully => "SELECT".to_owned(),
        }
    }

    /// A statement for many rows may queue for several, each behind a batch that is as large.
    fn for_rows(self, rows: usize) -> Self {
        const PER_FURTHER_ROW: Duration = Duration::from_millis(10);
        match self {
            Self::UpTo(limit) => Self::UpTo(limit + PER_FURTHER_ROW * rows.saturating_sub(1).min(20) as u32),
            Self::Fully => self,
        }
    }

    /// `None` if the wait reached its limit. That fails only the statement, and the transaction goes on.
    fn unless_too_long<T>(self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(Error::Busy) if self != Self::Fully => Ok(None),
            result => result.map(Some),
        }
    }
}

/// Waits for a row while holding no other, and says whether it came free in time.
pub(crate) async fn wait_until_free(session: &mut Session<'_>, row: &Blocker, limit: Duration) -> Result<bool> {
    let wait = Wait::UpTo(limit);
    let script = match row {
        Blocker::Reservation(key) => select_reservations(session, [key], &wait.select(), "FOR UPDATE"),
        Blocker::Stock(key) => select_ledger(session, [key], &wait.select(), "FOR UPDATE"),
    };
    Ok(wait.unless_too_long(session.query(script).await)?.is_some())
}

impl UnitOfWork {
    /// Step 1, for new ids: the insert is the lock. An id that turns out to exist is left as it is.
    ///
    /// The insert goes in front of the next statement, and the ids do not count as locked until [`Self::confirm_inserts`].
    pub(crate) async fn queue_inserts(
        &mut self,
        session: &mut Session<'_>,
        records: BTreeMap<ReservationKey, Record>,
    ) -> Result<()> {
        let rows = records.iter().map(|(key, record)| record_values(key, record)).collect::<Result<Vec<_>>>()?;
        // A plain insert would wait with a shared lock, and two waiters for one id could deadlock.
        let tail = " ON DUPLICATE KEY UPDATE id = id";
        session.queue(Script::insert(&session.tables().reservations, RECORD_COLUMNS, rows, tail));
        self.inserting = records;
        // A long wait behind the insert's own would prolong the time for which a frozen process keeps its locks.
        if self.lock_wait.limit.is_none_or(|limit| limit >= Duration::from_secs(1)) {
            self.confirm_inserts(session).await?;
        }
        Ok(())
    }

    /// Finds out which of the queued ids were new.
    pub(crate) async fn confirm_inserts(&mut self, session: &mut Session<'_>) -> Result<()> {
        let mut records = std::mem::take(&mut self.inserting);
        let inserted: u64 = session.flush().await?.iter().map(|reply| reply.affected).sum();
        if inserted < records.len() as u64 {
            let script = select_reservations(session, records.keys(), "SELECT", "");
            let found = session.query(script).await?.into_iter().map(read_record);
            let found: BTreeMap<_, _> = found.collect::<Result<_>>()?;
            records.retain(|key, record| found.get(key) == Some(record));
            if inserted != records.len() as u64 {
                // A rival wrote the same row with the same deadline, to the microsecond.
                return Err(Error::Busy);
            }
        }
        let entry = |stored: Record| Entry { wanted: Some(stored.clone()), stored, is_new: true, has_lines: false };
        self.entries.extend(records.into_iter().map(|(key, record)| (key, entry(record))));
        Ok(())
    }

    /// Step 1, for ids that may exist. Reads the clock once the rows are locked.
    pub(crate) async fn lock_reservations(
        &mut self,
        session: &mut Session<'_>,
        keys: Vec<&ReservationKey>,
    ) -> Result<()> {
        self.lock_and_check(session, keys, Check::Primary).await
    }

    pub(crate) async fn lock_reservations_to_claim(
        &mut self,
        session: &mut Session<'_>,
        keys: Vec<&ReservationKey>,
    ) -> Result<()> {
        self.lock_and_check(session, keys, Check::Claim).await
    }

    async fn lock_and_check(
        &mut self,
        session: &mut Session<'_>,
        mut keys: Vec<&ReservationKey>,
        check: Check,
    ) -> Result<()> {
        keys.sort_unstable();
        keys.dedup();
        // Rows that are known to be stuck must not cost every batch a wait, so with one among them none is waited for.
        let is_wanted = |row: &Blocker| matches!(row, Blocker::Reservation(key) if keys.binary_search(&key).is_ok());
        if !self.lock_wait.stuck.iter().any(is_wanted) {
            let wait = self.lock_wait.wait();
            let script = select_reservations(session, keys.clone(), &wait.select(), "FOR UPDATE");
            if let Some((rows, now)) = wait.unless_too_long(session.query_checked(script, check).await)? {
                self.now = now;
                return self.enter_reservations(rows);
            }
            // What took too long may have been the prelude, in the same packet.
            if let Some(prelude) = session.prelude("SELECT") {
                session.query(prelude).await?;
            }
        }
        self.try_lock_reservations(session, &keys).await?;
        // A skipped row looks like a missing one, until it is read without a lock.
        keys.retain(|key| !self.entries.contains_key(key));
        self.busy.retain(|row| !matches!(row, Blocker::Reservation(_)));
        let (rows, now) = session.query_checked(select_reservations(session, keys, "SELECT", ""), check).await?;
        self.now = now;
        for row in rows {
            self.busy.insert(Blocker::Reservation(read_record(row)?.0));
        }
        Ok(())
    }

    /// Step 3. Keys that have no row are left out.
    pub(crate) async fn lock_ledger(&mut self, session: &mut Session<'_>, keys: &BTreeSet<StockKey>) -> Result<()> {
        let (stuck, importing) = (&self.lock_wait.stuck, self.lock_wait.importing_shops());
        let is_stuck = |key: &&StockKey| {
            !stuck.is_empty() && (importing.contains(&key.shop) || stuck.contains(&Blocker::Stock((*key).clone())))
        };
        let (mut unwaited, waited): (Vec<_>, Vec<_>) = keys.iter().partition(is_stuck);
        let wait = self.lock_wait.wait().for_rows(waited.len());
        let script = select_ledger(session, waited.clone(), &wait.select(), "FOR UPDATE");
        match wait.unless_too_long(session.query(script).await)? {
            Some(rows) => self.enter_ledger(rows)?,
            None => unwaited = keys.iter().collect(),
        }
        self.try_lock_ledger(session, &unwaited).await?;
        self.note_busy_ledger(&unwaited);
        Ok(())
    }

    /// Step 3, for every location of some items, in a transaction that can trust only locking reads.
    pub(crate) async fn lock_items(&mut self, session: &mut Session<'_>, items: &BTreeSet<ItemKey>) -> Result<()> {
        let mut script = select_ledger(session, items, "SELECT", "FOR UPDATE");
        // A scan that had to wait misses a location that was stocked behind it.
        script.append(select_ledger(session, items, "SELECT", "FOR UPDATE NOWAIT"));
        let rows = session.query(script).await?;
        self.enter_ledger(rows)
    }

    /// Step 3, for rows that may not exist yet. A new row has no movement.
    pub(crate) async fn create_ledger(&mut self, session: &mut Session<'_>, keys: &BTreeSet<StockKey>) -> Result<()> {
        let rows = keys.iter().map(|key| format!("({})", values(key)));
        let tail = " ON DUPLICATE KEY UPDATE allotted = allotted";
        let mut script = Script::insert(&session.tables().ledger, "shop_id, item, location", rows, tail);
        script.append(select_ledger(session, keys, "SELECT", "FOR UPDATE"));
        let rows = session.query(script).await?;
        self.enter_ledger(rows)
    }

    /// Step 4: that many unit rows of each stock, or all that there are. Rows that others hold are waited for.
    pub(crate) async fn lock_units(&mut self, session: &mut Session<'_>, wanted: &[(StockKey, i64)]) -> Result<()> {
        let (table, wait) = (&session.tables().units, self.lock_wait.wait());
        let brief = Wait::UpTo(Duration::from_millis(50));
        if let Some(prelude) = session.prelude(&brief.select()).filter(|_| !wanted.is_empty()) {
            // A stock change began without it. Failing gives up its ledger rows, and it is tried again.
            session.query(prelude).await?;
        }
        for (key, count) in wanted {
            let (select, pool) = (wait.select(), in_pool(self.stock(key)?.id));
            // With a lower bound on `id`, MariaDB would also wait for the first row of the next item.
            let sql = format!("{select} id FROM {table} WHERE {pool} ORDER BY id LIMIT {count} FOR UPDATE");
            match wait.unless_too_long(session.query(sql).await)? {
                Some(rows) => self.stock(key)?.units = rows.into_iter().map(columns).collect::<Result<_>>()?,
                None => drop(self.busy.insert(Blocker::Stock(key.clone()))),
            }
        }
        Ok(())
    }

    pub(super) fn enter_reservations(&mut self, rows: Vec<Row>) -> Result<()> {
        for row in rows {
            let (key, stored) = read_record(row)?;
            if stored.lines.is_empty() {
                return Err(unreadable("a reservation has no lines"));
            }
            let entry = || Entry { wanted: Some(stored.clone()), stored, is_new: false, has_lines: true };
            self.entries.entry(key).or_insert_with(entry);
        }
        Ok(())
    }

    pub(super) fn enter_ledger(&mut self, rows: Vec<Row>) -> Result<()> {
        for row in rows {
            let (key, row) = read_ledger(row)?;
            let stock = self.stock.entry(key).or_insert_with(|| LockedStock::new(row.id));
            stock.ledger.get_or_insert_with(|| LockedLedger::new(row));
        }
        Ok(())
    }
}
