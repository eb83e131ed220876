//! Reads what a batch of reserves can learn from committed rows, without a lock.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::db::{Check, Session};
use super::read::select_reservations;
use super::rows::{LEDGER_COLUMNS, in_group, next_ledger, read_record};
use super::sql::{Columns, NOW, Script, columns, name, predicate};
use super::stock::{from_pools, is_unclaimed};
use crate::model::keys::{GroupId, ItemKey, ReservationKey, StockKey};
use crate::model::ledger::Ledger;
use crate::model::placement::Stock;
use crate::model::plan::{ReserveRequest, SeenStock, Snapshot};
use crate::{Item, Location, Result, Shipping, ShopId, limits};

/// Ledger rows that one statement counts, unless one item has more.
const COUNTS_PER_STATEMENT: usize = 100;

/// A stock's id; its free, freed and lapsed units; and from its ledger row the shop, the item, [`tables_in_use`] and
/// whether the location sells.
type CountRow = (u64, i64, i64, i64, u64, Option<String>, u8, Option<bool>);

/// One item's ledger rows whose free units must be counted exactly.
struct Recount {
    item: ItemKey,
    demand: i64,
    /// No location that some cart may use has plenty, so the item may be sold out and all of them are counted.
    is_whole: bool,
    rows: BTreeMap<StockKey, Ledger>,
}

pub(crate) async fn take(session: &mut Session<'_>, batch: &[&ReserveRequest]) -> Result<Snapshot> {
    let mut demand = BTreeMap::<ItemKey, i64>::new();
    for request in batch {
        for (item, quantity) in request.cart.quantities.iter() {
            *demand.entry(ItemKey::new(request.key.shop, item)).or_default() += i64::from(quantity);
        }
    }
    let keys: BTreeSet<_> = batch.iter().map(|request| &request.key).collect();
    let scripts = vec![select_stock(session, demand.keys()), select_records(session, &keys)];
    let (mut rows, now) = session.query_each_checked(scripts, Check::Primary).await?;
    let records = rows.pop().into_iter().flatten().map(read_record).collect::<Result<_>>()?;
    let mut stock = HashMap::<_, HashMap<_, BTreeMap<_, _>>>::new();
    for mut row in rows.into_iter().flatten() {
        let mut columns = Columns::of(&mut row);
        let (StockKey { shop, item, location }, ledger) = next_ledger(&mut columns)?;
        let shipping = Shipping { priority: columns.next()?, sells: columns.next::<Option<bool>>()? != Some(false) };
        if !ledger.sale.is_removed {
            stock.entry(shop).or_default().entry(item).or_default().insert(location, SeenStock::new(ledger, shipping));
        }
    }
    let mut snapshot = Snapshot::new(now, stock, records);

    let recounts = to_recount(&snapshot, batch, &demand);
    if !recounts.is_empty() {
        // A cart that ships from one location is sold out by its items together, which must be of one moment.
        let is_joint = batch.iter().any(|request| request.cart.routing.one_location);
        let per_statement = if is_joint { usize::MAX } else { COUNTS_PER_STATEMENT };
        recount(session, &mut snapshot, &recounts, per_statement, &keys).await?;
    }
    Ok(snapshot)
}

fn select_stock<'a>(session: &Session<'_>, items: impl Iterator<Item = &'a ItemKey>) -> Script {
    Script::for_keys(&format!("SELECT {LEDGER_COLUMNS}, priority, sells {}", from_stock(session)), items, "")
}

fn from_stock(session: &Session<'_>) -> String {
    let (ledger, locations) = (&session.tables().ledger, &session.tables().locations);
    format!("FROM {ledger} FORCE INDEX (PRIMARY) LEFT JOIN {locations} USING (shop_id, location)")
}

fn select_records(session: &Session<'_>, keys: &BTreeSet<&ReservationKey>) -> Script {
    select_reservations(session, keys.iter().copied(), "SELECT", "")
}

