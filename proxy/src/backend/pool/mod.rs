//! One server's connections in transaction mode, and the queue for them.

mod blame;
mod connection;
mod kinds;
mod queue;
mod quota;
mod slot;
mod statement_cache;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use connection::{Connection, Kind, Schema};
use parking_lot::Mutex;
pub(crate) use queue::{Obstacle, SlotRequest};
pub(crate) use quota::{Charge, Quota};
pub(crate) use slot::{ConnectionCriteria, Slot};
pub(crate) use statement_cache::{Prepared, Source};
pub(super) use statement_cache::{SERVER_COUNT, SERVER_LIMIT, StatementQuota};
use tokio::sync::{Notify, oneshot};

use self::queue::Queue;
use super::{Channel, Variables};
use crate::Config;
use crate::accounting::locks::LockStall;
use crate::fault::Congestion;
use crate::server::ClientId;
use crate::stats::{Blocked, PoolStats};

/// Writes sent to a replica by mistake must not keep the pool reconnecting.
const MIN_READ_ONLY_RETIREMENT_INTERVAL: Duration = Duration::from_secs(1);

/// On a busy pool the next client's reset comes sooner, and saves a login.
const ORPHAN_GRACE: Duration = Duration::from_secs(1);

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
    pub(super) statements: Arc<StatementQuota>,
    /// Tells [`Pool::keep_serving`] that a waiter was kept from a free slot.
    deferred: Notify,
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
            statements: Arc::default(),
            deferred: Notify::new(),
        };
        pool.configure(config);
        pool
    }

    pub(crate) fn configure(&self, config: &Config) {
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

    /// Why `request` cannot be served now, for an error message.
    pub(crate) fn congestion(&self, request: &SlotRequest) -> Congestion {
        let queue = &self.state.lock().queue;
        Congestion {
            obstacle: queue.obstacle(request).unwrap_or(Obstacle::Size(queue.size())),
            holders: queue.holders(),
            lock: queue.blame.worst_lock(),
        }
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

    /// Closes the idle connections that are dead, too old or too many, and unused statements. It runs once a second.
    pub(crate) fn upkeep(
        &self,
        now: Instant,
        is_forgotten: impl Fn(&str) -> bool,
        is_connected: impl Fn(ClientId) -> bool,
    ) {
        self.statements.pass_second();
        let mut state = self.state.lock();
        state.queue.blame.forget(is_forgotten);
        for (last_client, mut connection) in std::mem::take(&mut state.idle) {
            // A named lock that an unseen trigger took must not outlive its client.
            let is_orphaned = connection
                .unseen_state
                .is_some_and(|owner| now >= connection.idle_since + ORPHAN_GRACE && !is_connected(owner));
            if !is_orphaned && state.open <= state.queue.size() && state.is_usable(&mut connection, now) {
                connection.close_surplus_statements();
                state.idle.push((last_client, connection));
            } else {
                state.open -= 1;
            }
        }
    }

    pub(crate) fn set_lock_stalls(&self, stalls: &[LockStall]) {
        let queue = &mut self.state.lock().queue;
        if queue.blame.lock_stalls != stalls {
            queue.tick(Instant::now());
            queue.settle_blame();
            queue.blame.lock_stalls = stalls.to_vec();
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
