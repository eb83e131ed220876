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
         CREATE TRIGGER doubles BEFORE INSERT ON plain FOR EACH ROW SET NEW.a = twice(NEW.a);
         CREATE TRIGGER watches BEFORE INSERT ON watched FOR EACH ROW SELECT 5 INTO @x",
    );
    let mut other = rig.connect();
    other.run("SELECT twice(1); INSERT INTO plain VALUES (1)");
    other.run("SELECT * FROM watched");
    other.run("CALL reads_only()");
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
