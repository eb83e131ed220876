//! The primary changes: nothing fails that need not, and no acknowledged write is lost or made twice.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, RwLock};
use std::thread;

use holdup_proxy::stats::{Role, ServerState};
use holdup_proxy::{Config, Mode, Proxy};

use super::{LISTED, READS, Servers, block_on, start};
use crate::client::{Client, Execution, Target};
use crate::rig::{Rig, eventually, loopback};

const SERVER: &str = "SELECT @@server_id";

/// The ways to buy that are one statement. The later ones are transactions, a `CALL` and a batch.
const SINGLE_STYLES: usize = 3;
const ALL_STYLES: usize = 7;

/// Buyers who insert numbered rows into a table with no key, so that a statement that ran twice would show.
#[derive(Default)]
struct Sales {
    is_over: AtomicBool,
    next: AtomicU64,
    /// Shared by the sales that cannot be sent again. One that is under way at a demotion may fail, so a demotion locks it.
    under_way: RwLock<()>,
    acknowledged: Mutex<BTreeSet<u64>>,
    errors: Mutex<Vec<String>>,
}

impl Sales {
    fn buy(&self, target: &Target, style: usize) {
        let mut client = target.connect();
        let (statement, _) = client.prepare("INSERT INTO sales VALUES (?)");
        while !self.is_over.load(Relaxed) {
            let number = self.next.fetch_add(1, Relaxed);
            let (insert, read) = (format!("INSERT INTO sales VALUES ({number})"), "SELECT v FROM t");
            let mut run_all = |statements: &[&str]| {
                let _under_way = self.under_way.read().unwrap();
                let answers: Vec<_> = statements.iter().map(|sql| client.query(sql)).collect();
                answers.into_iter().max_by_key(|answer| answer.error().is_some()).unwrap()
            };
            let answer = match style {
                0 => client.query(insert),
                1 => client.command(&statement.execute(Execution::Plain, &[Some(number.to_string().as_bytes())])),
                2 => target.connect().query(insert),
                3 => run_all(&["BEGIN", read, &insert, "COMMIT"]),
                4 => run_all(&["SET autocommit = 0", read, &insert, "COMMIT", "SET autocommit = 1"]),
                5 => run_all(&[&format!("CALL sell({number})")]),
                _ => run_all(&[&format!("{read}; {insert}")]),
            };
            match answer.error() {
                Some(error) => self.errors.lock().unwrap().push(error.to_string()),
                None => {
                    self.acknowledged.lock().unwrap().insert(number);
                    assert_eq!(client.value(format!("{LISTED} SELECT COUNT(*) FROM sales WHERE n = {number}")), "1");
                }
            }
            thread::sleep(std::time::Duration::from_millis(5));
        }
    }

    /// Runs `switch` under load, and checks the sales on the server that is the primary afterwards.
    fn during(rig: &Rig, styles: usize, switch: impl FnOnce(&Self) -> Client) {
        struct Ending<'a>(&'a AtomicBool);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        rig.connect().run("DELETE FROM sales");
        let sales = &Self::default();
        let await_more = || {
            let goal = sales.acknowledged.lock().unwrap().len() + 20;
            eventually("sales go on", || sales.acknowledged.lock().unwrap().len() >= goal);
        };
        let mut primary = thread::scope(|scope| {
            let _ending = Ending(&sales.is_over);
            (0..styles.max(6)).for_each(|index| drop(scope.spawn(move || sales.buy(&rig.proxied(), index % styles))));
            await_more();
            let primary = switch(sales);
            await_more();
            primary
        });
        assert_eq!(*sales.errors.lock().unwrap(), [""; 0]);
        let acknowledged: Vec<_> = sales.acknowledged.lock().unwrap().iter().map(u64::to_string).collect();
        assert_eq!(primary.run("SELECT n FROM sales ORDER BY n").column(), acknowledged);
    }
}

