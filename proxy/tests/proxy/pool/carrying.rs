//! State that follows its client from one connection to the next: it reads as it would directly, and nothing pins.

use holdup_wire::code;

use super::pins;
use crate::client::Execution;
use crate::replay::{Run, compare_pooled};
use crate::rig::Rig;

fn is_carried(case: impl Fn(&mut Run)) {
    let rig = compare_pooled(case);
    assert_eq!(pins(&rig), 0, "{:?}", rig.proxy.stats().tags.iter().map(|tag| &tag.pins).collect::<Vec<_>>());
}

#[test]
fn what_drivers_set_when_they_connect() {
    const PROBE: &str = "SELECT @@sql_mode, @@wait_timeout, @@time_zone, @@collation_connection, @@autocommit, \
        @@character_set_results, /*!80000 @@transaction_isolation, @@transaction_read_only, */ \
        /*M! @@tx_isolation, @@tx_read_only, */ 'é' = 'E', FROM_UNIXTIME(0)";
    is_carried(|run| {
        for sql in [
            "SET NAMES utf8mb4, @@SESSION.sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), @@wait_timeout = 2147483",
            "SET NAMES 'utf8mb4' COLLATE 'utf8mb4_bin', time_zone = '+00:00'",
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY",
            "SET SESSION TRANSACTION READ WRITE",
            "/*M! SET STATEMENT group_concat_max_len = 77, sql_mode = 'ANSI' FOR */ DO 1",
            "SELECT /*+ SET_VAR(sql_mode = 'ANSI') */ 1",
            "SET character_set_results = NULL",
            "/*!40101 SET NAMES latin1 */",
            "SET CHARACTER SET utf8mb4",
            "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'",
            "SET time_zone = 'nowhere'",
            "SET sql_mode = DEFAULT, foreign_key_checks = DEFAULT",
            "SET sql_select_limit = 1, max_execution_time = 60000",
            "SET autocommit = 0",
        ] {
            run.queries(&[sql, PROBE, "SELECT id, @@foreign_key_checks FROM t", "COMMIT"]);
        }
    });
}

#[test]
fn a_setting_that_the_proxy_has_seen_before_has_the_same_effect() {
    is_carried(|run| {
        for _ in 0..3 {
            run.command(&[code::RESET]);
            run.queries(&[
                "SET sql_mode = CONCAT(@@sql_mode, ',PIPES_AS_CONCAT')",
                "SET NAMES latin1",
                "SELECT 'a' || 'b'",
            ]);
            run.queries(&["SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES')", "SELECT \"v\", @@sql_mode FROM t"]);
        }
    });
}

#[test]
fn the_last_insert_id() {
    is_carried(|run| {
        for sql in [
            "DO 0",
            "INSERT INTO t (v) VALUES (1), (2)",
            "INSERT INTO t (id) VALUES (500)",
            "INSERT INTO t (id) VALUES (1)",
            "INSERT IGNORE INTO t (id) VALUES (1)",
            "UPDATE t SET v = LAST_INSERT_ID(v + 1) WHERE id = 1",
            "DO LAST_INSERT_ID(0)",
            "INSERT INTO t (v) VALUES (LAST_INSERT_ID())",
            "BEGIN; INSERT INTO t (v) VALUES (3); ROLLBACK",
            "INSERT INTO t (id) VALUES (2) ON DUPLICATE KEY UPDATE id = LAST_INSERT_ID(id)",
            "SET last_insert_id = 77",
        ] {
            run.queries(&[sql, "SELECT LAST_INSERT_ID(), @@identity"]);
        }
        run.queries(&[
            "BEGIN",
            "INSERT INTO t (id) VALUES (900)",
            "SELECT LAST_INSERT_ID()",
            "INSERT INTO t VALUES ()",
        ]);
        run.queries(&["SELECT LAST_INSERT_ID()", "COMMIT", "SELECT LAST_INSERT_ID()", "SELECT id, v FROM t"]);
    });
}

#[test]
fn a_clients_settings_do_not_reach_the_proxys_own_statements() {
    const STORED: &str =
        "SELECT id, v, LAST_INSERT_ID(), @@time_zone, @@session_track_system_variables FROM t LIMIT 99";
    is_carried(|run| {
        for setting in [
            "SET sql_select_limit = 0",
            "SET collation_connection = utf16_general_ci",
            "SET character_set_results = utf16",
            "SET /*M! sql_mode = 'EMPTY_STRING_IS_NULL', */ session_track_system_variables = _utf8mb4 X'', NAMES latin1",
            "SET sql_safe_updates = 1, sql_big_selects = 0, sql_notes = 0, sql_buffer_result = 1, lc_messages = 'ja_JP'",
            "SET /*M! max_statement_time = 600, */ /*!80000 max_execution_time = 600000, */ big_tables = 1",
        ] {
            run.queries(&[
                setting,
                "INSERT INTO t (v) VALUES (1)",
                "INSERT INTO t (v) VALUES (LAST_INSERT_ID())",
                STORED,
            ]);
            run.command(&[code::RESET]);
        }
    });
}

