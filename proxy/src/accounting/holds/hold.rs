//! One open hold.

use std::time::{Duration, Instant};

use holdup_wire::Finished;
use holdup_wire::sql::Summary;

use super::shard::TagSlot;
use crate::accounting::findings::Interval;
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
    /// Of the connection that it borrowed, in transaction mode.
    pub(super) thread_id: Option<u32>,
    pub(super) counts: Counts,
    is_busy: bool,
    /// The time before this is in `counts`.
    since: Instant,
}

impl Hold {
    pub(super) fn open(tag: Option<TagSlot>, now: Instant) -> Self {
        Self { tag, thread_id: None, counts: Counts::default(), is_busy: true, since: now }
    }

    pub(super) fn count_statements(&mut self, summary: &Summary) {
        self.counts.reads += u64::from(summary.reads);
        self.counts.writes += u64::from(summary.writes);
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

    pub(super) fn counts_at(&self, now: Instant) -> Counts {
        let mut counts = self.counts;
        counts.spend(self.interval_until(now));
        counts
    }
}
