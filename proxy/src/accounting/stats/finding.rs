//! Habits of callers that cost connection time.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use holdup_wire::sql::TraceId;
use serde::{Deserialize, Serialize};

use super::{Counters, PinReason};

/// What a caller does wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// It leaves the server waiting inside a transaction, after the statement.
    IdleInTransaction,
    /// Its transaction, which starts with the statement, neither writes nor locks.
    ReadOnlyTransaction,
    /// Its transaction has only the statement in it.
    SingleStatementTransaction,
    /// It runs the statement many times in one hold.
    RepeatedStatement,
    /// The statement pins it to a connection of the pool.
    Pinned,
    /// It has no tag. This is the time that no other finding explains.
    Untagged,
    /// It has connections open and unused while others are refused for want of one.
    IdleConnections,
    /// It holds a lock, taken by the statement, that others wait for. It waits for none itself.
    BlocksOthers,
    /// The statement is at the server for long, and is not seen to wait for a lock.
    SlowStatement,
    /// Its plain reads, of which the statement is the costliest, are a large part of the primary's.
    CouldUseReplica,
}

/// The word in JSON.
impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a finding is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subject {
    /// The habit.
    pub kind: FindingKind,
    /// The caller. For idle connections, the last that used them.
    pub conn_tag: String,
    /// The statement's shape, without literals and comments. It is empty if there is none, or it is not known.
    pub statement: String,
    /// The account, for holds without a tag and for idle connections.
    pub user: Option<String>,
    /// The client's address, for the same.
    pub host: Option<IpAddr>,
    /// Why the statement pins.
    pub reason: Option<PinReason>,
}

/// A habit, and what it has cost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    #[serde(flatten)]
    pub subject: Subject,
    /// The connection time that fixing it would have freed.
    #[serde(with = "super::seconds", rename = "seconds")]
    pub time: Duration,
    /// The gaps, transactions, runs, pins, holds, stalled statements or idle connections that were seen.
    pub count: u64,
    /// The holds in which they were seen or, for idle connections, the times that they were counted.
    pub occasions: u64,
    /// One case of it.
    #[serde(flatten)]
    pub example: Example,
}

/// Where to look for one case of a finding. All of it is the application's own text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Example {
    /// The trace id in a `traceparent` comment.
    pub trace_id: Option<String>,
    /// The line of source code that a comment gives.
    pub source: Option<String>,
    /// Who waited for whom, at the worst moment of the latest pile-up behind a lock.
    pub chain: Option<String>,
}

impl Example {
    pub(crate) fn new(trace_id: Option<TraceId>, source: Option<&str>) -> Self {
        let trace_id = trace_id.as_ref().and_then(TraceId::as_str).map(str::to_owned);
        Self { trace_id, source: source.map(str::to_owned), chain: None }
    }
}

impl Subject {
    pub(crate) fn new(kind: FindingKind, conn_tag: &str, statement: &str) -> Self {
        Self { kind, conn_tag: conn_tag.into(), statement: statement.into(), user: None, host: None, reason: None }
    }
}

impl Finding {
    pub(crate) fn new(subject: Subject) -> Self {
        Self { subject, time: Duration::ZERO, count: 0, occasions: 0, example: Example::default() }
    }
}

impl Counters for Finding {
    type Key<'a> = &'a Subject;

    fn key(&self) -> &Subject {
        &self.subject
    }

    fn cost(&self) -> Duration {
        self.time
    }

    /// The example is the later one, unless that one is from a much smaller cost.
    fn add(&mut self, other: &Self) {
        let none = Example::default();
        if other.example != none && (self.example == none || other.time >= self.time / 10) {
            self.example.clone_from(&other.example);
        }
        self.time += other.time;
        self.count += other.count;
        self.occasions += other.occasions;
    }

    fn subtract(&mut self, earlier: &Self) -> bool {
        self.time = self.time.saturating_sub(earlier.time);
        self.count = self.count.saturating_sub(earlier.count);
        self.occasions = self.occasions.saturating_sub(earlier.occasions);
        self.count > 0 || !self.time.is_zero()
    }
}
