//! Turns what was decided into statements. They touch only rows that are locked, or keys that those locks reserve.

use std::collections::BTreeMap;

use super::{Book, Entry, Ledger, UNIT_KEY};
use crate::db::{Script, Session, Text};
use crate::names::{GroupId, PoolId};
use crate::reservation::Record;
use crate::{ReservationId, Result, State};

/// For fewer reservations, the extra round trip costs more than the shorter lock saves.
const FEWEST_TO_WRITE_AHEAD: usize = 4;
/// From this many lines of one stock and deadline, a statement of their own is cheaper than their long keys.
const FEWEST_TO_DELETE_APART: usize = 16;

impl Book {
    /// Writes the difference, and commits unless the transaction is the caller's.
    pub(crate) async fn commit(self, session: &mut Session<'_>) -> Result<()> {
        session.write_and_commit(self.writes(session)?).await?;

        let has_expired = |entry: &&Entry| {
            entry.stored.state == State::Held && entry.wanted.as_ref().is_some_and(|new| new.state == State::Expired)
        };
        let mut stats = session.stats().lock();
        stats.expiries += self.entries.values().filter(has_expired).count() as u64;
        stats.refills += self.refills();
        Ok(())
    }

    pub(crate) fn refills(&self) -> u64 {
        self.shelves.values().filter(|shelf| !shelf.new_units.is_empty()).count() as u64
    }

    /// Writes new reservations' lines, and `to_claim` as claimed, before the ledger is locked. Everyone who wants the
    /// same item waits for that lock, so it should cover little more than the commit.
    ///
    /// The book still shows the records as they were. Whatever is decided otherwise is written back at the end.
    pub(crate) async fn write_ahead(&mut self, session: &mut Session<'_>, to_claim: &[&ReservationId]) -> Result<()> {
        if self.entries.len() < FEWEST_TO_WRITE_AHEAD {
            return Ok(());
        }
        self.set_states(to_claim, State::Claimed);
        let mut script = self.write_reservations(session)?;
        script.append(self.write_lines(session));
        session.write(script).await?;
        for entry in self.entries.values_mut() {
            entry.stored.state = entry.wanted.as_ref().map_or(entry.stored.state, |wanted| wanted.state);
            entry.has_lines = true;
        }
        self.set_states(to_claim, State::Held);
        Ok(())
    }

    fn set_states(&mut self, ids: &[&ReservationId], state: State) {
        for id in ids {
            if let Some(record) = self.entries.get_mut(id).and_then(|entry| entry.wanted.as_mut()) {
                record.state = state;
            }
        }
    }

    pub(crate) fn writes(&self, session: &Session<'_>) -> Result<Script> {
        let mut script = self.write_units(session);
        script.append(self.write_ledger(session));
        script.append(self.write_reservations(session)?);
        script.append(self.write_lines(session));
        script.append(crate::outside::shared_claims(session, self)?);
        Ok(script)
    }

    fn write_units(&self, session: &Session<'_>) -> Script {
        let (table, shop) = (&session.tables().units, session.shop);
        let key = |PoolId { item_id, group_id }, id| format!("({shop},{item_id},{group_id},{id})");
        let shelves = || self.shelves.values();
        let spent = shelves().flat_map(|shelf| shelf.units[..shelf.spent].iter().map(|id| key(shelf.pool, *id)));
        let new = shelves().flat_map(|shelf| shelf.new_units.clone().map(|id| key(shelf.pool, id)));
        let mut script = Script::delete(session, table, UNIT_KEY, spent);
        script.append(Script::insert(table, UNIT_KEY, new, ""));
        script
    }

    fn write_ledger(&self, session: &Session<'_>) -> Script {
        let (tables, shop, now) = (session.tables(), session.shop, self.now.micros);
        let changed = self.shelves.iter().filter_map(|(key, shelf)| {
            let Ledger { pool, on_hand, allotted, first_unit_id, next_unit_id, movement_count } =
                shelf.ledger.filter(|_| shelf.ledger != shelf.stored)?;
            let (item, location, group_id) = (Text(&key.item), Text(&key.location), pool.group_id);
            Some(format!(
                "({shop},{item},{location},{group_id},{on_hand},{allotted},{first_unit_id},{next_unit_id},\
                 {movement_count})"
            ))
        });
        // The rows exist. An upsert updates many of them to different values, and has no plan to go wrong.
        let mut script = Script::insert(
            &tables.ledger,
            &format!("shop_id, {}", Ledger::COLUMNS),
            changed,
            " ON DUPLICATE KEY UPDATE on_hand = VALUES(on_hand), allotted = VALUES(allotted), \
             first_unit_id = VALUES(first_unit_id), next_unit_id = VALUES(next_unit_id), \
             movement_count = VALUES(movement_count)",
        );
        let movements = self.shelves.values().filter_map(|shelf| {
            let (Ledger { pool, movement_count, on_hand, .. }, (cause, parts)) =
                shelf.ledger.zip(shelf.moved.as_ref())?;
            let (cause, delta) = (cause.word(), parts.iter().map(|(_, delta)| delta).sum::<i64>());
            let (group_id, parts) = (pool.group_id, serde_json::json!(parts).to_string());
            Some(format!("({shop},{group_id},{movement_count},{now},'{cause}',{delta},{on_hand},{})", Text(&parts)))
        });
        let columns = "shop_id, inventory_group_id, number, at_us, cause, delta, on_hand, parts";
        script.append(Script::insert(&tables.movements, columns, movements, ""));
        script
    }

