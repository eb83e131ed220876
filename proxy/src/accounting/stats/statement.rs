//! What each of a tag's statements costs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Counters, seconds};

/// All runs of one statement by one tag.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StatementStats {
    /// The caller.
    pub conn_tag: String,
    /// The statement's shape, without literals and comments. It is empty if it is not known.
    pub statement: String,
    /// How often it ran.
    pub runs: u64,
    /// Its time at the server.
    #[serde(with = "seconds", rename = "busy_seconds")]
    pub busy: Duration,
    /// The part of that time in which it is known whether it waited for a lock.
    #[serde(with = "seconds", rename = "sampled_seconds")]
    pub sampled: Duration,
    /// The part in which it did.
    #[serde(with = "seconds", rename = "lock_wait_seconds")]
    pub lock_wait: Duration,
    /// The runs on the primary that a replica could have served.
    pub plain_reads: u64,
    /// Their time, but for those that were slow.
    #[serde(with = "seconds", rename = "plain_read_seconds")]
    pub plain_read_time: Duration,
}

impl Counters for StatementStats {
    type Key<'a> = (&'a str, &'a str);

    fn key(&self) -> Self::Key<'_> {
        (&self.conn_tag, &self.statement)
    }

    fn cost(&self) -> Duration {
        self.busy
    }

    fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.busy += other.busy;
        self.sampled += other.sampled;
        self.lock_wait += other.lock_wait;
        self.plain_reads += other.plain_reads;
        self.plain_read_time += other.plain_read_time;
    }

    fn subtract(&mut self, earlier: &Self) -> bool {
        self.runs = self.runs.saturating_sub(earlier.runs);
        self.busy = self.busy.saturating_sub(earlier.busy);
        self.sampled = self.sampled.saturating_sub(earlier.sampled);
        self.lock_wait = self.lock_wait.saturating_sub(earlier.lock_wait);
        self.plain_reads = self.plain_reads.saturating_sub(earlier.plain_reads);
        self.plain_read_time = self.plain_read_time.saturating_sub(earlier.plain_read_time);
        self.runs > 0 || !self.busy.is_zero() || !self.sampled.is_zero()
    }
}
