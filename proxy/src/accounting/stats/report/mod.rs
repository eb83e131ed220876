//! The figures as flat rows. The page, `top`, `report` and the statistics port all show these.

mod advice;
mod findings;
mod tags;
#[cfg(test)]
mod tests;
mod warnings;

pub use findings::FindingRow;
use serde::Serialize;
pub use tags::{StatementRow, TagRow};
pub use warnings::{Warning, WarningKind};

use super::{Blocked, HoldRow, LockChain, PoolStats, Stats};

/// What happened in a window, with the worst first in each list.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The time that it covers.
    pub window_seconds: f64,
    /// The end of that time, since the Unix epoch.
    pub until_seconds: f64,
    /// What keeps callers from being served, or the proxy from telling why.
    pub warnings: Vec<Warning>,
    /// The locks that are waited for at the end of the window.
    pub lock_chains: Vec<LockChain>,
    /// Whether lock waits cannot be seen, so that the figures about them mean nothing.
    #[serde(skip)]
    pub are_locks_hidden: bool,
    /// Each caller.
    pub tags: Vec<TagRow>,
    /// What to fix.
    pub findings: Vec<FindingRow>,
    /// The findings that cost too little to be shown. Limits still count them.
    #[serde(skip)]
    pub minor_findings: Vec<FindingRow>,
    /// Each caller's costliest statements.
    pub statements: Vec<StatementRow>,
    /// Who waited for the pool on whom.
    pub blocked: Vec<Blocked>,
    /// Who waited for locks, and who was at the root of the wait.
    pub lock_waits: Vec<Blocked>,
    /// The longest open holds, then the longest recent ones.
    pub holds: Vec<HoldRow>,
    /// Clients connected at the end of the window.
    pub clients: u64,
    /// The pool at the end of the window, in transaction mode.
    pub pool: Option<PoolStats>,
    /// Each server at the end of the window, and where reads went.
    pub cluster: super::ClusterStats,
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

    /// The findings, with the minor ones.
    pub fn all_findings(&self) -> impl Iterator<Item = &FindingRow> {
        self.findings.iter().chain(&self.minor_findings)
    }
}

impl From<&Stats> for Report {
    fn from(stats: &Stats) -> Self {
        let all_held_seconds = stats.tags.iter().map(|tag| tag.held().as_secs_f64()).sum();
        let (findings, minor_findings) =
            findings::rows(stats, all_held_seconds).partition::<Vec<_>, _>(|row| row.matters(all_held_seconds));
        Self {
            window_seconds: stats.window.as_secs_f64(),
            until_seconds: stats.until.as_secs_f64(),
            warnings: warnings::of(stats, &findings),
            lock_chains: stats.lock_chains.clone(),
            are_locks_hidden: stats.locks_hidden.is_some(),
            tags: tags::tag_rows(stats, all_held_seconds),
            findings,
            minor_findings,
            statements: tags::statement_rows(stats),
            blocked: stats.blocked.clone(),
            lock_waits: stats.lock_waits.clone(),
            holds: stats.longest_holds.clone(),
            clients: stats.clients,
            pool: stats.pool,
            cluster: stats.cluster.clone(),
        }
    }
}
