//! Ends a command that would otherwise wait for ever.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::backend::Pool;
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::net::Alarm;
use crate::server::{Client, Handle, Shared, Signal};

pub(super) struct Watchdog {
    handle: Arc<Handle>,
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    alarm: Alarm,
}

impl Watchdog {
    pub(super) fn new(client: &Client, pool: &Arc<Pool>) -> Self {
        let (handle, shared) = (Arc::clone(&client.handle), Arc::clone(&client.shared));
        Self { handle, shared, pool: Arc::clone(pool), alarm: Alarm::default() }
    }

    /// Returns when the client is killed or its server has stalled. A long statement on a live server may go on.
    pub(super) async fn expired(&mut self, mut since: Instant, stall_timeout: Duration) -> Fault {
        let half = stall_timeout / 2;
        loop {
            let is_killed = poll_fn(|cx| match self.handle.is_set(Signal::Kill) {
                true => Poll::Ready(true),
                false => self.alarm.poll_until(cx, since + half).map(|()| false),
            });
            if is_killed.await {
                return Fault::Killed;
            }
            if cold_path(|| self.finds_server_stalled(half)).await {
                return Fault::Stalled(stall_timeout);
            }
            since = Instant::now();
        }
    }

    async fn finds_server_stalled(&self, limit: Duration) -> bool {
        let thread = || self.handle.activity.lock().thread;
        let Some(watched @ (_, server)) = thread() else { return false };
        self.pool.is_stalled(server, limit, &self.shared.settings()).await && thread() == Some(watched)
    }
}