/// A cart's locations are in doubt up to the first whose ledger row alone could serve the whole batch.
fn to_recount(snapshot: &Snapshot, batch: &[&ReserveRequest], demand: &BTreeMap<ItemKey, i64>) -> Vec<Recount> {
    let mut recounts = BTreeMap::<ItemKey, Recount>::new();
    for ReserveRequest { key: ReservationKey { shop, .. }, cart, .. } in batch {
        let view = snapshot.view(*shop, None);
        let has_plenty = |item: &Item, location: &Location| {
            view.level(item, location)
                .is_some_and(|level| level.sells && level.free >= demand[&ItemKey::new(*shop, item)])
        };
        let mut serves_cart = HashMap::new();
        for (item, _) in cart.quantities.iter() {
            let key = ItemKey::new(*shop, item);
            let Some(all) = snapshot.locations(*shop, item) else { continue };
            if recounts.get(&key).is_some_and(|recount| recount.is_whole) {
                continue;
            }
            let (demand, mut candidates) = (demand[&key], cart.routing.candidates(item, &view).peekable());
            let mut is_ample = |location: &Location| {
                let serves_all = || cart.quantities.iter().all(|(item, _)| has_plenty(item, location));
                all[location].shipping.sells
                    && all[location].free >= demand
                    && (!cart.routing.one_location || *serves_cart.entry(location.clone()).or_insert_with(serves_all))
            };
            let mut short: Vec<_> = std::iter::from_fn(|| candidates.next_if(|location| !is_ample(location))).collect();
            short.retain(|location| all[*location].shipping.sells);
            if !short.is_empty() {
                let new = || Recount { item: key.clone(), demand, is_whole: false, rows: BTreeMap::new() };
                let recount = recounts.entry(key.clone()).or_insert_with(new);
                recount.is_whole = candidates.peek().is_none();
                let counted = if recount.is_whole { all.keys().collect() } else { short };
                recount.rows.extend(counted.into_iter().map(|at| (StockKey::new(*shop, item, at), all[at].ledger)));
            }
        }
    }
    recounts.into_values().collect()
}

/// "Sold out" rests on this read. Each item's ledger rows, pools, lapsed holds and pending changes come from one
/// statement, and so from one moment. Rows that are only locked still count as free.
async fn recount(
    session: &mut Session<'_>,
    snapshot: &mut Snapshot,
    recounts: &[Recount],
    rows_per_statement: usize,
    keys: &BTreeSet<&ReservationKey>,
) -> Result<()> {
    let (mut counts, mut start, mut size) = (Script::default(), 0, 0);
    for (end, recount) in (1..).zip(recounts) {
        size += recount.rows.len();
        if size >= rows_per_statement || end == recounts.len() {
            counts.append(select_counts(session, &recounts[start..end]));
            (start, size) = (end, 0);
        }
    }
    // An earlier try of the same request may have taken the stock since its id was read.
    let mut rows = session.query_each(vec![counts, select_records(session, keys)]).await?;
    let records: HashMap<_, _> = rows.pop().into_iter().flatten().map(read_record).collect::<Result<_>>()?;
    let changed = keys.iter().filter(|key| records.get(key) != snapshot.records.get(key));
    snapshot.changed_ids = changed.map(|key| (*key).clone()).collect();

    let mut counted = HashMap::new();
    for Recount { rows, demand, .. } in recounts {
        for (key, row) in rows {
            counted.extend(
                snapshot.seen(key).map(|seen| (row.id.group_id, (key, *demand, SeenStock { free: 0, ..*seen }))),
            );
        }
    }
    for row in rows.into_iter().flatten() {
        let (group_id, free, freed, lapsed, shop, item, uses, sells): CountRow = columns(row)?;
        match counted.get_mut(&GroupId(group_id)) {
            Some((_, _, seen)) if uses <= tables_in_use(&seen.ledger) && sells != Some(!seen.shipping.sells) => {
                (seen.free, seen.freed, seen.lapsed) =
                    (seen.free + free + freed, seen.freed + freed, seen.lapsed + lapsed);
            }
            // It is a new location, has opened or closed, or has got rows in a table that the statement did not read.
            _ => snapshot
                .changed_items
                .extend(item.map(|item| name(&item)).transpose()?.map(|item| ItemKey { shop: ShopId(shop), item })),
        }
    }
    for (key, demand, seen) in counted.into_values() {
        // A cut between the two reads can leave a location short although its count stopped early.
        if seen.lapsed >= lapsed_to_count(&seen.ledger, demand) && seen.free + seen.lapsed < demand {
            snapshot.changed_items.insert(key.item_key());
        }
        if let Some(locations) = snapshot.stock.get_mut(&key.shop).and_then(|items| items.get_mut(&key.item)) {
            locations.insert(key.location.clone(), seen);
        }
    }
    Ok(())
}

