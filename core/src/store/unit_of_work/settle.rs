//! Settlement: folding pending changes into locked ledger rows. It never waits for an open transaction.

use std::collections::{HashMap, HashSet};

use super::UnitOfWork;
use crate::model::keys::{GroupId, StockId, StockKey};
use crate::model::ledger::{Change, Pending};
use crate::store::db::Session;
use crate::store::rows::{PENDING_COLUMNS, key, parts_json, read_pending, values};
use crate::store::sql::{Script, Text};
use crate::{Result, Timestamp};

/// A row of `inventory_pending`, by the deadline of its line or else 0, and by its first change.
struct PendingKey<'a>(StockId, u64, &'a Change);

impl<'a> PendingKey<'a> {
    fn of(id: StockId, pending: &'a Pending) -> Option<Self> {
        Some(Self(id, pending.line_expires_at.map_or(0, |at| at.micros), pending.changes.first()?))
    }
}

key!(
    PendingKey<'_>,
    |PendingKey(id, line_expires_at, first)| ["shop_id" = id.shop.0, "inventory_group_id" = id.group_id.0],
    "line_expires_at_us, reference, at_us" = "{line_expires_at},{},{}",
    Text(&first.reference),
    first.at.micros
);

/// The row of `reserved_quantities` that a pending claim has left.
struct ClaimedLine<'a>(PendingKey<'a>);

key!(
    ClaimedLine<'_>,
    |ClaimedLine(PendingKey(id, expires_at, claim))| ["shop_id" = id.shop.0, "inventory_group_id" = id.group_id.0],
    "expires_at_us, reservation_id" = "{expires_at},{}",
    Text(&claim.reference)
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
        let mut rows = rows.into_iter().map(read_pending).collect::<Result<Vec<_>>>()?;
        rows.sort_by(|(_, a), (_, b)| history_order(a).cmp(&history_order(b)));
        for (group_id, pending) in rows {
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
        let settled = || self.settled().filter_map(|(id, pending)| PendingKey::of(id, pending));
        let mut script = Script::delete(session, table, settled());
        // A repair may have deleted a line already.
        let lines = settled().filter(|PendingKey(_, line_expires_at, _)| *line_expires_at > 0).map(ClaimedLine);
        script.append(Script::delete_any(session, &session.tables().quantities, lines));
        let mut rows = Vec::new();
        for (id, pending @ Pending { changes, freed, .. }) in &self.pending {
            let Some(key @ PendingKey(.., first)) = PendingKey::of(*id, pending) else { continue };
            let parts =
                if changes.len() > 1 { Text(&parts_json(changes, first.at)?).to_string() } else { "NULL".into() };
            let (cause, delta, movements) = (first.cause.word(), pending.delta(), pending.movements().count());
            rows.push(format!("({},'{cause}',{delta},{freed},{parts},{movements})", values(&key)));
        }
        script.append(Script::insert(table, &format!("shop_id, {PENDING_COLUMNS}, movements"), rows, ""));
        Ok(script)
    }
}

/// The order in which `history` numbers pending rows too.
fn history_order(pending: &Pending) -> Option<(Timestamp, &str)> {
    pending.changes.first().map(|first| (first.at, first.reference.as_str()))
}
