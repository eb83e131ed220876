//! An item's movements, newest first. It takes no locks, and works on a replica.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::db::{Script, Session, Text, columns, unreadable};
use crate::{Cause, HistoryEntry, Invalid, Item, Location, Movement, Result, Timestamp};

/// One location's movements, read a page at a time.
struct Cursor {
    location: Location,
    group_id: u64,
    /// The numbers below this one are still to be read.
    end: u64,
    page: usize,
    unmerged: VecDeque<Movement>,
}

/// Within a location the numbers give the true order, which the clock may not. So locations are merged, not sorted.
pub(crate) async fn history(
    session: &mut Session<'_>,
    item: &Item,
    location: Option<&Location>,
    before: Option<u64>,
    limit: usize,
) -> Result<Vec<HistoryEntry>> {
    let (ledger, shop) = (&session.tables().ledger, session.shop);
    let only = location.map_or_else(String::new, |location| format!("AND location = {}", Text(location)));
    let sql = format!(
        "SELECT location, inventory_group_id, movement_count FROM {ledger} \
         WHERE shop_id = {shop} AND item = {} {only} ORDER BY location",
        Text(item)
    );
    let rows = session.query(sql).await?;
    if before.is_some() && rows.len() > 1 {
        let cause = format!("{item:?} has several locations, and each numbers its own movements");
        return Err(Invalid(format!("{cause}; give a location with `before`")).into());
    }
    let page = limit.div_ceil(rows.len().max(1));
    let cursor = |row| {
        let (location, group_id, count): (String, u64, u64) = columns(row)?;
        let (location, end) = (location.parse().map_err(unreadable)?, count.saturating_add(1));
        Ok(Cursor { location, group_id, end: end.min(before.unwrap_or(end)), page, unmerged: VecDeque::new() })
    };
    let mut cursors = rows.into_iter().map(cursor).collect::<Result<Vec<_>>>()?;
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

async fn read_pages(session: &mut Session<'_>, cursors: &mut [Cursor]) -> Result<()> {
    let (table, shop) = (&session.tables().movements, session.shop);
    let wanted = |cursor: &Cursor| cursor.end.saturating_sub(cursor.page as u64)..cursor.end;
    let mut script = Script::default();
    for (index, cursor) in cursors.iter().enumerate() {
        let select = format!(
            "SELECT {index}, number, at_us, cause, on_hand, parts FROM {table} \
             WHERE shop_id = {shop} AND inventory_group_id = {}",
            cursor.group_id
        );
        // A row has the number of its last change, so the first row past the range may reach into it.
        let (start, end) = (wanted(cursor).start, cursor.end);
        script.append(format!("{select} AND number >= {end} ORDER BY number LIMIT 1"));
        script.append(format!("{select} AND number >= {start} AND number < {end} ORDER BY number DESC"));
    }
    for row in session.query(script).await? {
        let (index, last, at, cause, mut on_hand, parts): (usize, u64, u64, String, i64, Vec<u8>) = columns(row)?;
        let cursor = cursors.get_mut(index).ok_or_else(|| unreadable("a movement's location"))?;
        let cause = Cause::ALL.into_iter().find(|known| known.word() == cause).ok_or_else(|| unreadable("a cause"))?;
        let parts: Vec<(String, i64)> = serde_json::from_slice(&parts).map_err(unreadable)?;
        for (number, (reference, delta)) in (1..=last).rev().zip(parts.into_iter().rev()) {
            if wanted(cursor).contains(&number) {
                let at = Timestamp::from_micros(at);
                cursor.unmerged.push_back(Movement { number, at, cause, reference, delta, on_hand });
            }
            on_hand = on_hand.saturating_sub(delta);
        }
    }
    for cursor in cursors {
        cursor.end = wanted(cursor).start;
    }
    Ok(())
}
