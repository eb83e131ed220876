//! Writes what another store has decided into the reservation tables.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{UNFILED_PER_PAGE, unfiled_claims};
use super::{Hold, control, read};
use crate::book::{Book, Patience};
use crate::db::{Script, Session, Text, columns};
use crate::reservation::{Placed, Record};
use crate::{Error, ReservationId, Result, State};

pub(super) async fn put(
    session: &mut Session<'_>,
    holds: &[(ReservationId, Option<Hold>)],
    epoch: u64,
) -> Result<bool> {
    let lines = holds.iter().flat_map(|(_, hold)| hold).flat_map(|hold| &hold.lines);
    let items: BTreeSet<_> = lines.map(|line| &line.item).collect();
    let ledger: BTreeMap<_, _> = read::ledger_rows(session, items).await?.into_iter().collect();
    let mut records = BTreeMap::new();
    for (id, hold) in holds {
        let record = hold.as_ref().map(|hold| hold.to_record(|key| Some(ledger.get(key)?.pool.group_id)));
        records.insert(id.clone(), record.transpose()?);
    }
    session.begin();
    let mut script = overwrite(session, records).await?.writes(session)?;
    // Last, so that the kill switch never waits for a transaction that waits for a reservation table.
    script.append(control::lock_epoch(session));
    let is_current = session.query(script).await?.pop().map(columns).transpose()? == Some(epoch);
    if is_current { session.commit().await } else { session.rollback().await }.map(|()| is_current)
}

/// Returns how many were filed, and whether there may be more.
pub(super) async fn file_some_claims(session: &mut Session<'_>) -> Result<(usize, bool)> {
    let claims = unfiled_claims(session, None).await?;
    let count = claims.len();
    if count > 0 {
        let (table, shop) = (&session.tables().claims, session.shop);
        let head = format!("UPDATE {table} FORCE INDEX (PRIMARY) SET is_filed = TRUE WHERE shop_id = {shop} AND id IN");
        let mark = Script::for_keys(&head, claims.iter().map(|(id, _)| Text(id)), "");
        session.begin();
        let book = overwrite(session, claims.into_iter().map(|(id, record)| (id, Some(record))).collect()).await?;
        session.write(mark).await?;
        book.commit(session).await?;
    }
    Ok((count, count == UNFILED_PER_PAGE))
}

async fn overwrite(session: &mut Session<'_>, records: BTreeMap<ReservationId, Option<Record>>) -> Result<Book> {
    let mut book = Book::new(&Patience::default());
    book.lock_reservations(session, records.keys().collect()).await?;
    let old: BTreeMap<_, _> = book.records().map(|(id, record)| (id.clone(), record.clone())).collect();
    let new = records.iter().filter(|(id, _)| !old.contains_key(*id));
    let new = new.filter_map(|(id, record)| Some((id.clone(), record.clone()?))).collect();
    book.insert_reservations(session, new).await?;
    let all = || old.values().chain(records.values().flatten());
    // A deduction may have left unit rows without stock.
    let deducted = all().flat_map(Record::claimed_lines).map(|line| &line.key);
    let keys = all().flat_map(Record::allotted_keys).chain(deducted).cloned().collect();
    book.lock_ledger(session, &keys).await?;

    for (id, mut record) in records {
        match old.get(&id) {
            Some(old) if old.state == State::Claimed => continue,
            Some(old) => book.give_back(old.allotted_lines())?,
            // Somebody else has made it since the first look. The transaction runs again, and finds it.
            None if record.is_some() && !book.is_new(&id) => return Err(Error::Busy),
            None => {}
        }
        if let Some(record) = &mut record {
            book.take(record.allotted_lines())?;
            let has_ended = matches!(record.state, State::Released | State::Expired);
            record.ended_at = has_ended.then(|| old.get(&id).and_then(|old| old.ended_at).unwrap_or(book.now));
        }
        book.set_record(&id, record);
    }
    drop_uncovered_units(session, &mut book).await?;
    Ok(book)
}

/// Restores the rule that a ledger row which allots more than it has keeps no unit rows.
async fn drop_uncovered_units(session: &mut Session<'_>, book: &mut Book) -> Result<()> {
    let ledgers = book.shelves.iter().filter_map(|(key, shelf)| Some((key.clone(), shelf.ledger?)));
    let overdrawn: Vec<_> = ledgers.filter(|(_, ledger)| ledger.may_have_units() && ledger.spare() < 0).collect();
    let surplus: Vec<_> = overdrawn.iter().map(|(key, ledger)| (key.clone(), -ledger.spare())).collect();
    book.lock_units(session, &surplus).await?;
    for (key, ledger) in overdrawn {
        let quantity = (book.takeable(&key) - ledger.spare()) as u32;
        // Taking spends the locked unit rows, and giving back lowers the allotment.
        let units = [Placed { key, group_id: ledger.pool.group_id, quantity }];
        book.take(&units)?;
        book.give_back(&units)?;
    }
    Ok(())
}
