//! The right to one of the pool's connections, as a guard: no error path can leak it.

use std::hint;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use holdup_wire::{Command, code};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::queue::{Obstacle, SlotRequest, Ticket};
use super::statement_cache::StatementCache;
use super::{Connection, Kind, wake};
use crate::backend::{Backend, Cluster, Credentials, Variables};
use crate::cold_path::cold_path;
use crate::fault::{Congestion, Fault};
use crate::server::ClientId;

/// A connection that has been idle for longer is pinged before use, as its server may have vanished without a word.
const TRUSTED_IDLE_TIME: Duration = Duration::from_secs(2);

/// How many of the connections that would do are compared for the best fit.
const MAX_CANDIDATES: usize = 32;

/// What a client needs of a connection, and what would save it work.
pub(crate) struct ConnectionCriteria<'a> {
    pub(crate) kind: &'a Kind,
    /// The password from its login, used if a reload has removed the user.
    pub(crate) old_password: &'a str,
    pub(crate) variables: &'a Arc<Variables>,
    /// For a reset to put back while it is at it. It is zero unless the client writes.
    pub(crate) insert_id: u64,
    pub(crate) schema: Option<&'a str>,
    pub(crate) client: ClientId,
    /// All but a plain read could meet another client's unseen state.
    pub(crate) needs_clean: bool,
    pub(crate) worker: usize,
    /// Where a new connection must go, if not wherever the server's name leads.
    pub(crate) peer: Option<SocketAddr>,
}

impl ConnectionCriteria<'_> {
    const PERFECT_FIT: u8 = 0b1_1111;

    /// The index of the idle connection that takes least work to use. That is nearly always the client's last one.
    fn choose(&self, idle: &[(Option<ClientId>, Box<Connection>)]) -> Option<usize> {
        let recent = || idle.iter().enumerate().rev();
        let own = recent().take(MAX_CANDIDATES).find(|(_, (last_client, _))| *last_client == Some(self.client));
        let perfect = own.filter(|(_, (_, connection))| self.fit(connection) == Some(Self::PERFECT_FIT));
        perfect.map(|(index, _)| index).or_else(|| {
            let fitting = recent().filter_map(|(index, (_, connection))| Some((self.fit(connection)?, index)));
            fitting.take(MAX_CANDIDATES).max().map(|(_, index)| index)
        })
    }

    fn needs_reset(&self, connection: &Connection) -> bool {
        self.needs_clean && !connection.is_clean_for(self.client)
    }

    fn fit(&self, connection: &Connection) -> Option<u8> {
        // No command takes a session's schema away again.
        let would_do = connection.kind == *self.kind && (self.schema.is_some() || connection.schema.is_none());
        would_do.then(|| {
            u8::from(!self.needs_reset(connection)) << 4
                | u8::from(connection.schema.as_deref() == self.schema) << 3
                | u8::from(connection.variables.fingerprint() == self.variables.fingerprint()) << 2
                | u8::from(connection.worker == self.worker) << 1
                | u8::from(connection.last_client == Some(self.client))
        })
    }
}

/// A place in the queue. Dropping it gives up the place, or the slot if that has just been granted.
pub(crate) struct Waiting {
    backend: Arc<Backend>,
    request: SlotRequest,
    ticket: Option<Ticket>,
    granted: oneshot::Receiver<()>,
}

impl Waiting {
    /// A cancelled call keeps the place.
    pub(crate) async fn slot(&mut self) -> Option<Slot> {
        (&mut self.granted).await.ok()?;
        self.ticket.take().map(|_| Slot::new(Arc::clone(&self.backend), self.request.clone()))
    }

    pub(crate) fn congestion(&self) -> Congestion {
        self.backend.pool.congestion(&self.request)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let queue = &mut self.backend.pool.state.lock().queue;
        if !queue.leave(&self.request, ticket, Instant::now()) {
            queue.release(&self.request, Instant::now(), wake);
            self.backend.pool.watch(queue);
        }
    }
}

