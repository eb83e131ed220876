//! Holds of known shape, against what the proxy says of them.
//!
//! A pause gives a lower bound and the test's own clock an upper one, so a slow machine cannot fail these.

use std::thread::sleep;
use std::time::{Duration, Instant};

use holdup_proxy::stats::{OTHER, Stats, UNTAGGED};
use holdup_wire::code;

use crate::client::Execution;
use crate::rig::{Rig, eventually};

const PAUSE: Duration = Duration::from_millis(60);

fn each_mode(toml: &str, test: impl Fn(&Rig)) {
    for rig in Rig::in_each_mode(toml) {
        rig.direct.connect().run(
            "CREATE TABLE t (id INT PRIMARY KEY) SELECT 1 AS id;
         CREATE PROCEDURE begins_then_fails() BEGIN START TRANSACTION; INSERT INTO t VALUES (1); END",
        );
        test(&rig);
    }
}

#[test]
fn a_hold_lasts_as_long_as_its_transaction() {
    // The hold is open after the first list of statements, and ends with the last one.
    let cases: [(&[&str], &str); 8] = [
        (&["BEGIN", "{} SELECT * FROM t"], "COMMIT"),
        (&["START TRANSACTION", "SELECT * FROM t", "SELECT 1 {}", "/* conn_tag:inner */ DO 1"], "ROLLBACK"),
        (&["SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN {}", "SELECT * FROM t"], "COMMIT"),
        (&["SET autocommit = 0", "{} UPDATE t SET id = id"], "SET autocommit = 1"),
        (&["SET autocommit = 0", "{} INSERT INTO t VALUES (1)"], "ROLLBACK"),
        (&["{} CALL begins_then_fails()"], "ROLLBACK"),
        (&["BEGIN", "{} SELECT * FROM t", "SELECT nothing"], "DROP TABLE IF EXISTS nothing"),
        (&["BEGIN", "{} SELECT * FROM t"], "CREATE TABLE t (already INT)"),
    ];
    each_mode("", |rig| {
        for (number, (opening, closing)) in cases.iter().enumerate() {
            let (mut client, tag, started) = (rig.connect(), format!("case{number}"), Instant::now());
            for sql in *opening {
                client.query(sql.replace("{}", &format!("/* conn_tag:{tag} */")));
            }
            sleep(PAUSE);
            assert_eq!(rig.tag(&tag).open_holds, 1, "{opening:?}");
            client.query(closing);
            let measured = rig.settled(&tag, 1);
            assert!((PAUSE..started.elapsed()).contains(&measured.holds.sum()), "{opening:?}: {measured:?}");
            assert_eq!(measured.held(), measured.holds.sum());
            assert_eq!(measured.transactions, 1, "{opening:?}");
        }
        assert!(rig.proxy.stats().tag("inner").is_none());
    });
}

#[test]
fn time_is_busy_at_the_server_and_idle_at_the_application() {
    each_mode("", |rig| {
        let (mut client, started) = (rig.connect(), Instant::now());
        client.run("BEGIN");
        client.run(format!("/* conn_tag:split */ SELECT SLEEP({}) FROM t", PAUSE.as_secs_f64()));
        sleep(3 * PAUSE);
        client.run("COMMIT");
        let measured = rig.settled("split", 1);
        assert!(measured.busy >= PAUSE && measured.idle >= 2 * PAUSE && measured.held() < started.elapsed());
        sleep(PAUSE);
        assert_eq!(rig.tag("split"), measured, "a client between holds holds nothing");
    });
}

#[test]
fn a_client_that_leaves_ends_its_hold_and_its_transaction() {
    each_mode("", |rig| {
        let mut client = rig.connect();
        client.run("BEGIN; /* conn_tag:left */ DELETE FROM t");
        drop(client);
        rig.settled("left", 1);
        assert_eq!(rig.direct.connect().value("SELECT COUNT(*) FROM t FOR UPDATE"), "1");
        eventually("no client is left", || rig.proxy.stats().clients == 0);
    });
}

#[test]
fn a_prepared_statement_keeps_its_tag_and_counts_when_it_runs() {
    each_mode("", |rig| {
        let mut client = rig.connect();
        let (insert, _) = client.prepare("INSERT INTO t VALUES (?) /* conn_tag:prepared */");
        for id in ["2", "3", "3"] {
            client.command(&insert.execute(Execution::Plain, &[Some(id.as_bytes())]));
        }
        client.command(&insert.command(code::CLOSE_STATEMENT, &[]));
        let measured = rig.settled("prepared", 4);
        assert_eq!((measured.reads, measured.writes, measured.transactions, measured.errors), (0, 3, 0, 1));
    });
}

#[test]
fn a_tag_is_found_behind_a_long_statement_and_whatever_backslashes_mean() {
    each_mode("", |rig| {
        let mut client = rig.connect();
        client.run(format!("SELECT LENGTH('{}') /* conn_tag:long */", "/* conn_tag:no */".repeat(200_000)));
        client.run("SET sql_mode = 'NO_BACKSLASH_ESCAPES'");
        client.run(r"SELECT 'a\' /* conn_tag:backslash */");
        assert_eq!((rig.settled("long", 1).reads, rig.settled("backslash", 1).reads), (1, 1));
    });
}

