use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::sql::{Dialect, QueryText, TagKeys};

use super::graph::tests::queue;
use super::graph::{Event, Holder, LockKind, Queue, ThreadId, trace};
use super::naming::Directory;
use super::server::{PastStatement, Process};
use super::{LockTable, chains};
use crate::accounting::findings::Shape;
use crate::accounting::holds::{Command, Commands, LocalHold, LocalStatement};
use crate::stats::{Stats, UNKNOWN};

fn shape(sql: &str) -> Arc<Shape> {
    Arc::new(Shape::of(&QueryText {
        sql: sql.as_bytes(),
        is_whole: true,
        is_prepared: false,
        dialect: Dialect::default(),
    }))
}

fn commands(since: Instant, tags: &[(u32, &str)]) -> Commands {
    let command = |tag: &str| Command { since, tag: tag.into(), runner: tag.into(), shape: Some(shape("SELECT 1")) };
    tags.iter().map(|(thread, tag)| (ThreadId(*thread), command(tag))).collect()
}

/// Thread 1 is this proxy's and ran `local`. The server remembers `remote` of thread 2, as its events 0, 1 and so on.
fn directory<'a>(commands: &'a Commands, local: &[&str], remote: &[&str]) -> Directory<'a> {
    let statements = local.iter().map(|sql| LocalStatement {
        shape: shape(sql),
        source: None,
        may_lock_rows: !sql.starts_with("SELECT"),
    });
    let hold = LocalHold { tag: "export".into(), origin: None, trace_id: None, statements: statements.collect() };
    let past = remote
        .iter()
        .zip(0..)
        .map(|(sql, id)| PastStatement { events: Some((Event { thread: 9, id }, id)), sql: (*sql).into() });
    let process = Process { user: "dba".into(), host: "10.0.0.9".into(), statements: past.collect() };
    let keys = Arc::new(TagKeys::new(TagKeys::DEFAULT).unwrap());
    Directory::new(commands, HashMap::from([(ThreadId(1), hold)]), HashMap::from([(ThreadId(2), process)]), &keys)
}

#[test]
fn a_statement_is_named_only_if_no_other_can_have_taken_the_lock() {
    let (none, holder) = (Commands::new(), Holder { thread: ThreadId(1), event: None });
    for (kind, ran, expected) in [
        (
            LockKind::Metadata,
            &["SELECT a FROM old_prices", "SELECT a FROM `prices`", "DELETE FROM prices"][..],
            "SELECT a FROM `prices`",
        ),
        (LockKind::Row, &["SELECT a FROM prices", "DELETE FROM prices", "DELETE FROM carts"], "DELETE FROM prices"),
        (LockKind::Row, &["SELECT a FROM prices", "CALL reprice()"], "CALL reprice()"),
        (LockKind::Row, &["UPDATE prices SET a = 1", "DELETE FROM prices"], ""),
    ] {
        assert_eq!(directory(&none, ran, &[]).statement(holder, &Queue { kind, ..queue(&[], &[]) }).0, expected);
    }
}

#[test]
fn another_hosts_connection_is_named_by_this_transactions_tag_or_else_its_account() {
    let none = Commands::new();
    let ran = ["DO 1 /* conn_tag:earlier */", "DELETE FROM t WHERE a = 'secret' /* conn_tag:job */", "DO 2", "DO 3"];
    let directory = directory(&none, &[], &ran);
    let took_at = |thread, id| Holder { thread: ThreadId(2), event: Some(Event { thread, id }) };
    assert_eq!(directory.caller(took_at(9, 1)).conn_tag, "job");
    assert_eq!(directory.statement(took_at(9, 1), &queue(&[], &[])).0, "DELETE FROM t WHERE a = ?");
    assert_eq!(directory.caller(took_at(9, 2)).conn_tag, "dba@10.0.0.9");
    // A waiter that makes an inserter's implicit lock explicit leaves its own event on it.
    assert_eq!(directory.statement(took_at(8, 1), &queue(&[], &[])).0, "");
}

