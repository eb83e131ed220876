//! Gives back the stock of lapsed holds.
//!
//! A deadline that has passed frees nothing by itself: an extend or a claim may be in flight. The reservation is locked
//! and its deadline read again first.

use std::collections::{BTreeMap, HashMap};

use crate::model::keys::{ReservationKey, StockId};
use crate::model::reservation::Record;
use crate::store::stock::{LapsedLine, find_lapsed};
use crate::store::{Blocker, LockWait, Session, Tag, UnitOfWork};
use crate::{Result, State};

/// A crowd follows the first buyer who needs lapsed stock, so a few more are expired than that buyer needs.
const FEWEST: i64 = 100;
pub(super) const PER_TRANSACTION: i64 = 1_000;

/// Expires the oldest lapsed holds on each stock, until that many units are free. It reads each hold once.
///
/// Returns the stock on which none could be expired, with a row that is in the way.
pub(super) async fn free_up(
    session: &mut Session<'_>,
    units: &BTreeMap<StockId, i64>,
    lock_wait: &LockWait,
) -> Result<HashMap<StockId, Blocker>> {
    session.retag(Tag::Expire);
    let mut unfinished: Vec<(StockId, i64, Option<LapsedLine>)> =
        units.iter().map(|(id, units)| (*id, *units, None)).collect();
    let mut blocked = HashMap::new();
    while !unfinished.is_empty() {
        let share = (PER_TRANSACTION / unfinished.len() as i64).max(1);
        let limit = |missing: i64| missing.max(FEWEST).min(share);
        let wanted: Vec<_> =
            unfinished.iter().map(|(id, missing, last)| (*id, limit(*missing), last.as_ref())).collect();
        let mut lapsed = find_lapsed(session, &wanted).await?;
        let Expiry { busy, .. } =
            expire(session, lapsed.values().flatten().map(|line| &line.reservation).collect(), lock_wait).await?;
        unfinished.retain_mut(|(id, missing, last)| {
            let mut lines = lapsed.remove(&id.group_id).unwrap_or_default();
            let may_have_more = lines.len() as i64 == limit(*missing);
            for line in &lines {
                match busy.get(&line.reservation) {
                    Some(blocker) if *missing == units[id] => {
                        blocked.entry(*id).or_insert_with(|| blocker.clone());
                    }
                    Some(_) => {}
                    None => {
                        *missing -= i64::from(line.quantity);
                        blocked.remove(id);
                    }
                }
            }
            *last = lines.pop();
            *missing > 0 && may_have_more
        });
    }
    Ok(blocked)
}

#[derive(Debug, Default)]
pub(super) struct Expiry {
    pub(super) expired: u64,
    busy: HashMap<ReservationKey, Blocker>,
}

/// Marks those of the reservations that are still past their deadline, in one transaction.
pub(super) async fn expire(
    session: &mut Session<'_>,
    keys: Vec<&ReservationKey>,
    lock_wait: &LockWait,
) -> Result<Expiry> {
    let mut expiry = Expiry::default();
    if keys.is_empty() {
        return Ok(expiry);
    }
    session.begin();
    let mut work = UnitOfWork::new(lock_wait);
    work.lock_reservations(session, keys.clone()).await?;
    let lapsed = work.records().filter(|record| record.is_lapsed(work.now));
    let stock = lapsed.flat_map(Record::allotted_keys).cloned().collect();
    work.lock_ledger(session, &stock).await?;

    for key in keys {
        if let Some(blocker) = work.busy_hold(key) {
            expiry.busy.insert(key.clone(), blocker);
        } else if work.record(key).is_some_and(|record| record.is_lapsed(work.now)) {
            work.end(key, State::Expired)?;
            expiry.expired += 1;
        }
    }
    work.commit(session).await?;
    Ok(expiry)
}
