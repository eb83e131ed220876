//! Waits for a primary, and for a slot in a server's pool.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::time::timeout_at;

use super::Session;
use super::checkout::Needs;
use super::client_conn::ClientConn;
use crate::backend::{Backend, Obstacle, ReplicaRead, Slot, SlotRequest};
use crate::fault::{Congestion, Fault, interrupted};
use crate::server::Client;

/// How long a read waits for a replica's pool before it goes to the primary. A burst is over by then.
const REPLICA_WAIT: Duration = Duration::from_millis(250);

impl Session<'_> {
    /// Returns the slot, and how long the client waited for it.
    pub(super) async fn queue_for_slot(
        &mut self,
        read: Option<&ReplicaRead>,
        wanted: SlotRequest,
        needs: Needs,
        asked: Instant,
    ) -> Result<(Slot, Duration), Fault> {
        let since = *self.attempt.waiting_since.get_or_insert_with(Instant::now);
        let client = &*self.client;
        let mut taking = pin!(async {
            match read {
                Some(read) => take_replica_slot(client, &read.backend, &wanted, since).await,
                None => take_slot(client, &wanted, needs, since).await,
            }
        });
        let (slot, waited) = match taking.as_mut().now_or_never() {
            Some(slot) => (slot, Duration::ZERO),
            None => {
                let _counted = self.client.meter.start_wait(&wanted.tag, asked);
                (unless_given_up(self.client, &mut self.conn, taking).await.flatten(), asked.elapsed())
            }
        };
        if slot.as_ref().is_err_and(|fault| !matches!(fault, Fault::ReplicaBusy)) {
            self.client.meter.count_refusal(&wanted.tag, waited);
        }
        let slot = slot?;
        if read.is_none() {
            self.known_primary = Some(Arc::clone(slot.backend()));
        }
        Ok((slot, waited))
    }
}

/// One `pool.wait_timeout` covers all of it, however often the primary changes.
async fn take_slot(client: &Client, wanted: &SlotRequest, needs: Needs, since: Instant) -> Result<Slot, Fault> {
    let (cluster, settings, config) = (&client.shared.cluster, &*client.settings, &client.settings.config.pool);
    loop {
        let backend = match needs.needs_no_data {
            true => cluster.any_server(settings).await?,
            false => cluster.await_primary(since, settings).await?,
        };
        let mut waiting = match Slot::take_or_queue(&backend, wanted.clone(), config.max_waiting, Instant::now())? {
            Ok(slot) => return Ok(slot),
            Err(waiting) => waiting,
        };
        // It needs no waker: a change of the primary wakes every client.
        let is_in_wrong_queue = || !needs.needs_no_data && !backend.is_primary();
        let demoted = poll_fn(|_| if is_in_wrong_queue() { Poll::Ready(()) } else { Poll::Pending });
        tokio::select! {
            biased;
            () = demoted => {}
            granted = timeout_at((since + config.wait_timeout).into(), waiting.slot()) => {
                return granted.ok().flatten().ok_or_else(|| Fault::WaitTimeout(config.wait_timeout, waiting.congestion()));
            }
        }
    }
}

/// Only its tag's budget can keep a read waiting or refuse it, and only while the replica is in order.
async fn take_replica_slot(
    client: &Client,
    replica: &Arc<Backend>,
    wanted: &SlotRequest,
    since: Instant,
) -> Result<Slot, Fault> {
    let config = &client.settings.config.pool;
    let must_stay =
        |congestion: &Congestion| matches!(congestion.obstacle, Obstacle::Max(..)) && replica.serves_reads();
    let mut waiting = match Slot::take_or_queue(replica, wanted.clone(), config.max_waiting, Instant::now()) {
        Ok(Ok(slot)) => return Ok(slot),
        Ok(Err(waiting)) => waiting,
        Err(Fault::QueueFull(_, congestion)) if !must_stay(&congestion) => return Err(Fault::ReplicaBusy),
        Err(fault) => return Err(fault),
    };
    let deadline = since + config.wait_timeout;
    loop {
        if let Ok(granted) = timeout_at(deadline.min(Instant::now() + REPLICA_WAIT).into(), waiting.slot()).await {
            return granted.ok_or(Fault::ReplicaBusy);
        }
        let congestion = waiting.congestion();
        if !must_stay(&congestion) {
            return Err(Fault::ReplicaBusy);
        }
        if Instant::now() >= deadline {
            return Err(Fault::WaitTimeout(config.wait_timeout, congestion));
        }
    }
}

/// Ends a wait if the client hangs up or gets a `KILL QUERY`: its statement must not run long after that.
pub(super) async fn unless_given_up<T>(
    client: &Client,
    conn: &mut ClientConn,
    wait: impl Future<Output = T>,
) -> Result<T, Fault> {
    let giving_up = poll_fn(|cx| {
        if client.handle.is_interrupted() {
            return Poll::Ready(interrupted().into());
        }
        loop {
            if let Err(error) = ready!(conn.link.poll_fill(cx)) {
                return Poll::Ready(Fault::client(error));
            }
        }
    });
    tokio::select! {
        biased;
        fault = giving_up => Err(fault),
        outcome = wait => Ok(outcome),
    }
}
