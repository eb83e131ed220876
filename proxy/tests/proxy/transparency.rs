//! Each case runs directly and through the proxy, and every packet must be the same.

use holdup_wire::{Capabilities, Command, MAX_PAYLOAD_BYTES, Part, code, query_payload};

use crate::client::{CLASSIC, Execution, MODERN, Target};
use crate::replay::{compare, compare_with};
use crate::rig::{Rig, shell_text};

#[test]
fn text_results() {
    compare(|run| {
        run.queries(&[
            "SELECT * FROM t",
            "SELECT * FROM t WHERE id > 9",
            "SELECT NULL, ''",
            "SELECT '', REPEAT('x', 300), REPEAT('y', 70000)",
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 900) SELECT i, REPEAT('z', i) FROM n",
            "SELECT id, (SELECT v FROM t u WHERE u.id <= t.id) FROM t",
            "UPDATE t SET v = v + 1",
            "",
            "-- only a comment",
        ]);
    });
}

#[test]
fn several_results() {
    compare(|run| {
        run.queries(&[
            "CALL two_results(7)",
            "CALL reads_a_cursor()",
            "SELECT 1; UPDATE t SET v = 0; SELECT 2",
            "BEGIN; DELETE FROM t; SELECT nothing; COMMIT",
            "SELECT COUNT(*) FROM t",
            "ROLLBACK",
        ]);
    });
}

#[test]
fn an_error_leaves_its_warnings_and_counts() {
    compare(|run| {
        for failing in
            ["INSERT INTO t (id) VALUES (1)", "CALL begins_then_fails()", "SELEC 1", "CREATE TABLE t (a INT)"]
        {
            run.queries(&["SET autocommit = 0", "SELECT id FROM t", failing, "SHOW WARNINGS", "SHOW COUNT(*) ERRORS"]);
            run.queries(&["SELECT id FROM t", failing, "SELECT ROW_COUNT(), FOUND_ROWS()", "ROLLBACK"]);
        }
    });
}

#[test]
fn what_a_failed_statement_changed_is_still_reported() {
    compare(|run| {
        run.queries(&["CREATE PROCEDURE p() BEGIN SET time_zone = '+02:00'; SELECT nothing; END"]);
        run.queries(&["CALL p()", "DO 1", "SET time_zone = '+01:00'", "CALL p()", "DO 1"]);
    });
}

#[test]
fn prepared_statements() {
    compare(|run| {
        let select = run.prepare("SELECT id, v, b FROM t WHERE v > ?");
        let update = run.prepare("UPDATE t SET v = ? WHERE id = ?");
        let call = run.prepare("CALL two_results(?)");
        let bare = run.prepare("DO 1");
        run.prepare("SELECT nothing");
        run.command(&select.execute(Execution::Plain, &[Some(b"10")]));
        run.command(&update.execute(Execution::Plain, &[Some(b"5"), Some(b"3")]));
        run.command(&select.execute(Execution::WithoutTypes, &[Some(b"0")]));
        run.command(&call.execute(Execution::Plain, &[Some(b"4")]));
        run.command(&bare.execute(Execution::Plain, &[]));
        run.queries(&["ALTER TABLE t MODIFY v BIGINT"]);
        run.command(&select.execute(Execution::WithoutTypes, &[Some(b"0")]));
        run.command(&select.command(code::RESET_STATEMENT, &[]));
        run.command(&select.command(code::CLOSE_STATEMENT, &[]));
        assert_eq!(run.client.command(&select.execute(Execution::Plain, &[Some(b"0")])).error().unwrap().code, 1243);
    });
}

#[test]
fn cursors() {
    compare(|run| {
        let (first, second) = (run.prepare("SELECT v FROM t ORDER BY id"), run.prepare("SELECT v FROM t ORDER BY id"));
        run.command(&first.execute(Execution::Cursor, &[]));
        run.command(&second.execute(Execution::Cursor, &[]));
        for statement in [first, second, first, second] {
            run.command(&statement.command(code::FETCH, &2u32.to_le_bytes()));
            run.queries(&["SELECT 1"]);
        }
        assert!(run.client.command(&first.command(code::FETCH, &2u32.to_le_bytes())).error().is_some());
        let no_rows = run.prepare("UPDATE t SET v = 1");
        run.command(&no_rows.execute(Execution::Cursor, &[]));
    });
}

#[test]
fn long_data() {
    compare(|run| {
        let update = run.prepare("UPDATE t SET b = ? WHERE id = ?");
        for chunk in [&b"\xff\x00'"[..], &[0xFE; 100_000]] {
            run.command(&update.command(code::LONG_DATA, &[&[0, 0], chunk].concat()));
        }
        run.command(&update.execute(Execution::Plain, &[None, Some(b"1")]));
        run.command(&update.command(code::LONG_DATA, b"\0\0dropped by the reset"));
        run.command(&update.command(code::RESET_STATEMENT, &[]));
        run.command(&update.execute(Execution::Plain, &[Some(b"short"), Some(b"2")]));
        run.queries(&["SELECT LENGTH(b), SHA2(b, 256) FROM t"]);
    });
}

