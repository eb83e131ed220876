//! Turns what was decided into statements. They touch only rows that are locked, or keys that those locks reserve.

use std::collections::BTreeMap;

use super::{Book, Entry, Ledger};
use crate::db::{Script, Session, Text};
use crate::names::StockId;
use crate::reservation::Record;
use crate::{ReservationId, Result, State};

impl Book {
    /// Writes the difference, and commits unless the transaction is the caller's.
    pub(crate) async fn commit(self, session: &mut Session<'_>) -> Result<()> {
        let writes = self.writes(session)?;
        session.write(writes).await?;
        session.commit().await?;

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

    pub(crate) fn writes(&self, session: &Session<'_>) -> Result<Script> {
        let mut script = self.write_units(session);
        script.append(self.write_ledger(session));
        script.append(self.write_reservations(session)?);
        script.append(self.write_lines(session));
        Ok(script)
    }

    fn write_units(&self, session: &Session<'_>) -> Script {
        let (table, shop) = (&session.tables().units, session.shop);
        let spent = self
            .shelves
            .values()
            .flat_map(|shelf| shelf.units[..shelf.spent].iter().map(|id| format!("({shop},{},{id})", shelf.stock_id)));
        let new = self
            .shelves
            .values()
            .flat_map(|shelf| shelf.new_units.clone().map(move |id| format!("({shop},{},{id})", shelf.stock_id)));
        let mut script = Script::delete(session, table, "shop_id, stock_id, id", spent);
        script.append(Script::insert(table, "shop_id, stock_id, id", new, ""));
        script
    }

    fn write_ledger(&self, session: &Session<'_>) -> Script {
        let (tables, shop, now) = (session.tables(), session.shop, self.now.micros);
        let changed = self.shelves.iter().filter_map(|(key, shelf)| {
            let Ledger { stock_id, on_hand, allotted, first_unit_id, next_unit_id, movement_count } =
                shelf.ledger.filter(|_| shelf.ledger != shelf.stored)?;
            let (item, location) = (Text(&key.item), Text(&key.location));
            Some(format!(
                "({shop},{item},{location},{stock_id},{on_hand},{allotted},{first_unit_id},{next_unit_id},\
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
        let movements = self.shelves.values().flat_map(|shelf| {
            shelf.movements.iter().map(move |new| {
                let (stock_id, cause, reference) = (shelf.stock_id, new.cause.word(), Text(&new.reference));
                format!("({shop},{stock_id},{},{now},'{cause}',{reference},{},{})", new.number, new.delta, new.on_hand)
            })
        });
        let columns = "shop_id, stock_id, number, at_us, cause, reference, delta, on_hand";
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
        for (id, Entry { stored, is_new, wanted }) in &self.entries {
            let stored = Some(stored).filter(|_| !is_new);
            if stored != wanted.as_ref() {
                old.extend(lines(id, stored));
                new.extend(lines(id, wanted.as_ref()));
            }
        }
        // In key order, as a late claim in a caller's transaction locks them.
        old.sort_unstable();
        new.sort_unstable();
        let old = old
            .into_iter()
            .map(|(stock_id, expires_at, id, _)| format!("({shop},{stock_id},{expires_at},{})", Text(id)));
        let new = new.into_iter().map(|(stock_id, expires_at, id, quantity)| {
            format!("({shop},{stock_id},{expires_at},{},{quantity})", Text(id))
        });
        let key = "shop_id, stock_id, expires_at_us, reservation_id";
        let mut script = Script::delete(session, table, key, old);
        script.append(Script::insert(table, &format!("{key}, quantity"), new, ""));
        script
    }
}

fn lines<'a>(
    id: &'a ReservationId,
    record: Option<&Record>,
) -> impl Iterator<Item = (StockId, u64, &'a ReservationId, u32)> {
    record.into_iter().flat_map(move |record| {
        record.allotted_lines().iter().map(move |line| (line.stock_id, record.expires_at.micros, id, line.quantity))
    })
}
