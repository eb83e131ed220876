//! Reads without locks.

use std::collections::BTreeSet;

use mysql_async::Row;

use super::claim::AS_RECORD;
use super::{Count, Hold, Holds};
use crate::book::Ledger;
use crate::db::{NOW, Script, Session, Text, columns, unreadable};
use crate::names::StockKey;
use crate::ops::read::after_key;
use crate::reservation::Record;
use crate::{Item, Location, ReservationId, Result, ShopId, Timestamp};

const PAGE: usize = 500;

pub(super) async fn shops(session: &mut Session<'_>) -> Result<Vec<ShopId>> {
    // A shop whose ledger rows were deleted by hand must still be audited.
    let (ledger, movements) = (&session.tables().ledger, &session.tables().movements);
    let sql = format!(
        "SELECT shop_id FROM {ledger} GROUP BY shop_id UNION SELECT shop_id FROM {movements} GROUP BY shop_id ORDER BY 1"
    );
    let rows = session.query(sql).await?;
    rows.into_iter().map(|row| columns(row).map(ShopId)).collect()
}

pub(super) async fn ledger_rows<'a>(
    session: &mut Session<'_>,
    items: impl IntoIterator<Item = &'a Item>,
) -> Result<Vec<(StockKey, Ledger)>> {
    let (table, shop, columns) = (&session.tables().ledger, session.shop, Ledger::COLUMNS);
    let head = format!("SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND item IN");
    let script = Script::for_keys(&head, items.into_iter().map(Text), "ORDER BY item, location");
    session.query(script).await?.into_iter().map(Ledger::from_row).collect()
}

pub(super) async fn counts(session: &mut Session<'_>, items: &[Item]) -> Result<Vec<Count>> {
    Ok(ledger_rows(session, items).await?.into_iter().map(|(key, ledger)| Count::new(key, &ledger)).collect())
}

pub(super) async fn counts_page(
    session: &mut Session<'_>,
    after: Option<(&Item, &Location)>,
    limit: usize,
) -> Result<Vec<Count>> {
    let (table, shop, columns) = (&session.tables().ledger, session.shop, Ledger::COLUMNS);
    let after = after.map_or_else(|| "TRUE".to_owned(), |(item, location)| after_key(item, location));
    let sql = format!(
        "SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND {after} \
         ORDER BY item, location LIMIT {limit}"
    );
    let count = |row| Ledger::from_row(row).map(|(key, ledger)| Count::new(key, &ledger));
    session.query(sql).await?.into_iter().map(count).collect()
}

pub(super) async fn claims_page(session: &mut Session<'_>, after: Option<&ReservationId>) -> Result<Holds> {
    let (table, shop, after) = (&session.tables().claims, session.shop, Text(after.map_or("", AsRef::as_ref)));
    let sql = format!(
        "SELECT {AS_RECORD} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND id > {after} \
         ORDER BY id LIMIT {PAGE}"
    );
    query_holds(session, sql.into()).await
}

pub(super) fn select_claims<'a>(session: &Session<'_>, ids: impl Iterator<Item = &'a ReservationId>) -> Script {
    let (table, shop) = (&session.tables().claims, session.shop);
    let head = format!("SELECT {AS_RECORD} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND id IN");
    Script::for_keys(&head, ids.map(Text), "")
}

pub(super) async fn claims(session: &mut Session<'_>, ids: &[ReservationId]) -> Result<Holds> {
    let script = select_claims(session, ids.iter());
    query_holds(session, script).await
}

pub(super) async fn holds(session: &mut Session<'_>, ids: &[ReservationId]) -> Result<Holds> {
    let head = format!("{} AND id IN", select_holds(session));
    query_holds(session, Script::for_keys(&head, ids.iter().map(Text), "")).await
}

pub(super) async fn holds_page(session: &mut Session<'_>, after: Option<&ReservationId>) -> Result<Holds> {
    let after = Text(after.map_or("", AsRef::as_ref));
    let sql = format!("{} AND id > {after} ORDER BY id LIMIT {PAGE}", select_holds(session));
    query_holds(session, sql.into()).await
}

pub(super) async fn held_ids(session: &mut Session<'_>) -> Result<BTreeSet<ReservationId>> {
    let (table, shop) = (&session.tables().quantities, session.shop);
    let sql = format!("SELECT reservation_id FROM {table} WHERE shop_id = {shop} AND expires_at_us > {NOW}");
    session.query(sql).await?.into_iter().map(|row| columns::<String>(row)?.parse().map_err(unreadable)).collect()
}

fn select_holds(session: &Session<'_>) -> String {
    let (table, shop, columns) = (&session.tables().reservations, session.shop, Record::COLUMNS);
    format!("SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop}")
}

async fn query_holds(session: &mut Session<'_>, script: Script) -> Result<Holds> {
    let (rows, now) = session.query_on_primary(script).await?;
    to_holds(rows, now)
}

pub(super) fn to_holds(rows: Vec<Row>, now: Timestamp) -> Result<Holds> {
    rows.into_iter()
        .map(|row| Record::from_row(row).map(|(id, record)| (id, Hold::from_record(&record, now))))
        .collect()
}
