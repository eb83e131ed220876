use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Audit, Problem};
use crate::book::Ledger;
use crate::db::{Session, Text, columns, unreadable};
use crate::names::{GroupId, PoolId, StockKey};
use crate::ops::read::after_key;
use crate::reservation::Record;
use crate::{ReservationId, Result, limits};

const PAGE: usize = 5_000;

/// A row of `reserved_quantities`: its stock, deadline and quantity.
pub(super) type LineRow = (GroupId, u64, u32);

pub(super) fn line_rows(record: &Record) -> BTreeSet<LineRow> {
    record.allotted_lines().iter().map(|line| (line.group_id, record.expires_at.micros, line.quantity)).collect()
}

/// What the other tables say about one ledger row.
#[derive(Debug, Default)]
struct Totals {
    held: i64,
    moved: i64,
    claimed: i64,
    deducted: i64,
    /// Units claimed by a store outside MySQL, which leaves the pool as it was.
    unfiled: i64,
}

/// The unit rows of one pool.
#[derive(Debug)]
struct Units {
    count: i64,
    lowest_id: u64,
    highest_id: u64,
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub(super) audit: Audit,
    /// The rows found for each reservation whose lines are wrong.
    pub(super) wrong_lines: BTreeMap<ReservationId, BTreeSet<LineRow>>,
}

pub(crate) async fn audit(session: &mut Session<'_>) -> Result<Audit> {
    Ok(examine(session).await?.audit)
}

/// Memory grows with the ledger and the open holds, and not with past sales.
pub(super) async fn examine(session: &mut Session<'_>) -> Result<Findings> {
    session.begin_snapshot().await?;
    let mut findings = Findings::default();
    let pools = count_units(session).await?;
    let mut totals = sum_movements(session).await?;
    for (group_id, units) in crate::outside::unfiled_units(session).await? {
        let totals = totals.entry(group_id).or_default();
        (totals.claimed, totals.unfiled) = (units, units);
    }
    check_reservations(session, &mut totals, &mut findings).await?;
    check_ledger(session, pools, totals, &mut findings.audit).await?;
    session.commit().await?;
    Ok(findings)
}

async fn count_units(session: &mut Session<'_>) -> Result<BTreeMap<PoolId, Units>> {
    let (table, shop, ids) = (&session.tables().units, session.shop, "inventory_item_id, inventory_group_id");
    let sql = format!("SELECT {ids}, COUNT(*), MIN(id), MAX(id) FROM {table} WHERE shop_id = {shop} GROUP BY {ids}");
    let pool = |row| {
        let (item_id, group_id, count, lowest_id, highest_id) = columns(row)?;
        Ok((PoolId { item_id, group_id: GroupId(group_id) }, Units { count, lowest_id, highest_id }))
    };
    session.query(sql).await?.into_iter().map(pool).collect()
}

async fn sum_movements(session: &mut Session<'_>) -> Result<HashMap<GroupId, Totals>> {
    let (movements, shop) = (&session.tables().movements, session.shop);
    let mut totals = HashMap::<_, Totals>::new();
    let sql = format!(
        "SELECT inventory_group_id, SUM(delta), -SUM(IF(cause = 'claim', delta, 0)) FROM {movements} \
         WHERE shop_id = {shop} GROUP BY inventory_group_id"
    );
    for row in session.query(sql).await? {
        let (group_id, moved, deducted) = columns(row)?;
        let totals = totals.entry(GroupId(group_id)).or_default();
        (totals.moved, totals.deducted) = (moved, deducted);
    }
    Ok(totals)
}

