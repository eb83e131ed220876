//! Logs each hold that lasted `log_holds_over` or longer. The relay only sets it aside; the upkeep writes the line.

use std::cmp::Reverse;
use std::hint::cold_path;
use std::time::{Duration, Instant};

use super::HoldRegistry;
use super::snapshot::HoldSnapshot;

/// For each upkeep, which runs once a second. A pile-up ends hundreds of long holds at once.
const MAX_LINES: usize = 10;

pub(super) struct LongHolds {
    pub(super) threshold: Duration,
    /// The longest since the last upkeep, the longest first.
    ended: Vec<HoldSnapshot>,
    count: usize,
}

impl Default for LongHolds {
    fn default() -> Self {
        Self { threshold: Duration::MAX, ended: Vec::new(), count: 0 }
    }
}

impl LongHolds {
    #[inline]
    pub(super) fn offer(&mut self, length: Duration, snapshot: impl FnOnce() -> HoldSnapshot) {
        if length >= self.threshold {
            cold_path();
            self.count += 1;
            self.ended.insert(self.ended.partition_point(|other| other.held() >= length), snapshot());
            self.ended.truncate(MAX_LINES);
        }
    }
}

impl HoldRegistry {
    pub(super) fn log_long_holds(&self, now: Instant) {
        let (mut holds, mut count) = (Vec::new(), 0);
        for shard in self.shards() {
            let long_holds = &mut shard.lock().long_holds;
            holds.append(&mut long_holds.ended);
            count += std::mem::take(&mut long_holds.count);
        }
        holds.sort_by_key(|hold| Reverse(hold.held()));
        for hold in holds.iter().take(MAX_LINES).map(|hold| hold.to_row(self.clock, now)) {
            let milliseconds = |seconds: f64| (seconds * 1000.0).round() as u64;
            tracing::warn!(
                conn_tag = hold.conn_tag,
                held_ms = milliseconds(hold.held_seconds),
                idle_ms = milliseconds(hold.idle_seconds),
                statements = hold.statements,
                user = hold.user,
                client = %hold.client,
                thread_id = hold.thread_id,
                trace_id = hold.trace_id,
                source = hold.source,
                statement = hold.statement,
                "long hold",
            );
        }
        if count > MAX_LINES {
            tracing::warn!(count = count - MAX_LINES, "more long holds, shorter than those above");
        }
    }
}

/// A shutdown ends the holds that were stuck, and no upkeep follows it.
impl Drop for HoldRegistry {
    fn drop(&mut self) {
        self.log_long_holds(Instant::now());
    }
}
