//! Which reads move, and that no client can tell.

use std::thread;

use holdup_proxy::stats::ReadRoute::{
    self, Function, Lag, Locking, NoReplica, NotListed, NotSelect, Pinned, Replica, ReplicaFailed, SessionState,
    Transaction,
};
use holdup_proxy::stats::ServerState;

use super::transactions::begin_on_replica;
use super::{LISTED, READS, Servers, block_on, start, value};
use crate::client::{Client, Execution};
use crate::rig::{eventually, unique};

#[test]
fn a_moved_read_sees_every_write_that_went_past_the_proxy() {
    let servers = Servers::shared();
    let rig = servers.rig("DO 0");
    let (mut writer, mut reader, mut number) = (rig.direct.connect(), rig.connect(), 0);
    let (statement, _) = reader.prepare(&format!("{LISTED} SELECT CONCAT(v) FROM t WHERE id = ?"));
    eventually("200 reads have moved", || {
        for _ in 0..10 {
            number += 2;
            writer.run(format!("UPDATE t SET v = {number}"));
            assert_eq!(value(&mut reader), number.to_string());
            writer.run("UPDATE t SET v = v + 1");
            let answer = reader.command(&statement.execute(Execution::Plain, &[Some(b"1")]));
            assert!(answer.0.iter().any(|(_, row)| row.ends_with((number + 1).to_string().as_bytes())), "{answer:?}");
        }
        rig.reads(Replica) >= 200
    });
    let fetched = "SELECT COUNT_FETCH FROM performance_schema.table_io_waits_summary_by_table \
                   WHERE OBJECT_SCHEMA = DATABASE() AND OBJECT_NAME = 't'";
    assert!(servers.admin(1, &rig.direct).value(fetched).parse::<u64>().unwrap() >= 200);
    assert!(rig.metric(r#"holdup_routed_reads_total{conn_tag="listed",route="replica"}"#) >= 200.0);
    let replica = rig.server(1).address;
    assert_eq!(rig.metric(&format!(r#"holdup_server_primary{{server="{replica}"}}"#)), 0.0);
    assert_eq!(rig.metric("holdup_pool_size"), 4.0);
}

#[test]
fn what_only_looks_like_a_read_stays_on_the_primary() {
    let (servers, lock) = (Servers::shared(), unique("lock"));
    let rig = servers.rig(
        "CREATE FUNCTION bumps() RETURNS INT BEGIN UPDATE t SET v = v + 1; RETURN 1; END;
         CREATE FUNCTION doubles(n INT) RETURNS INT RETURN 2 * n; CREATE FUNCTION port_of() RETURNS INT RETURN @@port;
         CREATE VIEW bumped AS SELECT bumps() AS one; CREATE VIEW doubled AS SELECT doubles(v) AS v FROM t",
    );
    let locking = format!("SELECT IS_FREE_LOCK('{lock}')");
    let cases: [(&[&str], &str, ReadRoute); 14] = [
        (&[], "SELECT doubles(v) FROM doubled", Replica),
        (&[], "SELECT bumps()", Function),
        (&[], "SELECT * FROM bumped", Function),
        (&[], "SELECT port_of()", Function),
        (&[], "SELECT v FROM t FOR UPDATE", Locking),
        (&[], &locking, Locking),
        (&["SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"], "SELECT v FROM t", Locking),
        (&[], "SELECT LAST_INSERT_ID()", SessionState),
        (&[], "SELECT @@server_id", ReadRoute::ServerState),
        (&["USE information_schema"], "SELECT COUNT(*) FROM processlist", ReadRoute::ServerState),
        (&[], "SELECT 1; UPDATE t SET v = v + 1", NotSelect),
        (&["BEGIN"], "SELECT v FROM t", Transaction),
        (&["SET autocommit = 0"], "SELECT v FROM t", Transaction),
        (&["/* conn_tag:listed */ CREATE TEMPORARY TABLE t (v INT)"], "SELECT v FROM t", Pinned),
    ];
    for (setup, sql, route) in cases {
        let mut client = rig.connect();
        setup.iter().for_each(|sql| drop(client.run(sql)));
        rig.await_route(&mut client, route, |client| drop(client.run(format!("{LISTED} {sql}"))));
    }
    assert_eq!(rig.route_of(&mut rig.connect(), |client| drop(client.run("SELECT v FROM t"))), [NotListed]);
    assert_eq!(rig.reads(ReplicaFailed), 0);
}

#[test]
fn state_and_kill_follow_a_client_between_servers() {
    let servers = Servers::shared();
    let rig = servers.rig("DO 0");
    let mut client = rig.connect();
    client.run("SET time_zone = '+05:00'; INSERT INTO t (id) VALUES (NULL)");
    eventually("a read with a warning moves", || {
        let before = rig.reads(Replica);
        let time = client.value(format!("{LISTED} SELECT SQL_CALC_FOUND_ROWS FROM_UNIXTIME(0 + 'x') FROM t LIMIT 1"));
        assert!(time.starts_with("1970-01-01 05:00"), "{time}");
        assert_eq!(client.value("SHOW WARNINGS"), "Warning");
        assert_eq!(client.value("SELECT CONCAT(FOUND_ROWS(), LAST_INSERT_ID())"), "33");
        rig.reads(Replica) > before
    });
    assert_eq!(client.error(format!("{LISTED} SELECT nothing FROM t")).code, 1054);

    let mut admin = servers.admin(1, &rig.direct);
    let mut is_running =
        || admin.value("SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User sleep'") == "1";
    eventually("a read is killed on the replica", || {
        client.send_query(format!("{LISTED} SELECT SLEEP(50)"));
        eventually("it has a connection", || rig.pool().lent == 1 || is_running());
        let has_moved = is_running();
        let mut killer = rig.connect();
        thread::scope(|scope| {
            let (id, reply) = (client.id, scope.spawn(|| client.receive().unwrap()));
            eventually("it ends", || killer.run(format!("KILL QUERY {id}")).error().is_none() && reply.is_finished());
        });
        rig.await_lent(0);
        has_moved
    });
    assert!(!is_running());
}

#[test]
fn a_lagging_replica_serves_only_tags_that_allow_it_and_never_hides_a_clients_own_write() {
    let servers = Servers::shared();
    let rig = servers.rig("DO 0");
    let report = |client: &mut Client| client.value("/* conn_tag:report_daily */ SELECT v FROM t WHERE id = 1");
    let (mut client, mut blocker) = (rig.connect(), servers.admin(1, &rig.direct));
    rig.await_route(&mut client, Replica, |client| drop(value(client)));
    blocker.run("LOCK TABLES t READ");
    rig.direct.connect().run("UPDATE t SET v = 1");
    assert_eq!(value(&mut client), "1");
    rig.await_state(1, ServerState::Lagging);
    assert!(rig.server(1).lag_seconds > Some(0.0));
    rig.await_route(&mut client, Lag, |client| assert_eq!(value(client), "1"));
    eventually("a report gets the old value", || report(&mut client) == "0");
    client.run("UPDATE t SET v = 2");
    client.command(&[holdup_wire::code::RESET]);
    assert_eq!(report(&mut client), "2");
    drop(blocker);
    rig.await_route(&mut client, Replica, |client| assert_eq!(report(client), "2"));
}

#[test]
fn a_budget_applies_on_a_replica() {
    let servers = Servers::shared();
    let account = servers.account("DO 0");
    let toml = format!("{READS}\nbudget = [{{ tag = 'listed', max = 1 }}]\npool.wait_timeout = '100ms'");
    let rig = start(servers.config(2, &account, 4, &toml), &account);
    let mut holder = rig.connect();
    begin_on_replica(&rig, &mut holder, &["START TRANSACTION READ ONLY"]);
    let mut client = rig.connect();
    eventually("a second read is refused", || {
        client
            .query(format!("{LISTED} SELECT 1"))
            .error()
            .is_some_and(|error| error.to_string().contains("`budget.max`"))
    });
}

#[test]
fn a_read_that_a_replica_blocks_goes_to_the_primary() {
    let servers = Servers::shared();
    let account = servers.account("DO 0");
    let rig = start(servers.config(2, &account, 2, READS), &account);
    let (mut client, mut blocker) = (rig.connect(), servers.admin(1, &account));
    let (report, timeout) = ("/* conn_tag:report_daily */ SELECT v FROM t WHERE id = 1", "SELECT @@lock_wait_timeout");
    let (statement, _) = client.prepare(report);
    rig.await_route(&mut client, Replica, |client| drop(value(client)));
    // The applier waits for this transaction, and reads of the table wait behind it.
    blocker.run("BEGIN; SELECT v FROM t");
    servers.admin(0, &account).run("ALTER TABLE t ADD more INT");
    rig.await_route(&mut client, ReplicaFailed, |client| assert_eq!(client.value(report), "0"));
    rig.await_route(&mut client, ReplicaFailed, |client| {
        assert_eq!(client.command(&statement.execute(Execution::Plain, &[])).error(), None);
    });
    blocker.run("COMMIT");
    let hinted = format!("{LISTED} SELECT /*+ SET_VAR(lock_wait_timeout = 5) */ v FROM t");
    rig.await_route(&mut client, Replica, |client| drop(client.run(&hinted)));
    assert_eq!(client.value(timeout), account.connect().value(timeout));

    let mut holders = [rig.connect(), rig.connect()];
    holders.iter_mut().for_each(|holder| drop(begin_on_replica(&rig, holder, &["START TRANSACTION READ ONLY"])));
    rig.await_route(&mut client, ReplicaFailed, |client| assert_eq!(value(client), "0"));
}

#[test]
fn a_replica_of_a_replica_gets_reads_and_none_is_stale() {
    let servers = Servers::shared();
    let account = servers.account("DO 0");
    let config = servers.config(3, &account, 4, READS);
    block_on(servers.0[2].follow(&servers.0[1]));
    let rig = start(config, &account);
    let (mut writer, mut reader, mut number) = (account.connect(), rig.connect(), 0);
    let mut read_own = || {
        number += 1;
        writer.run(format!("UPDATE t SET v = {number}"));
        assert_eq!(value(&mut reader), number.to_string());
    };
    eventually("the last in the chain has had a read", || {
        read_own();
        rig.server(2).pool.unwrap().opened > 0
    });
    let mut blocker = servers.admin(1, &account);
    blocker.run("LOCK TABLES t READ");
    (0..5).for_each(|_| read_own());
    drop(blocker);
    block_on(servers.0[2].follow(&servers.0[0]));
}

#[test]
fn reads_spread_over_the_replicas() {
    let servers = Servers::shared();
    let account = servers.account("DO 0");
    let rig = start(servers.config(3, &account, 4, READS), &account);
    let is_on = |index| rig.server(index).pool.unwrap().opened >= 2;
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                let mut client = rig.connect();
                eventually("each replica has had two at once", || {
                    client.run(format!("{LISTED} SELECT SLEEP(0.05)"));
                    is_on(1) && is_on(2)
                });
            });
        }
    });
}

