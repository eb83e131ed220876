use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::SemaphorePermit;

use super::{CROWD, LaneId, Lanes, REQUESTS_PER_BATCH, StuckRow, Ticket};
use crate::ops::{Batched, Verdict};
use crate::store::{Blocker, Class, LockWait, Session, wait_until_free};
use crate::{Error, Result};

/// Longer than other shared transactions hold a row, and short beside a checkout.
const FAST_WAIT: Duration = Duration::from_millis(50);
/// A slow lane's lock wait doubles between these, so that it outlasts a queue of slow holders yet shares connections.
/// The last is below the session's own limit on a lock wait, which can roll back the whole transaction.
const FIRST_SLOW_WAIT: Duration = Duration::from_millis(250);
const LAST_SLOW_WAIT: Duration = Duration::from_millis(2_750);
/// A request that has had to look again this often goes on alone.
const ROUNDS_IN_FAST_LANE: u32 = 16;
const RETURNS_TO_FAST_LANE: u32 = 3;
const PAUSE_WITHOUT_PROGRESS: Duration = Duration::from_millis(5);

/// Runs one lane's batches until the lane is empty.
pub(super) struct Worker<R: Batched> {
    lanes: Arc<Lanes<R>>,
    lane: LaneId,
    lock_wait: Duration,
    stuck: Option<StuckRow>,
    is_retired: bool,
}

impl<R: Batched> Worker<R> {
    pub(super) fn new(lanes: Arc<Lanes<R>>, lane: LaneId) -> Self {
        let lock_wait = if lane.is_some() { FIRST_SLOW_WAIT } else { FAST_WAIT };
        Self { lanes, lane, lock_wait, stuck: None, is_retired: false }
    }

