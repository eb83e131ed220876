//! The locations of a shop.
//!
//! The ledger has no index by location, so listing them reads all of the shop's rows. To do that only once for each,
//! a location in use is registered with two rows of `inventory_changes`. One is keyed by its name. The other is keyed
//! by its folded name and holds the first spelling, so that rivals who create similar locations queue on it. Their ids
//! start with a byte that UTF-8, and so a change id, never has.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mysql_async::Row;
use sha2::{Digest, Sha256};

use super::db::Session;
use super::receipt::COLUMNS;
use super::rows::{key, read_ledger};
use super::sql::{NOW, Script, Text, columns, name};
use super::stock::select_ledger;
use crate::model::keys::ItemKey;
use crate::{Item, Location, Result, ShopId};

struct RegistryKey(ShopId, String);

key!(RegistryKey, |RegistryKey(shop, id)| ["shop_id" = shop.0], "id" = "{id}");

/// The locations in which each of these items has a count.
pub(crate) async fn of_items(session: &mut Session<'_>, items: Vec<ItemKey>) -> Result<HashMap<Item, Vec<Location>>> {
    let lock = if session.is_callers() { "LOCK IN SHARE MODE" } else { "" };
    let mut locations = HashMap::<_, Vec<_>>::new();
    for row in session.query(select_ledger(session, items, "SELECT", lock)).await? {
        let (key, ledger) = read_ledger(row)?;
        if ledger.movement_count > 0 {
            locations.entry(key.item).or_default().push(key.location);
        }
    }
    Ok(locations)
}

/// Every location in which the shop has a count.
pub(crate) async fn of_shop(session: &mut Session<'_>, shop: ShopId) -> Result<BTreeSet<Location>> {
    let table = &session.tables().ledger;
    let sql = format!("SELECT DISTINCT location FROM {table} WHERE shop_id = {shop} AND movement_count > 0");
    session.query(sql).await?.into_iter().map(location).collect()
}

/// Those of the locations that are registered. An old snapshot may miss one, which is then registered again.
pub(crate) async fn registered(
    session: &mut Session<'_>,
    shop: ShopId,
    locations: Vec<Location>,
) -> Result<Vec<Location>> {
    find(session, shop, locations.iter().map(name_key).collect(), "").await
}

/// Returns the first spelling of each folded name, as of now at any isolation level.
pub(crate) async fn register(
    session: &mut Session<'_>,
    shop: ShopId,
    locations: Vec<Location>,
) -> Result<HashMap<String, Location>> {
    // Sorted, so that rivals lock them in one order.
    let mut rows = BTreeMap::new();
    for location in &locations {
        rows.entry(folded_key(location)).or_insert(location);
        rows.insert(name_key(location), location);
    }
    let values = rows.iter().map(|(key, location)| format!("({shop},{key},'',{},{NOW})", Text(*location)));
    let insert = Script::insert(&session.tables().changes, COLUMNS, values, " ON DUPLICATE KEY UPDATE id = id");
    session.run(insert).await?;
    let first = find(session, shop, locations.iter().map(folded_key).collect(), "FOR UPDATE").await?;
    Ok(first.into_iter().map(|location| (location.folded(), location)).collect())
}

async fn find(session: &mut Session<'_>, shop: ShopId, keys: Vec<String>, lock: &str) -> Result<Vec<Location>> {
    let head = format!("SELECT result FROM {} FORCE INDEX (PRIMARY)", session.tables().changes);
    let script = Script::for_keys(&head, keys.into_iter().map(|id| RegistryKey(shop, id)), lock);
    session.query(script).await?.into_iter().map(location).collect()
}

fn folded_key(location: &Location) -> String {
    format!("x'ff00{:x}'", Sha256::digest(location.folded()))
}

fn name_key(location: &Location) -> String {
    format!("x'ff01{:x}'", Sha256::digest(location.as_str()))
}

fn location(row: Row) -> Result<Location> {
    name(&columns::<String>(row)?)
}