async fn check_reservations(
    session: &mut Session<'_>,
    totals: &mut HashMap<GroupId, Totals>,
    findings: &mut Findings,
) -> Result<()> {
    let (reservations, quantities, shop) = (&session.tables().reservations, &session.tables().quantities, session.shop);
    let mut lines = BTreeMap::<ReservationId, BTreeSet<LineRow>>::new();
    let sql = format!(
        "SELECT reservation_id, inventory_group_id, expires_at_us, quantity FROM {quantities} WHERE shop_id = {shop}"
    );
    for row in session.query(sql).await? {
        let (id, group_id, expires_at, quantity) = columns::<(String, _, _, _)>(row)?;
        lines.entry(id.parse().map_err(unreadable)?).or_default().insert((GroupId(group_id), expires_at, quantity));
    }

    let mut after = "TRUE".to_owned();
    loop {
        let sql = format!(
            "SELECT {} FROM {reservations} WHERE shop_id = {shop} AND {after} ORDER BY id LIMIT {PAGE}",
            Record::COLUMNS
        );
        let page = session.query(sql).await?.into_iter().map(Record::from_row).collect::<Result<Vec<_>>>()?;
        let Some((last, _)) = page.last() else { break };
        after = format!("id > {}", Text(last));
        for (id, record) in page {
            findings.audit.reservations += 1;
            for line in record.allotted_lines() {
                totals.entry(line.group_id).or_default().held += i64::from(line.quantity);
            }
            for line in record.claimed_lines() {
                totals.entry(line.group_id).or_default().claimed += i64::from(line.quantity);
            }
            let found = lines.remove(&id).unwrap_or_default();
            if found != line_rows(&record) {
                findings.wrong_lines.insert(id, found);
            }
        }
    }
    findings.wrong_lines.append(&mut lines);
    findings.audit.problems.extend(findings.wrong_lines.keys().map(|id| Problem::Lines { reservation: id.clone() }));
    Ok(())
}

async fn check_ledger(
    session: &mut Session<'_>,
    mut pools: BTreeMap<PoolId, Units>,
    mut totals: HashMap<GroupId, Totals>,
    audit: &mut Audit,
) -> Result<()> {
    let (table, shop, columns) = (&session.tables().ledger, session.shop, Ledger::COLUMNS);
    let mut after = "TRUE".to_owned();
    loop {
        let sql = format!(
            "SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND {after} \
             ORDER BY item, location LIMIT {PAGE}"
        );
        let page = session.query(sql).await?.into_iter().map(Ledger::from_row).collect::<Result<Vec<_>>>()?;
        let Some((last, _)) = page.last() else { break };
        after = after_key(&last.item, &last.location);
        for (key, ledger) in page {
            audit.stock_rows += 1;
            let totals = totals.remove(&ledger.pool.group_id).unwrap_or_default();
            compare(&key, &ledger, pools.remove(&ledger.pool), &totals, &mut audit.problems);
        }
    }
    audit.problems.extend(pools.into_iter().map(|(pool, units)| Problem::StrayUnits {
        inventory_item_id: pool.item_id,
        inventory_group_id: pool.group_id.0,
        units: units.count,
    }));
    let in_use = totals.into_iter().filter(|(_, totals)| totals.held + totals.claimed > 0);
    let missing: BTreeSet<_> = in_use.map(|(group_id, _)| group_id.0).collect();
    audit
        .problems
        .extend(missing.into_iter().map(|inventory_group_id| Problem::MissingLedgerRow { inventory_group_id }));
    Ok(())
}

fn compare(key: &StockKey, ledger: &Ledger, pool: Option<Units>, totals: &Totals, problems: &mut Vec<Problem>) {
    let Ledger { on_hand, allotted, first_unit_id, next_unit_id, .. } = *ledger;
    let Totals { held, moved, claimed, deducted, unfiled } = *totals;
    let units = pool.as_ref().map_or(0, |pool| pool.count);
    let (item, location) = (|| key.item.clone(), || key.location.clone());
    if allotted != units + held {
        problems.push(Problem::Allotment { item: item(), location: location(), allotted, units, held });
    }
    if let Some(Units { lowest_id, highest_id, .. }) = pool
        && (units + held > on_hand + unfiled
            || units > limits::POOL_UNITS as i64
            || lowest_id < first_unit_id
            || highest_id >= next_unit_id)
    {
        problems.push(Problem::Pool { item: item(), location: location(), units });
    }
    if moved != on_hand {
        problems.push(Problem::History { item: item(), location: location(), on_hand, moved });
    }
    if claimed != deducted {
        problems.push(Problem::Claims { item: item(), location: location(), claimed, deducted });
    }
}
