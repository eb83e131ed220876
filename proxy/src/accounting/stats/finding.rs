//! Habits of callers that cost connection time.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::PinReason;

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
    /// The gaps, transactions, runs, pins, holds or idle connections that were seen.
    pub count: u64,
    /// The holds in which they were seen or, for idle connections, the times that they were counted.
    pub occasions: u64,
}

impl Finding {
    /// Adds up those with the same subject, and puts the costliest first.
    pub(crate) fn merged(findings: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut findings = Vec::from_iter(findings);
        findings.sort_by(|a, b| a.subject.cmp(&b.subject));
        findings.dedup_by(|later, kept| {
            let same = later.subject == kept.subject;
            if same {
                kept.time += later.time;
                kept.count += later.count;
                kept.occasions += later.occasions;
            }
            same
        });
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.time));
        findings
    }

    pub(super) fn since(now: &[Self], earlier: &[Self]) -> Vec<Self> {
        let before: HashMap<_, _> = earlier.iter().map(|finding| (&finding.subject, finding)).collect();
        let added = now.iter().map(|finding| match before.get(&finding.subject) {
            None => finding.clone(),
            Some(old) => Self {
                subject: finding.subject.clone(),
                time: finding.time.saturating_sub(old.time),
                count: finding.count.saturating_sub(old.count),
                occasions: finding.occasions.saturating_sub(old.occasions),
            },
        });
        Self::merged(added.filter(|finding| finding.count > 0 || !finding.time.is_zero()))
    }

    /// What was seen, in a sentence that leads up to the statement.
    pub(super) fn summary(&self) -> String {
        let each = Duration::from_secs_f64(self.time.as_secs_f64() / self.count.max(1) as f64);
        let each = match each.as_secs_f64() {
            seconds @ 10.0.. => format!("{seconds:.0} s"),
            seconds @ 0.01.. => format!("{:.0} ms", seconds * 1000.0),
            seconds => format!("{:.1} ms", seconds * 1000.0),
        };
        let at_once = (self.count as f64 / self.occasions.max(1) as f64).round();
        match self.subject.kind {
            FindingKind::IdleInTransaction => format!("Idle inside a transaction, {each} at a time, after"),
            FindingKind::ReadOnlyTransaction => "A transaction that only reads, starting with".into(),
            FindingKind::SingleStatementTransaction => "A transaction around the one statement".into(),
            FindingKind::RepeatedStatement if self.occasions == 0 => "Repeats, in one long hold,".into(),
            FindingKind::RepeatedStatement => format!("Repeats, {at_once} times a hold,"),
            FindingKind::Pinned => {
                let reason = self.subject.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
                format!("Pinned to a connection{reason} and idle, {each} at a time, after")
            }
            FindingKind::Untagged if self.subject.statement.is_empty() => "No tag on pings and other commands".into(),
            FindingKind::Untagged => "No tag on".into(),
            FindingKind::IdleConnections => {
                format!("{at_once} open but unused, while others were told \"too many connections\"")
            }
        }
    }

    pub(super) fn fix(&self) -> &'static str {
        match self.subject.kind {
            FindingKind::IdleInTransaction => "Move what the code does after this statement out of the transaction.",
            FindingKind::ReadOnlyTransaction => {
                "Read outside a transaction, unless the reads need one snapshot or a function in them writes."
            }
            FindingKind::SingleStatementTransaction => "Drop BEGIN and COMMIT: one statement is atomic by itself.",
            FindingKind::RepeatedStatement => "Handle the rows together, with IN, a join or a multi-row INSERT.",
            FindingKind::Pinned => "Give up that state as soon as it has served, or do without it.",
            FindingKind::Untagged => "Add /* conn_tag:NAME */ to this caller, to see which process it is.",
            FindingKind::IdleConnections => "Shrink this application's pool, or share connections in transaction mode.",
        }
    }
}
