//! Which queries are plain reads.

use holdup_wire::sql::NotPlain::{Locks, OtherStatement, ServerState, SessionState};
use holdup_wire::sql::{Dialect, Reading, called_routines};

fn reading(sql: &str) -> Reading {
    Reading::of(sql.as_bytes(), Dialect::default())
}

#[test]
fn what_applications_usually_send_is_plain() {
    for sql in [
        "SELECT `p`.* FROM `p` WHERE `p`.`id` IN (?, ?) AND (a = 'x@y for update') LIMIT 1 /* conn_tag:a */",
        "(SELECT COUNT(*), CAST(a AS DECIMAL(9, 2)) FROM t FORCE INDEX (i)) UNION ALL (SELECT 1, REPLACE(a, 'b', 'c'))",
        "WITH RECURSIVE n (i) AS (SELECT 1) SELECT ROW_NUMBER() OVER (ORDER BY i) FROM n JOIN t USING (i);",
        "SELECT /*!40001 SQL_NO_CACHE */ mysql, `into` FROM t; TABLE t",
    ] {
        assert_eq!(reading(sql), Reading { uses_snapshot: true, ..Reading::default() }, "{sql}");
    }
}

#[test]
fn what_only_looks_like_a_read_is_named() {
    for (sql, why) in [
        ("", OtherStatement),
        ("SHOW TABLES", OtherStatement),
        ("SELECT 1; DELETE FROM t", OtherStatement),
        ("WITH c AS (SELECT 1) UPDATE t SET a = 1", OtherStatement),
        ("/*!99999 SELECT */ DELETE FROM t", OtherStatement),
        ("SELECT * FROM (SELECT a FROM t FOR SHARE) s", Locks),
        ("select a from t for/**/update skip locked", Locks),
        ("SELECT a FROM t /*!50000 LOCK IN SHARE MODE */", Locks),
        ("SELECT `Is_Free_Lock` ('a')", Locks),
        ("SELECT @a", SessionState),
        ("SELECT a FROM t INTO OUTFILE 'f'", SessionState),
        ("SELECT LAST_INSERT_ID()", SessionState),
        ("SELECT PREVIOUS VALUE FOR s", SessionState),
        ("SELECT @@server_id", ServerState),
        ("SELECT 1 FROM `INFORMATION_SCHEMA` . tables", ServerState),
    ] {
        assert_eq!(reading(sql).not_plain, Some(why), "{sql}");
    }
}

#[test]
fn a_function_is_listed_unless_it_is_known_to_be_plain() {
    assert_eq!(
        reading("SELECT Bump(), shop.lower(a), LOWER(a), `f` (1), VERSION()").functions,
        ["bump", "lower", "f", "version"]
    );
}

#[test]
fn only_reads_without_locks_use_the_snapshot() {
    for sql in ["SELECT @a := COUNT(*) FROM t", "SET @a = (SELECT 1 FROM t)", "CALL p()", "ROLLBACK TO s; TABLE t"] {
        assert!(reading(sql).uses_snapshot, "{sql}");
    }
    for sql in ["SELECT 1 FROM DUAL", "SELECT 1 FROM t FOR SHARE", "DELETE FROM t", "COMMIT; SELECT 1 FROM t"] {
        assert!(!reading(sql).uses_snapshot, "{sql}");
    }
}

#[test]
fn a_bodys_calls_are_told_from_tables_types_and_strings() {
    let body =
        "BEGIN DECLARE a VARCHAR(9) DEFAULT ('x (y)'); INSERT INTO d.t (a) VALUES (LAST_INSERT_ID(), d.lower(a));
                IF (Next_Id()) THEN CALL d.`notes`; END IF; RETURN (1); END";
    assert_eq!(called_routines(body), ["lower", "next_id", "notes"]);
    assert_eq!(called_routines("BEGIN SET a = 'it's'; CALL notes('b'); END"), ["notes"]);
}