#[test]
fn the_servers_text_is_read_only_as_far_as_all_dialects_agree() {
    let (none, holder) = (Commands::new(), Holder { thread: ThreadId(2), event: Some(Event { thread: 9, id: 0 }) });
    for sql in [
        r"UPDATE t SET a = 'C:\', b = '/secret/x' /* it's */",
        r#"UPDATE t SET a = "C:\", b = "/secret/x" /* " */"#,
        r"UPDATE t SET a = 'C:\', b = '/* conn_tag:secret */' /* it's */",
        r"UPDATE t SET a = /*M! '*/ secret /*' */",
    ] {
        let directory = directory(&none, &[], &[sql]);
        assert_eq!(directory.statement(holder, &queue(&[], &[])).0, "UPDATE t SET a = ...", "{sql}");
        assert_eq!(directory.caller(holder).conn_tag, "dba@10.0.0.9");
    }
}

#[test]
fn the_first_statement_on_a_page_is_not_named_if_a_later_one_locks_that_table() {
    let (none, holder) = (Commands::new(), Holder { thread: ThreadId(2), event: Some(Event { thread: 9, id: 0 }) });
    let rows = Queue { kind: LockKind::Row, ..queue(&[], &[]) };
    for (later, expected) in [("UPDATE prices SET b = 2", ""), ("DELETE FROM carts", "DELETE FROM prices")] {
        assert_eq!(directory(&none, &[], &["DELETE FROM prices", later]).statement(holder, &rows).0, expected);
    }
}

#[test]
fn a_wait_is_charged_once_across_a_failed_sample() {
    let start = Instant::now();
    let (running, queues) = (commands(start, &[(3, "checkout")]), [queue(&[1], &[3])]);
    let (mut table, mut stats) = (LockTable::default(), Stats::default());
    for (second, failure) in [(1, None), (2, Some("timed out".to_owned())), (3, None)] {
        if failure.is_some() {
            table.forget_roots();
        } else {
            table.observe(running.clone(), chains::roots(&queues, &trace(&queues), &directory(&running, &[], &[])));
        }
        table.hidden = failure;
        table.charge(&running, start + Duration::from_secs(second));
    }
    table.add_totals(&mut stats);
    table.add_details(&mut stats);
    assert_eq!((stats.lock_waits[0].time.as_secs(), stats.findings[0].count), (3, 1));
}

#[test]
fn waits_are_charged_to_the_root_from_their_start_until_they_end() {
    let start = Instant::now();
    let at = |milliseconds| start + Duration::from_millis(milliseconds);
    let mut running = commands(start, &[(3, "checkout"), (4, "checkout"), (5, "search"), (6, "cart")]);
    let queues = [queue(&[1], &[2, 7]), queue(&[2], &[3, 4]), queue(&[], &[6])];
    let causes = trace(&queues);
    assert_eq!(chains::threads_to_name(&causes, &running), [ThreadId(1), ThreadId(2)]);
    let directory = directory(&running, &["SELECT a FROM prices"], &["ALTER TABLE prices /* conn_tag:migration */"]);
    let roots = chains::roots(&queues, &causes, &directory);

    let (mut table, mut stats) = (LockTable::default(), Stats::default());
    table.observe(running.clone(), roots);
    table.charge(&running, at(300));
    running.extend(commands(at(400), &[(4, "checkout")]));
    table.charge(&running, at(1000));
    table.add_totals(&mut stats);
    table.add_details(&mut stats);
    let waits = stats.lock_waits.iter().map(|pair| (&*pair.conn_tag, &*pair.by, pair.time.as_millis()));
    assert_eq!(waits.collect::<Vec<_>>(), [("checkout", "export", 1300), ("cart", UNKNOWN, 1000)]);
    let finding = &stats.findings[0];
    assert_eq!((&*finding.subject.statement, finding.count), ("SELECT a FROM prices", 2));
    let chain = "export holds `prices`, migration waits for it, and 2 of checkout wait for migration";
    assert_eq!(finding.example.chain.as_deref(), Some(chain));
    let search = stats.statements.iter().find(|statement| statement.conn_tag == "search").unwrap();
    assert_eq!((search.sampled.as_millis(), search.lock_wait.as_millis()), (1000, 0));
    assert_eq!(table.stalls().len(), 2);

    table.charge(&Commands::new(), at(2000));
    table.add_details(&mut stats);
    assert!(stats.lock_chains.is_empty() && table.stalls().is_empty());
}
