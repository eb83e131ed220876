//! One thread's share of the figures, and how each command changes them.

use std::collections::HashSet;
use std::hint::cold_path;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::Finished;
use holdup_wire::sql::Summary;
use slab::Slab;

use super::client::{ClientEntry, Runner};
use super::hold::Hold;
use super::long_holds::LongHolds;
use super::snapshot::HoldSnapshot;
use super::tags::{TagSlot, TagTable};
use crate::accounting::findings::{DigestCache, FindingTable};
use crate::stats::{HoldState, UNTAGGED};

/// A client's place in one shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ClientSlot(pub(super) usize);

#[derive(Default)]
pub(super) struct Shard {
    pub(super) tags: TagTable,
    pub(super) clients: Slab<ClientEntry>,
    pub(super) digests: DigestCache,
    /// Of the holds that have ended, and the early parts of long ones.
    pub(super) findings: FindingTable,
    pub(super) long_holds: LongHolds,
    /// When the timeline last read this shard.
    pub(super) charted_at: Option<Instant>,
    /// Hold time that the timeline had charted as untagged, and that has since gone to tags.
    pub(super) tagged_late: Duration,
}

impl Shard {
    pub(super) fn add_client(&mut self, address: SocketAddr, now: Instant) -> ClientSlot {
        ClientSlot(self.clients.insert(ClientEntry::new(address, now)))
    }

    pub(super) fn remove_client(&mut self, client: ClientSlot, now: Instant) {
        self.close(client, false, now);
        self.clients.remove(client.0);
    }

    #[inline]
    pub(super) fn client(&mut self, client: ClientSlot) -> &mut ClientEntry {
        &mut self.clients[client.0]
    }

    /// `begins` says that the command begins a transaction.
    pub(super) fn start_command(&mut self, client: ClientSlot, owner: Option<TagSlot>, begins: bool, now: Instant) {
        let ClientEntry { hold, profile, identity, runner, .. } = &mut self.clients[client.0];
        let Some(hold) = hold else { return *hold = Some(Hold::open(owner, now)) };
        if let (None, Some(slot)) = (std::mem::replace(&mut hold.tag, owner), owner)
            && let Some(charted_at) = self.charted_at.filter(|charted_at| *charted_at > hold.started)
        {
            cold_path();
            self.tags[slot].charted_as_untagged += charted_at - hold.started;
            self.tagged_late += charted_at - hold.started;
        }
        let is_new_work = profile.is_kept_by_pin() | hold.has_ended_transaction | begins;
        profile.spend(hold.switch(true, now));
        if is_new_work {
            let tag = self.tags.name(owner);
            profile.hand_over(&mut runner.attribution(tag, identity, &mut self.findings, &self.digests));
            (*runner, hold.has_ended_transaction) = (Runner::Unknown(now), false);
        }
    }

    pub(super) fn count_statements(&mut self, client: ClientSlot, summary: &Summary) {
        let ClientEntry { hold: Some(hold), profile, identity, runner, .. } = &mut self.clients[client.0] else {
            return;
        };
        hold.count_statements(summary);
        let tag = self.tags.name(hold.tag);
        profile.run(summary, &mut runner.attribution(tag, identity, &mut self.findings, &self.digests));
    }

    pub(super) fn finish_command(&mut self, client: ClientSlot, finished: Finished, now: Instant) {
        let Some(hold) = &mut self.clients[client.0].hold else { return };
        hold.count_outcome(finished);
        if finished.in_transaction { self.turn_idle(client, now) } else { self.close(client, true, now) }
    }

    pub(super) fn turn_idle(&mut self, client: ClientSlot, now: Instant) {
        if let ClientEntry { hold: Some(hold), profile, .. } = &mut self.clients[client.0]
            && hold.is_busy()
        {
            profile.spend(hold.switch(false, now));
        }
    }

    fn close(&mut self, client: ClientSlot, is_complete: bool, now: Instant) {
        let client = &mut self.clients[client.0];
        let Some(mut hold) = client.hold.take() else { return };
        let slot = hold.tag.unwrap_or_else(|| self.tags.slot(UNTAGGED, &mut client.last_slot, now, |_| true));
        client.profile.spend(hold.switch(false, now));
        let (totals, held) = (&mut self.tags[slot], hold.counts.held());
        totals.counts.add(&hold.counts);
        totals.holds.record(held);
        totals.last_used = now;
        if client.is_on_replica {
            totals.replica_reads += hold.counts.reads;
        }

        let mut to = client.runner.attribution(&totals.name, &client.identity, &mut self.findings, &self.digests);
        client.profile.report(hold.summary(held, is_complete, client.is_on_replica), &mut to);
        let snapshot = || HoldSnapshot::new(&totals.name, client, &hold, HoldState::Ended, &self.digests, now);
        totals.longest.offer(held, snapshot);
        self.long_holds.offer(held, snapshot);

        client.profile.restart();
        (client.runner, client.last_active) = (Runner::HoldOwner, now);
        if hold.tag.is_some() && client.last_tag.as_ref().is_none_or(|last| !Arc::ptr_eq(last, &totals.name)) {
            client.last_tag = Some(Arc::clone(&totals.name));
        }
    }

    pub(super) fn open_holds(&self) -> impl Iterator<Item = (&Arc<str>, &ClientEntry, &Hold)> {
        self.clients.iter().filter_map(|(_, client)| {
            let hold = client.hold.as_ref()?;
            Some((self.tags.name(hold.tag), client, hold))
        })
    }

    /// The tag of each client that waits for the pool, and since when.
    pub(super) fn open_waits(&self) -> impl Iterator<Item = (&Arc<str>, Instant)> {
        self.clients.iter().filter_map(|(_, client)| client.wait).map(|(slot, since)| (&self.tags[slot].name, since))
    }

    pub(super) fn upkeep(&mut self, now: Instant) {
        // A stuck hold may have run its statement long ago.
        let open = self.clients.iter().flat_map(|(_, client)| client.profile.statements());
        open.for_each(|(statement, _)| self.digests.keep(statement));
        self.digests.upkeep();
        self.findings.upkeep();
        self.tags.iter_mut().for_each(|totals| totals.longest.forget_old(now));
    }

    /// Takes out of `names` the tags that have been in use on this shard since `cutoff`.
    pub(super) fn spare_active(&self, names: &mut HashSet<Arc<str>>, cutoff: Instant) {
        names.retain(|name| self.tags.find(name).is_none_or(|slot| self.tags[slot].last_used < cutoff));
        for name in self.open_holds().map(|(name, ..)| name).chain(self.open_waits().map(|(name, _)| name)) {
            names.remove(name);
        }
    }
}
