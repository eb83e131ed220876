//! `CONNECTION_ID()` and `KILL`, with the id from the greeting.

use super::holder;
use crate::client::{Client, Execution};
use crate::rig::{Rig, eventually, new_account, unique};

fn start_long_query(rig: &Rig, client: &mut Client) {
    let name = unique("sleeper");
    client.send_query(format!("SELECT SLEEP(50) AS {name}"));
    let mut watcher = rig.direct.connect();
    let running =
        format!("SELECT 1 FROM information_schema.processlist WHERE info LIKE '%{name}' AND state = 'User sleep'");
    eventually("the query runs", || !watcher.run(&running).column().is_empty());
}

/// An interrupted `SLEEP` returns 1 on MySQL, and fails on MariaDB.
#[track_caller]
fn assert_cut_short(client: &mut Client) {
    let answer = client.receive().unwrap();
    assert!(answer.column() == ["1"] || answer.error().is_some_and(|error| error.code == 1317), "{answer:?}");
}

#[test]
fn the_connection_id_is_the_greetings() {
    let rig = Rig::pooled(1, "");
    let (mut first, mut second) = (rig.connect(), rig.connect());
    for client in [&mut first, &mut second] {
        assert_eq!(client.value("SELECT CONNECTION_ID()"), client.id.to_string());
        let (statement, _) = client.prepare("SELECT CONCAT('id ', CONNECTION_ID())");
        let answer = client.command(&statement.execute(Execution::Plain, &[]));
        assert!(answer.0.iter().any(|(_, row)| row.ends_with(format!("id {}", client.id).as_bytes())));
    }
}

#[test]
fn a_query_is_killed_while_the_pool_is_full_and_its_transaction_goes_on() {
    let rig = Rig::pooled(1, "");
    rig.direct.connect().run("CREATE TABLE t (a INT)");
    let (mut victim, mut killer) = (rig.connect(), rig.connect());
    let (prepared, _) = killer.prepare(&format!("KILL QUERY ({})", victim.id));
    victim.run("BEGIN; INSERT INTO t VALUES (1)");
    start_long_query(&rig, &mut victim);
    killer.run(format!("KILL /*!50000 QUERY */ {}", victim.id));
    assert_cut_short(&mut victim);
    start_long_query(&rig, &mut victim);
    killer.command(&prepared.execute(Execution::Plain, &[]));
    assert_cut_short(&mut victim);
    victim.run("COMMIT");
    assert_eq!(killer.value("SELECT COUNT(*) FROM t"), "1");
}

#[test]
fn killing_a_waiting_or_idle_client_hits_nobody_else() {
    let rig = Rig::pooled(1, "pool.wait_timeout = '1m'");
    let (mut idle, mut waiting, mut killer) = (rig.connect(), rig.connect(), rig.connect());
    idle.run("DO 1");
    let mut holding = holder(&rig, "bystander");
    waiting.send_query("SELECT 1");
    rig.await_waiting(1);
    killer.run(format!("KILL QUERY {}", waiting.id));
    assert_eq!(waiting.receive().unwrap().error().unwrap().code, 1317);
    killer.run(format!("KILL QUERY {}", waiting.id));
    killer.run(format!("KILL {}", idle.id));
    idle.expect_close();
    eventually("the id is unknown", || {
        killer.query(format!("KILL {}", idle.id)).error().is_some_and(|e| e.code == 1094)
    });
    holding.run("COMMIT");
    assert_eq!(waiting.value("SELECT 2"), "2");
}

#[test]
fn killing_a_connection_rolls_it_back() {
    let rig = Rig::pooled(1, "");
    rig.direct.connect().run("CREATE TABLE t (a INT)");
    let (mut victim, mut killer) = (rig.connect(), rig.connect());
    victim.run("BEGIN; INSERT INTO t VALUES (1)");
    killer.run(format!("KILL CONNECTION {}", victim.id));
    victim.expect_close();
    assert_eq!(killer.value("SELECT COUNT(*) FROM t FOR UPDATE"), "0");
}

#[test]
fn mysql_decides_who_may_kill_whom() {
    let own = Rig::pooled(1, "");
    let (admin, stranger) = (own.admin(), new_account(&own.admin(), "", ""));
    let rig = Rig::pool_for(&[&own.direct, &stranger, &admin], 2, "");
    let (mut busy, mut idle, mut stranger) = (rig.connect(), rig.connect(), rig.via(&stranger).connect());
    start_long_query(&rig, &mut busy);
    for id in [busy.id, idle.id] {
        assert_eq!(
            stranger.error(format!("KILL {id}")).to_string(),
            format!("error 1095: You are not owner of thread {id}")
        );
    }
    idle.run("DO 1");
    let mut admin = rig.via(&admin).connect();
    for victim in [&mut busy, &mut idle] {
        admin.run(format!("KILL {}", victim.id));
        victim.expect_close();
    }
    rig.await_lent(0);
}
