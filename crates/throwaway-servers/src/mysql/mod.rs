//! A throwaway MySQL or MariaDB.

mod database;
mod program;
mod replication;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts};
use rand::distr::{Alphanumeric, SampleString};

pub use self::database::Database;
pub use self::program::Flavor;
use self::program::Program;
use crate::Error;
use crate::sandbox::{Sandbox, free_port};

const DATA: &str = "data";
const INIT_FILE: &str = "init.sql";
const DEFAULT_DATABASE: &str = "holdup";

/// How to start a [`Mysql`].
#[derive(Debug, Default, Clone)]
pub struct MysqlBuilder {
    durable: bool,
    on_disk: bool,
    args: Vec<OsString>,
}

impl MysqlBuilder {
    /// Flushes the redo log and the binary log at every commit, as a production server does. By default nothing is
    /// flushed.
    pub fn durable(mut self) -> Self {
        self.durable = true;
        self
    }

    /// Keeps the data in `/var/tmp` if the temporary directory is in memory, where a flush costs nothing.
    pub fn on_disk(mut self) -> Self {
        self.on_disk = true;
        self
    }

    /// Adds a `mysqld` argument, which overrides any default.
    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Starts the program that `MYSQLD` names, and blocks for the few seconds until it accepts logins.
    pub fn start(self) -> Result<Mysql, Error> {
        let program = Program::from_environment()?;
        let mut sandbox = if self.on_disk { Sandbox::on_disk() } else { Sandbox::new() }?;
        let home = sandbox.directory().to_owned();
        program.initialize(&mut sandbox)?;

        // Every local user can reach the port, and the account can write files as whoever runs the server.
        let password = Alphanumeric.sample_string(&mut rand::rng(), 20);
        fs::write(home.join(INIT_FILE), init_sql(&password))?;

        let mut args = program.serve_args(&home, self.durable)?;
        args.extend(self.args);
        let mut server = Mysql {
            program,
            args,
            data_dir: home.join(DATA),
            default: Database { name: DEFAULT_DATABASE.to_owned(), port: 0, password },
            databases_made: AtomicU32::new(0),
            sandbox: Mutex::new(sandbox),
        };
        let mut attempts = 0;
        loop {
            attempts += 1;
            server.default.port = free_port()?;
            match server.restart() {
                Err(_) if attempts < 5 && server.log().contains("Address already in use") => {}
                started => return started.map(|()| server),
            }
        }
    }
}

/// A MySQL or MariaDB on a loopback port, with utf8mb4 and a row-based binary log. Dropping it removes it.
#[derive(Debug)]
pub struct Mysql {
    program: Program,
    args: Vec<OsString>,
    data_dir: PathBuf,
    default: Database,
    databases_made: AtomicU32,
    sandbox: Mutex<Sandbox>,
}

impl Mysql {
    /// The account that has every right, including the right to grant.
    pub const USER: &str = "holdup";

    /// Settings for a server of one's own.
    pub fn builder() -> MysqlBuilder {
        MysqlBuilder::default()
    }

    /// Starts a server with the default settings.
    pub fn start() -> Result<Self, Error> {
        Self::builder().start()
    }

    /// This process's shared server, started on first use. It belongs to no async runtime.
    ///
    /// Whoever kills or pauses a server, or changes its global settings, should start their own.
    pub fn shared() -> Result<&'static Self, Error> {
        static SHARED: OnceLock<Result<Mysql, Error>> = OnceLock::new();
        SHARED.get_or_init(Self::start).as_ref().map_err(Error::clone)
    }

    /// Makes an empty database with a name of its own.
    pub async fn create_database(&self) -> Result<Database, Error> {
        let name = format!("{DEFAULT_DATABASE}_{}", self.databases_made.fetch_add(1, Ordering::Relaxed));
        let mut connection = Conn::new(self.opts()).await?;
        connection.query_drop(format!("CREATE DATABASE {name}")).await?;
        connection.disconnect().await?;
        Ok(Database { name, ..self.default.clone() })
    }

    /// The database `holdup`, which starts empty.
    pub fn database(&self) -> &Database {
        &self.default
    }

    /// The URL of [`Mysql::database`].
    pub fn url(&self) -> String {
        self.default.url()
    }

    /// Connection options for [`Mysql::database`].
    pub fn opts(&self) -> Opts {
        self.default.opts()
    }

    /// The TCP port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.default.port
    }

    /// The password of [`Mysql::USER`]: random letters and digits.
    pub fn password(&self) -> &str {
        &self.default.password
    }

    /// Whether this is MySQL or MariaDB.
    pub fn flavor(&self) -> Flavor {
        self.program.flavor
    }

    /// The server's process id, unless it has been killed.
    pub fn pid(&self) -> Option<u32> {
        self.sandbox().pid()
    }

    /// The data directory. MySQL keeps its generated `ca.pem`, certificates and keys there; MariaDB generates none.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The server's error log since it last started.
    pub fn log(&self) -> String {
        self.sandbox().log()
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&self) -> Result<(), Error> {
        self.sandbox().kill()
    }

    /// Kills the server if it runs, starts it on the same port and data, and blocks until it accepts logins.
    pub fn restart(&self) -> Result<(), Error> {
        let mut args = self.args.clone();
        args.push(format!("--port={}", self.port()).into());
        self.sandbox().serve(self.program.path.as_os_str(), &args, |log| log.contains(": ready for connections"))
    }

    /// Sends SIGSTOP: connections stay open and nothing is answered.
    pub fn pause(&self) -> Result<(), Error> {
        self.sandbox().signal("STOP")
    }

    /// Sends SIGCONT.
    pub fn resume(&self) -> Result<(), Error> {
        self.sandbox().signal("CONT")
    }

    fn sandbox(&self) -> MutexGuard<'_, Sandbox> {
        self.sandbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs at every start, and stays out of the binary log so that a replica has no transactions of its own.
///
/// Root has no password, so it may use only the socket in the private directory.
fn init_sql(password: &str) -> String {
    let user = Mysql::USER;
    format!(
        "SET sql_log_bin = 0;\n\
         CREATE USER IF NOT EXISTS {user} IDENTIFIED BY '{password}';\n\
         GRANT ALL ON *.* TO {user} WITH GRANT OPTION;\n\
         CREATE DATABASE IF NOT EXISTS {DEFAULT_DATABASE};\n\
         DROP USER IF EXISTS root@'127.0.0.1', root@'::1';\n"
    )
}
