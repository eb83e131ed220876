//! A connection id that reaches data is the one that programs and the process list have, or the client gets an error.

use super::unseen::{for_plain_account, is_mariadb, newcomer};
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
fn an_id_that_was_selected_cannot_be_stored() {
    let rig = Rig::pooled(2, "");
    let mut client = rig.connect();
    client.run("CREATE TABLE workers (id BIGINT)");
    let id = client.value("SELECT CONNECTION_ID()");
    let (statement, _) = client.prepare("INSERT INTO workers VALUES (?)");
    for answer in [
        client.query(format!("INSERT INTO workers VALUES ({id})")),
        client.query("INSERT INTO workers VALUES (CONNECTION_ID())"),
        client.command(&statement.execute(Execution::Plain, &[Some(id.as_bytes())])),
    ] {
        assert!(answer.error().unwrap().to_string().contains("do not select it first"));
    }
    assert_eq!(client.value("SELECT COUNT(*) FROM workers"), "0");
}

#[test]
fn the_greetings_id_is_not_compared_with_a_hidden_triggers() {
    let rig = for_plain_account(
        "CREATE TABLE t (a INT); CREATE TABLE audit (id BIGINT);
         CREATE TRIGGER audits AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (CONNECTION_ID())",
    );
    let mut told = rig.connect();
    told.run("SELECT CONNECTION_ID()");
    told.run("BEGIN");
    // On MySQL only the first write shows that there is a trigger.
    let written = told.query("INSERT INTO t VALUES (1)").error();
    assert_eq!(written.is_some(), is_mariadb(&rig));
    assert!(written.unwrap_or_else(|| told.error("COMMIT")).to_string().contains("add a [monitor]"));
    drop(told);

    let mut client = newcomer(&rig);
    client.run("INSERT INTO t VALUES (1)");
    assert_eq!(client.run("SELECT id FROM audit").column(), [client.value("SELECT CONNECTION_ID()")]);
    let lookup = format!("SELECT COUNT(*) FROM audit WHERE id = {}", client.id);
    assert!(client.error(lookup).to_string().contains("for anything but KILL"));
}
