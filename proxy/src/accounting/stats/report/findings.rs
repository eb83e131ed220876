//! Decides which findings a window has. Some can be judged only beside the window's other figures.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use serde::Serialize;

use super::advice::{self, OwnWork};
use super::ratio;
use crate::accounting::findings::SLOW_WRITE;
use crate::stats::{
    Counters, Example, Finding, FindingKind, OTHER, PinReason, StatementStats, Stats, Subject, UNTAGGED,
};

/// Below this share of all hold time, what has no tag is not worth tagging.
const LARGE_UNTAGGED_SHARE: f64 = 0.1;

/// A tag's reads are worth moving from this share of the primary's reads, and this many.
const MIN_MOVABLE_SHARE: f64 = 0.1;
const MIN_MOVABLE_READS: u64 = 20;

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
    /// The account, for callers without a tag and for idle connections.
    pub user: Option<String>,
    /// The client's address, for the same.
    pub host: Option<IpAddr>,
    /// Why the statement pins.
    pub reason: Option<PinReason>,
    /// One case of it.
    #[serde(flatten)]
    pub example: Example,
    /// What was seen, in words that lead up to the statement. None of them are the application's.
    pub summary: String,
    /// What to do.
    pub fix: &'static str,
}

/// The costliest first.
pub(super) fn rows(stats: &Stats, all_held_seconds: f64) -> impl Iterator<Item = FindingRow> {
    let untagged_seconds = stats.tag(UNTAGGED).map_or(0.0, |tag| tag.held().as_secs_f64());
    let statements: HashMap<_, _> = stats.statements.iter().map(|statement| (statement.key(), statement)).collect();
    let measured = stats.findings.iter().filter_map(|finding| match &finding.subject {
        Subject { kind: FindingKind::Untagged, .. } => {
            (ratio(untagged_seconds, all_held_seconds) >= LARGE_UNTAGGED_SHARE).then(|| finding.clone())
        }
        Subject { kind: FindingKind::SlowStatement, conn_tag, statement, .. } => {
            without_lock_waits(finding, statements.get(&(conn_tag, statement)).copied())
        }
        _ => Some(finding.clone()),
    });
    let primary_reads = stats.tags.iter().map(|tag| tag.reads.saturating_sub(tag.replica_reads)).sum();
    let findings = Finding::merged(measured.chain(movable_reads(stats, primary_reads)));
    let own_work =
        move |finding: &Finding| match statements.get(&(&finding.subject.conn_tag, &finding.subject.statement)) {
            _ if stats.locks_hidden.is_some() => OwnWork::LocksHidden,
            Some(statement) if statement.sampled.is_zero() && !is_brief(finding) => OwnWork::NotSampled,
            _ => OwnWork::Known,
        };
    findings.into_iter().map(move |finding| FindingRow {
        summary: advice::summary(&finding, primary_reads),
        fix: advice::fix(&finding, own_work(&finding)),
        kind: finding.subject.kind,
        conn_tag: finding.subject.conn_tag,
        statement: finding.subject.statement,
        seconds: finding.time.as_secs_f64(),
        connections: ratio(finding.time.as_secs_f64(), stats.window.as_secs_f64()),
        count: finding.count,
        user: finding.subject.user,
        host: finding.subject.host,
        reason: finding.subject.reason,
        example: finding.example,
    })
}

/// Only a statement that takes no row locks can be slow and this brief.
fn is_brief(slow: &Finding) -> bool {
    slow.time.as_secs_f64() < SLOW_WRITE.as_secs_f64() * slow.count as f64
}

/// Slow runs without their lock waits. `None` if they mostly waited, or are a fast statement's outliers.
fn without_lock_waits(slow: &Finding, statement: Option<&StatementStats>) -> Option<Finding> {
    let waiting_share = statement.map_or(0.0, |all| ratio(all.lock_wait.as_secs_f64(), all.sampled.as_secs_f64()));
    let are_outliers = is_brief(slow) && statement.is_some_and(|all| slow.time < all.busy / 2);
    (waiting_share < 0.5 && !are_outliers && slow.time >= SLOW_WRITE)
        .then(|| Finding { time: slow.time.mul_f64(1.0 - waiting_share), ..slow.clone() })
}

/// One finding for each tag, with its costliest plain read as the statement.
fn movable_reads(stats: &Stats, primary_reads: u64) -> impl Iterator<Item = Finding> {
    let mut by_tag = BTreeMap::<&str, Finding>::new();
    let can_be_listed = |tag: &str| tag != UNTAGGED && tag != OTHER;
    for read in stats.statements.iter().filter(|read| read.plain_reads > 0 && can_be_listed(&read.conn_tag)) {
        let new = || Finding::new(Subject::new(FindingKind::CouldUseReplica, &read.conn_tag, &read.statement));
        let finding = by_tag.entry(&read.conn_tag).or_insert_with(new);
        finding.time += read.plain_read_time;
        finding.count += read.plain_reads;
    }
    by_tag.into_values().filter(move |finding| {
        finding.count >= MIN_MOVABLE_READS && ratio(finding.count as f64, primary_reads as f64) >= MIN_MOVABLE_SHARE
    })
}

impl FindingRow {
    /// The tag, and the account and host where those tell more.
    pub fn caller(&self) -> String {
        match (&self.user, self.host) {
            (Some(user), Some(host)) if !self.conn_tag.starts_with(&format!("{user}@")) => {
                format!("{} {user}@{host}", self.conn_tag)
            }
            _ => self.conn_tag.clone(),
        }
    }

    pub(super) fn matters(&self, all_held_seconds: f64) -> bool {
        let share = ratio(self.seconds, all_held_seconds);
        let stands_out_in_a_long_window = self.seconds >= 1.0 && share >= 0.1;
        self.kind == FindingKind::IdleConnections
            || self.connections >= 0.5
            || (self.connections >= 0.005 && share >= 0.02)
            || stands_out_in_a_long_window
    }
}
