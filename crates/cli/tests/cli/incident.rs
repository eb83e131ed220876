//! What an operator runs during and after an incident.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use holdup_throwaway_servers::{Database, Mysql};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::rig::{Ran, Rig, Running, eventually, holdup};

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// A proxy whose pool, in transaction mode, has one connection unless it is given a size.
struct Incident {
    rig: Rig,
    proxied: Database,
    http: String,
    process: Running,
    runtime: Runtime,
}

impl Incident {
    fn start(mode: &str, more: &str) -> Self {
        Self::with_pool(mode, 1, more)
    }

    fn with_pool(mode: &str, size: usize, more: &str) -> Self {
        let (rig, home) = (Rig::empty(), tempfile::tempdir().unwrap());
        let (user, config) = (Mysql::USER, home.path().join("holdup.toml"));
        let pool = format!("pool = {{ mode = '{mode}', size = {size}, wait_timeout = '1m' }}");
        fs::write(&config, format!("{more}\n{pool}\nuser = [{{ name = '{user}', password_env = 'PASSWORD' }}]"))
            .unwrap();
        let mut command = holdup();
        command.args(["--json", "proxy", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--config"]).arg(config);
        command.arg(format!("--backend=127.0.0.1:{}", rig.database.port()));
        let mut process = Running::start(command.env("PASSWORD", rig.database.opts().pass().unwrap()));
        let announcement = process.first_json();
        let listen: SocketAddr = announcement["listen"].as_str().unwrap().parse().unwrap();
        let (proxied, http) = (rig.database.via(listen.port()), announcement["http"].as_str().unwrap().to_owned());
        Self { rig, proxied, http, process, runtime: Runtime::new().unwrap() }
    }

    fn connect(&self) -> Conn {
        self.runtime.block_on(Conn::new(self.proxied.opts())).unwrap()
    }

    fn run(&self, connection: &mut Conn, sql: &str) -> mysql_async::Result<()> {
        self.runtime.block_on(connection.query_drop(sql))
    }

    fn report(&self, args: &[&str]) -> Value {
        Ran::of(holdup().args(["--json", "report", "--from", &self.http]).args(args)).json()
    }

    fn tag(&self, name: &str, args: &[&str]) -> Value {
        let report = self.report(args);
        report["tags"].as_array().unwrap().iter().find(|tag| tag["conn_tag"] == name).cloned().unwrap_or_default()
    }

    fn open_hold(&self, connection: &mut Conn, tag: &str) {
        self.run(connection, &format!("BEGIN; DO 1 /* conn_tag:{tag} */")).unwrap();
        eventually(|| self.tag(tag, &[])["oldest_open_seconds"].as_f64() > Some(1.0));
    }

    fn kill(&self, url: &str, args: &[&str]) -> Command {
        let mut command = holdup();
        command.args(["--json", "kill", "--from", &self.http, "--url", url]).args(args);
        command
    }
}

#[test]
fn kill_ends_a_hold_but_never_the_one_that_followed_it_on_the_connection() {
    for mode in ["session", "transaction"] {
        let proxy = Incident::start(mode, "");
        let (mut client, url) = (proxy.connect(), proxy.rig.database.url());
        proxy.open_hold(&mut client, "job");
        let outcome = |args: &[&str]| Ran::of(proxy.kill(&url, args).stdin(Stdio::null())).json()["outcome"].clone();
        assert_eq!(outcome(&["job"]), "declined");
        assert_eq!(outcome(&["job", "--yes", "--older-than=1h"]), "not_found");

        // While the operator reads the list, the hold ends and the same connection begins another of the same tag.
        let mut asking = proxy.kill(&url, &["job"]);
        let mut asking = asking.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let shown = BufReader::new(asking.stderr.take().unwrap()).lines().map(Result::unwrap);
        let shown: Vec<_> = shown.take_while(|line| !line.contains("[y/N]")).collect();
        assert!(shown[1].starts_with("job") && shown[1].contains("idle"), "{shown:?}");
        proxy.run(&mut client, "COMMIT").unwrap();
        proxy.open_hold(&mut client, "job");
        asking.stdin.take().unwrap().write_all(b"y\n").unwrap();
        let reply: Value = serde_json::from_slice(&asking.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(reply["holds"][0]["fate"], "already_ended");
        proxy.run(&mut client, "DO 1").unwrap();

        let killed = Ran::of(&mut proxy.kill(&url, &["job", "--yes", "--idle"])).json();
        assert_eq!(
            (&killed["holds"][0]["fate"], &killed["holds"][0]["thread_id"]),
            (&"killed".into(), &reply["holds"][0]["thread_id"])
        );
        assert!(proxy.run(&mut client, "COMMIT").is_err());
    }
}

#[test]
fn kill_goes_by_the_caller_that_has_the_connection_now() {
    for (mode, first) in [("session", "BEGIN; DO 1"), ("transaction", "CREATE TEMPORARY TABLE scratch (id INT)")] {
        let proxy = Incident::with_pool(mode, 8, "");
        let (mut client, url) = (proxy.connect(), proxy.rig.database.url());
        proxy.run(&mut client, &format!("{first} /* conn_tag:job */")).unwrap();
        proxy.run(&mut client, "BEGIN /* conn_tag:checkout */").unwrap();
        let outcome = |args: &[&str]| Ran::of(proxy.kill(&url, args).stdin(Stdio::null())).json()["outcome"].clone();
        eventually(|| outcome(&["checkout"]) == "declined");
        assert_eq!(outcome(&["job", "--yes"]), "not_found");
        proxy.run(&mut client, "DO 1").unwrap();

        // While the operator reads the list, the idle hold starts a statement.
        let mut asking = proxy.kill(&url, &["checkout", "--idle"]);
        let mut asking = asking.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(asking.stderr.take().unwrap()).lines().find(|line| line.as_ref().unwrap().contains("[y/N]"));
        let sleeping = proxy.runtime.spawn(async move { client.query_drop("DO SLEEP(55)").await });
        eventually(|| outcome(&["checkout", "--idle"]) == "not_found");
        asking.stdin.take().unwrap().write_all(b"y\n").unwrap();
        let reply: Value = serde_json::from_slice(&asking.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!([&reply["outcome"], &reply["holds"][0]["fate"]], ["busy", "busy"]);

        assert_eq!(outcome(&["checkout", "--yes"]), "ok");
        assert!(proxy.runtime.block_on(sleeping).unwrap().is_err());
    }
}

#[test]
fn a_limit_on_locks_is_breached_while_they_cannot_be_seen() {
    let proxy = Incident::start("session", "");
    proxy.run(&mut proxy.connect(), "DO 1 /* conn_tag:job */").unwrap();
    let limits = ["--max=blocks_others=9", "--max=lock_wait_seconds=9", "--max=errors=9"];
    eventually(|| proxy.report(&limits)["breaches"].as_array().unwrap().len() == 2);
}

#[test]
fn kill_leaves_alone_a_connection_that_the_server_does_not_show() {
    let proxy = Incident::start("session", "");
    let mut client = proxy.connect();
    proxy.open_hold(&mut client, "job");
    let name = format!("blind_{}", client.id());
    proxy.rig.sql::<u8>(&format!("CREATE USER {name} IDENTIFIED BY 'secret'"));
    let url = format!("mysql://{name}:secret@127.0.0.1:{}", proxy.rig.database.port());
    let ran = Ran::of(&mut proxy.kill(&url, &["job", "--yes"]));
    assert_eq!((ran.status, &ran.json()["outcome"]), (Some(3), &"not_on_server".into()));
    proxy.run(&mut client, "COMMIT").unwrap();
    Ran::of(&mut proxy.kill(&url, &["job", "--older-than=5ms"])).assert_error(2, "--older-than");
}

#[test]
fn a_stall_breaches_limits_while_it_lasts_and_can_be_read_afterwards() {
    let mut proxy = Incident::start("transaction", "log_holds_over = '1s'");
    let (mut holder, mut starved, began) = (proxy.connect(), proxy.connect(), Instant::now());
    let comment = format!("/*conn_tag='stuck',file='job.py%3A7',traceparent='00-{TRACE_ID}-00f067aa0ba902b7-01'*/");
    proxy.run(&mut holder, &format!("BEGIN; SELECT 'secret' {comment}")).unwrap();
    let waiting = proxy.runtime.spawn(async move { starved.query_drop("SELECT 1 /* conn_tag:starved */").await });
    eventually(|| proxy.tag("starved", &[])["oldest_wait_seconds"].as_f64() > Some(1.0));

    let report = proxy.report(&["--seconds=0.01", "--max=wait_p99_ms=500", "--max=stuck:p99_ms=500"]);
    let breaches = report["breaches"].as_array().unwrap().iter().map(|breach| &breach["conn_tag"]);
    assert_eq!(breaches.collect::<Vec<_>>(), ["starved", "stuck"]);
    assert_eq!([&report["warnings"][0]["kind"], &report["warnings"][0]["detail"]], ["waiting", "starved (1)"]);
    proxy.run(&mut holder, "COMMIT").unwrap();
    proxy.runtime.block_on(waiting).unwrap().unwrap();
    let line = proxy.process.notes_until("long hold").pop().unwrap();
    assert!(
        [r#"conn_tag="stuck""#, TRACE_ID, "job.py:7"].iter().all(|part| line.contains(part))
            && !line.contains("secret"),
        "{line}"
    );

    let ended = Instant::now();
    eventually(|| proxy.tag("stuck", &["--since=100ms"]).is_null());
    sleep(Duration::from_millis(200));
    let ago = |option: &str, then: Instant| format!("--{option}={}ms", then.elapsed().as_millis());
    let until = ago("until", ended + Duration::from_millis(100));
    let past = proxy.report(&[&format!("--since={}s", began.elapsed().as_secs() + 600), &until]);
    let (finding, hold) = (&past["findings"][0], &past["holds"][0]);
    assert_eq!([&finding["conn_tag"], &finding["trace_id"], &finding["source"]], ["stuck", TRACE_ID, "job.py:7"]);
    assert_eq!([&hold["conn_tag"], &hold["trace_id"], &hold["proxy"]], ["stuck", TRACE_ID, &proxy.http]);
    assert_eq!(proxy.report(&["--since=3h", "--until=2h"])["tags"], json!([]));
    Ran::of(holdup().args(["report", "--since=1m", "--until=2m"])).assert_error(2, "--until");
}

#[test]
fn a_config_is_checked_without_listening() {
    let (home, taken) = (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (path, address) = (home.path().join("holdup.toml"), taken.local_addr().unwrap());
    let check = |config: &str, args: &[&str]| {
        fs::write(&path, format!("listen = '{address}'\n{config}")).unwrap();
        Ran::of(holdup().args(["proxy", "--check", "--config"]).arg(&path).args(args))
    };
    assert_eq!(check("budget = [{ tag = '*', max_idle_in_transaction = '5s' }]", &["--json"]).json()["outcome"], "ok");
    check("budget = [{ tag = '*', max = 5 }]", &[]).assert_error(2, "session mode");
    check("pool.mode = 'transaction'\nuser = [{ name = 'a', password_env = 'UNSET' }]", &[]).assert_error(2, "UNSET");
    check(&format!("backend = '{address}'"), &[]).assert_error(2, "own `listen`");
    check("", &["--stats-sql=0.0.0.0:0"]).assert_error(2, "loopback");
}
