//! Guard rows, which let a claim pass the ledger row while on-hand stock covers every hold.
//!
//! A claim or a restock locks its stock's guard in share mode. Whoever cuts stock below what is allotted locks the guard
//! exclusively, which waits for those in flight, settles what they left and sets `is_cut`. From then on they lock the
//! ledger row. Any later holder of the ledger row clears the flag once the stock is covered again.

use std::collections::BTreeSet;
use std::time::Duration;

use mysql_async::Row;

use super::UnitOfWork;
use super::lock::Wait;
use super::try_lock::select_free;
use crate::model::keys::{GroupId, StockKey};
use crate::model::reservation::Record;
use crate::store::db::Session;
use crate::store::rows::values;
use crate::store::sql::{Script, columns, name, predicate, select_or_fail};
use crate::{Error, Result, ShopId};

const GUARD_COLUMNS: &str = "shop_id, item, location, inventory_group_id, is_cut";

#[derive(Debug, Clone, Copy)]
pub(super) struct Guard {
    pub(super) group_id: GroupId,
    is_cut: bool,
    is_exclusive: bool,
}

fn select_guards<'a>(
    session: &Session<'_>,
    keys: impl IntoIterator<Item = &'a StockKey>,
    select: &str,
    lock: &str,
) -> Script {
    Script::for_keys(
        &format!("{select} {GUARD_COLUMNS} FROM {} FORCE INDEX (PRIMARY)", session.tables().guards),
        keys,
        lock,
    )
}

impl UnitOfWork {
    /// Whether a claim of this stock may be left pending.
    pub(crate) fn is_covered(&self, key: &StockKey) -> bool {
        self.guards.get(key).is_some_and(|guard| !guard.is_cut)
    }

    /// Step 2, for claims of the locked reservations. A batch does not wait for a cut, and its claims of that stock use
    /// the ledger row instead.
    pub(crate) async fn share_guards(&mut self, session: &mut Session<'_>) -> Result<()> {
        let keys: BTreeSet<_> = self.records().flat_map(Record::allotted_keys).collect();
        let lock = if session.is_callers() { "LOCK IN SHARE MODE" } else { session.for_share_if_free() };
        let select =
            |session: &Session<'_>, keys: &[&StockKey]| select_guards(session, keys.iter().copied(), "SELECT", lock);
        let keys = Vec::from_iter(keys.iter().copied());
        let rows = if session.is_callers() {
            session.query(select(session, &keys)).await?
        } else {
            select_free(session, &keys, select).await?
        };
        self.enter_guards(rows, false)
    }

    /// Lets claims of the locked reservations be decided as if their guards had been read and none was flagged. Only
    /// [`Self::commit_if_covered`] may follow, and no other row may be locked.
    pub(crate) fn assume_covered(&mut self) {
        let lines = self.records().flat_map(Record::allotted_lines);
        let guard = |group_id| Guard { group_id, is_cut: false, is_exclusive: false };
        self.guards = lines.map(|line| (line.key.clone(), guard(line.group_id))).collect();
    }

    /// Step 2 for the assumed guards, in the round trip that writes and commits. If one is flagged, missing or held by
    /// a cut, this is false: nothing is written, the decisions are forgotten and the reservations stay locked.
    pub(crate) async fn commit_if_covered(&mut self, session: &mut Session<'_>) -> Result<bool> {
        let (table, lock) = (&session.tables().guards, session.for_share_if_free());
        let conditions = Script::in_chunks(BTreeSet::from_iter(self.guards.keys()), false, |keys| {
            let select = select_or_fail(format_args!("COUNT(*) = {}", keys.len()));
            format!("{select} FROM {table} FORCE INDEX (PRIMARY) WHERE {} AND NOT is_cut {lock}", predicate(keys))
        });
        let writes = self.writes(session).await?;
        let is_covered = session.write_and_commit_if(conditions, writes).await?;
        if !is_covered {
            self.entries.values_mut().for_each(|entry| entry.wanted = Some(entry.stored.clone()));
            self.guards.clear();
            self.pending.clear();
            self.claimed.clear();
        }
        Ok(is_covered)
    }

    /// Step 2, for a change that may cut this stock. Claims queue behind the wait, so it can be given a limit.
    pub(crate) async fn lock_guards(
        &mut self,
        session: &mut Session<'_>,
        keys: &BTreeSet<StockKey>,
        limit: Option<Duration>,
    ) -> Result<()> {
        // Under REPEATABLE READ, locking a missing row would lock the gap in which others create stock.
        let existing = session.query(select_guards(session, keys, "SELECT", "")).await?;
        let existing = existing.into_iter().map(|row| Ok(read_guard(row)?.0)).collect::<Result<Vec<_>>>()?;
        let script = select_guards(session, &existing, &limit.map_or(Wait::Fully, Wait::UpTo).select(), "FOR UPDATE");
        let rows = session.query(script).await?;
        self.enter_guards(rows, true)
    }

