//! Settlement: folding pending changes into locked ledger rows. It never waits for an open transaction.

use std::collections::{HashMap, HashSet};

use super::UnitOfWork;
use crate::Result;
use crate::model::keys::{GroupId, StockId, StockKey};
use crate::model::ledger::{Change, Pending};
use crate::store::db::Session;
use crate::store::rows::{PENDING_COLUMNS, key, parts_json, read_pending, values};
use crate::store::sql::{Script, Text};

/// A row of `inventory_pending`, by its first change.
struct PendingKey<'a>(StockId, &'a Change);

key!(
    PendingKey<'_>,
    |PendingKey(id, first)| ["shop_id" = id.shop.0, "inventory_group_id" = id.group_id.0],
    "at_us, reference" = "{},{}",
    first.at.micros,
    Text(&first.reference)
);

impl UnitOfWork {
    /// Settles those of `keys` whose ledger rows are locked. A second call finds what has committed since the first.
    pub(crate) async fn settle(&mut self, session: &mut Session<'_>, keys: &[StockKey]) -> Result<()> {
        let mut wanted = HashMap::new();
        for key in keys {
            let Some(ledger) = self.stock.get_mut(key).and_then(|stock| stock.ledger.as_mut()) else { continue };
            ledger.is_settled = true;
            // Nothing can be pending for a row that this transaction has just created.
            if ledger.stored.movement_count > 0 {
                wanted.insert(ledger.row.id.group_id, (ledger.row.id, key));
            }
        }
        let mut ids: Vec<_> = wanted.values().map(|(id, _)| *id).collect();
        ids.sort_unstable();
        let head = format!("SELECT {PENDING_COLUMNS} FROM {} FORCE INDEX (PRIMARY)", session.tables().pending);
        // A caller's snapshot may be old. The rows that a locking read skips are those of open transactions.
        let lock = if session.is_callers() { "FOR UPDATE SKIP LOCKED" } else { "" };
        let rows = session.query(Script::for_keys(&head, ids, lock)).await?;

        let mut seen = HashSet::new();
        for (id, key) in wanted.values() {
            let settled = self.locked_ledger(key).into_iter().flat_map(|ledger| &ledger.settled);
            seen.extend(
                settled.filter_map(|pending| pending.changes.first()).map(|first| (id.group_id, first.clone())),
            );
        }
        for row in rows {
            let (group_id, pending) = read_pending(row)?;
            let is_new = |first: &Change| seen.is_empty() || !seen.contains(&(group_id, first.clone()));
            if let Some((_, key)) = wanted.get(&group_id).filter(|_| pending.changes.first().is_some_and(is_new)) {
                self.stock(key)?.locked_ledger()?.settle(pending);
            }
        }
        Ok(())
    }

    /// Settles every ledger row that is locked.
    pub(crate) async fn settle_all(&mut self, session: &mut Session<'_>) -> Result<()> {
        let keys: Vec<_> = self.ledgers().map(|(key, _)| key.clone()).collect();
        self.settle(session, &keys).await
    }

    /// How many claims and restocks it folds in.
    pub(crate) fn settled_changes(&self) -> u64 {
        self.settled().map(|(_, pending)| pending.changes.len() as u64).sum()
    }

    /// The units of the holds that its settled claims ended. Their rows stay in the table until the writes.
    pub(crate) fn settled_holds(&self) -> HashMap<GroupId, i64> {
        let mut units = HashMap::new();
        for (id, pending) in self.settled() {
            *units.entry(id.group_id).or_default() += pending.freed - pending.delta();
        }
        units
    }

    fn settled(&self) -> impl Iterator<Item = (StockId, &Pending)> {
        let ledgers = self.stock.values().filter_map(|stock| stock.ledger.as_ref());
        ledgers.flat_map(|ledger| ledger.settled.iter().map(|pending| (ledger.row.id, pending)))
    }

    pub(super) fn write_pending(&self, session: &Session<'_>) -> Result<Script> {
        let table = &session.tables().pending;
        let settled = self.settled().filter_map(|(id, pending)| Some(PendingKey(id, pending.changes.first()?)));
        let mut script = Script::delete(session, table, settled);
        let mut rows = Vec::new();
        for (id, pending @ Pending { changes, freed }) in &self.pending {
            let Some(first) = changes.first() else { continue };
            let parts =
                if changes.len() > 1 { Text(&parts_json(changes, first.at)?).to_string() } else { "NULL".into() };
            let (cause, delta, movements) = (first.cause.word(), pending.delta(), pending.movements().count());
            rows.push(format!("({},'{cause}',{delta},{freed},{parts},{movements})", values(&PendingKey(*id, first))));
        }
        script.append(Script::insert(table, &format!("shop_id, {PENDING_COLUMNS}, movements"), rows, ""));
        Ok(script)
    }
}
