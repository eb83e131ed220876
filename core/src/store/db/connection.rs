//! One of the core's own connections, and the time limits that the server applies to it.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use mysql_async::{Conn, ServerError};
use tokio::time::timeout;

use crate::{Config, Error, Result};

const ACCESS_DENIED: u16 = 1045;

/// The server drops a client that is silent for this long, and so frees the locks of a frozen process.
pub(super) const SILENCE: Silence = Silence(5);
/// For an import or an audit while it holds no row lock, since it may have much to compute between statements.
pub(super) const LONG_SILENCE: Silence = Silence(60);
/// The longest wait for a row; longer waits are made of several. A frozen process may be granted a lock at the end of
/// one, and MySQL ends it up to a second late. With [`SILENCE`], its locks are then gone within ten seconds.
pub(super) const LOCK_WAIT_SECONDS: u64 = 3;
const _: () = assert!(LOCK_WAIT_SECONDS + 1 + SILENCE.0 <= 10);

/// Seconds for which the server waits for its client. It prints as the statement that sets them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Silence(u64);

impl Silence {
    pub(super) const fn duration(self) -> Duration {
        Duration::from_secs(self.0)
    }
}

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SET SESSION wait_timeout = {0}, net_read_timeout = {0}, net_write_timeout = {0}", self.0)
    }
}

/// The session variables that differ between classes of work. It prints as the statement that sets them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Timeouts {
    pub(super) lock_wait_seconds: u64,
    pub(super) silence: Silence,
}

impl fmt::Display for Timeouts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, innodb_lock_wait_timeout = {}", self.silence, self.lock_wait_seconds)
    }
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) conn: Conn,
    /// `None` while they are unknown.
    pub(super) timeouts: Option<Timeouts>,
    /// Whether its server and tables have passed the checks, so that it may join the pool.
    pub(super) is_checked: bool,
    /// When its latest round trip began.
    pub(super) last_sent: Instant,
}

impl Connection {
    pub(super) async fn open(config: &Config) -> Result<Self> {
        let conn = log_in(config).await.map_err(|error| match Error::from_driver(error) {
            Error::Unavailable(cause) => {
                Error::Unavailable(format!("cannot connect to {}: {cause}{}", config.address(), tls_advice(&cause)))
            }
            other => other,
        })?;
        Ok(Self { conn, timeouts: None, is_checked: false, last_sent: Instant::now() })
    }

    pub(super) async fn close(self) {
        // The socket closes either way; the goodbye only keeps a warning out of the server's log.
        let _ = timeout(Duration::from_secs(1), self.conn.disconnect()).await;
    }
}

/// The driver cuts a zero byte off the end of a challenge. Those of MariaDB's ed25519 and PARSEC plugins are random
/// bytes, so one right login in 256 fails, and deserves a second try. With PARSEC that failure is a panic.
pub(super) async fn log_in(config: &Config) -> mysql_async::Result<Conn> {
    let attempt = || AssertUnwindSafe(Conn::new(config.opts())).catch_unwind();
    let login = match attempt().await {
        Ok(Err(mysql_async::Error::Server(ServerError { code: ACCESS_DENIED, .. }))) | Err(_) => attempt().await,
        first => first,
    };
    login.unwrap_or_else(|_| Err(std::io::Error::other("the driver failed during the login").into()))
}

fn tls_advice(cause: &str) -> &'static str {
    if cause.contains("CaUsedAsEndEntity") {
        "; a certificate that is its own root can be ssl-ca only if it has CA:FALSE, and ssl-mode=required encrypts \
         without checking it"
    } else if cause.contains("UnsupportedCertVersion") {
        "; the server needs an X.509 version 3 certificate"
    } else if cause.contains("certificate") || cause.contains("SSL") {
        "; see ssl-ca, ssl-host and ssl-mode in the URL"
    } else {
        ""
    }
}