    /// Step 2, for a repair. It makes the row if it is missing, and flags it until the ledger row has been seen.
    pub(crate) async fn restore_guard(
        &mut self,
        session: &mut Session<'_>,
        key: &StockKey,
        group_id: GroupId,
    ) -> Result<()> {
        session.write(write_guards(session, [(key, group_id, true)])).await?;
        self.guards.insert(key.clone(), Guard { group_id, is_cut: true, is_exclusive: true });
        Ok(())
    }

    /// Flags stock that is about to be cut below what is allotted, and settles it again. Its ledger rows are locked, so
    /// the guards are not waited for. Returns the keys whose guards others hold.
    pub(crate) async fn flag_cuts(&mut self, session: &mut Session<'_>, keys: &[StockKey]) -> Result<Vec<StockKey>> {
        self.try_lock_guards(session, keys).await?;
        let busy: Vec<_> = keys.iter().filter(|key| !self.owns_guard(key)).cloned().collect();
        if busy.is_empty() {
            self.settle(session, keys).await?;
            keys.iter().try_for_each(|key| self.set_cut(key, true))?;
        }
        Ok(busy)
    }

    /// Brings each locked ledger row's flag in line with what was decided for it.
    pub(super) async fn update_guards(&mut self, session: &mut Session<'_>) -> Result<()> {
        let changed = |to_cut: bool| {
            let rows = self.ledgers().filter(|(_, row)| row.is_cut != to_cut && row.is_overdrawn() == to_cut);
            rows.map(|(key, _)| key.clone()).collect::<Vec<_>>()
        };
        // An unsettled row may only look overdrawn, but then this transaction has not made it so.
        let (mut cut, covered) = (changed(true), changed(false));
        cut.retain(|key| self.settled_ledger(key).is_some());
        if !self.flag_cuts(session, &cut).await?.is_empty() {
            return Err(Error::Busy);
        }
        self.try_lock_guards(session, &covered).await?;
        for key in covered {
            if self.owns_guard(&key) {
                self.set_cut(&key, false)?;
            }
        }
        Ok(())
    }

    /// The guards of new ledger rows, and those whose flag is not the ledger row's.
    pub(super) fn write_guards(&self, session: &Session<'_>) -> Script {
        let changed = self.stock.iter().filter_map(|(key, stock)| {
            let (stored, row) = stock.ledger.as_ref().map(|ledger| (ledger.stored, ledger.row))?;
            let is_new = stored.movement_count == 0 && row.movement_count > 0;
            let differs = self.guards.get(key).is_some_and(|guard| guard.is_exclusive && guard.is_cut != row.is_cut);
            (is_new || differs).then_some((key, row.id.group_id, row.is_cut))
        });
        write_guards(session, changed)
    }

    async fn try_lock_guards(&mut self, session: &mut Session<'_>, keys: &[StockKey]) -> Result<()> {
        let (lock, keys) =
            (session.for_update_if_free(), Vec::from_iter(keys.iter().filter(|key| !self.owns_guard(key))));
        let rows =
            select_free(session, &keys, |session, keys| select_guards(session, keys.iter().copied(), "SELECT", lock));
        self.enter_guards(rows.await?, true)
    }

    fn owns_guard(&self, key: &StockKey) -> bool {
        self.guards.get(key).is_some_and(|guard| guard.is_exclusive)
    }

    fn set_cut(&mut self, key: &StockKey, is_cut: bool) -> Result<()> {
        self.stock(key)?.locked_ledger()?.row.is_cut = is_cut;
        Ok(())
    }

    fn enter_guards(&mut self, rows: Vec<Row>, is_exclusive: bool) -> Result<()> {
        for row in rows {
            let (key, group_id, is_cut) = read_guard(row)?;
            self.guards.insert(key, Guard { group_id, is_cut, is_exclusive });
        }
        Ok(())
    }
}

fn read_guard(row: Row) -> Result<(StockKey, GroupId, bool)> {
    let (shop, item, location, group_id, is_cut): (u64, String, String, u64, bool) = columns(row)?;
    Ok((StockKey { shop: ShopId(shop), item: name(&item)?, location: name(&location)? }, GroupId(group_id), is_cut))
}

fn write_guards<'a>(session: &Session<'_>, rows: impl IntoIterator<Item = (&'a StockKey, GroupId, bool)>) -> Script {
    let rows = rows.into_iter().map(|(key, group_id, is_cut)| format!("({},{group_id},{is_cut})", values(key)));
    let tail = " ON DUPLICATE KEY UPDATE inventory_group_id = VALUES(inventory_group_id), is_cut = VALUES(is_cut)";
    Script::insert(&session.tables().guards, GUARD_COLUMNS, rows, tail)
}
