//! Keeps a hold's connection from any other caller while an operator's `KILL` is on its way to it.
//!
//! If a fenced hold ends, a pooled connection is closed and not lent again. Where the client keeps the connection, in
//! session mode or by a pin or a chained transaction, the next work on it waits until the fence expires. Neither fails a
//! statement, so asking for a fence needs no login.

use std::time::{Duration, Instant};

use super::HoldRegistry;
use super::client::ClientEntry;
use super::snapshot::canonical;
use crate::stats::HoldId;

/// How long after a fence is asked for its connection serves no other hold.
pub const FENCE_TIME: Duration = Duration::from_secs(2);

/// Younger holds are not fenced, so that fences cannot slow healthy traffic.
pub const MIN_FENCED_HOLD: Duration = Duration::from_secs(1);

impl HoldRegistry {
    /// Returns false if that hold is not open, has passed to other work, is too young, or is busy though `only_idle`.
    pub(crate) fn fence(&self, id: HoldId, only_idle: bool, now: Instant) -> bool {
        let has_hold = |entry: &ClientEntry| {
            let hold = entry.hold.as_ref().filter(|hold| !(only_idle && hold.is_busy()));
            let started = hold.map(|hold| entry.runner.since(hold)).filter(|at| *at + MIN_FENCED_HOLD <= now);
            canonical(entry.identity.address) == id.client
                && started.is_some_and(|at| self.clock.microseconds(at) == id.started_microseconds)
        };
        self.shards().any(|shard| {
            let mut shard = shard.lock();
            let found = shard.clients.iter_mut().find(|(_, entry)| has_hold(entry));
            found.map(|(_, entry)| entry.fenced_until = Some(now + FENCE_TIME)).is_some()
        })
    }
}
