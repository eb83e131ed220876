//! One tag's figures.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Distribution, PinReason, seconds};

/// One tag's figures. Times and counts include the holds and waits that are still open.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TagStats {
    /// The caller's name. It is the application's own text.
    pub conn_tag: String,
    /// Time held while a command was at the server.
    #[serde(with = "seconds", rename = "busy_seconds")]
    pub busy: Duration,
    /// Time held while the server waited for the application.
    #[serde(with = "seconds", rename = "idle_seconds")]
    pub idle: Duration,
    /// Statements that read.
    pub reads: u64,
    /// Those of them that a replica served.
    pub replica_reads: u64,
    /// Statements that change data or definitions.
    pub writes: u64,
    /// Transactions opened. A statement that commits by itself is not one.
    pub transactions: u64,
    /// Commands answered with an error.
    pub errors: u64,
    /// Holds open now.
    pub open_holds: u64,
    /// The age of the oldest of them.
    #[serde(with = "seconds", rename = "oldest_open_seconds")]
    pub oldest_open: Duration,
    /// The ages of all of them.
    pub open_hold_ages: Distribution,
    /// The lengths of the finished holds.
    pub holds: Distribution,
    /// Time spent waiting for the pool.
    #[serde(with = "seconds", rename = "wait_seconds")]
    pub waited: Duration,
    /// The finished waits for the pool, with those that took no time.
    pub waits: Distribution,
    /// The ages of the waits that are open now.
    pub open_wait_ages: Distribution,
    /// Waits that ended without a connection.
    pub refusals: u64,
    /// Pins that began.
    pub pins: BTreeMap<PinReason, u64>,
}

impl TagStats {
    pub(crate) fn named(name: &str) -> Self {
        Self { conn_tag: name.to_owned(), ..Self::default() }
    }

    /// Busy and idle time together. Divided by the window, it is the number of connections held on average.
    pub fn held(&self) -> Duration {
        self.busy + self.idle
    }

    /// The lengths of the finished holds, and the ages of the open ones.
    pub fn all_holds(&self) -> Distribution {
        self.holds.plus(&self.open_hold_ages)
    }

    pub(super) fn is_active(&self) -> bool {
        self.holds.count() + self.waits.count() + self.open_holds + self.open_wait_ages.count() > 0
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        let was_forgotten_between = self.holds.count() < earlier.holds.count();
        if was_forgotten_between {
            return self.clone();
        }
        let before = |reason| earlier.pins.get(reason).copied().unwrap_or(0);
        let pins = self.pins.iter().map(|(reason, count)| (*reason, count.saturating_sub(before(reason))));
        Self {
            conn_tag: self.conn_tag.clone(),
            busy: self.busy.saturating_sub(earlier.busy),
            idle: self.idle.saturating_sub(earlier.idle),
            reads: self.reads.saturating_sub(earlier.reads),
            replica_reads: self.replica_reads.saturating_sub(earlier.replica_reads),
            writes: self.writes.saturating_sub(earlier.writes),
            transactions: self.transactions.saturating_sub(earlier.transactions),
            errors: self.errors.saturating_sub(earlier.errors),
            open_hold_ages: self.open_hold_ages.clone(),
            holds: self.holds.since(&earlier.holds),
            waited: self.waited.saturating_sub(earlier.waited),
            waits: self.waits.since(&earlier.waits),
            open_wait_ages: self.open_wait_ages.clone(),
            refusals: self.refusals.saturating_sub(earlier.refusals),
            pins: pins.filter(|(_, count)| *count > 0).collect(),
            ..*self
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.busy += other.busy;
        self.idle += other.idle;
        self.reads += other.reads;
        self.replica_reads += other.replica_reads;
        self.writes += other.writes;
        self.transactions += other.transactions;
        self.errors += other.errors;
        self.open_holds += other.open_holds;
        self.oldest_open = self.oldest_open.max(other.oldest_open);
        self.open_hold_ages.merge(&other.open_hold_ages);
        self.holds.merge(&other.holds);
        self.waited += other.waited;
        self.waits.merge(&other.waits);
        self.open_wait_ages.merge(&other.open_wait_ages);
        self.refusals += other.refusals;
        other.pins.iter().for_each(|(reason, count)| *self.pins.entry(*reason).or_default() += count);
    }
}
