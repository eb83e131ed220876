//! Giving locked ledger rows new counts, which may cut stock below what is allotted.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::keys::StockKey;
use crate::store::{Session, UnitOfWork};
use crate::{Cause, ChangeId, Error, Result};

/// Claims queue behind a cut that waits for open orders. So it waits briefly and lets them pass, and then longer.
const FIRST_GUARD_WAIT: Duration = Duration::from_millis(100);
const LAST_GUARD_WAIT: Duration = Duration::from_millis(2_750);

/// The stock that earlier tries of a request had to cut while claims held its guards.
#[derive(Debug, Default)]
pub(super) struct Cuts {
    keys: BTreeSet<StockKey>,
    wait: Duration,
}

impl Cuts {
    /// Guards come before ledger rows in the lock order, so a later try waits for them first.
    pub(super) async fn lock_guards(&mut self, session: &mut Session<'_>, work: &mut UnitOfWork) -> Result<()> {
        if self.keys.is_empty() {
            return Ok(());
        }
        self.wait = (2 * self.wait).clamp(FIRST_GUARD_WAIT, LAST_GUARD_WAIT);
        work.lock_guards(session, &self.keys, Some(self.wait)).await
    }
}

/// Locks the unit rows that these counts leave uncovered, and flags the stock whose holds they do not cover.
///
/// Returns whether it flagged any. Claims that were in flight have then been settled, so the counts must be decided again.
pub(super) async fn lock_for_counts(
    session: &mut Session<'_>,
    work: &mut UnitOfWork,
    counts: &[(StockKey, i64)],
    cuts: &mut Cuts,
) -> Result<bool> {
    let mut surplus = Vec::new();
    for (key, count) in counts {
        let stock = work.stock(key)?;
        let uncovered = stock.row().filter(|row| row.may_have_units() && row.allotted - stock.units_in_hand() > *count);
        surplus.extend(uncovered.map(|row| (key.clone(), row.allotted - count)));
    }
    work.lock_units(session, &surplus).await?;
    if work.busy_stock(surplus.iter().map(|(key, _)| key)).is_some() {
        return Err(Error::Busy);
    }

    let mut overdrawn = Vec::new();
    for (key, count) in counts {
        let stock = work.stock(key)?;
        if stock.row().is_some_and(|row| !row.is_cut && row.allotted - stock.units_in_hand() > (*count).max(0)) {
            overdrawn.push(key.clone());
        }
    }
    let busy = work.flag_cuts(session, &overdrawn).await?;
    if busy.is_empty() {
        return Ok(!overdrawn.is_empty());
    }
    cuts.keys.extend(overdrawn);
    Err(Error::Busy)
}

pub(super) async fn set_on_hand(
    session: &mut Session<'_>,
    work: &mut UnitOfWork,
    counts: &[(StockKey, i64)],
    cause: Cause,
    id: &ChangeId,
) -> Result<()> {
    work.now = session.now().await?;
    for (key, count) in counts {
        if let Some(row) = work.ledger(key).filter(|row| row.on_hand != *count || row.movement_count == 0) {
            work.change_on_hand(key, count - row.on_hand, cause, id.as_str())?;
        }
    }
    Ok(())
}
