use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::db::{Class, Database, Retries, Script, Session, Tag};
use crate::lanes::Lanes;
use crate::ops::claim::Claim;
use crate::ops::extend::Extend;
use crate::ops::release::Release;
use crate::ops::reserve::Reserve;
use crate::ops::sweep::sweep;
use crate::{Config, Error, Result, Shop, ShopId, Stats, SweepOptions, Swept};

/// The reservations in one database.
///
/// Make one for each process and clone it: requests share transactions only within one `Inventory`. It needs a Tokio
/// runtime.
#[derive(Clone)]
pub struct Inventory(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) database: Arc<Database>,
    pub(crate) reserves: Arc<Lanes<Reserve>>,
    pub(crate) claims: Arc<Lanes<Claim>>,
    pub(crate) releases: Arc<Lanes<Release>>,
    pub(crate) extends: Arc<Lanes<Extend>>,
    /// Room for requests that have a transaction of their own.
    direct_room: Semaphore,
}

impl Inventory {
    /// Connects, and checks that the server is fit and that the tables are at this release's version.
    pub async fn connect(config: Config) -> Result<Self> {
        let inventory = Self::new(config)?;
        inventory.check().await?;
        Ok(inventory)
    }

    /// Makes the checks of [`connect`](Self::connect) now, unless a connection is open.
    pub async fn check(&self) -> Result<()> {
        self.0.database.session(Class::Fast, ShopId(0), Tag::Connect).await.map(drop)
    }

    /// Asks the server whether it takes writes now, as a readiness check should.
    pub async fn check_writable(&self) -> Result<()> {
        let mut session = self.0.database.session(Class::Fast, ShopId(0), Tag::Connect).await?;
        session.query_on_primary(Script::default()).await.map(drop)
    }

    /// Leaves connecting to the first call, for a process that must start while its database is down.
    pub fn new(config: Config) -> Result<Self> {
        let database = Database::new(config)?;
        let crossing = Arc::default();
        Ok(Self(Arc::new(Shared {
            reserves: Lanes::new(&database, &crossing),
            claims: Lanes::new(&database, &crossing),
            releases: Lanes::new(&database, &crossing),
            extends: Lanes::new(&database, &crossing),
            direct_room: Semaphore::new(database.config.queue_limit.get()),
            database,
        })))
    }

    /// One shop's stock and reservations. Shops need no setting up.
    pub fn shop(&self, id: ShopId) -> Shop {
        Shop { inventory: self.clone(), id }
    }

    /// A snapshot of the counters.
    pub fn stats(&self) -> Stats {
        let Shared { database, reserves, claims, releases, extends, direct_room } = &*self.0;
        let direct = database.config.queue_limit.get() - direct_room.available_permits();
        let mut stats = database.stats.lock().clone();
        stats.queued = reserves.queued() + claims.queued() + releases.queued() + extends.queued() + direct;
        stats
    }

    /// In every shop: marks lapsed holds as expired, tops up the pools of stock that has holds, and prunes old released
    /// and expired reservations. Any number of sweepers may run, or none.
    pub async fn sweep(&self, options: &SweepOptions) -> Result<Swept> {
        let mut state = (options, Swept::default());
        self.direct(Class::Bulk, ShopId(0), Tag::Expire, &mut state, |session, (options, swept)| {
            sweep(session, options, swept).boxed()
        })
        .await?;
        Ok(state.1)
    }

    /// Sweeps until `stop` completes. A pass that fails is reported to `on_pass`, and the next one follows.
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn daemon(inventory: Inventory, shutdown: impl Future<Output = ()>) {
    /// let report = |pass: Result<Swept>| {
    ///     if let Err(error) = pass {
    ///         eprintln!("sweep failed: {error}");
    ///     }
    /// };
    /// inventory.sweep_until(&SweepOptions::default(), shutdown, report).await;
    /// # }
    /// ```
    pub async fn sweep_until(
        &self,
        options: &SweepOptions,
        stop: impl Future<Output = ()>,
        mut on_pass: impl FnMut(Result<Swept>),
    ) {
        let passes = async {
            loop {
                on_pass(self.sweep(options).await);
                sleep(options.interval).await;
            }
        };
        futures_util::future::select(pin!(stop), pin!(passes)).await;
    }

    /// Closes the idle connections properly, as a process should before it exits. Later calls open new ones.
    pub async fn close(&self) {
        self.0.database.close_idle().await;
    }

    /// Runs work that has a connection to itself, and runs it again after a failure that may pass.
    pub(crate) async fn direct<I: Send, T>(
        &self,
        class: Class,
        shop: ShopId,
        tag: Tag,
        input: &mut I,
        work: impl for<'a> Fn(&'a mut Session<'_>, &'a mut I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let database = &self.0.database;
        let _room = self.0.direct_room.try_acquire().map_err(|_| Error::Overloaded)?;
        let attempts = async {
            let (mut retries, mut first_conflict) = (Retries::default(), None);
            loop {
                let error = match database.session(class, shop, tag).await {
                    Err(error) => error,
                    Ok(mut session) => match work(&mut session, input).await {
                        Ok(value) => return Ok(value),
                        Err(error) => {
                            // If this fails the connection is closed, which rolls back as well.
                            let _ = session.rollback().await;
                            error
                        }
                    },
                };
                // Bulk work has no deadline, since it may take long by itself. Only its waiting is limited.
                if matches!(error, Error::Busy | Error::TransactionRolledBack)
                    && first_conflict.get_or_insert_with(Instant::now).elapsed() >= database.config.timeout
                {
                    return Err(Error::Timeout);
                }
                sleep(retries.after(&error).ok_or(error)?).await;
                database.stats.lock().retries += 1;
            }
        };
        if class == Class::Bulk {
            attempts.await
        } else {
            timeout(database.config.timeout, attempts).await.map_err(|_| Error::Timeout)?
        }
    }
}

impl fmt::Debug for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inventory").field(&self.0.database.config).finish()
    }
}
