//! What a proxy has measured. It serves the same as JSON at `/api/stats`, with times in seconds.

mod distribution;
mod finding;
mod hold;
mod pool;
mod report;
mod seconds;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

pub use distribution::Distribution;
pub(crate) use distribution::Recorder;
pub use finding::{Finding, FindingKind, Subject};
pub use hold::{HoldRow, HoldState};
pub(crate) use hold::{MAX_ENDED_HOLDS_PER_TAG, MAX_LISTED_HOLDS};
pub use pool::{Blocked, PinReason, PoolStats};
pub use report::{FindingRow, Report, TagRow};
use serde::{Deserialize, Serialize};

/// The tag of holds in which no statement had one.
pub const UNTAGGED: &str = "(untagged)";

/// The tag that stands for all those past `max_tags`.
pub const OTHER: &str = "(other)";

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
    /// Clients connected now.
    pub clients: u64,
    /// Clients that connected.
    pub clients_accepted: u64,
    /// Errors of the proxy's own that clients got: refusals, time limits and lost backends.
    pub client_faults: u64,
    /// Clients that were told "too many connections" as they connected, by MySQL or by the proxy.
    pub turned_away: u64,
    /// Each tag, the one that held longest first.
    pub tags: Vec<TagStats>,
    /// The pool, in transaction mode.
    pub pool: Option<PoolStats>,
    /// Who waited on whom, the longest time first.
    pub blocked: Vec<Blocked>,
    /// Habits that cost connection time, the costliest first.
    pub findings: Vec<Finding>,
    /// The longest open holds, then the longest of the last five minutes, whatever the window.
    pub longest_holds: Vec<HoldRow>,
}

/// One tag's figures. All but `holds` include the holds that are still open.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
    /// The lengths of the finished holds.
    pub holds: Distribution,
    /// The finished waits for the pool, with those that took no time.
    pub waits: Distribution,
    /// Waits that ended without a connection.
    pub refusals: u64,
    /// Pins that began.
    pub pins: BTreeMap<PinReason, u64>,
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
        let waited: HashMap<_, _> =
            earlier.blocked.iter().map(|pair| ((&pair.conn_tag, &pair.by), pair.time)).collect();
        let blocked = self.blocked.iter().map(|pair| {
            let before = waited.get(&(&pair.conn_tag, &pair.by)).copied().unwrap_or_default();
            Blocked { time: pair.time.saturating_sub(before), ..pair.clone() }
        });
        let mut window = Self {
            window: self.window.saturating_sub(earlier.window),
            clients_accepted: self.clients_accepted.saturating_sub(earlier.clients_accepted),
            client_faults: self.client_faults.saturating_sub(earlier.client_faults),
            tags: tags.filter(|tag| tag.holds.count() + tag.waits.count() + tag.open_holds > 0).collect(),
            pool: self.pool.map(|pool| PoolStats {
                opened: pool.opened.saturating_sub(earlier.pool.unwrap_or_default().opened),
                ..pool
            }),
            blocked: blocked.filter(|pair| !pair.time.is_zero()).collect(),
            turned_away: self.turned_away.saturating_sub(earlier.turned_away),
            findings: Finding::since(&self.findings, &earlier.findings),
            longest_holds: self.longest_holds.clone(),
            ..*self
        };
        window.sort();
        window
    }

    /// Adds another proxy's figures for the same window.
    pub fn merge(&mut self, other: &Self) {
        self.window = self.window.max(other.window);
        self.clients += other.clients;
        self.clients_accepted += other.clients_accepted;
        self.client_faults += other.client_faults;
        self.turned_away += other.turned_away;
        self.findings = Finding::merged(self.findings.drain(..).chain(other.findings.iter().cloned()));
        self.longest_holds.extend_from_slice(&other.longest_holds);
        let mut tags: HashMap<_, _> = self.tags.drain(..).map(|tag| (tag.conn_tag.clone(), tag)).collect();
        for tag in &other.tags {
            tags.entry(tag.conn_tag.clone()).and_modify(|own| own.merge(tag)).or_insert_with(|| tag.clone());
        }
        self.tags = tags.into_values().collect();
        self.pool = self.pool.into_iter().chain(other.pool).reduce(PoolStats::plus);
        let mut waited = HashMap::<_, Duration>::new();
        for pair in self.blocked.drain(..).chain(other.blocked.iter().cloned()) {
            *waited.entry((pair.conn_tag, pair.by)).or_default() += pair.time;
        }
        self.blocked = waited.into_iter().map(|((conn_tag, by), time)| Blocked { conn_tag, by, time }).collect();
        self.sort();
    }

    pub(crate) fn sort(&mut self) {
        self.tags.sort_by(|a, b| b.held().cmp(&a.held()).then_with(|| a.conn_tag.cmp(&b.conn_tag)));
        self.blocked.sort_by(|a, b| (b.time, &a.conn_tag, &a.by).cmp(&(a.time, &b.conn_tag, &b.by)));
        HoldRow::rank(&mut self.longest_holds);
    }
}

impl TagStats {
    /// Busy and idle time together. Divided by the window, it is the number of connections held on average.
    pub fn held(&self) -> Duration {
        self.busy + self.idle
    }

    fn since(&self, earlier: &Self) -> Self {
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
            writes: self.writes.saturating_sub(earlier.writes),
            transactions: self.transactions.saturating_sub(earlier.transactions),
            errors: self.errors.saturating_sub(earlier.errors),
            holds: self.holds.since(&earlier.holds),
            waits: self.waits.since(&earlier.waits),
            refusals: self.refusals.saturating_sub(earlier.refusals),
            pins: pins.filter(|(_, count)| *count > 0).collect(),
            ..*self
        }
    }

    fn merge(&mut self, other: &Self) {
        self.busy += other.busy;
        self.idle += other.idle;
        self.reads += other.reads;
        self.writes += other.writes;
        self.transactions += other.transactions;
        self.errors += other.errors;
        self.open_holds += other.open_holds;
        self.oldest_open = self.oldest_open.max(other.oldest_open);
        self.holds.merge(&other.holds);
        self.waits.merge(&other.waits);
        self.refusals += other.refusals;
        other.pins.iter().for_each(|(reason, count)| *self.pins.entry(*reason).or_default() += count);
    }
}