    fn write_reservations(&self, session: &Session<'_>) -> Result<Script> {
        let (tables, shop) = (session.tables(), session.shop);
        let (mut deleted, mut rewritten, mut endings) = (Vec::new(), Vec::new(), Vec::new());
        let mut by_new_state = BTreeMap::<_, Vec<_>>::new();
        for (id, Entry { stored, wanted, .. }) in &self.entries {
            let Some(wanted) = wanted else {
                deleted.push(format!("({shop},{})", Text(id)));
                continue;
            };
            if (&wanted.detail, wanted.expires_at) != (&stored.detail, stored.expires_at) {
                rewritten.push(wanted.to_values(shop, id)?);
            } else if wanted != stored {
                by_new_state.entry((wanted.state, wanted.ended_at)).or_default().push(Text(id));
            }
            if let Some(at) = wanted.ended_at.filter(|_| wanted.ended_at != stored.ended_at) {
                endings.push(format!("({shop},{},{})", at.micros, Text(id)));
            }
        }

        let table = &tables.reservations;
        let mut script = Script::delete(session, table, "shop_id, id", deleted);
        for ((state, ended_at), ids) in by_new_state {
            let ended_at = ended_at.map_or_else(|| "NULL".to_owned(), |at| at.micros.to_string());
            let head = format!(
                "UPDATE {table} FORCE INDEX (PRIMARY) SET state = '{}', ended_at_us = {ended_at} \
                 WHERE shop_id = {shop} AND id IN",
                state.word()
            );
            script.append(Script::for_keys(&head, ids, ""));
        }
        script.append(Script::insert(
            table,
            &format!("shop_id, {}", Record::COLUMNS),
            rewritten,
            " ON DUPLICATE KEY UPDATE state = VALUES(state), expires_at_us = VALUES(expires_at_us), \
             ended_at_us = VALUES(ended_at_us), detail = VALUES(detail)",
        ));
        let tail = " ON DUPLICATE KEY UPDATE ended_at_us = ended_at_us";
        script.append(Script::insert(&tables.endings, "shop_id, ended_at_us, reservation_id", endings, tail));
        Ok(script)
    }

    /// Keeps `reserved_quantities` equal to the lines of held reservations.
    fn write_lines(&self, session: &Session<'_>) -> Script {
        let (table, shop) = (&session.tables().quantities, session.shop);
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (id, Entry { stored, has_lines, wanted, .. }) in &self.entries {
            let stored = Some(stored).filter(|_| *has_lines);
            if stored != wanted.as_ref() {
                old.extend(lines(id, stored));
                new.extend(lines(id, wanted.as_ref()));
            }
        }
        // In key order, so that neighbours share the pages that they touch.
        old.sort_unstable();
        new.sort_unstable();
        let new = new.into_iter().map(|(group_id, expires_at, id, quantity)| {
            format!("({shop},{group_id},{expires_at},{},{quantity})", Text(id))
        });
        let mut script = delete_lines(session, &old);
        let columns = "shop_id, inventory_group_id, expires_at_us, reservation_id, quantity";
        script.append(Script::insert(table, columns, new, ""));
        script
    }
}

/// A row of `reserved_quantities`: its stock, deadline, reservation and quantity.
type LineRow<'a> = (GroupId, u64, &'a ReservationId, u32);

/// `lines` are in key order.
fn delete_lines(session: &Session<'_>, lines: &[LineRow<'_>]) -> Script {
    let (table, shop) = (&session.tables().quantities, session.shop);
    let (mut script, mut scattered) = (Script::default(), Vec::<&LineRow<'_>>::new());
    for run in lines.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        match run {
            [(group_id, expires_at, ..), ..] if run.len() >= FEWEST_TO_DELETE_APART => {
                let prefix =
                    format!("shop_id = {shop} AND inventory_group_id = {group_id} AND expires_at_us = {expires_at}");
                let ids = run.iter().map(|(_, _, id, _)| format!("({})", Text(id)));
                script.append(Script::delete_within(session, table, &prefix, "reservation_id", ids));
            }
            _ => scattered.extend(run),
        }
    }
    let keys =
        scattered.iter().map(|&&(group_id, expires_at, id, _)| format!("({group_id},{expires_at},{})", Text(id)));
    let key = "inventory_group_id, expires_at_us, reservation_id";
    script.append(Script::delete_within(session, table, &format!("shop_id = {shop}"), key, keys));
    script
}

fn lines<'a>(id: &'a ReservationId, record: Option<&Record>) -> impl Iterator<Item = LineRow<'a>> {
    record.into_iter().flat_map(move |record| {
        record.allotted_lines().iter().map(move |line| (line.group_id, record.expires_at.micros, id, line.quantity))
    })
}
