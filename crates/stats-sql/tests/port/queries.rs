use std::process::Command;

use holdup_proxy::stats::Report;
use holdup_stats_sql::StatsPort;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row};

use crate::{figures, start};

async fn connect(port: &StatsPort) -> Conn {
    let opts = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(port.address().port()).prefer_socket(false);
    Conn::new(opts.user(Some("admin")).pass(Some("anything"))).await.unwrap()
}

/// Cells joined by commas, and rows by semicolons.
async fn text(connection: &mut Conn, sql: &str) -> Result<String, mysql_async::Error> {
    let cell = |value| mysql_async::from_value::<Option<String>>(value).unwrap_or("NULL".into());
    let line = |row: Row| row.unwrap().into_iter().map(cell).collect::<Vec<_>>().join(",");
    Ok(connection.query_map(sql, line).await?.join(";"))
}

#[tokio::test]
async fn selects_filter_sort_and_limit_as_mysql_does() {
    let port = start();
    let mut connection = connect(&port).await;
    for (sql, expected) in [
        ("SHOW TABLES", "conn_tags;findings;holds;statements;lock_waits"),
        ("show tables like 'H%'", "holds"),
        ("SELECT conn_tag, held_seconds, share FROM conn_tags LIMIT 1", "checkout,30,0.75"),
        ("SELECT CONN_TAG FROM stats.`conn_tags` ORDER BY `reads`, held_seconds", "it's é;checkout;cart_add"),
        ("SELECT conn_tag, reads AS r FROM conn_tags ORDER BY r DESC, 1 LIMIT 1, 1;", "checkout,5"),
        ("SELECT conn_tag FROM conn_tags ORDER BY idle_seconds / held_seconds LIMIT 5 OFFSET 2", "checkout"),
        ("SELECT conn_tag FROM conn_tags WHERE conn_tag = 'it''s é' OR reads > 100 AND NOT errors", "cart_add;it's é"),
        (r"SELECT conn_tag FROM conn_tags WHERE conn_tag LIKE 'c%\_a_d'", "cart_add"),
        ("SELECT conn_tag FROM conn_tags WHERE reads NOT IN (900, 1) AND connections BETWEEN 1 AND 3", "checkout"),
        ("SELECT conn_tag FROM conn_tags WHERE reads NOT IN (900, NULL)", ""),
        ("SELECT ROUND(123456, -5), ROUND(-1250, -2), ROUND(49, -2)", "100000,-1300,0"),
        ("SELECT ROUND(100 * share, 1), -reads, 1 / errors FROM conn_tags WHERE reads = '900'", "18.8,-900,NULL"),
        ("SELECT kind, statement, connections FROM findings WHERE user IS NULL", "idle_in_transaction,BEGIN,2.9"),
        ("/* conn_tag:x */ SELECT thread_id, client, ended_seconds_ago FROM holds", "81,10.0.0.7:4000,NULL"),
        ("SELECT `by`, seconds FROM lock_waits", "checkout,3"),
        ("SET NAMES utf8mb4", ""),
    ] {
        assert_eq!(text(&mut connection, sql).await.unwrap(), expected, "{sql}");
    }
}

#[tokio::test]
async fn what_is_not_supported_is_refused_and_never_ignored() {
    let port = start();
    let mut connection = connect(&port).await;
    let nested = format!("SELECT {}1{}", "(".repeat(200), ")".repeat(200));
    let (chained, long) = (format!("SELECT {}1", "- ".repeat(490)), format!("SELECT '{}'", "x".repeat(100_000)));
    for (sql, code, cause) in [
        ("SELECT nothing FROM holds WHERE FALSE", 1054, "nothing"),
        ("SELECT * FROM stats_mysql_query_digest", 1146, "conn_tags"),
        ("SELECT * FROM holds ORDER BY 99", 1054, "99"),
        ("SELECT FROM", 1064, ""),
        ("SELECT 1; SELECT 2", 1064, "one statement"),
        ("SELECT DISTINCT reads FROM conn_tags", 1235, "DISTINCT"),
        ("SELECT reads FROM conn_tags GROUP BY reads", 1235, "GROUP BY"),
        ("SELECT * FROM conn_tags, holds", 1235, "joins"),
        ("SELECT SUM(reads) FROM conn_tags", 1235, "SUM"),
        ("DELETE FROM holds", 1235, "this statement"),
        (&nested, 1235, "parentheses"),
        (&chained, 1064, "recursion"),
        (&long, 1235, "16384 bytes"),
    ] {
        match text(&mut connection, sql).await {
            Err(mysql_async::Error::Server(error)) if error.code == code && error.message.contains(cause) => {}
            other => panic!("{sql:.60}: {other:?}"),
        }
    }
    assert!(connection.prep("SELECT 1").await.is_err());
    assert_eq!(text(&mut connection, &format!("SELECT {}1", "1 + ".repeat(240))).await.unwrap(), "241");
}

#[tokio::test]
async fn the_columns_are_the_keys_of_a_report() {
    let port = start();
    let mut connection = connect(&port).await;
    let report = serde_json::to_value(Report::from(&figures())).unwrap();
    for (table, list) in [
        ("conn_tags", "tags"),
        ("findings", "findings"),
        ("holds", "holds"),
        ("statements", "statements"),
        ("lock_waits", "lock_waits"),
    ] {
        let mut columns =
            connection.query_map(format!("DESCRIBE {table}"), |(name, _): (String, String)| name).await.unwrap();
        let mut keys: Vec<_> = report[list][0].as_object().unwrap().keys().cloned().collect();
        columns.sort();
        keys.sort();
        assert_eq!(columns, keys);
    }
}

#[test]
fn the_mysql_shell_needs_no_option() {
    let port = start();
    let output = Command::new("mysql")
        .args(["--no-defaults", "-h127.0.0.1", "-uadmin", "-padmin", &format!("-P{}", port.address().port())])
        .args(["-e", "USE stats; SELECT conn_tag, idle_seconds FROM conn_tags LIMIT 1"])
        .output()
        .expect("the mysql shell is on PATH; scripts/test puts it there");
    assert_eq!(String::from_utf8_lossy(&output.stdout), "conn_tag\tidle_seconds\ncheckout\t29\n", "{output:?}");
}

#[tokio::test]
async fn a_short_query_cannot_ask_for_much_memory() {
    let port = StatsPort::start(([127, 0, 0, 1], 0).into(), || {
        let mut stats = figures();
        stats.tags = vec![stats.tags[0].clone(); 2000];
        stats
    })
    .unwrap();
    let (mut connection, long) = (connect(&port).await, "x".repeat(15_000));
    let sorted =
        |keys: usize, limit| format!("SELECT '{long}' a FROM conn_tags ORDER BY {} {limit}", vec!["a"; keys].join(","));
    assert_eq!(text(&mut connection, &sorted(32, "LIMIT 1")).await.unwrap(), long);
    for (sql, limit) in [(sorted(240, "LIMIT 1"), "terms in ORDER BY"), (sorted(1, ""), "bytes in its result")] {
        assert!(text(&mut connection, &sql).await.unwrap_err().to_string().contains(limit), "{limit}");
    }
    let matching = format!("SELECT conn_tag FROM conn_tags WHERE '{0}{0}' NOT LIKE '%{0}y' LIMIT 1", &long[..2000]);
    assert_eq!(text(&mut connection, &matching).await.unwrap(), "checkout");
}
