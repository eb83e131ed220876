//! What holds have cost, added up by finding and by statement.

use std::hint::cold_path;
use std::sync::Arc;
use std::time::Duration;

use holdup_wire::sql::TraceId;

use super::{BoundedTable, DigestCache, Origin, Shape, Statement};
use crate::stats::{Example, Finding, FindingKind, PinReason, StatementStats, Subject, UNTAGGED};

/// One hold's part of a finding.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Observation {
    pub(crate) kind: FindingKind,
    pub(crate) statement: Option<Statement>,
    pub(crate) reason: Option<PinReason>,
    pub(crate) time: Duration,
    pub(crate) count: u64,
}

impl Observation {
    pub(crate) fn new(kind: FindingKind, statement: Option<Statement>, time: Duration, count: u64) -> Self {
        Self { kind, statement, reason: None, time, count }
    }
}

#[derive(Clone)]
struct FindingEntry {
    kind: FindingKind,
    tag: Arc<str>,
    origin: Option<Arc<Origin>>,
    shape: Option<Arc<Shape>>,
    reason: Option<PinReason>,
    time: Duration,
    count: u64,
    occasions: u64,
    trace_id: Option<TraceId>,
    source: Option<Arc<str>>,
}

#[derive(Clone)]
struct StatementEntry {
    tag: Arc<str>,
    shape: Option<Arc<Shape>>,
    runs: u64,
    busy: Duration,
    plain_reads: u64,
    plain_read_time: Duration,
}

/// Keys have a tag's address in place of its text. An entry keeps that text alive, so the address is not reused.
#[derive(Clone, Default)]
pub(crate) struct FindingTable {
    findings: BoundedTable<FindingEntry, 1024>,
    statements: BoundedTable<StatementEntry, 2048>,
}

impl FindingTable {
    pub(crate) fn upkeep(&mut self) {
        self.findings.upkeep();
        self.statements.upkeep();
    }

    /// Several may have the same subject. The caller merges them.
    pub(crate) fn findings(&self) -> impl Iterator<Item = Finding> {
        self.findings.values().map(|entry| Finding {
            subject: Subject {
                kind: entry.kind,
                conn_tag: entry.tag.to_string(),
                statement: Shape::text_of(entry.shape.as_deref()),
                user: entry.origin.as_ref().map(|origin| origin.user.clone()),
                host: entry.origin.as_ref().map(|origin| origin.host),
                reason: entry.reason,
            },
            time: entry.time,
            count: entry.count,
            occasions: entry.occasions,
            example: Example::new(entry.trace_id, entry.source.as_deref()),
        })
    }

    /// Several may have the same tag and shape. The caller merges them.
    pub(crate) fn statements(&self) -> impl Iterator<Item = StatementStats> {
        self.statements.values().map(|entry| StatementStats {
            conn_tag: entry.tag.to_string(),
            statement: Shape::text_of(entry.shape.as_deref()),
            runs: entry.runs,
            busy: entry.busy,
            plain_reads: entry.plain_reads,
            plain_read_time: entry.plain_read_time,
            ..StatementStats::default()
        })
    }
}

/// Adds one hold's costs to a table, under the right tags.
pub(crate) struct Attribution<'a> {
    pub(crate) table: &'a mut FindingTable,
    pub(crate) digests: &'a DigestCache,
    /// The tag of the hold.
    pub(crate) owner: &'a Arc<str>,
    /// The tag of its latest statements. It differs only in a pinned hold, which outlasts the caller that began it.
    pub(crate) runner: &'a Arc<str>,
    pub(crate) origin: Option<&'a Arc<Origin>>,
}

impl Attribution<'_> {
    #[inline(never)]
    pub(crate) fn add(&mut self, observation: Observation, trace_id: Option<&TraceId>) {
        let Observation { kind, statement, reason, time, count } = observation;
        let tag = if matches!(kind, FindingKind::Pinned | FindingKind::Untagged) { self.owner } else { self.runner };
        let origin = self.origin.filter(|_| kind == FindingKind::IdleConnections || &**tag == UNTAGGED);
        let (fingerprint, source) = (statement.map(|it| it.fingerprint), statement.and_then(|it| it.source));
        let key = (tag.as_ptr(), origin.map_or(0, |origin| origin.key), kind, fingerprint, reason);
        let new = || FindingEntry {
            kind,
            tag: Arc::clone(tag),
            origin: origin.cloned(),
            shape: None,
            reason,
            time: Duration::ZERO,
            count: 0,
            occasions: 0,
            trace_id: None,
            source: None,
        };
        let Some(entry) = self.table.findings.entry(key, time, new) else { return };
        if entry.shape.is_none() {
            entry.shape = self.digests.shape(statement);
        }
        // The example is the latest hold that cost at least the average, so it is both recent and typical.
        let is_costly = || time.as_nanos() * u128::from(entry.occasions) >= entry.time.as_nanos();
        if (trace_id.is_some() || source.is_some()) && is_costly() {
            (entry.trace_id, entry.source) = (trace_id.copied(), self.digests.source(statement));
        }
        entry.time += time;
        entry.count += count;
        entry.occasions += 1;
    }

    /// `plain_read_time` is given if a replica could have served these runs.
    #[inline]
    pub(super) fn add_runs(
        &mut self,
        statement: Statement,
        runs: u32,
        busy: Duration,
        plain_read_time: Option<Duration>,
    ) {
        let new = || StatementEntry {
            tag: Arc::clone(self.runner),
            shape: None,
            runs: 0,
            busy: Duration::ZERO,
            plain_reads: 0,
            plain_read_time: Duration::ZERO,
        };
        let key = (self.runner.as_ptr(), statement.fingerprint);
        let Some(entry) = self.table.statements.entry(key, busy, new) else { return };
        if entry.shape.is_none() {
            cold_path();
            entry.shape = self.digests.shape(Some(statement));
        }
        entry.runs += u64::from(runs);
        entry.busy += busy;
        if let Some(time) = plain_read_time {
            entry.plain_reads += u64::from(runs);
            entry.plain_read_time += time;
        }
    }
}
