//! Finds the items that have sold out or come back, and reads their events.
//!
//! A checkout does nothing for this. A write that finds or leaves a ledger row with no spare unit sets `is_watched` with
//! its other columns, and a sweep compares the items of watched rows with what it last recorded. Before it clears the
//! flag it takes a unit back from the pool, if there is one, so that the last buyer must write the row again.

use std::collections::BTreeSet;

use super::cut::unflag_covered;
use super::sweep::{LOCK_WAIT, STOCK_PER_TRANSACTION, Swept};
use crate::model::keys::{ItemKey, StockKey};
use crate::store::events::{self as store, Rescan};
use crate::store::{Session, UnitOfWork, stock};
use crate::{Error, EventCursor, EventKind, EventPage, Invalid, Result, ShopId};

const RESCANNED_PER_TRANSACTION: usize = 2_000;

/// With nothing to do it takes two statements.
pub(super) async fn find_events(session: &mut Session<'_>, swept: &mut Swept) -> Result<()> {
    let mut last = None;
    loop {
        let rows = store::watched(session, last.as_ref(), STOCK_PER_TRANSACTION).await?;
        // Each claim of cut stock leaves its row watched.
        unflag_covered(session, rows.iter().filter(|(_, is_cut)| *is_cut).map(|(key, _)| key.clone()).collect())
            .await?;
        let mut watched: Vec<_> = rows.into_iter().map(|(key, _)| key).collect();
        report(session, watched.iter().map(StockKey::item_key).collect(), &watched, swept).await?;
        if watched.len() < STOCK_PER_TRANSACTION {
            break;
        }
        last = watched.pop();
    }
    for requests in store::rescans(session).await?.chunk_by(|a, b| a.shop == b.shop) {
        rescan(session, requests, swept).await?;
    }
    Ok(())
}

/// Looks at every item of one shop.
async fn rescan(session: &mut Session<'_>, requests: &[Rescan], swept: &mut Swept) -> Result<()> {
    let (shop, mut last) = (requests[0].shop, None);
    // Another sweeper may be about to record what it read before the request. This waits until it has.
    store::lock_counts(session, &[shop].into()).await?;
    loop {
        let (changed, end) = store::changed_items(session, shop, last.as_ref()).await?;
        for items in changed.chunks(RESCANNED_PER_TRANSACTION) {
            report(session, items.iter().cloned().collect(), &[], swept).await?;
        }
        last = end;
        if last.is_none() {
            return store::delete_rescans(session, requests).await;
        }
    }
}

/// Writes the events of these items in one transaction, and stops watching those of the rows that it can.
async fn report(
    session: &mut Session<'_>,
    items: BTreeSet<ItemKey>,
    watched: &[StockKey],
    swept: &mut Swept,
) -> Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    session.begin();
    let counts = store::lock_counts(session, &items.iter().map(|key| key.shop).collect()).await?;
    let mut work = UnitOfWork::new(&LOCK_WAIT);
    stop_watching(session, &mut work, watched).await?;

    // Whatever commits after this read finds its row unwatched and flags it, or finds it still watched.
    let (mut changed, now) = store::availability(session, &items).await?;
    changed.retain(|(_, found)| found.has_changed());
    let mut writes = store::record(session, &changed, counts, now);
    writes.append(work.writes(session).await?);
    session.write_and_commit(writes).await?;

    let events = || changed.iter().filter_map(|(_, found)| found.event());
    swept.events += events().count() as u64;
    session.stats().lock().sell_outs += events().filter(|kind| *kind == EventKind::SoldOut).count() as u64;
    Ok(())
}

/// A row stays watched if someone holds it, or holds the unit rows that it would take back.
async fn stop_watching(session: &mut Session<'_>, work: &mut UnitOfWork, watched: &[StockKey]) -> Result<()> {
    work.try_lock_ledger(session, &Vec::from_iter(watched)).await?;
    let locked: Vec<_> = work.ledgers().map(|(key, row)| (key.clone(), row)).collect();
    let at_risk: Vec<_> = locked.iter().map(|(_, row)| *row).filter(|row| row.may_run_out_unseen()).collect();
    let pools = stock::count_pools(session, &at_risk).await?;
    let with_units = locked.iter().filter(|(_, row)| pools.contains_key(&row.id.group_id));
    let picks: Vec<_> = with_units.map(|(key, row)| (key, *row, 1 - row.spare())).collect();
    work.pick_units(session, &picks, None).await?;

    for (key, row) in &locked {
        let stock = work.stock(key)?;
        let has_whole_pool = pools.get(&row.id.group_id).map_or(0, |pool| pool.units) == stock.units.len() as u64;
        stock.drop_units_for_spare(1)?;
        let ledger = stock.locked_ledger()?;
        ledger.is_reported = has_whole_pool || ledger.row.spare() > 0;
    }
    Ok(())
}

/// Without a cursor it starts at the oldest event that is kept.
pub(crate) async fn page(
    session: &mut Session<'_>,
    shop: ShopId,
    after: Option<EventCursor>,
    limit: usize,
) -> Result<EventPage> {
    let (mut events, count) = store::page(session, shop, after.map_or(0, |cursor| cursor.0), limit).await?;
    let first = events.first().map_or(count + 1, |event| event.cursor.0);
    match after {
        Some(EventCursor(last)) if last > count => {
            Err(Invalid(format!("the cursor {last} is past this shop's last event, {count}; is it another shop's?"))
                .into())
        }
        Some(EventCursor(last)) if first > last + 1 => Err(Error::CursorTooOld),
        _ => {
            // Pruning goes by the clock, so a clock that was set back can leave a gap. The next call reports it.
            events.truncate((first..).zip(&events).take_while(|(number, event)| event.cursor.0 == *number).count());
            Ok(EventPage { next: events.last().map_or(EventCursor(count), |event| event.cursor), events })
        }
    }
}
