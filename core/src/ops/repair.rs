//! Rebuilds the tables that are derived. Each fix looks again under the usual locks, since buyers have carried on since
//! the audit.

use std::collections::{BTreeSet, HashSet};

use super::audit::{audit, examine};
use crate::model::audit::{LineOfStock, lines_of_stock};
use crate::model::keys::{GroupId, ReservationKey, StockId, StockKey};
use crate::model::ledger::Change;
use crate::store::{LockWait, Session, UnitOfWork, audit as store, locations, stock};
use crate::{Audit, Cause, Problem, Result, ShopId};

pub(crate) async fn repair(session: &mut Session<'_>, shop: ShopId) -> Result<Audit> {
    let before = examine(session, shop).await?;
    if before.audit.is_consistent() {
        return Ok(before.audit);
    }
    // Lines first: the ledger's allotment is derived from them.
    for (id, found) in &before.wrong_lines {
        rebuild_lines(session, &ReservationKey::new(shop, id), found).await?;
    }
    let mut keys = BTreeSet::new();
    for problem in &before.audit.problems {
        match problem {
            Problem::Allotment { item, location, .. }
            | Problem::Pool { item, location, .. }
            | Problem::History { item, location, .. }
            | Problem::Sale { item, location }
            | Problem::Guard { item, location } => drop(keys.insert(StockKey::new(shop, item, location))),
            Problem::StrayUnits { inventory_item_id, inventory_group_id, .. } => {
                let pool = StockId { shop, item_id: *inventory_item_id, group_id: GroupId(*inventory_group_id) };
                store::delete_units(session, pool).await?;
            }
            Problem::UnlistedLocation { location } => {
                drop(locations::register(session, shop, vec![location.clone()]).await?)
            }
            Problem::Claims { .. }
            | Problem::Transfers { .. }
            | Problem::Lines { .. }
            | Problem::MissingLedgerRow { .. } => {}
        }
    }
    for (key, row) in stock::exact_rows(session, keys.into_iter().collect()).await? {
        rebuild_stock(session, key, row.id).await?;
    }

    let mut after = audit(session, shop).await?;
    let remaining: HashSet<_> = after.problems.iter().collect();
    after.repaired = before.audit.problems.into_iter().filter(|problem| !remaining.contains(problem)).collect();
    Ok(after)
}

async fn rebuild_lines(session: &mut Session<'_>, key: &ReservationKey, found: &[LineOfStock]) -> Result<()> {
    session.begin();
    let mut work = UnitOfWork::new(&LockWait::default());
    work.lock_reservations(session, vec![key]).await?;
    store::rewrite_lines(session, key, found, &work.record(key).map(lines_of_stock).unwrap_or_default()).await?;
    session.commit().await
}

async fn rebuild_stock(session: &mut Session<'_>, key: StockKey, id: StockId) -> Result<()> {
    session.begin();
    let mut work = UnitOfWork::new(&LockWait::default());
    work.restore_guard(session, &key, id.group_id).await?;
    work.lock_ledger(session, &BTreeSet::from([key.clone()])).await?;
    work.lock_units(session, &[(key.clone(), i64::MAX)]).await?;

    // With the guard, the ledger row and every unit row locked, nothing in flight can change these sums.
    let ((held, moved, last_number), now) = store::stock_sums(session, id).await?;
    let ledger = work.stock(&key)?.locked_ledger()?;
    ledger.row.movement_count = ledger.row.movement_count.max(last_number);
    // The ledger is the truth, so the history is brought to it.
    let delta = ledger.row.on_hand.saturating_sub(moved);
    if delta != 0 {
        ledger.record(Change { at: now, cause: Cause::Repair, reference: "audit".into(), delta });
    }
    work.settle_all(session).await?;
    work.stock(&key)?.rebuild(held)?;
    work.commit(session).await
}
