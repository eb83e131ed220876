//! The connected clients, and the signals that reach their tasks from outside.

use std::collections::HashMap;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::accounting::holds::Meter;
use crate::backend::{Backend, Kind, Thread};
use crate::fault::Fault;
use crate::server::{Settings, Shared};

/// Far above MySQL's own thread ids, and still positive for drivers that keep the id in a signed 32-bit integer.
const CLIENT_IDS: RangeInclusive<u32> = 1 << 30..=i32::MAX as u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ClientId(pub(crate) u32);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Signal {
    /// Leave when the open hold ends.
    Drain = 1,
    /// There are new settings.
    Reload = 2,
    /// Leave now: another client ran `KILL`.
    Kill = 4,
    /// Look at [`Activity::interrupted`].
    Interrupt = 8,
    /// The primary has changed, or a server has gone down.
    Cluster = 16,
}

/// What a pooled client is doing, for a `KILL` to find.
#[derive(Default)]
pub(crate) struct Activity {
    pub(crate) kind: Option<Kind>,
    /// The backend connection that its commands use.
    pub(crate) thread: Option<Thread>,
    /// The replica of a read that could still go to the primary instead.
    pub(crate) abandonable_replica: Option<Arc<Backend>>,
    /// A `KILL` is on its way to that connection, so it must never serve anyone else.
    pub(crate) is_targeted: bool,
    /// The number of the command that a `KILL QUERY` was meant for.
    pub(crate) interrupted: Option<u64>,
}

/// The part of a client that other tasks can reach.
#[derive(Default)]
pub(crate) struct Handle {
    signals: AtomicU8,
    task: Mutex<Option<Waker>>,
    pub(crate) activity: Mutex<Activity>,
    /// Counts its commands.
    pub(crate) command: AtomicU64,
}

impl Handle {
    /// Has every signal from now on wake the calling task.
    pub(crate) async fn wake_this_task(&self) {
        *self.task.lock() = Some(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
    }

    #[inline]
    pub(crate) fn is_set(&self, signal: Signal) -> bool {
        self.signals.load(Ordering::Acquire) & signal as u8 != 0
    }

    /// Clears the signal, and says whether it was set.
    #[inline]
    pub(crate) fn take(&self, signal: Signal) -> bool {
        self.is_set(signal) && self.signals.fetch_and(!(signal as u8), Ordering::AcqRel) != 0
    }

    /// Whether a `KILL QUERY` came for the current command.
    pub(crate) fn is_interrupted(&self) -> bool {
        self.take(Signal::Interrupt) && self.activity.lock().interrupted == Some(self.command.load(Ordering::Relaxed))
    }

    pub(crate) fn send(&self, signal: Signal) {
        self.signals.fetch_or(signal as u8, Ordering::Release);
        self.task.lock().iter().for_each(Waker::wake_by_ref);
    }
}

#[derive(Default)]
pub(crate) struct Clients {
    connected: Mutex<HashMap<ClientId, Arc<Handle>>>,
    count: watch::Sender<usize>,
}

impl Clients {
    pub(crate) fn count(&self) -> usize {
        *self.count.borrow()
    }

    pub(crate) fn find(&self, id: ClientId) -> Option<Arc<Handle>> {
        self.connected.lock().get(&id).cloned()
    }

    pub(crate) fn send_to_all(&self, signal: Signal) {
        self.connected.lock().values().for_each(|handle| handle.send(signal));
    }

    pub(crate) async fn all_gone(&self) {
        let _ = self.count.subscribe().wait_for(|count| *count == 0).await;
    }

    /// Ids are random, so that a `KILL` that a load balancer sends to the wrong proxy finds nobody.
    fn add(&self, handle: Arc<Handle>, limit: usize) -> Result<ClientId, Fault> {
        let mut connected = self.connected.lock();
        if connected.len() >= limit {
            return Err(Fault::TooManyClients(limit));
        }
        let mut id = ClientId(rand::random_range(CLIENT_IDS));
        while connected.contains_key(&id) {
            id = ClientId(rand::random_range(CLIENT_IDS));
        }
        connected.insert(id, handle);
        self.count.send_replace(connected.len());
        Ok(id)
    }

    fn remove(&self, id: ClientId) {
        let mut connected = self.connected.lock();
        connected.remove(&id);
        self.count.send_replace(connected.len());
    }
}

/// One client's place in the proxy. Dropping it ends its hold and frees the place.
pub(crate) struct Client {
    pub(crate) id: ClientId,
    pub(crate) shared: Arc<Shared>,
    /// As they were when it connected or, in transaction mode, at its last command.
    pub(crate) settings: Arc<Settings>,
    pub(crate) worker: usize,
    pub(crate) meter: Meter,
    pub(crate) handle: Arc<Handle>,
}

impl Client {
    pub(crate) fn admit(
        shared: &Arc<Shared>,
        settings: Arc<Settings>,
        worker: usize,
        address: SocketAddr,
    ) -> Result<Self, Fault> {
        let handle = Arc::<Handle>::default();
        let id = shared.clients.add(Arc::clone(&handle), settings.config.max_clients)?;
        Ok(Self {
            id,
            shared: Arc::clone(shared),
            settings,
            worker,
            meter: shared.holds.meter(worker, address),
            handle,
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.shared.clients.remove(self.id);
    }
}
