//! The locations of a shop.
//!
//! The ledger has no index by location, so listing them reads all of the shop's rows. To do that only once for each,
//! a location in use is registered with two rows of `inventory_changes`. One is keyed by its name. The other is keyed
//! by its folded name and holds the first spelling, so that rivals who create similar locations queue on it. Their ids
//! start with a byte that UTF-8, and so a change id, never has.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mysql_async::Row;
use sha2::{Digest, Sha256};

use crate::db::{NOW, Script, Session, Text, columns, unreadable};
use crate::ops::receipt::COLUMNS;
use crate::{Location, Result};

/// Every location in which the shop has a count.
pub(super) async fn shop_locations(session: &mut Session<'_>) -> Result<BTreeSet<Location>> {
    let (table, shop) = (&session.tables().ledger, session.shop);
    let sql = format!("SELECT DISTINCT location FROM {table} WHERE shop_id = {shop} AND movement_count > 0");
    session.query(sql).await?.into_iter().map(location).collect()
}

/// Those of the locations that are registered. An old snapshot may miss one, which is then registered again.
pub(super) async fn registered(session: &mut Session<'_>, locations: Vec<Location>) -> Result<Vec<Location>> {
    find(session, locations.iter().map(name_key).collect(), "").await
}

/// Returns the first spelling of each folded name, as of now at any isolation level.
pub(super) async fn register(session: &mut Session<'_>, locations: Vec<Location>) -> Result<HashMap<String, Location>> {
    // Sorted, so that rivals lock them in one order.
    let mut rows = BTreeMap::new();
    for location in &locations {
        rows.entry(folded_key(location)).or_insert(location);
        rows.insert(name_key(location), location);
    }
    let shop = session.shop;
    let values = rows.iter().map(|(key, location)| format!("({shop},{key},'',{},{NOW})", Text(*location)));
    let insert = Script::insert(&session.tables().changes, COLUMNS, values, " ON DUPLICATE KEY UPDATE id = id");
    session.run(insert).await?;
    let first = find(session, locations.iter().map(folded_key).collect(), "FOR UPDATE").await?;
    Ok(first.into_iter().map(|location| (location.folded(), location)).collect())
}

async fn find(session: &mut Session<'_>, keys: Vec<String>, lock: &str) -> Result<Vec<Location>> {
    let (table, shop) = (&session.tables().changes, session.shop);
    let head = format!("SELECT result FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND id IN");
    session.query(Script::for_keys(&head, keys, lock)).await?.into_iter().map(location).collect()
}

fn folded_key(location: &Location) -> String {
    format!("x'ff00{:x}'", Sha256::digest(location.folded()))
}

fn name_key(location: &Location) -> String {
    format!("x'ff01{:x}'", Sha256::digest(location.as_str()))
}

fn location(row: Row) -> Result<Location> {
    columns::<String>(row)?.parse().map_err(unreadable)
}
