//! Giving locked ledger rows new counts and floors, which may cut stock below what is allotted.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::time::Duration;

use tokio::time::sleep;

use super::expire::free_up;
use crate::model::keys::{StockId, StockKey};
use crate::model::ledger::Change;
use crate::store::{LockWait, Session, Tag, UnitOfWork, stock};
use crate::{Cause, ChangeId, Error, Result};

/// Claims queue behind a cut that waits for open orders. So it waits briefly, lets them pass for as long, and doubles that.
const FIRST_GUARD_WAIT: Duration = Duration::from_millis(100);
const LAST_GUARD_WAIT: Duration = Duration::from_millis(2_750);

/// Claims of flagged stock queue on its ledger row anyway, so this wait costs them little.
const UNFLAG_WAIT: LockWait = LockWait::up_to(Duration::from_secs(1));

/// A change's first try shares its connections with reads, so it gives up soon on a row that is held.
pub(super) const FIRST_WAIT: LockWait = LockWait::up_to(Duration::from_millis(50));

/// What a ledger row is to have.
#[derive(Debug, Clone)]
pub(super) struct NewCount {
    pub(super) key: StockKey,
    pub(super) on_hand: i64,
    /// `None` leaves the floor as it is.
    pub(super) floor: Option<i64>,
}

/// The stock that earlier tries of a request had to cut while claims held its guards.
#[derive(Debug, Default)]
pub(super) struct Cuts {
    keys: BTreeSet<StockKey>,
    wait: Duration,
}

impl Cuts {
    pub(super) fn add(&mut self, keys: impl IntoIterator<Item = StockKey>) {
        self.keys.extend(keys);
    }

    /// Guards come before ledger rows in the lock order, so a later try waits for them first.
    pub(super) async fn lock_guards(&mut self, session: &mut Session<'_>, work: &mut UnitOfWork) -> Result<()> {
        if self.keys.is_empty() {
            return Ok(());
        }
        sleep(self.wait).await;
        self.wait = (2 * self.wait).clamp(FIRST_GUARD_WAIT, LAST_GUARD_WAIT);
        work.lock_guards(session, &self.keys, Some(self.wait)).await
    }
}

/// What the earlier tries of a transfer or a removal have found.
#[derive(Default)]
pub(super) struct Tries {
    pub(super) cuts: Cuts,
    /// Units that looked free and were allotted, as those of lapsed holds are.
    pub(super) to_free: BTreeMap<StockId, i64>,
    has_tried: bool,
}

impl Tries {
    /// Expires the holds that were in the way, begins the transaction, and locks the guards.
    pub(super) async fn begin(&mut self, session: &mut Session<'_>) -> Result<UnitOfWork> {
        let lock_wait = if replace(&mut self.has_tried, true) { LockWait::default() } else { FIRST_WAIT };
        free_up(session, &take(&mut self.to_free), &lock_wait).await?;
        session.retag(Tag::Stock);
        session.begin_on_ledger();
        let mut work = UnitOfWork::new(&lock_wait);
        self.cuts.lock_guards(session, &mut work).await.map(|()| work)
    }
}

/// Locks the unit rows that these counts leave uncovered, and flags the stock whose holds they do not cover.
///
/// Returns whether it flagged any. Claims that were in flight have then been settled, so the counts must be decided again.
pub(super) async fn lock_for_counts(
    session: &mut Session<'_>,
    work: &mut UnitOfWork,
    counts: &[NewCount],
    cuts: &mut Cuts,
) -> Result<bool> {
    let above_floor = |work: &UnitOfWork, NewCount { key, on_hand, floor }: &NewCount| {
        on_hand - floor.or(work.ledger(key).map(|row| row.sale.floor)).unwrap_or(0)
    };
    let mut surplus = Vec::new();
    for new in counts {
        let (count, stock) = (above_floor(work, new), work.stock(&new.key)?);
        let uncovered = stock.row().filter(|row| row.may_have_units() && row.allotted - stock.units_in_hand() > count);
        surplus.extend(uncovered.map(|row| (new.key.clone(), row.allotted - count)));
    }
    work.lock_units(session, &surplus).await?;
    if work.busy_stock(surplus.iter().map(|(key, _)| key)).is_some() {
        return Err(Error::Busy);
    }

    let mut overdrawn = Vec::new();
    for new in counts {
        let (count, stock) = (above_floor(work, new), work.stock(&new.key)?);
        if stock.row().is_some_and(|row| !row.is_cut && row.allotted - stock.units_in_hand() > count.max(0)) {
            overdrawn.push(new.key.clone());
        }
    }
    let busy = work.flag_cuts(session, &overdrawn).await?;
    if busy.is_empty() {
        return Ok(!overdrawn.is_empty());
    }
    cuts.add(overdrawn);
    Err(Error::Busy)
}

/// Applies the counts to ledger rows that are settled. One that changes nothing makes no movement.
pub(super) async fn set_counts(
    session: &mut Session<'_>,
    work: &mut UnitOfWork,
    counts: &[NewCount],
    cause: Cause,
    id: &ChangeId,
) -> Result<()> {
    work.now = session.now().await?;
    for NewCount { key, on_hand, floor } in counts {
        let Some(row) = work.ledger(key) else { continue };
        let floor = floor.unwrap_or(row.sale.floor);
        if (row.on_hand, row.sale.floor) != (*on_hand, floor) || !row.exists() || cause == Cause::Remove {
            let cause =
                if cause == Cause::Import && row.exists() && row.on_hand == *on_hand { Cause::Floor } else { cause };
            let change =
                Change { at: work.now, cause, reference: id.as_str().to_owned(), delta: on_hand - row.on_hand };
            work.stock(key)?.set_count(change, floor)?;
        }
    }
    Ok(())
}

/// Clears the flag of those keys whose stock covers its holds again. Other transactions do so only if the guard is free,
/// which it never is while orders overlap.
pub(super) async fn unflag_covered(session: &mut Session<'_>, keys: Vec<StockKey>) -> Result<()> {
    let rows = stock::exact_rows(session, keys).await?;
    let covered = rows.into_iter().filter(|(_, row)| row.is_cut && !row.is_overdrawn());
    let covered: BTreeSet<_> = covered.map(|(key, _)| key).collect();
    session.begin();
    let mut work = UnitOfWork::new(&UNFLAG_WAIT);
    match work.lock_guards(session, &covered, UNFLAG_WAIT.limit).await {
        Err(Error::Busy) => return session.rollback().await,
        locked => locked?,
    }
    work.lock_ledger(session, &covered).await?;
    work.commit(session).await
}
