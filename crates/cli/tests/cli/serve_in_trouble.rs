//! `holdup serve` behind the proxy, in both of its modes, while callers, the database or the service itself misbehave.

use std::io::Write;
use std::net::TcpStream;
use std::thread::{scope, sleep};
use std::time::Duration;

use holdup_throwaway_servers::Mysql;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

use crate::proxy::{ProxyProcess, pool_of};
use crate::rig::{Rig, Running, eventually, holdup};
use crate::service::Service;

/// Half of the default `slow_connections`.
const WAITERS_PER_SHOP: u32 = 4;

fn in_both_modes(test: impl Fn(&str) + Sync) {
    scope(|threads| {
        threads.spawn(|| test(""));
        // More than the service may use, so that the pool hides nothing.
        test(&pool_of(100));
    });
}

fn serve_through(proxy: &ProxyProcess) -> Service {
    Service::start(Rig { database: proxy.database.clone() }.command(&[]))
}

/// A transaction that has every ledger row until it is dropped.
struct LedgerLock(Conn, Runtime);

impl LedgerLock {
    fn take(rig: &Rig) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let mut connection = runtime.block_on(Conn::new(rig.database.opts())).unwrap();
        runtime.block_on(connection.query_drop("BEGIN; SELECT 1 FROM inventory_ledger FOR UPDATE")).unwrap();
        Self(connection, runtime)
    }

    fn waiters(&mut self) -> u32 {
        let sql = "SELECT COUNT(*) FROM information_schema.processlist \
                   WHERE db = DATABASE() AND id <> CONNECTION_ID() AND info LIKE '%inventory_ledger%'";
        self.1.block_on(self.0.query_first(sql)).unwrap().unwrap()
    }
}

/// Asks for one more hat, and leaves the answer unread.
fn restock(service: &Service, id: u32) -> TcpStream {
    let body = json!({ "id": id.to_string(), "item": "hat", "add": 1 }).to_string();
    let head = "POST /v1/shops/1/stock/changes HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json";
    let mut stream = TcpStream::connect(service.url.trim_start_matches("http://")).unwrap();
    write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    stream
}

fn stocked_behind_proxy(settings: &str) -> (Rig, ProxyProcess, Service) {
    let rig = Rig::migrated();
    rig.expect("stock set hat 5", "ok");
    let proxy = ProxyProcess::start(holdup(), Mysql::shared().unwrap(), &rig.database, settings);
    let service = serve_through(&proxy);
    (rig, proxy, service)
}

#[test]
fn callers_who_hang_up_leave_no_more_waiters_than_the_limit() {
    in_both_modes(|settings| {
        let (rig, _proxy, service) = stocked_behind_proxy(settings);
        let mut lock = LedgerLock::take(&rig);
        for _ in 0..6 {
            let callers: Vec<_> = (0..8).map(|id| restock(&service, id)).collect();
            eventually(|| lock.waiters() >= WAITERS_PER_SHOP);
            drop(callers);
            sleep(Duration::from_millis(100));
            // As many again may be on their first, brief try.
            assert!(lock.waiters() <= 2 * WAITERS_PER_SHOP);
        }
    });
}

#[test]
fn a_frozen_service_does_not_stop_sales() {
    in_both_modes(|settings| {
        let (rig, _proxy, service) = stocked_behind_proxy(settings);
        let mut lock = LedgerLock::take(&rig);
        let _callers: Vec<_> = (0..8).map(|id| restock(&service, id)).collect();
        eventually(|| lock.waiters() >= WAITERS_PER_SHOP);
        service.running.signal("STOP");
        drop(lock);
        // A first reserve needs the ledger row. It would time out if the frozen connections kept that, or got it in turn.
        rig.expect("reserve a hat=1", "reserved");
        rig.expect("claim a", "claimed");
        service.running.signal("CONT");
        for id in 0..8 {
            let change = json!({ "id": id.to_string(), "item": "hat", "add": 1 });
            assert_eq!(service.call("POST /v1/shops/1/stock/changes", &change)["outcome"], "ok");
        }
        assert_eq!(rig.levels("hat"), ["default 12/0/12"]);
    });
}

#[test]
fn it_starts_during_an_outage_and_is_ready_only_while_it_can_write() {
    let server = Mysql::start().unwrap();
    let rig = Rig { database: server.database().clone() };
    rig.expect("migrate", "ok");
    rig.expect("stock set hat 5", "ok");
    server.kill().unwrap();
    let proxies = ["", &pool_of(4)].map(|settings| ProxyProcess::start(holdup(), &server, &rig.database, settings));
    let services = proxies.each_ref().map(serve_through);
    let mut sweeper =
        Running::start(&mut Rig { database: proxies[0].database.clone() }.command(&["sweep", "--daemon"]));
    sweeper.notes_until("sweeping");
    let cart = json!({ "lines": [{ "item": "hat", "quantity": 1 }] });
    let reserve = |service: &Service| service.call("PUT /v1/shops/1/reservations/a", &cart)["outcome"].clone();
    let all_probes_say = |status| eventually(|| services.iter().all(|service| service.status("/readyz", "") == status));
    assert_eq!(services.each_ref().map(reserve), ["unavailable"; 2]);

    server.restart().unwrap();
    all_probes_say(200);
    assert_eq!(services.each_ref().map(reserve), ["reserved"; 2]);
    rig.sql::<u8>("SET GLOBAL read_only = 1");
    all_probes_say(503);
    rig.sql::<u8>("SET GLOBAL read_only = 0");
    all_probes_say(200);
    // The core's session settings must all be of the kind that the pool carries.
    assert_eq!(proxies[1].stats()["pool"]["pinned"], 0);
}
