//! A lone checkout of one line, in one round trip each for the reserve and the claim.
//!
//! A lone request has nobody to share its reads with, and they cost more than its writes. So it writes what this
//! process last saw, without looking. Each statement acts only if the one before it changed the rows expected, and the
//! last one fails otherwise, which keeps the server from reaching `COMMIT`. The request then takes the usual path.
//! What is remembered is thus a guess that can cost time, and never stock.

mod memory;

use memory::Count;
pub(crate) use memory::Memory;

use super::claim::Claim;
use super::plan::reserved;
use super::reserve::Reserve;
use crate::book::UNIT_KEY;
use crate::db::{Class, Database, NOW, Script, Session, Tag, Text};
use crate::names::PoolId;
use crate::reservation::{Placed, Record, public_lines};
use crate::{ClaimOutcome, ReserveOutcome, Result, ShopId};

/// How far the guess of the database's clock may be off, and with it the deadline.
const CLOCK_ERROR_US: u64 = 100_000;

pub(super) async fn reserve(database: &Database, shop: ShopId, request: &Reserve) -> Option<ReserveOutcome> {
    let (record, units, now) = database.memory.lock().guess_hold(shop, request)?;
    let Placed { key, group_id, quantity } = record.detail.lines.first()?;
    let (id, expires_at) = (Text(&request.id), record.expires_at.micros);
    let pool = PoolId::new(&key.item, *group_id);
    attempt(database, shop, Tag::Reserve, |session| {
        let tables = session.tables();
        let mut script = Script::from(format!(
            "INSERT INTO {} (shop_id, {}) VALUES {} ON DUPLICATE KEY UPDATE id = id",
            tables.reservations,
            Record::COLUMNS,
            record.to_values(shop, &request.id)?
        ));
        // These may be waited for without the ledger row: they are of one pool, in the order in which all take them.
        script.append(if *quantity == 1 {
            let (table, unit) = (&tables.units, units.start);
            format!("DELETE FROM {table} WHERE shop_id = {shop} AND {pool} AND id = {unit} AND ROW_COUNT() = 1").into()
        } else {
            let keys = units.map(|unit| format!("({shop},{},{group_id},{unit})", pool.item_id));
            Script::delete_if(session, &tables.units, UNIT_KEY, keys, "ROW_COUNT() = 1")
        });
        // A cart that lists no locations prefers the lowest name, and another process may have stocked a lower one.
        let is_first_choice = match request.cart.routing.first_listed() {
            Some(_) => "COUNT(*) > 0".to_owned(),
            None => format!("MIN(location) = {}", Text(&key.location)),
        };
        script.append(format!(
            "INSERT INTO {} (shop_id, inventory_group_id, expires_at_us, reservation_id, quantity) \
             SELECT {shop}, {group_id}, {expires_at}, {id}, IF(ROW_COUNT() = {quantity} AND {is_first_choice} \
             AND ABS({NOW} - {}) < {CLOCK_ERROR_US} AND NOT @@global.read_only, {quantity}, NULL) \
             FROM {} WHERE shop_id = {shop} AND item = {}",
            tables.quantities,
            now.micros,
            tables.ledger,
            Text(&key.item)
        ));
        Ok(script)
    })
    .await?;
    let outcome = reserved(&record);
    database.memory.lock().saw_hold(shop, &request.id, record);
    Some(outcome)
}

pub(super) async fn claim(database: &Database, shop: ShopId, claim: &Claim) -> Option<ClaimOutcome> {
    let (record, before) = database.memory.lock().take_hold(shop, &claim.id).filter(|_| claim.part.is_none())?;
    let [line @ Placed { key, group_id, quantity }] = &record.detail.lines[..] else { return None };
    let (id, expires_at) = (Text(&claim.id), record.expires_at.micros);
    let stock = format!("shop_id = {shop} AND item = {} AND location = {}", Text(&key.item), Text(&key.location));
    let after = before.map(|Count { on_hand, movements }| Count {
        on_hand: on_hand - i64::from(*quantity),
        movements: movements + 1,
    });
    attempt(database, shop, Tag::Claim, |session| {
        let tables = session.tables();
        let mut script = Script::from(format!(
            "UPDATE {} SET state = 'claimed' WHERE shop_id = {shop} AND id = {id} \
             AND state = 'held' AND expires_at_us = {expires_at} AND detail = {}",
            tables.reservations,
            Text(&record.detail_json()?)
        ));
        script.append(format!(
            "DELETE FROM {} WHERE shop_id = {shop} AND inventory_group_id = {group_id} \
             AND expires_at_us = {expires_at} AND reservation_id = {id} AND ROW_COUNT() = 1",
            tables.quantities
        ));
        let is_as_seen = before.map_or_else(String::new, |Count { on_hand, movements }| {
            format!("AND on_hand = {on_hand} AND movement_count = {movements}")
        });
        // While the stock covers every hold, it makes no difference whether this one has lapsed.
        script.append(format!(
            "UPDATE {} SET on_hand = on_hand - {quantity}, allotted = allotted - {quantity}, \
             movement_count = movement_count + 1 \
             WHERE {stock} {is_as_seen} AND allotted <= on_hand AND ROW_COUNT() = 1 AND NOT @@global.read_only",
            tables.ledger
        ));
        let parts = serde_json::json!([[claim.id, -i64::from(*quantity)]]).to_string();
        let known =
            format!("{shop}, {group_id}, {NOW}, 'claim', IF(ROW_COUNT() = 1, -{quantity}, NULL), {}", Text(&parts));
        // Reading the ledger back doubles the statement's cost.
        let row = match after {
            Some(Count { on_hand, movements }) => format!("VALUES ({known}, {movements}, {on_hand})"),
            None => format!("SELECT {known}, MAX(movement_count), MAX(on_hand) FROM {} WHERE {stock}", tables.ledger),
        };
        script.append(format!(
            "INSERT INTO {} (shop_id, inventory_group_id, at_us, cause, delta, parts, number, on_hand) {row}",
            tables.movements
        ));
        Ok(script)
    })
    .await?;
    database.memory.lock().saw_count(shop, line, after);
    Some(ClaimOutcome::Claimed { lines: public_lines(&record.detail.lines) })
}

/// `None` after any failure. If the commit's fate is unknown, the usual path finds it out.
async fn attempt(
    database: &Database,
    shop: ShopId,
    tag: Tag,
    script: impl FnOnce(&Session<'_>) -> Result<Script>,
) -> Option<()> {
    let mut session = database.session(Class::Fast, shop, tag).await.ok()?;
    let script = script(&session).ok()?;
    session.begin();
    if let Err(error) = session.write_and_commit(script).await {
        tracing::debug!(%error, "a shortcut missed");
        database.memory.lock().rest();
        // If this fails the connection is closed, which rolls back as well.
        let _ = session.rollback().await;
        return None;
    }
    Some(())
}
