//! Ends a command that would otherwise wait for ever.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::clients::{Client, Handle, Signal};
use crate::fault::Fault;
use crate::net::Alarm;
use crate::pool::Pool;
use crate::shared::Shared;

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
    pub(super) async fn bark(&mut self, mut since: Instant, stall_timeout: Duration) -> Fault {
        let half = stall_timeout / 2;
        loop {
            let is_killed = poll_fn(|cx| match self.handle.has(cx, Signal::Kill) {
                true => Poll::Ready(true),
                false => self.alarm.poll_until(cx, since + half).map(|()| false),
            });
            if is_killed.await {
                return Fault::Killed;
            }
            let thread = || self.handle.activity.lock().thread;
            if let Some(watched @ (_, server)) = thread()
                && Box::pin(self.pool.is_stalled(server, half, &self.shared.settings())).await
                && thread() == Some(watched)
            {
                return Fault::Stalled(stall_timeout);
            }
            since = Instant::now();
        }
    }
}
