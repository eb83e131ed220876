//! State that cannot be carried: it keeps its connection, is counted, and reaches nobody else.

use holdup_proxy::stats::PinReason;
use holdup_wire::code;

use super::pins;
use crate::client::Execution;
use crate::replay::compare_pooled;
use crate::rig::{Rig, eventually, unique};

#[test]
fn pinned_state_reads_as_it_does_directly() {
    let lock = unique("lock");
    compare_pooled(|run| {
        for statements in [
            &["SET @x = 1", "SELECT @x"][..],
            &["SELECT v INTO @x FROM t LIMIT 1", "SELECT @x"],
            &[
                "SELECT 1 + 'x'",
                "GET DIAGNOSTICS CONDITION 1 @x = MYSQL_ERRNO, @y = MESSAGE_TEXT",
                "SELECT @x, CAST(@y AS CHAR(99))",
            ],
            &["CREATE TEMPORARY TABLE s SELECT 1 AS a", "ALTER TABLE s RENAME r", "DROP TABLE IF EXISTS s", "TABLE r"],
            &["PREPARE p FROM 'SELECT @x := 2'", "EXECUTE p", "DEALLOCATE PREPARE p", "SELECT @x"],
            &["HANDLER t OPEN", "HANDLER t READ FIRST", "HANDLER t READ NEXT", "HANDLER t CLOSE"],
            &["LOCK TABLES t READ", "DELETE FROM t", "UNLOCK TABLES", "DELETE FROM t WHERE id = 1"],
            &["SET timestamp = 1000", "SELECT NOW()"],
            &["SET insert_id = 70", "INSERT INTO t VALUES ()", "SELECT MAX(id) FROM t"],
            &["SET sql_auto_is_null = 1", "INSERT INTO t VALUES ()", "SELECT id FROM t WHERE id IS NULL"],
            &[&format!("DO GET_LOCK(CONCAT('{lock}'), 0)"), &format!("SELECT RELEASE_LOCK('{lock}')")],
            &[
                &format!("XA START '{lock}'"),
                "DELETE FROM t",
                &format!("XA END '{lock}'"),
                &format!("XA ROLLBACK '{lock}'"),
            ],
        ] {
            run.queries(statements);
            run.command(&[code::RESET]);
        }
    });
}

#[test]
fn a_pin_is_counted_and_ends_with_its_reason() {
    let (rig, lock) = (Rig::pooled(2, ""), unique("lock"));
    let mut client = rig.connect();
    client.run("CREATE TABLE t SELECT 1 AS a");
    let (get, release) = (format!("DO GET_LOCK('{lock}', 0)"), format!("DO RELEASE_LOCK('{lock}')"));
    for (reason, starts, continues, ends) in [
        (PinReason::NamedLock, format!("{get}; {get}"), &*release, &*release),
        (
            PinReason::TemporaryTable,
            "CREATE TEMPORARY TABLE s (a INT)".into(),
            "DROP TABLE IF EXISTS no",
            "DROP TABLE s",
        ),
        (PinReason::TableLock, "LOCK TABLES t WRITE".into(), "COMMIT", "UNLOCK TABLES"),
    ] {
        let tag = unique("pinning");
        client.run(format!("/* conn_tag:{tag} */ {starts}"));
        client.run(continues);
        client.run("DO 1");
        assert_eq!((rig.pool().pinned, rig.tag(&tag).open_holds), (1, 1), "{starts}");
        client.run(ends);
        assert_eq!(rig.settled(&tag, 1).pins, [(reason, 1)].into());
        rig.await_lent(0);
    }
    let (select, _) = client.prepare("SELECT a FROM t /* conn_tag:cursor */");
    client.command(&select.execute(Execution::Cursor, &[]));
    eventually("the cursor pins", || rig.tag("cursor").pins == [(PinReason::Cursor, 1)].into());
    client.command(&select.command(code::FETCH, &9u32.to_le_bytes()));
    rig.await_lent(0);
    assert_eq!(rig.metric("holdup_pins_total{conn_tag=\"cursor\",reason=\"cursor\"}"), 1.0);
}

