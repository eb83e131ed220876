//! Turns one client's commands into holds.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::sql::{Fingerprint, QueryText, Summary, Tag};
use holdup_wire::{Finished, Observer};
use parking_lot::MutexGuard;

use super::HoldRegistry;
use super::client::StatementOwner;
use super::shard::{ClientSlot, Shard, Totals};
use crate::accounting::findings::Origin;
use crate::stats::PinReason;

/// Dropping it ends the open hold.
pub(crate) struct Meter {
    registry: Arc<HoldRegistry>,
    shard: usize,
    client_slot: ClientSlot,
    is_holding: bool,
}

impl Meter {
    pub(super) fn new(registry: Arc<HoldRegistry>, shard: usize, client: SocketAddr) -> Self {
        let client_slot = registry.shards[shard].0.lock().add_client(client, Instant::now());
        Self { registry, shard, client_slot, is_holding: false }
    }

    fn shard(&self) -> MutexGuard<'_, Shard> {
        self.registry.shards[self.shard].0.lock()
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Notes the account, after a login or a change of user.
    pub(crate) fn log_in(&self, user: &[u8]) {
        let mut shard = self.shard();
        let identity = &mut shard.client(self.client_slot).identity;
        identity.origin = Some(Arc::new(Origin::new(user, identity.address.ip())));
    }

    /// Notes MySQL's id for the backend connection: that of the open hold, or else of all that follow.
    pub(crate) fn use_thread(&self, id: u32) {
        let mut shard = self.shard();
        let client = shard.client(self.client_slot);
        *client.hold.as_mut().map_or(&mut client.identity.thread_id, |hold| &mut hold.thread_id) = Some(id);
    }

    /// Opens a hold if none is open. The first tag that a hold sees owns it.
    pub(crate) fn start_command(&mut self, summary: &Summary, now: Instant) {
        self.is_holding = true;
        let mut shard = self.shard();
        let slot = |shard: &mut Shard, tag: &Tag| shard.slot(tag.as_str(), now, |name| self.registry.admit(name));
        let owner = shard.client(self.client_slot).hold.as_ref().and_then(|hold| hold.tag);
        let owner = owner.or_else(|| summary.tag.as_ref().map(|tag| slot(&mut shard, tag)));
        shard.start_command(self.client_slot, owner, now);
        if let (StatementOwner::Unknown, Some(tag)) = (&shard.client(self.client_slot).caller, &summary.tag) {
            let slot = slot(&mut shard, tag);
            shard.client(self.client_slot).caller = StatementOwner::Later(Arc::clone(&shard.totals(slot).name));
        }
        shard.count_statements(self.client_slot, summary);
    }

    /// Ends the hold, unless the command left a transaction open.
    pub(crate) fn finish_command(&mut self, finished: Finished, now: Instant) {
        self.is_holding &= finished.in_transaction;
        self.shard().finish_command(self.client_slot, finished, now);
    }
}

/// Transaction mode.
impl Meter {
    fn with_totals<T>(&self, tag: &str, now: Instant, change: impl FnOnce(&mut Totals) -> T) -> T {
        let mut shard = self.shard();
        let slot = shard.slot(tag, now, |name| self.registry.admit(name));
        let totals = shard.totals(slot);
        totals.last_used = now;
        change(totals)
    }

    /// The name that `tag` is counted under.
    pub(crate) fn label(&self, tag: &str, now: Instant) -> Arc<str> {
        self.with_totals(tag, now, |totals| Arc::clone(&totals.name))
    }

    /// Opens the hold of a client that has been given a slot. Being served at once counts as a wait too.
    pub(crate) fn start_hold(&mut self, label: &str, is_tagged: bool, waited: Duration, now: Instant) {
        self.is_holding = true;
        let mut shard = self.shard();
        let slot = shard.slot(label, now, |name| self.registry.admit(name));
        shard.totals(slot).count_wait(waited);
        shard.start_command(self.client_slot, is_tagged.then_some(slot), now);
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
        summary.fingerprint.inspect(|fingerprint| shard.digests.learn(*fingerprint, query));
        shard.count_statements(self.client_slot, summary);
    }

    /// For a command that has been answered inside a transaction, ahead of [`Meter::finish_command`].
    pub(crate) fn turn_idle(&self, now: Instant) {
        self.shard().turn_idle(self.client_slot, now);
    }

    pub(crate) fn count_pin(&self, label: &str, reason: PinReason) {
        self.with_totals(label, Instant::now(), |totals| *totals.pins.entry(reason).or_default() += 1);
        self.shard().client(self.client_slot).profile.pin(reason);
    }

    /// After a command that left no transaction open: the hold goes on only because of this pin.
    pub(crate) fn keep_for(&self, reason: PinReason) {
        self.shard().client(self.client_slot).profile.keep_for(reason);
    }
}

impl Observer for Meter {
    fn started(&mut self, summary: &Summary) {
        self.start_command(summary, Instant::now());
    }

    fn finished(&mut self, finished: Finished) {
        self.finish_command(finished, Instant::now());
    }

    fn saw(&mut self, fingerprint: Fingerprint, query: &QueryText<'_>) {
        self.shard().digests.learn(fingerprint, query);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.shard().remove_client(self.client_slot, Instant::now());
    }
}
