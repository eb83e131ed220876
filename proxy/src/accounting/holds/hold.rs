//! One open hold.

use std::time::{Duration, Instant};

use holdup_wire::Finished;
use holdup_wire::sql::Summary;

use super::tags::TagSlot;
use crate::accounting::findings::{HoldSummary, Interval};
use crate::stats::TagStats;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) busy: Duration,
    pub(super) idle: Duration,
    pub(super) reads: u64,
    pub(super) writes: u64,
    pub(super) transactions: u64,
    pub(super) errors: u64,
}

impl Counts {
    pub(super) fn held(&self) -> Duration {
        self.busy + self.idle
    }

    fn spend(&mut self, interval: Interval) {
        match interval {
            Interval::Busy(time) => self.busy += time,
            Interval::Idle(time) => self.idle += time,
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.busy += other.busy;
        self.idle += other.idle;
        self.reads += other.reads;
        self.writes += other.writes;
        self.transactions += other.transactions;
        self.errors += other.errors;
    }

    pub(super) fn add_to(&self, stats: &mut TagStats) {
        stats.busy += self.busy;
        stats.idle += self.idle;
        stats.reads += self.reads;
        stats.writes += self.writes;
        stats.transactions += self.transactions;
        stats.errors += self.errors;
    }
}

/// Its counts stay with it until it ends, because a tag that comes late owns them from the start.
#[derive(Debug)]
pub(super) struct Hold {
    pub(super) tag: Option<TagSlot>,
    pub(super) started: Instant,
    pub(super) counts: Counts,
    is_busy: bool,
    /// Whether its last command ended a transaction, so that the next may be another caller's.
    pub(super) has_ended_transaction: bool,
    /// When it last turned busy or idle. The time before this is in `counts`.
    pub(super) since: Instant,
}

impl Hold {
    pub(super) fn open(tag: Option<TagSlot>, now: Instant) -> Self {
        Self { tag, started: now, counts: Counts::default(), is_busy: true, has_ended_transaction: false, since: now }
    }

    pub(super) fn count_statements(&mut self, summary: &Summary) {
        self.counts.reads += u64::from(summary.reads);
        self.counts.writes += u64::from(summary.writes);
        self.has_ended_transaction |= summary.ends_transaction;
    }

    pub(super) fn count_outcome(&mut self, finished: Finished) {
        self.counts.transactions += u64::from(finished.transactions);
        self.counts.errors += u64::from(finished.failed);
    }

    /// Returns the interval that ends.
    pub(super) fn switch(&mut self, is_busy: bool, now: Instant) -> Interval {
        let interval = self.interval_until(now);
        self.counts.spend(interval);
        (self.is_busy, self.since) = (is_busy, now);
        interval
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(super) fn interval_until(&self, now: Instant) -> Interval {
        let time = now.saturating_duration_since(self.since);
        if self.is_busy { Interval::Busy(time) } else { Interval::Idle(time) }
    }

    /// `is_complete` says that its last command has been answered, and left no transaction open.
    #[inline]
    pub(super) fn summary(&self, held: Duration, is_complete: bool, is_on_replica: bool) -> HoldSummary {
        HoldSummary {
            was_one_transaction: is_complete && (self.counts.transactions, self.counts.errors) == (1, 0),
            is_autocommit_on_primary: self.counts.transactions == 0 && !is_on_replica,
            untagged: self.tag.is_none().then_some(held),
        }
    }

    pub(super) fn counts_at(&self, now: Instant) -> Counts {
        let mut counts = self.counts;
        counts.spend(self.interval_until(now));
        counts
    }
}
