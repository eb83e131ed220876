//! The figures as flat rows. The page, `top`, `report` and the statistics port all show these.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Blocked, Finding, FindingKind, HoldRow, PinReason, PoolStats, Stats, TagStats, UNTAGGED};

/// Below this share of all hold time, what has no tag is not worth tagging.
const LARGE_UNTAGGED_SHARE: f64 = 0.1;

/// What happened in a window, with the worst first in each list.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The time that it covers.
    pub window_seconds: f64,
    /// Each caller.
    pub tags: Vec<TagRow>,
    /// What to fix.
    pub findings: Vec<FindingRow>,
    /// Who waited on whom.
    pub blocked: Vec<Blocked>,
    /// The longest open holds, then the longest recent ones.
    pub holds: Vec<HoldRow>,
    /// Clients connected at the end of the window.
    pub clients: u64,
    /// The pool at the end of the window, in transaction mode.
    pub pool: Option<PoolStats>,
}

/// One caller. Times and counts include its open holds, but for `holds` and the percentiles.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TagRow {
    /// Its name. It is the application's own text.
    pub conn_tag: String,
    /// Time for which it held a connection.
    pub held_seconds: f64,
    /// The part in which the server waited for it.
    pub idle_seconds: f64,
    /// The part in which a command was at the server.
    pub busy_seconds: f64,
    /// Its part of all callers' hold time, from 0 to 1.
    pub share: f64,
    /// Connections held, on average.
    pub connections: f64,
    /// Holds that ended.
    pub holds: u64,
    /// Their median length.
    pub p50_ms: f64,
    /// Their 99th percentile.
    pub p99_ms: f64,
    /// The longest.
    pub max_ms: f64,
    /// Holds open at the end of the window.
    pub open_holds: u64,
    /// The age of the oldest of them.
    pub oldest_open_seconds: f64,
    /// Statements that read.
    pub reads: u64,
    /// Statements that change data or definitions.
    pub writes: u64,
    /// Transactions opened.
    pub transactions: u64,
    /// Commands answered with an error.
    pub errors: u64,
    /// Time that it waited for the pool.
    pub wait_seconds: f64,
    /// The 99th percentile of those waits.
    pub wait_p99_ms: f64,
    /// Waits that ended without a connection.
    pub refusals: u64,
    /// Pins that began.
    pub pins: u64,
}

/// One thing to fix.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FindingRow {
    /// The habit.
    pub kind: FindingKind,
    /// The caller.
    pub conn_tag: String,
    /// The statement's shape, or nothing.
    pub statement: String,
    /// The connection time that fixing it would have freed.
    pub seconds: f64,
    /// The same as a number of connections, on average.
    pub connections: f64,
    /// How often it was seen.
    pub count: u64,
    /// The account, for holds without a tag and for idle connections.
    pub user: Option<String>,
    /// The client's address, for the same.
    pub host: Option<IpAddr>,
    /// Why the statement pins.
    pub reason: Option<PinReason>,
    /// What was seen, in words that lead up to the statement.
    pub summary: String,
    /// What to do.
    pub fix: &'static str,
}

/// Zero where there is nothing to divide by, because JSON has no NaN.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Report {
    /// The row of one tag.
    pub fn tag(&self, name: &str) -> Option<&TagRow> {
        self.tags.iter().find(|tag| tag.conn_tag == name)
    }
}

impl From<&Stats> for Report {
    fn from(stats: &Stats) -> Self {
        let window_seconds = stats.window.as_secs_f64();
        let all_held = stats.tags.iter().map(|tag| tag.held().as_secs_f64()).sum();
        let tags: Vec<_> = stats.tags.iter().map(|tag| TagRow::new(tag, window_seconds, all_held)).collect();
        let is_much_untagged = tags.iter().any(|tag| tag.conn_tag == UNTAGGED && tag.share >= LARGE_UNTAGGED_SHARE);
        let findings =
            stats.findings.iter().filter(|finding| is_much_untagged || finding.subject.kind != FindingKind::Untagged);
        Self {
            window_seconds,
            tags,
            findings: findings.map(|finding| FindingRow::new(finding, window_seconds)).collect(),
            blocked: stats.blocked.clone(),
            holds: stats.longest_holds.clone(),
            clients: stats.clients,
            pool: stats.pool,
        }
    }
}

impl TagRow {
    fn new(tag: &TagStats, window_seconds: f64, all_held_seconds: f64) -> Self {
        let milliseconds = |time: Duration| time.as_micros() as f64 / 1000.0;
        let held_seconds = tag.held().as_secs_f64();
        Self {
            conn_tag: tag.conn_tag.clone(),
            held_seconds,
            idle_seconds: tag.idle.as_secs_f64(),
            busy_seconds: tag.busy.as_secs_f64(),
            share: ratio(held_seconds, all_held_seconds),
            connections: ratio(held_seconds, window_seconds),
            holds: tag.holds.count(),
            p50_ms: milliseconds(tag.holds.quantile(0.5)),
            p99_ms: milliseconds(tag.holds.quantile(0.99)),
            max_ms: milliseconds(tag.holds.max()),
            open_holds: tag.open_holds,
            oldest_open_seconds: tag.oldest_open.as_secs_f64(),
            reads: tag.reads,
            writes: tag.writes,
            transactions: tag.transactions,
            errors: tag.errors,
            wait_seconds: tag.waits.sum().as_secs_f64(),
            wait_p99_ms: milliseconds(tag.waits.quantile(0.99)),
            refusals: tag.refusals,
            pins: tag.pins.values().sum(),
        }
    }

    /// The part of its hold time in which the server waited for it, from 0 to 1.
    pub fn idle_share(&self) -> f64 {
        ratio(self.idle_seconds, self.held_seconds)
    }
}

impl FindingRow {
    fn new(finding: &Finding, window_seconds: f64) -> Self {
        let subject = finding.subject.clone();
        Self {
            kind: subject.kind,
            conn_tag: subject.conn_tag,
            statement: subject.statement,
            seconds: finding.time.as_secs_f64(),
            connections: ratio(finding.time.as_secs_f64(), window_seconds),
            count: finding.count,
            user: subject.user,
            host: subject.host,
            reason: subject.reason,
            summary: finding.summary(),
            fix: finding.fix(),
        }
    }

    /// The tag, and the account and host where those tell more.
    pub fn caller(&self) -> String {
        match (&self.user, self.host) {
            (Some(user), Some(host)) => format!("{} {user}@{host}", self.conn_tag),
            _ => self.conn_tag.clone(),
        }
    }
}
