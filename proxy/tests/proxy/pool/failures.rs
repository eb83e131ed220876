//! The server stops, stalls or is replaced: clients get errors, then service again, and no slot is lost.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use holdup_throwaway_servers::Mysql;

use super::holder;
use crate::client::Target;
use crate::rig::{Rig, eventually, new_account, new_schema, pool_config};

const SERVER_THREAD: &str = "SELECT @@pseudo_thread_id";

#[derive(Default)]
struct Load {
    is_over: AtomicBool,
    commits: AtomicU64,
    errors: AtomicU64,
}

impl Load {
    /// Each transaction inserts 1 and -1, so half of one shows in the sum.
    fn run(&self, target: &Target) {
        let mut client = None;
        while !self.is_over.load(Relaxed) {
            client = client.or_else(|| target.try_connect().ok());
            let transaction = ["BEGIN", "INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (-1)", "COMMIT"];
            let committed = client.as_mut().is_some_and(|client| {
                transaction.iter().all(|sql| client.try_query(sql).is_ok_and(|answer| answer.error().is_none()))
            });
            client = client.filter(|_| committed);
            if committed { &self.commits } else { &self.errors }.fetch_add(1, Relaxed);
            thread::sleep(Duration::from_millis(if committed { 2 } else { 20 }));
        }
    }

    #[track_caller]
    fn await_more(what: &str, counter: &AtomicU64) {
        let goal = counter.load(Relaxed) + 16;
        eventually(what, || counter.load(Relaxed) >= goal);
    }
}

/// Ends the load when a failed assertion unwinds too.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

#[test]
fn stopping_stalling_and_replacing_the_server_under_load() {
    let (server, other) =
        (Mysql::builder().arg("--innodb-flush-log-at-trx-commit=2").start().unwrap(), Mysql::shared().unwrap());
    let account = new_account(&new_schema(&server), "", "");
    let (Target { user, password, .. }, schema) = (&account, account.schema.as_ref().unwrap());
    let successor = new_schema(other);
    successor.connect().run(format!(
        "CREATE DATABASE {schema}; CREATE USER {user} IDENTIFIED BY '{password}'; GRANT ALL ON {schema}.* TO {user}"
    ));
    let successor = Target { address: successor.address, ..account.clone() };
    [&account, &successor].iter().for_each(|target| drop(target.connect().run("CREATE TABLE t (a INT)")));

    let toml = "connect_timeout = '1s'\npool = { stall_timeout = '1s', wait_timeout = '1s' }";
    let (rig, load) = (Rig::pool_for(&[&account], 3, toml), Load::default());
    let mut bystander = rig.connect();
    bystander.run("SET time_zone = '+05:00'");
    thread::scope(|scope| {
        let _ending = Ending(&load);
        (0..8).for_each(|_| drop(scope.spawn(|| load.run(&rig.proxied()))));
        Load::await_more("the load runs", &load.commits);
        server.kill().unwrap();
        Load::await_more("a stopped server gives errors", &load.errors);
        server.restart().unwrap();
        Load::await_more("it serves again after a restart", &load.commits);
        server.pause().unwrap();
        Load::await_more("a stalled server gives errors", &load.errors);
        server.resume().unwrap();
        Load::await_more("it serves again after a stall", &load.commits);
        rig.proxy.reload(pool_config(&[&successor], 3, toml)).unwrap();
        eventually("the successor serves", || successor.connect().value("SELECT COUNT(*) > 20 FROM t") == "1");
    });
    eventually("only the bystander is left", || rig.proxy.stats().clients == 1 && rig.pool().lent == 0);
    assert_eq!(bystander.value("SELECT @@time_zone"), "+05:00");
    let _all = [holder(&rig, "a"), holder(&rig, "b"), holder(&rig, "c")];
    assert_eq!((rig.pool().open, rig.pool().waiting), (3, 0));
    [&account, &successor].iter().for_each(|target| assert_eq!(target.connect().value("SELECT SUM(a) FROM t"), "0"));

    // A server that turns read-only has been demoted, and its name may lead to another by now.
    let rig = Rig::pool_for(&[&account], 1, "");
    let mut client = rig.connect();
    let before = client.value(SERVER_THREAD);
    new_schema(&server).connect().run("SET GLOBAL read_only = 1");
    assert_eq!(client.error("DELETE FROM t").code, 1290);
    assert_ne!(client.value(SERVER_THREAD), before);
}

#[test]
fn a_long_statement_is_not_taken_for_a_stall() {
    let rig = Rig::pooled(1, "pool.stall_timeout = '2s'");
    assert_eq!(rig.connect().value("SELECT SLEEP(2.5)"), "0");
}

#[test]
fn a_lost_connection_disconnects_only_a_client_with_state_on_it() {
    let rig = Rig::pooled(2, "");
    let (mut admin, mut idle) = (rig.admin().connect(), rig.connect());
    let mut kill = |thread: String| {
        admin.run(format!("KILL {thread}"));
        let is_listed = format!("SELECT COUNT(*) FROM information_schema.processlist WHERE id = {thread}");
        eventually("the thread is gone", || admin.value(&is_listed) == "0");
    };
    kill(idle.value(SERVER_THREAD));
    eventually("the dead connection is noticed", || rig.pool().open == 0);
    idle.run("DO 1");
    for state in ["BEGIN", "SET @x = 1"] {
        let mut client = rig.connect();
        client.run(state);
        kill(client.value(SERVER_THREAD));
        client.expect_close();
    }
    idle.run("DO 1");
    rig.await_lent(0);
}

#[test]
fn a_connection_is_replaced_at_its_maximum_age_but_not_inside_a_transaction() {
    let rig = Rig::pooled(1, "pool.max_age = '200ms'");
    let mut client = holder(&rig, "old");
    let first = client.value(SERVER_THREAD);
    thread::sleep(Duration::from_millis(250));
    assert_eq!(client.value(SERVER_THREAD), first);
    client.run("COMMIT");
    assert_ne!(client.value(SERVER_THREAD), first);
}
