//! Gives back the stock of lapsed holds.
//!
//! A deadline that has passed frees nothing by itself: an extend or a claim may be in flight. The reservation is locked
//! and its deadline read again first.

use std::collections::{BTreeMap, HashMap};

use crate::book::{Blocker, Book, Patience};
use crate::db::{NOW, Script, Session, Tag, columns, unreadable};
use crate::names::GroupId;
use crate::{ReservationId, Result, State};

/// A crowd follows the first buyer who needs lapsed stock, so a few more are expired than that buyer needs.
const FEWEST: i64 = 100;
pub(super) const MOST: i64 = 1_000;

/// Expires the oldest lapsed holds on each stock, for about that many units.
///
/// Returns the stock on which none could be expired, with a row that is in the way.
pub(super) async fn free_up(
    session: &mut Session<'_>,
    units: &BTreeMap<GroupId, i64>,
    patience: &Patience,
) -> Result<HashMap<GroupId, Blocker>> {
    let mut blocked = HashMap::new();
    if units.is_empty() {
        return Ok(blocked);
    }
    session.retag(Tag::Expire);
    let share = (MOST / units.len() as i64).max(1);
    let limits = units.iter().map(|(group_id, units)| (*group_id, (*units).max(FEWEST).min(share)));
    let lapsed = find_lapsed(session, limits.collect()).await?;
    let Expiry { busy, .. } = expire(session, lapsed.values().flatten().collect(), patience).await?;
    for (group_id, ids) in lapsed {
        if ids.iter().all(|id| busy.contains_key(id)) {
            blocked.extend(ids.first().map(|id| (group_id, busy[id].clone())));
        }
    }
    Ok(blocked)
}

/// Up to that many lapsed holds on each stock, oldest first.
pub(super) async fn find_lapsed(
    session: &mut Session<'_>,
    limits: BTreeMap<GroupId, i64>,
) -> Result<BTreeMap<GroupId, Vec<ReservationId>>> {
    let (table, shop) = (&session.tables().quantities, session.shop);
    // A locked line belongs to a claim or an extend that began before the deadline, and may be waiting for the caller.
    let lock = if session.is_callers() { session.for_update_if_free() } else { "" };
    let script = Script::union(limits.iter().map(|(group_id, limit)| {
        format!(
            "SELECT inventory_group_id, reservation_id FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} \
             AND inventory_group_id = {group_id} AND expires_at_us <= {NOW} ORDER BY expires_at_us LIMIT {limit} {lock}"
        )
    }));
    let mut lapsed = BTreeMap::<_, Vec<_>>::new();
    for row in session.query(script).await? {
        let (group_id, id): (u64, String) = columns(row)?;
        lapsed.entry(GroupId(group_id)).or_default().push(id.parse().map_err(unreadable)?);
    }
    Ok(lapsed)
}

#[derive(Debug, Default)]
pub(super) struct Expiry {
    pub(super) expired: u64,
    busy: HashMap<ReservationId, Blocker>,
}

/// Marks those of `ids` that are still past their deadline, in one transaction.
pub(super) async fn expire(session: &mut Session<'_>, ids: Vec<&ReservationId>, patience: &Patience) -> Result<Expiry> {
    session.begin();
    let mut book = Book::new(patience);
    book.lock_reservations(session, ids.clone()).await?;
    let lapsed = book.records().filter(|(_, record)| record.is_lapsed(book.now));
    let keys = lapsed.flat_map(|(_, record)| record.allotted_keys()).cloned().collect();
    book.lock_ledger(session, &keys).await?;

    let mut expiry = Expiry::default();
    for id in ids {
        if let Some(blocker) = book.busy_hold(id) {
            expiry.busy.insert(id.clone(), blocker);
        } else if book.record(id).is_some_and(|record| record.is_lapsed(book.now)) {
            book.end(id, State::Expired)?;
            expiry.expired += 1;
        }
    }
    book.commit(session).await?;
    Ok(expiry)
}
