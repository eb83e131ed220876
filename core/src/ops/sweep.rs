//! Housekeeping. Only stock events depend on it, and it leaves any row that others hold for the next pass.

use std::time::Duration;

use serde::Serialize;

use super::events::find_events;
use super::expire::{self, expire};
use super::reserve::refill;
use crate::store::{LockWait, Session, Tag, UnitOfWork, events, sweep as find};
use crate::{Result, Timestamp};

pub(super) const LOCK_WAIT: LockWait = LockWait::up_to(Duration::from_millis(50));
pub(super) const STOCK_PER_TRANSACTION: usize = 200;
const PRUNES_PER_TRANSACTION: usize = 500;

/// How to sweep.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SweepOptions {
    /// The pause between passes. One second by default.
    pub interval: Duration,
    /// How long released and expired reservations are kept. After that a late claim finds nothing. Seven days by
    /// default.
    pub keep_ended: Duration,
    /// How long stock events are kept. A reader that stays away for longer is told so. Thirty days by default.
    pub keep_events: Duration,
}

impl Default for SweepOptions {
    fn default() -> Self {
        let day = Duration::from_hours(24);
        Self { interval: Duration::from_secs(1), keep_ended: 7 * day, keep_events: 30 * day }
    }
}

/// What one pass did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Swept {
    /// Reservations marked as expired.
    pub expired: u64,
    /// Pending claims and restocks that were folded into their ledger rows.
    pub settled: u64,
    /// Pools of unit rows that were refilled.
    pub pools_topped_up: u64,
    /// Released and expired reservations that were deleted.
    pub pruned: u64,
    /// Stock events that were written.
    pub events: u64,
}

/// With nothing to do it takes seven statements, however many shops, items and live holds there are.
pub(crate) async fn sweep(session: &mut Session<'_>, options: &SweepOptions, swept: &mut Swept) -> Result<()> {
    session.retag(Tag::Expire);
    let now = session.now().await?;
    expire_lapsed(session, swept).await?;
    session.retag(Tag::Replenish);
    settle(session, swept).await?;
    session.retag(Tag::Events);
    find_events(session, swept).await?;
    session.retag(Tag::Prune);
    while events::prune(session, now.before(options.keep_events), PRUNES_PER_TRANSACTION).await?
        == PRUNES_PER_TRANSACTION
    {}
    prune(session, now.before(options.keep_ended), swept).await
}

async fn expire_lapsed(session: &mut Session<'_>, swept: &mut Swept) -> Result<()> {
    let (mut last, limit) = (None, expire::PER_TRANSACTION as usize);
    loop {
        let mut lines = find::lapsed(session, last.as_ref(), limit).await?;
        swept.expired +=
            expire(session, lines.iter().map(|line| &line.reservation).collect(), &LOCK_WAIT).await?.expired;
        if lines.len() < limit {
            return Ok(());
        }
        last = lines.pop();
    }
}

/// Stock that has just sold is also refilled ahead of demand, so that its buyers seldom need the ledger row.
async fn settle(session: &mut Session<'_>, swept: &mut Swept) -> Result<()> {
    let (mut last, mut backlog) = (None, 0);
    loop {
        let page = find::unsettled(session, last, STOCK_PER_TRANSACTION).await?;
        let mut keys: Vec<_> = page.iter().map(|(key, ..)| key).collect();
        backlog += page.iter().map(|(.., changes)| changes).sum::<u64>();
        keys.sort_unstable();

        session.begin();
        let mut work = UnitOfWork::new(&LOCK_WAIT);
        work.try_lock_ledger(session, &keys).await?;
        work.settle_all(session).await?;
        let pools: Vec<_> =
            work.ledgers().filter(|(_, row)| row.spare() > 1).map(|(key, _)| (key.clone(), 0)).collect();
        refill(session, &mut work, &pools).await?;
        let (settled, refilled) = (work.settled_changes(), work.refills());
        work.commit(session).await?;
        swept.settled += settled;
        swept.pools_topped_up += refilled;
        if page.len() < STOCK_PER_TRANSACTION {
            session.stats().lock().settlement_backlog = backlog;
            return Ok(());
        }
        last = page.last().map(|(_, row, _)| row.id);
    }
}

async fn prune(session: &mut Session<'_>, cutoff: Timestamp, swept: &mut Swept) -> Result<()> {
    let mut last = None;
    loop {
        let mut endings = find::endings(session, cutoff, last.as_ref(), PRUNES_PER_TRANSACTION).await?;
        last = endings.get(PRUNES_PER_TRANSACTION - 1).cloned();
        if endings.is_empty() {
            return Ok(());
        }
        session.begin();
        let mut work = UnitOfWork::new(&LOCK_WAIT);
        work.lock_reservations(session, endings.iter().map(|ending| &ending.reservation).collect()).await?;
        endings.retain(|ending| work.busy_reservation(&ending.reservation).is_none());
        endings.sort_unstable();
        let mut pruned = 0;
        for ending in &endings {
            // The id may have been reserved again, or claimed late.
            if work.record(&ending.reservation).is_some_and(|record| record.ended_at == Some(ending.at)) {
                work.set_record(&ending.reservation, None);
                pruned += 1;
            }
        }
        find::delete_endings(session, &endings).await?;
        work.commit(session).await?;
        swept.pruned += pruned;
        if last.is_none() {
            return Ok(());
        }
    }
}
