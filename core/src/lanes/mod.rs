//! Group commit. Requests that arrive while a transaction is in flight share the next one.
//!
//! Each shop has a fast lane for each kind of request. A request that needs a row which someone else holds for long
//! moves to that row's slow lane. A lane and its workers exist only while it has requests.

mod turns;
mod worker;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use self::turns::Turns;
use crate::book::Blocker;
use crate::db::{Database, Retries};
use crate::ops::Batched;
use crate::{Error, Result, ShopId};

const REQUESTS_PER_BATCH: usize = 512;
const LINES_PER_BATCH: usize = 2_000;
/// This many requests are worth a transaction beside the one in flight, so that one is prepared while the other commits.
/// With fewer, the extra commits cost more than the overlap saves.
const CROWD: usize = 96;

/// What the lanes of different kinds know of each other.
#[derive(Debug, Default)]
pub(crate) struct Crossing {
    /// Rows that slow lanes have waited long for, and still are.
    stuck: Mutex<Vec<(ShopId, Blocker)>>,
    turns: Turns,
}

impl Crossing {
    fn stuck_rows(&self, shop: ShopId) -> Vec<Blocker> {
        self.stuck.lock().iter().filter(|(owner, _)| *owner == shop).map(|(_, row)| row.clone()).collect()
    }
}

pub(crate) struct Lanes<R: Batched> {
    database: Arc<Database>,
    crossing: Arc<Crossing>,
    room: Arc<Semaphore>,
    slow_room: Arc<Semaphore>,
    lanes: Mutex<HashMap<LaneId, Lane<R>>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct LaneId {
    shop: ShopId,
    /// `None` is the fast lane.
    waits_for: Option<Blocker>,
}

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
    pub(crate) fn new(database: &Arc<Database>, crossing: &Arc<Crossing>) -> Arc<Self> {
        let limit = database.config.queue_limit.get();
        Arc::new(Self {
            database: Arc::clone(database),
            crossing: Arc::clone(crossing),
            room: Arc::new(Semaphore::new(limit)),
            slow_room: Arc::new(Semaphore::new(limit.div_ceil(2))),
            lanes: Mutex::default(),
        })
    }

    pub(crate) fn queued(&self) -> usize {
        self.database.config.queue_limit.get() - self.room.available_permits()
    }

    pub(crate) async fn submit(self: &Arc<Self>, shop: ShopId, request: R) -> Result<R::Outcome> {
        let room = Arc::clone(&self.room).try_acquire_owned().map_err(|_| Error::Overloaded)?;
        let served = async {
            let id = LaneId { shop, waits_for: None };
            if let Some(outcome) = self.shortcut(shop, &request).await {
                return Ok(outcome);
            }
            let (reply, answer) = oneshot::channel();
            self.enqueue(
                id,
                request,
                Ticket { reply, rounds: 0, retries: Retries::default(), _room: room, slow_room: None },
            );
            answer.await.map_err(|_| Error::Unavailable("the task that ran the request has stopped".into()))?
        };
        timeout(self.database.config.timeout, served).await.map_err(|_| Error::Timeout)?
    }

    /// Runs beside the lanes, so that a lock that it meets holds up nobody else.
    async fn shortcut(&self, shop: ShopId, request: &R) -> Option<R::Outcome> {
        if self.queued() > 1 {
            return None;
        }
        // Boxed, or every request would carry and copy this future's kilobytes.
        let outcome = Box::pin(request.shortcut(&self.database, shop)).await?;
        self.database.stats.batched(R::OPERATION, 1);
        Some(outcome)
    }

    fn enqueue(self: &Arc<Self>, id: LaneId, request: R, mut ticket: Ticket<R>) {
        if id.waits_for.is_none() {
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
        if ticket.rounds > 0 && id.waits_for.is_none() {
            lane.queue.push_front((request, ticket));
        } else {
            lane.queue.push_back((request, ticket));
        }
        let is_crowded = id.waits_for.is_none() && lane.queue.len() >= CROWD;
        if lane.workers == 0 || (lane.workers == 1 && is_crowded) {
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