#[test]
fn load_data_local() {
    compare(|run| {
        for file in [vec![&b"3\n17\n"[..]; 600], vec![]] {
            run.client.send_query("LOAD DATA LOCAL INFILE 'f' INTO TABLE t (v); SELECT COUNT(*), SUM(v) FROM t");
            let answer = run.client.receive_with(Command::Query, &file).unwrap();
            run.saw("load data", answer);
        }
        run.queries(&["SELECT LAST_INSERT_ID()"]);
    });
}

#[test]
fn messages_around_16_mb() {
    compare(|run| {
        // The row's own length takes 4 bytes below the mark and 9 above it.
        run.queries(&[&format!("SELECT REPEAT('x', {}) AS a UNION ALL SELECT 'next'", MAX_PAYLOAD_BYTES - 4)]);
        run.queries(&[&format!("SELECT REPEAT(X'FF', {}) AS a", MAX_PAYLOAD_BYTES + 2)]);
        let frame = query_payload(b"SELECT LENGTH('') AS n", run.client.capabilities).len();
        run.queries(&[&format!("SELECT LENGTH('{}') AS n", "y".repeat(MAX_PAYLOAD_BYTES - frame))]);
        let length = run.prepare("SELECT LENGTH(?)");
        run.command(&length.execute(Execution::Plain, &[Some(b"")]));
        let frame = length.execute(Execution::WithoutTypes, &[Some(b"")]).len();
        for size in [MAX_PAYLOAD_BYTES - 1, MAX_PAYLOAD_BYTES + 1] {
            run.command(&length.execute(Execution::WithoutTypes, &[Some(&vec![b'z'; size - frame])]));
        }
    });
}

#[test]
fn pipelined_commands() {
    compare(|run| {
        let select = run.prepare("SELECT ?");
        let query = |sql: &str| query_payload(sql.as_bytes(), run.client.capabilities);
        let round = [
            query("BEGIN"),
            query("INSERT INTO t (id) VALUES (1)"),
            select.execute(Execution::Plain, &[Some(b"a")]),
            query("SELECT nothing"),
            query("SHOW WARNINGS"),
            vec![code::PING],
            query("ROLLBACK"),
        ];
        let mut commands: Vec<_> = round.iter().cycle().take(40 * round.len()).cloned().collect();
        commands.extend([query("CALL begins_then_fails()"), select.command(code::CLOSE_STATEMENT, &[])]);
        for answer in run.client.pipeline(&commands) {
            run.saw("pipelined", answer);
        }
        run.queries(&["ROLLBACK"]);
    });
}

#[test]
fn other_commands() {
    compare(|run| {
        run.command(&[code::PING]);
        run.command(b"\x04t\0");
        assert_eq!(run.client.command(&[code::STATISTICS]).0[0].0, Part::Text);
        run.command(&[code::SET_OPTION, 1, 0]);
        run.queries(&["SELECT 1; SELECT 2", "BEGIN; COMMIT", "DO 1"]);
        run.command(&[code::SET_OPTION, 0, 0]);
        run.queries(&["SELECT 1; SELECT 2"]);
        run.command(b"\x02nowhere");
        run.command(b"\x02information_schema");
        run.queries(&["SELECT DATABASE()"]);
        run.command(&[0x7F]);
        run.command(&[]);
    });
}

#[test]
fn reset_and_change_user_start_afresh() {
    const DIRTY: [&str; 5] = [
        "SET @x = 1, time_zone = '+03:00'",
        "SET NAMES latin1",
        "CREATE TEMPORARY TABLE s (a INT)",
        "BEGIN",
        "DELETE FROM t",
    ];
    const PROBE: [&str; 3] =
        ["SELECT @x, @@time_zone, @@collation_connection, DATABASE()", "SELECT * FROM s", "SELECT COUNT(*) FROM t"];
    compare(|run| {
        run.queries(&DIRTY);
        run.command(&[code::RESET]);
        run.queries(&PROBE);
        run.queries(&DIRTY);
        run.client.change_user(&Target { collation: 8, ..run.target.clone() }).unwrap();
        run.queries(&PROBE);
    });
}

#[test]
fn results_without_metadata() {
    let rig = Rig::session("");
    for capabilities in [CLASSIC, MODERN] {
        compare_with(&rig, capabilities | Capabilities::CLIENT_OPTIONAL_RESULTSET_METADATA, &|run| {
            run.queries(&["SELECT 1", "SET resultset_metadata = NONE", "BEGIN", "SELECT * FROM t", "SELECT nothing"]);
            let select = run.prepare("SELECT v FROM t WHERE id = ?");
            run.command(&select.execute(Execution::Plain, &[Some(b"1")]));
        });
    }
}

#[test]
fn a_client_that_has_stopped_sending_still_gets_its_answer() {
    for rig in Rig::in_each_mode("") {
        let mut client = rig.connect();
        client.send_query("SELECT SLEEP(0.1) + 7");
        client.stop_sending();
        assert_eq!(client.receive().unwrap().column(), ["7"]);
        client.expect_close();
    }
}

#[test]
fn the_shell_works_with_query_attributes_and_without_the_compression_that_it_asks_for() {
    for rig in Rig::in_each_mode("") {
        let script = "query_attributes a \"it's\" b 2\nSELECT 5 /* conn_tag:shell */";
        let options = ["--named-commands", "--compression-algorithms=zlib,zstd,uncompressed"];
        assert_eq!(shell_text(&rig.proxied(), &options, script).unwrap(), "5");
        assert_eq!(rig.settled("shell", 1).reads, 1);
    }
}
