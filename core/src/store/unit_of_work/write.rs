//! Turns what was decided into statements. They touch only rows that are locked, or keys that those locks reserve.

use std::collections::BTreeMap;

use super::{Entry, UnitOfWork};
use crate::model::keys::{StockId, StockKey};
use crate::model::ledger::LockedLedger;
use crate::store::db::Session;
use crate::store::rows::{
    COUNT_COLUMNS, LEDGER_COLUMNS, RECORD_COLUMNS, count_values, has_same_detail, key, micros_or_null, parts_json,
    record_values, sale_values, values,
};
use crate::store::sql::{Script, Text};
use crate::store::stock::{LINE_COLUMNS, LineRow};
use crate::{Result, State};

/// For fewer reservations, the extra round trip costs more than the shorter lock saves.
const FEWEST_TO_WRITE_AHEAD: usize = 4;
/// From this many lines of one stock and deadline, a list of their ids is cheaper than their long keys.
const FEWEST_TO_DELETE_APART: usize = 16;
const CHANGES_PER_MOVEMENT_ROW: usize = 1_000;

const UPDATE_COUNTS: &str = " ON DUPLICATE KEY UPDATE settled_on_hand = VALUES(settled_on_hand), \
    allotted = VALUES(allotted), first_unit_id = VALUES(first_unit_id), next_unit_id = VALUES(next_unit_id), \
    movement_count = VALUES(movement_count), is_cut = VALUES(is_cut)";
const UPDATE_SALE: &str = ", floor = VALUES(floor), claim_floor = VALUES(claim_floor), \
    is_removed = VALUES(is_removed), is_watched = VALUES(is_watched)";

struct UnitKey(StockId, u64);

key!(
    UnitKey,
    |UnitKey(pool, id)| [
        "shop_id" = pool.shop.0,
        "inventory_item_id" = pool.item_id.into(),
        "inventory_group_id" = pool.group_id.0
    ],
    "id" = "{id}"
);

/// A line among many of one stock and deadline.
struct LineInRun<'a>(&'a LineRow<'a>);

key!(
    LineInRun<'_>,
    |LineInRun(line)| [
        "shop_id" = line.shop.0,
        "inventory_group_id" = line.group_id.0,
        "expires_at_us" = line.expires_at
    ],
    "reservation_id" = "{}",
    Text(line.id)
);

impl UnitOfWork {
    /// Writes the difference, and commits unless the transaction is the caller's.
    pub(crate) async fn commit(mut self, session: &mut Session<'_>) -> Result<()> {
        let writes = self.writes(session).await?;
        session.write_and_commit(writes).await?;

        let has_expired = |entry: &&Entry| {
            entry.stored.state == State::Held && entry.wanted.as_ref().is_some_and(|new| new.state == State::Expired)
        };
        let mut stats = session.stats().lock();
        stats.expiries += self.entries.values().filter(has_expired).count() as u64;
        stats.refills += self.refills();
        stats.settled += self.settled_changes();
        Ok(())
    }

    pub(crate) fn refills(&self) -> u64 {
        self.locked_ledgers().filter(|(_, ledger)| !ledger.new_units.is_empty()).count() as u64
    }

    /// Writes new reservations' lines before the ledger is locked. Everyone who wants the same item waits for that
    /// lock, so it should cover little more than the commit.
    pub(crate) async fn write_ahead(&mut self, session: &mut Session<'_>) -> Result<()> {
        if self.entries.len() + self.inserting.len() >= FEWEST_TO_WRITE_AHEAD {
            self.confirm_inserts(session).await?;
            session.write(self.write_lines(session)).await?;
            self.entries.values_mut().for_each(|entry| entry.has_lines = true);
        }
        Ok(())
    }

    /// Undoes [`create_ledger`](Self::create_ledger) for a row that got no count, since the caller may yet commit.
    pub(crate) async fn delete_new_ledger(&self, session: &mut Session<'_>) -> Result<()> {
        let new = self.locked_ledgers().filter(|(_, ledger)| ledger.stored.movement_count == 0).map(|(key, _)| key);
        session.write(Script::delete(session, &session.tables().ledger, new)).await
    }

    pub(crate) async fn writes(&mut self, session: &mut Session<'_>) -> Result<Script> {
        self.update_guards(session).await?;
        self.stock.values_mut().filter_map(|stock| stock.ledger.as_mut()).for_each(LockedLedger::update_watch);
        let mut script = self.write_units(session);
        script.append(self.write_ledger(session)?);
        script.append(self.write_guards(session));
        script.append(self.write_pending(session)?);
        script.append(self.write_reservations(session)?);
        script.append(self.write_lines(session));
        let claimed: Vec<_> = self.claimed.iter().filter_map(|key| Some((key, self.record(key)?))).collect();
        script.append(session.hooks().after_claims(session.tables(), &claimed)?);
        Ok(script)
    }

    fn locked_ledgers(&self) -> impl Iterator<Item = (&StockKey, &LockedLedger)> {
        self.stock.iter().filter_map(|(key, stock)| Some((key, stock.ledger.as_ref()?)))
    }

    fn write_units(&self, session: &Session<'_>) -> Script {
        let table = &session.tables().units;
        let spent = self.stock.values().flat_map(|stock| stock.spent_units().iter().map(|id| UnitKey(stock.id, *id)));
        let new = self.locked_ledgers().flat_map(|(_, ledger)| {
            ledger.new_units.clone().map(|id| format!("({})", values(&UnitKey(ledger.row.id, id))))
        });
        let mut script = Script::delete(session, table, spent);
        script.append(Script::insert(table, "shop_id, inventory_item_id, inventory_group_id, id", new, ""));
        script
    }

