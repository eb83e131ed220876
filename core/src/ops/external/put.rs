//! Writes what an external store has decided into the reservation tables.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::to_record;
use crate::model::external::ExternalRecord;
use crate::model::keys::{ReservationKey, StockKey};
use crate::model::reservation::Record;
use crate::store::external::{control, mark_filed, unfiled_in_shops};
use crate::store::{LockWait, Script, Session, UnitOfWork, stock};
use crate::{Error, ReservationId, Result, ShopId, State};

/// While the transaction waits for one shop's row, it holds the rows of other shops.
const WAIT_AMONG_SHOPS: LockWait = LockWait::up_to(Duration::from_millis(250));

/// What reservations are to become, by shop. `None` deletes one.
pub type Puts = BTreeMap<ShopId, BTreeMap<ReservationId, Option<ExternalRecord>>>;

pub(crate) async fn put(session: &mut Session<'_>, puts: &Puts, epoch: u64) -> Result<bool> {
    let all = || puts.iter().flat_map(|(shop, records)| records.iter().map(move |(id, record)| (*shop, id, record)));
    let keys = all().flat_map(|(shop, _, record)| {
        let lines = record.iter().flat_map(|record| record.lines.iter().chain(&record.claimed));
        lines.map(move |line| StockKey::new(shop, &line.item, &line.location))
    });
    let ledger = stock::rows_at(session, &keys.collect()).await?;
    let mut records = BTreeMap::new();
    for (shop, id, record) in all() {
        let record = record.as_ref().map(|record| to_record(record, shop, |key| Some(ledger.get(key)?.id.group_id)));
        records.insert(ReservationKey::new(shop, id), record.transpose()?);
    }
    let writes = overwrite(session, records).await?;
    control::commit_in_epoch(session, writes, epoch).await
}

/// Files up to a page of these shops' claims, and returns how many.
pub(crate) async fn file_page_of_claims(session: &mut Session<'_>, shops: &[ShopId]) -> Result<usize> {
    let claims = unfiled_in_shops(session, shops).await?;
    let (count, marks) = (claims.len(), mark_filed(session, claims.keys()));
    if count > 0 {
        let mut writes =
            overwrite(session, claims.into_iter().map(|(key, record)| (key, Some(record))).collect()).await?;
        writes.append(marks);
        session.write_and_commit(writes).await?;
    }
    Ok(count)
}

/// Begins a transaction, locks what the records need, and returns the writes that store them.
async fn overwrite(session: &mut Session<'_>, records: BTreeMap<ReservationKey, Option<Record>>) -> Result<Script> {
    let shops: BTreeSet<_> = records.keys().map(|key| key.shop).collect();
    session.begin();
    let mut work = UnitOfWork::new(&if shops.len() > 1 { WAIT_AMONG_SHOPS } else { LockWait::default() });
    work.lock_reservations(session, records.keys().collect()).await?;
    let old: BTreeMap<_, _> = records.keys().filter_map(|key| Some((key.clone(), work.record(key)?.clone()))).collect();
    let new = records.iter().filter(|(key, _)| !old.contains_key(key) && work.busy_reservation(key).is_none());
    let new = new.filter_map(|(key, record)| Some((key.clone(), record.clone()?))).collect();
    work.queue_inserts(session, new).await?;
    let all = || old.values().chain(records.values().flatten());
    // A deduction may have left unit rows without stock.
    let deducted = all().flat_map(|record| &record.claimed).map(|line| &line.key);
    let keys = all().flat_map(Record::allotted_keys).chain(deducted).cloned().collect();
    work.lock_ledger(session, &keys).await?;
    work.confirm_inserts(session).await?;
    work.settle_all(session).await?;
    if work.has_busy_rows() {
        return Err(Error::Busy);
    }

    for (key, mut record) in records {
        let old = old.get(&key);
        match old {
            Some(old) if old.state == State::Claimed => continue,
            Some(old) => work.give_back(old.allotted_lines())?,
            // Somebody else has made it since the first look. The transaction runs again, and finds it.
            None if record.is_some() && !work.is_new(&key) => return Err(Error::Busy),
            None => {}
        }
        if let Some(record) = &mut record {
            work.take(record.allotted_lines())?;
            let has_ended = matches!(record.state, State::Released | State::Expired);
            record.ended_at = has_ended.then(|| old.and_then(|old| old.ended_at).unwrap_or(work.now));
        }
        work.set_record(&key, record);
    }
    drop_uncovered_units(session, &mut work).await?;
    work.writes(session).await
}

/// Restores the rule that a ledger row which allots more than it has keeps no unit rows.
async fn drop_uncovered_units(session: &mut Session<'_>, work: &mut UnitOfWork) -> Result<()> {
    let overdrawn = work.ledgers().filter(|(_, row)| row.may_have_units() && row.spare() < 0);
    let surplus: Vec<_> = overdrawn.map(|(key, row)| (key.clone(), -row.spare())).collect();
    work.lock_units(session, &surplus).await?;
    if work.has_busy_rows() {
        return Err(Error::Busy);
    }
    surplus.iter().try_for_each(|(key, _)| Ok(work.stock(key)?.drop_uncovered_units()?))
}
