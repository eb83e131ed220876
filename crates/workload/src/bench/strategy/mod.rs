//! The ways of reserving stock that are compared.

mod baseline;
mod holdup;
mod http;
mod quantity_row;
mod redis;
mod stage;
mod store;
mod unit_rows;

use std::collections::BTreeMap;
use std::fmt;

use holdup_core::Config;
use holdup_rollout::Stage;
use serde::{Deserialize, Serialize};

use self::store::SharedCosts;
pub(super) use self::store::{Client, Store};
use super::scenario::{Order, Rank, Scenario};
use crate::scratch::Table;
use crate::{Error, Result};

/// A way of reserving stock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// One counter row per item, updated under its lock.
    QuantityRow,
    /// A counter in Redis, and a transaction on the MySQL ledger for each claim.
    Redis,
    /// One row per free unit, taken with `SKIP LOCKED` in a transaction per buyer.
    UnitRows,
    /// The core's public API, with its default settings.
    Holdup,
    /// The same behind the HTTP service.
    Http,
    /// A pod at the stage `redis`, whose claims share commits.
    StageRedis,
    /// A pod at the stage `shadow`.
    StageShadow,
    /// A pod at the stage `mysql`.
    StageMysql,
}

/// Where a run keeps its data.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    /// With the scratch prefix, which also goes before the baseline's keys in Redis.
    pub(super) config: &'a Config,
    pub(super) redis: Option<&'a str>,
}

impl<'a> Site<'a> {
    fn redis(self) -> Result<&'a str> {
        self.redis.ok_or_else(|| Error::Buyers("the strategy needs a Redis".into()))
    }

    async fn counters(self) -> Result<redis::Counters> {
        redis::Counters::open(self.redis()?, self.config).await
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

const ORDERS: Table = Table {
    name: "orders",
    columns: "id BIGINT UNSIGNED PRIMARY KEY, line_count INT NOT NULL, placed_at DATETIME(6) NOT NULL",
};

fn insert_order(table: &str, order: &Order) -> String {
    format!("INSERT INTO {table} VALUES ({}, {}, UTC_TIMESTAMP(6))", order.id, order.items.len())
}

impl Strategy {
    /// The designs that are compared by default, the baselines first.
    pub const DESIGNS: [Self; 4] = [Self::QuantityRow, Self::Redis, Self::UnitRows, Self::Holdup];

    /// Whether it needs a Redis.
    pub fn needs_redis(self) -> bool {
        self == Self::Redis || self.stage().is_some()
    }

    fn stage(self) -> Option<Stage> {
        match self {
            Self::StageRedis => Some(Stage::Redis),
            Self::StageShadow => Some(Stage::Shadow),
            Self::StageMysql => Some(Stage::Mysql),
            _ => None,
        }
    }

    pub(super) fn tables(self) -> &'static [Table] {
        match self {
            Self::QuantityRow | Self::Redis | Self::UnitRows => baseline::TABLES,
            _ => &[ORDERS],
        }
    }

    pub(super) async fn stock(self, site: Site<'_>, scenario: &Scenario) -> Result<()> {
        match self {
            Self::QuantityRow | Self::Redis => baseline::stock(site.config, scenario).await?,
            Self::UnitRows => unit_rows::stock(site.config, scenario).await?,
            _ => holdup::stock(site.config, scenario).await?,
        }
        match self.stage() {
            Some(stage) => stage::go_to(stage, site.redis()?, site.config).await,
            None if self == Self::Redis => site.counters().await?.stock(scenario).await,
            None => Ok(()),
        }
    }

    /// The units of each item that the store would still sell.
    pub(super) async fn unsold(self, site: Site<'_>) -> Result<BTreeMap<Rank, u64>> {
        match self {
            Self::QuantityRow | Self::UnitRows => baseline::unsold(site.config).await,
            Self::Redis => site.counters().await?.unsold().await,
            _ => self.leave_redis(site).await.and(holdup::unsold(site.config).await),
        }
    }

    /// Removes what the strategy has put in Redis. A pod does that by finishing its rollout.
    pub(super) async fn leave_redis(self, site: Site<'_>) -> Result<()> {
        match self.stage() {
            Some(_) => stage::go_to(Stage::MysqlOnly, site.redis()?, site.config).await,
            None if self == Self::Redis => site.counters().await?.remove().await,
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Done,
    SoldOut,
}
