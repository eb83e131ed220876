use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::sql::{Dialect, QueryText, Scanner, Summary, TagKeys};
use holdup_wire::{Finished, Observer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Shape;
use crate::Config;
use crate::accounting::holds::{HoldRegistry, Meter};
use crate::stats::{Finding, FindingKind as Kind, HoldState, PinReason, UNTAGGED};

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const TRACED: &str = "DELETE FROM t /*conn_tag='t',source_location='app%2Fpay.rb%3A12',\
                      traceparent='00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01'*/";

fn text(sql: &str) -> QueryText<'_> {
    QueryText { sql: sql.as_bytes(), is_whole: true, is_prepared: false, dialect: Dialect::default() }
}

fn shape(sql: &str) -> String {
    Shape::of(&text(sql)).text().to_owned()
}

/// One client on a clock of its own. Each statement takes 1 ms at the server, after a round trip of 1 ms.
struct Caller {
    registry: Arc<HoldRegistry>,
    meter: Meter,
    scanner: Scanner,
    now: Instant,
    in_transaction: bool,
}

impl Caller {
    fn new() -> Self {
        let registry = Arc::new(HoldRegistry::new(1, &Config::default()));
        let meter = registry.meter(0, ([10, 0, 0, 7], 4000).into());
        meter.log_in(b"shop");
        let scanner = Scanner::new(Arc::new(TagKeys::new(TagKeys::DEFAULT).unwrap()));
        Self { registry, meter, scanner, now: Instant::now(), in_transaction: false }
    }

    fn scan(&mut self, sql: &str) -> Summary {
        self.scanner.start(Dialect::default());
        self.scanner.feed(sql.as_bytes());
        self.scanner.finish()
    }

    fn pause(&mut self, milliseconds: u64) -> &mut Self {
        self.now += Duration::from_millis(milliseconds);
        self
    }

    fn run(&mut self, sql: &str) -> &mut Self {
        self.run_for(1, sql)
    }

    fn run_for(&mut self, milliseconds: u64, sql: &str) -> &mut Self {
        let summary = self.pause(1).scan(sql);
        self.meter.saw(&summary, &text(sql));
        self.meter.start_command(&summary, self.now);
        let begins = sql.starts_with("BEGIN") && !self.in_transaction;
        self.in_transaction = (self.in_transaction || begins) && sql != "COMMIT";
        let finished = Finished { failed: false, transactions: begins.into(), in_transaction: self.in_transaction };
        self.pause(milliseconds);
        self.meter.finish_command(finished, self.now);
        self
    }

    fn transaction(&mut self, statements: &[&str]) -> &mut Self {
        self.run("BEGIN /* conn_tag:t */");
        statements.iter().for_each(|sql| _ = self.run(sql));
        self.run("COMMIT")
    }

    fn findings(&self) -> Vec<Finding> {
        self.registry.details(|| self.now).findings
    }

