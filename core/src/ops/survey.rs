//! What a batch of reserves can learn from committed rows, without a lock.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use mysql_async::Row;

use super::reserve::Reserve;
use crate::book::Ledger;
use crate::db::{NOW, Script, Session, Text, columns};
use crate::names::{GroupId, StockKey};
use crate::reservation::Record;
use crate::{Item, Location, ReservationId, Result, Timestamp, limits};

/// Ledger rows whose pools and lapsed holds one statement counts, unless one item has more.
const COUNTS_PER_STATEMENT: usize = 100;

#[derive(Debug, Clone, Copy)]
pub(super) struct Level {
    pub(super) ledger: Ledger,
    /// On hand and not held. A lower bound for an item whose first choice has plenty, and exact for any other.
    pub(super) free: i64,
    /// Held past its deadline, and free once its reservations are marked expired. The count may stop at what the batch needs.
    pub(super) lapsed: i64,
}

#[derive(Debug)]
pub(super) struct Survey {
    pub(super) now: Timestamp,
    pub(super) taken: Instant,
    pub(super) stock: HashMap<Item, BTreeMap<Location, Level>>,
    pub(super) records: HashMap<ReservationId, Record>,
    /// What changed between two reads, and so cannot be judged.
    unsettled_items: BTreeSet<Item>,
    unsettled_ids: BTreeSet<ReservationId>,
}

impl Survey {
    pub(super) async fn take(session: &mut Session<'_>, batch: &[Reserve]) -> Result<Self> {
        let mut demand = BTreeMap::<&Item, i64>::new();
        for (item, quantity) in batch.iter().flat_map(|request| request.cart.quantities.iter()) {
            *demand.entry(item).or_default() += i64::from(quantity);
        }

        let mut script = select_items(session, demand.keys().copied());
        script.append(select_records(session, batch));
        let (rows, now) = session.query_on_primary(script).await?;
        let mut survey = Self {
            now,
            taken: Instant::now(),
            stock: HashMap::new(),
            records: HashMap::new(),
            unsettled_items: BTreeSet::new(),
            unsettled_ids: BTreeSet::new(),
        };
        for row in rows {
            if is_record(&row) {
                survey.records.extend([Record::from_row(row)?]);
            } else {
                let (key, ledger) = Ledger::from_row(row)?;
                let level = Level { ledger, free: ledger.spare(), lapsed: 0 };
                survey.stock.entry(key.item).or_default().insert(key.location, level);
            }
        }

        let mut in_doubt = BTreeMap::new();
        for request in batch {
            for (item, _) in request.cart.quantities.iter() {
                let Some(levels) = survey.stock.get(item) else { continue };
                let candidates = request.cart.routing.candidates(levels);
                if candidates.first().is_some_and(|(_, first)| first.free < demand[item]) {
                    in_doubt.insert(item, demand[item]);
                }
            }
        }
        if !in_doubt.is_empty() {
            survey.count_exactly(session, batch, &in_doubt).await?;
        }
        Ok(survey)
    }

    /// "Sold out" rests on this read. Each item's ledger, pools and lapsed holds come from one statement, and so from
    /// one moment. Rows that are only locked still count as free.
    async fn count_exactly(
        &mut self,
        session: &mut Session<'_>,
        batch: &[Reserve],
        demand: &BTreeMap<&Item, i64>,
    ) -> Result<()> {
        let mut script = Script::default();
        let mut keys = HashMap::new();
        let mut group = Vec::new();
        for (index, (item, units)) in demand.iter().enumerate() {
            for (location, level) in self.stock.get_mut(item).into_iter().flatten() {
                level.free = 0;
                group.push((*item, level.ledger, lapsed_to_count(&level.ledger, *units)));
                keys.insert(level.ledger.pool.group_id, StockKey::new(item, location));
            }
            if group.len() >= COUNTS_PER_STATEMENT || index + 1 == demand.len() {
                script.append(select_counts(session, &std::mem::take(&mut group)));
            }
        }
        // An earlier try of the same request may have taken the stock since its id was read.
        script.append(select_records(session, batch));

        let mut records = HashMap::new();
        for row in session.query(script).await? {
            if is_record(&row) {
                records.extend([Record::from_row(row)?]);
                continue;
            }
            let (group_id, item, free, lapsed): (u64, Option<String>, i64, i64) = columns(row)?;
            let key = keys.get(&GroupId(group_id));
            match key.and_then(|key| self.stock.get_mut(&key.item)?.get_mut(&key.location)) {
                Some(level) => (level.free, level.lapsed) = (level.free + free, level.lapsed + lapsed),
                None => self.unsettled_items.extend(item.and_then(|item| item.parse().ok())),
            }
        }
        for (item, units) in demand {
            // A cut between the two reads can leave a location short although its count stopped early.
            let is_cut_short = |level: &Level| {
                level.lapsed >= lapsed_to_count(&level.ledger, *units) && level.free + level.lapsed < *units
            };
            if self.stock.get(item).is_some_and(|levels| levels.values().any(is_cut_short)) {
                self.unsettled_items.insert((*item).clone());
            }
        }
        let changed = batch.iter().map(|request| &request.id).filter(|id| records.get(id) != self.records.get(id));
        self.unsettled_ids = changed.cloned().collect();
        Ok(())
    }

