//! Clients that hang up, stall or send too much keep neither a connection nor memory from the others.

use std::io::Write;

use holdup_wire::{code, query_payload, write_message};

use super::holder;
use crate::client::{Client, Execution};
use crate::rig::{Rig, eventually};

const IDLE_BUDGET: &str = "packet_timeout = '10m'\nbudget = [{ tag = '*', max_idle_in_transaction = '1s' }]";

fn await_running(rig: &Rig, start: &str, count: &str) {
    let running = format!("SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE '{start}%'");
    let mut watcher = rig.direct.connect();
    eventually(&format!("{count} statements run"), || watcher.value(&running) == count);
}

#[test]
fn the_statement_of_a_client_that_hangs_up_in_a_lock_wait_is_cancelled() {
    let rig = Rig::pooled(3, "");
    let mut owner = rig.direct.connect();
    owner.run("CREATE TABLE t SELECT 1 AS a; BEGIN; UPDATE t SET a = 2");
    let leavers = [("BEGIN", None), ("DO 1", Some(vec![code::QUIT])), ("BEGIN", Some(b"\x03COMMIT".to_vec()))];
    let leavers = leavers.map(|(first, last)| {
        let mut client = rig.connect();
        client.run("SET innodb_lock_wait_timeout = 600");
        client.run(first);
        client.send_query("DROP TEMPORARY TABLE IF EXISTS none; UPDATE t SET a = 3");
        (client, last)
    });
    await_running(&rig, "UPDATE t", "3");
    for (mut client, last) in leavers {
        last.inspect(|command| client.send(command));
    }
    rig.await_lent(0);
    await_running(&rig, "UPDATE t", "0");
    owner.run("COMMIT");
    assert_eq!(rig.connect().value("SELECT a FROM t FOR UPDATE"), "2");
}

#[test]
fn a_definition_outlives_its_client() {
    let rig = Rig::pooled(1, "");
    let mut owner = rig.direct.connect();
    owner.run("CREATE TABLE t SELECT 1 AS a; BEGIN; UPDATE t SET a = 2");
    let mut client = rig.connect();
    client.send_query("CREATE TABLE copy SELECT a FROM t");
    await_running(&rig, "CREATE TABLE copy", "1");
    drop(client);
    owner.run("DO SLEEP(1.5); COMMIT");
    rig.await_lent(0);
    assert_eq!(owner.value("SELECT a FROM copy"), "2");
}

#[test]
fn work_that_commits_in_steps_outlives_its_client() {
    let rig = Rig::pooled(2, "");
    let mut owner = rig.direct.connect();
    let steps = "UPDATE t SET a = a - 10 WHERE id = 1; UPDATE t SET a = a + 10 WHERE id = 2";
    owner.run("CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1, 100), (2, 100)");
    owner.run(format!("CREATE PROCEDURE moves() SQL SECURITY INVOKER BEGIN {steps}; END"));
    owner.run("BEGIN; SELECT a FROM t WHERE id = 2 FOR UPDATE");
    let leavers = [steps, "CALL moves()"].map(|sql| {
        let mut client = rig.connect();
        client.send_query(sql);
        client
    });
    await_running(&rig, "UPDATE t SET a = a + 10", "2");
    drop(leavers);
    owner.run("DO SLEEP(1.5); COMMIT");
    rig.await_lent(0);
    assert_eq!(owner.value("SELECT GROUP_CONCAT(a ORDER BY id) FROM t"), "80,120");
}

#[test]
fn a_long_prepare_that_needs_a_closer_look_is_refused() {
    let (rig, long) = (Rig::pooled(1, ""), "x".repeat(1 << 20));
    let mut client = rig.connect();
    assert_eq!(client.prepare(&format!("DO '{long}'")).1.error().unwrap().code, 1235);
    assert_eq!(client.prepare(&format!("SELECT LENGTH('{long}') AS n")).1.error(), None);
}

