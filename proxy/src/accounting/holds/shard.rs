//! One thread's share of the figures.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::Finished;
use holdup_wire::sql::Summary;
use slab::Slab;

use super::client::{ClientEntry, HoldSnapshot, Longest, StatementOwner};
use super::hold::{Counts, Hold};
use crate::accounting::findings::{DigestCache, FindingTable};
use crate::accounting::history::HeldTime;
use crate::stats::{HoldState, OTHER, PinReason, Recorder, TagStats, UNTAGGED};

/// A tag's place in one shard. It stays valid while a hold refers to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TagSlot(usize);

/// A client's place in one shard.
#[derive(Debug, Clone, Copy)]
pub(super) struct ClientSlot(usize);

/// What a tag's finished holds and waits add up to.
pub(super) struct Totals {
    pub(super) name: Arc<str>,
    counts: Counts,
    holds: Recorder,
    pub(super) longest: Longest,
    /// Made on the first wait, so never in session mode.
    waits: Option<Recorder>,
    pub(super) refusals: u64,
    pub(super) pins: BTreeMap<PinReason, u64>,
    pub(super) last_used: Instant,
}

impl Totals {
    fn new(name: Arc<str>, now: Instant) -> Self {
        Self {
            name,
            counts: Counts::default(),
            holds: Recorder::new(),
            longest: Longest::new(),
            waits: None,
            refusals: 0,
            pins: BTreeMap::new(),
            last_used: now,
        }
    }

    pub(super) fn count_wait(&mut self, waited: Duration) {
        self.waits.get_or_insert_with(Recorder::new).record(waited);
    }
}

pub(super) struct Shard {
    slots: foldhash::HashMap<Arc<str>, TagSlot>,
    totals: Slab<Totals>,
    clients: Slab<ClientEntry>,
    pub(super) untagged: Arc<str>,
    pub(super) digests: DigestCache,
    /// Of the holds that have ended, and the early parts of long ones.
    pub(super) findings: FindingTable,
}

impl Default for Shard {
    fn default() -> Self {
        let (slots, totals, clients, digests, findings) = Default::default();
        Self { slots, totals, clients, untagged: UNTAGGED.into(), digests, findings }
    }
}

impl Shard {
    pub(super) fn client_count(&self) -> usize {
        self.clients.len()
    }

    pub(super) fn add_client(&mut self, client: SocketAddr, now: Instant) -> ClientSlot {
        ClientSlot(self.clients.insert(ClientEntry::new(client, now)))
    }

    pub(super) fn remove_client(&mut self, client_slot: ClientSlot, now: Instant) {
        self.close(client_slot, false, now);
        self.clients.remove(client_slot.0);
    }

    pub(super) fn client(&mut self, client_slot: ClientSlot) -> &mut ClientEntry {
        &mut self.clients[client_slot.0]
    }

    /// The slot for `name`, or for `(other)` if the name is new here and `admit` refuses it.
    pub(super) fn slot(&mut self, name: &str, now: Instant, admit: impl FnOnce(&str) -> bool) -> TagSlot {
        self.slots.get(name).copied().unwrap_or_else(|| self.new_slot(name, now, admit))
    }

