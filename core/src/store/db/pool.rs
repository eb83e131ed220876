//! The core's own connections.
//!
//! The driver's pool would reset each returned connection, and cannot keep a share for work that never waits.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::checkout::Checkout;
use super::connection::{Connection, LOCK_WAIT_SECONDS, LONG_SILENCE, SILENCE, Timeouts};
use super::idle::Idle;
use super::installed::require_current;
use super::probe::Probe;
use super::shop_limit::{ShopLimit, ShopPermit};
use super::{Session, Tag, server};
use crate::stats::Recorder;
use crate::store::hooks::Hooks;
use crate::store::tables::Tables;
use crate::{Config, Error, Result, ShopId};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// For one statement of an import, an audit or a migration.
const BULK_LIMIT: Duration = Duration::from_secs(15 * 60);

/// There are three shares of connections, so that waiting in one cannot starve another. Work that may wait for locks
/// gets half of a share for each shop, so that one shop's locked rows cannot stall the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// Batches, which wait briefly.
    Fast,
    /// Requests that wait for a row which someone holds for long.
    Slow(ShopId),
    /// A request with a connection to itself that waits for no row, or belongs to no shop.
    Direct,
    /// A stock change's first try, which waits briefly. It uses the direct share.
    Change(ShopId),
    /// An import, an audit or a sweep, whose statements may take minutes. Together they get half of the direct share.
    Bulk(Option<ShopId>),
}

#[derive(Debug)]
pub(crate) struct Database {
    pub(crate) config: Config,
    pub(in crate::store) tables: Tables,
    pub(crate) stats: Recorder,
    pub(super) hooks: &'static dyn Hooks,
    /// As of the latest connection.
    pub(super) flavor: Mutex<server::Flavor>,
    pub(super) idle: Mutex<Idle>,
    pub(super) probe: Probe,
    fast: Arc<Semaphore>,
    slow: Arc<Semaphore>,
    direct: Arc<Semaphore>,
    bulk: Arc<Semaphore>,
    slow_by_shop: Arc<ShopLimit>,
    changes_by_shop: Arc<ShopLimit>,
    bulk_by_shop: Arc<ShopLimit>,
    /// For tasks that outlive a call.
    this: Weak<Self>,
}

/// A connection's place in its class, and the time for which it was taken.
#[derive(Debug)]
pub(super) struct Lease {
    pub(super) database: Arc<Database>,
    since: Instant,
    _permits: (Option<ShopPermit>, Option<OwnedSemaphorePermit>, OwnedSemaphorePermit),
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.database.stats.lock().connection_time += self.since.elapsed();
    }
}

impl Database {
    pub(crate) fn new(config: Config, hooks: &'static dyn Hooks) -> Result<Arc<Self>> {
        config.validate()?;
        let half = config.slow_connections.get().div_ceil(2);
        Ok(Arc::new_cyclic(|this| Self {
            tables: Tables::new(&config),
            stats: Recorder::default(),
            hooks,
            flavor: Mutex::default(),
            idle: Mutex::default(),
            probe: Probe::default(),
            fast: Arc::new(Semaphore::new(config.connections.get())),
            slow: Arc::new(Semaphore::new(config.slow_connections.get())),
            direct: Arc::new(Semaphore::new(config.slow_connections.get())),
            bulk: Arc::new(Semaphore::new(half)),
            slow_by_shop: ShopLimit::new(half),
            changes_by_shop: ShopLimit::new(half),
            bulk_by_shop: ShopLimit::new(half.div_ceil(2)),
            this: Weak::clone(this),
            config,
        }))
    }

