//! Every lock that the core waits for, in the order in which a transaction may do so:
//!
//! 1. `reservations`, by id: the ids that it inserts, or else the rows that it finds.
//! 2. `inventory_ledger`, by item and location.
//! 3. `reservation_units`, only of ledger rows that it holds.
//!
//! The one other wait is the shortcut's, for the next unit rows of a single pool and then for nothing more.
//!
//! Anything else is taken without waiting, in `grab`. After picking unit rows that way a transaction waits for nothing,
//! so no cycle of waits can form. On MariaDB a skipped row counts as a wait, which `grab` allows for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mysql_async::Row;

use super::{Book, Entry, Ledger, Shelf};
use crate::db::{Script, Session, Text, columns, unreadable};
use crate::names::StockKey;
use crate::reservation::Record;
use crate::{Error, Item, ReservationId, Result};

/// A row that another transaction holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Blocker {
    Reservation(ReservationId),
    /// The ledger row, or some of its unit rows.
    Stock(StockKey),
}

/// How long a transaction waits for locks before it goes on without the rows.
#[derive(Debug, Clone, Default)]
pub(crate) struct Patience {
    /// `None` waits as long as the session does, and then fails.
    pub(crate) limit: Option<Duration>,
    /// Rows that have already been held for longer, and are not waited for.
    pub(crate) stuck: Vec<Blocker>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Fully,
    UpTo(Duration),
    Never,
}

impl Wait {
    /// MySQL's lock wait cannot be under a second, but a statement's time limit can. Each server ignores the other's.
    fn select(self) -> String {
        match self {
            Self::UpTo(limit) => format!(
                "/*M! SET STATEMENT max_statement_time={:.3} FOR */ SELECT /*+ MAX_EXECUTION_TIME({}) */",
                limit.as_secs_f64(),
                limit.as_millis()
            ),
            Self::Fully | Self::Never => "SELECT".to_owned(),
        }
    }

    /// A statement for many rows may queue for several, each behind a batch that is as large.
    fn for_rows(self, rows: usize) -> Self {
        const PER_FURTHER_ROW: Duration = Duration::from_millis(10);
        match self {
            Self::UpTo(limit) => Self::UpTo(limit + PER_FURTHER_ROW * rows.saturating_sub(1).min(20) as u32),
            Self::Fully | Self::Never => self,
        }
    }

