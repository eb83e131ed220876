//! A page of reservations. It walks an index and checks each entry against its reservation, so it takes no lock.

use super::history::movements;
use crate::model::keys::{ItemKey, ReservationKey};
use crate::store::{Session, listing, stock};
use crate::{Cause, ListCursor, ReservationFilter, ReservationId, ReservationPage, Result, ShopId, State, limits};

/// Entries that one page looks at. If few of them match, the page is short and the caller goes on from its cursor.
const MOST_EXAMINED: usize = limits::PAGE_ROWS;

/// A place in the index, and the reservation that it names, if any.
type Entry = (ListCursor, Option<ReservationKey>);

pub(crate) async fn list(
    session: &mut Session<'_>,
    shop: ShopId,
    filter: &ReservationFilter,
    after: Option<&ListCursor>,
    limit: usize,
) -> Result<ReservationPage> {
    let (mut reservations, mut last) = (Vec::new(), after.cloned().unwrap_or_default());
    // One more than the page shows whether another follows.
    let (mut examined, mut wanted) = (0, limit + 1);
    loop {
        let entries = next_entries(session, shop, filter, &last, wanted).await?;
        let (records, now) = listing::records(session, entries.iter().flat_map(|(_, key)| key).collect()).await?;
        for (position, key) in &entries {
            let found = key.as_ref().and_then(|key| records.get_key_value(key));
            if let Some((key, record)) = found.filter(|(_, record)| filter.lists(record, position, now)) {
                if reservations.len() == limit {
                    return Ok(ReservationPage { reservations, next: Some(last) });
                }
                reservations.push(record.to_reservation(&key.id, now));
            }
            last = position.clone();
        }
        examined += entries.len();
        if entries.len() < wanted || examined >= MOST_EXAMINED {
            return Ok(ReservationPage { reservations, next: (entries.len() == wanted).then_some(last) });
        }
        wanted = (2 * wanted).min(MOST_EXAMINED - examined);
    }
}

/// Exactly `limit` entries, unless the index ends.
async fn next_entries(
    session: &mut Session<'_>,
    shop: ShopId,
    filter @ ReservationFilter { state, item }: &ReservationFilter,
    last: &ListCursor,
    limit: usize,
) -> Result<Vec<Entry>> {
    let item = item.as_ref().map(|item| ItemKey::new(shop, item));
    let mut positions = match (state, &item) {
        (State::Claimed, Some(item)) => return claims_of(session, item, last, limit).await,
        (State::Claimed, None) => listing::by_id(session, shop, last, limit).await?,
        (State::Released | State::Expired, _) => listing::by_ending(session, shop, filter, last, limit).await?,
        (State::Held, _) => Vec::new(),
    };
    if matches!(state, State::Held | State::Expired) {
        let stock: Option<Vec<_>> = match item {
            Some(item) => Some(stock::rows_of(session, &[item].into()).await?.values().map(|row| row.id).collect()),
            None => None,
        };
        positions
            .extend(listing::by_deadline(session, shop, stock.as_deref(), *state == State::Held, last, limit).await?);
    }
    positions.sort_unstable_by(|(a, a_matches), (b, b_matches)| a.cmp(b).then(b_matches.cmp(a_matches)));
    positions.dedup_by(|(a, _), (b, _)| a == b);
    let entry = |(position, may_match): listing::Position| {
        let key = may_match.then(|| reservation(shop, &position.name)).flatten();
        (position, key)
    };
    Ok(positions.into_iter().take(limit).map(entry).collect())
}

/// An item's claims are found in its history, one location after another.
async fn claims_of(session: &mut Session<'_>, item: &ItemKey, last: &ListCursor, limit: usize) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for key in stock::locations_of(session, &[item.clone()].into()).await? {
        let name = key.location.as_str();
        if name < last.name.as_str() || entries.len() == limit {
            continue;
        }
        let before = (name == last.name).then_some(last.number);
        for found in movements(session, item, Some(&key.location), before, limit - entries.len()).await? {
            let claimed =
                reservation(item.shop, &found.movement.reference).filter(|_| found.movement.cause == Cause::Claim);
            entries.push((ListCursor { number: found.movement.number, name: name.to_owned() }, claimed));
        }
    }
    Ok(entries)
}

fn reservation(shop: ShopId, id: &str) -> Option<ReservationKey> {
    Some(ReservationKey { shop, id: ReservationId::new(id).ok()? })
}
