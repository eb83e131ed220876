//! Each strategy's side of a run: what a process's buyers share, and what each has alone.

use std::sync::Arc;
use std::time::Duration;

use holdup_core::{Config, Inventory};

use super::baseline::Session;
use super::{Answer, Site, Strategy, holdup, http, quantity_row, redis, stage, unit_rows};
use crate::bench::scenario::{Order, Scenario};
use crate::{Error, Result};

/// What a store has spent for all its buyers together.
#[derive(Default)]
pub(in crate::bench) struct SharedCosts {
    pub(in crate::bench) connection_time: Duration,
    pub(in crate::bench) retries: u64,
    pub(in crate::bench) deadlocks: u64,
}

impl SharedCosts {
    pub(super) fn of<'a>(inventories: impl IntoIterator<Item = &'a Inventory>) -> Self {
        inventories.into_iter().map(Inventory::stats).fold(Self::default(), |sum, stats| Self {
            connection_time: sum.connection_time + stats.connection_time,
            retries: sum.retries + stats.retries,
            deadlocks: sum.deadlocks + stats.deadlocks,
        })
    }
}

/// What the buyers of one process share.
pub(in crate::bench) enum Store {
    QuantityRow(Config),
    UnitRows(Config, Arc<[u64]>),
    Redis(Config, redis::Counters),
    Holdup(holdup::Store),
    Http(http::Store),
    Stage(stage::Client),
}

impl Store {
    pub(in crate::bench) async fn open(strategy: Strategy, site: Site<'_>, scenario: &Scenario) -> Result<Self> {
        let config = site.config;
        Ok(match strategy {
            Strategy::QuantityRow => Self::QuantityRow(config.clone()),
            Strategy::UnitRows => Self::UnitRows(config.clone(), unit_rows::pool_sizes(scenario).into()),
            Strategy::Redis => Self::Redis(config.clone(), site.counters().await?),
            Strategy::Http => Self::Http(http::Store::open(config, scenario).await?),
            Strategy::StageRedis | Strategy::StageShadow | Strategy::StageMysql => {
                Self::Stage(stage::Client::open(site.redis()?, config, scenario)?)
            }
            Strategy::Holdup => Self::Holdup(holdup::Store::open(config, scenario).await?),
        })
    }

    pub(in crate::bench) async fn client(&self) -> Result<Client> {
        Ok(match self {
            Self::QuantityRow(config) => Client::QuantityRow(Session::open(config).await?),
            Self::UnitRows(config, pool_sizes) => {
                Client::UnitRows(Session::open(config).await?, Arc::clone(pool_sizes))
            }
            Self::Redis(config, counters) => Client::Redis(Session::open(config).await?, counters.clone()),
            Self::Http(store) => Client::Http(store.client()),
            Self::Stage(client) => Client::Stage(client.clone()),
            Self::Holdup(store) => Client::Holdup(store.client().await?),
        })
    }

    pub(in crate::bench) fn shared_costs(&self) -> SharedCosts {
        match self {
            Self::QuantityRow(_) | Self::UnitRows(..) | Self::Redis(..) => SharedCosts::default(),
            Self::Http(store) => store.shared_costs(),
            Self::Stage(client) => client.shared_costs(),
            Self::Holdup(store) => store.shared_costs(),
        }
    }

    pub(in crate::bench) async fn close(self) {
        match self {
            Self::QuantityRow(_) | Self::UnitRows(..) | Self::Redis(..) => {}
            Self::Holdup(store) => store.close().await,
            Self::Http(store) => store.close().await,
            Self::Stage(client) => client.close().await,
        }
    }
}

/// Where one buyer is served.
pub(in crate::bench) enum Client {
    QuantityRow(Session),
    UnitRows(Session, Arc<[u64]>),
    Redis(Session, redis::Counters),
    Holdup(holdup::Client),
    Http(http::Client),
    Stage(stage::Client),
}

impl Client {
    pub(in crate::bench) async fn reserve(&mut self, order: &Order) -> Result<Answer> {
        match self {
            Self::QuantityRow(session) => quantity_row::reserve(session, order).await,
            Self::UnitRows(session, pool_sizes) => unit_rows::reserve(session, pool_sizes, order).await,
            Self::Redis(_, counters) => counters.reserve(order).await,
            Self::Holdup(client) => client.reserve(order).await,
            Self::Http(client) => client.reserve(order).await,
            Self::Stage(client) => client.reserve(order).await,
        }
    }

    pub(in crate::bench) async fn claim(&mut self, order: &Order) -> Result<()> {
        match self {
            Self::QuantityRow(session) | Self::UnitRows(session, _) => session.claim(order).await,
            Self::Redis(ledger, counters) => counters.claim(ledger, order, None).await,
            Self::Holdup(client) => client.claim(order).await,
            Self::Http(client) => client.claim(order).await,
            Self::Stage(client) => client.claim(order).await,
        }
    }

    pub(in crate::bench) async fn claim_with_order(&mut self, order: &Order, before_commit: Duration) -> Result<()> {
        match self {
            Self::QuantityRow(session) | Self::UnitRows(session, _) => {
                session.order(order, &session.deduct(order), before_commit).await
            }
            Self::Redis(ledger, counters) => counters.claim(ledger, order, Some(before_commit)).await,
            Self::Holdup(client) => client.claim_with_order(order, before_commit).await,
            Self::Http(_) | Self::Stage(_) => {
                Err(Error::Buyers("this strategy has no claim in the buyer's own transaction".into()))
            }
        }
    }

    /// How long this buyer's own connection has been in use since the last call.
    pub(in crate::bench) fn take_connection_time(&mut self) -> Duration {
        std::mem::take(match self {
            Self::QuantityRow(session) | Self::UnitRows(session, _) | Self::Redis(session, _) => {
                &mut session.connection_time
            }
            Self::Holdup(holdup::Client { session: Some(session), .. }) => &mut session.connection_time,
            Self::Holdup(_) | Self::Http(_) | Self::Stage(_) => return Duration::ZERO,
        })
    }

    pub(in crate::bench) async fn close(self) -> Result<()> {
        match self {
            Self::QuantityRow(session) | Self::UnitRows(session, _) | Self::Redis(session, _) => session.close().await,
            Self::Holdup(holdup::Client { session: Some(session), .. }) => session.close().await,
            Self::Holdup(_) | Self::Http(_) | Self::Stage(_) => Ok(()),
        }
    }
}