    pub(super) async fn run(mut self) {
        let lanes = Arc::clone(&self.lanes);
        loop {
            self.gather().await;
            if lanes.retire(&self.lane, false) {
                break;
            }
            let permit = self.pass_gate(&lanes).await;
            // The lane's other worker may have emptied it meanwhile.
            let pause = if lanes.waiting(&self.lane) > 0 { self.round(&lanes).await } else { Duration::ZERO };
            drop(permit);
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
        self.is_retired = true;
    }

    /// Callers who were just answered are often about to ask again. This lets them run first, and sets no timer.
    async fn gather(&self) {
        // A yield wakes another of the runtime's threads, and is wasted if the only such caller has already asked.
        let mut seen = usize::from(self.lanes.contention.last_batch.load(Relaxed) <= 1);
        while let waiting = self.lanes.waiting(&self.lane)
            && (seen + 1..REQUESTS_PER_BATCH).contains(&waiting)
        {
            seen = waiting;
            tokio::task::yield_now().await;
        }
    }

    /// Only a small batch of the fast lane waits at the gate.
    async fn pass_gate<'a>(&self, lanes: &'a Lanes<R>) -> Option<SemaphorePermit<'a>> {
        if self.lane.is_some() {
            return None;
        }
        let mut wait = pin!(lanes.contention.gate.enter());
        match wait.as_mut().now_or_never() {
            Some(permit) => permit,
            None if lanes.waiting(&self.lane) >= CROWD => None,
            None => {
                let permit = wait.await;
                self.gather().await;
                permit
            }
        }
    }

    /// Returns how long to pause before the next round.
    async fn round(&mut self, lanes: &Lanes<R>) -> Duration {
        // The batch is taken last, so that it has everyone who arrived during the waits.
        let mut session = match self.open(lanes).await {
            Ok(Some(session)) => session,
            Ok(None) => return self.lengthen_wait(),
            Err(error) => {
                let (requests, tickets) = lanes.take_batch(&self.lane);
                return self.fail(requests, tickets, &error, false);
            }
        };
        let (mut requests, tickets) = self.send_back_newcomers(lanes.take_batch(&self.lane));
        if requests.is_empty() {
            return Duration::ZERO;
        }
        lanes.database.stats.batched(R::OPERATION, requests.len());

        // A slow lane has just found its rows free, and must be able to wait for them.
        let stuck = if self.lane.is_none() { lanes.contention.stuck_rows() } else { BTreeSet::new() };
        let lock_wait = LockWait { limit: Some(self.lock_wait), stuck };
        let result = R::run(&mut session, &mut requests, &lock_wait).await;
        // If this fails the connection is closed, which rolls back as well.
        let _ = session.rollback().await;
        drop(session);
        lanes.contention.last_batch.store(requests.len(), Relaxed);
        match result {
            Ok(verdicts) => self.deliver(requests, tickets, verdicts),
            Err(error) => self.fail(requests, tickets, &error, true),
        }
    }

    /// A slow lane first waits for its row while it holds no other. `None` if the row is still taken.
    async fn open<'a>(&mut self, lanes: &'a Lanes<R>) -> Result<Option<Session<'a>>> {
        let Some(row) = &self.lane else { return lanes.database.session(Class::Fast, R::TAG).await.map(Some) };
        let mut session = lanes.database.session(Class::Slow(row.shop()), R::TAG).await?;
        let is_free = wait_until_free(&mut session, row, self.lock_wait).await?;
        self.stuck = (!is_free).then(|| StuckRow::new(&lanes.contention, row));
        Ok(is_free.then_some(session))
    }

    /// If the row came free quickly, it was only popular. A transaction for each such row would lengthen the waits that
    /// filled the slow lanes, so its requests rejoin the fast lane, unless that has failed them too often.
    fn send_back_newcomers(&self, (requests, tickets): (Vec<R>, Vec<Ticket<R>>)) -> (Vec<R>, Vec<Ticket<R>>) {
        if !matches!(self.lane, Some(Blocker::Stock(_))) || self.has_waited_long() {
            return (requests, tickets);
        }
        let (newcomers, others): (Vec<_>, Vec<_>) =
            requests.into_iter().zip(tickets).partition(|(_, ticket)| ticket.rounds <= RETURNS_TO_FAST_LANE);
        for (request, ticket) in newcomers.into_iter().rev() {
            self.send(None, request, ticket);
        }
        others.into_iter().unzip()
    }

    fn has_waited_long(&self) -> bool {
        self.lock_wait > FIRST_SLOW_WAIT
    }

    fn lengthen_wait(&mut self) -> Duration {
        self.lock_wait = (2 * self.lock_wait).min(LAST_SLOW_WAIT);
        PAUSE_WITHOUT_PROGRESS
    }

    fn deliver(&mut self, requests: Vec<R>, tickets: Vec<Ticket<R>>, verdicts: Vec<Verdict<R::Outcome>>) -> Duration {
        let mut has_answered = false;
        let mut again = Vec::new();
        for ((request, mut ticket), verdict) in requests.into_iter().zip(tickets).zip(verdicts) {
            ticket.rounds += 1;
            match verdict {
                Verdict::Done(outcome) => {
                    has_answered = true;
                    ticket.answer(Ok(outcome));
                }
                Verdict::Blocked(row) => self.send(Some(row), request, ticket),
                Verdict::Again if ticket.rounds > ROUNDS_IN_FAST_LANE => self.send_alone(request, ticket),
                Verdict::Again => again.push((request, ticket)),
            }
        }
        // They go to the front of the queue, and keep their order.
        for (request, ticket) in again.into_iter().rev() {
            self.send(None, request, ticket);
        }
        if has_answered || self.lane.is_none() { Duration::ZERO } else { self.lengthen_wait() }
    }

    fn fail(&self, requests: Vec<R>, tickets: Vec<Ticket<R>>, error: &Error, has_run: bool) -> Duration {
        tracing::debug!(%error, operation = R::OPERATION.word(), requests = requests.len(), "a transaction failed");
        // A bad row or a locked key may be one request's trouble. Alone, each finds out whether it is theirs.
        let is_alone = matches!(self.lane, Some(Blocker::Reservation(_)));
        let may_be_one = *error == Error::Busy || (!error.is_retryable() && requests.len() > 1);
        let splits = has_run && may_be_one && !is_alone;
        let mut pause = None;
        for (request, mut ticket) in requests.into_iter().zip(tickets).rev() {
            ticket.rounds += 1;
            if splits {
                pause = Some(Duration::ZERO);
                self.send_alone(request, ticket);
            } else if let Some(wanted) = ticket.retries.after(error) {
                pause = pause.max(Some(wanted));
                self.send(self.lane.clone(), request, ticket);
            } else {
                ticket.answer(Err(error.clone()));
            }
        }
        self.lanes.database.stats.lock().retries += u64::from(pause.is_some());
        pause.unwrap_or_default()
    }

    fn send_alone(&self, request: R, ticket: Ticket<R>) {
        self.send(Some(Blocker::Reservation(request.key().clone())), request, ticket);
    }

    fn send(&self, lane: LaneId, request: R, ticket: Ticket<R>) {
        self.lanes.enqueue(lane, request, ticket);
    }
}

impl<R: Batched> Drop for Worker<R> {
    /// A runtime that shuts down drops its tasks. The lane must not go on counting this one.
    fn drop(&mut self) {
        if !self.is_retired {
            self.lanes.retire(&self.lane, true);
        }
    }
}
