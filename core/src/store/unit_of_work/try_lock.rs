//! Locks that are taken without waiting.

use std::collections::BTreeMap;

use mysql_async::Row;

use super::{Blocker, UnitOfWork};
use crate::Result;
use crate::model::keys::{GroupId, ReservationKey, StockKey};
use crate::model::ledger::{Ledger, LockedStock};
use crate::store::db::Session;
use crate::store::read::select_reservations;
use crate::store::rows::in_pool;
use crate::store::sql::{Script, columns};
use crate::store::stock::select_ledger;

/// The rows that nobody else holds. Where one held row fails the statement, halving the keys finds the others.
pub(super) async fn select_free<K: Sync>(
    session: &mut Session<'_>,
    keys: &[K],
    select: impl Fn(&Session<'_>, &[K]) -> Script,
) -> Result<Vec<Row>> {
    let (mut rows, mut untried) = (Vec::new(), vec![keys]);
    while let Some(keys) = untried.pop() {
        match session.query_if_free(select(session, keys)).await? {
            Some(free) => rows.extend(free),
            None if keys.len() > 1 => untried.extend(keys.chunks(keys.len().div_ceil(2))),
            None => {}
        }
    }
    Ok(rows)
}

/// An item's pool, and how many units to take from it.
type Pick<'a> = (&'a StockKey, Ledger, i64);

fn select_units(session: &Session<'_>, picks: &[Pick<'_>], lock: &str) -> Script {
    let table = &session.tables().units;
    Script::union(picks.iter().map(|(_, Ledger { id, first_unit_id, .. }, count)| {
        // A range runs on to the next pool's first row, and queueing for that would break the lock order.
        let from = if session.queues_for_skipped_rows() { String::new() } else { format!("AND id >= {first_unit_id}") };
        format!(
            "SELECT inventory_group_id, id FROM {table} WHERE {} {from} ORDER BY id LIMIT {count} {lock}",
            in_pool(*id)
        )
    }))
}

impl UnitOfWork {
    /// Up to that many unit rows of each item. `wanted` is in key order, and `last_locked` is the last pool in which the
    /// transaction has waited for rows.
    pub(crate) async fn pick_units(
        &mut self,
        session: &mut Session<'_>,
        wanted: &[Pick<'_>],
        last_locked: Option<&StockKey>,
    ) -> Result<()> {
        // On MariaDB, SKIP LOCKED briefly joins the row's wait queue, so it must follow the lock order too.
        let last_locked = last_locked.filter(|_| session.queues_for_skipped_rows());
        let (early, in_order) = wanted.split_at(wanted.partition_point(|(key, ..)| Some(*key) < last_locked));
        let lock = session.for_update_if_free();
        let mut rows = select_free(session, early, |session, early| select_units(session, early, lock)).await?;
        rows.extend(session.query(select_units(session, in_order, "FOR UPDATE SKIP LOCKED")).await?);

        let mut picked = BTreeMap::<GroupId, Vec<u64>>::new();
        for row in rows {
            let (group_id, id) = columns(row)?;
            picked.entry(GroupId(group_id)).or_default().push(id);
        }
        for (key, Ledger { id, .. }, _) in wanted {
            let stock = self.stock.entry((*key).clone()).or_insert_with(|| LockedStock::new(*id));
            stock.units = picked.remove(&id.group_id).unwrap_or_default();
        }
        Ok(())
    }

    /// Reservations that are known to exist. Those that others hold are noted as busy.
    pub(crate) async fn try_lock_reservations(
        &mut self,
        session: &mut Session<'_>,
        keys: &[&ReservationKey],
    ) -> Result<()> {
        let lock = session.for_update_if_free();
        let rows = select_free(session, keys, |session, keys| {
            select_reservations(session, keys.iter().copied(), "SELECT", lock)
        });
        self.enter_reservations(rows.await?)?;
        let missed = keys.iter().filter(|key| !self.entries.contains_key(key));
        self.busy.extend(missed.map(|key| Blocker::Reservation((*key).clone())));
        Ok(())
    }

    /// Whichever of these ledger rows are free.
    pub(crate) async fn try_lock_ledger(&mut self, session: &mut Session<'_>, keys: &[&StockKey]) -> Result<()> {
        let lock = session.for_update_if_free();
        let rows = select_free(session, keys, |session, keys| select_ledger(session, keys, "SELECT", lock)).await?;
        self.enter_ledger(rows)
    }

    /// Notes those of the ledger rows that are not locked as busy.
    pub(crate) fn note_busy_ledger(&mut self, keys: &[&StockKey]) {
        let missed: Vec<_> = keys.iter().filter(|key| self.ledger(key).is_none()).collect();
        self.busy.extend(missed.into_iter().map(|key| Blocker::Stock((*key).clone())));
    }
}
