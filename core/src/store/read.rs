//! Stock levels and reservations as callers see them. These reads take no locks, and work on a replica.

use std::collections::BTreeSet;

use super::db::{Check, Session};
use super::rows::{RECORD_COLUMNS, read_record};
use super::sql::{NOW, Script, columns, long_predicate, name};
use super::stock::{LINE_OF_PENDING, after_stock, sum_pending};
use super::tables::{Table, Tables};
use crate::model::keys::{ItemKey, ReservationKey};
use crate::{Item, Location, Reservation, Result, ShopId, StockLevel};

/// Expressions over the row of the table called `ledger`. The view `stock_levels` is made of these too.
pub(super) struct LevelColumns {
    pub(super) on_hand: String,
    pub(super) held: String,
    pub(super) sells: String,
}

impl LevelColumns {
    pub(super) fn new(tables: &Tables, name: fn(&Table) -> String) -> Self {
        Self {
            on_hand: format!("settled_on_hand + {}", sum_pending(&name(&tables.pending), "delta")),
            held: sum_lines(tables, name, NOW),
            sells: format!(
                "COALESCE((SELECT sells FROM {} AS place \
                 WHERE place.shop_id = ledger.shop_id AND place.location = ledger.location), TRUE)",
                name(&tables.locations)
            ),
        }
    }
}

/// The units in those of the ledger row's held lines whose deadline is after `time`. Few lines are of pending claims, so
/// subtracting those is quicker than a look-up for each line.
pub(super) fn sum_lines(tables: &Tables, name: fn(&Table) -> String, time: &str) -> String {
    let lines = format!("{} AS line FORCE INDEX (PRIMARY)", name(&tables.quantities));
    let sum = |from: &str, first: &str, deadline: &str| {
        format!(
            "(SELECT COALESCE(SUM(quantity), 0) FROM {from} WHERE {first}.shop_id = ledger.shop_id \
             AND {first}.inventory_group_id = ledger.inventory_group_id AND {deadline} > {time})"
        )
    };
    let pending = name(&tables.pending);
    let claimed = format!("{pending} AS pending FORCE INDEX (PRIMARY) STRAIGHT_JOIN {lines} ON {LINE_OF_PENDING}");
    // Adding 0 prevents a range scan, by which a locking reader on MariaDB would lock the next stock's pending row.
    let claimed = sum(&claimed, "pending", "line_expires_at_us + 0");
    format!("IF(allotted = 0, 0, {} - {claimed})", sum(&lines, "line", "expires_at_us"))
}

/// In one statement, and so as of one moment.
pub(crate) async fn item_levels(session: &mut Session<'_>, items: &BTreeSet<ItemKey>) -> Result<Vec<StockLevel>> {
    levels(session, &long_predicate(&Vec::from_iter(items)), "").await
}

pub(crate) async fn page_of_levels(
    session: &mut Session<'_>,
    shop: ShopId,
    after: Option<(&Item, &Location)>,
    limit: usize,
) -> Result<Vec<StockLevel>> {
    levels(session, &after_stock(shop, after), &format!("LIMIT {limit}")).await
}

async fn levels(session: &mut Session<'_>, condition: &str, limit: &str) -> Result<Vec<StockLevel>> {
    let LevelColumns { on_hand, held, sells } = LevelColumns::new(session.tables(), Table::to_string);
    let pending_movements = sum_pending(&session.tables().pending.to_string(), "movements");
    let sql = format!(
        "SELECT item, location, {on_hand}, {held}, floor, {sells}, movement_count + {pending_movements} \
         FROM {} AS ledger FORCE INDEX (PRIMARY) \
         WHERE {condition} AND NOT is_removed ORDER BY shop_id, item, location {limit}",
        session.tables().ledger
    );
    let level = |row| {
        let (item, location, on_hand, held, floor, sells, last_movement): (String, String, i64, u64, i64, bool, u64) =
            columns(row)?;
        Ok(StockLevel {
            last_movement,
            ..StockLevel::new(name(&item)?, name(&location)?, on_hand, held).limited_by(floor, sells)
        })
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