/// 1 if the stock may have held lines, and 2 if it may have unit rows too. [`select_counts`] has the same in SQL.
fn tables_in_use(ledger: &Ledger) -> u8 {
    u8::from(ledger.allotted > 0) + u8::from(ledger.may_have_units())
}

/// Each line holds a unit or more. Without a limit, every batch would read all the carts that were ever abandoned.
fn lapsed_to_count(ledger: &Ledger, demand: i64) -> i64 {
    demand.saturating_sub(ledger.spare().min(0))
}

fn select_counts(session: &Session<'_>, recounts: &[Recount]) -> String {
    let tables = session.tables();
    let (whole, partial): (Vec<_>, Vec<_>) = recounts.iter().partition(|recount| recount.is_whole);
    let items = predicate(&Vec::from_iter(whole.iter().map(|recount| &recount.item)));
    let keys = predicate(&Vec::from_iter(partial.iter().flat_map(|recount| recount.rows.keys())));
    let ledgers = || recounts.iter().flat_map(|recount| recount.rows.values());
    let mut sql = format!(
        "SELECT inventory_group_id, settled_on_hand - floor - allotted, 0, 0, shop_id, item, \
         (allotted > 0) + (allotted > 0 AND first_unit_id < next_unit_id), sells \
         {} WHERE ({items} OR {keys}) AND NOT is_removed \
         UNION ALL SELECT inventory_group_id, 0, freed, 0, 0, NULL, 0, NULL FROM {} FORCE INDEX (PRIMARY) \
         WHERE {} AND freed > 0",
        from_stock(session),
        tables.pending,
        predicate(&Vec::from_iter(ledgers().map(|row| row.id)))
    );
    let pools: Vec<_> = ledgers().filter(|row| row.may_have_units()).collect();
    if !pools.is_empty() {
        sql += &format!(
            " UNION ALL SELECT inventory_group_id, COUNT(*), 0, 0, 0, NULL, 0, NULL {}",
            from_pools(session, &pools)
        );
    }
    let lapsed = select_lapsed(session, recounts);
    if !lapsed.is_empty() {
        sql += &format!(
            " UNION ALL SELECT inventory_group_id, 0, 0, SUM(quantity), 0, NULL, 0, NULL FROM ({lapsed}) AS lapsed \
             GROUP BY inventory_group_id"
        );
    }
    sql
}

/// A select of its own costs more than a few rows do, so only stock with many holds gets one, with its limit.
fn select_lapsed(session: &Session<'_>, recounts: &[Recount]) -> String {
    let head = format!(
        "SELECT inventory_group_id, quantity FROM {} AS line FORCE INDEX (PRIMARY) \
         WHERE expires_at_us <= {NOW} AND {} AND",
        session.tables().quantities,
        is_unclaimed(session.tables(), "")
    );
    let (mut selects, mut few) = (Vec::new(), Vec::new());
    for Recount { rows, demand, .. } in recounts {
        for row in rows.values().filter(|row| row.allotted > 0) {
            let most = lapsed_to_count(row, *demand);
            if row.allotted.saturating_sub(most) > limits::POOL_UNITS as i64 {
                selects.push(format!("({head} {} LIMIT {most})", in_group(row.id)));
            } else {
                few.push(row.id);
            }
        }
    }
    if !few.is_empty() {
        selects.push(format!("({head} {})", predicate(&few)));
    }
    selects.join(" UNION ALL ")
}
