//! Checks one shop's tables against each other, in one snapshot.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::model::audit::{LineChecksums, LineOfStock, Sums, lines_of_stock};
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

/// Memory grows with the ledger and with what is wrong, and not with the reservations.
pub(super) async fn examine(session: &mut Session<'_>, shop: ShopId) -> Result<Findings> {
    session.begin_snapshot().await?;
    let mut findings = Findings::default();
    let mut sums = read::sums(session, shop).await?;
    let checksums = add_reservations(session, shop, &mut sums, &mut findings.audit).await?;
    if !checksums.agree() {
        findings.wrong_lines = wrong_lines(session, shop, &checksums).await?;
    }
    findings.audit.problems.extend(findings.wrong_lines.keys().map(|id| Problem::Lines { reservation: id.clone() }));
    check_ledger(session, shop, sums, &mut findings.audit).await?;
    session.commit().await?;
    Ok(findings)
}

/// Adds what the reservations hold and have claimed to `sums`, and compares their lines with `reserved_quantities`.
async fn add_reservations(
    session: &mut Session<'_>,
    shop: ShopId,
    sums: &mut HashMap<GroupId, Sums>,
    audit: &mut Audit,
) -> Result<LineChecksums> {
    let mut checksums = LineChecksums::default();
    read::each_held_line(session, shop, |id, line| checksums.add_found(&id, line)).await?;
    read::each_reservation(session, shop, |id, record| {
        audit.reservations += 1;
        for line in record.allotted_lines() {
            sums.entry(line.group_id).or_default().held += i64::from(line.quantity);
        }
        for line in &record.claimed {
            sums.entry(line.group_id).or_default().claimed += i64::from(line.quantity);
        }
        lines_of_stock(&record).into_iter().for_each(|line| checksums.add_expected(&id, line));
    })
    .await?;
    Ok(checksums)
}

/// Reads both tables again, and keeps only the lines whose checksums differ.
async fn wrong_lines(
    session: &mut Session<'_>,
    shop: ShopId,
    checksums: &LineChecksums,
) -> Result<BTreeMap<ReservationId, Vec<LineOfStock>>> {
    let mut suspects = BTreeMap::<_, Vec<_>>::new();
    read::each_held_line(session, shop, |id, line| {
        if checksums.may_differ(&id) {
            suspects.entry(id).or_default().push(line);
        }
    })
    .await?;
    read::each_reservation(session, shop, |id, record| {
        if checksums.may_differ(&id) {
            let found = suspects.remove(&id).unwrap_or_default();
            if found != lines_of_stock(&record) {
                suspects.insert(id, found);
            }
        }
    })
    .await?;
    Ok(suspects)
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
