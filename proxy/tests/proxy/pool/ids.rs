//! A connection id that reaches data is the one that programs and the process list have, or the client gets an error.

use super::unseen::{for_plain_account, newcomer};
use crate::client::Execution;
use crate::rig::{Rig, eventually};

const DEAD: &str = "SELECT COUNT(*) FROM workers WHERE id NOT IN (SELECT id FROM information_schema.processlist)";

#[test]
fn a_stored_id_is_in_the_process_list_for_as_long_as_its_client() {
    let rig = Rig::pooled(2, "");
    let mut watcher = rig.direct.connect();
    watcher.run("CREATE TABLE workers (id BIGINT)");
    for registering in [
        "INSERT INTO workers VALUES (CONNECTION_ID())",
        "INSERT INTO workers SELECT id FROM information_schema.processlist WHERE id = CONNECTION_ID()",
    ] {
        for target in [rig.direct.clone(), rig.proxied()] {
            let mut worker = target.connect();
            worker.run(registering);
            assert_eq!(rig.connect().value(DEAD), "0");
            assert_eq!(worker.value("SELECT CONNECTION_ID()"), watcher.value("SELECT id FROM workers"));
            target.connect().run(format!("KILL {}", worker.id));
            eventually("the worker is gone", || watcher.value(DEAD) == "1");
            watcher.run("DELETE FROM workers");
        }
    }
}

#[test]
fn an_id_that_was_selected_and_stored_does_not_meet_the_backends() {
    let rig = Rig::pooled(2, "");
    rig.connect().run("CREATE TABLE workers (id BIGINT)");
    for is_prepared in [false, true] {
        let mut client = rig.connect();
        let id = client.value("SELECT CONNECTION_ID()");
        if is_prepared {
            let (statement, _) = client.prepare("INSERT INTO workers VALUES (?)");
            assert!(client.command(&statement.execute(Execution::Plain, &[Some(id.as_bytes())])).error().is_none());
        } else {
            client.run(format!("INSERT INTO workers VALUES ({id})"));
        }
        assert_eq!(client.value(format!("SELECT COUNT(*) FROM workers WHERE id = {id}")), "1");
        let refusal = client.error("DELETE FROM workers WHERE id = CONNECTION_ID()");
        assert!(refusal.to_string().contains("do not select it first"));
    }
    assert_eq!(super::pins(&rig), 0);
}

const AUDITED: &str = "CREATE TABLE t (a BIGINT); CREATE TABLE audit (id BIGINT);
    CREATE TRIGGER audits AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (CONNECTION_ID())";

#[test]
fn selecting_the_id_at_login_does_not_stop_a_hidden_trigger() {
    let rig = for_plain_account(AUDITED);
    for [before, after] in [["BEGIN", "COMMIT"], ["DO 1", "DO 1"]] {
        let mut client = newcomer(&rig);
        let id = client.value("SELECT CONNECTION_ID()");
        for sql in [before, "INSERT INTO t VALUES (1)", after, &format!("INSERT INTO t VALUES ({id}000)")] {
            client.run(sql);
        }
        assert_eq!(client.value("SELECT COUNT(*) FROM audit WHERE id = CONNECTION_ID()"), "2");
        assert_eq!(client.value("SELECT CONNECTION_ID()"), id);
        let lookup = format!("SELECT COUNT(*) FROM audit WHERE id = {id}");
        assert!(client.error(lookup).to_string().contains("for anything but KILL"));
    }
}

#[test]
fn the_greetings_id_is_not_compared_with_a_hidden_triggers() {
    let rig = for_plain_account(AUDITED);
    let mut client = rig.connect();
    client.run("INSERT INTO t VALUES (1)");
    assert_eq!(client.run("SELECT id FROM audit").column(), [client.value("SELECT CONNECTION_ID()")]);
    let lookup = format!("SELECT COUNT(*) FROM audit WHERE id = {}", client.id);
    assert!(client.error(lookup).to_string().contains("for anything but KILL"));
}
