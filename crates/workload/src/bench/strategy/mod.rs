//! The ways of reserving stock that are compared.

mod baseline;
mod holdup;
mod quantity_row;
mod unit_rows;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use holdup_core::Config;
use serde::{Deserialize, Serialize};

use self::baseline::Session;
use super::scenario::{Order, Rank, Scenario};
use crate::Result;
use crate::scratch::Table;

/// A way of reserving stock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// One counter row per item, updated under its lock.
    QuantityRow,
    /// One row per free unit, taken with `SKIP LOCKED` in a transaction per buyer.
    UnitRows,
    /// The core's public API, with its default settings.
    Holdup,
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
    /// Every strategy, the baselines first.
    pub const ALL: [Self; 3] = [Self::QuantityRow, Self::UnitRows, Self::Holdup];

    pub(super) fn tables(self) -> &'static [Table] {
        match self {
            Self::QuantityRow | Self::UnitRows => baseline::TABLES,
            Self::Holdup => &[ORDERS],
        }
    }

    pub(super) async fn stock(self, config: &Config, scenario: &Scenario) -> Result<()> {
        match self {
            Self::QuantityRow => baseline::stock(config, scenario).await,
            Self::UnitRows => unit_rows::stock(config, scenario).await,
            Self::Holdup => holdup::stock(config, scenario).await,
        }
    }

    /// The units of each item that the store would still sell.
    pub(super) async fn unsold(self, config: &Config) -> Result<BTreeMap<Rank, u64>> {
        match self {
            Self::QuantityRow | Self::UnitRows => baseline::unsold(config).await,
            Self::Holdup => holdup::unsold(config).await,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Done,
    SoldOut,
}

/// What a store has spent for all its buyers together.
#[derive(Default)]
pub(super) struct SharedCosts {
    pub(super) connection_time: Duration,
    pub(super) retries: u64,
    pub(super) deadlocks: u64,
}

/// What the buyers of one process share.
pub(super) enum Store {
    QuantityRow(Config),
    UnitRows(Config, Arc<[u64]>),
    Holdup(holdup::Store),
}

impl Store {
    pub(super) async fn open(strategy: Strategy, config: &Config, scenario: &Scenario) -> Result<Self> {
        Ok(match strategy {
            Strategy::QuantityRow => Self::QuantityRow(config.clone()),
            Strategy::UnitRows => Self::UnitRows(config.clone(), unit_rows::pool_sizes(scenario).into()),
            Strategy::Holdup => Self::Holdup(holdup::Store::open(config, scenario).await?),
        })
    }

    pub(super) async fn till(&self) -> Result<Till> {
        Ok(match self {
            Self::QuantityRow(config) => Till::QuantityRow(Session::open(config).await?),
            Self::UnitRows(config, pool_sizes) => Till::UnitRows(Session::open(config).await?, Arc::clone(pool_sizes)),
            Self::Holdup(store) => Till::Holdup(store.till().await?),
        })
    }

    pub(super) fn shared_costs(&self) -> SharedCosts {
        match self {
            Self::QuantityRow(_) | Self::UnitRows(..) => SharedCosts::default(),
            Self::Holdup(store) => store.shared_costs(),
        }
    }

    pub(super) async fn close(self) {
        if let Self::Holdup(store) = self {
            store.close().await;
        }
    }
}

/// Where one buyer is served.
pub(super) enum Till {
    QuantityRow(Session),
    UnitRows(Session, Arc<[u64]>),
    Holdup(holdup::Till),
}

impl Till {
    pub(super) async fn reserve(&mut self, order: &Order) -> Result<Answer> {
        match self {
            Self::QuantityRow(session) => quantity_row::reserve(session, order).await,
            Self::UnitRows(session, pool_sizes) => unit_rows::reserve(session, pool_sizes, order).await,
            Self::Holdup(till) => till.reserve(order).await,
        }
    }

    pub(super) async fn claim(&mut self, order: &Order) -> Result<()> {
        match self {
            Self::QuantityRow(session) | Self::UnitRows(session, _) => session.claim(order).await,
            Self::Holdup(till) => till.claim(order).await,
        }
    }

    pub(super) async fn claim_with_order(&mut self, order: &Order) -> Result<()> {
        match self {
            Self::QuantityRow(session) | Self::UnitRows(session, _) => session.claim_with_order(order).await,
            Self::Holdup(till) => till.claim_with_order(order).await,
        }
    }

    /// How long this buyer's own connection has been in use since the last call.
    pub(super) fn take_connection_time(&mut self) -> Duration {
        std::mem::take(match self {
            Self::QuantityRow(session) | Self::UnitRows(session, _) => &mut session.connection_time,
            Self::Holdup(till) => &mut till.connection_time,
        })
    }

    pub(super) async fn close(self) -> Result<()> {
        match self {
            Self::QuantityRow(session) | Self::UnitRows(session, _) => session.close().await,
            Self::Holdup(till) => till.close().await,
        }
    }
}
