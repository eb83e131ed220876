use std::time::Duration;

use super::{Report, WarningKind};
use crate::stats::{Distribution, Finding, FindingKind as Kind, Recorder, StatementStats, Stats, Subject, TagStats};

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn lengths(milliseconds: &[u64]) -> Distribution {
    let mut recorder = Recorder::new();
    milliseconds.iter().for_each(|length| recorder.record(ms(*length)));
    recorder.distribution()
}

/// Ten seconds in which each of these tags was busy for so many milliseconds.
fn window(tags: &[(&str, u64)]) -> Stats {
    let tags = tags.iter().map(|(name, busy)| TagStats { busy: ms(*busy), ..TagStats::named(name) }).collect();
    Stats { window: ms(10_000), tags, ..Stats::default() }
}

fn finding(kind: Kind, tag: &str, milliseconds: u64, count: u64) -> Finding {
    Finding { time: ms(milliseconds), count, ..Finding::new(Subject::new(kind, tag, "S")) }
}

fn statement(tag: &str, busy: u64) -> StatementStats {
    StatementStats { conn_tag: tag.into(), statement: "S".into(), busy: ms(busy), ..StatementStats::default() }
}

fn found(stats: &Stats) -> Vec<(Kind, String, u64)> {
    let rows = Report::from(stats).findings.into_iter();
    rows.map(|row| (row.kind, row.conn_tag, (row.seconds * 1000.0).round() as u64)).collect()
}

#[test]
fn open_holds_and_waits_raise_percentiles_and_never_lower_them() {
    let mut stats = window(&[("stuck", 2000), ("starved", 0), ("young", 500)]);
    stats.tags[0].open_hold_ages = lengths(&[2000]);
    (stats.tags[1].waits, stats.tags[1].open_wait_ages) = (lengths(&[1; 5000]), lengths(&[900; 11]));
    (stats.tags[2].holds, stats.tags[2].open_hold_ages) = (lengths(&[500]), lengths(&[1; 9]));
    let report = Report::from(&stats);
    let [stuck, starved, young] = &report.tags[..] else { panic!() };
    assert!(stuck.p50_ms >= 2000.0 && stuck.p99_ms >= 2000.0 && stuck.max_ms >= 2000.0, "{stuck:?}");
    assert!(starved.wait_p99_ms >= 900.0 && starved.waiting == 11, "{starved:?}");
    assert!(young.p50_ms >= 500.0, "{young:?}");
    assert_eq!((report.warnings[0].kind, &*report.warnings[0].detail), (WarningKind::Waiting, "starved (11)"));
}

#[test]
fn small_findings_are_not_shown_beside_a_large_one() {
    let mut stats = window(&[("search", 10_000), ("checkout", 3000)]);
    stats.findings = vec![
        finding(Kind::SlowStatement, "search", 10_000, 50),
        finding(Kind::IdleInTransaction, "checkout", 200, 50),
        finding(Kind::ReadOnlyTransaction, "checkout", 10, 50),
    ];
    assert_eq!(found(&stats), [(Kind::SlowStatement, "search".into(), 10_000)]);
    assert_eq!(Report::from(&stats).minor_findings.len(), 2);
    stats.window = Duration::from_secs(86_400);
    assert_eq!(found(&stats).len(), 1, "a quiet day does not hide what had most of its hold time");
}

#[test]
fn a_statement_is_slow_only_by_its_own_work() {
    let mut stats = window(&[("t", 8000)]);
    stats.findings = vec![finding(Kind::SlowStatement, "t", 8000, 4)];
    for (lock_wait, own) in [(0, Some(8000)), (1000, Some(6000)), (3000, None)] {
        stats.statements = vec![StatementStats { sampled: ms(4000), lock_wait: ms(lock_wait), ..statement("t", 8000) }];
        assert_eq!(found(&stats).first().map(|found| found.2), own);
    }
    (stats.findings, stats.statements) = (vec![finding(Kind::SlowStatement, "t", 900, 60)], vec![statement("t", 8000)]);
    assert_eq!(found(&stats), [], "a few runs of a fast statement were held up for 15 ms");
}

#[test]
fn without_sight_of_locks_a_slow_caller_is_not_told_to_change() {
    let mut stats = window(&[("t", 8000)]);
    stats.findings = vec![finding(Kind::SlowStatement, "t", 8000, 4)];
    assert!(Report::from(&stats).findings[0].fix.contains("EXPLAIN") && Report::from(&stats).warnings.is_empty());
    stats.statements = vec![statement("t", 8000)];
    assert!(Report::from(&stats).findings[0].fix.contains("No sample"));
    stats.locks_hidden = Some("why".into());
    let report = Report::from(&stats);
    assert!(report.findings[0].fix.contains("only waiting") && report.findings[0].fix.contains("[monitor]"));
    assert_eq!((report.warnings[0].kind, &*report.warnings[0].detail), (WarningKind::LocksHidden, "why"));
}

#[test]
fn plain_reads_are_worth_moving_by_their_share_of_the_primarys() {
    let mut stats = window(&[("pages", 3000), ("rare", 1000), ("moved", 1000)]);
    (stats.tags[0].reads, stats.tags[1].reads) = (950, 50);
    (stats.tags[2].reads, stats.tags[2].replica_reads) = (5000, 5000);
    let reads = |tag, plain_reads| StatementStats { plain_reads, plain_read_time: ms(900), ..statement(tag, 900) };
    stats.statements = vec![reads("pages", 400), reads("rare", 50), reads("pages", 200)];
    assert_eq!(found(&stats), [(Kind::CouldUseReplica, "pages".into(), 1800)]);
    assert!(Report::from(&stats).findings[0].summary.contains("60% of the primary's"));
}
