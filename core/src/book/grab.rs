//! Locks that are taken without waiting.

use std::collections::BTreeMap;

use mysql_async::Row;

use super::lock::{Wait, select_ledger, select_reservations};
use super::{Blocker, Book, Ledger, Shelf};
use crate::db::{Script, Session, columns};
use crate::names::{GroupId, StockKey};
use crate::{ReservationId, Result};

/// The rows that nobody else holds. Where one held row fails the statement, halving the keys finds the others.
async fn select_free<K: Sync>(
    session: &mut Session<'_>,
    keys: &[K],
    select: impl Fn(&Session<'_>, &[K]) -> Script,
) -> Result<Vec<Row>> {
    let (mut rows, mut pending) = (Vec::new(), vec![keys]);
    while let Some(keys) = pending.pop() {
        match session.query_if_free(select(session, keys)).await? {
            Some(free) => rows.extend(free),
            None if keys.len() > 1 => pending.extend(keys.chunks(keys.len().div_ceil(2))),
            None => {}
        }
    }
    Ok(rows)
}

/// An item's pool, and how many units to take from it.
type Pick<'a> = (&'a StockKey, Ledger, i64);

fn select_units(session: &Session<'_>, picks: &[Pick<'_>], lock: &str) -> Script {
    let (table, shop) = (&session.tables().units, session.shop);
    Script::union(picks.iter().map(|(_, Ledger { pool, first_unit_id, .. }, count)| {
        // A range runs on to the next pool's first row, and queueing for that would break the lock order.
        let from = if session.queues_for_skipped_rows() { String::new() } else { format!("AND id >= {first_unit_id}") };
        format!(
            "SELECT inventory_group_id, id FROM {table} WHERE shop_id = {shop} AND {pool} {from} \
             ORDER BY id LIMIT {count} {lock}"
        )
    }))
}

impl Book {
    /// Up to that many unit rows of each item. `wanted` is in key order, and `last_locked` is the last pool in which the
    /// transaction has waited for rows.
    pub(crate) async fn pick_units(
        &mut self,
        session: &mut Session<'_>,
        wanted: &[Pick<'_>],
        last_locked: Option<&StockKey>,
    ) -> Result<()> {
        // Where skipping queues, it must keep to the lock order.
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
        for (key, Ledger { pool, .. }, _) in wanted {
            let shelf = self.shelves.entry((*key).clone()).or_insert_with(|| Shelf::new(*pool));
            shelf.units = picked.remove(&pool.group_id).unwrap_or_default();
        }
        Ok(())
    }

    /// Reservations that are known to exist. Those that others hold are noted as busy.
    pub(crate) async fn grab_reservations(&mut self, session: &mut Session<'_>, ids: &[&ReservationId]) -> Result<()> {
        let lock = session.for_update_if_free();
        let rows = select_free(session, ids, |session, ids| select_reservations(session, ids, "SELECT", lock)).await?;
        self.enter_reservations(rows)?;
        let missed = ids.iter().filter(|id| !self.entries.contains_key(id));
        self.busy.extend(missed.map(|id| Blocker::Reservation((*id).clone())));
        Ok(())
    }

    /// Whichever of these ledger rows are free.
    pub(crate) async fn try_ledger(&mut self, session: &mut Session<'_>, keys: &[&StockKey]) -> Result<()> {
        let rows = select_free(session, keys, |session, keys| select_ledger(session, keys, Wait::Never)).await?;
        self.enter_ledger(rows)
    }

    /// The same, noting the others as busy.
    pub(crate) async fn grab_ledger(&mut self, session: &mut Session<'_>, keys: &[&StockKey]) -> Result<()> {
        self.try_ledger(session, keys).await?;
        let missed = keys.iter().filter(|key| self.shelves.get(key).is_none_or(|shelf| shelf.ledger.is_none()));
        self.busy.extend(missed.map(|key| Blocker::Stock((*key).clone())));
        Ok(())
    }
}
