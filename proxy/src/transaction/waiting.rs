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
use crate::backend::{ReplicaRead, Slot, SlotRequest};
use crate::fault::{Fault, interrupted};
use crate::server::Client;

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
        let mut taking = pin!(take_slot(self.client, read, &wanted, needs, since));
        let (slot, waited) = match taking.as_mut().now_or_never() {
            Some(slot) => (slot, Duration::ZERO),
            None => {
                let _counted = self.client.meter.start_wait(&wanted.tag, asked);
                (unless_given_up(self.client, &mut self.conn, taking).await.flatten(), asked.elapsed())
            }
        };
        let slot = slot.inspect_err(|_| self.client.meter.count_refusal(&wanted.tag, waited))?;
        if read.is_none() {
            self.known_primary = Some(Arc::clone(slot.backend()));
        }
        Ok((slot, waited))
    }
}

/// One `pool.wait_timeout` covers all of it, however often the primary changes.
async fn take_slot(
    client: &Client,
    read: Option<&ReplicaRead>,
    wanted: &SlotRequest,
    needs: Needs,
    since: Instant,
) -> Result<Slot, Fault> {
    let (cluster, settings, config) = (&client.shared.cluster, &*client.settings, &client.settings.config.pool);
    loop {
        let backend = match read {
            Some(read) => Arc::clone(&read.backend),
            None if needs.needs_no_data => cluster.any_server(settings).await?,
            None => cluster.await_primary(since, settings).await?,
        };
        let mut waiting = match Slot::take_or_queue(&backend, wanted.clone(), config.max_waiting, Instant::now())? {
            Ok(slot) => return Ok(slot),
            Err(waiting) => waiting,
        };
        // It needs no waker: a change of the primary wakes every client.
        let is_in_wrong_queue = || read.is_none() && !needs.needs_no_data && !backend.is_primary();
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
