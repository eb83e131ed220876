//! `holdup proxy` as an operator runs it: options, the config file and signals.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;

use holdup_throwaway_servers::{Database, Mysql, PrivateDir};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use serde_json::Value;

use crate::rig::{Ran, Rig, Running, holdup};

/// The command, with a config file that a test can rewrite.
pub(crate) struct ProxyProcess {
    pub(crate) process: Running,
    pub(crate) database: Database,
    http: SocketAddr,
    config: PathBuf,
    _home: PrivateDir,
}

pub(crate) fn pool_of(size: usize) -> String {
    let user = format!("user = [{{ name = '{}', password_env = 'PASSWORD' }}]", Mysql::USER);
    format!("{user}\n[pool]\nmode = 'transaction'\nsize = {size}\n")
}

impl ProxyProcess {
    /// `command` runs the binary, and has no arguments for it yet.
    pub(crate) fn start(mut command: Command, server: &Mysql, database: &Database, toml: &str) -> Self {
        let home = PrivateDir::new().unwrap();
        let config = home.path().join("holdup.toml");
        fs::write(&config, toml).unwrap();
        command.args(["--json", "proxy", "--listen=127.0.0.1:0", "--threads=2", "--config"]).arg(&config);
        command.env("HOLDUP_BACKEND", format!("localhost:{}", server.port())).env("HOLDUP_HTTP", "127.0.0.1:0");
        let mut process = Running::start(command.env("PASSWORD", server.password()));
        let announcement = process.first_json();
        let address = |key: &str| announcement[key].as_str().unwrap().parse::<SocketAddr>().unwrap();
        Self { process, database: database.via(address("listen").port()), http: address("http"), config, _home: home }
    }

    pub(crate) fn stats(&self) -> Value {
        let request = ureq::get(format!("http://{}/api/stats", self.http)).config().proxy(None).build();
        serde_json::from_str(&request.call().unwrap().body_mut().read_to_string().unwrap()).unwrap()
    }

    fn reload(&mut self, toml: &str, answer: &str) -> String {
        fs::write(&self.config, toml).unwrap();
        self.process.signal("HUP");
        self.process.notes_until(answer).pop().unwrap()
    }
}

#[test]
fn sighup_reloads_and_sigterm_lets_a_transaction_finish() {
    let rig = Rig::empty();
    rig.sql::<u8>("CREATE TABLE t (a INT)");
    let mut proxy = ProxyProcess::start(holdup(), Mysql::shared().unwrap(), &rig.database, &pool_of(1));
    crate::rig::block_on(async {
        let mut working = Conn::new(proxy.database.opts()).await.unwrap();
        working.query_drop("BEGIN; INSERT INTO t VALUES (1)").await.unwrap();

        assert!(proxy.reload(&(pool_of(5) + "sise = 1"), "kept the old settings").contains("sise"));
        assert!(proxy.reload(&pool_of(0), "kept the old settings").contains("pool.size"));
        assert_eq!(proxy.stats()["pool"]["size"], 1);
        // As Notepad saves it.
        proxy.reload(&format!("\u{FEFF}{}", pool_of(2).replace('\n', "\r\n")), "reloaded");
        Conn::new(proxy.database.opts()).await.unwrap().query_drop("DO 1").await.unwrap();

        proxy.process.signal("TERM");
        proxy.process.notes_until("letting open transactions finish");
        working.query_drop("INSERT INTO t VALUES (2); COMMIT").await.unwrap();
        assert_eq!(proxy.process.wait().status, Some(0));
    });
    assert_eq!(rig.sql::<u8>("SELECT a FROM t ORDER BY a"), [1, 2]);
}

#[test]
fn a_proxy_that_cannot_start_says_why_in_one_line() {
    let home = PrivateDir::new().unwrap();
    let with_config = |toml: &str| {
        let path = home.path().join("holdup.toml");
        fs::write(&path, toml).unwrap();
        Ran::of(holdup().args(["proxy", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--config"]).arg(path))
    };
    with_config("max_tag = 5").assert_error(2, "max_tag");
    with_config("login_timeout = 5").assert_error(2, "login_timeout");
    with_config("[[budget]]\ntag = 'a'").assert_error(2, "pool.mode");
    with_config(&pool_of(1).replace("PASSWORD", "NO_SUCH_VARIABLE")).assert_error(2, "NO_SUCH_VARIABLE");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    Ran::of(holdup().args(["proxy", "--http=127.0.0.1:0", "--listen", &address])).assert_error(1, &address);
    let with_url = Ran::of(holdup().args(["proxy", "--backend", "mysql://app:secret@127.0.0.1/shop"]));
    with_url.assert_error(2, "--backend");
    assert!(!with_url.stderr.contains("secret"), "{with_url:?}");
}

#[test]
fn a_backend_whose_certificate_is_not_trusted_is_reported_at_the_start() {
    let server = Mysql::shared().unwrap();
    // In capitals the name leads to loopback all the same, but the proxy takes it for another host's.
    let backend = format!("--backend=LOCALHOST:{}", server.port());
    let start = |options: &[&str]| {
        Running::start(
            holdup().args(["--json", "proxy", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", &backend]).args(options),
        )
    };
    let warning = start(&[]).notes_until("not ready").pop().unwrap();
    assert!(warning.contains("--backend-ca") && warning.contains("--backend-verify"), "{warning}");

    let mut trusting =
        start(&["--backend-verify=ca", "--backend-ca", server.data_dir().join("ca.pem").to_str().unwrap()]);
    let url = format!("http://{}/readyz", trusting.first_json()["http"].as_str().unwrap());
    assert_eq!(ureq::get(url).config().proxy(None).build().call().unwrap().status(), 200);
}
