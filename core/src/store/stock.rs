//! Reads of ledger rows, pools and held lines, which several operations share.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::db::Session;
use super::rows::{LEDGER_COLUMNS, SALE_COLUMNS, in_group, in_pool, key, read_ledger, values};
use super::sql::{Key, NOW, Script, Text, after, columns, name, predicate};
use super::tables::{Table, Tables};
use crate::model::keys::{GroupId, ItemKey, ReservationKey, StockId, StockKey};
use crate::model::ledger::{Ledger, UnitPool};
use crate::model::reservation::Record;
use crate::{ReservationId, Result, ShopId};

const STOCK_PER_COUNT: usize = 100;

pub(super) const LINE_COLUMNS: &str = "shop_id, inventory_group_id, expires_at_us, reservation_id, quantity";

/// A row of `reserved_quantities`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LineRow<'a> {
    pub(super) shop: ShopId,
    pub(super) group_id: GroupId,
    pub(super) expires_at: u64,
    pub(super) id: &'a ReservationId,
    pub(super) quantity: u32,
}

key!(
    LineRow<'_>,
    |line| ["shop_id" = line.shop.0],
    "inventory_group_id, expires_at_us, reservation_id" = "{},{},{}",
    line.group_id,
    line.expires_at,
    Text(line.id)
);

impl<'a> LineRow<'a> {
    pub(super) fn all_of(key: &'a ReservationKey, record: &Record) -> impl Iterator<Item = Self> {
        let (shop, id, expires_at) = (key.shop, &key.id, record.expires_at.micros);
        let lines = record.allotted_lines().iter();
        lines.map(move |line| Self { shop, group_id: line.group_id, expires_at, id, quantity: line.quantity })
    }

    pub(super) fn values(&self) -> String {
        format!("({},{})", values(self), self.quantity)
    }
}

/// Relates a row of the table called `pending` to the `line` that its claim has left for settlement to delete.
pub(super) const LINE_OF_PENDING: &str = "pending.shop_id = line.shop_id \
    AND pending.inventory_group_id = line.inventory_group_id \
    AND pending.line_expires_at_us = line.expires_at_us AND pending.reference = line.reservation_id";

/// The condition that a row of the table called `line` is still held, and not left by a claim. MySQL might answer a
/// `NOT EXISTS` by reading the whole table.
pub(super) fn is_unclaimed(tables: &Tables, lock: &str) -> String {
    format!(
        "(SELECT 1 FROM {} AS pending FORCE INDEX (PRIMARY) WHERE {LINE_OF_PENDING} LIMIT 1 {lock}) IS NULL",
        tables.pending
    )
}

/// Ledger rows as they are stored, by their keys or by their items.
pub(super) fn select_ledger<K: Key>(
    session: &Session<'_>,
    keys: impl IntoIterator<Item = K>,
    select: &str,
    lock: &str,
) -> Script {
    let head = format!("{select} {LEDGER_COLUMNS} FROM {} FORCE INDEX (PRIMARY)", session.tables().ledger);
    Script::for_keys(&head, keys, lock)
}

/// The sum of an expression over the pending changes of the row of the table called `ledger`.
///
/// The table's statistics are often those of an empty one. By them MySQL would scan all of it for each ledger row.
pub(super) fn sum_pending(pending: &str, expression: &str) -> String {
    format!(
        "(SELECT COALESCE(SUM({expression}), 0) FROM {pending} AS pending FORCE INDEX (PRIMARY) \
         WHERE pending.shop_id = ledger.shop_id AND pending.inventory_group_id = ledger.inventory_group_id)"
    )
}

/// `SELECT … FROM` for ledger rows with their pending changes counted, as of one moment.
pub(super) fn from_exact_ledger(ledger: &Table, pending: &Table) -> String {
    let [on_hand, movements] = ["delta", "movements"].map(|column| sum_pending(&pending.to_string(), column));
    format!(
        "SELECT shop_id, item, location, inventory_group_id, settled_on_hand + {on_hand}, allotted, first_unit_id, \
         next_unit_id, movement_count + {movements}, is_cut, {SALE_COLUMNS} FROM {ledger} AS ledger FORCE INDEX (PRIMARY)"
    )
}

/// The condition for the ledger rows of a shop that come after this one.
pub(super) fn after_stock(shop: ShopId, last: Option<(&crate::Item, &crate::Location)>) -> String {
    let later = |(item, location)| after(&[("item", &Text(item)), ("location", &Text(location))]);
    format!("shop_id = {shop} AND {}", last.map_or_else(|| after(&[]), later))
}

/// Every location of these items, as committed.
pub(crate) async fn locations_of(session: &mut Session<'_>, items: &BTreeSet<ItemKey>) -> Result<BTreeSet<StockKey>> {
    Ok(rows_of(session, items).await?.into_keys().collect())
}

pub(crate) async fn rows_of(
    session: &mut Session<'_>,
    items: &BTreeSet<ItemKey>,
) -> Result<BTreeMap<StockKey, Ledger>> {
    let script = select_ledger(session, items, "SELECT", "");
    session.query(script).await?.into_iter().map(read_ledger).collect()
}

/// These ledger rows, as they are stored.
pub(crate) async fn rows_at(session: &mut Session<'_>, keys: &BTreeSet<StockKey>) -> Result<HashMap<StockKey, Ledger>> {
    session.query(select_ledger(session, keys, "SELECT", "")).await?.into_iter().map(read_ledger).collect()
}

