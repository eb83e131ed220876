//! Bad habits on a real server, against what the proxy says of them.

use std::thread::sleep;
use std::time::Duration;

use holdup_proxy::stats::{FindingKind, FindingRow, HoldState, PinReason, Report, UNTAGGED};
use serde_json::Value;

use crate::client::{Execution, Target};
use crate::rig::{Rig, eventually, new_account};

const PAUSE: Duration = Duration::from_millis(60);

fn report(rig: &Rig) -> Report {
    (&rig.proxy.stats()).into()
}

/// A loaded machine can make any statement slow.
fn habits(rig: &Rig) -> usize {
    report(rig).all_findings().filter(|finding| finding.kind != FindingKind::SlowStatement).count()
}

/// The costliest of that kind and tag.
#[track_caller]
fn finding(rig: &Rig, kind: FindingKind, tag: &str) -> FindingRow {
    let find = || report(rig).all_findings().find(|finding| finding.kind == kind && finding.conn_tag == tag).cloned();
    eventually(&format!("{tag} has a finding of the kind {kind}"), || find().is_some());
    find().unwrap()
}

#[test]
fn an_idle_transaction_is_traced_to_its_statement_and_its_thread() {
    for rig in Rig::in_each_mode("") {
        let mut client = rig.connect();
        client.run("CREATE TABLE t (id INT, card TEXT)");
        let (insert, _) = client.prepare("INSERT INTO t VALUES (?, 'secret-1') /* conn_tag:pay, by:secret-2 */");
        client.run("BEGIN");
        client.command(&insert.execute(Execution::Plain, &[Some(b"7")]));
        sleep(PAUSE);

        let idle = finding(&rig, FindingKind::IdleInTransaction, "pay");
        assert_eq!(idle.statement, "INSERT INTO t VALUES (...)");
        let hold = report(&rig).holds.remove(0);
        assert_eq!(
            (hold.state, &hold.statement, &hold.user),
            (HoldState::Idle, &idle.statement, &Some(rig.direct.user.clone()))
        );
        assert!(hold.client.ip().is_loopback() && hold.idle_seconds >= PAUSE.as_secs_f64() / 2.0);

        rig.admin().connect().run(format!("KILL {}", hold.thread_id.unwrap()));
        rig.settled("pay", 2);
        let ended = report(&rig).holds.into_iter().find(|ended| ended.id() == hold.id()).unwrap();
        assert_eq!((ended.state, ended.thread_id, ended.statement), (HoldState::Ended, hold.thread_id, hold.statement));
        for path in ["/metrics", "/api/stats", "/api/view"] {
            assert!(!rig.get(path).1.contains("secret"), "{path}");
        }
    }
}

#[test]
fn needless_transactions_loops_and_untagged_work_are_found() {
    for rig in Rig::in_each_mode("") {
        let mut client = rig.connect();
        client.run("/* conn_tag:setup */ CREATE TABLE t (id INT)");
        let mut transaction = |tag: &str, statements: &[&str]| {
            client.run(format!("/* conn_tag:{tag} */ BEGIN"));
            statements.iter().chain(&["COMMIT"]).for_each(|sql| _ = client.run(sql));
        };
        // On a busy machine any one round trip may count as a gap instead.
        for _ in 0..10 {
            transaction("reader", &["SELECT * FROM t"]);
            transaction("single", &["DELETE FROM t WHERE id = 5"]);
        }
        transaction("looper", &["INSERT INTO t VALUES (1)"; 30]);
        assert_eq!(finding(&rig, FindingKind::ReadOnlyTransaction, "reader").statement, "SELECT * FROM t");
        assert_eq!(
            finding(&rig, FindingKind::SingleStatementTransaction, "single").statement,
            "DELETE FROM t WHERE id = ?"
        );
        assert_eq!(finding(&rig, FindingKind::RepeatedStatement, "looper").count, 30);

        assert!(report(&rig).all_findings().all(|finding| finding.kind != FindingKind::Untagged));
        let a_tenth_at_least = report(&rig).tags.iter().map(|tag| tag.held_seconds).sum::<f64>() / 5.0;
        client.run(format!("SELECT SLEEP({a_tenth_at_least}), '{}'", "long".repeat(100_000)));
        let untagged = finding(&rig, FindingKind::Untagged, UNTAGGED);
        assert_eq!(untagged.statement, "SELECT SLEEP(...), ...");
        assert_eq!(untagged.caller(), format!("(untagged) {}@127.0.0.1", rig.direct.user));
    }
}

#[test]
fn a_pin_is_traced_to_the_statement_that_began_it() {
    let rig = Rig::pooled(3, "");
    let mut client = rig.connect();
    client.run("/* conn_tag:pinner */ SET @cart = 12");
    client.run("SELECT 1");
    sleep(PAUSE);
    let pinned = finding(&rig, FindingKind::Pinned, "pinner");
    assert_eq!((&*pinned.statement, pinned.reason), ("SET @cart = ?", Some(PinReason::UserVariable)));
    assert_eq!((habits(&rig), report(&rig).holds[0].state), (1, HoldState::Pinned));
}

#[test]
fn idle_connections_are_named_once_a_client_is_turned_away() {
    let by_mysql = Rig::session("");
    let limited = new_account(&by_mysql.direct, "", "WITH MAX_USER_CONNECTIONS 3");
    let by_proxy = Rig::pooled(2, "max_clients = 3");
    let mut bystander = by_mysql.connect();
    bystander.run("/* conn_tag:bystander */ SELECT 1");
    by_mysql.settled("bystander", 1);
    let cases: [(&Rig, Target); 2] = [(&by_mysql, by_mysql.via(&limited)), (&by_proxy, by_proxy.proxied())];
    for (rig, target) in cases {
        let mut hoard: Vec<_> = (0..3).map(|_| target.connect()).collect();
        hoard.iter_mut().for_each(|client| _ = client.run("/* conn_tag:hoarder */ SELECT 1"));
        rig.settled("hoarder", 3);
        assert_eq!(habits(rig), 0);
        assert!(target.try_connect().is_err());
        let idle = finding(rig, FindingKind::IdleConnections, "hoarder");
        assert_eq!((idle.count, idle.user), (3, Some(target.user)));
        assert_eq!(habits(rig), 1, "another account's connections are not to blame");
        assert_eq!(rig.metric("holdup_clients_turned_away_total"), 1.0);
    }
}

#[test]
fn the_page_is_served_whole_and_its_figures_are_those_of_the_metrics() {
    let rig = Rig::session("");
    rig.connect().run("/* conn_tag:<b> */ SELECT SLEEP(0.01)");
    rig.settled("<b>", 1);
    let page = rig.get("/").1;
    let files: Vec<_> = page.split('"').filter(|part| part.starts_with("page/")).collect();
    assert_eq!(files.iter().map(|file| rig.get(&format!("/{file}")).0).collect::<Vec<_>>(), [200; 4]);

    let view: Value = serde_json::from_str(&rig.get("/api/view?window=minute").1).unwrap();
    let held = rig.metric(r#"holdup_hold_duration_seconds_sum{conn_tag="<b>"}"#);
    assert!((view["tags"][0]["held_seconds"].as_f64().unwrap() - held).abs() < 1e-9);
    assert_eq!(view["distributions"]["<b>"].as_array().unwrap().last().unwrap(), 1);
    for query in ["window=year", "since=-1", "since=NaN", "since=1&until=2", "from=1", "window=all&since=1"] {
        assert_eq!(rig.get(&format!("/api/view?{query}")).0, 400, "{query}");
    }
}