    pub(crate) async fn session(&self, class: Class, tag: Tag) -> Result<Session<'_>> {
        // An insert cannot skip a locked key, and one second is the least that MySQL will wait for it.
        let (share, lock_wait_seconds, silence, limit) = match class {
            Class::Fast => (&self.fast, 1, SILENCE, self.answer_limit()),
            Class::Slow(_) => (&self.slow, LOCK_WAIT_SECONDS, SILENCE, self.answer_limit()),
            Class::Direct | Class::Change(_) => (&self.direct, LOCK_WAIT_SECONDS, SILENCE, self.answer_limit()),
            Class::Bulk(_) => (&self.direct, LOCK_WAIT_SECONDS, LONG_SILENCE, BULK_LIMIT.max(self.answer_limit())),
        };
        let timeouts = Timeouts { lock_wait_seconds, silence };
        let stopped = || Error::Unavailable("the task that was to connect has stopped".into());
        let shop_permit = match class {
            Class::Slow(shop) => self.slow_by_shop.acquire(shop).await,
            Class::Change(shop) => self.changes_by_shop.acquire(shop).await,
            Class::Bulk(Some(shop)) => self.bulk_by_shop.acquire(shop).await,
            Class::Fast | Class::Direct | Class::Bulk(None) => None,
        };
        let bulk_permit = match class {
            Class::Bulk(_) => Arc::clone(&self.bulk).acquire_owned().await.ok(),
            _ => None,
        };
        let permit = Arc::clone(share).acquire_owned().await.map_err(|_| Error::Overloaded)?;
        let database = self.this.upgrade().ok_or_else(stopped)?;
        let lease = Lease { database, since: Instant::now(), _permits: (shop_permit, bulk_permit, permit) };
        let idle = self.idle.lock().take(timeouts);
        let checkout = match idle {
            Some(connection) => Checkout::new(connection, Some(lease)),
            // In a task, so that a login whose caller has gone still counts, and its connection joins the pool.
            None => tokio::spawn(connect(lease)).await.map_err(|_| stopped())??,
        };
        let mut session = Session::own(self, checkout, tag, limit);
        session.set_timeouts(timeouts).await?;
        Ok(session)
    }

    /// A new connection to a fit server, whatever its tables. It does not join the pool.
    pub(in crate::store) async fn schema_session(&self, tag: Tag) -> Result<Session<'_>> {
        self.open(None, tag).await
    }

    async fn open(&self, lease: Option<Lease>, tag: Tag) -> Result<Session<'_>> {
        let open = async {
            let checkout = Checkout::new(Connection::open(&self.config).await?, lease);
            let mut session = Session::own(self, checkout, tag, BULK_LIMIT);
            let flavor = server::prepare(&mut session, self.table_wait_seconds()).await?;
            *self.flavor.lock() = flavor;
            Ok(session)
        };
        timeout(CONNECT_LIMIT.min(self.config.timeout), open).await.map_err(|_| self.silent())?
    }

    /// How long a statement waits for a locked table. The server's default is a day or a year.
    fn table_wait_seconds(&self) -> u64 {
        self.config.timeout.as_secs().max(1)
    }

    /// The server's own lock waits must end first, or they would pass for a lost connection.
    pub(super) fn answer_limit(&self) -> Duration {
        Duration::from_secs(self.table_wait_seconds().max(LOCK_WAIT_SECONDS) + 2)
    }

    /// A place in any class that has one free.
    pub(super) fn spare_permit(&self) -> Option<SemaphorePermit<'_>> {
        [&self.slow, &self.direct, &self.fast].into_iter().find_map(|share| share.try_acquire().ok())
    }

    pub(super) fn put_idle(&self, connection: Connection) {
        self.idle.lock().put(connection, &self.this);
    }

    /// What broke one connection has broken the others. New ones resolve the host again, and so find a new primary.
    pub(super) fn forget_idle(&self) {
        self.idle.lock().take_all();
    }

    pub(crate) async fn close_idle(&self) {
        let idle = self.idle.lock().take_all();
        for connection in idle {
            connection.close().await;
        }
    }

    pub(super) fn silent(&self) -> Error {
        Error::Unavailable(format!("{} did not answer in time", self.config.address()))
    }
}

async fn connect(lease: Lease) -> Result<Checkout> {
    let database = Arc::clone(&lease.database);
    let mut session = database.open(Some(lease), Tag::Connect).await?;
    let checked = timeout(database.config.timeout, require_current(&mut session)).await;
    checked.map_err(|_| database.silent())??;
    let mut checkout = session.into_checkout().ok_or_else(|| database.silent())?;
    checkout.connection().ok_or_else(|| database.silent())?.is_checked = true;
    Ok(checkout)
}