/// These ledger rows, with their pending changes counted.
pub(crate) async fn exact_rows(session: &mut Session<'_>, keys: Vec<StockKey>) -> Result<HashMap<StockKey, Ledger>> {
    let head = from_exact_ledger(&session.tables().ledger, &session.tables().pending);
    session.query(Script::for_keys(&head, keys, "")).await?.into_iter().map(read_ledger).collect()
}

/// Counts without locks. Under the ledger's lock nobody adds units, so the counts can only fall.
pub(crate) async fn count_pools(session: &mut Session<'_>, ledgers: &[Ledger]) -> Result<HashMap<GroupId, UnitPool>> {
    let with_units = Vec::from_iter(ledgers);
    let mut script = Script::default();
    for chunk in with_units.chunks(STOCK_PER_COUNT) {
        script.append(format!("SELECT inventory_group_id, COUNT(*), MIN(id) {}", from_pools(session, chunk)));
    }
    let pool =
        |row| columns(row).map(|(group_id, units, lowest_id)| (GroupId(group_id), UnitPool { units, lowest_id }));
    session.query(script).await?.into_iter().map(pool).collect()
}

/// `FROM … GROUP BY` over the unit rows of these ledger rows.
pub(super) fn from_pools(session: &Session<'_>, ledgers: &[&Ledger]) -> String {
    let ranges = ledgers.iter().map(|row| format!("{} AND id >= {}", in_pool(row.id), row.first_unit_id));
    format!(
        "FROM {} WHERE {} GROUP BY shop_id, inventory_item_id, inventory_group_id",
        session.tables().units,
        ranges.collect::<Vec<_>>().join(" OR ")
    )
}

/// The units in live holds of each stock, and those that its pending claims have taken, as of one moment.
pub(crate) async fn held_and_claimed(
    session: &mut Session<'_>,
    ids: &[StockId],
) -> Result<HashMap<GroupId, (i64, i64)>> {
    let (quantities, pending) = (&session.tables().quantities, &session.tables().pending);
    let is_unclaimed = is_unclaimed(session.tables(), "");
    let mut script = Script::default();
    for stock in ids.chunks(STOCK_PER_COUNT).map(predicate) {
        script.append(format!(
            "SELECT inventory_group_id, SUM(quantity), 0 FROM {quantities} AS line FORCE INDEX (PRIMARY) \
             WHERE {stock} AND expires_at_us > {NOW} AND {is_unclaimed} GROUP BY shop_id, inventory_group_id \
             UNION ALL SELECT inventory_group_id, 0, SUM(freed - delta) FROM {pending} FORCE INDEX (PRIMARY) \
             WHERE {stock} GROUP BY shop_id, inventory_group_id"
        ));
    }
    let mut sums = HashMap::<_, (i64, i64)>::new();
    for row in session.query(script).await? {
        let (group_id, held, claimed): (u64, i64, i64) = columns(row)?;
        let sum = sums.entry(GroupId(group_id)).or_default();
        *sum = (sum.0 + held, sum.1 + claimed);
    }
    Ok(sums)
}

/// A line whose deadline has passed.
#[derive(Debug, Clone)]
pub(crate) struct LapsedLine {
    pub(crate) reservation: ReservationKey,
    pub(crate) quantity: u32,
    pub(super) group_id: GroupId,
    pub(super) expires_at: u64,
}

pub(super) fn read_line(row: mysql_async::Row) -> Result<LapsedLine> {
    let (shop, group_id, expires_at, id, quantity): (u64, u64, u64, String, u32) = columns(row)?;
    let reservation = ReservationKey { shop: ShopId(shop), id: name(&id)? };
    Ok(LapsedLine { reservation, quantity, group_id: GroupId(group_id), expires_at })
}

/// For each stock, up to that many lapsed lines, oldest first and after the one given.
pub(crate) async fn find_lapsed(
    session: &mut Session<'_>,
    wanted: &[(StockId, i64, Option<&LapsedLine>)],
) -> Result<HashMap<GroupId, Vec<LapsedLine>>> {
    let table = &session.tables().quantities;
    // A locked row belongs to a claim or an extend, which may be waiting for the caller, and may yet roll back.
    let lock = if session.is_callers() { "FOR UPDATE NOWAIT" } else { "" };
    let is_unclaimed = is_unclaimed(session.tables(), lock);
    let script = Script::union(wanted.iter().map(|(id, limit, last)| {
        let later = |last: &LapsedLine| {
            after(&[("expires_at_us", &last.expires_at), ("reservation_id", &Text(&last.reservation.id))])
        };
        format!(
            "SELECT {LINE_COLUMNS} FROM {table} AS line FORCE INDEX (PRIMARY) WHERE {} AND {} \
             AND expires_at_us <= {NOW} AND {is_unclaimed} ORDER BY expires_at_us, reservation_id LIMIT {limit} {lock}",
            in_group(*id),
            last.map_or_else(|| after(&[]), later)
        )
    }));
    let mut lapsed = HashMap::<_, Vec<_>>::new();
    for row in session.query(script).await? {
        let line = read_line(row)?;
        lapsed.entry(line.group_id).or_default().push(line);
    }
    Ok(lapsed)
}

pub(crate) async fn shops(session: &mut Session<'_>) -> Result<Vec<ShopId>> {
    // A shop whose ledger rows were deleted by hand must still be audited.
    let (ledger, movements) = (&session.tables().ledger, &session.tables().movements);
    let sql = format!(
        "SELECT shop_id FROM {ledger} GROUP BY shop_id UNION SELECT shop_id FROM {movements} GROUP BY shop_id ORDER BY 1"
    );
    session.query(sql).await?.into_iter().map(|row| columns(row).map(ShopId)).collect()
}