#[test]
fn counts_and_conditions() {
    is_carried(|run| {
        for sql in
            ["SELECT 1 + 'x', 1 / 0", "UPDATE t SET v = v + 1", "SELECT nothing", "DROP TABLE IF EXISTS no", "DO 1"]
        {
            run.queries(&[sql, "SHOW WARNINGS", "SHOW ERRORS", "SHOW WARNINGS LIMIT 1, 1", "SHOW COUNT(*) WARNINGS"]);
            run.queries(&[
                sql,
                "SELECT ROW_COUNT(), @@warning_count, @@session.error_count AS errors",
                "SHOW WARNINGS",
            ]);
        }
        for sql in ["SELECT id FROM t", "SELECT SQL_CALC_FOUND_ROWS id FROM t LIMIT 1", "SELECT id FROM t LIMIT 1, 1"] {
            run.queries(&[sql, "SELECT FOUND_ROWS()", "SELECT found_rows( ) + 1"]);
        }
    });
}

#[test]
fn transactions_as_orms_run_them() {
    const LEVEL: &str = "SELECT trx_isolation_level FROM information_schema.innodb_trx WHERE 0";
    is_carried(|run| {
        run.queries(&["BEGIN", "COMMIT", "ROLLBACK", "START TRANSACTION READ ONLY", "DELETE FROM t", "ROLLBACK"]);
        run.queries(&["SET TRANSACTION READ ONLY", "BEGIN", "DELETE FROM t", "COMMIT", "DELETE FROM t WHERE id = 1"]);
        run.queries(&["SET TRANSACTION READ ONLY", "DELETE FROM t", "SELECT * FROM t", "DELETE FROM t WHERE id = 2"]);
        run.queries(&[
            "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN",
            LEVEL,
            "SET TRANSACTION READ ONLY",
            "COMMIT",
        ]);
        run.queries(&[
            "BEGIN",
            "SAVEPOINT a",
            "DELETE FROM t",
            "ROLLBACK TO a",
            "RELEASE SAVEPOINT a",
            "BEGIN",
            "COMMIT",
        ]);
        run.queries(&[
            "SET autocommit = 0",
            "SAVEPOINT b",
            "DELETE FROM t",
            "ROLLBACK TO b",
            "COMMIT",
            "ROLLBACK TO b",
        ]);
        run.queries(&["DELETE FROM t", "ROLLBACK AND CHAIN", "SELECT * FROM t", "ROLLBACK", "SET autocommit = 1"]);
        run.queries(&["SET completion_type = 'CHAIN'", "BEGIN", "COMMIT", "DELETE FROM t", "ROLLBACK AND NO CHAIN"]);
        run.queries(&["SELECT * FROM t"]);
    });
}

#[test]
fn a_clients_own_tracking_settings() {
    is_carried(|run| {
        run.queries(&[
            "SELECT @@session_track_system_variables, @@session_track_state_change",
            "SET time_zone = '+01:00'",
        ]);
        run.queries(&["SET session_track_system_variables = 'sql_mode', session_track_schema = OFF"]);
        run.queries(&["SET time_zone = '+02:00', sql_mode = ''", "USE information_schema", "SELECT @@time_zone"]);
        run.queries(&["SHOW VARIABLES LIKE 'session_track%'", "SET session_track_system_variables = ''"]);
        run.queries(&["SET time_zone = '+03:00'", "SELECT @@time_zone, DATABASE()"]);
    });
}

#[test]
fn a_prepared_statement_keeps_its_schema_its_syntax_and_its_own_types() {
    is_carried(|run| {
        run.queries(&["SET sql_mode = 'PIPES_AS_CONCAT'"]);
        let select = run.prepare("SELECT 'a' || ?, t.* FROM t WHERE id = 1");
        let counts = run.prepare("SELECT ROW_COUNT(), LAST_INSERT_ID()");
        run.queries(&["SET sql_mode = ''", "INSERT INTO t (v) VALUES (1), (2)"]);
        run.command(&counts.execute(Execution::Plain, &[]));
        run.queries(&["USE information_schema"]);
        run.command(&select.execute(Execution::Plain, &[Some(b"b")]));
        run.command(&select.execute(Execution::WithoutTypes, &[Some(b"c")]));
    });
}

#[test]
fn many_clients_and_statements_leave_few_on_the_server() {
    let rig = Rig::pooled(2, "");
    let mut clients: Vec<_> = (0..30).map(|_| rig.connect()).collect();
    let mut statements = Vec::new();
    for (number, client) in clients.iter_mut().enumerate() {
        statements.extend((0..25).map(|n| (number, n, client.prepare(&format!("SELECT 'c{number} s{n}'")).0)));
    }
    for (number, n, statement) in statements {
        let answer = clients[number].command(&statement.execute(Execution::Plain, &[]));
        assert!(answer.0.iter().any(|(_, row)| row.ends_with(format!("c{number} s{n}").as_bytes())), "{answer:?}");
    }
    let prepared = rig.admin().connect().value(format!(
        "SELECT COUNT(*) FROM performance_schema.prepared_statements_instances \
         JOIN performance_schema.threads ON thread_id = owner_thread_id WHERE processlist_user = '{}'",
        rig.direct.user
    ));
    assert!((1..=2 * 256).contains(&prepared.parse().unwrap()) && rig.pool().opened <= 2, "{prepared}");
}

#[test]
fn a_client_without_a_schema_never_gets_anothers() {
    let rig = Rig::pooled(1, "");
    let (mut with, mut without) = (rig.connect(), crate::client::Target { schema: None, ..rig.proxied() }.connect());
    for _ in 0..2 {
        assert_eq!(with.value("SELECT DATABASE()"), rig.direct.schema.clone().unwrap());
        assert_eq!(without.value("SELECT DATABASE()"), "NULL");
    }
}
