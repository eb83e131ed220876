//! Locks that are taken without waiting, and so need not keep to the lock order.

use std::collections::BTreeMap;

use mysql_async::Row;

use super::lock::{Wait, select_ledger, select_reservations, unless_too_long};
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
        match unless_too_long(session.query(select(session, keys)).await, Wait::Never)? {
            Some(free) => rows.extend(free),
            None if keys.len() > 1 => pending.extend(keys.chunks(keys.len().div_ceil(2))),
            None => {}
        }
    }
    Ok(rows)
}

impl Book {
    /// Up to that many unit rows of each item, in one statement.
    pub(crate) async fn pick_units(
        &mut self,
        session: &mut Session<'_>,
        wanted: &[(&StockKey, Ledger, i64)],
    ) -> Result<()> {
        let (table, shop) = (&session.tables().units, session.shop);
        let picks = wanted.iter().map(|(_, Ledger { pool, first_unit_id, .. }, count)| {
            // A range runs on to the next pool's first row, and queueing for that would break the lock order.
            let from =
                if session.queues_for_skipped_rows() { String::new() } else { format!("AND id >= {first_unit_id}") };
            format!(
                "SELECT inventory_group_id, id FROM {table} WHERE shop_id = {shop} AND {pool} {from} \
                 ORDER BY id LIMIT {count} FOR UPDATE SKIP LOCKED"
            )
        });
        let script = Script::union(picks);
        let mut picked = BTreeMap::<GroupId, Vec<u64>>::new();
        for row in session.query(script).await? {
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
        let lock = Wait::Never.for_update(session);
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
