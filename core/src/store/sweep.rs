//! Finds a sweep's work in all shops at once. Each read is of an index that is empty in its range while there is none.

use super::db::Session;
use super::rows::{LEDGER_COLUMNS, key, next_ledger};
use super::sql::{Columns, NOW, Script, Text, after, columns, name};
use super::stock::{LINE_COLUMNS, LapsedLine, is_unclaimed, read_line};
use crate::model::keys::{ReservationKey, StockId, StockKey};
use crate::model::ledger::Ledger;
use crate::{Result, ShopId, Timestamp};

/// The next ledger rows that have pending changes, in the order of their ids, each with how many.
pub(crate) async fn unsettled(
    session: &mut Session<'_>,
    last: Option<StockId>,
    limit: usize,
) -> Result<Vec<(StockKey, Ledger, u64)>> {
    let later = |id: StockId| after(&[("shop_id", &id.shop), ("inventory_group_id", &id.group_id)]);
    let sql = format!(
        "SELECT {LEDGER_COLUMNS}, changes FROM (SELECT shop_id AS shop, inventory_group_id AS id, \
         SUM(movements) AS changes FROM {} WHERE {} \
         GROUP BY shop_id, inventory_group_id ORDER BY shop_id, inventory_group_id LIMIT {limit}) AS unsettled \
         STRAIGHT_JOIN {} FORCE INDEX (inventory_group_id) ON inventory_group_id = id ORDER BY shop, id",
        session.tables().pending,
        last.map_or_else(|| after(&[]), later),
        session.tables().ledger
    );
    let read = |mut row| {
        let mut columns = Columns::of(&mut row);
        let (key, ledger) = next_ledger(&mut columns)?;
        Ok((key, ledger, columns.next()?))
    };
    session.query(sql).await?.into_iter().map(read).collect()
}

/// The next lines whose deadline has passed, oldest first.
pub(crate) async fn lapsed(
    session: &mut Session<'_>,
    last: Option<&LapsedLine>,
    limit: usize,
) -> Result<Vec<LapsedLine>> {
    let later = |LapsedLine { reservation, group_id, expires_at, .. }: &LapsedLine| {
        let (shop, id) = (reservation.shop, Text(&reservation.id));
        after(&[
            ("expires_at_us", expires_at),
            ("shop_id", &shop),
            ("inventory_group_id", group_id),
            ("reservation_id", &id),
        ])
    };
    let sql = format!(
        "SELECT {LINE_COLUMNS} FROM {} AS line FORCE INDEX (deadline) WHERE expires_at_us <= {NOW} AND {} AND {} \
         ORDER BY expires_at_us, shop_id, inventory_group_id, reservation_id LIMIT {limit}",
        session.tables().quantities,
        last.map_or_else(|| after(&[]), later),
        is_unclaimed(session.tables(), "")
    );
    session.query(sql).await?.into_iter().map(read_line).collect()
}

/// A row of `reservation_endings`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ending {
    pub(crate) reservation: ReservationKey,
    pub(crate) at: Timestamp,
}

key!(
    Ending,
    |ending| ["shop_id" = ending.reservation.shop.0],
    "ended_at_us, reservation_id" = "{},{}",
    ending.at.micros,
    Text(&ending.reservation.id)
);

/// The next releases and expiries up to `cutoff`, oldest first.
pub(crate) async fn endings(
    session: &mut Session<'_>,
    cutoff: Timestamp,
    last: Option<&Ending>,
    limit: usize,
) -> Result<Vec<Ending>> {
    let later = |Ending { reservation, at }: &Ending| {
        after(&[
            ("ended_at_us", &at.micros),
            ("shop_id", &reservation.shop),
            ("reservation_id", &Text(&reservation.id)),
        ])
    };
    let sql = format!(
        "SELECT shop_id, reservation_id, ended_at_us FROM {} FORCE INDEX (age) WHERE ended_at_us <= {} AND {} \
         ORDER BY ended_at_us, shop_id, reservation_id LIMIT {limit}",
        session.tables().endings,
        cutoff.micros,
        last.map_or_else(|| after(&[]), later)
    );
    let ending = |row| {
        let (shop, id, at): (u64, String, u64) = columns(row)?;
        Ok(Ending {
            reservation: ReservationKey { shop: ShopId(shop), id: name(&id)? },
            at: Timestamp::from_micros(at),
        })
    };
    session.query(sql).await?.into_iter().map(ending).collect()
}

/// Another sweeper may have deleted some of them already.
pub(crate) async fn delete_endings(session: &mut Session<'_>, endings: &[Ending]) -> Result<()> {
    session.write(Script::delete_any(session, &session.tables().endings, endings)).await
}
