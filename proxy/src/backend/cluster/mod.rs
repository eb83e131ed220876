//! The servers in the settings, as one primary and its replicas.

mod election;
mod figures;
mod fitness;
#[cfg(test)]
mod fixtures;
mod freshness;
mod observed;
mod primary;
mod reads;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Instant;

use holdup_wire::Greeting;
use parking_lot::{Mutex, RwLock};
use tokio::runtime;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

pub(crate) use self::election::NoPrimary;
use self::figures::RouteCounts;
pub(super) use self::observed::{Observation, Observed};
pub(crate) use self::reads::ReplicaRead;
use super::account::Accounts;
use super::monitor::{self, MonitorConnection};
use super::{Backend, BackendId, MonitorError, Thread};
use crate::BackendAddress;
use crate::fault::Fault;
use crate::server::{Clients, Settings};

struct Topology {
    /// In the order of the settings.
    members: Vec<Arc<Backend>>,
    primary: Result<Arc<Backend>, NoPrimary>,
    /// The latest primary, also while there is none.
    last_primary: Option<Arc<Backend>>,
    /// When `primary` last changed.
    since: Instant,
    /// A reload has changed `backend`, and that server has not been probed since.
    is_backend_new: bool,
    switches: u64,
    /// Every server that something still uses, with the tasks that run while it is a member.
    known: Vec<(Weak<Backend>, Vec<AbortHandle>)>,
    next_id: u32,
}

pub(crate) struct Cluster {
    settings: RwLock<Arc<Settings>>,
    /// Locked before any server's own state.
    topology: RwLock<Topology>,
    pub(crate) accounts: Accounts,
    clients: Arc<Clients>,
    /// The monitor's own, so that neither a scrape nor a busy client delays it.
    runtime: runtime::Handle,
    /// The latest from a primary, on which clients' greetings are modelled.
    greeting: Mutex<Option<Greeting>>,
    /// Notified after each probe and each reload.
    probed: Notify,
    pub(super) sample_wanted: Notify,
    /// Notified when a replica may have become current, or unfit.
    pub(super) replica_progress: Notify,
    waiting_for_primary: AtomicUsize,
    /// Pooled connections to whichever server was the primary.
    pub(super) opened_on_primary: AtomicU64,
    /// One for each relay thread.
    routes: Vec<Mutex<RouteCounts>>,
    /// The tags whose read-only transactions have needed the primary.
    unmovable_transactions: Mutex<HashSet<Arc<str>>>,
}