    #[cold]
    fn new_slot(&mut self, name: &str, now: Instant, admit: impl FnOnce(&str) -> bool) -> TagSlot {
        let name = if name == UNTAGGED || name == OTHER || admit(name) { name } else { OTHER };
        self.slots.get(name).copied().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            let slot = TagSlot(self.totals.insert(Totals::new(Arc::clone(&name), now)));
            self.slots.insert(name, slot);
            slot
        })
    }

    pub(super) fn totals(&mut self, slot: TagSlot) -> &mut Totals {
        &mut self.totals[slot.0]
    }

    pub(super) fn start_command(&mut self, client_slot: ClientSlot, owner: Option<TagSlot>, now: Instant) {
        let ClientEntry { hold, profile, identity, caller, .. } = &mut self.clients[client_slot.0];
        let Some(hold) = hold else { return *hold = Some(Hold::open(owner, now)) };
        hold.tag = owner;
        let follows_pin = profile.is_kept_by_pin();
        profile.spend(hold.switch(true, now));
        if follows_pin {
            let tag = owner.map_or(&self.untagged, |slot| &self.totals[slot.0].name);
            profile.hand_over(|observation| {
                self.findings.add(identity.caller(caller.of(&observation, tag)), observation, &self.digests)
            });
            *caller = StatementOwner::Unknown;
        }
    }

    pub(super) fn count_statements(&mut self, client_slot: ClientSlot, summary: &Summary) {
        let ClientEntry { hold: Some(hold), profile, identity, caller, .. } = &mut self.clients[client_slot.0] else {
            return;
        };
        hold.count_statements(summary);
        profile.run(summary, |observation| {
            let tag = hold.tag.map_or(&self.untagged, |slot| &self.totals[slot.0].name);
            self.findings.add(identity.caller(caller.of(&observation, tag)), observation, &self.digests);
        });
    }

    pub(super) fn finish_command(&mut self, client_slot: ClientSlot, finished: Finished, now: Instant) {
        let Some(hold) = &mut self.clients[client_slot.0].hold else { return };
        hold.count_outcome(finished);
        if finished.in_transaction { self.turn_idle(client_slot, now) } else { self.close(client_slot, true, now) }
    }

    pub(super) fn turn_idle(&mut self, client_slot: ClientSlot, now: Instant) {
        if let ClientEntry { hold: Some(hold), profile, .. } = &mut self.clients[client_slot.0]
            && hold.is_busy()
        {
            profile.spend(hold.switch(false, now));
        }
    }

    fn close(&mut self, client_slot: ClientSlot, is_complete: bool, now: Instant) {
        let Some(mut hold) = self.clients[client_slot.0].hold.take() else { return };
        let slot = hold.tag.unwrap_or_else(|| self.slot(UNTAGGED, now, |_| true));
        let (totals, interval) = (&mut self.totals[slot.0], hold.switch(false, now));
        let counts = hold.counts;
        totals.counts.add(&counts);
        totals.holds.record(counts.held());
        totals.last_used = now;

        let ClientEntry { identity, profile, caller, last_tag, last_active, .. } = &mut self.clients[client_slot.0];
        profile.spend(interval);
        let was_one_transaction = is_complete && (counts.transactions, counts.errors) == (1, 0);
        profile.judge(was_one_transaction, hold.tag.is_none().then(|| counts.held()), |observation| {
            self.findings.add(identity.caller(caller.of(&observation, &totals.name)), observation, &self.digests);
        });
        totals.longest.offer(counts.held(), || {
            let (tag, shape) = (Arc::clone(&totals.name), self.digests.shape(profile.costliest_statement()));
            HoldSnapshot { tag, identity: identity.during(&hold), state: HoldState::Ended, counts, shape, at: now }
        });
        profile.restart();
        *caller = StatementOwner::Owner;
        *last_active = now;
        if hold.tag.is_some() && last_tag.as_ref().is_none_or(|last| !Arc::ptr_eq(last, &totals.name)) {
            *last_tag = Some(Arc::clone(&totals.name));
        }
    }

    pub(super) fn clients(&self) -> impl Iterator<Item = &ClientEntry> {
        self.clients.iter().map(|(_, client)| client)
    }

    pub(super) fn all_totals(&self) -> impl Iterator<Item = &Totals> {
        self.totals.iter().map(|(_, totals)| totals)
    }

    pub(super) fn open_holds(&self) -> impl Iterator<Item = (&Arc<str>, &ClientEntry, &Hold)> {
        self.clients().filter_map(|client| {
            let hold = client.hold.as_ref()?;
            Some((hold.tag.map_or(&self.untagged, |slot| &self.totals[slot.0].name), client, hold))
        })
    }

    pub(super) fn tidy(&mut self, now: Instant) {
        // A stuck hold may have run its statement long ago.
        let open = self.clients.iter().flat_map(|(_, client)| client.profile.statements());
        open.for_each(|statement| self.digests.keep(statement));
        self.digests.upkeep();
        self.findings.upkeep();
        self.totals.iter_mut().for_each(|(_, totals)| totals.longest.forget_old(now));
    }

    pub(super) fn add_held_times(&self, times: &mut HashMap<Arc<str>, HeldTime>, now: Instant) {
        let ended = self.all_totals().map(|totals| (&totals.name, totals.counts));
        for (name, counts) in ended.chain(self.open_holds().map(|(name, _, hold)| (name, hold.counts_at(now)))) {
            let time = times.entry(Arc::clone(name)).or_default();
            time.busy += counts.busy;
            time.idle += counts.idle;
        }
    }

    pub(super) fn add_to(&self, tags: &mut HashMap<String, TagStats>, now: Instant) {
        fn entry<'a>(tags: &'a mut HashMap<String, TagStats>, name: &str) -> &'a mut TagStats {
            tags.entry(name.to_owned()).or_insert_with(|| TagStats { conn_tag: name.to_owned(), ..TagStats::default() })
        }
        for (_, totals) in &self.totals {
            let stats = entry(tags, &totals.name);
            totals.counts.add_to(stats);
            stats.holds.merge(&totals.holds.distribution());
            totals.waits.iter().for_each(|waits| stats.waits.merge(&waits.distribution()));
            stats.refusals += totals.refusals;
            totals.pins.iter().for_each(|(reason, count)| *stats.pins.entry(*reason).or_default() += count);
        }
        for (name, _, hold) in self.open_holds() {
            let (stats, counts) = (entry(tags, name), hold.counts_at(now));
            counts.add_to(stats);
            stats.open_holds += 1;
            stats.oldest_open = stats.oldest_open.max(counts.held());
        }
    }

    /// The tags whose last hold on this shard ended before `cutoff`.
    pub(super) fn silent_since(&self, cutoff: Instant) -> impl Iterator<Item = &Arc<str>> {
        self.totals.iter().filter(move |(_, totals)| totals.last_used < cutoff).map(|(_, totals)| &totals.name)
    }

    /// Takes out of `names` the tags that have been in use on this shard since `cutoff`.
    pub(super) fn spare_active(&self, names: &mut HashSet<Arc<str>>, cutoff: Instant) {
        names.retain(|name| self.slots.get(name).is_none_or(|slot| self.totals[slot.0].last_used < cutoff));
        for (name, ..) in self.open_holds() {
            names.remove(name);
        }
    }

    pub(super) fn forget(&mut self, name: &str) {
        if let Some(slot) = self.slots.remove(name) {
            self.totals.remove(slot.0);
        }
    }
}
