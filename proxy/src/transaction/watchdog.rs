//! Ends a command that would otherwise wait for ever.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::backend::Cluster;
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::net::Alarm;
use crate::server::{Client, Handle, Signal};

pub(super) struct Watchdog {
    handle: Arc<Handle>,
    cluster: Arc<Cluster>,
    alarm: Alarm,
}

impl Watchdog {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            handle: Arc::clone(&client.handle),
            cluster: Arc::clone(&client.shared.cluster),
            alarm: Alarm::default(),
        }
    }

    /// Returns when the client is killed or its server has stalled. A long statement on a live server may go on.
    pub(super) async fn expired(&mut self, mut since: Instant, stall_timeout: Duration) -> Fault {
        let half = stall_timeout / 2;
        loop {
            let sleeping = poll_fn(|cx| {
                if self.handle.is_set(Signal::Kill) {
                    return Poll::Ready(Some(Fault::Killed));
                }
                if self.handle.take(Signal::Cluster) && has_lost_replica(&self.handle) {
                    return Poll::Ready(Some(Fault::ReplicaDown));
                }
                self.alarm.poll_until(cx, since + half).map(|()| None)
            });
            if let Some(fault) = sleeping.await {
                return fault;
            }
            if cold_path(|| self.finds_server_stalled(half)).await {
                return Fault::Stalled(stall_timeout);
            }
            since = Instant::now();
        }
    }

    async fn finds_server_stalled(&self, limit: Duration) -> bool {
        let thread = || self.handle.activity.lock().thread;
        let Some((watched, backend)) = thread().and_then(|thread| Some((thread, self.cluster.find(thread.backend)?)))
        else {
            return false;
        };
        backend.is_stalled(watched.peer, limit, &self.cluster.settings()).await && thread() == Some(watched)
    }
}

#[cold]
fn has_lost_replica(handle: &Handle) -> bool {
    let replica = handle.activity.lock().abandonable_replica.clone();
    replica.is_some_and(|replica| replica.is_down())
}
