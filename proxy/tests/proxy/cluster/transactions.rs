//! Read-only transactions on a replica.

use holdup_proxy::Password;
use holdup_proxy::stats::ReadRoute::{self, Replica};
use holdup_proxy::stats::ServerState;
use holdup_wire::Status;

use super::{LISTED, READS, Servers, start, value};
use crate::client::Client;
use crate::rig::{Rig, eventually, unique};

/// Leaves the client in a transaction whose first read went to a replica.
pub(super) fn begin_on_replica(rig: &Rig, client: &mut Client, opening: &[&str]) -> String {
    let mut first = String::new();
    rig.await_route(client, Replica, |client| {
        client.run("ROLLBACK");
        opening.iter().for_each(|sql| drop(client.run(sql)));
        first = value(client);
    });
    first
}

#[track_caller]
fn await_released(rig: &Rig) {
    eventually("no connection is lent", || [0, 1].map(|index| rig.server(index).pool.unwrap().lent) == [0, 0]);
}

#[test]
fn a_read_only_transaction_keeps_its_snapshot_and_takes_its_locks_on_the_primary() {
    let servers = Servers::shared();
    let (rig, lock) = (servers.rig("DO 0"), unique("lock"));
    let mut direct = rig.direct.connect();
    let openings: [&[&str]; 3] = [
        &["START TRANSACTION READ ONLY"],
        &["SET TRANSACTION READ ONLY", "BEGIN"],
        &["SET SESSION TRANSACTION READ ONLY", "SET autocommit = 0"],
    ];
    for (opening, ending) in openings.into_iter().zip(["COMMIT", "START TRANSACTION READ ONLY", "COMMIT AND CHAIN"]) {
        let mut client = rig.connect();
        let first = begin_on_replica(&rig, &mut client, opening);
        direct.run("UPDATE t SET v = v + 1");
        servers.catch_up();
        assert_eq!(client.value("SELECT v FROM t WHERE id = 1"), first);
        assert_eq!(client.value(format!("SELECT GET_LOCK('{lock}', 0)")), "1");
        assert_eq!(direct.value(format!("SELECT IS_FREE_LOCK('{lock}')")), "0");
        assert_eq!(client.error("DELETE FROM t").code, 1792);
        client.run(format!("DO RELEASE_LOCK('{lock}'); SET time_zone = '+03:00'"));
        let answer = client.run("SELECT CONCAT(v, ' ', HOUR(FROM_UNIXTIME(0))) FROM t WHERE id = 1");
        assert_eq!(answer.column(), [format!("{first} 3")]);
        assert!(answer.status().contains(Status::SERVER_STATUS_IN_TRANS | Status::SERVER_STATUS_IN_TRANS_READONLY));
        client.run(ending);
        assert_ne!(value(&mut client), first);
        assert!(!client.run("COMMIT").status().contains(Status::SERVER_STATUS_IN_TRANS));
        await_released(&rig);
    }

    let mut client = rig.connect();
    begin_on_replica(&rig, &mut client, openings[0]);
    assert!(!client.run("COMMIT").status().contains(Status::SERVER_STATUS_IN_TRANS));
    await_released(&rig);
    begin_on_replica(&rig, &mut client, openings[0]);
    drop(client);
    await_released(&rig);
    assert_eq!(rig.tag("listed").open_holds, 0);
}

#[test]
fn a_transaction_that_one_snapshot_on_a_replica_cannot_serve_stays_on_the_primary() {
    let servers = Servers::shared();
    let rig = servers.rig("DO 0");
    let mut client = rig.connect();
    client.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED");
    client.run("START TRANSACTION READ ONLY");
    assert_eq!(rig.route_of(&mut client, |client| drop(value(client))), [ReadRoute::Transaction]);

    let assigning = format!("{LISTED} SELECT @n := COUNT(*) FROM t");
    begin_on_replica(&rig, &mut client, &["START TRANSACTION READ ONLY"]);
    assert!(client.error(&assigning).to_string().contains("run the transaction again"));
    client.run("ROLLBACK");
    client.run("START TRANSACTION READ ONLY");
    assert_eq!(rig.route_of(&mut client, |client| drop(value(client))), [ReadRoute::Transaction]);
    assert_eq!(client.value(&assigning), "2");
}

#[test]
fn by_default_a_read_only_transaction_stays_on_the_primary_and_may_run_anything() {
    let servers = Servers::shared();
    let rig = servers.rig("DO 0");
    let mut client = rig.connect();
    let report = |client: &mut Client| drop(client.run("/* conn_tag:report_daily */ SELECT v FROM t"));
    rig.await_route(&mut client, Replica, report);
    client.run("START TRANSACTION READ ONLY");
    assert_eq!(rig.route_of(&mut client, report), [ReadRoute::Transaction]);
    client.run("SELECT v, CURRENT_USER() FROM t");
    client.run("WITH a(x) AS (SELECT 1), b(y) AS (SELECT v FROM t) SELECT y FROM b");
    client.run("SET @n = (SELECT COUNT(*) FROM t)");
    assert_eq!(client.value("SELECT @n"), "2");
}

#[test]
fn a_snapshot_goes_on_when_the_monitor_is_refused() {
    let servers = Servers::shared();
    let account = servers.account("DO 0");
    let mut config = servers.config(2, &account, 4, READS);
    let rig = start(config.clone(), &account);
    let mut client = rig.connect();
    let first = begin_on_replica(&rig, &mut client, &["START TRANSACTION READ ONLY"]);
    config.monitor.as_mut().unwrap().password = Password::Given("wrong".into());
    rig.proxy.reload(config).unwrap();
    rig.await_state(0, ServerState::MonitorFailed);
    account.connect().run("UPDATE t SET v = v + 1");
    assert_eq!(value(&mut client), first);
}