#[test]
fn the_reads_of_a_replica_that_is_unfit_go_to_the_primary() {
    let servers = Servers::start(2);
    let (rig, replica) = (servers.rig("DO 0"), &servers.0[1]);
    let (mut client, mut writer, mut number) = (rig.connect(), rig.direct.connect(), 0);
    let mut read_own = |client: &mut Client| {
        number += 1;
        writer.run(format!("UPDATE t SET v = {number} WHERE id = 1"));
        assert_eq!(value(client), number.to_string());
    };
    let on_replica = |sql: &str| drop(servers.admin(1, &rig.direct).run(sql));
    let filter = |tables: &str| match replica.flavor() {
        holdup_throwaway_servers::Flavor::Mysql => {
            format!("CHANGE REPLICATION FILTER REPLICATE_IGNORE_TABLE = ({tables})")
        }
        holdup_throwaway_servers::Flavor::Mariadb => format!("SET GLOBAL replicate_ignore_table = '{tables}'"),
    };
    let set_filter = |tables| on_replica(&format!("STOP REPLICA; {}; START REPLICA", filter(tables)));
    let follow = || block_on(replica.follow(&servers.0[0]));
    let ignore_domains =
        |ids: &str| on_replica(&format!("STOP REPLICA; CHANGE MASTER TO IGNORE_DOMAIN_IDS = ({ids}); START REPLICA"));
    type Step<'a> = &'a dyn Fn();
    let faults: [(ServerState, Step<'_>, Step<'_>); 5] = [
        (ServerState::Stopped, &|| on_replica("STOP REPLICA SQL_THREAD"), &follow),
        (ServerState::Writable, &|| on_replica("SET GLOBAL read_only = OFF"), &follow),
        (ServerState::Filtered, &|| set_filter("other.t"), &|| set_filter("")),
        (ServerState::Down, &|| replica.pause().unwrap(), &|| replica.resume().unwrap()),
        (ServerState::Down, &|| replica.kill().unwrap(), &|| replica.restart().map(|()| follow()).unwrap()),
    ];
    let of_mariadb: (_, Step<'_>, Step<'_>) = (ServerState::Filtered, &|| ignore_domains("7"), &|| ignore_domains(""));
    let of_mariadb = (replica.flavor() == holdup_throwaway_servers::Flavor::Mariadb).then_some(of_mariadb);
    for (state, harm, heal) in faults.into_iter().chain(of_mariadb) {
        rig.await_route(&mut client, Replica, &mut read_own);
        harm();
        eventually(&format!("the replica is {state}"), || {
            read_own(&mut client);
            rig.server(1).state == state
        });
        rig.await_route(&mut client, NoReplica, &mut read_own);
        heal();
    }

    // MariaDB's cannot be turned off.
    if replica.flavor() == holdup_throwaway_servers::Flavor::Mysql {
        // A replica that is still connecting would give up on this mode.
        rig.await_route(&mut client, Replica, &mut read_own);
        let mut admin = servers.admin(0, &rig.direct);
        admin.run("SET GLOBAL gtid_mode = ON_PERMISSIVE");
        rig.await_route(&mut client, ReadRoute::NoGtids, |client| drop(value(client)));
        admin.run("SET GLOBAL gtid_mode = ON");
    }

    // A read that is running there when the replica goes is sent again.
    rig.await_route(&mut client, Replica, &mut read_own);
    let mut admin = servers.admin(1, &rig.direct);
    rig.await_route(&mut client, ReplicaFailed, |client| {
        client.send_query(format!("{LISTED} SELECT SLEEP(1)"));
        let sleepers = "SELECT id FROM information_schema.processlist WHERE state = 'User sleep'";
        thread::scope(|scope| {
            let reply = scope.spawn(|| assert_eq!(client.receive().unwrap().column(), ["0"]));
            eventually("it is answered", || {
                admin.run(sleepers).column().iter().for_each(|id| drop(admin.query(format!("KILL {id}"))));
                reply.is_finished()
            });
        });
    });

    // As if it had come from a third server.
    let origin = "/*!80000 SET gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:1' */ /*M! SET server_id = 9 */";
    on_replica(&format!("SET GLOBAL read_only = OFF; {origin}; UPDATE t SET v = -1 WHERE id = 2"));
    on_replica("SET GLOBAL read_only = ON");
    rig.await_state(1, ServerState::Diverged);
    assert_eq!(client.value(format!("{LISTED} SELECT v FROM t WHERE id = 2")), "0");
}
