//! Turns one client's commands into holds.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::sql::{QueryText, Summary};
use holdup_wire::{Finished, Observer};
use parking_lot::MutexGuard;

use super::HoldRegistry;
use super::client::{BackendThread, Runner};
use super::shard::{ClientSlot, Shard};
use super::tags::{TagSlot, Totals};
use crate::accounting::findings::Origin;
use crate::stats::PinReason;

/// Dropping it ends the open hold.
pub(crate) struct Meter {
    registry: Arc<HoldRegistry>,
    shard: usize,
    client: ClientSlot,
    is_holding: bool,
    /// Set if a fenced caller's work has ended: its connection must run no command until then.
    pub(crate) fenced_until: Option<Instant>,
}

impl Meter {
    pub(super) fn new(registry: Arc<HoldRegistry>, shard: usize, address: SocketAddr) -> Self {
        let client = registry.shard(shard).lock().add_client(address, Instant::now());
        Self { registry, shard, client, is_holding: false, fenced_until: None }
    }

    fn shard(&self) -> MutexGuard<'_, Shard> {
        self.registry.shard(self.shard).lock()
    }

    #[inline]
    fn slot(&self, shard: &mut Shard, tag: &str, now: Instant) -> TagSlot {
        shard.tags.slot(tag, &mut shard.clients[self.client.0].last_slot, now, |name| self.registry.admit(name))
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// The tag of the open hold, and since when it has been idle. `None` if there is none, or it is busy.
    pub(crate) fn idle_hold(&self) -> Option<(Arc<str>, Instant)> {
        let shard = self.shard();
        let hold = shard.clients[self.client.0].hold.as_ref().filter(|hold| !hold.is_busy())?;
        Some((Arc::clone(shard.tags.name(hold.tag)), hold.since))
    }

    /// Notes the account, after a login or a change of user.
    pub(crate) fn log_in(&self, user: &[u8]) {
        let mut shard = self.shard();
        let identity = &mut shard.client(self.client).identity;
        identity.origin = Some(Arc::new(Origin::new(user, identity.address.ip())));
    }

    /// Notes the backend connection: that of the open hold in transaction mode, and of all holds in session mode.
    pub(crate) fn use_thread(&self, (id, server): (u32, SocketAddr), local_port: u16, is_on_replica: bool) {
        let mut shard = self.shard();
        let client = shard.client(self.client);
        (client.identity.thread, client.is_on_replica) =
            (Some(BackendThread { id, server, local_port }), is_on_replica);
    }

    /// Opens a hold if none is open. The first tag that a hold sees owns it.
    pub(crate) fn start_command(&mut self, summary: &Summary, now: Instant) {
        self.is_holding = true;
        let shard = &mut *self.registry.shard(self.shard).lock();
        let owner = shard.client(self.client).hold.as_ref().and_then(|hold| hold.tag);
        let owner = owner.or_else(|| summary.tag.as_ref().map(|tag| self.slot(shard, tag.as_str(), now)));
        shard.start_command(self.client, owner, summary.begins_transaction, now);
        if let Runner::Unknown(since) = shard.client(self.client).runner {
            // A fence from before this work began is aimed at the caller before it.
            if let Some(until) = shard.client(self.client).fenced_until.take_if(|_| since == now) {
                self.fenced_until = Some(until);
            }
            if let Some(tag) = &summary.tag {
                let slot = self.slot(shard, tag.as_str(), now);
                shard.client(self.client).runner = Runner::Later(Arc::clone(&shard.tags[slot].name), since);
            }
        }
        shard.count_statements(self.client, summary);
    }

    /// Ends the hold, unless the command left a transaction open.
    pub(crate) fn finish_command(&mut self, finished: Finished, now: Instant) {
        self.is_holding &= finished.in_transaction;
        let mut shard = self.registry.shard(self.shard).lock();
        shard.finish_command(self.client, finished, now);
        let fenced_until = &mut shard.client(self.client).fenced_until;
        if fenced_until.is_some() && !self.is_holding {
            self.fenced_until = fenced_until.take();
        }
    }
}

