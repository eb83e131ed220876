use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_core::external::Tables;
use holdup_core::{Config, Inventory, Migrated, PodName, ShopId};
use tokio::time::{sleep, timeout};

use crate::counters::Counters;
use crate::figures::{Event, Figures};
use crate::identity::LastCheck;
use crate::mirror::Mirror;
use crate::shadow::Shadow;
use crate::stage::Term;
use crate::stores::Stores;
use crate::upkeep::Schedule;
use crate::watch::Watch;
use crate::{Error, Result, Shop, Stage};

const FLUSH_LIMIT: Duration = Duration::from_secs(2);

/// One MySQL, with its Redis while it has one. Make one for each process and clone it.
#[derive(Clone)]
pub struct Pod(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    name: PodName,
    config: Config,
    pub(crate) timeout: Duration,
    /// The core, and its reservation tables.
    pub(crate) tables: Tables,
    /// The ledger and the stage. In a rollout they have connections that a locked reservation table cannot use up.
    pub(crate) ledger: Tables,
    pub(crate) watch: Arc<Watch>,
    pub(crate) figures: Arc<Figures>,
    pub(crate) schedule: Schedule,
    pub(crate) rollout: Option<Rollout>,
}

/// What a pod has only with a Redis.
pub(crate) struct Rollout {
    counters: Arc<dyn Counters>,
    pub(crate) shadow: Shadow,
    pub(crate) mirror: Mirror,
    pub(crate) last_check: LastCheck,
}

impl Pod {
    /// Connects to nothing yet, so a process can start while one of its pods is down.
    ///
    /// Give every process the counters before the pod leaves [`Stage::MysqlOnly`]. Each claim then writes one more row.
    pub fn new(name: &str, config: Config, counters: Option<Arc<dyn Counters>>) -> Result<Self> {
        let name = PodName::new(name)?;
        let open = || Tables::open(config.clone());
        let tables = if counters.is_some() { open()? } else { Tables::new(Inventory::new(config.clone())?) };
        let (ledger, rollout) = match counters {
            None => (tables.clone(), None),
            Some(counters) => (
                open()?,
                Some(Rollout {
                    counters,
                    shadow: Shadow::new(&config)?,
                    mirror: Mirror::default(),
                    last_check: LastCheck::default(),
                }),
            ),
        };
        Ok(Self(Arc::new(Inner {
            timeout: config.timeout,
            watch: Watch::new(ledger.clone()),
            figures: Figures::new(name.as_str(), ledger.clone())?,
            schedule: Schedule::default(),
            name,
            config,
            tables,
            ledger,
            rollout,
        })))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.0.name.as_str()
    }

    /// One of its shops.
    pub fn shop(&self, id: ShopId) -> Shop {
        Shop { pod: self.clone(), id }
    }

    /// Every shop that has stock here.
    pub async fn shops(&self) -> Result<Vec<ShopId>> {
        Ok(self.0.ledger.inventory().shops().await?)
    }

    /// The core underneath. Reserve and claim through it only at [`Stage::MysqlOnly`].
    pub fn inventory(&self) -> &Inventory {
        self.0.tables.inventory()
    }

    /// That inventory and, with a Redis, those of the ledger and the shadow. Each has its own connections.
    pub fn inventories(&self) -> impl Iterator<Item = &Inventory> {
        let more = self.0.rollout.iter().flat_map(|rollout| [&self.0.ledger, &rollout.shadow.tables]);
        [&self.0.tables].into_iter().chain(more).map(Tables::inventory)
    }

    /// Creates the tables or brings them up to date, with the shadow's during a rollout.
    pub async fn migrate(&self) -> Result<Migrated> {
        let migrated = holdup_core::migrate(&self.0.config).await?;
        if self.0.watch.current().await?.term.stage != Stage::MysqlOnly {
            Shadow::new(&self.0.config)?.create().await?;
        }
        Ok(migrated)
    }

    /// What [`migrate`](Self::migrate) would run now, as a script for the mysql shell.
    pub async fn migration_sql(&self) -> Result<String> {
        let own = holdup_core::migration_sql(&self.0.config).await?;
        // The stage cannot be read from tables that are out of date, so the shadow's are looked for instead.
        let Ok(shadow) = Shadow::new(&self.0.config) else { return Ok(own.script) };
        let shadow = shadow.migration_sql().await?;
        Ok(own.script + if shadow.from > 0 { &shadow.script } else { "" })
    }

    /// Reaches MySQL now, and fails at once where a request would try for some seconds.
    pub async fn connect(&self) -> Result<()> {
        Ok(self.0.ledger.inventory().check().await?)
    }

    /// Reaches MySQL, and Redis if that decides. Returns the stage.
    pub async fn check(&self) -> Result<Stage> {
        self.connect().await?;
        let term = self.0.watch.current().await?.term;
        if term.stage != Stage::MysqlOnly {
            self.refuse_wrong_redis(term).await?;
        }
        if term.stage.redis_decides() {
            self.stores(term, ShopId(0)).peek(&[]).await?;
        }
        Ok(term.stage)
    }

    /// Waits up to `limit` for queued writes to the mirror and the shadow, saves the figures and disconnects.
    pub async fn close(&self, limit: Duration) {
        let started = Instant::now();
        while self.backlog() > 0 && started.elapsed() < limit {
            sleep(Duration::from_millis(2)).await;
        }
        if let Some(term) = self.0.watch.last_seen() {
            self.0.figures.count(term, Event::MirrorDropped, self.backlog());
        }
        // Saving the figures must not keep the process from exiting.
        let _ = timeout(FLUSH_LIMIT, self.0.figures.flush()).await;
        for inventory in self.inventories() {
            inventory.close().await;
        }
    }

    /// Writes that are queued for the mirror or the shadow.
    pub(crate) fn backlog(&self) -> usize {
        self.0.rollout.as_ref().map_or(0, |rollout| rollout.shadow.backlog() + rollout.mirror.backlog())
    }

    pub(crate) fn stores(&self, term: Term, shop: ShopId) -> Stores {
        Stores { pod: self.clone(), term, shop }
    }

    pub(crate) fn rollout(&self, stage: Stage) -> Result<&Rollout> {
        self.0.rollout.as_ref().ok_or(Error::NeedsRedis(stage))
    }

    pub(crate) fn counters(&self, stage: Stage) -> Result<&dyn Counters> {
        Ok(&*self.rollout(stage)?.counters)
    }
}

/// Audits a shop that has no stock. That waits only if a table is locked, and fails only if one is broken.
pub(crate) async fn probe_tables(inventory: &Inventory) -> holdup_core::Result<()> {
    inventory.shop(ShopId(u64::MAX)).audit().await.map(drop)
}
