//! Waiting for the pool: its limits, its budgets and who is blamed.

use std::thread;
use std::time::Instant;

use holdup_throwaway_servers::Mysql;
use holdup_wire::Status;

use super::holder;
use crate::rig::{Rig, eventually, new_account, new_schema, pool_config};

#[test]
fn a_wait_that_times_out_names_the_holders_and_leaves_the_transaction_pending() {
    let rig = Rig::pooled(2, "pool.wait_timeout = '200ms'");
    rig.direct.connect().run("CREATE TABLE t (a INT)");
    let mut holders = [holder(&rig, "payment"), holder(&rig, "payment")];
    let mut client = rig.connect();
    client.run("BEGIN");
    assert_eq!(
        client.error("/* conn_tag:late */ INSERT INTO t VALUES (1)").to_string(),
        "error 1040: holdup: no connection within 200ms (`pool.wait_timeout`): all 2 connections are lent \
         (`pool.size`). Held by payment (2)"
    );
    holders[0].run("COMMIT");
    assert!(client.run("INSERT INTO t VALUES (2)").status().contains(Status::SERVER_STATUS_IN_TRANS));
    client.run("ROLLBACK");
    assert_eq!(client.value("SELECT COUNT(*) FROM t"), "0");

    let late = rig.tag("late");
    let blamed = rig.metric("holdup_blocked_seconds_total{conn_tag=\"late\",by=\"payment\"}");
    assert!(late.refusals == 1 && blamed >= 0.2 && blamed <= late.waits.sum().as_secs_f64(), "{blamed}: {late:?}");
}

#[test]
fn a_full_queue_refuses_at_once_and_a_waiter_that_leaves_runs_nothing() {
    let rig = Rig::pooled(1, "pool = { max_waiting = 1, wait_timeout = '1m' }");
    rig.direct.connect().run("CREATE TABLE t (a INT)");
    let (mut holding, mut waiter, mut refused) = (holder(&rig, "payment"), rig.connect(), rig.connect());
    waiter.send_query("INSERT INTO t VALUES (1)");
    rig.await_waiting(1);
    assert!(refused.error("DO 1").to_string().contains("`pool.max_waiting`"));
    drop(waiter);
    rig.await_waiting(0);
    holding.run("COMMIT");
    assert_eq!(refused.value("SELECT COUNT(*) FROM t"), "0");
    rig.await_lent(0);
}

#[test]
fn the_tag_that_holds_the_fewest_goes_first() {
    let rig = Rig::pooled(2, "pool.wait_timeout = '1m'");
    let mut holders = [holder(&rig, "slow"), holder(&rig, "slow")];
    let (mut slow, mut quick) = (rig.connect(), rig.connect());
    slow.send_query("BEGIN; DO 1 /* conn_tag:slow */");
    rig.await_waiting(1);
    quick.run("BEGIN");
    quick.send_query("DO 1 /* conn_tag:quick */");
    rig.await_waiting(2);
    holders[0].run("COMMIT");
    assert_eq!(quick.receive().unwrap().error(), None);
    assert_eq!(rig.pool().waiting, 1);
}

#[test]
fn budgets_reserve_and_cap_by_name_or_prefix_even_past_the_cap_on_tags() {
    let budgets = "budget = [{ tag = 'stock_*', reserved = 1 }, { tag = 'report', max = 1 }]";
    let rig = Rig::pooled(3, &format!("max_tags = 1\npool.wait_timeout = '200ms'\n{budgets}"));
    let (_report, mut client) = (holder(&rig, "report"), rig.connect());
    assert!(client.error("DO 1 /* conn_tag:report */").to_string().contains("allows 1 connections (`budget.max`)"));
    let _other = holder(&rig, "other");
    assert!(client.error("DO 1 /* conn_tag:other */").to_string().contains("`budget.reserved`"));
    client.run("DO 1 /* conn_tag:stock_claim */");
}

#[test]
fn a_transaction_that_idles_past_its_budget_is_rolled_back_and_its_client_told() {
    let rig = Rig::pooled(2, "budget = [{ tag = 'payment', max_idle_in_transaction = '300ms' }]");
    rig.direct.connect().run("CREATE TABLE t (a INT)");
    let (mut client, mut patient) = (rig.connect(), holder(&rig, "unlimited"));
    client.run("BEGIN; INSERT INTO t VALUES (1); DO SLEEP(0.4) /* conn_tag:payment */");
    rig.await_lent(1);
    assert!(client.error("COMMIT").to_string().contains("rolled back (`budget.max_idle_in_transaction`)"));
    client.expect_close();
    assert_eq!(patient.value("SELECT COUNT(*) FROM t FOR UPDATE"), "0");
}

