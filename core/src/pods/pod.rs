//! One database, as the commands and the HTTP API see it.

use std::ops::AddAssign;
use std::time::Duration;

use async_trait::async_trait;
use prometheus::core::Collector;
use serde::Serialize;

use super::ShopOperations;
use crate::{Error, Invalid, Inventory, Migrated, ShopId, SweepOptions, Swept};

/// A database that serves a set of shops. [`MysqlPod`](crate::MysqlPod) is the usual one, and `holdup_rollout::Pod`
/// has a Redis too.
#[async_trait]
pub trait Pod: Send + Sync {
    /// Its name.
    fn name(&self) -> &str;

    /// Its MySQL. Reserve and claim through [`shop`](Self::shop), since another store may decide.
    fn inventory(&self) -> &Inventory;

    /// One of its shops, for one request or command.
    async fn shop(&self, id: ShopId) -> PodResult<Box<dyn ShopOperations>>;

    /// Every shop that has stock here.
    async fn shops(&self) -> PodResult<Vec<ShopId>> {
        Ok(self.inventory().shops().await?)
    }

    /// Reaches MySQL now, and fails at once where a request would try for some seconds.
    async fn connect(&self) -> PodResult<()>;

    /// Reaches every store that requests need. Returns the name of the rollout's stage, which is `mysql-only` outside one.
    async fn check(&self) -> PodResult<&'static str>;

    /// Creates its tables, or brings them up to date.
    async fn migrate(&self) -> PodResult<Migrated>;

    /// As [`Inventory::sweep`]. It also repairs a second store that has fallen behind.
    async fn sweep(&self, options: &SweepOptions) -> PodResult<PodSwept>;

    /// Its metrics, to register once.
    fn metrics(&self) -> Box<dyn Collector>;

    /// Gives writes in the background up to `limit` to finish, and disconnects.
    async fn close(&self, limit: Duration);
}

/// A pod's name: 1 to 64 letters, digits, `-`, `_` and `.`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodName(String);

impl PodName {
    /// Checks the name.
    pub fn new(name: &str) -> Result<Self, Invalid> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if (1..=64).contains(&name.len()) && name.bytes().all(is_allowed) {
            return Ok(Self(name.to_owned()));
        }
        Err(Invalid(format!("a pod's name is 1 to 64 letters, digits, `-`, `_` and `.`, not {name:?}")))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The result of a call to a [`Pod`] or one of its shops.
pub type PodResult<T> = Result<T, PodError>;

/// Why a call to a [`Pod`] or one of its shops gave no outcome.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PodError {
    /// The trouble is with MySQL, or with the input.
    #[error(transparent)]
    Core(#[from] Error),
    /// No pod has the shop.
    #[error("shop {0} is in no pod; add it to a pod's `shops`")]
    UnmappedShop(ShopId),
    /// The operation would not be right at the stage that the pod's rollout is in. This holds the reason.
    #[error("{0}")]
    WrongStage(String),
    /// The trouble is with a rollout, or with its Redis.
    #[error("{message}")]
    Rollout {
        /// The cause.
        message: String,
        /// Whether it may pass.
        is_retryable: bool,
    },
}

impl PodError {
    /// Whether the same call, with the same id, may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Core(error) => error.is_retryable(),
            Self::UnmappedShop(_) | Self::WrongStage(_) => false,
            Self::Rollout { is_retryable, .. } => *is_retryable,
        }
    }
}

/// What one sweep of a pod did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct PodSwept {
    /// Reservations marked as expired.
    pub expired: u64,
    /// Pending claims and restocks that were folded into their ledger rows.
    pub settled: u64,
    /// Pools of unit rows that were refilled.
    pub pools_topped_up: u64,
    /// Released and expired reservations that were deleted.
    pub pruned: u64,
    /// Stock events that were written.
    pub events: u64,
    /// Reservations and stock counts that were put right in a store that had fallen behind.
    pub repaired: u64,
}

impl From<Swept> for PodSwept {
    fn from(Swept { expired, settled, pools_topped_up, pruned, events }: Swept) -> Self {
        Self { expired, settled, pools_topped_up, pruned, events, repaired: 0 }
    }
}

impl AddAssign for PodSwept {
    fn add_assign(&mut self, other: Self) {
        self.expired += other.expired;
        self.pools_topped_up += other.pools_topped_up;
        self.settled += other.settled;
        self.pruned += other.pruned;
        self.events += other.events;
        self.repaired += other.repaired;
    }
}
