//! Group commit. Requests that arrive while a transaction is in flight share the next one.
//!
//! Each kind of request has one fast lane, which all shops share. A request that needs a row which someone else holds
//! for long moves to that row's slow lane. A lane and its workers exist only while it has requests.

mod direct;
mod gate;
mod pipeline;
mod worker;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub(crate) use direct::Direct;
use gate::Gate;
use parking_lot::Mutex;
pub(crate) use pipeline::Pipeline;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use crate::ops::Batched;
use crate::store::{Blocker, Database, Retries};
use crate::{Error, Result};

const REQUESTS_PER_BATCH: usize = 512;
const LINES_PER_BATCH: usize = 2_000;
/// This many requests are worth a transaction beside the one in flight, so that one is prepared while the other commits.
/// With fewer, the extra commits cost more than the overlap saves.
const CROWD: usize = 96;

/// What the lanes of different kinds know of each other.
#[derive(Debug, Default)]
pub(crate) struct Contention {
    /// Rows that slow lanes have waited long for, with how many still are.
    stuck: Mutex<BTreeMap<Blocker, usize>>,
    gate: Gate,
    /// The requests in the batch that ended last.
    last_batch: AtomicUsize,
}

impl Contention {
    fn stuck_rows(&self) -> BTreeSet<Blocker> {
        self.stuck.lock().keys().cloned().collect()
    }
}

/// Marks a row as stuck until it is dropped.
struct StuckRow(Arc<Contention>, Blocker);

impl StuckRow {
    fn new(contention: &Arc<Contention>, row: &Blocker) -> Self {
        *contention.stuck.lock().entry(row.clone()).or_default() += 1;
        Self(Arc::clone(contention), row.clone())
    }
}

impl Drop for StuckRow {
    fn drop(&mut self) {
        let mut stuck = self.0.stuck.lock();
        if let Some(lanes) = stuck.get_mut(&self.1) {
            *lanes -= 1;
            if *lanes == 0 {
                stuck.remove(&self.1);
            }
        }
    }
}

pub(crate) struct Lanes<R: Batched> {
    database: Arc<Database>,
    contention: Arc<Contention>,
    room: Arc<Semaphore>,
    slow_room: Arc<Semaphore>,
    lanes: Mutex<HashMap<LaneId, Lane<R>>>,
}

/// The row that a slow lane waits for. `None` is the fast lane.
type LaneId = Option<Blocker>;

struct Lane<R: Batched> {
    queue: VecDeque<(R, Ticket<R>)>,
    workers: usize,
}

impl<R: Batched> Lane<R> {
    /// The most requests for the next batch. Two crowds go to two workers.
    fn share(&self) -> usize {
        let waiting = self.queue.len();
        let batches = if self.workers > 1 && waiting >= 2 * CROWD { 2 } else { 1 };
        waiting.div_ceil(batches).min(REQUESTS_PER_BATCH)
    }
}

struct Ticket<R: Batched> {
    /// Closed once the caller has timed out or gone.
    reply: oneshot::Sender<Result<R::Outcome>>,
    rounds: u32,
    retries: Retries,
    _room: OwnedSemaphorePermit,
    slow_room: Option<OwnedSemaphorePermit>,
}

impl<R: Batched> Ticket<R> {
    fn answer(self, result: Result<R::Outcome>) {
        // The room is freed first, so that a caller who sends one request after another is never turned away.
        drop((self._room, self.slow_room));
        let _ = self.reply.send(result);
    }
}

impl<R: Batched> Lanes<R> {
    pub(crate) fn new(database: &Arc<Database>, contention: &Arc<Contention>) -> Arc<Self> {
        let limit = database.config.queue_limit.get();
        Arc::new(Self {
            database: Arc::clone(database),
            contention: Arc::clone(contention),
            room: Arc::new(Semaphore::new(limit)),
            slow_room: Arc::new(Semaphore::new(limit.div_ceil(2))),
            lanes: Mutex::default(),
        })
    }

    pub(crate) fn queued(&self) -> usize {
        self.database.config.queue_limit.get() - self.room.available_permits()
    }

    pub(crate) async fn submit(self: &Arc<Self>, request: R) -> Result<R::Outcome> {
        let room = Arc::clone(&self.room).try_acquire_owned().map_err(|_| Error::Overloaded)?;
        let (reply, answer) = oneshot::channel();
        self.enqueue(
            None,
            request,
            Ticket { reply, rounds: 0, retries: Retries::default(), _room: room, slow_room: None },
        );
        let answer = timeout(self.database.config.timeout, answer).await.map_err(|_| Error::Timeout)?;
        answer.map_err(|_| Error::Unavailable("the task that ran the request has stopped".into()))?
    }

    fn enqueue(self: &Arc<Self>, id: LaneId, request: R, mut ticket: Ticket<R>) {
        if id.is_none() {
            ticket.slow_room = None;
        } else if ticket.slow_room.is_none() {
            let Ok(room) = Arc::clone(&self.slow_room).try_acquire_owned() else {
                return ticket.answer(Err(Error::Overloaded));
            };
            ticket.slow_room = Some(room);
            self.database.stats.lock().sent_to_slow_lane += 1;
        }

        let mut lanes = self.lanes.lock();
        let lane = lanes.entry(id.clone()).or_insert_with(|| Lane { queue: VecDeque::new(), workers: 0 });
        if ticket.rounds > 0 && id.is_none() {
            lane.queue.push_front((request, ticket));
        } else {
            lane.queue.push_back((request, ticket));
        }
        let wants_worker = match lane.workers {
            0 => true,
            _ if id.is_some() => false,
            1 => lane.queue.len() >= CROWD,
            // More would only split a hot item's batches, unless a whole batch is left waiting.
            workers => lane.queue.len() >= REQUESTS_PER_BATCH && 2 * workers < self.database.config.connections.get(),
        };
        if wants_worker {
            lane.workers += 1;
            drop(lanes);
            tokio::spawn(worker::Worker::new(Arc::clone(self), id).run());
        }
    }

    fn waiting(&self, id: &LaneId) -> usize {
        self.lanes.lock().get(id).map_or(0, |lane| lane.queue.len())
    }

    fn take_batch(&self, id: &LaneId) -> (Vec<R>, Vec<Ticket<R>>) {
        let (mut requests, mut tickets, mut lines) = (Vec::new(), Vec::new(), 0);
        let mut lanes = self.lanes.lock();
        let share = lanes.get(id).map_or(0, Lane::share);
        while requests.len() < share
            && lines < LINES_PER_BATCH
            && let Some((request, ticket)) = lanes.get_mut(id).and_then(|lane| lane.queue.pop_front())
        {
            if !ticket.reply.is_closed() {
                lines += request.lines();
                requests.push(request);
                tickets.push(ticket);
            }
        }
        (requests, tickets)
    }

    /// Takes a worker off its lane if nobody is waiting, or regardless if `must`. Says whether it did.
    fn retire(&self, id: &LaneId, must: bool) -> bool {
        let mut lanes = self.lanes.lock();
        let Some(lane) = lanes.get_mut(id) else { return true };
        while lane.queue.pop_front_if(|(_, ticket)| ticket.reply.is_closed()).is_some() {}
        if !must && !lane.queue.is_empty() {
            return false;
        }
        lane.workers -= 1;
        if lane.workers == 0 {
            lanes.remove(id);
        }
        true
    }
}
