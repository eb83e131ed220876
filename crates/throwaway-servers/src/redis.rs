//! A throwaway Redis.

use std::ffi::OsString;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{env, fs};

use rand::distr::{Alphanumeric, SampleString};

use crate::Error;
use crate::sandbox::{Sandbox, free_port};

const CONFIG_FILE: &str = "redis.conf";

/// A Redis on a loopback port. Dropping it removes it.
#[derive(Debug)]
pub struct Redis {
    program: OsString,
    port: u16,
    password: String,
    sandbox: Mutex<Sandbox>,
}

impl Redis {
    /// Starts the program that `REDIS_SERVER` names, or else `redis-server`. A restart keeps only a `SAVE`.
    pub fn start() -> Result<Self, Error> {
        let program = env::var_os("REDIS_SERVER").filter(|path| !path.is_empty()).unwrap_or("redis-server".into());
        Command::new(&program).arg("--version").output().map_err(|cause| Error::NoRedis(Arc::new(cause)))?;
        let sandbox = Sandbox::new()?;
        // Every local user can reach the port, and could read a password among the arguments.
        let password = Alphanumeric.sample_string(&mut rand::rng(), 20);
        let config = format!("bind 127.0.0.1\nsave \"\"\nrequirepass {password}\n");
        fs::write(sandbox.directory().join(CONFIG_FILE), config)?;

        let mut server = Self { program, port: 0, password, sandbox: Mutex::new(sandbox) };
        let mut attempts = 0;
        loop {
            attempts += 1;
            server.port = free_port()?;
            match server.restart() {
                Err(_) if attempts < 5 && server.sandbox().log().contains("Address already in use") => {}
                started => return started.map(|()| server),
            }
        }
    }

    /// This process's shared server, started on first use. Whoever kills or pauses a server should start their own.
    pub fn shared() -> Result<&'static Self, Error> {
        static SHARED: OnceLock<Result<Redis, Error>> = OnceLock::new();
        SHARED.get_or_init(Self::start).as_ref().map_err(Error::clone)
    }

    /// A `redis://` URL with the password.
    pub fn url(&self) -> String {
        format!("redis://:{}@127.0.0.1:{}", self.password, self.port)
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&self) -> Result<(), Error> {
        self.sandbox().kill()
    }

    /// Kills the server if it runs, starts it on the same port, and blocks until it accepts connections.
    pub fn restart(&self) -> Result<(), Error> {
        let mut sandbox = self.sandbox();
        let home = sandbox.directory().to_owned();
        let port = self.port.to_string();
        let args = [home.join(CONFIG_FILE).into(), "--dir".into(), home.into(), "--port".into(), port.into()];
        sandbox.serve(&self.program, &args, |log| log.contains("Ready to accept connections"))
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
