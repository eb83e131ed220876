//! Stock levels and reservations as callers see them. These reads take no locks, and work on a replica.

use super::db::{Check, Session};
use super::rows::{RECORD_COLUMNS, read_record};
use super::sql::{NOW, Script, Text, columns, name};
use super::stock::{after_stock, sum_pending};
use crate::model::keys::ReservationKey;
use crate::{Item, Reservation, Result, ShopId, StockLevel};

/// On-hand and held stock of the row of the table called `ledger`. The view `stock_levels` is made of these too.
pub(super) fn level_columns(pending: &str, quantities: &str) -> [String; 2] {
    let held = format!(
        "IF(allotted = 0, 0, (SELECT COALESCE(SUM(quantity), 0) FROM {quantities} AS line \
         WHERE line.shop_id = ledger.shop_id AND line.inventory_group_id = ledger.inventory_group_id \
         AND expires_at_us > {NOW}))"
    );
    [format!("settled_on_hand + {}", sum_pending(pending, "delta")), held]
}

pub(crate) async fn item_levels(session: &mut Session<'_>, shop: ShopId, item: &Item) -> Result<Vec<StockLevel>> {
    levels(session, &format!("shop_id = {shop} AND item = {}", Text(item)), "").await
}

pub(crate) async fn page_of_levels(
    session: &mut Session<'_>,
    shop: ShopId,
    after: Option<&StockLevel>,
    limit: usize,
) -> Result<Vec<StockLevel>> {
    let condition = after_stock(shop, after.map(|last| (&last.item, &last.location)));
    levels(session, &condition, &format!("LIMIT {limit}")).await
}

async fn levels(session: &mut Session<'_>, condition: &str, limit: &str) -> Result<Vec<StockLevel>> {
    let tables = session.tables();
    let [on_hand, held] = level_columns(&tables.pending.to_string(), &tables.quantities.to_string());
    let pending_movements = sum_pending(&tables.pending.to_string(), "movements");
    let sql = format!(
        "SELECT item, location, {on_hand}, {held}, movement_count + {pending_movements} \
         FROM {} AS ledger FORCE INDEX (PRIMARY) WHERE {condition} \
         ORDER BY item, location {limit}",
        tables.ledger
    );
    let level = |row| {
        let (item, location, on_hand, held, last_movement): (String, String, i64, u64, u64) = columns(row)?;
        let available = on_hand.max(0).unsigned_abs().saturating_sub(held);
        Ok(StockLevel { item: name(&item)?, location: name(&location)?, on_hand, held, available, last_movement })
    };
    session.query_checked(sql.into(), Check::Read).await?.0.into_iter().map(level).collect()
}

pub(super) fn select_reservations<'a>(
    session: &Session<'_>,
    keys: impl IntoIterator<Item = &'a ReservationKey>,
    select: &str,
    lock: &str,
) -> Script {
    let head = format!("{select} {RECORD_COLUMNS} FROM {} FORCE INDEX (PRIMARY)", session.tables().reservations);
    Script::for_keys(&head, keys, lock)
}

pub(crate) async fn reservation(session: &mut Session<'_>, key: &ReservationKey) -> Result<Option<Reservation>> {
    let (mut rows, now) = session.query_checked(select_reservations(session, [key], "SELECT", ""), Check::Read).await?;
    Ok(rows.pop().map(read_record).transpose()?.map(|(_, record)| record.to_reservation(&key.id, now)))
}

/// Fails if reads would be refused.
pub(crate) async fn check(session: &mut Session<'_>) -> Result<()> {
    session.query_checked(Script::default(), Check::Read).await.map(drop)
}
