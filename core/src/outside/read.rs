//! Reads without locks.

use mysql_async::Row;

use super::claim::AS_RECORD;
use super::{Hold, Holds};
use crate::book::Ledger;
use crate::db::{NOW, Script, Session, Text, columns};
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

pub(super) fn select_items<'a>(session: &Session<'_>, items: impl IntoIterator<Item = &'a Item>) -> Script {
    let head = format!("{} AND item IN", from_ledger(session));
    Script::for_keys(&head, items.into_iter().map(Text), "ORDER BY item, location")
}

pub(super) fn select_ledger_page(session: &Session<'_>, after: Option<&(Item, Location)>, limit: usize) -> Script {
    let after = after.map_or_else(|| "TRUE".to_owned(), |(item, location)| after_key(item, location));
    format!("{} AND {after} ORDER BY item, location LIMIT {limit}", from_ledger(session)).into()
}

pub(super) fn select_claims<'a>(session: &Session<'_>, ids: impl Iterator<Item = &'a ReservationId>) -> Script {
    Script::for_keys(&format!("{} AND id IN", from_claims(session)), ids.map(Text), "")
}

pub(super) fn select_claims_page(session: &Session<'_>, after: Option<&ReservationId>) -> Script {
    page(&from_claims(session), after)
}

pub(super) fn select_holds(session: &Session<'_>, ids: &[ReservationId]) -> Script {
    Script::for_keys(&format!("{} AND id IN", from_reservations(session)), ids.iter().map(Text), "")
}

pub(super) fn select_holds_page(session: &Session<'_>, after: Option<&ReservationId>) -> Script {
    page(&from_reservations(session), after)
}

pub(super) fn select_held_ids(session: &Session<'_>) -> Script {
    let (table, shop) = (&session.tables().quantities, session.shop);
    format!("SELECT reservation_id FROM {table} WHERE shop_id = {shop} AND expires_at_us > {NOW}").into()
}

fn page(select: &str, after: Option<&ReservationId>) -> Script {
    format!("{select} AND id > {} ORDER BY id LIMIT {PAGE}", Text(after.map_or("", AsRef::as_ref))).into()
}

fn from_ledger(session: &Session<'_>) -> String {
    let (table, shop, columns) = (&session.tables().ledger, session.shop, Ledger::COLUMNS);
    format!("SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop}")
}

fn from_claims(session: &Session<'_>) -> String {
    let (table, shop) = (&session.tables().claims, session.shop);
    format!("SELECT {AS_RECORD} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop}")
}

fn from_reservations(session: &Session<'_>) -> String {
    let (table, shop, columns) = (&session.tables().reservations, session.shop, Record::COLUMNS);
    format!("SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop}")
}

pub(super) fn to_holds(rows: Vec<Row>, now: Timestamp) -> Result<Holds> {
    rows.into_iter()
        .map(|row| Record::from_row(row).map(|(id, record)| (id, Hold::from_record(&record, now))))
        .collect()
}
