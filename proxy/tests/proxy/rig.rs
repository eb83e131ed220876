//! A proxy in front of a real server, with a schema of its own for each test.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use holdup_proxy::stats::{PoolStats, TagStats};
use holdup_proxy::{Config, Mode, Password, Proxy, User};
use holdup_throwaway_servers::Mysql;

use crate::client::{CLASSIC, Client, PATIENCE, Target};

const UTF8MB4_GENERAL_CI: u8 = 45;

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub(crate) fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Waits for something that another thread or process is about to make true.
#[track_caller]
pub(crate) fn eventually(what: &str, holds: impl FnMut() -> bool) {
    assert!(comes_true(holds), "gave up waiting until {what}");
}

pub(crate) fn comes_true(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        sleep(Duration::from_millis(10));
    }
    true
}

/// The settings in `toml`, with free ports to listen on, and `backend` unless they name another.
pub(crate) fn config(backend: SocketAddr, toml: &str) -> Config {
    let config: Config = toml::from_str(toml).unwrap();
    let backend = if config.backend == Config::default().backend { backend.into() } else { config.backend };
    Config { listen: loopback(0), http: loopback(0), backend, threads: 2.try_into().ok(), ..config }
}

/// A setting for `server` under a name that leads to loopback, but that the proxy takes for another host's.
pub(crate) fn as_remote(server: &Mysql) -> String {
    format!("backend = 'LOCALHOST:{}'", server.port())
}

/// The same in transaction mode, for these accounts.
pub(crate) fn pool_config(accounts: &[&Target], size: usize, toml: &str) -> Config {
    let user =
        |account: &&Target| User { name: account.user.clone(), password: Password::Given(account.password.clone()) };
    let mut config = Config { users: accounts.iter().map(user).collect(), ..config(accounts[0].address, toml) };
    (config.pool.mode, config.pool.size) = (Mode::Transaction, size);
    config
}

/// The server's all-rights account, in a new schema.
pub(crate) fn new_schema(server: &Mysql) -> Target {
    let mut target = Target {
        address: loopback(server.port()),
        user: Mysql::USER.into(),
        password: server.password().into(),
        schema: None,
        capabilities: CLASSIC,
        collation: UTF8MB4_GENERAL_CI,
        plugin: "caching_sha2_password",
    };
    let schema = unique("proxy");
    target
        .connect()
        .run(format!("CREATE DATABASE {schema}; SET GLOBAL local_infile = 1, log_bin_trust_function_creators = 1"));
    target.schema = Some(schema);
    target
}

/// A new account with all rights in the schema of `admin`. The server's password cache has not seen it.
pub(crate) fn new_account(admin: &Target, identified: &str, requirement: &str) -> Target {
    let (user, password, schema) =
        (unique("user"), "pass-wörd-of-more-than-twenty-bytes", admin.schema.as_ref().unwrap());
    admin.connect().run(format!(
        "CREATE USER {user} IDENTIFIED {identified} BY '{password}' {requirement}; GRANT ALL ON {schema}.* TO {user}"
    ));
    Target { user, password: password.into(), ..admin.clone() }
}

pub(crate) struct Rig {
    pub(crate) proxy: Proxy,
    pub(crate) direct: Target,
}

impl Rig {
    pub(crate) fn session(toml: &str) -> Self {
        Self::on(new_schema(Mysql::shared().unwrap()), toml)
    }

    pub(crate) fn on(direct: Target, toml: &str) -> Self {
        Self { proxy: Proxy::start(config(direct.address, toml)).unwrap(), direct }
    }

    /// Its account sees only its own schema, and so none of the stored programs of other tests.
    pub(crate) fn pooled(size: usize, toml: &str) -> Self {
        Self::pool_for(&[&new_account(&new_schema(Mysql::shared().unwrap()), "", "")], size, toml)
    }

    pub(crate) fn pool_for(accounts: &[&Target], size: usize, toml: &str) -> Self {
        Self { proxy: Proxy::start(pool_config(accounts, size, toml)).unwrap(), direct: accounts[0].clone() }
    }

    pub(crate) fn in_each_mode(toml: &str) -> [Self; 2] {
        [Self::session(toml), Self::pooled(3, toml)]
    }

    /// The all-rights account, if the server is the shared one.
    pub(crate) fn admin(&self) -> Target {
        Target { user: Mysql::USER.into(), password: Mysql::shared().unwrap().password().into(), ..self.direct.clone() }
    }

    pub(crate) fn pool(&self) -> PoolStats {
        self.proxy.stats().pool.unwrap()
    }

    /// A connection goes back just after its client has the reply.
    #[track_caller]
    pub(crate) fn await_lent(&self, count: u64) {
        eventually(&format!("{count} connections are lent"), || self.pool().lent == count);
    }

    #[track_caller]
    pub(crate) fn await_waiting(&self, count: u64) {
        eventually(&format!("{count} statements wait"), || self.pool().waiting == count);
    }

    pub(crate) fn via(&self, target: &Target) -> Target {
        Target { address: self.proxy.address(), ..target.clone() }
    }

    pub(crate) fn proxied(&self) -> Target {
        self.via(&self.direct)
    }

    pub(crate) fn connect(&self) -> Client {
        self.proxied().connect()
    }

    pub(crate) fn tag(&self, name: &str) -> TagStats {
        self.proxy.stats().tag(name).cloned().unwrap_or_default()
    }

    /// The tag's figures once it has finished this many holds and has none open.
    #[track_caller]
    pub(crate) fn settled(&self, name: &str, holds: u64) -> TagStats {
        comes_true(|| self.tag(name).holds.count() >= holds);
        let tag = self.tag(name);
        assert_eq!((tag.holds.count(), tag.open_holds), (holds, 0), "holds of {name}: {:?}", self.proxy.stats().tags);
        tag
    }

    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        let request = ureq::get(format!("http://{}{path}", self.proxy.http_address()));
        let mut response = request.config().proxy(None).http_status_as_error(false).build().call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// The value of one series at /metrics, given as it is written there.
    #[track_caller]
    pub(crate) fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.get("/metrics");
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} at /metrics")).parse().unwrap()
    }
}

/// Runs MySQL's own shell.
pub(crate) fn shell(target: &Target, options: &[&str], sql: &str) -> Output {
    Command::new("mysql")
        .args(["--no-defaults", "--batch", "--skip-column-names", "--comments", "--host=127.0.0.1"])
        .args([format!("--port={}", target.address.port()), format!("--user={}", target.user)])
        .args(options)
        .args(["--execute", sql])
        .env("MYSQL_PWD", &target.password)
        .output()
        .expect("the mysql shell is on PATH; scripts/test puts it there")
}

/// What the shell printed, or its complaint.
pub(crate) fn shell_text(target: &Target, options: &[&str], sql: &str) -> Result<String, String> {
    let output = shell(target, options, sql);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
