//! Throwaway servers, started for real.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use holdup_throwaway_servers::Mysql;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};

#[tokio::test]
async fn each_database_is_empty_and_takes_any_text() {
    let server = Mysql::shared().unwrap();
    for _ in 0..2 {
        let mut connection = Conn::new(server.create_database().await.unwrap().opts()).await.unwrap();
        connection.query_drop("CREATE TABLE t (name TEXT); INSERT INTO t VALUES ('🙂')").await.unwrap();
        let found = connection.query_first("SELECT name, @@log_bin FROM t").await.unwrap();
        assert_eq!(found, Some(("🙂".to_owned(), 1)));
    }
}

#[tokio::test]
async fn nobody_logs_in_without_the_password() {
    let server = Mysql::shared().unwrap();
    for user in ["root", "", Mysql::USER] {
        let opts = OptsBuilder::from_opts(server.opts()).user(Some(user)).pass(None::<String>).db_name(None::<String>);
        let error = Conn::new(opts).await.unwrap_err().to_string();
        // MySQL gives an unknown user a random plugin, which it may have switched off, or the driver may lack.
        let is_decoy = user != Mysql::USER && error.to_lowercase().contains("plugin");
        assert!(error.contains("Access denied") || is_decoy, "{user}: {error}");
    }
}

#[tokio::test]
async fn a_server_is_paused_killed_restarted_and_removed() {
    let server = Mysql::builder().durable().arg("--max-connections=77").start().unwrap();
    let mut connection = Conn::new(server.opts()).await.unwrap();
    connection.query_drop("CREATE TABLE t (n INT); INSERT INTO t VALUES (7)").await.unwrap();

    server.pause().unwrap();
    // The signal takes a moment to reach every thread.
    let deadline = Instant::now() + Duration::from_secs(30);
    while tokio::time::timeout(Duration::from_millis(300), Conn::new(server.opts())).await.is_ok() {
        assert!(Instant::now() < deadline, "a paused server keeps answering");
    }
    server.resume().unwrap();
    connection.ping().await.unwrap();

    server.kill().unwrap();
    assert!(connection.ping().await.is_err());
    assert_eq!(server.pid(), None);
    server.restart().unwrap();
    let mut connection = Conn::new(server.opts()).await.unwrap();
    let found = connection.query_first("SELECT n, @@max_connections, @@sync_binlog FROM t").await.unwrap();
    assert_eq!(found, Some((7, 77, 1)));
    let spin = connection.query_first("SHOW VARIABLES LIKE 'innodb_log_spin_cpu_abs_lwm'").await.unwrap();
    let is_mysql = server.flavor() == holdup_throwaway_servers::Flavor::Mysql;
    assert_eq!(spin.map(|(_, value): (String, u32)| value), is_mysql.then_some(100_000));

    let home = server.data_dir().parent().unwrap().to_owned();
    drop(server);
    assert!(!home.exists());
    assert!(connection.ping().await.is_err());
}

#[test]
fn a_bad_argument_is_reported_from_the_log() {
    let error = Mysql::builder().arg("--no-such-option").start().unwrap_err().to_string();
    assert!(error.contains("no-such-option"), "{error}");
}

/// Runs one test of this binary again, in a process where it plays the parent.
fn as_parent(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env("PLAY_PARENT", "1");
    command
}

#[test]
fn a_server_in_a_static_ends_with_a_killed_parent() {
    if env::var_os("PLAY_PARENT").is_some() {
        let server = Mysql::shared().unwrap();
        eprintln!("{} {}", server.port(), server.data_dir().parent().unwrap().display());
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let mut command = as_parent("a_server_in_a_static_ends_with_a_killed_parent");
    let mut parent = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(parent.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (port, home) = line.split_once(' ').unwrap();
    let is_there = || (TcpStream::connect(format!("127.0.0.1:{port}")).is_ok(), Path::new(home).exists());
    assert_eq!(is_there(), (true, true));

    parent.kill().unwrap();
    parent.wait().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while is_there() != (false, false) {
        assert!(Instant::now() < deadline, "left behind: {:?}", is_there());
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_missing_program_says_what_to_run() {
    if env::var_os("PLAY_PARENT").is_some() {
        eprintln!("{}", Mysql::shared().unwrap_err());
        return;
    }
    for program in ["", "/no/such/mysqld"] {
        let output = as_parent("a_missing_program_says_what_to_run").env("MYSQLD", program).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains("scripts/test") && message.contains(program), "{message}");
    }
}
