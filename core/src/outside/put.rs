//! Writes what another store has decided into the reservation tables. One transaction may span shops.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::UNFILED_PER_PAGE;
use super::{PerShop, Puts, control, read};
use crate::book::{Book, Ledger};
use crate::db::{Script, Session, Text, columns, unreadable};
use crate::reservation::{Placed, Record};
use crate::{ReservationId, Result, ShopId, State};

type Records = BTreeMap<ShopId, BTreeMap<ReservationId, Option<Record>>>;

pub(super) async fn put(session: &mut Session<'_>, puts: &Puts, epoch: u64) -> Result<bool> {
    let mut selects = PerShop::default();
    for (shop, holds) in puts {
        let lines = holds.values().flatten().flat_map(|hold| &hold.lines);
        let items: BTreeSet<_> = lines.map(|line| &line.item).collect();
        selects.add(session, *shop, |session| read::select_items(session, items));
    }
    let mut records = Records::new();
    for ((shop, holds), rows) in puts.iter().zip(selects.query(session).await?.0) {
        let ledger = rows.into_iter().map(Ledger::from_row).collect::<Result<BTreeMap<_, _>>>()?;
        for (id, hold) in holds {
            let record = hold.as_ref().map(|hold| hold.to_record(|key| Some(ledger.get(key)?.pool.group_id)));
            records.entry(*shop).or_default().insert(id.clone(), record.transpose()?);
        }
    }
    session.begin();
    let mut script = overwrite(session, records).await?;
    // Last, so that the kill switch never waits for a transaction that waits for a reservation table.
    script.append(control::lock_epoch(session));
    let is_current = session.query(script).await?.pop().map(columns).transpose()? == Some(epoch);
    if is_current { session.commit().await } else { session.rollback().await }.map(|()| is_current)
}

pub(super) async fn shops_with_unfiled_claims(session: &mut Session<'_>) -> Result<Vec<ShopId>> {
    // In this form the server reads one index entry for each shop.
    let table = &session.tables().claims;
    let sql = format!("SELECT shop_id FROM {table} FORCE INDEX (unfiled) GROUP BY shop_id HAVING MIN(is_filed) = 0");
    session.query(sql).await?.into_iter().map(|row| columns(row).map(ShopId)).collect()
}

/// Files up to a page of these shops' claims, and returns how many.
pub(super) async fn file_page_of_claims(session: &mut Session<'_>, shops: &[ShopId]) -> Result<usize> {
    let table = &session.tables().claims;
    let head = format!("SELECT shop_id, id FROM {table} FORCE INDEX (unfiled) WHERE is_filed = FALSE AND shop_id IN");
    let rows = session.query(Script::for_keys(&head, shops, &format!("LIMIT {UNFILED_PER_PAGE}"))).await?;
    let (count, mut unfiled) = (rows.len(), BTreeMap::<_, Vec<ReservationId>>::new());
    for row in rows {
        let (shop, id): (u64, String) = columns(row)?;
        unfiled.entry(ShopId(shop)).or_default().push(id.parse().map_err(unreadable)?);
    }
    if count == 0 {
        return Ok(0);
    }
    let (mut selects, mut marks) = (PerShop::default(), Script::default());
    for (shop, ids) in &unfiled {
        selects.add(session, *shop, |session| read::select_claims(session, ids.iter()));
        let head = format!("UPDATE {table} FORCE INDEX (PRIMARY) SET is_filed = TRUE WHERE shop_id = {shop} AND id IN");
        marks.append(Script::for_keys(&head, ids.iter().map(Text), ""));
    }
    let mut records = Records::new();
    for (shop, rows) in unfiled.keys().zip(selects.query(session).await?.0) {
        let claims = rows.into_iter().map(|row| Record::from_row(row).map(|(id, record)| (id, Some(record))));
        records.insert(*shop, claims.collect::<Result<_>>()?);
    }
    session.begin();
    let mut script = overwrite(session, records).await?;
    script.append(marks);
    session.write_and_commit(script).await.map(|()| count)
}

/// Locks what the records need, and returns the writes that store them.
async fn overwrite(session: &mut Session<'_>, records: Records) -> Result<Script> {
    let mut books = Book::lock_in_shops(session, &records).await?;
    let keys_of = |shop, book: &Book| {
        let all = || book.records().map(|(_, record)| record).chain(records[&shop].values().flatten());
        // A deduction may have left unit rows without stock.
        let deducted = all().flat_map(Record::claimed_lines).map(|line| &line.key);
        all().flat_map(Record::allotted_keys).chain(deducted).cloned().collect()
    };
    Book::lock_ledger_in_shops(session, &mut books, keys_of).await?;

    let mut script = Script::default();
    for ((shop, mut book), records) in books.into_iter().zip(records.into_values()) {
        for (id, record) in records {
            overwrite_one(&mut book, &id, record)?;
        }
        session.shop = shop;
        drop_uncovered_units(session, &mut book).await?;
        script.append(book.writes(session)?);
    }
    Ok(script)
}

fn overwrite_one(book: &mut Book, id: &ReservationId, mut record: Option<Record>) -> Result<()> {
    let old = book.record(id).filter(|_| !book.is_new(id)).cloned();
    match &old {
        Some(old) if old.state == State::Claimed => return Ok(()),
        Some(old) => book.give_back(old.allotted_lines())?,
        None => {}
    }
    if let Some(record) = &mut record {
        book.take(record.allotted_lines())?;
        let has_ended = matches!(record.state, State::Released | State::Expired);
        record.ended_at = has_ended.then(|| old.and_then(|old| old.ended_at).unwrap_or(book.now));
    }
    book.set_record(id, record);
    Ok(())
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