#[test]
fn tags_past_the_cap_are_counted_together_until_silent_ones_make_room() {
    each_mode("max_tags = 5\nforget_tags_after = '2s'", |rig| {
        let mut clients = [rig.connect(), rig.connect()];
        let flood = (0..20).map(|number| format!("/* conn_tag:t{number} */ DO 1"));
        flood.zip([0, 1].into_iter().cycle()).for_each(|(sql, client)| drop(clients[client].run(sql)));
        rig.settled(OTHER, 15);
        eventually("the silent tags are forgotten", || {
            rig.proxy.stats().tags.iter().all(|tag| tag.conn_tag.starts_with('('))
        });
        clients[0].run("/* conn_tag:late */ DO 1");
        rig.settled("late", 1);
    });
}

#[test]
fn the_series_of_histograms_do_not_grow_with_the_tags_and_count_every_hold() {
    const TAGS: usize = 900;
    each_mode("", |rig| {
        let mut client = rig.connect();
        (0..TAGS).for_each(|number| drop(client.run(format!("/* conn_tag:t{number} */ SELECT 1"))));
        rig.settled(&format!("t{}", TAGS - 1), 1);
        let text = rig.get("/metrics").1;
        let series = |name: &'static str| text.lines().filter(move |line| line.starts_with(name));
        let counts = series("holdup_hold_duration_seconds_count").map(|line| line.rsplit(' ').next().unwrap());
        let counts = Vec::from_iter(counts.map(|count| count.parse::<u64>().unwrap()));
        let holds: u64 = rig.proxy.stats().tags.iter().map(|tag| tag.holds.count()).sum();
        assert_eq!((counts.len(), counts.iter().sum::<u64>()), (201, holds));
        assert_eq!(series("holdup_reads_total{conn_tag=\"t").count(), TAGS);
        assert!(series("holdup_").count() < 25 * TAGS, "{}", series("holdup_").count());
    });
}

#[test]
fn metrics_show_the_same_figures_and_keep_a_tag_as_text() {
    each_mode("", |rig| {
        let mut client = rig.connect();
        client.run("BEGIN; SELECT * FROM t /* conn_tag='a%22%7D%5C%0Ab' */");
        let label = "conn_tag=\"a\\\"}\\\\\u{FFFD}b\"";
        sleep(PAUSE);
        assert_eq!(rig.metric(&format!("holdup_held_connections{{{label}}}")), 1.0);
        assert!(rig.metric(&format!("holdup_oldest_hold_seconds{{{label}}}")) >= PAUSE.as_secs_f64());
        client.run("COMMIT");

        let measured = rig.settled("a\"}\\\u{FFFD}b", 1);
        let metric = |name: &str, more: &str| rig.metric(&format!("holdup_{name}{{{label}{more}}}"));
        assert_eq!(metric("held_seconds_total", ",state=\"idle\""), measured.idle.as_secs_f64());
        assert_eq!(metric("hold_duration_seconds_sum", ""), measured.held().as_secs_f64());
        assert_eq!(metric("hold_duration_seconds_bucket", ",le=\"0.05\""), 0.0);
        assert_eq!(metric("hold_duration_seconds_bucket", ",le=\"300\""), 1.0);
        assert_eq!((metric("reads_total", ""), metric("transactions_total", "")), (1.0, 1.0));
        let served: Stats = serde_json::from_str(&rig.get("/api/stats").1).unwrap();
        assert_eq!(served.tag(&measured.conn_tag).unwrap().holds.max(), measured.holds.max());
    });
}

#[test]
fn the_untagged_counter_does_not_fall_when_an_open_hold_gets_its_tag() {
    each_mode("", |rig| {
        let idle = || rig.metric(&format!("holdup_held_seconds_total{{conn_tag=\"{UNTAGGED}\",state=\"idle\"}}"));
        let mut client = rig.connect();
        client.run("BEGIN");
        client.run("SELECT * FROM t");
        sleep(2 * PAUSE);
        let before = idle();
        assert!(before >= PAUSE.as_secs_f64());
        client.run("/* conn_tag:late */ COMMIT");
        assert!(rig.settled("late", 1).idle.as_secs_f64() >= before && idle() >= before);
    });
}

#[test]
fn a_window_holds_only_what_happened_in_it() {
    each_mode("", |rig| {
        let mut client = rig.connect();
        for tag in ["before", "both"] {
            client.run(format!("/* conn_tag:{tag} */ SELECT 1"));
            rig.settled(tag, 1);
        }
        let earlier = rig.proxy.stats();
        client.run("/* conn_tag:both */ SELECT 1; SELECT 2");
        rig.settled("both", 2);
        let mut window = rig.proxy.stats().since(&earlier);
        window.merge(&window.clone());
        let rows: Vec<_> = window.tags.iter().map(|tag| (&*tag.conn_tag, tag.holds.count(), tag.reads)).collect();
        assert_eq!(rows, [("both", 2, 4)]);
    });
}