/// Transaction mode.
impl Meter {
    fn with_totals<T>(&self, tag: &str, now: Instant, change: impl FnOnce(&mut Totals) -> T) -> T {
        let mut shard = self.shard();
        let slot = self.slot(&mut shard, tag, now);
        let totals = &mut shard.tags[slot];
        totals.last_used = now;
        change(totals)
    }

    /// The name that `tag` is counted under.
    pub(crate) fn label(&self, tag: &str, now: Instant) -> Arc<str> {
        self.with_totals(tag, now, |totals| Arc::clone(&totals.name))
    }

    /// Counts the client as waiting for the pool until the result is dropped.
    pub(crate) fn start_wait(&self, label: &str, now: Instant) -> OpenWait {
        let mut shard = self.shard();
        let slot = self.slot(&mut shard, label, now);
        shard.client(self.client).wait = Some((slot, now));
        OpenWait { registry: Arc::clone(&self.registry), shard: self.shard, client: self.client }
    }

    /// Opens the hold of a client that has been given a slot. Being served at once counts as a wait too.
    pub(crate) fn start_hold(&mut self, label: &str, is_tagged: bool, waited: Duration, now: Instant) {
        self.is_holding = true;
        let mut shard = self.shard();
        let slot = self.slot(&mut shard, label, now);
        shard.tags[slot].count_wait(waited);
        shard.client(self.client).identity.thread = None;
        shard.start_command(self.client, is_tagged.then_some(slot), false, now);
    }

    /// Keeps the time of a backend login out of the hold's first statement, which would otherwise look slow.
    #[cold]
    pub(crate) fn end_setup(&self) {
        if let Some(hold) = &mut self.shard().client(self.client).hold {
            hold.switch(true, Instant::now());
        }
    }

    /// Holds back new work on a connection that the client keeps, until no `KILL` can be on its way to it.
    pub(crate) async fn outwait_fence(&mut self) {
        if let Some(until) = self.fenced_until {
            tokio::time::sleep_until(until.into()).await;
            self.fenced_until = None;
        }
    }

    pub(crate) fn count_refusal(&self, label: &str, waited: Duration) {
        self.with_totals(label, Instant::now(), |totals| {
            totals.count_wait(waited);
            totals.refusals += 1;
        });
    }

    /// For a command that has borrowed its connection, and is now sure to run.
    pub(crate) fn count_statements(&self, summary: &Summary, query: &QueryText<'_>) {
        let mut shard = self.shard();
        shard.digests.learn(summary, query);
        shard.count_statements(self.client, summary);
    }

    /// For a command that has been answered inside a transaction, ahead of [`Meter::finish_command`].
    pub(crate) fn turn_idle(&self, now: Instant) {
        self.shard().turn_idle(self.client, now);
    }

    pub(crate) fn count_pin(&self, label: &str, reason: PinReason) {
        self.with_totals(label, Instant::now(), |totals| *totals.pins.entry(reason).or_default() += 1);
        self.shard().client(self.client).profile.pin(reason);
    }

    /// After a command that left no transaction open: the hold goes on only because of this pin.
    pub(crate) fn keep_for(&self, reason: PinReason) {
        self.shard().client(self.client).profile.keep_for(reason);
    }
}

impl Observer for Meter {
    fn started(&mut self, summary: &Summary) {
        self.start_command(summary, Instant::now());
    }

    fn finished(&mut self, finished: Finished) {
        self.finish_command(finished, Instant::now());
    }

    fn saw(&mut self, summary: &Summary, query: &QueryText<'_>) {
        self.shard().digests.learn(summary, query);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.shard().remove_client(self.client, Instant::now());
    }
}

/// A client's wait for the pool. It ends when this is dropped, even if the waiting task is cancelled.
pub(crate) struct OpenWait {
    registry: Arc<HoldRegistry>,
    shard: usize,
    client: ClientSlot,
}

impl Drop for OpenWait {
    fn drop(&mut self) {
        if let Some(client) = self.registry.shard(self.shard).lock().clients.get_mut(self.client.0) {
            client.wait = None;
        }
    }
}
