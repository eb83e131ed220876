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

/// The answer to a request for a fence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fencing {
    /// That hold is not open, has passed to other work, is too young, or is busy though `only_idle`.
    Refused,
    Fenced,
    /// The hold had been fenced before.
    Renewed,
}

impl HoldRegistry {
    pub(crate) fn fence(&self, id: HoldId, only_idle: bool, now: Instant) -> Fencing {
        let has_hold = |entry: &ClientEntry| {
            let hold = entry.hold.as_ref().filter(|hold| !(only_idle && hold.is_busy()));
            let started = hold.map(|hold| entry.runner.since(hold));
            canonical(entry.identity.address) == id.client
                && started.is_some_and(|at| {
                    self.clock.microseconds(at) == id.started_microseconds && entry.is_old_enough(at, now)
                })
        };
        let fenced = self.shards().find_map(|shard| {
            let mut shard = shard.lock();
            let (_, entry) = shard.clients.iter_mut().find(|(_, entry)| has_hold(entry))?;
            entry.last_fence_end = Some(now + FENCE_TIME);
            Some(entry.fenced_until.replace(now + FENCE_TIME).map_or(Fencing::Fenced, |_| Fencing::Renewed))
        });
        fenced.unwrap_or(Fencing::Refused)
    }
}

impl ClientEntry {
    /// Time behind the fence of earlier work does not count, or each fence would make the next work old enough for another.
    fn is_old_enough(&self, started: Instant, now: Instant) -> bool {
        let released = self.last_fence_end.filter(|_| self.fenced_until.is_none());
        released.map_or(started, |released| released.max(started)) + MIN_FENCED_HOLD <= now
    }
}