#[test]
fn a_lock_pins_until_it_has_really_ended() {
    let (rig, lock) = (Rig::pooled(2, ""), unique("lock"));
    let (mut client, mut other) = (rig.connect(), rig.direct.connect());
    other.run("CREATE TABLE t SELECT 1 AS a; SET lock_wait_timeout = 0");
    let (scratch, computed) =
        ("CREATE TEMPORARY TABLE s (a INT); DROP TABLE s", format!("DO GET_LOCK(CONCAT('{lock}'), 0)"));
    let cases: [(&[&str], &str); 7] = [
        (
            &["LOCK TABLES t WRITE", "CREATE TEMPORARY TABLE s SELECT a FROM t", "DROP TEMPORARY TABLE s"],
            "UNLOCK TABLES",
        ),
        (&["LOCK TABLES t READ", scratch, "COMMIT", "/*!99999 UNLOCK TABLES */"], "BEGIN; COMMIT"),
        (&[&format!("LOCK TABLES t WRITE; {scratch}; SELECT nothing; UNLOCK TABLES")], "UNLOCK TABLES; SELECT nothing"),
        (&["SET autocommit = 0", "LOCK TABLES t WRITE", scratch, "ROLLBACK"], "UNLOCK TABLES; SET autocommit = 1"),
        (&[&computed, "DO IF(RAND() > 1, RELEASE_ALL_LOCKS(), 0)"], "DO RELEASE_ALL_LOCKS()"),
        (
            &[
                &format!("DO GET_LOCK('\\{lock}', 0)"),
                "SET sql_mode = 'NO_BACKSLASH_ESCAPES'",
                "DO RELEASE_LOCK('other')",
            ],
            "DO RELEASE_ALL_LOCKS()",
        ),
        (
            &[&format!("DO GET_LOCK('{lock}', 0); LOCK TABLES t READ; {scratch}"), "DO RELEASE_ALL_LOCKS()"],
            "UNLOCK TABLES",
        ),
    ];
    for (statements, end) in cases {
        statements.iter().for_each(|sql| drop(client.query(sql)));
        client.run("DO 1");
        let mut is_free = || {
            other.value(format!("SELECT IS_FREE_LOCK('{lock}')")) == "1"
                && other.query("UPDATE t SET a = 2").error().is_none()
        };
        assert_eq!((rig.pool().pinned, is_free()), (1, false), "{statements:?}");
        client.query(end);
        rig.await_lent(0);
        assert!(is_free(), "{statements:?}");
    }
}

#[test]
fn an_xa_transaction_that_lost_a_deadlock_keeps_its_connection() {
    let (rig, xid) = (Rig::pooled(2, ""), unique("xid"));
    let (mut victim, mut winner) = (rig.connect(), rig.direct.connect());
    winner.run("CREATE TABLE t (id INT PRIMARY KEY); BEGIN; INSERT INTO t VALUES (1), (2), (3), (4), (5)");
    victim.run(format!("XA START '{xid}'; INSERT INTO t VALUES (9)"));
    victim.send_query("INSERT INTO t VALUES (1)");
    winner.run("INSERT INTO t VALUES (9); COMMIT");
    assert_eq!(victim.receive().unwrap().error().unwrap().code, 1213);
    rig.connect().run("INSERT INTO t VALUES (10)");
    assert!(victim.error("INSERT INTO t VALUES (11)").to_string().contains("XA"));
    victim.run(format!("XA ROLLBACK '{xid}'"));
    rig.await_lent(0);
}

#[test]
fn pins_never_take_the_last_connection() {
    let rig = Rig::pooled(2, "pool.wait_timeout = '200ms'");
    let (mut first, mut second) = (rig.connect(), rig.connect());
    first.run("/* conn_tag:pinned */ SET @x = 1");
    let refusal = second.error("SET @x = 2").to_string();
    assert!(refusal.contains("pins may take only 1 of `pool.size`") && refusal.contains("pinned (1)"), "{refusal}");
    second.run("BEGIN");
    assert_eq!(second.value("SELECT @x"), "NULL");
    assert!(second.error("SET @x = 2").to_string().contains("was not run"));
    second.run("COMMIT");
    drop(first);
    rig.await_lent(0);
    assert_eq!(second.value("SELECT @x"), "NULL");
    second.run("SET @x = 2");
}

