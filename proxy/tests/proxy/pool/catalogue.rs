//! The catalogue of stored programs follows definitions, and holds up nobody while it does.

use holdup_throwaway_servers::Mysql;

use super::pins;
use crate::rig::{Rig, eventually, new_account, new_schema, pool_config};

/// Whether a new client's statement pins.
fn is_pinned(rig: &Rig, sql: &str) -> bool {
    let before = pins(rig);
    rig.connect().run(sql);
    rig.await_lent(0);
    pins(rig) > before
}

/// Each changes whether its statement pins.
const STEPS: [(&str, &str, bool); 8] = [
    ("CREATE FUNCTION Counts() RETURNS INT RETURN @x := 5", "SELECT counts()", true),
    ("CREATE VIEW `Größe` AS SELECT Counts() AS a", "SELECT * FROM `Größe`", true),
    ("ALTER VIEW `Größe` AS SELECT 1 AS a", "SELECT * FROM `Größe`", false),
    ("CREATE VIEW Seen AS SELECT Counts() AS a", "SELECT * FROM Seen", true),
    ("CREATE TRIGGER watches BEFORE INSERT ON t FOR EACH ROW SELECT 5 INTO @x", "INSERT INTO t VALUES (1)", true),
    ("RENAME TABLE t TO Moved", "INSERT INTO Moved VALUES (1)", true),
    ("RENAME TABLE Seen TO renamed", "SELECT * FROM renamed", true),
    ("DROP FUNCTION Counts; CREATE FUNCTION Counts() RETURNS INT RETURN 5", "SELECT * FROM renamed", false),
];

#[test]
fn a_definition_through_the_proxy_counts_at_once_for_every_account() {
    // An account that may have only one connection has none to spare for the background.
    for limit in ["WITH MAX_USER_CONNECTIONS 0", "WITH MAX_USER_CONNECTIONS 1"] {
        let admin = new_schema(Mysql::shared().unwrap());
        let (account, migrator) = (new_account(&admin, "", ""), new_account(&admin, "", ""));
        let rig = Rig::pool_for(&[&account, &migrator], 6, "");
        let mut migration = rig.via(&migrator).connect();
        migration.run("CREATE TABLE t (a INT)");
        // The last step's function would pin all the same, as only its definer may read it.
        let steps = &STEPS[..STEPS.len() - 1];
        let mut clients: Vec<_> = steps.iter().map(|_| rig.connect()).collect();
        clients[0].run("DO 1");
        admin.connect().run(format!("ALTER USER {} {limit}", account.user));
        for (&(definition, sql, expected), mut client) in steps.iter().zip(clients) {
            migration.run(definition);
            rig.await_lent(0);
            let before = pins(&rig);
            client.run(sql);
            drop(client);
            rig.await_lent(0);
            assert_eq!(pins(&rig) > before, expected, "{definition} {limit}");
        }
    }
}

#[test]
fn a_definition_past_the_proxy_is_found_while_the_account_is_in_use() {
    let rig = Rig::pooled(2, "");
    let mut direct = rig.direct.connect();
    direct.run("CREATE TABLE t (a INT)");
    assert!(!is_pinned(&rig, "DO 1"));
    for (definition, sql, expected) in STEPS {
        direct.run(definition);
        eventually(definition, || is_pinned(&rig, sql) == expected);
    }
}

#[test]
fn only_the_bodies_that_changed_are_read_again() {
    let server = Mysql::builder().arg("--log-output=TABLE").start().unwrap();
    let admin = new_schema(&server);
    let (rig, mut direct) = (Rig::pool_for(&[&new_account(&admin, "", "")], 2, ""), admin.connect());
    direct.run("CREATE FUNCTION kept() RETURNS INT RETURN 1; CREATE VIEW v AS SELECT 1");
    let mut client = rig.connect();
    client.run("DO 1");
    direct.run("SET GLOBAL general_log = 1; CREATE FUNCTION added() RETURNS INT RETURN 2");
    let bodies_read = "FROM mysql.general_log WHERE argument LIKE 'SELECT%256), %_definition FROM%' \
                       AND thread_id <> CONNECTION_ID()";
    eventually("the new body is read", || {
        client.run("DO 1");
        direct.value(format!("SELECT COUNT(*) {bodies_read}")) != "0"
    });
    let queries = direct.run(format!("SELECT argument {bodies_read}")).column();
    assert!(matches!(&queries[..], [only] if only.ends_with("IN (_utf8mb3 x'6164646564')")), "{queries:?}");
}

#[test]
fn a_reload_changes_at_once_which_programs_are_trusted() {
    let rig = Rig::pooled(2, "pool.trusted_programs = ['*']");
    rig.connect().run("CREATE FUNCTION counts() RETURNS INT RETURN @x := 5");
    for (trusted, expected) in [("'*'", false), ("", true), ("'Counts'", false), ("'other'", true)] {
        rig.proxy.reload(pool_config(&[&rig.direct], 2, &format!("pool.trusted_programs = [{trusted}]"))).unwrap();
        assert_eq!(is_pinned(&rig, "SELECT counts()"), expected, "{trusted}");
    }
}

#[test]
fn a_procedure_that_is_redefined_past_the_proxy_keeps_its_state_from_the_first_call() {
    let rig = Rig::pooled(2, "");
    let mut direct = rig.direct.connect();
    direct.run("CREATE TABLE t (n INT); CREATE PROCEDURE counts() DO 1; CREATE PROCEDURE outer_one() CALL counts()");
    let mut client = rig.connect();
    for sql in ["SET autocommit = 0", "CALL outer_one()", "COMMIT"] {
        client.run(sql);
    }
    rig.await_lent(0);
    client.run("DELETE FROM t");
    direct.run("DROP PROCEDURE counts; CREATE PROCEDURE counts() INSERT INTO t VALUES (@n := IFNULL(@n, 0) + 1)");
    for client in [&mut client, &mut direct] {
        for _ in 0..2 {
            client.run("CALL outer_one()");
            client.run("COMMIT");
            assert_eq!(rig.connect().value("SELECT @n"), "NULL");
        }
        assert_eq!(client.run("SELECT n FROM t").column(), ["1", "2"]);
        client.run("DELETE FROM t; COMMIT");
    }
}
