//! The figures of the servers, and of where reads went.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::PoolStats;

/// The primary and its replicas.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClusterStats {
    /// `backend`, then `replicas`.
    pub servers: Vec<ServerStats>,
    /// Times that another server became the primary.
    pub switches: u64,
    /// Where each tag's reads went, if there are replicas.
    pub reads: Vec<RoutedReads>,
}

/// One server at the moment of a reading.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServerStats {
    /// As the settings have it.
    pub address: String,
    /// What the proxy uses it for.
    pub role: Role,
    /// Whether it can do that.
    pub state: ServerState,
    /// For how long a replica has lacked a transaction of the primary's, if that is known.
    pub lag_seconds: Option<f64>,
    /// Its pool, in transaction mode.
    pub pool: Option<PoolStats>,
}

/// What the proxy uses a server for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Writes, and all else that does not move.
    #[default]
    Primary,
    /// Moved reads.
    Replica,
}

/// What the monitor last found. A replica gets reads only while it is `Ok` or `Lagging`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ServerState {
    /// Nothing is wrong.
    Ok,
    /// There is no monitor account, or it has not asked yet.
    #[default]
    Unmonitored,
    /// A replica is too far behind for a read to wait for it.
    Lagging,
    /// It or the primary gives transactions no GTID.
    NoGtids,
    /// A replica leaves out some of the primary's tables.
    Filtered,
    /// A replica's channels cannot be seen, or one comes from neither the primary nor a fit replica.
    UnknownSource,
    /// A replica's system time zone is not the primary's.
    OtherTimeZone,
    /// A replica has transactions that the primary lacks.
    Diverged,
    /// A replica's threads are not both running, or it has no source.
    Stopped,
    /// A replica is not read-only.
    Writable,
    /// The monitor cannot log in, or its query fails.
    MonitorFailed,
    /// It cannot be reached, or does not answer.
    Down,
}

/// How many of a tag's reads took one route.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoutedReads {
    /// The caller's name.
    pub conn_tag: String,
    /// Where they went.
    pub route: ReadRoute,
    /// Statements.
    pub count: u64,
}

/// That a read went to a replica, or why it stayed on the primary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReadRoute {
    /// A replica answered.
    Replica,
    /// No `[[reads]]` matches the tag.
    NotListed,
    /// It was in a transaction that is not `READ ONLY` and `REPEATABLE READ`, or that began on the primary.
    Transaction,
    /// Its client was pinned.
    Pinned,
    /// It was a `SHOW`, a cursor, over 1 MiB, or in a query with other statements.
    NotSelect,
    /// It takes or looks at locks, or sees uncommitted rows.
    Locking,
    /// It uses a user variable, a sequence, `LAST_INSERT_ID()` or `CONNECTION_ID()`.
    SessionState,
    /// It reads a system variable or a system schema.
    ServerState,
    /// It reaches a function or a view that is not known to only read.
    Function,
    /// GTIDs are off.
    NoGtids,
    /// No replica was fit to serve.
    NoReplica,
    /// No replica was current in time.
    Lag,
    /// A replica failed or gave an error, and the primary answered instead.
    ReplicaFailed,
}

/// Each is shown as its label at `/metrics`.
macro_rules! display_as_label {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_label!(Role, ServerState, ReadRoute);

impl ClusterStats {
    pub(super) fn since(&self, earlier: &Self) -> Self {
        let before: HashMap<_, _> = earlier.reads.iter().map(|old| ((&old.conn_tag, old.route), old.count)).collect();
        let reads = self.reads.iter().map(|reads| {
            let before = before.get(&(&reads.conn_tag, reads.route)).copied().unwrap_or(0);
            // A count that fell is of a tag that was forgotten in between.
            RoutedReads { count: reads.count.checked_sub(before).unwrap_or(reads.count), ..reads.clone() }
        });
        let servers = self.servers.iter().map(|server| {
            let old = earlier.servers.iter().find(|old| old.address == server.address).and_then(|old| old.pool);
            let since = |pool: PoolStats| PoolStats {
                opened: pool.opened.saturating_sub(old.unwrap_or_default().opened),
                ..pool
            };
            ServerStats { pool: server.pool.map(since), ..server.clone() }
        });
        Self {
            servers: servers.collect(),
            switches: self.switches.saturating_sub(earlier.switches),
            reads: reads.filter(|reads| reads.count > 0).collect(),
        }
    }

    /// A server keeps the worst that any proxy found, and gets a row for each role in which they see it.
    pub(super) fn merge(&mut self, other: &Self) {
        for server in &other.servers {
            match self.servers.iter_mut().find(|own| (&own.address, own.role) == (&server.address, server.role)) {
                Some(own) => {
                    own.state = own.state.max(server.state);
                    own.lag_seconds = own.lag_seconds.into_iter().chain(server.lag_seconds).reduce(f64::max);
                    own.pool = own.pool.into_iter().chain(server.pool).reduce(PoolStats::plus);
                }
                None => self.servers.push(server.clone()),
            }
        }
        self.switches = self.switches.max(other.switches);
        self.reads = RoutedReads::added(self.reads.drain(..).chain(other.reads.iter().cloned()));
    }
}

impl RoutedReads {
    /// One for each tag and route, in their order.
    pub(crate) fn added(parts: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut counts = BTreeMap::<_, u64>::new();
        parts.for_each(|part| *counts.entry((part.conn_tag, part.route)).or_default() += part.count);
        counts.into_iter().map(|((conn_tag, route), count)| Self { conn_tag, route, count }).collect()
    }
}