pub(crate) struct Slot {
    backend: Arc<Backend>,
    request: SlotRequest,
    /// Whether one of the pool's open connections is this slot's, or is being opened for it.
    has_connection: bool,
    returned: Option<Box<Connection>>,
}

impl Slot {
    fn new(backend: Arc<Backend>, request: SlotRequest) -> Self {
        Self { backend, request, has_connection: false, returned: None }
    }

    /// Takes a slot if one is free, or else hands the request back.
    pub(crate) fn try_take(backend: &Arc<Backend>, request: SlotRequest, now: Instant) -> Result<Self, SlotRequest> {
        let taken = backend.pool.state.lock().queue.try_take(&request, now);
        if taken.is_ok() { Ok(Self::new(Arc::clone(backend), request)) } else { Err(request) }
    }

    /// Takes a slot, or a place in the queue for one.
    pub(crate) fn take_or_queue(
        backend: &Arc<Backend>,
        request: SlotRequest,
        max_waiting: usize,
        now: Instant,
    ) -> Result<Result<Self, Waiting>, Fault> {
        let queue = &mut backend.pool.state.lock().queue;
        match queue.try_take(&request, now) {
            Ok(()) => Ok(Ok(Self::new(Arc::clone(backend), request))),
            Err(obstacle) if queue.waiting >= max_waiting => Err(Fault::QueueFull(
                max_waiting,
                Congestion { obstacle, holders: queue.holders(), lock: queue.blame.worst_lock() },
            )),
            Err(_) => {
                let (waiter, granted) = oneshot::channel();
                let ticket = queue.join(&request, waiter, now);
                backend.pool.watch(queue);
                Ok(Err(Waiting { backend: Arc::clone(backend), request, ticket: Some(ticket), granted }))
            }
        }
    }

