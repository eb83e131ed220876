//! Stock events, and what a sweep keeps in order to find them.

use std::collections::{BTreeMap, BTreeSet};

use super::db::{Check, Session};
use super::read::{LevelColumns, sum_lines};
use super::rows::{key, values};
use super::sql::{Script, Text, after, columns, name, unreadable};
use super::tables::{Table, Tables};
use crate::model::events::Availability;
use crate::model::keys::{ItemKey, StockKey};
use crate::{EventCursor, EventKind, Item, Result, ShopId, StockEvent, Timestamp};

const EVENT_COLUMNS: &str = "number, at_us, kind, item, available";
const LEDGER_ROWS_PER_RESCAN: usize = 20_000;

/// A row of `inventory_rescans`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rescan {
    pub(crate) shop: ShopId,
    id: u64,
}

/// A row of `inventory_events`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EventKey(ShopId, u64);

key!(Rescan, |rescan| ["shop_id" = rescan.shop.0], "id" = "{}", rescan.id);
key!(EventKey, |EventKey(shop, number)| ["shop_id" = shop.0], "number" = "{number}");

/// The next ledger rows that are watched, each with whether it is flagged as cut.
pub(crate) async fn watched(
    session: &mut Session<'_>,
    last: Option<&StockKey>,
    limit: usize,
) -> Result<Vec<(StockKey, bool)>> {
    let later = |StockKey { shop, item, location }: &StockKey| {
        after(&[("shop_id", shop), ("item", &Text(item)), ("location", &Text(location))])
    };
    let sql = format!(
        "SELECT shop_id, item, location, is_cut FROM {} FORCE INDEX (watched) WHERE is_watched = 1 AND {} \
         ORDER BY shop_id, item, location LIMIT {limit}",
        session.tables().ledger,
        last.map_or_else(|| after(&[]), later)
    );
    let key = |row| {
        let (shop, item, location, is_cut): (u64, String, String, bool) = columns(row)?;
        Ok((StockKey { shop: ShopId(shop), item: name(&item)?, location: name(&location)? }, is_cut))
    };
    session.query(sql).await?.into_iter().map(key).collect()
}

/// Makes the next sweep look at every item of the shop.
pub(crate) fn request_rescan(session: &Session<'_>, shop: ShopId) -> Script {
    Script::insert(&session.tables().rescans, "shop_id, id", [format!("({shop},{})", rand::random::<u64>())], "")
}

/// By shop.
pub(crate) async fn rescans(session: &mut Session<'_>) -> Result<Vec<Rescan>> {
    let sql = format!("SELECT shop_id, id FROM {} ORDER BY shop_id, id", session.tables().rescans);
    let rescan = |row| columns(row).map(|(shop, id)| Rescan { shop: ShopId(shop), id });
    session.query(sql).await?.into_iter().map(rescan).collect()
}

pub(crate) async fn delete_rescans(session: &mut Session<'_>, done: &[Rescan]) -> Result<()> {
    session.write(Script::delete_any(session, &session.tables().rescans, done)).await
}

/// For the row of the table called `ledger`: its free units above the floor, whether its location sells, and whether its
/// item is recorded as sold out.
///
/// A lapsed hold counts until it is marked, since an extend may yet save it and would not write the ledger row.
fn availability_columns(tables: &Tables) -> [String; 3] {
    let LevelColumns { on_hand, sells, .. } = LevelColumns::new(tables, Table::to_string);
    let units = format!("GREATEST({on_hand} - floor - {}, 0)", sum_lines(tables, Table::to_string, "0"));
    let is_recorded = format!(
        "EXISTS (SELECT 1 FROM {} AS sold WHERE sold.shop_id = ledger.shop_id AND sold.item = ledger.item)",
        tables.sold_out
    );
    [units, sells, is_recorded]
}

/// Among the shop's next items: those whose record is out of date, and the last that was looked at unless none follows.
pub(crate) async fn changed_items(
    session: &mut Session<'_>,
    shop: ShopId,
    last: Option<&Item>,
) -> Result<(Vec<ItemKey>, Option<Item>)> {
    let [units, sells, is_recorded] = availability_columns(session.tables());
    let from = format!(
        "FROM {} AS ledger FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND item > {}",
        session.tables().ledger,
        Text(last.map_or("", Item::as_str))
    );
    let item = |row| name::<Item>(&columns::<String>(row)?);
    let end =
        session.query(format!("SELECT item {from} ORDER BY item LIMIT 1 OFFSET {LEDGER_ROWS_PER_RESCAN}")).await?.pop();
    let end = end.map(item).transpose()?;
    let sql = format!(
        "SELECT item FROM (SELECT shop_id, item, MAX({sells} AND (settled_on_hand - floor > allotted OR {units} > 0)) \
         AS is_available {from} {} GROUP BY shop_id, item) AS ledger WHERE is_available = {is_recorded}",
        end.as_ref().map_or_else(String::new, |end| format!("AND item <= {}", Text(end)))
    );
    let changed = session.query(sql).await?.into_iter().map(|row| Ok(ItemKey { shop, item: item(row)? }));
    Ok((changed.collect::<Result<_>>()?, end))
}