    pub(super) fn is_unsettled(&self, request: &Reserve) -> bool {
        self.unsettled_ids.contains(&request.id)
            || request.cart.quantities.iter().any(|(item, _)| self.unsettled_items.contains(item))
    }

    pub(super) fn level(&self, key: &StockKey) -> Option<&Level> {
        self.stock.get(&key.item)?.get(&key.location)
    }
}

/// Each line holds a unit or more. Without a limit, every batch would read all the carts that were ever abandoned.
fn lapsed_to_count(ledger: &Ledger, demand: i64) -> i64 {
    demand.saturating_sub(ledger.spare().min(0))
}

fn is_record(row: &Row) -> bool {
    row.columns_ref().first().is_some_and(|column| column.name_ref() == b"id")
}

pub(super) fn select_items<'a>(session: &Session<'_>, items: impl Iterator<Item = &'a Item>) -> Script {
    let (table, shop, columns) = (&session.tables().ledger, session.shop, Ledger::COLUMNS);
    let head = format!("SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND item IN");
    Script::for_keys(&head, items.map(Text), "")
}

fn select_records(session: &Session<'_>, batch: &[Reserve]) -> Script {
    let (table, shop, columns) = (&session.tables().reservations, session.shop, Record::COLUMNS);
    let head = format!("SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND id IN");
    Script::for_keys(&head, batch.iter().map(|request| Text(&request.id)), "")
}

fn select_counts(session: &Session<'_>, group: &[(&Item, Ledger, i64)]) -> String {
    let (tables, shop) = (session.tables(), session.shop);
    let list = |separator, part: &dyn Fn(&Item, &Ledger) -> String| {
        group.iter().map(|(item, ledger, _)| part(item, ledger)).collect::<Vec<_>>().join(separator)
    };
    let items = list(",", &|item, _| Text(item).to_string());
    let pools = list(" OR ", &|_, row| format!("({} AND id >= {})", row.pool, row.first_unit_id));
    let lapsed = select_lapsed(session, group);
    format!(
        "SELECT inventory_group_id, item, on_hand - allotted, 0 FROM {ledger} FORCE INDEX (PRIMARY) \
         WHERE shop_id = {shop} AND item IN ({items}) \
         UNION ALL SELECT inventory_group_id, NULL, COUNT(*), 0 FROM {units} \
         WHERE shop_id = {shop} AND ({pools}) GROUP BY inventory_item_id, inventory_group_id \
         UNION ALL SELECT inventory_group_id, NULL, 0, SUM(quantity) FROM ({lapsed}) AS lapsed \
         GROUP BY inventory_group_id",
        ledger = tables.ledger,
        units = tables.units,
    )
}

/// A select of its own costs more than a few rows do, so only stock with many holds gets one, with its limit.
fn select_lapsed(session: &Session<'_>, group: &[(&Item, Ledger, i64)]) -> String {
    let (table, shop) = (&session.tables().quantities, session.shop);
    let head = format!(
        "SELECT inventory_group_id, quantity FROM {table} FORCE INDEX (PRIMARY) \
         WHERE shop_id = {shop} AND expires_at_us <= {NOW} AND inventory_group_id"
    );
    let (mut selects, mut few) = (Vec::new(), Vec::new());
    for (_, Ledger { pool, allotted, .. }, most) in group {
        if allotted.saturating_sub(*most) > limits::POOL_UNITS as i64 {
            selects.push(format!("({head} = {} LIMIT {most})", pool.group_id));
        } else {
            few.push(pool.group_id.to_string());
        }
    }
    if !few.is_empty() {
        selects.push(format!("({head} IN ({}))", few.join(",")));
    }
    selects.join(" UNION ALL ")
}
