//! The core's own connections.
//!
//! The driver's pool would reset each returned connection, and cannot keep a share for work that never waits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mysql_async::Conn;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::{Session, Tag, server};
use crate::ops::shortcut::Memory;
use crate::schema::{self, Tables};
use crate::stats::Recorder;
use crate::{Config, Error, Result, ShopId};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Half the session's `wait_timeout`.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// For one statement of an import, an audit or a migration.
const BULK_LIMIT: Duration = Duration::from_secs(15 * 60);

/// Each class has its own share of connections, so that waiting in one cannot starve another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Fast,
    Slow,
    /// A request with a transaction of its own.
    Direct,
    /// The same, with statements that may take minutes.
    Bulk,
}

#[derive(Debug)]
pub(crate) struct Database {
    pub(crate) config: Config,
    pub(crate) tables: Tables,
    pub(crate) stats: Recorder,
    pub(crate) memory: Mutex<Memory>,
    /// As of the latest connection.
    pub(super) flavor: Mutex<server::Flavor>,
    idle: Mutex<Vec<(Connection, Instant)>>,
    fast: Semaphore,
    slow: Semaphore,
    direct: Semaphore,
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) conn: Conn,
    lock_wait_seconds: u64,
}

/// A connection's place in its class, and the time for which it was taken.
#[derive(Debug)]
pub(super) struct Lease<'a> {
    database: &'a Database,
    since: Instant,
    _permit: SemaphorePermit<'a>,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.database.stats.lock().connection_time += self.since.elapsed();
    }
}

impl Database {
    pub(crate) fn new(config: Config) -> Result<Arc<Self>> {
        config.validate()?;
        Ok(Arc::new(Self {
            tables: Tables::new(&config),
            stats: Recorder::default(),
            memory: Mutex::default(),
            flavor: Mutex::default(),
            idle: Mutex::default(),
            fast: Semaphore::new(config.connections.get()),
            slow: Semaphore::new(config.slow_connections.get()),
            direct: Semaphore::new(config.slow_connections.get()),
            config,
        }))
    }

    pub(crate) async fn session(&self, class: Class, shop: ShopId, tag: Tag) -> Result<Session<'_>> {
        let patient = self.config.timeout.as_secs().max(1);
        // An insert cannot skip a locked key, and one second is the least that MySQL will wait for it.
        let (share, lock_wait_seconds, limit) = match class {
            Class::Fast => (&self.fast, 1, self.config.timeout),
            Class::Slow => (&self.slow, 5, self.config.timeout),
            Class::Direct => (&self.direct, patient, self.config.timeout),
            Class::Bulk => (&self.direct, patient, BULK_LIMIT),
        };
        let permit = share.acquire().await.map_err(|_| Error::Overloaded)?;
        let mut connection = match self.take_idle(lock_wait_seconds) {
            Some(connection) => connection,
            // Boxed, since a login's future is large and seldom needed.
            None => Box::pin(self.connect()).await?,
        };
        let lease = Lease { database: self, since: Instant::now(), _permit: permit };
        let is_set_up = std::mem::replace(&mut connection.lock_wait_seconds, lock_wait_seconds) == lock_wait_seconds;
        // The server's own lock wait must end first, or it would pass for a lost connection.
        let limit = limit.max(Duration::from_secs(lock_wait_seconds)) + Duration::from_secs(1);
        let mut session = Session::own(self, connection, Some(lease), shop, tag, limit);
        if !is_set_up {
            session.query(format!("SET SESSION innodb_lock_wait_timeout = {lock_wait_seconds}")).await?;
        }
        Ok(session)
    }

    async fn connect(&self) -> Result<Connection> {
        let mut session = self.schema_session(Tag::Connect).await?;
        let checked = timeout(self.config.timeout, schema::require_current(&mut session)).await;
        checked.map_err(|_| self.silent())??;
        session.into_connection().ok_or_else(|| self.silent())
    }

    /// A new connection to a fit server, whatever its tables. It does not join the pool.
    pub(crate) async fn schema_session(&self, tag: Tag) -> Result<Session<'_>> {
        let open = async {
            let conn = Conn::new(self.config.opts()).await.map_err(|error| self.cannot_connect(error))?;
            let connection = Connection { conn, lock_wait_seconds: 0 };
            let mut session = Session::own(self, connection, None, ShopId(0), tag, BULK_LIMIT);
            let flavor = server::prepare(&mut session).await?;
            *self.flavor.lock() = flavor;
            Ok(session)
        };
        timeout(CONNECT_LIMIT.min(self.config.timeout), open).await.map_err(|_| self.silent())?
    }

    fn take_idle(&self, lock_wait_seconds: u64) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
        let set_up = idle.iter().rposition(|(connection, _)| connection.lock_wait_seconds == lock_wait_seconds);
        let index = set_up.or(idle.len().checked_sub(1))?;
        Some(idle.remove(index).0)
    }

    pub(super) fn put_idle(&self, connection: Connection) {
        self.idle.lock().push((connection, Instant::now()));
    }

    /// What broke one connection has broken the others. New ones resolve the host again, and so find a new primary.
    pub(super) fn forget_idle(&self) {
        self.idle.lock().clear();
    }

    pub(crate) async fn close_idle(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for (connection, _) in idle {
            connection.close().await;
        }
    }

    pub(super) fn silent(&self) -> Error {
        Error::Unavailable(format!("{} did not answer in time", self.config.address()))
    }

    fn cannot_connect(&self, error: mysql_async::Error) -> Error {
        match Error::from_driver(error) {
            Error::Unavailable(cause) => {
                let is_about_tls = cause.contains("certificate") || cause.contains("SSL");
                let advice = if is_about_tls { "; see ssl-ca, ssl-host and ssl-mode in the URL" } else { "" };
                Error::Unavailable(format!("cannot connect to {}: {cause}{advice}", self.config.address()))
            }
            other => other,
        }
    }
}

impl Connection {
    pub(super) async fn close(self) {
        // The socket closes either way; the goodbye only keeps a warning out of the server's log.
        let _ = timeout(Duration::from_secs(1), self.conn.disconnect()).await;
    }
}