    #[track_caller]
    fn expect(&self, expected: &[(Kind, &str, u128, u64)]) {
        let findings = self.findings();
        let found = findings.iter().map(|f| (f.subject.kind, &*f.subject.statement, f.time.as_millis(), f.count));
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_gap_is_charged_to_the_statement_before_it_whatever_its_values() {
    let mut caller = Caller::new();
    for order in ["1", "'two'", "-3.5"] {
        caller.run("BEGIN").run("/* conn_tag:pay */ UPDATE carts SET open = 0");
        caller.run(&format!("INSERT INTO `orders` VALUES ({order})")).pause(99).run("COMMIT");
    }
    caller.expect(&[(Kind::IdleInTransaction, "INSERT INTO `orders` VALUES (...)", 300, 3)]);
    assert_eq!(caller.findings()[0].subject.conn_tag, "pay");
}

#[test]
fn neither_savepoints_nor_the_number_of_rows_split_a_finding() {
    let mut caller = Caller::new();
    for rows in 1..=3 {
        caller.run("BEGIN /* conn_tag:t */").run(&format!("SAVEPOINT `s1_x{rows}`"));
        caller.run(&format!("INSERT INTO t VALUES {}", vec!["(1, NOW())"; rows].join(", ")));
        caller.run(&format!("RELEASE SAVEPOINT `s1_x{rows}`;")).pause(99).run("COMMIT");
    }
    caller.expect(&[(Kind::IdleInTransaction, "INSERT INTO t VALUES (?, NOW())", 300, 3)]);
}

#[test]
fn a_pinned_hold_blames_each_caller_for_its_own_gaps() {
    let mut caller = Caller::new();
    // To the meter, a pin is a hold that goes on.
    caller.run("BEGIN /* conn_tag:pinner */").meter.keep_for(PinReason::UserVariable);
    for (tag, gap) in [("pay", 299), ("ship", 199)] {
        caller.pause(9).run("BEGIN").run(&format!("DELETE FROM t /* conn_tag:{tag} */")).pause(gap).run("DO 1");
        caller.meter.keep_for(PinReason::UserVariable);
    }
    let findings = caller.findings();
    let found: Vec<_> = findings.iter().map(|f| (f.subject.kind, &*f.subject.conn_tag, f.time.as_millis())).collect();
    let idle = Kind::IdleInTransaction;
    assert_eq!(found, [(idle, "pay", 300), (idle, "ship", 200), (Kind::Pinned, "pinner", 20)]);
}

#[test]
fn a_stuck_hold_is_a_finding_while_it_is_open_and_keeps_its_shape_in_a_flood() {
    let mut caller = Caller::new();
    caller.run("BEGIN").run("SELECT * FROM a FOR UPDATE /* conn_tag:stuck */");
    for table in 0..20_000 {
        let sql = format!("SELECT * FROM t{table}");
        let summary = caller.scan(&sql);
        caller.meter.saw(&summary, &text(&sql));
        (table % 500 == 0).then(|| caller.registry.upkeep(caller.now));
    }
    caller.pause(5000).expect(&[(Kind::IdleInTransaction, "SELECT * FROM a FOR UPDATE", 5000, 1)]);
    let holds = caller.registry.details(|| caller.now).longest_holds;
    assert_eq!((holds[0].state, holds[0].user.as_deref()), (HoldState::Idle, Some("shop")));
}

#[test]
fn a_transaction_is_needless_only_if_it_neither_locks_nor_joins_writes() {
    let read_only = (Kind::ReadOnlyTransaction, "SELECT a FROM t", 5, 1);
    Caller::new().transaction(&["SELECT a FROM t", "SELECT b FROM t"]).expect(&[read_only]);
    let single = (Kind::SingleStatementTransaction, "UPDATE t SET a = ?", 3, 1);
    Caller::new().transaction(&["UPDATE t SET a = 1"]).expect(&[single]);
    for needed in [
        &["SELECT a FROM t FOR UPDATE"][..],
        &["SELECT a FROM t LOCK IN SHARE MODE"],
        &["SELECT a FROM t", "CALL p()"],
        &["SELECT a FROM t", "DELETE FROM t"],
        &["DELETE FROM u", "DELETE FROM t"],
        &["DELETE FROM t", "ROLLBACK"],
    ] {
        Caller::new().transaction(needed).expect(&[]);
    }
}

#[test]
fn a_loop_is_found_among_other_statements() {
    let body = ["SELECT * FROM lines WHERE id = 1", "INSERT INTO copies VALUES (1, 'a'), (2, 'b')"];
    Caller::new().transaction(&body.repeat(9)).expect(&[]);
    Caller::new().transaction(&body.repeat(20)).expect(&[
        (Kind::RepeatedStatement, "INSERT INTO copies VALUES (...)", 38, 20),
        (Kind::RepeatedStatement, "SELECT * FROM lines WHERE id = ?", 38, 20),
    ]);
    let mut caller = Caller::new();
    caller.run("BEGIN /* conn_tag:t */");
    (0..10).for_each(|_| _ = caller.run("DELETE FROM t").pause(3));
    caller.run("COMMIT").expect(&[(Kind::RepeatedStatement, "DELETE FROM t", 45, 10)]);
}

#[test]
fn slow_runs_are_a_finding_and_every_run_counts_for_its_statement() {
    let mut caller = Caller::new();
    let (read, write) = ("SELECT a FROM t /* conn_tag:t */", "DELETE FROM t /* conn_tag:t */");
    caller.run_for(40, read).run_for(2, read).run_for(40, write).run_for(300, write);
    caller.transaction(&[read, write]);
    caller.expect(&[(Kind::SlowStatement, "DELETE FROM t", 300, 1), (Kind::SlowStatement, "SELECT a FROM t", 40, 1)]);
    let statements = caller.registry.details(|| caller.now).statements;
    let rows = statements.iter().map(|row| (&*row.statement, row.runs, row.busy.as_millis(), row.plain_reads));
    let expected =
        [("DELETE FROM t", 3, 341, 0), ("SELECT a FROM t", 3, 43, 2), ("BEGIN", 1, 1, 0), ("COMMIT", 1, 1, 0)];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
}

#[test]
fn a_finding_and_its_hold_keep_the_trace_and_the_source_line() {
    let mut caller = Caller::new();
    caller.run("BEGIN").run(TRACED).pause(99).run("COMMIT");
    caller.run("BEGIN /* conn_tag:plain */").run("DELETE FROM t").pause(49).run("COMMIT");
    let details = caller.registry.details(|| caller.now);
    let (traced, plain) = ((Some(TRACE_ID), Some("app/pay.rb:12")), (None, None));
    let idle = details.findings.iter().filter(|finding| finding.subject.kind == Kind::IdleInTransaction);
    let examples = idle.map(|finding| (finding.example.trace_id.as_deref(), finding.example.source.as_deref()));
    assert_eq!(examples.collect::<Vec<_>>(), [traced, plain]);
    let holds = details.longest_holds.iter().map(|hold| (hold.trace_id.as_deref(), hold.source.as_deref()));
    assert_eq!(holds.collect::<Vec<_>>(), [traced, plain]);
}

#[test]
fn untagged_time_names_its_user_and_host() {
    let mut caller = Caller::new();
    caller.run("SELECT 1").run("select  2").expect(&[(Kind::Untagged, "SELECT ?", 2, 2)]);
    let subject = caller.findings().remove(0).subject;
    assert_eq!(
        (&*subject.conn_tag, subject.user, subject.host),
        (UNTAGGED, Some("shop".into()), Some([10, 0, 0, 7].into()))
    );
}

#[test]
fn a_flood_of_shapes_is_bounded_and_does_not_hide_a_costly_one() {
    let mut caller = Caller::new();
    (0..10_000).for_each(|table| _ = caller.run(&format!("SELECT * FROM t{table}")));
    caller.registry.upkeep(caller.now);
    caller.run("BEGIN /* conn_tag:t */").pause(999).run("COMMIT");
    let findings = caller.findings();
    assert!(findings.len() <= 1536, "{}", findings.len());
    assert_eq!((findings[0].subject.kind, &*findings[0].subject.statement), (Kind::IdleInTransaction, "BEGIN"));
}

#[test]
fn known_statements_allocate_nothing() {
    let mut caller = Caller::new();
    let mut round = || {
        caller.run("SELECT 1").run("/* conn_tag:one */ SELECT `a` FROM t").run(TRACED);
        caller.transaction(&["SELECT a FROM t"; 12]).run("BEGIN").pause(5).run("COMMIT");
    };
    round();
    assert_eq!(allocation_counter::measure(|| (0..50).for_each(|_| round())).count_total, 0);
}

#[test]
fn shapes_keep_the_words_and_lose_the_values() {
    for (sql, expected) in [
        ("/* conn_tag:x */ SELECT  a,\n b FROM t -- why\n WHERE c = 'it''s' # more", "SELECT a, b FROM t WHERE c = ?"),
        ("SELECT 1.5e3, .5, 0x1F, 0b101, x'1F', b'1', N'a', \"b\", TRUE", "SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?"),
        (
            "SELECT * FROM t WHERE a IN (1, -2, 'x') AND b IS NOT NULL",
            "SELECT * FROM t WHERE a IN (...) AND b IS NOT NULL",
        ),
        ("INSERT INTO t (a, b) VALUES (1, NULL), (?, ?)", "INSERT INTO t (a, b) VALUES (...)"),
        ("SET @v := 5, NAMES utf8", "SET @v := ?, NAMES utf8"),
        ("/*!40101 SET a = 'x' */", "SET a = ?"),
        ("SELEC oops 'secret' 42 ((", "SELEC oops ? ? (("),
        ("SELECT 'O'Brien secret'", "SELECT ? ..."),
        ("SELECT a FROM t WHERE b = 'never closed", "SELECT a FROM t WHERE b = ..."),
        ("CREATE USER u IDENTIFIED BY hunter2", "CREATE USER u IDENTIFIED BY ..."),
        ("ALTER USER u IDENTIFIED WITH p BY hunter2", "ALTER USER u IDENTIFIED WITH p BY ..."),
        ("SET PASSWORD FOR u = hunter2", "SET PASSWORD FOR u = ..."),
        ("SELECT @@a, @b FROM t WHERE v = alice@example", "SELECT @@a, @b FROM t WHERE v = ?"),
        ("INSERT INTO t VALUES (1, NOW()), (2, NOW()), (f(a), 3)", "INSERT INTO t VALUES (?, NOW()), (f(a), ?)"),
        ("SELECT `a\u{1b}[2J`", "SELECT `a\u{FFFD}[2J`"),
    ] {
        assert_eq!(shape(sql), expected);
    }
    let long = format!("INSERT INTO t VALUES {}", vec!["(1, 'secret')"; 5000].join(", "));
    assert!(shape(&long).starts_with("INSERT INTO t VALUES (...)") && shape(&long).len() < 60, "{}", shape(&long));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_literal_or_comment_reaches_a_shape_even_of_nonsense(
        parts in prop::collection::vec(prop::sample::select(&[
            "SELECT", "WHERE", "(", ")", ",", "=", "-", "@", ":=", "`n`", "é", "{", "\\", "$", "IN", "_binary",
            "'zq'", "\"zq\"", r"'a\'zq'", "'a''zq'", "'/*zq'", "N'zq'", "x'77'", "77", "7.7", "7e7", "0x77", "0b1", ".77",
            "/* zq */", "/* 'zq */", "-- zq\n", "# zq\n", "/*+ zq */", "/*!80000 'zq' */",
        ][..]), 0..30),
        cut in any::<prop::sample::Index>(),
    ) {
        let sql = parts.join(" ");
        let start = &sql.as_bytes()[..cut.index(sql.len() + 1)];
        for query in [text(&sql), QueryText { sql: start, is_whole: false, ..text("") }, QueryText { sql: start, ..text("") }] {
            let shape = Shape::of(&query);
            prop_assert!(!shape.text().contains(['z', 'q', '7', '1']), "{} from {sql}", shape.text());
        }
    }

    #[test]
    fn findings_never_add_up_to_more_than_was_held(steps in prop::collection::vec((0..60u8, 0..8u64), 1..300)) {
        let mut caller = Caller::new();
        for (step, pause) in steps {
            caller.pause(pause).run(&match step {
                0..4 => "BEGIN".into(),
                4 => "COMMIT".into(),
                5 => "DELETE FROM t /* conn_tag:t */".into(),
                6..20 => "SELECT 1".into(),
                _ => format!("SELECT * FROM t{step}"),
            });
        }
        let held: Duration = caller.registry.totals(|| caller.now).iter().map(|tag| tag.held()).sum();
        prop_assert!(caller.findings().iter().map(|finding| finding.time).sum::<Duration>() <= held);
    }
}
