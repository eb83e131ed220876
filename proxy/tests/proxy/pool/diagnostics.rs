//! Conditions and counts read as they do directly: around batches, in prepared statements and in stored programs.

use crate::client::Execution;
use crate::replay::compare_pooled;
use crate::rig::Rig;

#[test]
fn conditions_around_batches() {
    compare_pooled(|run| {
        for batch in [
            "SHOW WARNINGS; SELECT 2",
            "SHOW ERRORS; SHOW WARNINGS LIMIT 1, 1; SHOW COUNT(*) WARNINGS; SELECT @@warning_count",
            "SHOW COUNT(*) ERRORS; SHOW WARNINGS",
            "DO 1; SHOW WARNINGS; SELECT @@warning_count",
            "SELECT 2 + 'z'; SHOW WARNINGS",
            "SELECT 2 + 'z'; SHOW COUNT(*) WARNINGS",
            "SELECT 2 + 'z'; SELECT 3",
            "SELECT id FROM t; SHOW WARNINGS",
            "SELECT 1 FROM DUAL",
            "SELECT EXTRACT(YEAR FROM '2020-01-01')",
            "SELECT @@warning_count FROM t",
            "SHOW GRANTS",
            "UNLOCK TABLES",
            "CALL two_results(1)",
        ] {
            run.queries(&["SELECT 1 + 'x', 1 + 'y'", batch, "SHOW WARNINGS", "SELECT id FROM t", batch]);
        }
        run.queries(&["SELECT nothing", "GET DIAGNOSTICS CONDITION 1 @n = MYSQL_ERRNO; SELECT @n + 0e0, ROW_COUNT()"]);
    });
}

#[test]
fn prepared_statements_read_conditions() {
    compare_pooled(|run| {
        // MySQL refuses to prepare these.
        for sql in ["SHOW WARNINGS", "SHOW ERRORS", "SHOW COUNT(*) WARNINGS"] {
            run.queries(&["INSERT IGNORE INTO t (id) VALUES (1), (2)"]);
            let statement = run.prepare(sql);
            if statement.is_prepared() {
                run.command(&statement.execute(Execution::Plain, &[]));
            }
            run.queries(&["SHOW WARNINGS"]);
        }
    });
}

#[test]
fn found_rows_after_other_statements_and_in_batches() {
    const READ: &str = "SELECT FOUND_ROWS() AS n";
    compare_pooled(|run| {
        for sql in [
            "SELECT id FROM t; UPDATE t SET v = 0 WHERE id = 1",
            "UPDATE t SET v = 1 WHERE id < 3; COMMIT",
            "SELECT id FROM t LIMIT 1, 1; SELECT id FROM t LIMIT 1",
            "SELECT id FROM t LIMIT 1; DELETE FROM t WHERE v IN (SELECT 7)",
            "SELECT id FROM t LIMIT 1; SELECT nothing",
            "SHOW WARNINGS; SET time_zone = '+01:00'",
            "UPDATE t SET v = 2 WHERE id = 1",
            "INSERT INTO noise SELECT id FROM t WHERE id = 0",
            "DO 1",
            "SHOW CREATE TABLE t",
            "SHOW TABLES",
            "CALL two_results(1)",
        ] {
            let before = "SELECT SQL_CALC_FOUND_ROWS 1 FROM t, t AS u, t AS w LIMIT 1";
            run.queries(&[before, sql, READ, before, &format!("{sql}; {READ}")]);
        }
        run.queries(&["CREATE PROCEDURE nothing() BEGIN END", "SELECT 1 FROM t, t AS u, t AS w"]);
        run.queries(&[&format!("CALL nothing(); {READ}")]);
    });
}

#[test]
fn a_count_that_the_proxy_cannot_know_is_refused() {
    let rig = Rig::pooled(1, "");
    rig.direct.connect().run(
        "CREATE TABLE t (a INT); CREATE PROCEDURE changed() SELECT ROW_COUNT();
         CREATE PROCEDURE branches(k INT) BEGIN IF k = 0 THEN DELETE FROM t; END IF; SELECT ROW_COUNT(); END;
         CREATE PROCEDURE declares() BEGIN DECLARE c CURSOR FOR SELECT 1; SELECT ROW_COUNT(); END;
         CREATE PROCEDURE wraps() CALL changed; CREATE PROCEDURE wraps_found() CALL found();
         CREATE PROCEDURE writes_first() BEGIN UPDATE t SET a = a + 1; CALL changed(); END;
         CREATE PROCEDURE found() SELECT FOUND_ROWS(); CREATE PROCEDURE pages() SELECT SQL_CALC_FOUND_ROWS a FROM t LIMIT 1",
    );
    let (mut writer, mut caller) = (rig.connect(), rig.connect());
    caller.run("SET time_zone = '+01:00'");
    writer.run("INSERT INTO t VALUES (1), (2), (3)");
    assert_eq!(caller.value("CALL changed()"), "0");
    for call in ["CALL changed()", "CALL branches(1)", "CALL declares()", "CALL wraps()"] {
        writer.run("UPDATE t SET a = a + 1");
        assert!(writer.error(call).to_string().contains("starts by reading ROW_COUNT()"), "{call}");
        writer.run("BEGIN");
        writer.run("UPDATE t SET a = a - 1");
        assert_eq!(writer.value(call), "3", "{call}");
        writer.run("COMMIT");
    }
    writer.run("UPDATE t SET a = a + 1");
    assert_eq!(writer.value("CALL writes_first()"), "3");

    caller.run("CALL pages()");
    writer.run("SELECT 1");
    assert_eq!(caller.value("CALL found()"), "3");
    caller.run("CALL pages()");
    assert_eq!(caller.value("CALL wraps_found()"), "3");
    caller.run("DELETE FROM t WHERE a IN (SELECT 2)");
    assert_eq!(caller.error("SELECT FOUND_ROWS()").code, 1235);
    assert_eq!(caller.error("CREATE TABLE named SELECT ROW_COUNT()").code, 1235);
    assert_eq!(super::pins(&rig), 0);
}
