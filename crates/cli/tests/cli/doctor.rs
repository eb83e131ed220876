use holdup_throwaway_servers::Mysql;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use serde_json::Value;

use crate::rig::{Ran, block_on, holdup};

fn doctor(url: &str, pool: &str) -> Value {
    Ran::of(holdup().args(["--json", "doctor", "--seconds=0.5", "--pool", pool, "--url", url])).json()
}

#[track_caller]
fn expect(reply: &Value, name: &str, status: &str, text: &str) {
    let check = reply["checks"].as_array().unwrap().iter().find(|check| check["check"] == name).unwrap();
    assert!(check["status"] == status && check.to_string().contains(text), "{check}");
    assert_eq!(check["fix"].is_string(), status == "warning", "{check}");
}

#[test]
fn each_cap_is_named_with_its_fix_and_a_bare_account_still_gets_a_report() {
    let server = Mysql::builder().durable().arg("--log-bin=binlog").start().unwrap();
    let healthy = doctor(&server.url(), "50");
    assert!(healthy["checks"].as_array().unwrap().iter().all(|check| check["status"] == "ok"), "{healthy}");

    block_on(async {
        let mut holder = Conn::new(server.opts()).await.unwrap();
        let mistakes =
            "CREATE USER nobody IDENTIFIED BY 'pw'; CREATE TABLE t (id INT PRIMARY KEY, n INT) SELECT 1 id, 0 n;
             SET GLOBAL innodb_thread_concurrency = 16, max_connections = 55, innodb_flush_log_at_trx_commit = 2,
               sync_binlog = 0, binlog_format = STATEMENT;
             BEGIN; UPDATE t SET n = 7654321; DO SLEEP(1.1)";
        holder.query_drop(mistakes).await.unwrap();
        let mut waiters = Vec::new();
        for _ in 0..8 {
            let mut waiter = Conn::new(server.opts()).await.unwrap();
            waiters.push(tokio::spawn(async move { waiter.query_drop("UPDATE t SET n = 7654321").await }));
        }
        let waits = "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'";
        while holder.query_first::<(String, u8), _>(waits).await.unwrap().unwrap().1 < 8 {}

        let sick = doctor(&server.url(), "50");
        expect(&sick, "thread_concurrency", "warning", "is 16");
        expect(&sick, "queueing", "warning", "8.0 were waiting for row locks");
        expect(&sick, "max_connections", "warning", "Raise it to 60");
        expect(&sick, "binary_log", "warning", "ROW");
        expect(&sick, "durability", "warning", "innodb_flush_log_at_trx_commit = 1 and sync_binlog = 1");
        expect(&sick, "purge", "ok", &format!("thread {} ({}@", holder.id(), Mysql::USER));
        assert!(!sick.to_string().contains("7654321"));

        let narrow = doctor(&format!("mysql://nobody:pw@127.0.0.1:{}", server.port()), "10");
        expect(&narrow, "thread_concurrency", "ok", "is 16");
        expect(&narrow, "queueing", "warning", "row locks");
        expect(&narrow, "purge", "unknown", "PROCESS");
        expect(&narrow, "replication", "unknown", "REPLICATION CLIENT");
    });
    expect(&healthy, "gtids", "ok", "GTIDs are off");
    let stopped = "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = 1";
    block_on(async { Conn::new(server.opts()).await.unwrap().query_drop(stopped).await.unwrap() });
    let replica = doctor(&server.url(), "10");
    expect(&replica, "replication", "warning", "from 127.0.0.1:1 is stopped");
    expect(&replica, "gtids", "warning", "gtid_mode");

    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, format!("replicas = ['localhost:{}', '127.0.0.1:1']", server.port())).unwrap();
    let listed = Ran::of(holdup().arg("--config").arg(config.path()).args([
        "--json",
        "doctor",
        "--seconds=0.1",
        "--url",
        &server.url(),
    ]))
    .json();
    let of_replicas = listed["checks"].as_array().unwrap().iter().filter(|check| check["server"].is_string());
    let details: Vec<_> = of_replicas.map(|check| &check["detail"].as_str().unwrap()[..11]).collect();
    assert_eq!(details, ["GTIDs are o", "Replication", "It cannot b"]);

    let wrong = format!("mysql://nobody:wrong@127.0.0.1:{}", server.port());
    Ran::of(holdup().args(["doctor", "--url", &wrong])).assert_error(1, "Access denied");
}

#[test]
fn an_accounts_own_limit_is_compared_with_the_pool() {
    let server = Mysql::shared().unwrap();
    let limited = "CREATE USER rationed IDENTIFIED BY 'pw' WITH MAX_USER_CONNECTIONS 5";
    block_on(async { Conn::new(server.opts()).await.unwrap().query_drop(limited).await.unwrap() });
    let reply = doctor(&format!("mysql://rationed:pw@127.0.0.1:{}", server.port()), "10");
    expect(&reply, "max_connections", "warning", "max_user_connections is 5");
}
