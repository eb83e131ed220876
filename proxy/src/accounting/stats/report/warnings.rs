//! What keeps callers from being served. A window can have this and no finding.

use serde::Serialize;

use super::FindingRow;
use super::advice::length;
use super::tags::STALLED;
use crate::stats::{FindingKind, Stats, TagStats, UNKNOWN};

const MAX_NAMED_TAGS: usize = 4;

/// What a warning is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WarningKind {
    /// A new client could not be served, as when MySQL is unreachable.
    NotReady,
    /// Statements have been waiting for the pool for long.
    Waiting,
    /// Statements got no pooled connection.
    Refused,
    /// Clients were told "too many connections".
    TurnedAway,
    /// Clients got other errors of the proxy's own.
    Faults,
    /// Statements are slow, and the proxy cannot tell whether they wait for locks, or for whose.
    LocksHidden,
}

/// Something that an operator should know before reading the findings.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// What it is about.
    pub kind: WarningKind,
    /// A sentence in the proxy's own words.
    pub message: String,
    /// The cause or the callers, if known. It may hold the application's text.
    pub detail: String,
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// The sum of a count over all tags, and a list of the tags that have most of it.
fn by_tag(stats: &Stats, count: impl Fn(&TagStats) -> u64) -> (u64, String) {
    let mut tags: Vec<_> = stats.tags.iter().map(|tag| (count(tag), &tag.conn_tag)).filter(|tag| tag.0 > 0).collect();
    tags.sort_by(|a, b| b.0.cmp(&a.0).then(a.1.cmp(b.1)));
    let named: Vec<_> = tags.iter().take(MAX_NAMED_TAGS).map(|(count, tag)| format!("{tag} ({count})")).collect();
    (tags.iter().map(|(count, _)| count).sum(), named.join(", "))
}

pub(super) fn of(stats: &Stats, findings: &[FindingRow]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn =
        |kind, message: String, detail: &str| warnings.push(Warning { kind, message, detail: detail.into() });
    if let Some(reason) = &stats.not_ready {
        warn(WarningKind::NotReady, "New clients cannot be served.".into(), reason);
    }
    let oldest_wait = stats.tags.iter().map(|tag| tag.open_wait_ages.max()).max().unwrap_or_default();
    if oldest_wait >= STALLED {
        let (waiting, tags) = by_tag(stats, |tag| tag.open_wait_ages.count());
        let (who, age) = (counted(waiting, "statement waits", "statements wait"), length(oldest_wait.as_secs_f64()));
        warn(WarningKind::Waiting, format!("{who} for a pooled connection, the oldest for {age}."), &tags);
    }
    let (refused, tags) = by_tag(stats, |tag| tag.refusals);
    if refused > 0 {
        let who = counted(refused, "statement was", "statements were");
        warn(WarningKind::Refused, format!("{who} refused a pooled connection."), &tags);
    }
    if stats.turned_away > 0 {
        let who = counted(stats.turned_away, "client was", "clients were");
        warn(WarningKind::TurnedAway, format!("{who} told \"too many connections\"."), "");
    }
    if stats.client_faults > refused + stats.turned_away {
        let message =
            format!("Clients got {} from the proxy. The last:", counted(stats.client_faults, "error", "errors"));
        warn(WarningKind::Faults, message, stats.last_fault.as_deref().unwrap_or_default());
    }
    let needs_locks = |finding: &FindingRow| finding.kind == FindingKind::SlowStatement || finding.conn_tag == UNKNOWN;
    if let Some(reason) = stats.locks_hidden.as_ref().filter(|_| findings.iter().any(needs_locks)) {
        warn(WarningKind::LocksHidden, "Locks cannot be seen, so a slow caller may only be waiting.".into(), reason);
    }
    warnings
}
