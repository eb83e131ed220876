//! The reads of an audit, and the writes of a repair that bypass the unit of work.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mysql_async::Row;
use mysql_async::prelude::FromValue;

use super::db::Session;
use super::external::unfiled_claims;
use super::read::select_reservations;
use super::rows::{LEDGER_COLUMNS, in_group, in_pool, read_ledger, read_record};
use super::sql::{Script, Text, after, columns, name, unreadable};
use super::stock::{LINE_COLUMNS, LineRow, after_stock, is_unclaimed};
use crate::model::audit::{LineOfStock, Sums, UnitRows};
use crate::model::keys::{GroupId, ReservationKey, StockId, StockKey};
use crate::model::ledger::Ledger;
use crate::model::reservation::Record;
use crate::{ReservationId, Result, ShopId, Timestamp};

const PAGE_ROWS: usize = 5_000;
const RESERVATION_PAGE_ROWS: usize = 1_000;
/// A reservation may have a thousand lines, so their pages are limited in bytes too.
const RESERVATION_PAGE_BYTES: usize = 2 << 20;

/// Reads a page at a time. `after_row` makes the condition for the rows after a page's last, and `select` uses it.
async fn each_row(
    session: &mut Session<'_>,
    select: impl Fn(&str) -> String,
    mut visit: impl FnMut(Row) -> Result<()>,
    after_row: impl Fn(&Row) -> Result<String>,
) -> Result<()> {
    let mut later = Some(after(&[]));
    while let Some(condition) = later {
        let rows = session.query(format!("{} LIMIT {PAGE_ROWS}", select(&condition))).await?;
        later = rows.get(PAGE_ROWS - 1).map(&after_row).transpose()?;
        rows.into_iter().try_for_each(&mut visit)?;
    }
    Ok(())
}

fn column<T: FromValue>(row: &Row, index: usize) -> Result<T> {
    row.get_opt(index).and_then(|value| value.ok()).ok_or_else(|| unreadable("a column has another type"))
}

pub(crate) async fn unit_rows(session: &mut Session<'_>, shop: ShopId) -> Result<BTreeMap<StockId, UnitRows>> {
    let (table, ids) = (&session.tables().units, "inventory_item_id, inventory_group_id");
    let select = |later: &str| {
        format!(
            "SELECT {ids}, COUNT(*), MIN(id), MAX(id) FROM {table} FORCE INDEX (PRIMARY) \
             WHERE shop_id = {shop} AND {later} GROUP BY {ids} ORDER BY {ids}"
        )
    };
    let mut pools = BTreeMap::new();
    let add = |row| {
        let (item_id, group_id, count, lowest_id, highest_id) = columns(row)?;
        pools.insert(StockId { shop, item_id, group_id: GroupId(group_id) }, UnitRows { count, lowest_id, highest_id });
        Ok(())
    };
    let after_row = |row: &Row| {
        Ok(after(&[("inventory_item_id", &column::<u32>(row, 0)?), ("inventory_group_id", &column::<u64>(row, 1)?)]))
    };
    each_row(session, select, add, after_row).await.map(|()| pools)
}

/// What the movements, the pending changes and an external store's claims add up to for each ledger row.
pub(crate) async fn sums(session: &mut Session<'_>, shop: ShopId) -> Result<HashMap<GroupId, Sums>> {
    let (movements, pending) = (&session.tables().movements, &session.tables().pending);
    let (deducted, transferred) = ("-SUM(IF(cause = 'claim', delta, 0))", "SUM(IF(cause = 'transfer', delta, 0))");
    let mut all = HashMap::<_, Sums>::new();
    for (table, figures) in [
        (movements, format!("SUM(delta), {deducted}, 0, 0, 0, {transferred}")),
        (pending, format!("0, {deducted}, COUNT(*), SUM(delta), SUM(freed - delta), 0")),
    ] {
        let select = |later: &str| {
            format!(
                "SELECT inventory_group_id, {figures} FROM {table} FORCE INDEX (PRIMARY) \
                 WHERE shop_id = {shop} AND {later} GROUP BY inventory_group_id ORDER BY inventory_group_id"
            )
        };
        let add = |row| {
            let (group_id, moved, deducted, rows, delta, ended, transferred): (u64, i64, i64, i64, i64, i64, i64) =
                columns(row)?;
            let sums = all.entry(GroupId(group_id)).or_default();
            (sums.moved, sums.deducted) = (sums.moved + moved, sums.deducted + deducted);
            (sums.pending_rows, sums.pending_delta) = (sums.pending_rows + rows, sums.pending_delta + delta);
            (sums.pending_holds, sums.transferred) = (sums.pending_holds + ended, sums.transferred + transferred);
            Ok(())
        };
        each_row(session, select, add, |row| Ok(after(&[("inventory_group_id", &column::<u64>(row, 0)?)]))).await?;
    }
    let mut page = unfiled_claims(session, shop, None).await?;
    while let Some((last, _)) = page.last() {
        for line in page.iter().flat_map(|(_, record)| &record.claimed) {
            let sums = all.entry(line.group_id).or_default();
            sums.claimed += i64::from(line.quantity);
            sums.unfiled += i64::from(line.quantity);
        }
        page = unfiled_claims(session, shop, Some(&last.id)).await?;
    }
    Ok(all)
}

