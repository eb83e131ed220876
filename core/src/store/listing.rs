//! Finds reservations in order. `reservations` has no index but its key, so the tables beside it serve as indexes.

use std::collections::HashMap;

use super::db::{Check, Session};
use super::read::select_reservations;
use super::rows::read_record;
use super::sql::{NOW, Script, Text, after, columns, long_predicate, predicate, unreadable};
use crate::model::keys::{ReservationKey, StockId};
use crate::model::reservation::Record;
use crate::{ListCursor, ReservationFilter, Result, ShopId, Timestamp};

/// Up to this many locations are read in order and merged. More are cheaper to sort together.
const MOST_TO_MERGE: usize = 32;

/// A shop with no more held lines than this has them all sorted for each page. Walking the index of deadlines would
/// pass over the lines of every other shop to find its few.
const MOST_TO_SORT: usize = 2_000;

/// A place in an index, and whether its reservation may be one that is wanted.
pub(crate) type Position = (ListCursor, bool);

/// The next holds by deadline: the live ones, or the lapsed ones that are not marked. `stock` limits them to an item's.
pub(crate) async fn by_deadline(
    session: &mut Session<'_>,
    shop: ShopId,
    stock: Option<&[StockId]>,
    are_live: bool,
    last: &ListCursor,
    limit: usize,
) -> Result<Vec<Position>> {
    let (table, side) = (&session.tables().quantities, if are_live { ">" } else { "<=" });
    let later = after(&[("expires_at_us", &last.number), ("reservation_id", &Text(&last.name))]);
    let select = |distinct: &str, stock: String| {
        format!(
            "SELECT {distinct} expires_at_us, reservation_id, TRUE FROM {table} FORCE INDEX (PRIMARY) WHERE {stock} \
             AND expires_at_us {side} {NOW} AND {later} ORDER BY expires_at_us, reservation_id LIMIT {limit}"
        )
    };
    let script = match stock {
        Some(stock) if stock.len() <= MOST_TO_MERGE => {
            Script::union(stock.chunks(1).map(|id| select("", predicate(id))))
        }
        Some(stock) => select("DISTINCT", long_predicate(stock)).into(),
        None if has_few_lines(session, shop).await? => select("DISTINCT", format!("shop_id = {shop}")).into(),
        // Within one deadline the index is not in the order of ids, so each deadline is read whole.
        None => format!(
            "SELECT DISTINCT expires_at_us, reservation_id, TRUE FROM \
             (SELECT expires_at_us AS at_us FROM {table} FORCE INDEX (deadline) WHERE shop_id = {shop} \
              AND expires_at_us {side} {NOW} AND {later} GROUP BY expires_at_us ORDER BY expires_at_us LIMIT {limit}) AS next \
             STRAIGHT_JOIN {table} FORCE INDEX (deadline) ON expires_at_us = at_us AND shop_id = {shop} \
             WHERE {later} ORDER BY expires_at_us, reservation_id LIMIT {limit}"
        )
        .into(),
    };
    positions(session, script).await
}

async fn has_few_lines(session: &mut Session<'_>, shop: ShopId) -> Result<bool> {
    let table = &session.tables().quantities;
    let sql =
        format!("SELECT 1 FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} LIMIT 1 OFFSET {MOST_TO_SORT}");
    Ok(session.query(sql).await?.is_empty())
}

/// The next releases and expiries, by when they ended. Most may be of no interest, which the server tells without
/// sending their lines.
pub(crate) async fn by_ending(
    session: &mut Session<'_>,
    shop: ShopId,
    filter: &ReservationFilter,
    last: &ListCursor,
    limit: usize,
) -> Result<Vec<Position>> {
    let (endings, reservations) = (&session.tables().endings, &session.tables().reservations);
    let item = filter.item.as_ref().map(serde_json::to_string).transpose().map_err(unreadable)?;
    let has_item = item.map_or_else(String::new, |item| format!("AND LOCATE({}, detail) > 0", Text(&item)));
    let sql = format!(
        "SELECT ending.ended_at_us, reservation_id, (state = '{}' {has_item}) IS TRUE \
         FROM {endings} AS ending FORCE INDEX (PRIMARY) \
         LEFT JOIN {reservations} AS reservation ON reservation.shop_id = ending.shop_id AND id = reservation_id \
         WHERE ending.shop_id = {shop} AND {} ORDER BY ending.ended_at_us, reservation_id LIMIT {limit}",
        filter.state.word(),
        after(&[("ending.ended_at_us", &last.number), ("reservation_id", &Text(&last.name))])
    );
    positions(session, sql.into()).await
}

/// The next reservations in any state, by id. The claimed ones match.
pub(crate) async fn by_id(
    session: &mut Session<'_>,
    shop: ShopId,
    last: &ListCursor,
    limit: usize,
) -> Result<Vec<Position>> {
    let (table, last) = (&session.tables().reservations, Text(&last.name));
    let sql = format!(
        "SELECT 0, id, state = 'claimed' FROM {table} WHERE shop_id = {shop} AND id > {last} ORDER BY id LIMIT {limit}"
    );
    positions(session, sql.into()).await
}

async fn positions(session: &mut Session<'_>, script: Script) -> Result<Vec<Position>> {
    let position = |row| columns(row).map(|(number, name, may_match)| (ListCursor { number, name }, may_match));
    session.query(script).await?.into_iter().map(position).collect()
}

/// Those of the reservations that exist, and the database's clock.
pub(crate) async fn records(
    session: &mut Session<'_>,
    keys: Vec<&ReservationKey>,
) -> Result<(HashMap<ReservationKey, Record>, Timestamp)> {
    let (rows, now) = session.query_checked(select_reservations(session, keys, "SELECT", ""), Check::Read).await?;
    Ok((rows.into_iter().map(read_record).collect::<Result<_>>()?, now))
}
