//! What the proxy's process keeps for idle clients and for a reader that has stopped, and what commands keep.

use std::process::Command;
use std::time::Duration;

use holdup_throwaway_servers::Mysql;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, SslOpts};
use serde_json::json;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::proxy::{ProxyProcess, pool_of};
use crate::rig::{Ran, Rig, Running, block_on};
use crate::soak::footprint;

#[test]
fn it_grows_with_neither_a_result_nor_what_idle_clients_once_read() {
    const CLIENTS: u64 = 250;
    let server = Mysql::builder().arg("--max-connections=300").start().unwrap();
    let tls = SslOpts::default().with_danger_accept_invalid_certs(true);
    for (toml, tls, kib_each) in [(String::new(), None, 16), (pool_of(3), None, 16), (String::new(), Some(tls), 32)] {
        let proxy = ProxyProcess::start(Command::new(env!("CARGO_BIN_EXE_holdup")), &server, server.database(), &toml);
        let visit = async || {
            let options = OptsBuilder::from_opts(proxy.database.opts()).ssl_opts(tls.clone());
            let mut connection = Conn::new(options).await.unwrap();
            connection.query_drop("SELECT REPEAT('x', 200000)").await.map(|()| connection).unwrap()
        };
        block_on(async {
            let mut clients = vec![visit().await];
            footprint(&proxy);
            let before = footprint(&proxy).0;
            for _ in 0..CLIENTS {
                clients.push(visit().await);
            }
            let with_clients = footprint(&proxy).0;
            assert!(
                with_clients.saturating_sub(before) < CLIENTS * kib_each * 1024,
                "{before} to {with_clients}: {toml}"
            );

            let sql = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) \
                       SELECT REPEAT('x', 1000000) FROM n";
            let mut rows = clients[0].query_iter(sql).await.unwrap();
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert!(footprint(&proxy).0.saturating_sub(with_clients) < 4 << 20, "{toml}");
            assert_eq!(rows.reduce(0, |count, _: Vec<u8>| count + 1).await.unwrap(), 200);
        });
    }
}

#[test]
fn an_audit_finds_the_wrong_lines_among_wide_carts_without_keeping_the_carts() {
    const COPIES: u64 = 1_100;
    const LINES: u64 = 150;
    let (rig, folder) = (Rig::migrated(), tempfile::tempdir().unwrap());
    let (items, sheet) = (Vec::from_iter((0..LINES).map(|n| format!("{n:0250}"))), folder.path().join("stock.csv"));
    let rows: String = items.iter().map(|item| format!("i{item},{},9999\n", "l".repeat(250))).collect();
    std::fs::write(&sheet, format!("item,location,quantity\n{rows}")).unwrap();
    rig.json(&["stock", "import", sheet.to_str().unwrap()]);
    let cart: String = items.iter().map(|item| format!(" i{item}=1")).collect();
    rig.expect(&format!("reserve wide --ttl 1h{cart}"), "reserved");
    rig.expect(&format!("reserve narrow --ttl 1h i{}=1", items[0]), "reserved");
    let numbers = format!(
        "(SELECT ROW_NUMBER() OVER () AS n FROM inventory_ledger a, inventory_ledger b LIMIT {COPIES}) AS numbers"
    );
    rig.sql::<u8>(&format!(
        "INSERT INTO reservations (shop_id, id, state, expires_at_us, detail) \
         SELECT shop_id, n, state, expires_at_us, detail FROM reservations, {numbers} WHERE id = 'wide'; \
         INSERT INTO reserved_quantities (shop_id, inventory_group_id, expires_at_us, reservation_id, quantity) \
         SELECT shop_id, inventory_group_id, expires_at_us, n, quantity FROM reserved_quantities, {numbers} \
         WHERE reservation_id = 'wide'; \
         UPDATE inventory_ledger SET allotted = allotted + {COPIES}; \
         UPDATE reserved_quantities SET reservation_id = 'stray' WHERE reservation_id = '999' LIMIT 1"
    ));
    let cart_bytes: u64 = rig.sql("SELECT SUM(LENGTH(detail)) FROM reservations")[0];

    let (audit, peak) = with_peak(&rig, &["--json", "audit"]);
    let reply = audit.json();
    assert_eq!(reply["reservations"], COPIES + 2);
    assert_eq!(reply["problems"], json!(["999", "stray"].map(|id| json!({"kind": "lines", "reservation": id}))));
    assert!(peak < cart_bytes, "{peak} bytes for carts of {cart_bytes}");
}

#[test]
fn a_long_table_is_aligned_throughout_and_takes_little_memory() {
    const ROWS: usize = 50_000;
    let rig = Rig::migrated();
    rig.expect("stock set 帽子帽子帽子 123456789", "ok");
    let digits = "(SELECT 0 UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4)";
    let many = ["a", "b", "c", "d", "e", "f", "g"].map(|name| format!("{digits} AS {name}")).join(", ");
    rig.sql::<u8>(&format!(
        "INSERT INTO inventory_ledger (shop_id, item, location) SELECT 1, ROW_NUMBER() OVER (), 'a' FROM {many} LIMIT {ROWS}"
    ));
    let (shown, peak) = with_peak(&rig, &["stock", "show"]);
    let lines = Vec::from_iter(shown.stdout.lines());
    assert_eq!(lines.len(), ROWS + 2, "{}", shown.stderr);
    assert_eq!(lines[0], "item          location    on hand  held  available");
    assert_eq!(lines[1], "1             a                 0     0          0");
    assert_eq!(lines[ROWS + 1], "帽子帽子帽子  default   123456789     0  123456789");
    assert!(lines[..=ROWS].iter().all(|line| line.len() == lines[0].len()));
    assert!(peak < 1_800 * ROWS as u64, "{peak}");
}

/// Runs a command, and samples its memory. A slow machine can only miss a peak.
fn with_peak(rig: &Rig, args: &[&str]) -> (Ran, u64) {
    let command = Running::start(&mut rig.command(args));
    let (pid, mut system, mut peak) = (Pid::from_u32(command.id()), System::new().unwrap(), 0);
    let ran = std::thread::spawn(|| command.wait());
    while !ran.is_finished() {
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, wanted);
        peak = system.process(pid).map_or(peak, |process| process.memory().max(peak));
        std::thread::sleep(Duration::from_millis(5));
    }
    (ran.join().unwrap(), peak)
}