#[test]
fn stored_programs_pin_only_if_they_hide_state() {
    let rig = Rig::pooled(2, "");
    rig.direct.connect().run(
        "CREATE TABLE plain (a INT); CREATE TABLE watched (a INT);
         CREATE FUNCTION twice(n INT) RETURNS INT RETURN 2 * n;
         CREATE FUNCTION counts() RETURNS INT RETURN @x := 5;
         CREATE VIEW counted AS SELECT counts() AS a;
         CREATE PROCEDURE gives(OUT n INT) SET n = 5;
         CREATE PROCEDURE reads_only() SELECT twice(2);
         CREATE PROCEDURE claims(n INT) BEGIN
             DECLARE changed INT; UPDATE plain SET a = 0 WHERE a = n; SET changed = ROW_COUNT();
             IF changed = 0 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not_found'; END IF; END;
         CREATE TRIGGER doubles BEFORE INSERT ON plain FOR EACH ROW SET NEW.a = twice(NEW.a);
         CREATE TRIGGER watches BEFORE INSERT ON watched FOR EACH ROW SELECT 5 INTO @x",
    );
    let mut other = rig.connect();
    other.run("SELECT twice(1); INSERT INTO plain VALUES (1)");
    other.run("SELECT * FROM watched");
    other.run("CALL reads_only()");
    other.run("BEGIN; INSERT INTO plain VALUES (2)");
    other.run("CALL claims(4)");
    assert_eq!(other.error("CALL claims(4)").code, 1644);
    other.run("COMMIT");
    assert_eq!(pins(&rig), 0);
    for hiding in ["SELECT counts()", "SELECT * FROM counted", "INSERT INTO watched VALUES (1)", "CALL gives(@x)"] {
        let (mut client, before) = (rig.connect(), pins(&rig));
        client.run(hiding);
        assert_eq!(other.value("SELECT @x"), "NULL", "{hiding}");
        assert_eq!((client.value("SELECT @x"), pins(&rig)), ("5".into(), before + 1), "{hiding}");
        drop(client);
        rig.await_lent(0);
    }
}

#[test]
fn a_role_does_not_outlive_its_client() {
    let (rig, role) = (Rig::pooled(2, ""), unique("role"));
    rig.admin().connect().run(format!("CREATE ROLE {role}; GRANT {role} TO {}", rig.direct.user));
    for sql in [format!("SET ROLE {role}"), format!("PREPARE p FROM 'SET ROLE {role}'; EXECUTE p")] {
        let mut client = rig.connect();
        if client.query(&sql).error().is_none() {
            assert!(client.value("SELECT CURRENT_ROLE()").contains(&role));
        }
        drop(client);
        rig.await_lent(0);
        let mut both = [super::holder(&rig, "a"), super::holder(&rig, "b")];
        both.iter_mut().for_each(|next| assert_eq!(next.value("SELECT IFNULL(CURRENT_ROLE(), 'NONE')"), "NONE"));
    }
}

#[test]
fn a_procedure_with_only_local_variables_pins_nobody() {
    let rig = Rig::pooled(2, "");
    let mut client = rig.connect();
    client
        .run("CREATE TABLE holds (id INT PRIMARY KEY, state TEXT); INSERT INTO holds VALUES (1, 'held'), (2, 'held')");
    client.run(
        "CREATE PROCEDURE claims(wanted INT) SQL SECURITY INVOKER BEGIN
             DECLARE was TEXT; DECLARE CONTINUE HANDLER FOR NOT FOUND SET was = 'not_found';
             SELECT state INTO was FROM holds WHERE id = wanted FOR UPDATE;
             UPDATE holds SET state = 'claimed' WHERE id = wanted AND state = 'held';
             IF ROW_COUNT() = 0 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = was; END IF;
         END",
    );
    for sql in ["BEGIN", "CALL claims(1)", "COMMIT"] {
        client.run(sql);
    }
    let (statement, _) = client.prepare("CALL claims(?)");
    assert_eq!(client.command(&statement.execute(Execution::Plain, &[Some(b"2")])).error(), None);
    assert_eq!(client.error("CALL claims(1)").message, b"claimed");
    assert_eq!(client.error("CALL claims(3)").message, b"not_found");
    rig.await_lent(0);
    assert_eq!(super::pins(&rig), 0);
}
