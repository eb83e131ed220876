//! The words for each kind of finding.

use super::ratio;
use crate::stats::{Finding, FindingKind, UNKNOWN};

pub(super) fn length(seconds: f64) -> String {
    match seconds {
        10.0.. => format!("{seconds:.0} s"),
        1.0.. => format!("{seconds:.1} s"),
        0.01.. => format!("{:.0} ms", seconds * 1000.0),
        _ => format!("{:.1} ms", seconds * 1000.0),
    }
}

/// What was seen, in a sentence that leads up to the statement.
pub(super) fn summary(finding: &Finding, primary_reads: u64) -> String {
    let Finding { subject, time, count, occasions, .. } = finding;
    let each = length(time.as_secs_f64() / (*count).max(1) as f64);
    let at_once = (*count as f64 / (*occasions).max(1) as f64).round();
    match subject.kind {
        FindingKind::IdleInTransaction => format!("Idle inside a transaction, {each} at a time, after"),
        FindingKind::ReadOnlyTransaction => "A transaction that only reads, starting with".into(),
        FindingKind::SingleStatementTransaction => "A transaction around the one statement".into(),
        FindingKind::RepeatedStatement if *occasions == 0 => "Repeats, in one long hold,".into(),
        FindingKind::RepeatedStatement => format!("Repeats, {at_once} times a hold,"),
        FindingKind::Pinned => {
            let reason = subject.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            format!("Pinned to a connection{reason} and idle, {each} at a time, after")
        }
        FindingKind::Untagged if subject.statement.is_empty() => "No tag on pings and other commands".into(),
        FindingKind::Untagged => "No tag on".into(),
        FindingKind::IdleConnections => {
            format!("{at_once} open but unused, while others were told \"too many connections\"")
        }
        FindingKind::BlocksOthers => {
            let taken = if subject.statement.is_empty() { "" } else { ", with the lock taken by" };
            match count {
                0 => format!("Keeps statements waiting{taken}"),
                1 => format!("Keeps a statement waiting for {each}{taken}"),
                _ => format!("Keeps {count} statements waiting, {each} each{taken}"),
            }
        }
        FindingKind::SlowStatement => format!("At the server for {each} at a time, in"),
        FindingKind::CouldUseReplica => {
            let percent = 100.0 * ratio(*count as f64, primary_reads as f64).min(1.0);
            format!("Plain reads that are {percent:.0}% of the primary's, such as")
        }
    }
}

/// Whether a slow statement's time is known to be its own work.
#[derive(Clone, Copy)]
pub(super) enum OwnWork {
    Known,
    NotSampled,
    LocksHidden,
}

pub(super) fn fix(finding: &Finding, own_work: OwnWork) -> &'static str {
    match finding.subject.kind {
        FindingKind::IdleInTransaction => "Move what the code does after this statement out of the transaction.",
        FindingKind::ReadOnlyTransaction => {
            "Read outside a transaction, unless the reads need one snapshot or a function in them writes."
        }
        FindingKind::SingleStatementTransaction => "Drop BEGIN and COMMIT: one statement is atomic by itself.",
        FindingKind::RepeatedStatement => "Handle the rows together, with IN, a join or a multi-row INSERT.",
        FindingKind::Pinned => "Give up that state as soon as it has served, or do without it.",
        FindingKind::Untagged => "Add /* conn_tag:NAME */ to this caller, to see which process it is.",
        FindingKind::IdleConnections => "Shrink this application's pool, or share connections in transaction mode.",
        FindingKind::BlocksOthers if finding.subject.conn_tag == UNKNOWN => {
            "The server does not say who holds the lock. Look for an old transaction, a backup, a FLUSH, or a \
             prepared transaction in XA RECOVER. MariaDB needs its performance schema and the metadata lock \
             instrument to tell."
        }
        FindingKind::BlocksOthers => "Take the lock later, or commit sooner. Those who wait for it need no change.",
        FindingKind::SlowStatement => match own_work {
            OwnWork::Known => "Read its plan with EXPLAIN, and give it an index or less work.",
            OwnWork::NotSampled => {
                "No sample of the locks caught it running, so it may have been slow or waiting for a lock."
            }
            OwnWork::LocksHidden => {
                "It may be slow, or only waiting for another caller's lock. Locks cannot be seen without a working \
                 [monitor] account."
            }
        },
        FindingKind::CouldUseReplica => {
            "List this tag under [[reads]], in transaction mode, to send them to a replica."
        }
    }
}
