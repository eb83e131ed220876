//! What the proxy says and does when callers are stuck.

use std::io::Read;
use std::time::Instant;

use holdup_proxy::Proxy;
use holdup_proxy::stats::{FENCE_TIME, FindingKind, MIN_FENCED_HOLD, Report};
use serde_json::Value;

use crate::rig::{Rig, config, eventually, loopback};

#[test]
fn a_slow_statement_and_plain_reads_are_found() {
    for rig in Rig::in_each_mode("") {
        let mut client = rig.connect();
        client.run("CREATE TABLE t AS SELECT 1 AS id /* conn_tag:setup */");
        client.run("SELECT SLEEP(0.3) FROM t /* conn_tag:search */");
        for _ in 0..30 {
            client.run("SELECT id FROM t /* conn_tag:pages */");
            client.run("SELECT id FROM t FOR UPDATE /* conn_tag:locker */");
        }
        rig.settled("locker", 30);
        let report = Report::from(&rig.proxy.stats());
        let slow = report.findings.iter().find(|finding| finding.conn_tag == "search").unwrap();
        assert_eq!((slow.kind, &*slow.statement), (FindingKind::SlowStatement, "SELECT SLEEP(...) FROM t"));
        assert!(slow.fix.contains("only waiting"), "there is no monitor account: {slow:?}");
        let movable = report.all_findings().filter(|finding| finding.kind == FindingKind::CouldUseReplica);
        assert_eq!(movable.map(|finding| (&*finding.conn_tag, finding.count)).collect::<Vec<_>>(), [("pages", 30)]);
        let locker = report.statements.iter().find(|row| row.conn_tag == "locker").unwrap();
        assert_eq!((&*locker.statement, locker.runs), ("SELECT id FROM t FOR UPDATE", 30));
    }
}

#[test]
fn a_fenced_connection_serves_no_other_hold_while_a_kill_may_arrive() {
    for rig in [Rig::session(""), Rig::pooled(1, "")] {
        let mut client = rig.connect();
        client.run("BEGIN; DO 1 /* conn_tag:job */");
        let thread = client.value("SELECT @@pseudo_thread_id");
        eventually("the hold is old enough", || rig.tag("job").oldest_open > MIN_FENCED_HOLD);
        let id = serde_json::to_string(&rig.proxy.stats().longest_holds[0].id()).unwrap();
        let fence = |kind: &str| {
            let request = ureq::post(format!("http://{}/api/fence", rig.proxy.http_address())).content_type(kind);
            let mut response = request.config().proxy(None).build().send(&id).ok()?;
            response.body_mut().read_to_string().ok()
        };
        assert_eq!(fence("text/plain"), None, "any web page can send that");
        let fenced = Instant::now();
        assert_eq!(fence("application/json").as_deref(), Some("true"));
        client.run("COMMIT");
        let next_thread = client.value("SELECT @@pseudo_thread_id");
        assert!(next_thread != thread || fenced.elapsed() >= FENCE_TIME);
        assert_eq!(fence("application/json").as_deref(), Some("false"));
    }
}

#[test]
fn a_request_for_a_fence_is_limited_in_size() {
    let rig = Rig::session("");
    let status = |width: usize| {
        let request = ureq::post(format!("http://{}/api/fence", rig.proxy.http_address()));
        let request = request.content_type("application/json").config().proxy(None).http_status_as_error(false).build();
        let id = r#"{"client": "127.0.0.1:1", "started_microseconds": 1}"#;
        request.send(format!("{id:width$}")).unwrap().status().as_u16()
    };
    assert_eq!([1024, 1025].map(status), [200, 413]);
}

