//! Programs that a least-privilege account can run but not read do what they would on a direct connection.

use std::time::Instant;

use holdup_throwaway_servers::Mysql;

use super::pins;
use super::unseen::{for_plain_account, is_mariadb, newcomer, plain_account, status};
use crate::client::{Client, Execution, Target};
use crate::rig::{Rig, eventually, new_schema, unique};

/// None of these shows in the server's tracking.
const COUNTING: &str = "CREATE TABLE t (k INT PRIMARY KEY, n INT); CREATE TABLE plain (k INT PRIMARY KEY, n TEXT);
    CREATE TRIGGER counts BEFORE UPDATE ON t FOR EACH ROW SET NEW.n = (@n := IFNULL(@n, 0) + 1);
    INSERT INTO t VALUES (1, 0)";

fn play(client: &mut Client, steps: &[&str]) {
    for step in steps {
        if let Some(sql) = step.strip_prefix("!prepared ") {
            let (statement, _) = client.prepare(sql);
            assert!(client.command(&statement.execute(Execution::Plain, &[Some(b"1")])).error().is_none(), "{sql}");
        } else {
            client.run(step);
        }
    }
}

#[test]
fn a_hidden_trigger_passes_its_variable_to_its_later_runs() {
    let account = plain_account(&new_schema(Mysql::shared().unwrap()), COUNTING);
    let cases: [&[&str]; 6] = [
        &["UPDATE t SET n = 0"],
        &["UPDATE t SET n = 0 WHERE k = 2", "INSERT IGNORE INTO t VALUES (1, 0)", "UPDATE t SET n = 0"],
        &["BEGIN", "UPDATE t SET n = 0", "DELETE FROM plain", "COMMIT"],
        &["DELETE FROM plain; UPDATE t SET n = 0; DO 1"],
        &["INSERT INTO t VALUES (1, 0) ON DUPLICATE KEY UPDATE n = 0"],
        &["!prepared UPDATE t SET n = 0 WHERE k = ?"],
    ];
    for steps in cases {
        let rig = Rig::pool_for(&[&account], 3, "");
        for target in [account.clone(), rig.proxied()] {
            let mut clients = [target.connect(), target.connect()];
            for run in ["1", "2", "3"] {
                for client in &mut clients {
                    play(client, steps);
                    assert_eq!(client.value("SELECT n FROM t"), run, "{steps:?}");
                }
            }
        }
    }
}

#[test]
fn a_hidden_trigger_keeps_its_lock_while_its_client_stays() {
    let lock = unique("lock");
    let rig = for_plain_account(&format!(
        "CREATE TABLE t (a INT); CREATE TRIGGER locks BEFORE INSERT ON t FOR EACH ROW SET NEW.a = GET_LOCK('{lock}', 0)"
    ));
    let rig = Rig::pool_for(&[&rig.direct], 3, "");
    let mut clients = [rig.connect(), rig.connect()];
    for index in [0, 1, 0] {
        clients[index].run("INSERT INTO t VALUES (0)");
    }
    assert_eq!(rig.direct.connect().run("SELECT a FROM t").column(), ["1", "0", "1"]);
}

#[test]
fn writes_that_fire_no_trigger_share_one_connection_and_leave_no_profile() {
    // Other tests' triggers would make the proxy replace the connection.
    let server = Mysql::builder().start().unwrap();
    let rig = Rig::pool_for(&[&plain_account(&new_schema(&server), COUNTING)], 1, "");
    let long = format!("/* {} */ REPLACE plain VALUES (4, LENGTH('{}'))", "é".repeat(600), "x".repeat(1_200_000));
    let steps = [
        "  INSERT INTO plain VALUES (1, '😀 größe');",
        "!prepared UPDATE plain SET n = 'a' WHERE k = ?",
        "SET NAMES latin1",
        "BEGIN",
        "INSERT IGNORE INTO plain VALUES (1, 'é'), (2, ROW_COUNT())",
        "INSERT INTO plain VALUES (2, '') ON DUPLICATE KEY UPDATE n = 'b'",
        "COMMIT",
        "SELECT @unset",
        "UPDATE plain AS a JOIN plain AS b USING (k) SET a.n = 'b'; SELECT 1; DELETE FROM plain",
        &long,
    ];
    let mut clients = [rig.connect(), rig.connect()];
    for client in &mut clients {
        play(client, &steps);
        assert_eq!(client.error("DO 1; INSERT INTO plain VALUES (4, ''); DO 2").code, 1062);
        assert!(client.run("SHOW PROFILES").column().is_empty());
        assert_eq!(client.value("SELECT CONCAT(@@profiling + 0, ' ', @@profiling_history_size)"), "0 15");
    }
    assert_eq!((pins(&rig), rig.pool().opened), (0, 1));
}

#[test]
fn a_table_without_triggers_is_profiled_once() {
    // Other tests' definitions would make the proxy look again.
    let server = Mysql::builder().start().unwrap();
    let rig = Rig::pool_for(&[&plain_account(&new_schema(&server), "CREATE TABLE t (a INT)")], 1, "");
    let mut clients = [rig.connect(), rig.connect()];
    (0..100).for_each(|index| drop(clients[index % 2].run("INSERT INTO t VALUES (1)")));
    let profiles = status(&mut clients[0], "GLOBAL", "Com_show_profiles");
    // Once for each reading of the catalogue, which is repeated at the start and then once a minute.
    let expected = if is_mariadb(&rig) { 0..=0 } else { 1..=10 };
    assert!(expected.contains(&profiles), "{profiles}");
}