#[test]
fn the_proxy_follows_each_kind_of_switch() {
    let servers = Servers::start(2);
    let account =
        servers.account("CREATE TABLE sales (n INT); CREATE PROCEDURE sell(n INT) INSERT INTO sales VALUES (n)");
    let config = servers.config(2, &account, 4, &format!("{READS}\npool.wait_timeout = '50s'\nlogin_timeout = '50s'"));
    let mut in_sessions = Config { reads: Vec::new(), ..config.clone() };
    in_sessions.pool.mode = Mode::Session;
    let (rig, sessions, [a, b]) =
        (start(config.clone(), &account), start(in_sessions, &account), [&servers.0[0], &servers.0[1]]);

    // A planned switch. A transaction that has only begun moves, and state on the old primary ends its client.
    let [mut begun, mut pinned, mut idle, mut busy] = [&rig, &rig, &sessions, &sessions].map(Rig::connect);
    begun.run("BEGIN");
    pinned.run("SET @mine = 1");
    busy.run("START TRANSACTION READ ONLY");
    Sales::during(&rig, ALL_STYLES, |sales| {
        let none_under_way = sales.under_way.write().unwrap();
        block_on(a.demote());
        drop(none_under_way);
        begun.send_query("INSERT INTO t VALUES (3, 3)");
        eventually("writes wait", || rig.pool().waiting >= 2);
        assert!(block_on(b.catch_up_with(a)));
        block_on(b.promote());
        block_on(a.follow(b));
        servers.admin(1, &account)
    });
    assert_eq!(begun.receive().unwrap().error(), None);
    begun.run("ROLLBACK");
    assert_eq!(begun.value("SELECT COUNT(*) FROM t"), "2");
    assert_eq!(pinned.expect_close().unwrap().code, 4031);
    assert_eq!((idle.expect_close(), sessions.connect().value(SERVER)), (None, "2".into()));
    assert_eq!(busy.value(SERVER), "1");
    busy.run("COMMIT");
    busy.expect_close();
    assert_eq!(rig.metric("holdup_primary_switches_total"), 1.0);

    // The same with no replicas in the settings, where a reload names the new primary.
    let alone = |index: usize| Config {
        backend: loopback(servers.0[index].port()).into(),
        replicas: Vec::new(),
        ..config.clone()
    };
    let reloaded = start(alone(1), &account);
    Sales::during(&reloaded, SINGLE_STYLES, |_| {
        block_on(b.demote());
        assert!(block_on(a.catch_up_with(b)));
        block_on(a.promote());
        reloaded.proxy.reload(alone(0)).unwrap();
        block_on(b.follow(a));
        servers.admin(0, &account)
    });

    // The primary is killed. A write that comes before the promotion waits for it.
    rig.await_primary(0);
    assert!(block_on(b.catch_up_with(a)));
    let mut client = rig.connect();
    client.send_query("INSERT INTO t VALUES (4, SLEEP(50))");
    let sleepers = "SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User sleep'";
    eventually("the write runs", || servers.admin(0, &account).value(sleepers) == "1");
    a.kill().unwrap();
    assert_eq!(client.receive().unwrap().error().unwrap().code, 1158);
    client.send_query("INSERT INTO t VALUES (5, 5)");
    rig.await_waiting(1);
    block_on(b.promote());
    assert_eq!(client.receive().unwrap().error(), None);

    // It comes back writable, and is left alone.
    a.restart().unwrap();
    rig.await_state(0, ServerState::Writable);
    client.run("INSERT INTO t VALUES (6, 6)");
    let ids = |index| servers.admin(index, &account).value("SELECT GROUP_CONCAT(id ORDER BY id) FROM t");
    assert_eq!([ids(0), ids(1), client.value(format!("{LISTED} SELECT COUNT(*) FROM t"))], ["1,2", "1,2,5,6", "4"]);

    // Nor does it take over while the new primary takes no writes.
    block_on(b.demote());
    client.send_query("UPDATE t SET v = 60 WHERE id = 6");
    eventually("there is no primary", || rig.server(1).role == Role::Replica);
    rig.await_waiting(1);
    block_on(b.promote());
    assert_eq!(client.receive().unwrap().error(), None);
    assert_eq!(client.value("SELECT v FROM t WHERE id = 6"), "60");

    // A proxy that starts now cannot tell which is right.
    let late = Rig { proxy: Proxy::start(config.clone()).unwrap(), direct: account.clone() };
    let mut client = late.connect();
    client.run("SET NAMES utf8mb4");
    assert!(client.error("INSERT INTO t VALUES (7, 7)").to_string().contains("are each writable"));
    assert_eq!(late.get("/readyz").0, 503);
    block_on(a.demote());
    late.await_primary(1);
    client.run("INSERT INTO t VALUES (8, 8)");
    assert_eq!([ids(0), ids(1)], ["1,2", "1,2,5,6,8"]);
}