#[test]
fn a_fence_holds_back_the_next_caller_within_a_hold() {
    let (session, pooled) = (Rig::session(""), Rig::pooled(8, ""));
    let cases = [
        (&pooled, "CREATE TEMPORARY TABLE scratch (id INT)", &["BEGIN"][..]),
        (&pooled, "BEGIN; DO 1", &["COMMIT AND CHAIN", "DO 2"]),
        (&session, "BEGIN; DO 1", &["ROLLBACK AND CHAIN", "DO 2"]),
        (&session, "BEGIN; DO 1", &["BEGIN"]),
    ];
    std::thread::scope(|scope| {
        for (index, (rig, first, next)) in cases.into_iter().enumerate() {
            scope.spawn(move || {
                let (mut client, tag) = (rig.connect(), format!("job{index}"));
                client.run(format!("{first} /* conn_tag:{tag} */"));
                eventually("the hold is old enough", || rig.tag(&tag).oldest_open > MIN_FENCED_HOLD);
                let hold = rig.proxy.stats().longest_holds.into_iter().find(|hold| hold.conn_tag == tag).unwrap();
                let fence = || {
                    let request = ureq::post(format!("http://{}/api/fence", rig.proxy.http_address()));
                    let request = request.content_type("application/json").config().proxy(None).build();
                    let mut response = request.send(serde_json::to_string(&hold.id()).unwrap()).unwrap();
                    response.body_mut().read_to_string().unwrap()
                };
                let fenced = Instant::now();
                assert_eq!(fence(), "true");
                next.iter().for_each(|sql| _ = client.run(format!("{sql} /* conn_tag:checkout */")));
                assert!(fenced.elapsed() >= FENCE_TIME, "{next:?} ran while a KILL could arrive");
                assert_eq!(fence(), "false");
            });
        }
    });
}

#[test]
fn in_session_mode_a_transaction_that_idles_past_its_budget_is_rolled_back() {
    let rig = Rig::session("");
    let (mut client, mut patient) = (rig.connect(), rig.connect());
    patient.run("CREATE TABLE t (a INT); BEGIN; DO 1 /* conn_tag:unlimited */");
    let budget = "budget = [{ tag = 'pay*', max_idle_in_transaction = '200ms' }]";
    rig.proxy.reload(config(rig.direct.address, budget)).unwrap();
    client.run("DO SLEEP(0.3) /* conn_tag:payment */");
    client.run("BEGIN; INSERT INTO t VALUES (1); DO SLEEP(0.3) /* conn_tag:payment */");
    rig.settled("payment", 2);
    let error = client.expect_close().unwrap();
    assert!(error.code == 4031 && error.to_string().contains("`budget.max_idle_in_transaction`"), "{error}");
    assert_eq!(patient.value("SELECT COUNT(*) FROM t FOR UPDATE"), "0");
}

#[test]
fn a_backend_that_is_down_is_a_warning_before_any_client_has_tried_it() {
    let closed = std::net::TcpListener::bind(loopback(0)).unwrap().local_addr().unwrap();
    let rig = Rig { proxy: Proxy::start(config(closed, "")).unwrap(), ..Rig::session("") };
    let warning = || serde_json::from_str::<Value>(&rig.get("/api/view").1).unwrap()["warnings"][0].clone();
    eventually("the page has a warning", || warning()["kind"] == "not_ready");
    assert!(warning()["detail"].as_str().unwrap().contains("cannot reach the backend"));
}

#[test]
fn metrics_are_compressed_for_whoever_accepts_that() {
    let rig = Rig::pooled(1, "");
    let mut client = rig.connect();
    (0..100).for_each(|tag| _ = client.run(format!("DO 1 /* conn_tag:Billing::Job{tag} */")));
    rig.settled("Billing::Job99", 1);
    let request =
        ureq::get(format!("http://{}/metrics", rig.proxy.http_address())).header("accept-encoding", "br, gzip");
    let packed = request.config().proxy(None).build().call().unwrap().body_mut().read_to_vec().unwrap();
    let mut text = String::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut text).unwrap();
    assert_eq!(text.lines().count(), rig.get("/metrics").1.lines().count());
    assert!(packed.len() < text.len() / 10, "{} of {}", packed.len(), text.len());
}
