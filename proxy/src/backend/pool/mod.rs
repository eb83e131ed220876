//! The backend connections of transaction mode, and everything about them that clients share.

mod blame;
mod connection;
mod kinds;
mod queue;
mod quota;
mod slot;
mod statement_cache;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use connection::{Connection, Kind, Schema};
use futures_util::future::join_all;
use holdup_wire::Greeting;
use parking_lot::Mutex;
pub(crate) use queue::{Obstacle, SlotRequest};
pub(crate) use quota::Charge;
pub(crate) use slot::{ConnectionCriteria, Slot, Waiting};
pub(super) use statement_cache::SERVER_COUNT;
pub(crate) use statement_cache::{Prepared, Source};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, oneshot};

use self::queue::Queue;
use self::statement_cache::StatementQuota;
use super::{Account, Channel, Credentials, Greeted, Scope, Variables};
use crate::fault::{Congestion, Fault};
use crate::server::{ClientId, Settings};
use crate::stats::{Blocked, PoolStats};
use crate::{Config, PoolConfig};

/// Short-lived connections beside the pool, with which logins are checked and statements killed when it is full.
const MAX_SIDE_CONNECTIONS: usize = 4;

/// Writes sent to a replica by mistake must not keep the pool reconnecting.
const MIN_READ_ONLY_RETIREMENT_INTERVAL: Duration = Duration::from_secs(1);

fn wake(waiter: oneshot::Sender<()>) {
    // A waiter that has gone frees the slot as it is dropped.
    let _ = waiter.send(());
}

struct State {
    queue: Queue<oneshot::Sender<()>>,
    /// The one that has been idle longest first. Its last client is beside it, so that a search touches no other.
    idle: Vec<(Option<ClientId>, Box<Connection>)>,
    /// Idle, lent or being opened.
    open: usize,
    opened: u64,
    /// Connections from before the last retirement are closed when their holds end.
    generation: u64,
    retired_for_read_only: Option<Instant>,
}

impl State {
    fn is_usable(&self, idle: &mut Connection, now: Instant) -> bool {
        // The server applies the last client's `wait_timeout`, and must not be caught in the act.
        let expires = idle.expires.min(idle.idle_since + idle.variables.wait_timeout / 2);
        idle.generation == self.generation && now < expires && idle.channel.link.is_silent()
    }
}

pub(crate) struct Pool {
    state: Mutex<State>,
    /// The latest. A client that has waited may have an older one.
    pub(super) config: Mutex<PoolConfig>,
    accounts: Mutex<HashMap<Arc<str>, Arc<Account>>>,
    side_connections: Semaphore,
    pub(crate) waiting_bytes: Arc<quota::Quota>,
    pub(crate) prepared_bytes: Arc<quota::Quota>,
    pub(super) statements: Arc<StatementQuota>,
    /// Held while a catalogue is read in the background.
    pub(super) reloading: tokio::sync::Mutex<()>,
    /// Tells [`Pool::keep_serving`] that a waiter was kept from a free slot.
    deferred: Notify,
    /// The backend's latest, on which clients' greetings are modelled.
    greeting: Mutex<Option<Greeting>>,
    /// The last login that worked, with which a probe can end without a failed one.
    good_login: Mutex<Option<Kind>>,
    /// When each server was last probed, and whether it greeted in time.
    probes: tokio::sync::Mutex<HashMap<SocketAddr, (Instant, bool)>>,
}

impl Pool {
    pub(crate) fn new(config: &Config) -> Self {
        let queue = Queue::new(Instant::now());
        let pool = Self {
            state: Mutex::new(State {
                queue,
                idle: Vec::new(),
                open: 0,
                opened: 0,
                generation: 0,
                retired_for_read_only: None,
            }),
            config: Mutex::default(),
            accounts: Mutex::default(),
            side_connections: Semaphore::new(MAX_SIDE_CONNECTIONS),
            waiting_bytes: Arc::default(),
            prepared_bytes: Arc::default(),
            statements: Arc::default(),
            reloading: tokio::sync::Mutex::default(),
            deferred: Notify::new(),
            greeting: Mutex::default(),
            good_login: Mutex::default(),
            probes: tokio::sync::Mutex::default(),
        };
        pool.configure(config);
        pool
    }

