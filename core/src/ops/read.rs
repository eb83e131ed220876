//! Listings. They take no locks, and work on a replica.

use crate::db::{NOW, Script, Session, Text, columns, unreadable};
use crate::reservation::Record;
use crate::{Item, Location, Reservation, ReservationId, Result, StockLevel, Timestamp};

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
             WHERE line.shop_id = {shop} AND line.inventory_group_id = ledger.inventory_group_id \
             AND expires_at_us > {NOW})) \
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
