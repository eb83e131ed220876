//! The locations of a shop, and their settings.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sha2::{Digest, Sha256};

use super::db::Session;
use super::rows::{key, read_ledger, values};
use super::sql::{Script, Text, columns, name};
use super::stock::select_ledger;
use crate::model::keys::{ItemKey, LocationKey};
use crate::{Item, Location, LocationSettings, Result, Shipping, ShopId};

/// A row of `inventory_location_spellings`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SpellingKey(ShopId, String);

key!(SpellingKey, |SpellingKey(shop, digest)| ["shop_id" = shop.0], "folded" = "x'{digest}'");
key!(LocationKey, |key| ["shop_id" = key.shop.0], "location" = "{}", Text(&key.location));

/// The locations in which each of these items has a count.
pub(crate) async fn of_items(session: &mut Session<'_>, items: Vec<ItemKey>) -> Result<HashMap<Item, Vec<Location>>> {
    let lock = if session.is_callers() { "LOCK IN SHARE MODE" } else { "" };
    let mut locations = HashMap::<_, Vec<_>>::new();
    for row in session.query(select_ledger(session, items, "SELECT", lock)).await? {
        let (key, ledger) = read_ledger(row)?;
        if ledger.exists() {
            locations.entry(key.item).or_default().push(key.location);
        }
    }
    Ok(locations)
}

fn select(session: &Session<'_>) -> String {
    format!("SELECT shop_id, location, priority, sells FROM {} FORCE INDEX (PRIMARY)", session.tables().locations)
}

fn read(row: mysql_async::Row) -> Result<(LocationKey, Shipping)> {
    let (shop, location, priority, sells): (u64, String, Option<i32>, bool) = columns(row)?;
    Ok((LocationKey { shop: ShopId(shop), location: name(&location)? }, Shipping { priority, sells }))
}

/// Every location of the shop, in shipping order.
pub(crate) async fn of_shop(session: &mut Session<'_>, shop: ShopId) -> Result<Vec<LocationSettings>> {
    let sql = format!("{} WHERE shop_id = {shop} ORDER BY location", select(session));
    let settings = |row| read(row).map(|(key, shipping)| LocationSettings { location: key.location, shipping });
    let mut all = session.query(sql).await?.into_iter().map(settings).collect::<Result<Vec<_>>>()?;
    all.sort_by_key(|settings| settings.shipping.rank());
    Ok(all)
}

/// Those of the locations that the shop has. An old snapshot may miss one, which is then registered again.
pub(crate) async fn registered(session: &mut Session<'_>, keys: Vec<LocationKey>) -> Result<Vec<Location>> {
    Ok(find(session, keys, "").await?.into_keys().map(|key| key.location).collect())
}

/// The settings of locations that have stock, as of now at any isolation level.
pub(crate) async fn shipping(
    session: &mut Session<'_>,
    keys: BTreeSet<LocationKey>,
) -> Result<HashMap<LocationKey, Shipping>> {
    find(session, Vec::from_iter(keys), if session.is_callers() { "LOCK IN SHARE MODE" } else { "" }).await
}

pub(crate) async fn lock(session: &mut Session<'_>, key: &LocationKey) -> Result<Shipping> {
    Ok(find(session, vec![key.clone()], "FOR UPDATE").await?.remove(key).unwrap_or_default())
}

async fn find(session: &mut Session<'_>, keys: Vec<LocationKey>, lock: &str) -> Result<HashMap<LocationKey, Shipping>> {
    session.query(Script::for_keys(&select(session), keys, lock)).await?.into_iter().map(read).collect()
}

pub(crate) fn update(session: &Session<'_>, key: &LocationKey, Shipping { priority, sells }: Shipping) -> Script {
    let priority = priority.map_or_else(|| "NULL".to_owned(), |priority| priority.to_string());
    let head = format!(
        "UPDATE {} FORCE INDEX (PRIMARY) SET priority = {priority}, sells = {sells}",
        session.tables().locations
    );
    Script::for_keys(&head, [key], "")
}

/// Adds locations to the shop. Returns the first spelling of each folded name, as of now at any isolation level.
pub(crate) async fn register(
    session: &mut Session<'_>,
    shop: ShopId,
    locations: Vec<Location>,
) -> Result<HashMap<String, Location>> {
    // Sorted, so that rivals lock them in one order.
    let mut spellings = BTreeMap::new();
    for location in &locations {
        spellings.entry(SpellingKey(shop, format!("{:x}", Sha256::digest(location.folded())))).or_insert(location);
    }
    let (tables, tail) = (session.tables(), " ON DUPLICATE KEY UPDATE shop_id = shop_id");
    let rows = spellings.iter().map(|(key, location)| format!("({},{})", values(key), Text(*location)));
    let mut script = Script::insert(&tables.spellings, "shop_id, folded, location", rows, tail);
    let rows = BTreeSet::from_iter(&locations).into_iter().map(|location| format!("({shop},{})", Text(location)));
    script.append(Script::insert(&tables.locations, "shop_id, location", rows, tail));
    let head = format!("SELECT location FROM {} FORCE INDEX (PRIMARY)", tables.spellings);
    script.append(Script::for_keys(&head, spellings.keys(), "FOR UPDATE"));
    let first = |row| name::<Location>(&columns::<String>(row)?).map(|location| (location.folded(), location));
    session.query(script).await?.into_iter().map(first).collect()
}
