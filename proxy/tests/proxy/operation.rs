//! Health checks, reloading and shutting down.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use holdup_proxy::Proxy;
use holdup_wire::code;

use crate::client::read_until_closed;
use crate::rig::{Rig, config};

pub(crate) fn shut_down(proxy: Proxy) -> thread::JoinHandle<usize> {
    thread::spawn(|| tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(proxy.shut_down()))
}

#[test]
fn shutting_down_lets_an_open_transaction_finish() {
    for rig in Rig::in_each_mode("") {
        assert_eq!(rig.get("/readyz").0, 200);
        let (mut idle, mut working) = (rig.connect(), rig.connect());
        working.run("CREATE TABLE t (a INT); BEGIN; INSERT INTO t VALUES (1)");

        let Rig { proxy, direct } = rig;
        let stopping = shut_down(proxy);
        idle.expect_close();
        working.run("INSERT INTO t VALUES (2)");
        working.run("COMMIT");
        working.expect_close();
        assert_eq!(stopping.join().unwrap(), 0);
        assert_eq!(direct.connect().value("SELECT COUNT(*) FROM t"), "2");
    }
}

#[test]
fn shutting_down_lets_a_pooled_client_finish_under_its_lock() {
    let rig = Rig::pooled(3, "");
    let (mut pinned_for_good, mut locking) = (rig.connect(), rig.connect());
    pinned_for_good.run("SET @x = 1");
    locking.run("CREATE TABLE t (a INT); LOCK TABLES t WRITE");
    let stopping = shut_down(rig.proxy);
    pinned_for_good.expect_close();
    locking.run("INSERT INTO t VALUES (1)");
    locking.run("UNLOCK TABLES");
    assert_eq!(stopping.join().unwrap(), 0);
}

#[test]
fn shutting_down_does_not_wait_for_ever() {
    for rig in Rig::in_each_mode("shutdown_timeout = '100ms'") {
        let mut stuck = rig.connect();
        stuck.run("CREATE TABLE t (a INT); BEGIN; INSERT INTO t VALUES (1)");
        assert_eq!(shut_down(rig.proxy).join().unwrap(), 1);
        stuck.expect_close();
        assert_eq!(rig.direct.connect().value("SELECT COUNT(*) FROM t FOR UPDATE"), "0");
    }
}

#[test]
fn a_reload_drops_nobody_and_a_bad_one_changes_nothing() {
    let rig = Rig::session("");
    let mut old = rig.connect();
    rig.proxy.reload(config(rig.direct.address, "tag_keys = ['team']")).unwrap();
    assert!(rig.proxy.reload(config(rig.direct.address, "tag_keys = []")).is_err());
    rig.connect().run("/* team:new */ DO 1");
    old.run("/* conn_tag:old */ DO 1");
    rig.settled("new", 1);
    rig.settled("old", 1);
}

#[test]
fn on_loopback_a_foreign_host_header_is_refused() {
    let rig = Rig::session("http_hosts = ['proxy']");
    for (host, status) in [
        ("localhost:9033", "200"),
        ("[::1]", "200"),
        ("Proxy:9033", "200"),
        ("shop.example", "403"),
        ("localhost.example", "403"),
    ] {
        let mut socket = TcpStream::connect(rig.proxy.http_address()).unwrap();
        write!(socket, "GET /metrics HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        assert!(read_until_closed(&mut socket).starts_with(format!("HTTP/1.1 {status}").as_bytes()), "{host}");
    }
}

#[test]
fn idle_http_connections_are_closed_and_never_keep_out_a_health_check() {
    let rig = Rig::session("");
    let mut crowd: Vec<_> = (0..200).map(|_| TcpStream::connect(rig.proxy.http_address()).unwrap()).collect();
    crowd[199].write_all(b"GET /metrics HTTP/1.1\r\nHo").unwrap();
    assert_eq!(rig.get("/healthz").0, 200);
    crowd[0].set_nonblocking(true).unwrap();
    assert_eq!(crowd[0].read(&mut [0]).unwrap(), 0, "the oldest has made room");
    crowd[1..].iter_mut().for_each(|socket| drop(read_until_closed(socket)));
}

#[test]
fn a_pooled_client_that_is_disconnected_gets_what_drivers_take_for_that() {
    let rig = Rig::pooled(3, "budget = [{ tag = 'slow', max_idle_in_transaction = '50ms' }]");
    let mut admin = rig.admin().connect();
    for is_running in [false, true] {
        let mut client = rig.connect();
        client.run("SET @x = 1");
        let thread = client.value("SELECT @@pseudo_thread_id");
        if is_running {
            client.send_query("DO SLEEP(50)");
        }
        admin.run(format!("KILL {thread}"));
        // MariaDB sends a notice of its own.
        assert!(matches!(client.expect_close().map(|error| error.code), None | Some(1927 | 1317)));
    }
    let mut killed = rig.connect();
    rig.connect().run(format!("KILL {}", killed.id));
    assert_eq!(killed.expect_close(), None);

    let mut slow = rig.connect();
    slow.run("BEGIN; DO 1 /* conn_tag:slow */");
    rig.await_lent(0);
    let error = slow.command(&[code::PING]).error().unwrap();
    assert!(error.code == 4031 && error.to_string().contains("max_idle_in_transaction"), "{error}");
}
