//! The cluster's part of the statistics.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::Cluster;
use crate::Mode;
use crate::accounting::locks::LockStall;
use crate::stats::{ClusterStats, Counters, PoolStats, ReadRoute, Role, RoutedReads, ServerState, ServerStats, Stats};

pub(super) type RouteCounts = foldhash::HashMap<(Arc<str>, ReadRoute), u64>;

impl Cluster {
    pub(crate) fn count_reads(&self, worker: usize, tag: Arc<str>, route: ReadRoute, count: u32) {
        *self.routes[worker].lock().entry((tag, route)).or_default() += u64::from(count);
    }

    /// Only the primary's locks are sampled. A former primary's pool forgets those that it was told of.
    pub(crate) fn set_lock_stalls(&self, stalls: &[LockStall]) {
        for member in self.members() {
            member.pool.set_lock_stalls(if member.is_primary() { stalls } else { &[] });
        }
    }

    /// Fills in `cluster`, `pool` and `blocked`.
    pub(crate) fn add_figures(&self, stats: &mut Stats) {
        let (is_pooled, now) = (self.settings().config.pool.mode == Mode::Transaction, Instant::now());
        let (members, switches) = (self.members(), self.topology.read().switches);
        let mut blocked = Vec::new();
        let mut servers = Vec::new();
        for member in members {
            let (pool, waits) = member.pool.stats();
            blocked.extend(waits);
            if stats.pool.is_none() || !member.is_replaced() {
                let waiting = pool.waiting + self.waiting_for_primary.load(Ordering::Relaxed) as u64;
                let opened = self.opened_on_primary.load(Ordering::Relaxed);
                stats.pool = is_pooled.then_some(PoolStats { waiting, opened, ..pool });
            }
            let (role, observed) =
                (if member.is_primary() { Role::Primary } else { Role::Replica }, member.observed.lock());
            let is_lagging =
                role == Role::Replica && observed.state == ServerState::Ok && observed.freshness.is_lagging();
            servers.push(ServerStats {
                address: member.address.to_string(),
                role,
                state: if is_lagging { ServerState::Lagging } else { observed.state },
                lag_seconds: observed.lag(now).filter(|_| role == Role::Replica).map(|lag| lag.as_secs_f64()),
                pool: is_pooled.then_some(pool),
            });
        }
        let counts = self.routes.iter().flat_map(|routes| routes.lock().clone());
        let reads = counts.map(|((tag, route), count)| RoutedReads { conn_tag: tag.to_string(), route, count });
        stats.cluster = ClusterStats { servers, switches, reads: RoutedReads::added(reads) };
        stats.blocked = Counters::merged(blocked);
    }
}
