//! One thread's share of the figures.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use super::hold::{Counts, Hold};
use crate::stats::{OTHER, PinReason, Recorder, TagStats, UNTAGGED};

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
    /// Made on the first wait, so never in session mode.
    pub(super) waits: Option<Recorder>,
    pub(super) refusals: u64,
    pub(super) pins: BTreeMap<PinReason, u64>,
    pub(super) last_used: Instant,
}

#[derive(Default)]
pub(super) struct Shard {
    slots: HashMap<Arc<str>, TagSlot>,
    totals: Slab<Totals>,
    seats: Slab<Option<Hold>>,
}

impl Shard {
    pub(super) fn seats_taken(&self) -> usize {
        self.seats.len()
    }

    pub(super) fn take_seat(&mut self) -> Seat {
        Seat(self.seats.insert(None))
    }

    pub(super) fn leave_seat(&mut self, seat: Seat, now: Instant) {
        self.close(seat, now);
        self.seats.remove(seat.0);
    }

    pub(super) fn hold(&mut self, seat: Seat) -> &mut Option<Hold> {
        &mut self.seats[seat.0]
    }

    /// The slot for `name`, or for `(other)` if the name is new here and `admit` refuses it.
    pub(super) fn slot(&mut self, name: &str, now: Instant, admit: impl FnOnce(&str) -> bool) -> TagSlot {
        if let Some(slot) = self.slots.get(name) {
            return *slot;
        }
        let name = if name == UNTAGGED || name == OTHER || admit(name) { name } else { OTHER };
        self.slots.get(name).copied().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            let totals = Totals {
                name: Arc::clone(&name),
                counts: Counts::default(),
                holds: Recorder::new(),
                waits: None,
                refusals: 0,
                pins: BTreeMap::new(),
                last_used: now,
            };
            let slot = TagSlot(self.totals.insert(totals));
            self.slots.insert(name, slot);
            slot
        })
    }

    pub(super) fn totals(&mut self, slot: TagSlot) -> &mut Totals {
        &mut self.totals[slot.0]
    }

    pub(super) fn close(&mut self, seat: Seat, now: Instant) {
        let Some(hold) = self.hold(seat).take() else { return };
        let slot = hold.tag.unwrap_or_else(|| self.slot(UNTAGGED, now, |_| true));
        let (totals, counts) = (&mut self.totals[slot.0], hold.counts_at(now));
        totals.counts.add(&counts);
        totals.holds.record(counts.held());
        totals.last_used = now;
    }

    fn open_holds(&self) -> impl Iterator<Item = (&str, &Hold)> {
        let holds = self.seats.iter().filter_map(|(_, hold)| hold.as_ref());
        holds.map(|hold| (hold.tag.map_or(UNTAGGED, |slot| &self.totals[slot.0].name), hold))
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
        for (name, hold) in self.open_holds() {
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
        for (name, _) in self.open_holds() {
            names.remove(name);
        }
    }

    pub(super) fn forget(&mut self, name: &str) {
        if let Some(slot) = self.slots.remove(name) {
            self.totals.remove(slot.0);
        }
    }
}
