//! Checks one shop's tables against each other, in one snapshot.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::model::audit::{LineOfStock, Sums, lines_of_stock};
use crate::model::keys::GroupId;
use crate::store::{Session, audit as read, locations};
use crate::{Audit, Item, Problem, ReservationId, Result, ShopId};

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub(super) audit: Audit,
    /// The rows found for each reservation whose lines are wrong.
    pub(super) wrong_lines: BTreeMap<ReservationId, Vec<LineOfStock>>,
}

pub(crate) async fn audit(session: &mut Session<'_>, shop: ShopId) -> Result<Audit> {
    Ok(examine(session, shop).await?.audit)
}

/// Memory grows with the ledger and the open holds, and not with past sales.
pub(super) async fn examine(session: &mut Session<'_>, shop: ShopId) -> Result<Findings> {
    session.begin_snapshot().await?;
    let mut findings = Findings::default();
    let mut sums = read::sums(session, shop).await?;
    check_reservations(session, shop, &mut sums, &mut findings).await?;
    check_ledger(session, shop, sums, &mut findings.audit).await?;
    session.commit().await?;
    Ok(findings)
}

async fn check_reservations(
    session: &mut Session<'_>,
    shop: ShopId,
    sums: &mut HashMap<GroupId, Sums>,
    findings: &mut Findings,
) -> Result<()> {
    let (mut lines, mut last) = (read::held_lines(session, shop).await?, None);
    loop {
        for reservation in read::reservations(session, shop, last.take().as_ref()).await? {
            let (key, record) = reservation?;
            findings.audit.reservations += 1;
            for line in record.allotted_lines() {
                sums.entry(line.group_id).or_default().held += i64::from(line.quantity);
            }
            for line in &record.claimed {
                sums.entry(line.group_id).or_default().claimed += i64::from(line.quantity);
            }
            let found = lines.remove(&key.id).unwrap_or_default();
            if found != lines_of_stock(&record) {
                findings.wrong_lines.insert(key.id.clone(), found);
            }
            last = Some(key.id);
        }
        if last.is_none() {
            break;
        }
    }
    findings.wrong_lines.extend(lines);
    findings.audit.problems.extend(findings.wrong_lines.keys().map(|id| Problem::Lines { reservation: id.clone() }));
    Ok(())
}

async fn check_ledger(
    session: &mut Session<'_>,
    shop: ShopId,
    mut sums: HashMap<GroupId, Sums>,
    audit: &mut Audit,
) -> Result<()> {
    let mut pools = read::unit_rows(session, shop).await?;
    let mut listed: HashSet<_> =
        locations::of_shop(session, shop).await?.into_iter().map(|found| found.location).collect();
    let mut transferred = BTreeMap::<Item, i64>::new();
    let mut page = read::ledger(session, shop, None).await?;
    while let Some((last, ..)) = page.last() {
        for (key, row, guard) in &page {
            let sums = sums.remove(&row.id.group_id).unwrap_or_default();
            audit.compare(key, row, *guard, pools.remove(&row.id), &sums);
            if sums.transferred != 0 {
                *transferred.entry(key.item.clone()).or_default() += sums.transferred;
            }
            if listed.insert(key.location.clone()) {
                audit.problems.push(Problem::UnlistedLocation { location: key.location.clone() });
            }
        }
        page = read::ledger(session, shop, Some(last)).await?;
    }
    let unbalanced = transferred.into_iter().filter(|(_, net)| *net != 0);
    audit.problems.extend(unbalanced.map(|(item, net)| Problem::Transfers { item, net }));
    audit.problems.extend(pools.into_iter().map(|(pool, units)| Problem::StrayUnits {
        inventory_item_id: pool.item_id,
        inventory_group_id: pool.group_id.0,
        units: units.count,
    }));
    let in_use = sums.into_iter().filter(|(_, sums)| sums.held + sums.claimed + sums.pending_rows > 0);
    let missing: BTreeSet<_> = in_use.map(|(group_id, _)| group_id.0).collect();
    audit
        .problems
        .extend(missing.into_iter().map(|inventory_group_id| Problem::MissingLedgerRow { inventory_group_id }));
    Ok(())
}