impl Cluster {
    pub(crate) fn start(
        settings: Settings,
        clients: Arc<Clients>,
        workers: usize,
        runtime: runtime::Handle,
    ) -> Arc<Self> {
        let cluster = Arc::new(Self {
            settings: RwLock::new(Arc::new(settings)),
            topology: RwLock::new(Topology {
                members: Vec::new(),
                primary: Err(NoPrimary::Starting),
                last_primary: None,
                since: Instant::now(),
                is_backend_new: false,
                switches: 0,
                known: Vec::new(),
                next_id: 0,
            }),
            accounts: Accounts::default(),
            clients,
            runtime,
            greeting: Mutex::default(),
            probed: Notify::new(),
            sample_wanted: Notify::new(),
            replica_progress: Notify::new(),
            waiting_for_primary: AtomicUsize::new(0),
            opened_on_primary: AtomicU64::new(0),
            routes: (0..workers).map(|_| Mutex::default()).collect(),
            unmovable_transactions: Mutex::default(),
        });
        cluster.list_members(&mut cluster.topology.write());
        cluster.runtime.spawn(monitor::keep_sampling(Arc::clone(&cluster)));
        cluster
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.read())
    }

    pub(crate) fn reload(self: &Arc<Self>, settings: Settings) {
        let mut topology = self.topology.write();
        let old = std::mem::replace(&mut *self.settings.write(), Arc::new(settings));
        let new = self.settings();
        let (old, new) = (&old.config, &new.config);
        let tls = |config: &crate::Config| (config.backend_tls, config.backend_ca.clone(), config.backend_verify);
        for member in &topology.members {
            member.pool.configure(new);
            member.health.reset();
            if tls(old) != tls(new) {
                member.pool.retire_connections();
            }
            if new.monitor.is_none() {
                *member.observed.lock() = Observed::default();
            }
            member.monitor.reload();
        }
        topology.is_backend_new = old.backend != new.backend;
        self.accounts.invalidate_logins();
        let trust = |config: &crate::Config| {
            (config.pool.trusted_programs.clone(), config.pool.trust_unseen_triggers, config.monitor.clone())
        };
        if trust(old) != trust(new) {
            self.accounts.invalidate_catalogues();
        }
        self.list_members(&mut topology);
    }

    /// Makes the members those of the settings. A server that stays keeps its pool and its role.
    fn list_members(self: &Arc<Self>, topology: &mut Topology) {
        let settings = self.settings();
        let mut old = std::mem::take(&mut topology.members);
        for address in settings.config.servers() {
            let member = match old.iter().position(|member| member.address == *address) {
                Some(index) => old.swap_remove(index),
                None => self.add_member(topology, address, &settings),
            };
            topology.members.push(member);
        }
        for removed in old {
            let own = topology.known.iter().filter(|(known, _)| known.as_ptr() == Arc::as_ptr(&removed));
            own.flat_map(|(_, tasks)| tasks).for_each(AbortHandle::abort);
            removed.pool.retire_connections();
            removed.pool.upkeep(Instant::now(), |_| false, |_| true);
            removed.monitor.close_idle();
        }
        topology.known.retain(|(known, _)| known.strong_count() > 0);
        self.review(topology, false);
    }

    fn add_member(
        self: &Arc<Self>,
        topology: &mut Topology,
        address: &BackendAddress,
        settings: &Settings,
    ) -> Arc<Backend> {
        topology.next_id += 1;
        let backend = Arc::new(Backend::new(BackendId(topology.next_id), address.clone(), &settings.config));
        let for_pool = Arc::clone(&backend);
        let tasks = [
            self.runtime.spawn(monitor::keep_probing(Arc::clone(self), Arc::clone(&backend))),
            self.runtime.spawn(monitor::keep_confirming(Arc::clone(self), Arc::clone(&backend))),
            self.runtime.spawn(async move { for_pool.pool.keep_serving().await }),
        ];
        topology.known.push((Arc::downgrade(&backend), tasks.iter().map(|task| task.abort_handle()).collect()));
        backend
    }

    pub(super) fn members(&self) -> Vec<Arc<Backend>> {
        self.topology.read().members.clone()
    }

    /// Also a server that a reload has removed, while a client still has a connection to it.
    pub(crate) fn find(&self, id: BackendId) -> Option<Arc<Backend>> {
        self.topology.read().known.iter().filter_map(|(known, _)| known.upgrade()).find(|backend| backend.id == id)
    }

    /// It runs once a second.
    pub(crate) fn upkeep(&self, now: Instant, is_forgotten: impl Fn(&str) -> bool) {
        self.accounts.drop_old_logins();
        self.members()
            .iter()
            .for_each(|member| member.pool.upkeep(now, &is_forgotten, |id| self.clients.find(id).is_some()));
        self.routes.iter().for_each(|routes| routes.lock().retain(|(tag, _), _| !is_forgotten(tag)));
        self.unmovable_transactions.lock().retain(|tag| !is_forgotten(tag));
    }

    /// Runs `sql` on the primary as the monitor. `privilege` is what a `GRANT` would have to give for it.
    pub(crate) async fn query_primary(&self, sql: &str, privilege: &str) -> Result<Vec<Vec<String>>, MonitorError> {
        let primary = self.monitored_primary()?;
        self.query(&primary, &mut *primary.monitor.for_queries.lock().await, sql, privilege).await
    }

    /// The same over the connection that is kept for the catalogue.
    pub(super) async fn query_catalogue(&self, sql: &str) -> Result<Vec<Vec<String>>, MonitorError> {
        let primary = self.monitored_primary()?;
        self.query(&primary, &mut *primary.monitor.for_catalogue.lock().await, sql, "SELECT ON *.*").await
    }

    /// Runs a `KILL` of `thread` as the monitor.
    pub(crate) async fn kill_as_monitor(
        &self,
        backend: &Arc<Backend>,
        thread: Thread,
        sql: &str,
    ) -> Result<(), MonitorError> {
        self.settings().config.monitor.as_ref().ok_or(MonitorError::NotConfigured)?;
        // The id would be someone else's on another server of the same name.
        let status = backend.observed.lock().history.status().filter(|status| status.peer == thread.peer).cloned();
        let is_mariadb = status.ok_or_else(Fault::no_connection)?.is_mariadb;
        let privilege = if is_mariadb { "CONNECTION ADMIN ON *.*" } else { "CONNECTION_ADMIN ON *.*" };
        self.query(backend, &mut *backend.monitor.for_queries.lock().await, sql, privilege).await.map(drop)
    }

    fn monitored_primary(&self) -> Result<Arc<Backend>, MonitorError> {
        self.settings().config.monitor.as_ref().ok_or(MonitorError::NotConfigured)?;
        self.primary().ok_or(MonitorError::NoPrimary)
    }

    async fn query(
        &self,
        primary: &Arc<Backend>,
        connection: &mut MonitorConnection,
        sql: &str,
        privilege: &str,
    ) -> Result<Vec<Vec<String>>, MonitorError> {
        let answer = connection.ask(primary, &self.settings(), sql).await;
        answer.map_err(|error| connection.explain(error, privilege))
    }

    /// `None` until the monitor has reached the primary.
    pub(crate) fn primary_is_mariadb(&self) -> Option<bool> {
        Some(self.primary()?.observed.lock().history.last_status.as_ref()?.is_mariadb)
    }
}
