//! An item's movements, newest first. It waits for no lock, and works on a replica.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::model::keys::{ItemKey, StockId, StockKey};
use crate::model::ledger::LockedLedger;
use crate::store::{LockWait, Session, UnitOfWork, history as store};
use crate::{Error, HistoryEntry, Invalid, Location, Movement, Result};

/// One location's movements, read a page at a time.
struct Cursor {
    location: Location,
    id: StockId,
    /// The numbers below this one are still to be read.
    end: u64,
    page: usize,
    unmerged: VecDeque<Movement>,
}

impl Cursor {
    /// Starts with the pending changes, which follow the settled ones.
    fn new(key: StockKey, LockedLedger { stored, row, movements, .. }: LockedLedger, before: u64, page: usize) -> Self {
        let unmerged =
            store::numbered(movements, row.movement_count, row.on_hand).filter(|movement| movement.number < before);
        let end = stored.movement_count.saturating_add(1).min(before);
        Self { location: key.location, id: row.id, end, page, unmerged: unmerged.collect() }
    }
}

pub(crate) async fn history(
    session: &mut Session<'_>,
    item: &ItemKey,
    location: Option<&Location>,
    before: Option<u64>,
    limit: usize,
) -> Result<Vec<HistoryEntry>> {
    let mut entries = movements(session, item, location, before, limit).await?;
    store::add_notes(session, item.shop, &mut entries).await.map(|()| entries)
}

/// The history without its notes.
///
/// Within a location the numbers give the true order, which the clock may not. So locations are merged, not sorted.
pub(super) async fn movements(
    session: &mut Session<'_>,
    item: &ItemKey,
    location: Option<&Location>,
    before: Option<u64>,
    limit: usize,
) -> Result<Vec<HistoryEntry>> {
    let mut ledgers = store::ledgers(session, item, location).await?;
    if before.is_some() && ledgers.len() > 1 {
        let cause = format!("{:?} has several locations, and each numbers its own movements", item.item);
        return Err(Invalid(format!("{cause}; give a location with `before`")).into());
    }
    let unsettled: Vec<_> =
        ledgers.iter().filter(|(_, ledger)| !ledger.settled.is_empty()).map(|(key, _)| key).collect();
    if !unsettled.is_empty() && try_to_settle(session, &unsettled).await? {
        ledgers = store::ledgers(session, item, location).await?;
    }
    let page = limit.div_ceil(ledgers.len().max(1));
    let cursor = |(key, ledger)| Cursor::new(key, ledger, before.unwrap_or(u64::MAX), page);
    let mut cursors: Vec<_> = ledgers.into_iter().map(cursor).collect();
    read_pages(session, &mut cursors).await?;

    let head = |index, cursor: &Cursor| Some((cursor.unmerged.front()?.at, Reverse(index)));
    let mut heads: BinaryHeap<_> =
        cursors.iter().enumerate().filter_map(|(index, cursor)| head(index, cursor)).collect();
    let mut entries = Vec::new();
    while let Some((_, Reverse(index))) = heads.pop() {
        let cursor = &mut cursors[index];
        let location = cursor.location.clone();
        entries.extend(cursor.unmerged.pop_front().map(|movement| HistoryEntry { location, movement }));
        if entries.len() == limit {
            break;
        }
        if cursor.unmerged.is_empty() && cursor.end > 1 {
            cursor.page = (cursor.page * 2).min(limit - entries.len());
            read_pages(session, std::slice::from_mut(cursor)).await?;
        }
        heads.extend(head(index, cursor));
    }
    Ok(entries)
}

/// An order that is still open could commit with an earlier time, and so take a number that a pending change was shown
/// with. Settling makes the numbers final. A replica or an account that may only read shows them as they are.
async fn try_to_settle(session: &mut Session<'_>, keys: &[&StockKey]) -> Result<bool> {
    if !store::is_writable(session).await? {
        return Ok(false);
    }
    session.begin_on_ledger();
    let mut work = UnitOfWork::new(&LockWait::default());
    let settled = async {
        work.try_lock_ledger(session, keys).await?;
        work.settle_all(session).await?;
        work.commit(session).await
    };
    match settled.await {
        Err(Error::Database { .. }) => session.rollback().await.map(|()| false),
        result => result.map(|()| true),
    }
}

async fn read_pages(session: &mut Session<'_>, cursors: &mut [Cursor]) -> Result<()> {
    let wanted: Vec<_> =
        cursors.iter().map(|cursor| (cursor.id, cursor.end.saturating_sub(cursor.page as u64)..cursor.end)).collect();
    let pages = store::movements(session, &wanted).await?;
    for ((cursor, page), (_, numbers)) in cursors.iter_mut().zip(pages).zip(wanted) {
        cursor.unmerged.extend(page);
        cursor.end = numbers.start;
    }
    Ok(())
}
