//! Reads movements, settled and pending. It takes no locks, and works on a replica.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use super::db::Session;
use super::rows::{LEDGER_COLUMNS, PENDING_COLUMNS, in_group, key, read_ledger, read_parts, read_pending};
use super::sql::{Script, Text, columns, unreadable};
use crate::model::keys::{GroupId, ItemKey, StockId, StockKey};
use crate::model::ledger::{Change, Ledger, LockedLedger};
use crate::{Cause, HistoryEntry, Location, Movement, Note, Result, ShopId};

/// An item's ledger rows by location, as of one moment, each with its pending changes folded in as settlement would.
pub(crate) async fn ledgers(
    session: &mut Session<'_>,
    item: &ItemKey,
    location: Option<&Location>,
) -> Result<Vec<(StockKey, LockedLedger)>> {
    let (ledger, pending) = (&session.tables().ledger, &session.tables().pending);
    let only = location.map_or_else(String::new, |location| format!("AND location = {}", Text(location)));
    let stock = format!("shop_id = {} AND item = {} {only}", item.shop, Text(&item.item));
    session.begin_snapshot().await?;
    let mut rows = session
        .query_each(vec![
            format!("SELECT {LEDGER_COLUMNS} FROM {ledger} WHERE {stock} ORDER BY location").into(),
            format!(
                "SELECT {PENDING_COLUMNS} FROM {ledger} STRAIGHT_JOIN {pending} FORCE INDEX (PRIMARY) \
                 USING (shop_id, inventory_group_id) WHERE {stock} ORDER BY inventory_group_id, at_us, reference"
            )
            .into(),
        ])
        .await?;
    session.commit().await?;
    let changes = rows.pop().into_iter().flatten().map(read_pending).collect::<Result<Vec<_>>>()?;
    let fold = |(key, row): (StockKey, Ledger)| {
        let mut ledger = LockedLedger::new(row);
        let own = changes[changes.partition_point(|(group_id, _)| *group_id < row.id.group_id)..].iter();
        own.take_while(|(group_id, _)| *group_id == row.id.group_id)
            .for_each(|(_, pending)| ledger.settle(pending.clone()));
        (key, ledger)
    };
    rows.into_iter().flatten().map(|row| read_ledger(row).map(fold)).collect()
}

/// The on-hand stock before and after the latest import of each stock that has had one. Imports are never pending.
pub(crate) async fn latest_imports(
    session: &mut Session<'_>,
    ids: Vec<StockId>,
) -> Result<HashMap<GroupId, (i64, i64)>> {
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let table = &session.tables().movements;
    let script = Script::union(ids.into_iter().map(|id| {
        format!(
            "SELECT inventory_group_id, on_hand - delta, on_hand FROM {table} WHERE {} AND cause = 'import' \
             ORDER BY number DESC LIMIT 1",
            in_group(id)
        )
    }));
    let import = |row| columns(row).map(|(group_id, from, to)| (GroupId(group_id), (from, to)));
    session.query(script).await?.into_iter().map(import).collect()
}

/// Whether this server would take a settlement.
pub(crate) async fn is_writable(session: &mut Session<'_>) -> Result<bool> {
    let sql = "SELECT CONCAT(@@global.read_only, @@global.innodb_read_only)".to_owned();
    let flags = session.query(sql).await?.pop().map(columns::<String>).transpose()?;
    Ok(flags.is_some_and(|flags| flags.replace("OFF", "0") == "00"))
}

/// Numbers `changes`, newest first, from the number and the on-hand stock after the last.
pub(crate) fn numbered(changes: Vec<Change>, last: u64, mut on_hand: i64) -> impl Iterator<Item = Movement> {
    (1..=last).rev().zip(changes.into_iter().rev()).map(move |(number, Change { at, cause, reference, delta })| {
        let movement = Movement { number, at, cause, reference, delta, on_hand, note: Note::default() };
        on_hand = on_hand.saturating_sub(delta);
        movement
    })
}

/// The settled movements with these numbers, newest first, for each stock.
pub(crate) async fn movements(
    session: &mut Session<'_>,
    wanted: &[(StockId, Range<u64>)],
) -> Result<Vec<VecDeque<Movement>>> {
    let table = &session.tables().movements;
    let scripts = wanted.iter().map(|(id, Range { start, end })| {
        let select = format!("SELECT number, at_us, cause, on_hand, parts FROM {table} WHERE {}", in_group(*id));
        // A row has the number of its last change, so the first row past the range may reach into it.
        let mut script = Script::from(format!("{select} AND number >= {end} ORDER BY number LIMIT 1"));
        script.append(format!("{select} AND number >= {start} AND number < {end} ORDER BY number DESC"));
        script
    });
    let mut pages = Vec::new();
    for (rows, (_, numbers)) in session.query_each(scripts.collect()).await?.into_iter().zip(wanted) {
        let mut page = VecDeque::new();
        for row in rows {
            let (last, at, cause, on_hand, parts): (u64, u64, String, i64, Vec<u8>) = columns(row)?;
            let all = numbered(read_parts(&parts, &cause, at)?, last, on_hand);
            page.extend(all.filter(|movement| numbers.contains(&movement.number)));
        }
        pages.push(page);
    }
    Ok(pages)
}

/// A row of `inventory_changes`, `reservations` or `inventory_claims`.
struct RequestKey<'a>(ShopId, &'a str);

key!(RequestKey<'_>, |RequestKey(shop, id)| ["shop_id" = shop.0], "id" = "{}", Text(*id));

/// Gives each entry the note of its request. Receipts and claimed reservations are never pruned.
pub(crate) async fn add_notes(session: &mut Session<'_>, shop: ShopId, entries: &mut [HistoryEntry]) -> Result<()> {
    let movements = || entries.iter().map(|entry| &entry.movement).filter(|movement| movement.cause != Cause::Repair);
    let keys = |are_claims: bool| {
        let ids = movements().filter(|movement| (movement.cause == Cause::Claim) == are_claims);
        BTreeSet::from_iter(ids.map(|movement| movement.reference.as_str())).into_iter().map(|id| RequestKey(shop, id))
    };
    let tables = session.tables();
    let head = format!("SELECT FALSE, id, note FROM {} FORCE INDEX (PRIMARY)", tables.changes);
    let mut script = Script::for_keys(&head, keys(false), "AND note IS NOT NULL");
    // While another store decides, its claims are only in the second table.
    for table in [&tables.reservations, &tables.claims] {
        let reference = "JSON_EXTRACT(CONVERT(detail USING utf8mb4), '$.reference')";
        let head = format!("SELECT TRUE, id, CAST({reference} AS BINARY) AS note FROM {table} FORCE INDEX (PRIMARY)");
        script.append(Script::for_keys(&head, keys(true), "HAVING note IS NOT NULL"));
    }
    let mut notes = HashMap::new();
    for row in session.query(script).await? {
        let (is_claim, id, json): (bool, String, Vec<u8>) = columns(row)?;
        let note = if is_claim {
            serde_json::from_slice(&json).map(|reservation_reference| Note { reservation_reference, ..Note::default() })
        } else {
            serde_json::from_slice(&json)
        };
        notes.insert((is_claim, id), note.map_err(unreadable)?);
    }
    for HistoryEntry { movement, .. } in entries.iter_mut().filter(|entry| entry.movement.cause != Cause::Repair) {
        let key = (movement.cause == Cause::Claim, movement.reference.clone());
        movement.note = notes.get(&key).cloned().unwrap_or_default();
    }
    Ok(())
}
