//! One thread's share of the figures.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::Finished;
use holdup_wire::sql::Summary;
use slab::Slab;

use super::hold::{Counts, Hold};
use super::occupant::{Caller, Longest, Occupant, Sighting};
use crate::findings::{Casebook, Glossary};
use crate::history::HeldTime;
use crate::stats::{HoldState, OTHER, PinReason, Recorder, TagStats, UNTAGGED};

/// A tag's place in one shard. It stays valid while a hold refers to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TagSlot(usize);

/// A client's place in one shard.
#[derive(Debug, Clone, Copy)]
pub(super) struct Seat(usize);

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
    seats: Slab<Occupant>,
    pub(super) untagged: Arc<str>,
    pub(super) glossary: Glossary,
    /// Of the holds that have ended, and the early parts of long ones.
    pub(super) cases: Casebook,
}

impl Default for Shard {
    fn default() -> Self {
        let (slots, totals, seats, glossary, cases) = Default::default();
        Self { slots, totals, seats, untagged: UNTAGGED.into(), glossary, cases }
    }
}

impl Shard {
    pub(super) fn seats_taken(&self) -> usize {
        self.seats.len()
    }

    pub(super) fn take_seat(&mut self, client: SocketAddr, now: Instant) -> Seat {
        Seat(self.seats.insert(Occupant::new(client, now)))
    }

    pub(super) fn leave_seat(&mut self, seat: Seat, now: Instant) {
        self.close(seat, false, now);
        self.seats.remove(seat.0);
    }

    pub(super) fn occupant(&mut self, seat: Seat) -> &mut Occupant {
        &mut self.seats[seat.0]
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

    pub(super) fn start_command(&mut self, seat: Seat, owner: Option<TagSlot>, now: Instant) {
        let Occupant { hold, trail, identity, caller, .. } = &mut self.seats[seat.0];
        let Some(hold) = hold else { return *hold = Some(Hold::open(owner, now)) };
        hold.tag = owner;
        let follows_pin = trail.is_kept_by_pin();
        trail.spend(hold.switch(true, now));
        if follows_pin {
            let tag = owner.map_or(&self.untagged, |slot| &self.totals[slot.0].name);
            trail.hand_over(|lead| self.cases.add(identity.party(caller.of(&lead, tag)), lead, &self.glossary));
            *caller = Caller::Unknown;
        }
    }

    pub(super) fn count_statements(&mut self, seat: Seat, summary: &Summary) {
        let Occupant { hold: Some(hold), trail, identity, caller, .. } = &mut self.seats[seat.0] else { return };
        hold.count_statements(summary);
        trail.run(summary, |lead| {
            let tag = hold.tag.map_or(&self.untagged, |slot| &self.totals[slot.0].name);
            self.cases.add(identity.party(caller.of(&lead, tag)), lead, &self.glossary);
        });
    }

    pub(super) fn finish_command(&mut self, seat: Seat, finished: Finished, now: Instant) {
        let Some(hold) = &mut self.seats[seat.0].hold else { return };
        hold.count_outcome(finished);
        if finished.in_transaction { self.turn_idle(seat, now) } else { self.close(seat, true, now) }
    }

    pub(super) fn turn_idle(&mut self, seat: Seat, now: Instant) {
        if let Occupant { hold: Some(hold), trail, .. } = &mut self.seats[seat.0]
            && hold.is_busy()
        {
            trail.spend(hold.switch(false, now));
        }
    }

    fn close(&mut self, seat: Seat, is_complete: bool, now: Instant) {
        let Some(mut hold) = self.seats[seat.0].hold.take() else { return };
        let slot = hold.tag.unwrap_or_else(|| self.slot(UNTAGGED, now, |_| true));
        let (totals, stretch) = (&mut self.totals[slot.0], hold.switch(false, now));
        let counts = hold.counts;
        totals.counts.add(&counts);
        totals.holds.record(counts.held());
        totals.last_used = now;

        let Occupant { identity, trail, caller, last_tag, last_active, .. } = &mut self.seats[seat.0];
        trail.spend(stretch);
        let was_one_transaction = is_complete && (counts.transactions, counts.errors) == (1, 0);
        trail.judge(was_one_transaction, hold.tag.is_none().then(|| counts.held()), |lead| {
            self.cases.add(identity.party(caller.of(&lead, &totals.name)), lead, &self.glossary);
        });
        totals.longest.offer(counts.held(), || {
            let (tag, shape) = (Arc::clone(&totals.name), self.glossary.shape(trail.costliest_statement()));
            Sighting { tag, identity: identity.during(&hold), state: HoldState::Ended, counts, shape, at: now }
        });
        trail.restart();
        *caller = Caller::Owner;
        *last_active = now;
        if hold.tag.is_some() && last_tag.as_ref().is_none_or(|last| !Arc::ptr_eq(last, &totals.name)) {
            *last_tag = Some(Arc::clone(&totals.name));
        }
    }

    pub(super) fn occupants(&self) -> impl Iterator<Item = &Occupant> {
        self.seats.iter().map(|(_, occupant)| occupant)
    }

    pub(super) fn all_totals(&self) -> impl Iterator<Item = &Totals> {
        self.totals.iter().map(|(_, totals)| totals)
    }

    pub(super) fn open_holds(&self) -> impl Iterator<Item = (&Arc<str>, &Occupant, &Hold)> {
        self.occupants().filter_map(|occupant| {
            let hold = occupant.hold.as_ref()?;
            Some((hold.tag.map_or(&self.untagged, |slot| &self.totals[slot.0].name), occupant, hold))
        })
    }

    pub(super) fn tidy(&mut self, now: Instant) {
        // A stuck hold may have run its statement long ago.
        let open = self.seats.iter().flat_map(|(_, occupant)| occupant.trail.statements());
        open.for_each(|statement| self.glossary.keep(statement));
        self.glossary.upkeep();
        self.cases.upkeep();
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
