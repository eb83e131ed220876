//! What a proxy has measured. It serves the same as JSON at `/api/stats`, with times in seconds.

mod cluster;
mod distribution;
mod finding;
mod hold;
mod lock;
mod pool;
mod report;
mod rows;
mod seconds;
mod statement;
mod tag;

use std::collections::HashMap;
use std::time::Duration;

pub use cluster::{ClusterStats, ReadRoute, Role, RoutedReads, ServerState, ServerStats};
pub use distribution::Distribution;
pub(crate) use distribution::Recorder;
pub use finding::{Example, Finding, FindingKind, Subject};
pub use hold::{HoldId, HoldRow, HoldState};
pub(crate) use hold::{MAX_ENDED_HOLDS_PER_TAG, MAX_LISTED_HOLDS};
pub use lock::{LockChain, LockWaiters};
pub use pool::{Blocked, PinReason, PoolStats};
pub use report::{FindingRow, Report, StatementRow, TagRow, Warning, WarningKind};
pub(crate) use rows::Counters;
use serde::{Deserialize, Serialize};
pub use statement::StatementStats;
pub use tag::TagStats;

pub use super::holds::{FENCE_TIME, MIN_FENCED_HOLD};

/// The tag of holds in which no statement had one.
pub const UNTAGGED: &str = "(untagged)";

/// The tag that stands for all those past `max_tags`.
pub const OTHER: &str = "(other)";

/// Stands for the holder of a lock when the server does not say who that is.
pub const UNKNOWN: &str = "(unknown)";

/// One reading of a proxy's figures, or the window between two.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// When the proxy started, since the Unix epoch.
    #[serde(with = "seconds", rename = "started_seconds")]
    pub started: Duration,
    /// The time that the counts cover.
    #[serde(with = "seconds", rename = "window_seconds")]
    pub window: Duration,
    /// The end of that time, since the Unix epoch. It is the "now" of the fields below.
    #[serde(default, with = "seconds", rename = "until_seconds")]
    pub until: Duration,
    /// Clients connected now.
    pub clients: u64,
    /// Clients that connected.
    pub clients_accepted: u64,
    /// Errors of the proxy's own that clients got: refusals, time limits and lost backends.
    pub client_faults: u64,
    /// The latest of them.
    pub last_fault: Option<String>,
    /// Why a new client could not be served now.
    pub not_ready: Option<String>,
    /// Clients that were told "too many connections" as they connected, by MySQL or by the proxy.
    pub turned_away: u64,
    /// Each tag, the one that held longest first.
    pub tags: Vec<TagStats>,
    /// The primary's pool, in transaction mode.
    pub pool: Option<PoolStats>,
    /// Each server, and where reads went.
    #[serde(default)]
    pub cluster: ClusterStats,
    /// Who waited for the pool on whom, the longest time first.
    pub blocked: Vec<Blocked>,
    /// Who waited for locks, and who was at the root of the wait, the longest time first.
    #[serde(default)]
    pub lock_waits: Vec<Blocked>,
    /// The locks that are waited for now, the one that stalls most first.
    #[serde(default)]
    pub lock_chains: Vec<LockChain>,
    /// Why lock waits cannot be seen, and how to change that.
    pub locks_hidden: Option<String>,
    /// Habits that cost connection time, the costliest first. A [`Report`] adds to them, and drops the small ones.
    pub findings: Vec<Finding>,
    /// Each tag's statements, the one that took longest first.
    #[serde(default)]
    pub statements: Vec<StatementStats>,
    /// The longest open holds, then the longest of the last five minutes or, in a window of the history, of that.
    pub longest_holds: Vec<HoldRow>,
}

impl Stats {
    /// The figures of one tag.
    pub fn tag(&self, name: &str) -> Option<&TagStats> {
        self.tags.iter().find(|tag| tag.conn_tag == name)
    }

    /// Whether the proxy is another process than at an `earlier` reading.
    pub fn has_restarted_since(&self, earlier: &Self) -> bool {
        self.started.abs_diff(earlier.started) > Duration::from_millis(1)
    }

    /// What happened after an `earlier` reading of the same proxy, or since its start if it has restarted.
    ///
    /// Tags that did nothing in that window are left out.
    pub fn since(&self, earlier: &Self) -> Self {
        if self.has_restarted_since(earlier) {
            return self.clone();
        }
        let before: HashMap<_, _> = earlier.tags.iter().map(|tag| (&tag.conn_tag, tag)).collect();
        let tags =
            self.tags.iter().map(|tag| before.get(&tag.conn_tag).map_or_else(|| tag.clone(), |old| tag.since(old)));
        let client_faults = self.client_faults.saturating_sub(earlier.client_faults);
        let mut window = Self {
            window: self.window.saturating_sub(earlier.window),
            clients_accepted: self.clients_accepted.saturating_sub(earlier.clients_accepted),
            client_faults,
            last_fault: self.last_fault.clone().filter(|_| client_faults > 0),
            not_ready: self.not_ready.clone(),
            turned_away: self.turned_away.saturating_sub(earlier.turned_away),
            tags: tags.filter(TagStats::is_active).collect(),
            pool: self.pool.map(|pool| PoolStats {
                opened: pool.opened.saturating_sub(earlier.pool.unwrap_or_default().opened),
                ..pool
            }),
            cluster: self.cluster.since(&earlier.cluster),
            blocked: Counters::since(&self.blocked, &earlier.blocked),
            lock_waits: Counters::since(&self.lock_waits, &earlier.lock_waits),
            lock_chains: self.lock_chains.clone(),
            locks_hidden: self.locks_hidden.clone(),
            findings: Counters::since(&self.findings, &earlier.findings),
            statements: Counters::since(&self.statements, &earlier.statements),
            longest_holds: self.longest_holds.clone(),
            ..*self
        };
        window.sort();
        window
    }

    /// Adds another proxy's figures for the same window.
    pub fn merge(&mut self, other: &Self) {
        (self.window, self.until) = (self.window.max(other.window), self.until.max(other.until));
        self.cluster.merge(&other.cluster);
        self.clients += other.clients;
        self.clients_accepted += other.clients_accepted;
        self.client_faults += other.client_faults;
        self.turned_away += other.turned_away;
        self.last_fault = other.last_fault.clone().or(self.last_fault.take());
        self.not_ready = other.not_ready.clone().or(self.not_ready.take());
        self.locks_hidden = other.locks_hidden.clone().or(self.locks_hidden.take());
        let mut tags: HashMap<_, _> = self.tags.drain(..).map(|tag| (tag.conn_tag.clone(), tag)).collect();
        for tag in &other.tags {
            tags.entry(tag.conn_tag.clone()).and_modify(|own| own.merge(tag)).or_insert_with(|| tag.clone());
        }
        self.tags = tags.into_values().collect();
        self.pool = self.pool.into_iter().chain(other.pool).reduce(PoolStats::plus);
        Counters::add_all(&mut self.blocked, &other.blocked);
        Counters::add_all(&mut self.lock_waits, &other.lock_waits);
        Counters::add_all(&mut self.findings, &other.findings);
        Counters::add_all(&mut self.statements, &other.statements);
        self.lock_chains.extend_from_slice(&other.lock_chains);
        self.longest_holds.extend_from_slice(&other.longest_holds);
        self.sort();
    }

    pub(crate) fn sort(&mut self) {
        self.tags.sort_by(|a, b| b.held().cmp(&a.held()).then_with(|| a.conn_tag.cmp(&b.conn_tag)));
        self.lock_chains.sort_by_key(|chain| std::cmp::Reverse(chain.stalled));
        HoldRow::rank(&mut self.longest_holds);
    }
}