fn packets(client: &Client, sql: &str) -> Vec<u8> {
    let mut packets = Vec::new();
    write_message(&mut packets, &mut 0, &query_payload(sql.as_bytes(), client.capabilities));
    packets
}

#[test]
fn half_a_command_or_an_unread_reply_counts_as_idle() {
    let rig = Rig::pooled(6, IDLE_BUDGET);
    rig.direct.connect().run("CREATE TABLE t (a INT)");
    let writer = || {
        let mut client = rig.connect();
        client.run("SET net_write_timeout = 600");
        client.run("BEGIN; INSERT INTO t VALUES (1)");
        client
    };
    let long = format!("DO '{}'", "x".repeat(2_000_000));
    let cut_short = [("COMMIT", 2), ("COMMIT", 7), (&*long, 1_500_000)].map(|(sql, sent)| {
        let mut client = writer();
        let mut packets = packets(&client, sql);
        let rest = packets.split_off(sent);
        client.socket.write_all(&packets).unwrap();
        (client, rest)
    });
    let mut deaf = writer();
    deaf.send_query("SELECT REPEAT('x', 10000000) FROM (SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4) AS d");
    let mut uploading = writer();
    uploading.send_query("LOAD DATA LOCAL INFILE 'never' INTO TABLE t");
    let mut trickling = writer();
    let mut bytes = packets(&trickling, &long).into_iter();
    eventually("all have lost their connections", || {
        trickling.socket.write_all(&[bytes.next().unwrap()]).unwrap();
        rig.pool().lent == 0
    });
    for (mut client, rest) in cut_short {
        client.socket.write_all(&rest).unwrap();
        assert!(client.expect_close().unwrap().to_string().contains("`budget.max_idle_in_transaction`"));
    }
    assert_eq!(rig.connect().value("SELECT COUNT(*) FROM t FOR UPDATE"), "0");
}

#[test]
fn long_queries_wait_only_within_their_memory() {
    let rig = Rig::pooled(1, "pool = { max_waiting_bytes = 500000, wait_timeout = '1m' }");
    let long = format!("SELECT LENGTH('{}')", "x".repeat(300_000));
    let (mut holding, mut waiter, mut other) = (holder(&rig, "payment"), rig.connect(), rig.connect());
    waiter.send_query(&long);
    rig.await_waiting(1);
    // The second is short, but its analysis is not.
    for sql in [long.clone(), format!("DO {}1", "@a := 1, ".repeat(15_000))] {
        let refusal = other.error(sql);
        assert!(refusal.code == 1040 && refusal.to_string().contains("`pool.max_waiting_bytes`"), "{refusal}");
    }
    other.send_query("SELECT 1");
    rig.await_waiting(2);
    assert_eq!(holding.value(&long), "300000");
    holding.run("COMMIT");
    assert_eq!(waiter.receive().unwrap().column(), ["300000"]);
    assert_eq!(other.receive().unwrap().column(), ["1"]);
    assert_eq!(other.value(&long), "300000");
}

#[test]
fn all_clients_prepared_statements_share_one_limit() {
    let rig = Rig::pooled(1, "pool.max_prepared_bytes = 500000");
    let long = format!("SELECT LENGTH('{}') AS n", "x".repeat(200_000));
    let (mut first, mut second) = (rig.connect(), rig.connect());
    let kept = [first.prepare(&long).0, first.prepare(&long).0];
    let refusal = second.prepare(&long).1.error().unwrap();
    assert!(refusal.code == 1461 && refusal.to_string().contains("`pool.max_prepared_bytes`"), "{refusal}");
    first.send(&kept[0].command(code::CLOSE_STATEMENT, &[]));
    assert_eq!(first.command(&kept[1].execute(Execution::Plain, &[])).error(), None);
    assert_eq!(second.prepare(&long).1.error(), None);
    drop(first);
    eventually("the first client is gone", || rig.proxy.stats().clients == 1);
    assert_eq!(second.prepare(&long).1.error(), None);
}