    fn write_ledger(&self, session: &Session<'_>) -> Result<Script> {
        let changed = || self.locked_ledgers().filter(|(_, ledger)| ledger.row != ledger.stored);
        let table = &session.tables().ledger;
        // The rows exist. An upsert updates many of them to different values, and has no plan to go wrong. A checkout
        // usually gets the shorter one.
        let mut script = if changed().all(|(_, ledger)| ledger.row.sale == ledger.stored.sale) {
            let rows = changed().map(|(key, ledger)| format!("({})", count_values(key, &ledger.row)));
            Script::insert(table, COUNT_COLUMNS, rows, UPDATE_COUNTS)
        } else {
            let rows = changed()
                .map(|(key, ledger)| format!("({},{})", count_values(key, &ledger.row), sale_values(ledger.row.sale)));
            Script::insert(table, LEDGER_COLUMNS, rows, &[UPDATE_COUNTS, UPDATE_SALE].concat())
        };
        let mut rows = Vec::new();
        for (_, LockedLedger { row, movements, .. }) in self.locked_ledgers() {
            let mut number = row.movement_count - movements.len() as u64;
            let mut on_hand = row.on_hand - movements.iter().map(|change| change.delta).sum::<i64>();
            for changes in
                movements.chunk_by(|a, b| a.cause == b.cause).flat_map(|run| run.chunks(CHANGES_PER_MOVEMENT_ROW))
            {
                let (first, delta) = (&changes[0], changes.iter().map(|change| change.delta).sum::<i64>());
                (number, on_hand) = (number + changes.len() as u64, on_hand + delta);
                let (id, at, cause, parts) =
                    (values(&row.id), first.at.micros, first.cause.word(), parts_json(changes, first.at)?);
                rows.push(format!("({id},{number},{at},'{cause}',{delta},{on_hand},{})", Text(&parts)));
            }
        }
        let columns = "shop_id, inventory_group_id, number, at_us, cause, delta, on_hand, parts";
        script.append(Script::insert(&session.tables().movements, columns, rows, ""));
        Ok(script)
    }

    fn write_reservations(&self, session: &Session<'_>) -> Result<Script> {
        let tables = session.tables();
        let (mut deleted, mut rewritten, mut endings) = (Vec::new(), Vec::new(), Vec::new());
        let mut by_new_state = BTreeMap::<_, Vec<_>>::new();
        for (key, Entry { stored, wanted, .. }) in &self.entries {
            let Some(wanted) = wanted else {
                deleted.push(key);
                continue;
            };
            if wanted.expires_at != stored.expires_at || !has_same_detail(wanted, stored) {
                rewritten.push(record_values(key, wanted)?);
            } else if (wanted.state, wanted.ended_at) != (stored.state, stored.ended_at) {
                by_new_state.entry((wanted.state, wanted.ended_at)).or_default().push(key);
            }
            if let Some(at) = wanted.ended_at.filter(|_| wanted.ended_at != stored.ended_at) {
                endings.push(format!("({},{})", values(key), at.micros));
            }
        }

        let table = &tables.reservations;
        let mut script = Script::delete(session, table, deleted);
        for ((state, ended_at), keys) in by_new_state {
            let (state, ended_at) = (state.word(), micros_or_null(ended_at));
            let head = format!("UPDATE {table} FORCE INDEX (PRIMARY) SET state = '{state}', ended_at_us = {ended_at}");
            script.append(Script::for_keys(&head, keys, ""));
        }
        script.append(Script::insert(
            table,
            RECORD_COLUMNS,
            rewritten,
            " ON DUPLICATE KEY UPDATE state = VALUES(state), expires_at_us = VALUES(expires_at_us), \
             ended_at_us = VALUES(ended_at_us), detail = VALUES(detail)",
        ));
        let tail = " ON DUPLICATE KEY UPDATE ended_at_us = ended_at_us";
        script.append(Script::insert(&tables.endings, "shop_id, reservation_id, ended_at_us", endings, tail));
        Ok(script)
    }

    /// Keeps `reserved_quantities` equal to the lines of held reservations.
    fn write_lines(&self, session: &Session<'_>) -> Script {
        let table = &session.tables().quantities;
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (key, Entry { stored, has_lines, wanted, .. }) in &self.entries {
            let stored = Some(stored).filter(|_| *has_lines);
            if stored != wanted.as_ref() {
                old.extend(stored.into_iter().flat_map(|record| LineRow::all_of(key, record)));
                new.extend(wanted.iter().flat_map(|record| LineRow::all_of(key, record)));
            }
        }
        // In key order, so that neighbours share the pages that they touch.
        old.sort_unstable();
        new.sort_unstable();
        let runs = old.chunk_by(|a, b| (a.group_id, a.expires_at) == (b.group_id, b.expires_at));
        let (long, short): (Vec<_>, Vec<_>) = runs.partition(|run| run.len() >= FEWEST_TO_DELETE_APART);
        let mut script = Script::delete(session, table, long.into_iter().flatten().map(LineInRun));
        script.append(Script::delete(session, table, short.into_iter().flatten()));
        script.append(Script::insert(table, LINE_COLUMNS, new.iter().map(LineRow::values), ""));
        script
    }
}
