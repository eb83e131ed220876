use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::sleep;

use crate::batch::{Direct, Lanes};
use crate::ops::claim::Claim;
use crate::ops::extend::Extend;
use crate::ops::release::Release;
use crate::ops::reserve::Reserve;
use crate::ops::sweep::sweep;
use crate::store::hooks::{Hooks, Standalone};
use crate::store::{Class, Database, Tag, stock};
use crate::{Config, Result, Shop, ShopId, Stats, SweepOptions, Swept};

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
    pub(crate) direct: Arc<Direct>,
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
        self.0.database.session(Class::Fast, Tag::Connect).await.map(drop)
    }

    /// Asks the server whether it takes writes now, as a readiness check should.
    pub async fn check_writable(&self) -> Result<()> {
        let mut session = self.0.database.session(Class::Fast, Tag::Connect).await?;
        session.now().await.map(drop)
    }

    /// Leaves connecting to the first call, for a process that must start while its database is down.
    pub fn new(config: Config) -> Result<Self> {
        Self::with_hooks(config, &Standalone)
    }

    pub(crate) fn with_hooks(config: Config, hooks: &'static dyn Hooks) -> Result<Self> {
        let database = Database::new(config, hooks)?;
        let contention = Arc::default();
        Ok(Self(Arc::new(Shared {
            reserves: Lanes::new(&database, &contention),
            claims: Lanes::new(&database, &contention),
            releases: Lanes::new(&database, &contention),
            extends: Lanes::new(&database, &contention),
            direct: Direct::new(&database),
            database,
        })))
    }

    /// One shop's stock and reservations. Shops need no setting up.
    pub fn shop(&self, id: ShopId) -> Shop {
        Shop { inventory: self.clone(), id }
    }

    /// Every shop that has stock.
    pub async fn shops(&self) -> Result<Vec<ShopId>> {
        self.0.direct.run(Class::Direct, Tag::Read, (), |session, ()| stock::shops(session).boxed()).await
    }

    /// A snapshot of the counters.
    pub fn stats(&self) -> Stats {
        let Shared { database, reserves, claims, releases, extends, direct } = &*self.0;
        let mut stats = database.stats.lock().clone();
        stats.queued = reserves.queued() + claims.queued() + releases.queued() + extends.queued() + direct.queued();
        stats
    }

    /// In every shop: marks lapsed holds as expired, settles pending claims, tops up the pools of stock that has sold,
    /// writes stock events, and prunes old events and old released and expired reservations. Any number of sweepers may
    /// run. With none, there are no events.
    pub async fn sweep(&self, options: &SweepOptions) -> Result<Swept> {
        let mut state = (options, Swept::default());
        self.0
            .direct
            .run(Class::Bulk(None), Tag::Expire, &mut state, |session, (options, swept)| {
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
}

impl fmt::Debug for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inventory").field(&self.0.database.config).finish()
    }
}