    pub(crate) fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }

    pub(crate) fn request(&self) -> &SlotRequest {
        &self.request
    }

    /// Only a new pin can be refused.
    pub(crate) fn amend(&mut self, request: SlotRequest) -> Result<(), Obstacle> {
        let request = SlotRequest { kind: self.request.kind, ..request };
        if request != self.request {
            let queue = &mut self.backend.pool.state.lock().queue;
            queue.amend(&self.request, &request, Instant::now(), wake)?;
            self.backend.pool.watch(queue);
            self.request = request;
        }
        Ok(())
    }

    /// Finds a live connection of the right kind, or opens one.
    pub(crate) async fn connection(
        &mut self,
        criteria: &ConnectionCriteria<'_>,
        cluster: &Cluster,
        now: Instant,
    ) -> Result<Box<Connection>, Fault> {
        loop {
            let mut connection = match self.take_idle(criteria, now) {
                Ok(connection) => connection,
                Err(in_the_way) => return cold_path(|| self.open(criteria, cluster, in_the_way)).await,
            };
            if connection.worker != criteria.worker {
                hint::cold_path();
                connection.worker = criteria.worker;
                // This fails only when descriptors have run out. The connection then stays with its old thread.
                let _ = connection.channel.link.move_to_this_thread();
            }
            let resets = criteria.needs_reset(&connection);
            if resets && !connection.can_reset {
                cold_path(|| connection.channel.close()).await;
            } else if (!resets && now < connection.idle_since + TRUSTED_IDLE_TIME)
                || cold_path(|| self.answers(&mut connection, resets.then_some(criteria), cluster)).await
            {
                return Ok(connection);
            }
        }
    }

    /// Without a fitting connection this makes room for a new one, and returns any that had to go for that.
    fn take_idle(
        &mut self,
        criteria: &ConnectionCriteria<'_>,
        now: Instant,
    ) -> Result<Box<Connection>, Option<Box<Connection>>> {
        let mut state = self.backend.pool.state.lock();
        state.open -= usize::from(std::mem::replace(&mut self.has_connection, true));
        while let Some(index) = criteria.choose(&state.idle) {
            let (_, mut connection) = state.idle.remove(index);
            if state.is_usable(&mut connection, now) {
                return Ok(connection);
            }
            state.open -= 1;
        }
        if state.open >= state.queue.size() && !state.idle.is_empty() {
            return Err(Some(state.idle.remove(0).1));
        }
        state.open += 1;
        Err(None)
    }

    /// Whether it answers a reset, or else a ping.
    async fn answers(
        &self,
        connection: &mut Connection,
        reset_for: Option<&ConnectionCriteria<'_>>,
        cluster: &Cluster,
    ) -> bool {
        let asking = async {
            if let Some(criteria) = reset_for {
                return connection.reset(criteria.variables, criteria.insert_id).await;
            }
            connection.channel.enqueue(&[code::PING]);
            connection.channel.answer(Command::Ping).await.map(drop)
        };
        let answer = timeout(cluster.settings().config.connect_timeout, asking).await;
        if answer.is_err() {
            // The other idle ones would each take as long to fail.
            self.backend.pool.retire_connections();
        }
        answer.is_ok_and(|answer| answer.is_ok())
    }

    /// Opens a connection for this slot, after closing the one that it replaces.
    pub(crate) async fn open(
        &self,
        criteria: &ConnectionCriteria<'_>,
        cluster: &Cluster,
        in_the_way: Option<Box<Connection>>,
    ) -> Result<Box<Connection>, Fault> {
        if let Some(connection) = in_the_way {
            connection.channel.close().await;
        }
        let generation = self.backend.pool.state.lock().generation;
        // Read second, and not the client's own: a reload may have changed the password while it waited.
        let settings = cluster.settings();
        let password = settings.passwords.get(&criteria.kind.user).map_or(criteria.old_password, |password| password);
        let credentials = Credentials::new(&criteria.kind.user, password, criteria.kind.flags);
        let (account, opened) = (cluster.accounts.get(&criteria.kind.user), Instant::now());
        let mut channel = self.backend.connect(&settings, &credentials, criteria.peer).await?;
        let limit = settings.config.login_timeout;
        let looking = timeout(limit, Connection::start(&mut channel, &account, opened));
        let (variables, origin, can_reset) = looking.await.unwrap_or(Err(Fault::LoginTimeout(limit)))?;
        self.backend.pool.state.lock().opened += 1;
        cluster.opened_on_primary.fetch_add(self.backend.is_primary().into(), Ordering::Relaxed);
        Ok(Box::new(Connection {
            channel,
            kind: criteria.kind.clone(),
            variables,
            schema: None,
            statements: StatementCache::new(&self.backend.pool.statements),
            last_client: None,
            unseen_state: None,
            has_insert_id: false,
            can_reset,
            origin,
            generation,
            // Connections that were opened together should not all be replaced together.
            expires: Instant::now() + settings.config.pool.max_age.mul_f64(rand::random_range(0.8..=1.0)),
            idle_since: Instant::now(),
            worker: criteria.worker,
        }))
    }

    /// Frees the slot, and offers its connection to the next client. Just dropping the slot closes the connection.
    pub(crate) fn give_back(mut self, mut connection: Box<Connection>, now: Instant) {
        connection.idle_since = now;
        connection.close_surplus_statements();
        self.returned = Some(connection);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let now = self.returned.as_ref().map_or_else(Instant::now, |connection| connection.idle_since);
        let mut state = self.backend.pool.state.lock();
        let is_wanted = |connection: &mut Box<Connection>| {
            connection.generation == state.generation && now < connection.expires && state.open <= state.queue.size()
        };
        match self.returned.take_if(is_wanted) {
            Some(connection) => state.idle.push((connection.last_client, connection)),
            None => state.open -= usize::from(self.has_connection),
        }
        state.queue.release(&self.request, now, wake);
        self.backend.pool.watch(&mut state.queue);
    }
}
