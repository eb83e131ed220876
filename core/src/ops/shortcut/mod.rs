//! A lone checkout of one line, in one round trip each for the reserve and the claim.
//!
//! A lone request has nobody to share its reads with, and they cost more than its writes. So it writes what this
//! process last saw, without looking. Each statement acts only if the one before it changed the rows expected, and the
//! last one fails otherwise, which keeps the server from reaching `COMMIT`. The request then takes the usual path.
//! What is remembered is thus a guess that can cost time, and never stock.

mod memory;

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
    let PoolId { item_id, .. } = PoolId::new(&key.item, *group_id);
    attempt(database, shop, Tag::Reserve, |session| {
        let tables = session.tables();
        let mut script = Script::from(format!(
            "INSERT INTO {} (shop_id, {}) VALUES {} ON DUPLICATE KEY UPDATE id = id",
            tables.reservations,
            Record::COLUMNS,
            record.to_values(shop, &request.id)?
        ));
        // These may be waited for without the ledger row: they are of one pool, in the order in which all take them.
        let keys = units.map(|unit| format!("({shop},{item_id},{group_id},{unit})"));
        script.append(Script::delete_if(session, &tables.units, UNIT_KEY, keys, "ROW_COUNT() = 1"));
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
    let record = database.memory.lock().take_hold(shop, &claim.id).filter(|_| claim.part.is_none())?;
    let [Placed { key, group_id, quantity }] = &record.detail.lines[..] else { return None };
    let (id, expires_at) = (Text(&claim.id), record.expires_at.micros);
    let stock = format!("shop_id = {shop} AND item = {} AND location = {}", Text(&key.item), Text(&key.location));
    attempt(database, shop, Tag::Claim, |session| {
        let tables = session.tables();
        let mut script = Script::from(format!(
            "UPDATE {} SET state = 'claimed' WHERE shop_id = {shop} AND id = {id} \
             AND state = 'held' AND expires_at_us = {expires_at} AND detail = {}",
            tables.reservations,
            Text(&record.detail_json()?)
        ));
        let line = [format!("({shop},{group_id},{expires_at},{id})")];
        let line_key = "shop_id, inventory_group_id, expires_at_us, reservation_id";
        script.append(Script::delete_if(session, &tables.quantities, line_key, line, "ROW_COUNT() = 1"));
        // While the stock covers every hold, it makes no difference whether this one has lapsed.
        script.append(format!(
            "UPDATE {} SET on_hand = on_hand - {quantity}, allotted = allotted - {quantity}, \
             movement_count = movement_count + 1 \
             WHERE {stock} AND allotted <= on_hand AND ROW_COUNT() = 1 AND NOT @@global.read_only",
            tables.ledger
        ));
        script.append(format!(
            "INSERT INTO {} (shop_id, inventory_group_id, number, at_us, cause, delta, on_hand, parts) \
             SELECT {shop}, {group_id}, MAX(movement_count), {NOW}, 'claim', IF(ROW_COUNT() = 1, -{quantity}, NULL), \
             MAX(on_hand), {} FROM {} WHERE {stock}",
            tables.movements,
            Text(&serde_json::json!([[claim.id, -i64::from(*quantity)]]).to_string()),
            tables.ledger
        ));
        Ok(script)
    })
    .await?;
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