#[test]
fn a_routine_that_cannot_be_read_gets_its_callers_counts_where_they_can_be_restored() {
    let rig = for_plain_account(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, a INT);
         CREATE PROCEDURE counted() SELECT CONCAT(ROW_COUNT(), ' ', FOUND_ROWS())",
    );
    rig.admin().connect().run(format!(
        "GRANT EXECUTE ON {}.* TO {}",
        rig.direct.schema.as_ref().unwrap(),
        rig.direct.user
    ));
    let (finds, inserts) = ("SELECT 1 UNION SELECT 2", "INSERT INTO t (a) VALUES (1), (2), (3)");
    let cases: [(&[&str], &str); 6] = [
        (&[finds], "-1 2"),
        (&[finds, "INSERT INTO t (a) VALUES (1)"], "1 2"),
        (&[finds, "DELETE FROM t WHERE a = 9"], "0 2"),
        (&[finds, "BEGIN", inserts], "3 2"),
        (&[inserts, finds, "BEGIN", "DELETE FROM t WHERE a > 1 LIMIT 2"], "2 2"),
        (&["CALL counted()", inserts], "3 1"),
    ];
    for (steps, expected) in cases {
        for mut client in [rig.direct.connect(), newcomer(&rig)] {
            for step in steps {
                client.run(step);
                rig.connect().run("SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4");
            }
            assert_eq!(client.value("CALL counted()"), expected, "{steps:?}");
        }
    }
}

#[test]
fn a_routine_that_cannot_be_read_runs_after_an_autocommit_write() {
    let rig = for_plain_account(
        "CREATE TABLE t (a INT); CREATE PROCEDURE counted() SELECT CONCAT(COUNT(*) > 0, ' ', ROW_COUNT()) FROM t",
    );
    let (schema, user) = (rig.direct.schema.as_ref().unwrap(), &rig.direct.user);
    rig.admin().connect().run(format!("GRANT EXECUTE ON {schema}.* TO {user}"));
    for write in ["INSERT INTO t VALUES (1), (2)", "UPDATE t SET a = a + 1"] {
        let mut client = newcomer(&rig);
        client.run(write);
        rig.connect().run("INSERT INTO t VALUES (1), (2), (3), (4), (5)");
        assert_eq!(client.value("CALL counted()"), "1 -1", "{write}");
    }
}

#[test]
fn what_a_new_hidden_trigger_has_left_is_gone_once_the_proxy_has_seen_its_creation() {
    let server = Mysql::builder().start().unwrap();
    let admin = new_schema(&server);
    let rig = Rig::pool_for(&[&plain_account(&admin, "CREATE TABLE t (a INT)")], 2, "");
    let (mut writer, mut other) = (rig.connect(), rig.connect());
    // The catalogue is read again after its first two checks, and forgets the table each time.
    let checks = |admin: &Target| status(&mut admin.connect(), "GLOBAL", "Com_show_grants");
    eventually("the catalogue has been read twice", || {
        writer.run("INSERT INTO t VALUES (1)");
        checks(&admin) >= 2
    });
    writer.run("INSERT INTO t VALUES (1)");
    admin.connect().run("CREATE TRIGGER notes BEFORE INSERT ON t FOR EACH ROW SET NEW.a = (@last := NEW.a)");
    writer.run("INSERT INTO t VALUES (7)");
    eventually("no other client has the variable", || other.value("SELECT @last") == "NULL");
}

#[test]
fn a_trusted_procedure_is_followed_by_no_check_and_no_reset_unless_triggers_are_in_doubt() {
    let server = Mysql::builder().start().unwrap();
    let admin = new_schema(&server);
    let account = plain_account(&admin, "CREATE TABLE t (a INT); CREATE PROCEDURE clear() DELETE FROM t");
    admin.connect().run(format!("GRANT EXECUTE ON {}.* TO {}", admin.schema.as_ref().unwrap(), account.user));
    let trusted = "pool.trusted_programs = ['clear']";
    let with_triggers = format!("{trusted}\npool.trust_unseen_triggers = true");
    // Each hold reads the last insert id, and first restores the counts if the body cannot be read.
    for (target, toml, queries) in [(&account, &*with_triggers, 3 * 200), (&admin, trusted, 2 * 200)] {
        let rig = Rig::pool_for(&[target], 1, toml);
        let mut clients = [rig.connect(), rig.connect()];
        let before = status(&mut clients[0], "SESSION", "Questions");
        let started = Instant::now();
        (0..200).for_each(|index| drop(clients[index % 2].run("CALL clear()")));
        let asked = status(&mut clients[0], "SESSION", "Questions").checked_sub(before);
        // The catalogue is checked once a second. A reset restarts the count.
        let allowed = queries..queries + 50 + 30 * started.elapsed().as_secs();
        assert!(asked.is_some_and(|asked| allowed.contains(&asked)), "{toml}: {asked:?}");
        assert_eq!(pins(&rig), 0);
    }
}
