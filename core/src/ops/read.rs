//! Listings. They take no locks, and work on a replica.

use crate::db::{NOW, Script, Session, Text, columns, unreadable};
use crate::reservation::Record;
use crate::{Cause, Item, Location, Movement, Reservation, ReservationId, Result, StockLevel, Timestamp};

pub(crate) async fn item_levels(session: &mut Session<'_>, item: &Item) -> Result<Vec<StockLevel>> {
    levels(session, &format!("item = {}", Text(item)), "").await
}

pub(crate) async fn page_of_levels(
    session: &mut Session<'_>,
    after: Option<&StockLevel>,
    limit: usize,
) -> Result<Vec<StockLevel>> {
    let condition = after.map_or_else(|| "TRUE".to_owned(), |last| after_key(&last.item, &last.location));
    levels(session, &condition, &format!("LIMIT {limit}")).await
}

/// Spelled out, because MySQL makes no index range of a comparison of rows.
pub(crate) fn after_key(item: &Item, location: &Location) -> String {
    format!("(item > {item} OR (item = {item} AND location > {}))", Text(location), item = Text(item))
}

async fn levels(session: &mut Session<'_>, condition: &str, limit: &str) -> Result<Vec<StockLevel>> {
    let (ledger, quantities, shop) = (&session.tables().ledger, &session.tables().quantities, session.shop);
    let sql = format!(
        "SELECT item, location, on_hand, IF(allotted = 0, 0, (\
             SELECT COALESCE(SUM(quantity), 0) FROM {quantities} AS line \
             WHERE line.shop_id = {shop} AND line.stock_id = ledger.stock_id AND expires_at_us > {NOW})) \
         FROM {ledger} AS ledger FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND {condition} \
         ORDER BY item, location {limit}"
    );
    let level = |row| {
        let (item, location, on_hand, held): (String, String, i64, u64) = columns(row)?;
        let (item, location) = (item.parse().map_err(unreadable)?, location.parse().map_err(unreadable)?);
        Ok(StockLevel { item, location, on_hand, held, available: on_hand.max(0).unsigned_abs().saturating_sub(held) })
    };
    session.query(sql).await?.into_iter().map(level).collect()
}

pub(crate) async fn reservation(session: &mut Session<'_>, id: &ReservationId) -> Result<Option<Reservation>> {
    let (table, shop, record) = (&session.tables().reservations, session.shop, Record::COLUMNS);
    let mut script = Script::from(format!("SELECT {NOW}"));
    script.append(format!("SELECT {record} FROM {table} WHERE shop_id = {shop} AND id = {}", Text(id)));
    let mut rows = session.query(script).await?.into_iter();
    let now = Timestamp::from_micros(columns(rows.next().ok_or_else(|| unreadable("no clock"))?)?);
    Ok(rows.next().map(Record::from_row).transpose()?.map(|(id, record)| record.to_public(id, now)))
}

pub(crate) async fn movements(
    session: &mut Session<'_>,
    item: &Item,
    location: &Location,
    before: Option<u64>,
    limit: usize,
) -> Result<Vec<Movement>> {
    let (ledger, movements, shop) = (&session.tables().ledger, &session.tables().movements, session.shop);
    let (item, location, before) = (Text(item), Text(location), before.unwrap_or(u64::MAX));
    let sql =
        format!("SELECT stock_id FROM {ledger} WHERE shop_id = {shop} AND item = {item} AND location = {location}");
    let Some(stock_id) = session.query(sql).await?.pop().map(columns::<u64>).transpose()? else {
        return Ok(Vec::new());
    };
    let sql = format!(
        "SELECT number, at_us, cause, reference, delta, on_hand FROM {movements} \
         WHERE shop_id = {shop} AND stock_id = {stock_id} AND number < {before} ORDER BY number DESC LIMIT {limit}"
    );
    let movement = |row| {
        let (number, at, cause, reference, delta, on_hand) = columns::<(_, _, String, _, _, _)>(row)?;
        let cause = Cause::ALL.into_iter().find(|known| known.word() == cause).ok_or_else(|| unreadable("a cause"))?;
        Ok(Movement { number, at: Timestamp::from_micros(at), cause, reference, delta, on_hand })
    };
    session.query(sql).await?.into_iter().map(movement).collect()
}
