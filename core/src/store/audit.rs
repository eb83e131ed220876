//! The reads of an audit, and the writes of a repair that bypass the unit of work.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::db::Session;
use super::external::unfiled_claims;
use super::rows::{LEDGER_COLUMNS, RECORD_COLUMNS, in_group, in_pool, read_ledger, read_record};
use super::sql::{Script, Text, after, columns, name, unreadable};
use super::stock::{LINE_COLUMNS, LineRow, after_stock};
use crate::model::audit::{LineOfStock, Sums, UnitRows};
use crate::model::keys::{GroupId, ReservationKey, StockId, StockKey};
use crate::model::ledger::Ledger;
use crate::model::reservation::Record;
use crate::{ReservationId, Result, ShopId, Timestamp};

const LEDGER_PAGE: usize = 5_000;
/// A reservation may have a thousand lines.
const RESERVATION_PAGE: usize = 1_000;

pub(crate) async fn unit_rows(session: &mut Session<'_>, shop: ShopId) -> Result<BTreeMap<StockId, UnitRows>> {
    let (table, ids) = (&session.tables().units, "inventory_item_id, inventory_group_id");
    let sql = format!("SELECT {ids}, COUNT(*), MIN(id), MAX(id) FROM {table} WHERE shop_id = {shop} GROUP BY {ids}");
    let pool = |row| {
        let (item_id, group_id, count, lowest_id, highest_id) = columns(row)?;
        Ok((StockId { shop, item_id, group_id: GroupId(group_id) }, UnitRows { count, lowest_id, highest_id }))
    };
    session.query(sql).await?.into_iter().map(pool).collect()
}

/// What the movements, the pending changes and an external store's claims add up to for each ledger row.
pub(crate) async fn sums(session: &mut Session<'_>, shop: ShopId) -> Result<HashMap<GroupId, Sums>> {
    let (movements, pending) = (&session.tables().movements, &session.tables().pending);
    let (deducted, by_stock) = ("-SUM(IF(cause = 'claim', delta, 0))", "GROUP BY inventory_group_id");
    let transferred = "SUM(IF(cause = 'transfer', delta, 0))";
    let sql = format!(
        "SELECT inventory_group_id, SUM(delta), {deducted}, 0, 0, 0, {transferred} FROM {movements} WHERE shop_id = {shop} {by_stock} \
         UNION ALL SELECT inventory_group_id, 0, {deducted}, COUNT(*), SUM(delta), SUM(freed - delta), 0 FROM {pending} \
         WHERE shop_id = {shop} {by_stock}"
    );
    let mut all = HashMap::<_, Sums>::new();
    for row in session.query(sql).await? {
        let (group_id, moved, deducted, rows, delta, ended, transferred): (u64, i64, i64, i64, i64, i64, i64) =
            columns(row)?;
        let sums = all.entry(GroupId(group_id)).or_default();
        (sums.moved, sums.deducted) = (sums.moved + moved, sums.deducted + deducted);
        (sums.pending_rows, sums.pending_delta) = (sums.pending_rows + rows, sums.pending_delta + delta);
        (sums.pending_holds, sums.transferred) = (sums.pending_holds + ended, sums.transferred + transferred);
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

/// The rows of `reserved_quantities`, by reservation.
pub(crate) async fn held_lines(
    session: &mut Session<'_>,
    shop: ShopId,
) -> Result<HashMap<ReservationId, Vec<LineOfStock>>> {
    const PAGE: usize = 50_000;
    let (mut lines, mut later) = (HashMap::<_, Vec<_>>::new(), after(&[]));
    loop {
        let sql = format!(
            "SELECT inventory_group_id, expires_at_us, reservation_id, quantity FROM {} FORCE INDEX (PRIMARY) \
             WHERE shop_id = {shop} AND {later} ORDER BY inventory_group_id, expires_at_us, reservation_id LIMIT {PAGE}",
            session.tables().quantities
        );
        let rows = session.query(sql).await?;
        let is_last = rows.len() < PAGE;
        for (number, row) in (1..).zip(rows) {
            let (group_id, expires_at, id, quantity): (u64, u64, String, u32) = columns(row)?;
            if number == PAGE {
                later = after(&[
                    ("inventory_group_id", &group_id),
                    ("expires_at_us", &expires_at),
                    ("reservation_id", &Text(&id)),
                ]);
            }
            lines.entry(name(&id)?).or_default().push((GroupId(group_id), expires_at, quantity));
        }
        if is_last {
            return Ok(lines);
        }
    }
}

pub(crate) async fn reservations(
    session: &mut Session<'_>,
    shop: ShopId,
    last: Option<&ReservationId>,
) -> Result<impl Iterator<Item = Result<(ReservationKey, Record)>> + use<>> {
    let (table, last) = (&session.tables().reservations, Text(last.map_or("", AsRef::as_ref)));
    let sql = format!(
        "SELECT {RECORD_COLUMNS} FROM {table} WHERE shop_id = {shop} AND id > {last} ORDER BY id LIMIT {RESERVATION_PAGE}"
    );
    Ok(session.query(sql).await?.into_iter().map(read_record))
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
         FROM {ledger} AS ledger FORCE INDEX (PRIMARY) WHERE {} ORDER BY item, location LIMIT {LEDGER_PAGE}",
        after_stock(shop, last.map(|key| (&key.item, &key.location)))
    );
    let read = |row: mysql_async::Row| {
        let guard =
            row.get_opt(row.len().saturating_sub(1)).and_then(|flag| flag.ok()).ok_or_else(|| unreadable("a guard"))?;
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
        "SELECT (SELECT COALESCE(SUM(quantity), 0) FROM {quantities} WHERE {}), \
         COALESCE(SUM(delta), 0), COALESCE(MAX(number), 0) FROM {movements} WHERE {}",
        in_group(id),
        in_group(id)
    );
    let (mut rows, now) = session.query_on_primary(sql).await?;
    Ok((columns(rows.pop().ok_or_else(|| unreadable("no sums"))?)?, now))
}