/// Keeps other sweepers from these shops' events until the transaction ends. Returns how many events each has had.
pub(crate) async fn lock_counts(session: &mut Session<'_>, shops: &BTreeSet<ShopId>) -> Result<BTreeMap<ShopId, u64>> {
    let (table, rows) = (&session.tables().event_counts, shops.iter().map(|shop| format!("({shop})")));
    let mut script = Script::insert(table, "shop_id", rows, " ON DUPLICATE KEY UPDATE events = events");
    let list = shops.iter().map(ShopId::to_string).collect::<Vec<_>>().join(",");
    script.append(format!("SELECT shop_id, events FROM {table} WHERE shop_id IN ({list})"));
    let count = |row| columns(row).map(|(shop, events)| (ShopId(shop), events));
    session.query(script).await?.into_iter().map(count).collect()
}

/// Each item as of one moment, and the database's clock.
pub(crate) async fn availability(
    session: &mut Session<'_>,
    items: &BTreeSet<ItemKey>,
) -> Result<(Vec<(ItemKey, Availability)>, Timestamp)> {
    let [units, sells, is_recorded] = availability_columns(session.tables());
    let head = format!(
        "SELECT shop_id, item, SUM({units} * {sells}), {is_recorded}, \
         MIN(movement_count = 1 AND allotted = 0 AND settled_on_hand <= floor) FROM {} AS ledger FORCE INDEX (PRIMARY)",
        session.tables().ledger
    );
    let (rows, now) = session.query_on_primary(Script::for_keys(&head, items, "GROUP BY shop_id, item")).await?;
    let read = |row| {
        let (shop, item, units, is_recorded_as_sold_out, never_had_stock): (u64, String, u64, bool, bool) =
            columns(row)?;
        let availability = Availability { units, is_recorded_as_sold_out, never_had_stock };
        Ok((ItemKey { shop: ShopId(shop), item: name(&item)? }, availability))
    };
    Ok((rows.into_iter().map(read).collect::<Result<_>>()?, now))
}

/// Records the items that have changed, and writes their events. `counts` are those of [`lock_counts`].
pub(crate) fn record(
    session: &Session<'_>,
    changed: &[(ItemKey, Availability)],
    mut counts: BTreeMap<ShopId, u64>,
    now: Timestamp,
) -> Script {
    let tables = session.tables();
    let mut events = Vec::new();
    for (ItemKey { shop, item }, found) in changed {
        if let (Some(kind), Some(count)) = (found.event(), counts.get_mut(shop)) {
            *count += 1;
            events.push(format!("({shop},{count},{},'{}',{},{})", now.micros, kind.word(), Text(item), found.units));
        }
    }
    let counts = counts.iter().filter(|_| !events.is_empty()).map(|(shop, count)| format!("({shop},{count})"));
    let tail = " ON DUPLICATE KEY UPDATE events = VALUES(events)";
    let mut script = Script::insert(&tables.event_counts, "shop_id, events", counts, tail);
    script.append(Script::insert(&tables.events, &format!("shop_id, {EVENT_COLUMNS}"), events, ""));
    let (gone, back): (Vec<_>, Vec<_>) = changed.iter().partition(|(_, found)| found.units == 0);
    let gone = gone.into_iter().map(|(key, _)| format!("({})", values(key)));
    script.append(Script::insert(&tables.sold_out, "shop_id, item", gone, ""));
    script.append(Script::delete(session, &tables.sold_out, back.into_iter().map(|(key, _)| key)));
    script
}

/// Deletes up to `limit` of the events from before `cutoff`, and says how many it found.
pub(crate) async fn prune(session: &mut Session<'_>, cutoff: Timestamp, limit: usize) -> Result<usize> {
    let table = &session.tables().events;
    let sql = format!(
        "SELECT shop_id, number FROM {table} FORCE INDEX (age) WHERE at_us <= {} ORDER BY at_us, shop_id, number LIMIT {limit}",
        cutoff.micros
    );
    let key = |row| columns(row).map(|(shop, number)| EventKey(ShopId(shop), number));
    let old = session.query(sql).await?.into_iter().map(key).collect::<Result<BTreeSet<_>>>()?;
    session.write(Script::delete_any(session, table, &old)).await.map(|()| old.len())
}

/// The shop's events after that number, and how many it has had, as of one moment.
pub(crate) async fn page(
    session: &mut Session<'_>,
    shop: ShopId,
    last: u64,
    limit: usize,
) -> Result<(Vec<StockEvent>, u64)> {
    let Tables { events, event_counts, .. } = session.tables();
    let sql = format!(
        "(SELECT {EVENT_COLUMNS} FROM {events} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND number > {last} \
         ORDER BY number LIMIT {limit}) UNION ALL SELECT events, 0, NULL, '', 0 FROM {event_counts} WHERE shop_id = {shop}"
    );
    let (mut events, mut count) = (Vec::new(), 0);
    for row in session.query_checked(sql.into(), Check::Read).await?.0 {
        let (number, at, kind, item, available): (u64, u64, Option<String>, String, u64) = columns(row)?;
        let Some(kind) = kind else {
            count = number;
            continue;
        };
        let kind = [EventKind::SoldOut, EventKind::BackInStock].into_iter().find(|known| known.word() == kind);
        let (kind, at) = (kind.ok_or_else(|| unreadable("an event's kind"))?, Timestamp::from_micros(at));
        events.push(StockEvent { cursor: EventCursor(number), kind, item: name(&item)?, at, available });
    }
    events.sort_unstable_by_key(|event| event.cursor);
    Ok((events, count))
}
