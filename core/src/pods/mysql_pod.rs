//! A pod that has no Redis. Its shops are the core's own.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use prometheus::core::Collector;

use super::{Pod, PodName, PodResult, PodSwept, ShopOperations};
use crate::store::{Class, Tag, read};
use crate::{Config, Inventory, Metrics, Migrated, Result, ShopId, SweepOptions};

/// A [`Pod`] that is one MySQL. It refuses to serve during a rollout. Make one for each process and clone it.
#[derive(Clone)]
pub struct MysqlPod {
    name: PodName,
    inventory: Inventory,
}

impl MysqlPod {
    /// Connects to nothing yet, so a process can start while one of its pods is down.
    pub fn new(name: &str, config: Config) -> Result<Self> {
        Ok(Self { name: PodName::new(name)?, inventory: Inventory::new(config)? })
    }
}

#[async_trait]
impl Pod for MysqlPod {
    fn name(&self) -> &str {
        self.name.as_str()
    }

    fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    async fn shop(&self, id: ShopId) -> PodResult<Box<dyn ShopOperations>> {
        Ok(Box::new(self.inventory().shop(id)))
    }

    async fn connect(&self) -> PodResult<()> {
        Ok(self.inventory().check().await?)
    }

    async fn check(&self) -> PodResult<&'static str> {
        self.connect().await?;
        self.inventory.0.direct.run(Class::Fast, Tag::Connect, (), |session, ()| read::check(session).boxed()).await?;
        Ok("mysql-only")
    }

    async fn migrate(&self) -> PodResult<Migrated> {
        Ok(crate::migrate(super::config(self)).await?)
    }

    async fn sweep(&self, options: &SweepOptions) -> PodResult<PodSwept> {
        self.connect().await?;
        Ok(self.inventory().sweep(options).await?.into())
    }

    fn metrics(&self) -> Box<dyn Collector> {
        Box::new(Metrics::for_pod(self.inventory(), self.name()))
    }

    async fn close(&self, _: Duration) {
        self.inventory().close().await;
    }
}
