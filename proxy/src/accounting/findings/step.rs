//! All runs of one statement within a hold, and the idle time after them.

use std::hint::cold_path;
use std::time::Duration;

use holdup_wire::sql::{Fingerprint, SourceId, Summary, Verb};

use super::Observation;
use crate::stats::FindingKind;

/// Shorter idle time is the round trip that any next statement needs.
const MIN_GAP: Duration = Duration::from_millis(2);

/// A statement that runs this often in one hold is in a loop.
pub(super) const MIN_REPEATS: u32 = 10;

/// In a loop, a shorter gap is the work on one row, and goes away with the loop.
const MAX_GAP_IN_LOOP: Duration = Duration::from_millis(10);

/// A run of a statement that takes no row locks is slow from this length on.
const SLOW_READ: Duration = Duration::from_millis(10);

/// The same for any other statement. Lock waits are sampled from this length on, so a shorter run might be one.
pub(crate) const SLOW_WRITE: Duration = Duration::from_millis(100);

/// Time in a hold, between one command's start or end and the next.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Interval {
    Busy(Duration),
    Idle(Duration),
}

/// A statement, as keys into the digest cache.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Statement {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) source: Option<SourceId>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Class {
    /// Such as `BEGIN`: it neither reads nor writes.
    #[default]
    Control,
    /// One `SELECT` that takes no locks and needs nothing of its session.
    PlainRead,
    OtherRead,
    /// It writes, locks or calls.
    Locking,
}

impl Class {
    #[inline]
    pub(super) fn of(summary: &Summary) -> Self {
        match summary {
            Summary { writes: 1.., .. } | Summary { locks_or_calls: true, .. } => Self::Locking,
            Summary { verb: Verb::Select, statements: 1, notable: 0, .. } => Self::PlainRead,
            Summary { reads: 1.., .. } => Self::OtherRead,
            _ => Self::Control,
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Step {
    pub(super) statement: Option<Statement>,
    pub(super) class: Class,
    pub(super) runs: u32,
    slow_runs: u32,
    gaps: u32,
    /// Of the runs that were not slow.
    pub(super) busy: Duration,
    pub(super) slow: Duration,
    pub(super) round_trips: Duration,
    in_gaps: Duration,
}

impl Step {
    pub(super) fn after(statement: Option<Statement>) -> Self {
        Self { statement, ..Self::default() }
    }

    #[inline]
    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        self.statement.map(|statement| statement.fingerprint)
    }

    #[inline]
    pub(super) fn add_busy(&mut self, time: Duration) {
        if time < SLOW_READ || self.class == Class::Control || (self.class == Class::Locking && time < SLOW_WRITE) {
            self.busy += time;
        } else {
            cold_path();
            self.slow += time;
            self.slow_runs = self.slow_runs.saturating_add(1);
        }
    }

    #[inline]
    pub(super) fn add_idle(&mut self, time: Duration) {
        if time < MIN_GAP {
            self.round_trips += time;
        } else {
            self.in_gaps += time;
            self.gaps = self.gaps.saturating_add(1);
        }
    }

    pub(super) fn total_time(&self) -> Duration {
        self.busy + self.slow + self.round_trips + self.in_gaps
    }

    #[inline]
    pub(super) fn has_findings(&self) -> bool {
        self.gaps > 0 || self.slow_runs > 0 || self.runs >= MIN_REPEATS
    }

    /// Its gaps, its slow runs and its loop. They share no time.
    pub(super) fn observations(&self, is_loop: bool) -> impl Iterator<Item = Observation> {
        let are_gaps_brief = is_loop && self.gaps > self.runs / 2 && self.in_gaps < MAX_GAP_IN_LOOP * self.gaps;
        let idle = if are_gaps_brief { Duration::ZERO } else { self.in_gaps };
        let in_loop = self.busy + self.round_trips + (self.in_gaps - idle);
        let all_but_one_run = if is_loop { in_loop - in_loop / self.runs } else { Duration::ZERO };
        [
            Observation::new(FindingKind::IdleInTransaction, self.statement, idle, self.gaps.into()),
            Observation::new(FindingKind::SlowStatement, self.statement, self.slow, self.slow_runs.into()),
            Observation::new(FindingKind::RepeatedStatement, self.statement, all_but_one_run, self.runs.into()),
        ]
        .into_iter()
        .filter(|observation| !observation.time.is_zero())
    }
}