    fn for_update(self, session: &Session<'_>) -> &'static str {
        if self == Self::Never { session.for_update_if_free() } else { "FOR UPDATE" }
    }
}

pub(super) fn select_reservations(session: &Session<'_>, ids: &[&ReservationId], select: &str, tail: &str) -> Script {
    let (table, shop, columns) = (&session.tables().reservations, session.shop, Record::COLUMNS);
    let head = format!("{select} {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND id IN");
    Script::for_keys(&head, ids.iter().map(Text), tail)
}

pub(super) fn select_ledger(session: &Session<'_>, keys: &[&StockKey], wait: Wait) -> Script {
    let (table, shop, select, columns) = (&session.tables().ledger, session.shop, wait.select(), Ledger::COLUMNS);
    let head =
        format!("{select} {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND (item, location) IN");
    let keys = keys.iter().map(|key| format!("({},{})", Text(&key.item), Text(&key.location)));
    Script::for_keys(&head, keys, wait.for_update(session))
}

/// `None` if the wait reached its limit. That fails only the statement, and the transaction goes on.
fn unless_too_long<T>(result: Result<T>, wait: Wait) -> Result<Option<T>> {
    match result {
        Err(Error::Busy) if matches!(wait, Wait::UpTo(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// Waits for a row while holding no other, and says whether it came free in time.
pub(crate) async fn wait_until_free(session: &mut Session<'_>, row: &Blocker, limit: Duration) -> Result<bool> {
    let wait = Wait::UpTo(limit);
    let script = match row {
        Blocker::Reservation(id) => select_reservations(session, &[id], &wait.select(), wait.for_update(session)),
        Blocker::Stock(key) => select_ledger(session, &[key], wait),
    };
    Ok(unless_too_long(session.query(script).await, wait)?.is_some())
}

impl Book {
    /// Rows that are known to be stuck must not cost every batch a wait, so with one among them none is waited for.
    fn wait_unless(&self, is_wanted: impl Fn(&Blocker) -> bool) -> Wait {
        match self.patience.limit {
            None => Wait::Fully,
            Some(_) if self.patience.stuck.iter().any(is_wanted) => Wait::Never,
            Some(limit) => Wait::UpTo(limit),
        }
    }

    fn for_update(&self) -> &'static str {
        if self.may_wait { "FOR UPDATE" } else { "FOR UPDATE NOWAIT" }
    }

    /// Step 1, for new ids: the insert is the lock. An id that turns out to exist is left as it is.
    pub(crate) async fn insert_reservations(
        &mut self,
        session: &mut Session<'_>,
        mut records: BTreeMap<ReservationId, Record>,
    ) -> Result<()> {
        let values = records.iter().map(|(id, record)| record.to_values(session.shop, id));
        // A plain insert would wait with a shared lock, and two waiters for one id could deadlock.
        let insert = Script::insert(
            &session.tables().reservations,
            &format!("shop_id, {}", Record::COLUMNS),
            values.collect::<Result<Vec<_>>>()?,
            " ON DUPLICATE KEY UPDATE id = id",
        );
        let inserted: u64 = session.run(insert).await?.iter().map(|reply| reply.affected).sum();
        if inserted < records.len() as u64 {
            let script = select_reservations(session, &records.keys().collect::<Vec<_>>(), "SELECT", "");
            let found = session.query(script).await?.into_iter().map(Record::from_row);
            let found: BTreeMap<_, _> = found.collect::<Result<_>>()?;
            records.retain(|id, record| found.get(id) == Some(record));
            if inserted != records.len() as u64 {
                // A rival wrote the same row with the same deadline, to the microsecond.
                return Err(Error::Busy);
            }
        }
        let entry = |stored: Record| Entry { wanted: Some(stored.clone()), stored, is_new: true, has_lines: false };
        self.entries.extend(records.into_iter().map(|(id, record)| (id, entry(record))));
        Ok(())
    }

    /// Step 1, for ids that may exist. Reads the clock once the rows are locked.
    pub(crate) async fn lock_reservations(
        &mut self,
        session: &mut Session<'_>,
        mut ids: Vec<&ReservationId>,
    ) -> Result<()> {
        ids.sort_unstable();
        ids.dedup();
        let wait = self.wait_unless(|row| matches!(row, Blocker::Reservation(id) if ids.binary_search(&id).is_ok()));
        if wait != Wait::Never {
            let script = select_reservations(session, &ids, &wait.select(), wait.for_update(session));
            if let Some((rows, now)) = unless_too_long(session.query_on_primary(script).await, wait)? {
                self.now = now;
                return self.enter_reservations(rows);
            }
            if session.shares_claims() {
                // What took too long may have been the opening of the tables, in the same packet.
                session.query(session.open_tables("SELECT")).await?;
            }
        }
        self.grab_reservations(session, &ids).await?;
        // A skipped row looks like a missing one, until it is read without a lock.
        let missed: Vec<_> = ids.into_iter().filter(|id| !self.entries.contains_key(id)).collect();
        self.busy.retain(|row| !matches!(row, Blocker::Reservation(_)));
        let (rows, now) = session.query_on_primary(select_reservations(session, &missed, "SELECT", "")).await?;
        self.now = now;
        for row in rows {
            self.busy.insert(Blocker::Reservation(Record::from_row(row)?.0));
        }
        Ok(())
    }

    /// Step 2. Keys that have no row get no shelf.
    pub(crate) async fn lock_ledger(&mut self, session: &mut Session<'_>, keys: &BTreeSet<StockKey>) -> Result<()> {
        let is_stuck =
            |key: &&StockKey| self.patience.stuck.iter().any(|row| matches!(row, Blocker::Stock(k) if k == *key));
        let (mut unwaited, waited): (Vec<_>, Vec<_>) = keys.iter().partition(is_stuck);
        let wait = self.wait_unless(|_| false).for_rows(waited.len());
        match unless_too_long(session.query(select_ledger(session, &waited, wait)).await, wait)? {
            Some(rows) => self.enter_ledger(rows)?,
            None => unwaited.extend(waited),
        }
        self.grab_ledger(session, &unwaited).await
    }

    /// Step 2, for every location of some items.
    pub(crate) async fn lock_items(&mut self, session: &mut Session<'_>, items: &BTreeSet<Item>) -> Result<()> {
        let (table, shop, columns) = (&session.tables().ledger, session.shop, Ledger::COLUMNS);
        let head = format!("SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND item IN");
        let rows = session.query(Script::for_keys(&head, items.iter().map(Text), self.for_update())).await?;
        self.enter_ledger(rows)
    }

    /// Step 2, for rows that may not exist yet. A new row has no movement.
    pub(crate) async fn create_ledger(&mut self, session: &mut Session<'_>, keys: &BTreeSet<StockKey>) -> Result<()> {
        let shop = session.shop;
        let rows = keys.iter().map(|key| format!("({shop},{},{})", Text(&key.item), Text(&key.location)));
        let tail = " ON DUPLICATE KEY UPDATE on_hand = on_hand";
        let mut script = Script::insert(&session.tables().ledger, "shop_id, item, location", rows, tail);
        script.append(select_ledger(session, &keys.iter().collect::<Vec<_>>(), Wait::Fully));
        let rows = session.query(script).await?;
        self.enter_ledger(rows)
    }

    /// Step 3: that many unit rows of each shelf, or all that there are. Rows that others hold are waited for.
    pub(crate) async fn lock_units(&mut self, session: &mut Session<'_>, wanted: &[(StockKey, i64)]) -> Result<()> {
        let (table, shop, wait) = (&session.tables().units, session.shop, self.wait_unless(|_| false));
        let (select, for_update) = (wait.select(), self.for_update());
        if session.shares_claims() && wait == Wait::Fully && !session.is_callers() && !wanted.is_empty() {
            // A stock change has not opened the tables. Failing gives up its ledger rows, and it is tried again.
            session.query(session.open_tables(&Wait::UpTo(Duration::from_millis(50)).select())).await?;
        }
        for (key, count) in wanted {
            let pool = self.shelf(key)?.pool;
            // With a lower bound on `id`, MariaDB would also wait for the first row of the next item.
            let sql = format!(
                "{select} id FROM {table} WHERE shop_id = {shop} AND {pool} ORDER BY id LIMIT {count} {for_update}"
            );
            match unless_too_long(session.query(sql).await, wait)? {
                Some(rows) => self.shelf(key)?.units = rows.into_iter().map(columns).collect::<Result<_>>()?,
                None => drop(self.busy.insert(Blocker::Stock(key.clone()))),
            }
        }
        Ok(())
    }

    pub(super) fn enter_reservations(&mut self, rows: Vec<Row>) -> Result<()> {
        for row in rows {
            let (id, stored) = Record::from_row(row)?;
            if stored.detail.lines.is_empty() {
                return Err(unreadable("a reservation has no lines"));
            }
            self.entries.entry(id).or_insert_with(|| Entry {
                wanted: Some(stored.clone()),
                stored,
                is_new: false,
                has_lines: true,
            });
        }
        Ok(())
    }

    pub(super) fn enter_ledger(&mut self, rows: Vec<Row>) -> Result<()> {
        for row in rows {
            let (key, ledger) = Ledger::from_row(row)?;
            let shelf = self.shelves.entry(key).or_insert_with(|| Shelf::new(ledger.pool));
            if shelf.stored.is_none() {
                (shelf.stored, shelf.ledger) = (Some(ledger), Some(ledger));
            }
        }
        Ok(())
    }
}