    pub(crate) fn configure(&self, config: &Config) {
        *self.config.lock() = config.pool.clone();
        self.invalidate_logins();
        let queue = &mut self.state.lock().queue;
        queue.configure(config.pool.size, &config.budgets, Instant::now(), wake);
        self.watch(queue);
    }

    /// Call it after a change to the queue.
    #[inline]
    fn watch<W>(&self, queue: &mut Queue<W>) {
        if std::mem::take(&mut queue.has_deferred) {
            self.deferred.notify_one();
        }
    }

    /// Serves the waiters that were kept from another kind's free slot. Time alone can give them the right to it.
    pub(crate) async fn keep_serving(&self) {
        loop {
            self.deferred.notified().await;
            tokio::time::sleep(kinds::GRACE).await;
            let queue = &mut self.state.lock().queue;
            queue.serve(Instant::now(), wake);
            self.watch(queue);
        }
    }

    /// Takes a slot if one is free, or else hands the request back.
    pub(crate) fn try_take(self: &Arc<Self>, request: SlotRequest, now: Instant) -> Result<Slot, SlotRequest> {
        let taken = self.state.lock().queue.try_take(&request, now);
        if taken.is_ok() { Ok(Slot::new(Arc::clone(self), request)) } else { Err(request) }
    }

    /// Takes a slot, or a place in the queue for one.
    pub(crate) fn request(
        self: &Arc<Self>,
        request: SlotRequest,
        max_waiting: usize,
        now: Instant,
    ) -> Result<Result<Slot, Waiting>, Fault> {
        let queue = &mut self.state.lock().queue;
        match queue.try_take(&request, now) {
            Ok(()) => Ok(Ok(Slot::new(Arc::clone(self), request))),
            Err(obstacle) if queue.waiting >= max_waiting => {
                Err(Fault::QueueFull(max_waiting, Congestion { obstacle, holders: queue.holders() }))
            }
            Err(_) => {
                let (waiter, granted) = oneshot::channel();
                let ticket = queue.join(&request, waiter, now);
                self.watch(queue);
                Ok(Err(Waiting { pool: Arc::clone(self), request, ticket: Some(ticket), granted }))
            }
        }
    }

    /// Why `request` cannot be served now, for an error message.
    pub(crate) fn congestion(&self, request: &SlotRequest) -> Congestion {
        let queue = &self.state.lock().queue;
        Congestion {
            obstacle: queue.obstacle(request).unwrap_or(Obstacle::Size(queue.size())),
            holders: queue.holders(),
        }
    }

    pub(crate) fn account(&self, user: &Arc<str>) -> Arc<Account> {
        Arc::clone(self.accounts.lock().entry(Arc::clone(user)).or_default())
    }

    pub(crate) fn invalidate_logins(&self) {
        self.accounts.lock().values().for_each(|account| account.invalidate_logins());
    }

    /// Returns once every account's new holds would be judged by the programs in `scope` as they are now.
    pub(crate) async fn catch_up_catalogues(self: &Arc<Self>, scope: &Scope, settings: &Arc<Settings>) {
        if *scope != Scope::default() {
            let catalogues: Vec<_> = self.accounts.lock().values().map(|one| Arc::clone(&one.catalogue)).collect();
            join_all(catalogues.into_iter().map(|catalogue| catalogue.catch_up(scope.clone(), self, settings))).await;
        }
    }

    /// For when the backend or the trusted programs have changed.
    pub(crate) fn invalidate_catalogues(&self) {
        self.accounts.lock().values().for_each(|account| account.catalogue.invalidate(Scope::everything()));
    }

    /// The server is at `max_prepared_stmt_count`. Lent connections close their statements as they come back.
    ///
    /// Returns whether the pool had any.
    #[cold]
    pub(crate) fn evict_statements(&self) -> bool {
        let had_any = self.statements.withdraw();
        self.state.lock().idle.iter_mut().for_each(|(_, connection)| connection.close_surplus_statements());
        had_any
    }

    /// Replaces every connection as it becomes free. New ones resolve the backend's name again.
    pub(crate) fn retire_connections(&self) {
        self.state.lock().generation += 1;
    }

    /// The server refused a write: after a failover, the backend's name leads to another.
    pub(crate) fn found_read_only(&self) {
        let mut state = self.state.lock();
        if state.retired_for_read_only.is_none_or(|at| at.elapsed() >= MIN_READ_ONLY_RETIREMENT_INTERVAL) {
            state.retired_for_read_only = Some(Instant::now());
            state.generation += 1;
        }
    }

