use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Audit, Problem};
use crate::book::Ledger;
use crate::db::{Session, Text, columns, unreadable};
use crate::names::{StockId, StockKey};
use crate::ops::read::after_key;
use crate::reservation::Record;
use crate::{ReservationId, Result, limits};

const PAGE: usize = 5_000;

/// A row of `reserved_quantities`: its stock, deadline and quantity.
pub(super) type LineRow = (StockId, u64, u32);

pub(super) fn line_rows(record: &Record) -> BTreeSet<LineRow> {
    record.allotted_lines().iter().map(|line| (line.stock_id, record.expires_at.micros, line.quantity)).collect()
}

/// What the other tables say about one ledger row.
#[derive(Debug, Default)]
struct Totals {
    units: i64,
    unit_ids: Option<(u64, u64)>,
    held: i64,
    moved: i64,
    claimed: i64,
    deducted: i64,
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
    let mut totals = sum_units_and_movements(session).await?;
    check_reservations(session, &mut totals, &mut findings).await?;
    check_ledger(session, totals, &mut findings.audit).await?;
    session.commit().await?;
    Ok(findings)
}

async fn sum_units_and_movements(session: &mut Session<'_>) -> Result<HashMap<StockId, Totals>> {
    let (units, movements, shop) = (&session.tables().units, &session.tables().movements, session.shop);
    let mut totals = HashMap::<_, Totals>::new();
    let sql =
        format!("SELECT stock_id, COUNT(*), MIN(id), MAX(id) FROM {units} WHERE shop_id = {shop} GROUP BY stock_id");
    for row in session.query(sql).await? {
        let (stock_id, units, lowest, highest) = columns(row)?;
        totals.insert(StockId(stock_id), Totals { units, unit_ids: Some((lowest, highest)), ..Totals::default() });
    }
    let sql = format!(
        "SELECT stock_id, SUM(delta), -SUM(IF(cause = 'claim', delta, 0)) FROM {movements} \
         WHERE shop_id = {shop} GROUP BY stock_id"
    );
    for row in session.query(sql).await? {
        let (stock_id, moved, deducted) = columns(row)?;
        let totals = totals.entry(StockId(stock_id)).or_default();
        (totals.moved, totals.deducted) = (moved, deducted);
    }
    Ok(totals)
}

async fn check_reservations(
    session: &mut Session<'_>,
    totals: &mut HashMap<StockId, Totals>,
    findings: &mut Findings,
) -> Result<()> {
    let (reservations, quantities, shop) = (&session.tables().reservations, &session.tables().quantities, session.shop);
    let mut lines = BTreeMap::<ReservationId, BTreeSet<LineRow>>::new();
    let sql =
        format!("SELECT reservation_id, stock_id, expires_at_us, quantity FROM {quantities} WHERE shop_id = {shop}");
    for row in session.query(sql).await? {
        let (id, stock_id, expires_at, quantity) = columns::<(String, _, _, _)>(row)?;
        lines.entry(id.parse().map_err(unreadable)?).or_default().insert((StockId(stock_id), expires_at, quantity));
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
                totals.entry(line.stock_id).or_default().held += i64::from(line.quantity);
            }
            for line in record.claimed_lines() {
                totals.entry(line.stock_id).or_default().claimed += i64::from(line.quantity);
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
    mut totals: HashMap<StockId, Totals>,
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
            compare(&key, &ledger, &totals.remove(&ledger.stock_id).unwrap_or_default(), &mut audit.problems);
        }
    }
    let in_use = totals.into_iter().filter(|(_, totals)| totals.units + totals.held + totals.claimed > 0);
    let missing: BTreeSet<_> = in_use.map(|(stock_id, _)| stock_id.0).collect();
    audit.problems.extend(missing.into_iter().map(|stock_id| Problem::MissingLedgerRow { stock_id }));
    Ok(())
}

fn compare(key: &StockKey, ledger: &Ledger, totals: &Totals, problems: &mut Vec<Problem>) {
    let Ledger { on_hand, allotted, first_unit_id, next_unit_id, .. } = *ledger;
    let Totals { units, unit_ids, held, moved, claimed, deducted } = *totals;
    let (item, location) = (|| key.item.clone(), || key.location.clone());
    if allotted != units + held {
        problems.push(Problem::Allotment { item: item(), location: location(), allotted, units, held });
    }
    if let Some((lowest, highest)) = unit_ids
        && (units + held > on_hand
            || units > limits::POOL_UNITS as i64
            || lowest < first_unit_id
            || highest >= next_unit_id)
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
