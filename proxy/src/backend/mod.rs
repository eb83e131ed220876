//! The MySQL servers: connections to them, their pools, and what the proxy has learnt from them.
//!
//! A [`Backend`] is one server. The [`Cluster`] knows which of them is the primary, and which replicas are current.

mod account;
mod catalogue;
mod channel;
mod cluster;
mod connect;
mod defaults;
mod health;
mod login;
mod monitor;
mod pool;
mod side;
pub(crate) mod variables;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

pub(crate) use account::{Account, LoginRequest, Profile, SetOutcome};
pub(crate) use catalogue::{Catalogue, Risk, Scope};
pub(crate) use channel::{Answer, Channel, Progress, Thread};
pub(crate) use cluster::{Cluster, NoPrimary, ReplicaRead};
pub(crate) use connect::Greeted;
pub use health::NotReady;
pub(crate) use login::{Credentials, scramble};
pub(crate) use monitor::MonitorError;
use parking_lot::Mutex;
pub(crate) use pool::{
    Charge, Connection, ConnectionCriteria, Kind, Obstacle, Prepared, Quota, Schema, Slot, SlotRequest, Source,
};
pub(crate) use variables::Variables;

use self::cluster::Observed;
use self::health::Health;
use self::monitor::MonitorAccess;
use self::pool::Pool;
use self::side::SideConnections;
use crate::{BackendAddress, Config};

/// Tells a server from all others that the proxy has had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BackendId(u32);

/// One server.
pub(crate) struct Backend {
    pub(crate) id: BackendId,
    pub(crate) address: BackendAddress,
    pub(crate) health: Health,
    /// It stays empty in session mode.
    pub(crate) pool: Pool,
    side: SideConnections,
    monitor: MonitorAccess,
    observed: Mutex<Observed>,
    is_primary: AtomicBool,
    is_replaced: AtomicBool,
    /// The moved reads that wait for it or run on it.
    moved_reads: AtomicUsize,
}

impl Backend {
    fn new(id: BackendId, address: BackendAddress, config: &Config) -> Self {
        Self {
            id,
            address,
            health: Health::default(),
            pool: Pool::new(config),
            side: SideConnections::default(),
            monitor: MonitorAccess::default(),
            observed: Mutex::default(),
            is_primary: AtomicBool::new(false),
            is_replaced: AtomicBool::new(true),
            moved_reads: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub(crate) fn is_primary(&self) -> bool {
        self.is_primary.load(Ordering::Acquire)
    }

    /// Whether clients must leave it: it is not the primary, nor the last one while no other has been found.
    #[inline]
    pub(crate) fn is_replaced(&self) -> bool {
        self.is_replaced.load(Ordering::Acquire)
    }
}