    pub(crate) async fn side_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.side_connections.acquire().await.ok()
    }

    /// Logs in to the backend, or to the one `server` of those that its name has stood for.
    pub(crate) async fn connect(
        &self,
        settings: &Settings,
        who: &Credentials<'_>,
        server: Option<SocketAddr>,
    ) -> Result<Channel, Fault> {
        let greeted = match server {
            Some(address) => Greeted::connect_at(settings, address).await?,
            None => {
                Greeted::connect(settings).await.inspect(|new| *self.greeting.lock() = Some(new.greeting.clone()))?
            }
        };
        let channel = who.log_in(greeted, settings).await?;
        *self.good_login.lock() = Some(Kind { user: who.user.into(), flags: who.flags });
        Ok(channel)
    }

    /// Ends a connection that was opened only for its greeting. MySQL holds failed logins against the proxy's host.
    async fn dismiss(self: Arc<Self>, greeted: Greeted, settings: Arc<Settings>) {
        let login = self.good_login.lock().clone();
        let Some((password, login)) = login.and_then(|login| Some((settings.passwords.get(&login.user)?, login)))
        else {
            return greeted.decline(&settings);
        };
        let credentials = Credentials::new(&login.user, password, login.flags);
        if let Err(Fault::Server(_)) = credentials.log_in(greeted, &settings).await {
            *self.good_login.lock() = None;
        }
    }

    pub(crate) async fn backend_greeting(&self, settings: &Settings) -> Result<Greeting, Fault> {
        let known = || self.greeting.lock().clone().or_else(|| settings.health.last_greeting());
        if let Some(greeting) = known() {
            return Ok(greeting);
        }
        let _turn = self.side_turn().await;
        if let Some(greeting) = known() {
            return Ok(greeting);
        }
        let greeted = Greeted::connect(settings).await?;
        let greeting = self.greeting.lock().insert(greeted.greeting.clone()).clone();
        greeted.decline(settings);
        Ok(greeting)
    }

    /// Tells a server that has stopped from one that is working on a long statement: only that one still greets.
    pub(crate) async fn is_stalled(
        self: &Arc<Self>,
        server: SocketAddr,
        limit: Duration,
        settings: &Arc<Settings>,
    ) -> bool {
        let asked = Instant::now();
        let mut probes = self.probes.lock().await;
        probes.retain(|_, (at, is_stalled)| *at + if *is_stalled { Duration::ZERO } else { limit } >= asked);
        if let Some((_, is_stalled)) = probes.get(&server) {
            return *is_stalled;
        }
        let answer = Greeted::answer_of(settings, server, limit).await;
        let is_stalled = answer.is_none();
        if let Some(Ok(greeted)) = answer {
            tokio::spawn(Arc::clone(self).dismiss(greeted, Arc::clone(settings)));
        }
        probes.insert(server, (Instant::now(), is_stalled));
        if is_stalled {
            self.retire_connections();
        }
        is_stalled
    }

    /// Closes the idle connections that are dead, too old or too many, and unused statements. It runs once a second.
    pub(crate) fn upkeep(&self, now: Instant, is_forgotten: impl Fn(&str) -> bool) {
        self.accounts.lock().values().for_each(|account| account.drop_old_logins());
        self.statements.pass_second();
        let mut state = self.state.lock();
        state.queue.blame.forget(is_forgotten);
        for (last_client, mut connection) in std::mem::take(&mut state.idle) {
            if state.open <= state.queue.size() && state.is_usable(&mut connection, now) {
                connection.close_surplus_statements();
                state.idle.push((last_client, connection));
            } else {
                state.open -= 1;
            }
        }
    }

    pub(crate) fn stats(&self) -> (PoolStats, Vec<Blocked>) {
        let mut state = self.state.lock();
        state.queue.tick(Instant::now());
        state.queue.settle_blame();
        let State { queue, open, opened, .. } = &*state;
        let [size, open, lent, pinned, waiting] =
            [queue.size(), *open, queue.lent, queue.pinned, queue.waiting].map(|n| n as u64);
        (PoolStats { size, open, lent, pinned, waiting, opened: *opened }, queue.blame.read())
    }
}
