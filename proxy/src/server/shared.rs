//! What all of one proxy's threads share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::clients::{Clients, Signal};
use crate::Mode;
use crate::accounting::findings::Origin;
use crate::accounting::history::History;
use crate::accounting::holds::{Details, HoldRegistry, LimitScope};
use crate::accounting::locks::LockTable;
use crate::auth::passwords::PasswordKey;
use crate::backend::{Cluster, NotReady, Quota};
use crate::fault::Fault;
use crate::server::Settings;
use crate::session::Checkers;
use crate::stats::Stats;

/// A broken backend fails every client alike, so the log gets a sample of the faults.
const MAX_LOGGED_FAULTS_PER_SECOND: u32 = 10;

const SERVER_IS_FULL: u16 = 1040;

/// MySQL's errors for `max_user_connections` and an account's own limit.
const ACCOUNT_IS_FULL: [u16; 2] = [1203, 1226];

pub(crate) struct Shared {
    pub(crate) mode: Mode,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) holds: Arc<HoldRegistry>,
    pub(crate) history: Mutex<History>,
    pub(crate) locks: Mutex<LockTable>,
    /// In transaction mode, for `pool.max_waiting_bytes` and `pool.max_prepared_bytes`.
    pub(crate) waiting_bytes: Arc<Quota>,
    pub(crate) prepared_bytes: Arc<Quota>,
    /// In session mode.
    pub(crate) checkers: Checkers,
    pub(crate) password_key: PasswordKey,
    pub(crate) draining: AtomicBool,
    pub(crate) clients_accepted: AtomicU64,
    client_faults: AtomicU64,
    last_fault: Mutex<Option<String>>,
    /// The result of the last check of readiness.
    pub(crate) not_ready: Mutex<Option<String>>,
    logged: Mutex<(Instant, u32)>,
}

impl Shared {
    pub(crate) fn new(settings: Settings, workers: usize, monitor: tokio::runtime::Handle) -> Self {
        let (holds, clients) = (Arc::new(HoldRegistry::new(workers, &settings.config)), Arc::<Clients>::default());
        Self {
            history: Mutex::new(History::new(holds.clock.started)),
            holds,
            mode: settings.config.pool.mode,
            cluster: Cluster::start(settings, Arc::clone(&clients), workers, monitor),
            clients,
            waiting_bytes: Arc::default(),
            prepared_bytes: Arc::default(),
            checkers: Checkers::default(),
            password_key: PasswordKey::default(),
            draining: AtomicBool::new(false),
            clients_accepted: AtomicU64::new(0),
            client_faults: AtomicU64::new(0),
            locks: Mutex::default(),
            last_fault: Mutex::default(),
            not_ready: Mutex::default(),
            logged: Mutex::new((Instant::now(), 0)),
        }
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.cluster.settings()
    }

    pub(crate) fn replace_settings(&self, settings: Settings) {
        self.holds.configure(&settings.config);
        self.cluster.reload(settings);
        self.clients.send_to_all(Signal::Reload);
    }

    pub(crate) fn upkeep(&self) {
        let now = Instant::now();
        let forgotten = self.holds.forget_silent_tags(now, self.settings().config.forget_tags_after);
        self.cluster.upkeep(now, |tag| forgotten.contains(tag));
        self.holds.upkeep(now);
        let capacity = if self.mode == Mode::Session { self.clients.count() } else { self.settings().config.pool.size };
        let mut history = self.history.lock();
        history.sample(self.holds.clock.date(now), self.holds.held_times(now), capacity as u64);
        history.keep_reading(self.holds.clock.date(now), || self.stats());
    }

    pub(crate) fn stats(&self) -> Stats {
        let Details { findings, statements, longest_holds } = self.holds.details(Instant::now);
        let mut stats = Stats { findings, statements, longest_holds, ..self.totals() };
        self.locks.lock().add_details(&mut stats);
        stats.sort();
        stats
    }

    /// Without findings and single holds.
    pub(crate) fn totals(&self) -> Stats {
        let (started, until) = (self.holds.clock.started, self.holds.clock.date(Instant::now()));
        let mut stats = Stats {
            started,
            until,
            window: until - started,
            clients: self.clients.count() as u64,
            clients_accepted: self.clients_accepted.load(Ordering::Relaxed),
            client_faults: self.client_faults.load(Ordering::Relaxed),
            turned_away: self.holds.turned_away(),
            tags: self.holds.totals(Instant::now),
            last_fault: self.last_fault.lock().clone(),
            ..Stats::default()
        };
        self.locks.lock().add_totals(&mut stats);
        self.cluster.add_figures(&mut stats);
        stats.sort();
        stats
    }

    /// Counts a refusal that idle clients may have caused. Those of a pool have no connection to MySQL.
    pub(crate) fn notice_crowding(&self, fault: &Fault, user: Option<&[u8]>) {
        let scope = match (fault, user) {
            (Fault::TooManyClients(_), _) => LimitScope::Everyone,
            _ if self.mode == Mode::Transaction => return,
            (Fault::Server(error), _) if error.code == SERVER_IS_FULL => LimitScope::Everyone,
            (Fault::Server(error), Some(user)) if ACCOUNT_IS_FULL.contains(&error.code) => {
                LimitScope::Account(Origin::user_name(user))
            }
            _ => return,
        };
        self.holds.count_turned_away(scope);
    }

    pub(crate) fn report(&self, client: std::net::SocketAddr, fault: &Fault) {
        self.notice_crowding(fault, None);
        if !fault.is_worth_logging() {
            return;
        }
        self.client_faults.fetch_add(1, Ordering::Relaxed);
        self.log(client, format_args!("{fault}"));
    }

    pub(crate) fn log(&self, client: std::net::SocketAddr, message: std::fmt::Arguments<'_>) {
        let (second, count) = &mut *self.logged.lock();
        if second.elapsed() >= Duration::from_secs(1) {
            (*second, *count) = (Instant::now(), 0);
        }
        if *count < MAX_LOGGED_FAULTS_PER_SECOND {
            *count += 1;
            *self.last_fault.lock() = Some(message.to_string());
            tracing::warn!(%client, "{message}");
        }
    }

    /// Whether a new client could be served now, or why not.
    pub(crate) async fn readiness(&self) -> Result<(), NotReady> {
        if self.draining.load(Ordering::Relaxed) {
            return Err(NotReady("the proxy is shutting down".into()));
        }
        let readiness = self.cluster.readiness().await;
        *self.not_ready.lock() = readiness.as_ref().err().map(NotReady::to_string);
        readiness
    }
}