/// Visits the rows of `reserved_quantities` that no pending claim has left, sorted.
pub(crate) async fn each_held_line(
    session: &mut Session<'_>,
    shop: ShopId,
    mut visit: impl FnMut(ReservationId, LineOfStock),
) -> Result<()> {
    let (table, key) = (&session.tables().quantities, "inventory_group_id, expires_at_us, reservation_id");
    let is_unclaimed = is_unclaimed(session.tables(), "");
    let select = |later: &str| {
        format!(
            "SELECT {key}, quantity FROM {table} AS line FORCE INDEX (PRIMARY) \
             WHERE shop_id = {shop} AND {later} AND {is_unclaimed} ORDER BY {key}"
        )
    };
    let read = |row| {
        let (group_id, expires_at, id, quantity): (u64, u64, String, u32) = columns(row)?;
        name(&id).map(|id| visit(id, (GroupId(group_id), expires_at, quantity)))
    };
    let after_row = |row: &Row| {
        Ok(after(&[
            ("inventory_group_id", &column::<u64>(row, 0)?),
            ("expires_at_us", &column::<u64>(row, 1)?),
            ("reservation_id", &Text(&column::<String>(row, 2)?)),
        ]))
    };
    each_row(session, select, read, after_row).await
}

/// Visits every reservation. A page leaves out the lines of the wide ones, which are then read a few at a time.
pub(crate) async fn each_reservation(
    session: &mut Session<'_>,
    shop: ShopId,
    mut visit: impl FnMut(ReservationId, Record),
) -> Result<()> {
    const NARROW_BYTES: usize = RESERVATION_PAGE_BYTES / RESERVATION_PAGE_ROWS;
    let mut read = |row| read_record(row).map(|(key, record)| visit(key.id, record));
    let mut last = Some(String::new());
    while let Some(id) = last {
        let sql = format!(
            "SELECT shop_id, id, state, expires_at_us, ended_at_us, \
             IF(LENGTH(detail) <= {NARROW_BYTES}, detail, NULL), LENGTH(detail) FROM {} FORCE INDEX (PRIMARY) \
             WHERE shop_id = {shop} AND id > {} ORDER BY id LIMIT {RESERVATION_PAGE_ROWS}",
            session.tables().reservations,
            Text(&id)
        );
        let rows = session.query(sql).await?;
        last = rows.get(RESERVATION_PAGE_ROWS - 1).map(|row| column(row, 1)).transpose()?;
        let (mut wide, mut wide_bytes) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for row in rows {
            let bytes: usize = column(&row, 6)?;
            if bytes <= NARROW_BYTES {
                read(row)?;
                continue;
            }
            let key = ReservationKey { shop, id: name(&column::<String>(&row, 1)?)? };
            wide.entry(wide_bytes / RESERVATION_PAGE_BYTES).or_default().push(key);
            wide_bytes += bytes;
        }
        for keys in wide.values() {
            let script = select_reservations(session, keys, "SELECT", "");
            session.query(script).await?.into_iter().try_for_each(&mut read)?;
        }
    }
    Ok(())
}

/// The next ledger rows, each with the flag of its guard row, if it has one.
pub(crate) async fn ledger(
    session: &mut Session<'_>,
    shop: ShopId,
    last: Option<&StockKey>,
) -> Result<Vec<(StockKey, Ledger, Option<bool>)>> {
    let (ledger, guards) = (&session.tables().ledger, &session.tables().guards);
    let sql = format!(
        "SELECT {LEDGER_COLUMNS}, (SELECT guard.is_cut FROM {guards} AS guard \
             WHERE (guard.shop_id, guard.item, guard.location, guard.inventory_group_id) \
             = (ledger.shop_id, ledger.item, ledger.location, ledger.inventory_group_id)) \
         FROM {ledger} AS ledger FORCE INDEX (PRIMARY) WHERE {} ORDER BY item, location LIMIT {PAGE_ROWS}",
        after_stock(shop, last.map(|key| (&key.item, &key.location)))
    );
    let read = |row: Row| {
        let guard = column(&row, row.len().saturating_sub(1))?;
        read_ledger(row).map(|(key, row)| (key, row, guard))
    };
    session.query(sql).await?.into_iter().map(read).collect()
}

pub(crate) async fn delete_units(session: &mut Session<'_>, pool: StockId) -> Result<()> {
    session.query(format!("DELETE FROM {} WHERE {}", session.tables().units, in_pool(pool))).await.map(drop)
}

/// Replaces the rows that were `found` for a locked reservation with those that it should have.
pub(crate) async fn rewrite_lines(
    session: &mut Session<'_>,
    key: &ReservationKey,
    found: &[LineOfStock],
    right: &[LineOfStock],
) -> Result<()> {
    let table = &session.tables().quantities;
    let row = |&(group_id, expires_at, quantity): &LineOfStock| LineRow {
        shop: key.shop,
        group_id,
        expires_at,
        id: &key.id,
        quantity,
    };
    let mut script = Script::delete_any(session, table, found.iter().chain(right).map(row).collect::<BTreeSet<_>>());
    script.append(Script::insert(table, LINE_COLUMNS, right.iter().map(|line| row(line).values()), ""));
    session.write(script).await
}

/// One stock's held units, the sum of its movements and the number of the last, and the database's clock.
pub(crate) async fn stock_sums(session: &mut Session<'_>, id: StockId) -> Result<((i64, i64, u64), Timestamp)> {
    let (quantities, movements) = (&session.tables().quantities, &session.tables().movements);
    let sql = format!(
        "SELECT (SELECT COALESCE(SUM(quantity), 0) FROM {quantities} AS line WHERE {} AND {}), \
         COALESCE(SUM(delta), 0), COALESCE(MAX(number), 0) FROM {movements} WHERE {}",
        in_group(id),
        is_unclaimed(session.tables(), ""),
        in_group(id)
    );
    let (mut rows, now) = session.query_on_primary(sql).await?;
    Ok((columns(rows.pop().ok_or_else(|| unreadable("no sums"))?)?, now))
}
