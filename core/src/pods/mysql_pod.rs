//! A pod that has no Redis. Its shops are the core's own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use prometheus::core::Collector;

use super::{Pod, PodError, PodName, PodResult, PodSwept, ShopOperations};
use crate::outside::Books;
use crate::{Config, Inventory, Metrics, Migrated, Result, ShopId, SweepOptions};

const NO_ROLLOUT: &str = "mysql-only";
/// A rollout's first step waits this long for every process to notice it.
const STAGE_VALID_FOR: Duration = Duration::from_secs(1);
/// From this age one request reads the stage again, so that the others need not wait for it.
const STAGE_REFRESH_AFTER: Duration = Duration::from_millis(200);

/// A [`Pod`] that is one MySQL. It refuses to serve during a rollout. Make one for each process and clone it.
#[derive(Clone)]
pub struct MysqlPod {
    name: PodName,
    books: Books,
    stage: Arc<StageCheck>,
}

#[derive(Default)]
struct StageCheck {
    no_rollout_at: Mutex<Option<Instant>>,
    refreshing: tokio::sync::Mutex<()>,
}

impl MysqlPod {
    /// Connects to nothing yet, so a process can start while one of its pods is down.
    pub fn new(name: &str, config: Config) -> Result<Self> {
        Ok(Self { name: PodName::new(name)?, books: Books::new(Inventory::new(config)?), stage: Arc::default() })
    }

    async fn refuse_during_rollout(&self) -> PodResult<()> {
        let age = self.stage.no_rollout_at.lock().map_or(Duration::MAX, |seen| seen.elapsed());
        if age < STAGE_REFRESH_AFTER {
            return Ok(());
        }
        let refreshing = self.stage.refreshing.try_lock();
        if refreshing.is_err() && age < STAGE_VALID_FOR { Ok(()) } else { self.read_stage().await }
    }

    async fn read_stage(&self) -> PodResult<()> {
        let (asked, (row, _)) = (Instant::now(), self.books.control().await?);
        let state: serde_json::Value = serde_json::from_str(&row.state).unwrap_or_default();
        let stage = if row.state.is_empty() { NO_ROLLOUT } else { state["stage"].as_str().unwrap_or("unknown") };
        *self.stage.no_rollout_at.lock() = (stage == NO_ROLLOUT).then_some(asked);
        if stage == NO_ROLLOUT {
            return Ok(());
        }
        let advice = "pass --redis, set HOLDUP_REDIS, or give the pod `redis` in the config";
        Err(PodError::Rollout {
            message: format!("the stage `{stage}` needs the pod's Redis: {advice}"),
            is_retryable: false,
        })
    }
}

#[async_trait]
impl Pod for MysqlPod {
    fn name(&self) -> &str {
        self.name.as_str()
    }

    fn inventory(&self) -> &Inventory {
        self.books.inventory()
    }

    async fn shop(&self, id: ShopId) -> PodResult<Box<dyn ShopOperations>> {
        self.refuse_during_rollout().await?;
        Ok(Box::new(self.inventory().shop(id)))
    }

    async fn connect(&self) -> PodResult<()> {
        Ok(self.inventory().check().await?)
    }

    async fn check(&self) -> PodResult<&'static str> {
        self.connect().await?;
        self.read_stage().await.map(|()| NO_ROLLOUT)
    }

    async fn migrate(&self) -> PodResult<Migrated> {
        Ok(crate::migrate(super::config(self)).await?)
    }

    async fn sweep(&self, options: &SweepOptions) -> PodResult<PodSwept> {
        self.check().await?;
        Ok(self.inventory().sweep(options).await?.into())
    }

    fn metrics(&self) -> Box<dyn Collector> {
        Box::new(Metrics::for_pod(self.inventory(), self.name()))
    }

    async fn close(&self, _: Duration) {
        self.inventory().close().await;
    }
}