#[test]
fn a_reload_resizes_the_pool_and_changes_budgets_without_dropping_anyone() {
    let rig = Rig::pooled(1, "pool.wait_timeout = '1m'");
    let reload = |size, toml| rig.proxy.reload(pool_config(&[&rig.direct], size, toml));
    let (mut holding, mut waiter) = (holder(&rig, "payment"), rig.connect());
    waiter.send_query("SELECT 7");
    rig.await_waiting(1);
    reload(3, "pool.wait_timeout = '100ms'\nbudget = [{ tag = 'stock', reserved = 2 }]").unwrap();
    assert!(reload(0, "").is_err());
    assert!(rig.connect().error("DO 1").to_string().contains("`budget.reserved`"));
    reload(3, "").unwrap();
    assert_eq!(waiter.receive().unwrap().column(), ["7"]);

    reload(1, "").unwrap();
    holding.run("COMMIT");
    eventually("the pool has shrunk", || rig.pool().open <= 1);
    assert_eq!(holding.value("SELECT 1"), "1");
}

#[test]
fn long_data_after_a_rollback_for_idleness_goes_nowhere() {
    let rig = Rig::pooled(1, "budget = [{ tag = '*', max_idle_in_transaction = '100ms' }]");
    let mut client = rig.connect();
    let (statement, _) = client.prepare("SELECT ?");
    let more = statement.command(holdup_wire::code::LONG_DATA, b"\0\0data");
    client.send(&more);
    eventually("its hold has been ended", || rig.tag("(untagged)").holds.count() == 2);
    client.send(&more);
    let answer = client.command(&statement.execute(crate::client::Execution::Plain, &[None]));
    assert_eq!((answer.error().unwrap().code, rig.tag("(untagged)").waits.count()), (1152, 2));
}

#[test]
fn a_client_that_stops_reading_loses_its_connection() {
    let rig = Rig::pooled(1, "pool.wait_timeout = '1m'");
    let mut stuck = rig.connect();
    stuck.run("SET net_write_timeout = 1");
    stuck.send_query("SELECT REPEAT('x', 30000000) UNION ALL SELECT REPEAT('y', 30000000)");
    rig.await_lent(1);
    assert_eq!(rig.connect().value("SELECT 1"), "1");
}

#[test]
fn two_users_on_a_busy_pool_keep_their_connections() {
    const HOLDS_EACH: u64 = 40;
    let admin = new_schema(Mysql::shared().unwrap());
    let accounts = [new_account(&admin, "", ""), new_account(&admin, "", "")];
    let rig = Rig::pool_for(&[&accounts[0], &accounts[1]], 4, "pool.wait_timeout = '1m'");
    let clients: Vec<_> = (0..24).map(|n| (n % 2, rig.via(&accounts[n % 2]).connect())).collect();
    let started = Instant::now();
    thread::scope(|scope| {
        for (tag, mut client) in clients {
            let sql = format!("DO SLEEP(0.002) /* conn_tag:user{tag} */");
            scope.spawn(move || (0..HOLDS_EACH).for_each(|_| drop(client.run(&sql))));
        }
    });
    // The pool fills, may move once as a whole, and then moves at ten connections a second.
    let allowed = 16 + (started.elapsed().as_secs_f64() * 10.0) as u64;
    assert!(rig.pool().opened <= allowed, "{} logins", rig.pool().opened);
}

#[test]
fn a_user_gets_anothers_idle_connection_while_its_own_are_held() {
    let admin = new_schema(Mysql::shared().unwrap());
    let accounts = [new_account(&admin, "", ""), new_account(&admin, "", "")];
    let rig = Rig::pool_for(&[&accounts[0], &accounts[1]], 2, "pool.wait_timeout = '1m'");
    let (_held, mut client, mut other) = (holder(&rig, "long"), rig.connect(), rig.via(&accounts[1]).connect());
    for _ in 0..5 {
        other.run("DO 1");
        client.run("DO 1");
    }
    assert_eq!(rig.pool().open, 2);
}
