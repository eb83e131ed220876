//! One shard's totals for each tag.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slab::Slab;

use super::hold::Counts;
use super::snapshot::Longest;
use crate::stats::{OTHER, PinReason, Recorder, TagStats, UNTAGGED};

/// A tag's place in one shard. It stays valid while a hold or a wait refers to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TagSlot(usize);

/// What a tag's finished holds and waits add up to.
pub(super) struct Totals {
    pub(super) name: Arc<str>,
    pub(super) counts: Counts,
    pub(super) holds: Recorder,
    pub(super) longest: Longest,
    /// Made on the first wait, so never in session mode.
    waits: Option<Recorder>,
    pub(super) refusals: u64,
    pub(super) replica_reads: u64,
    pub(super) pins: BTreeMap<PinReason, u64>,
    /// Hold time that the timeline had charted as untagged before this tag arrived.
    pub(super) charted_as_untagged: Duration,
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
            replica_reads: 0,
            pins: BTreeMap::new(),
            charted_as_untagged: Duration::ZERO,
            last_used: now,
        }
    }

    pub(super) fn count_wait(&mut self, waited: Duration) {
        self.waits.get_or_insert_with(Recorder::new).record(waited);
    }

    pub(super) fn add_to(&self, stats: &mut TagStats) {
        self.counts.add_to(stats);
        stats.holds.merge(&self.holds.distribution());
        if let Some(waits) = self.waits.as_ref().map(Recorder::distribution) {
            stats.waited += waits.sum();
            stats.waits.merge(&waits);
        }
        stats.replica_reads += self.replica_reads;
        stats.refusals += self.refusals;
        self.pins.iter().for_each(|(reason, count)| *stats.pins.entry(*reason).or_default() += count);
    }
}

pub(super) struct TagTable {
    slots: HashMap<Arc<str>, TagSlot>,
    totals: Slab<Totals>,
    untagged: Arc<str>,
}

impl Default for TagTable {
    fn default() -> Self {
        Self { slots: HashMap::default(), totals: Slab::new(), untagged: UNTAGGED.into() }
    }
}

impl TagTable {
    /// The slot for `name`, or for `(other)` if the name is new here and `admit` refuses it.
    ///
    /// `hint` is tried first, and is left at the result. A client's next hold usually has the tag of its last.
    #[inline]
    pub(super) fn slot(
        &mut self,
        name: &str,
        hint: &mut Option<TagSlot>,
        now: Instant,
        admit: impl FnOnce(&str) -> bool,
    ) -> TagSlot {
        let hinted = hint.filter(|slot| self.totals.get(slot.0).is_some_and(|totals| &*totals.name == name));
        let slot = hinted.or_else(|| self.find(name)).unwrap_or_else(|| self.insert(name, now, admit));
        *hint.insert(slot)
    }

    pub(super) fn find(&self, name: &str) -> Option<TagSlot> {
        self.slots.get(name).copied()
    }

    #[cold]
    fn insert(&mut self, name: &str, now: Instant, admit: impl FnOnce(&str) -> bool) -> TagSlot {
        let name = if name == UNTAGGED || name == OTHER || admit(name) { name } else { OTHER };
        self.find(name).unwrap_or_else(|| {
            let name = if name == UNTAGGED { Arc::clone(&self.untagged) } else { name.into() };
            let slot = TagSlot(self.totals.insert(Totals::new(Arc::clone(&name), now)));
            self.slots.insert(name, slot);
            slot
        })
    }

    /// `(untagged)` for a hold that has no tag yet.
    #[inline]
    pub(super) fn name(&self, slot: Option<TagSlot>) -> &Arc<str> {
        slot.map_or(&self.untagged, |slot| &self[slot].name)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Totals> {
        self.totals.iter().map(|(_, totals)| totals)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Totals> {
        self.totals.iter_mut().map(|(_, totals)| totals)
    }

    pub(super) fn remove(&mut self, name: &str) {
        if let Some(slot) = self.slots.remove(name) {
            self.totals.remove(slot.0);
        }
    }
}

impl Index<TagSlot> for TagTable {
    type Output = Totals;

    #[inline]
    fn index(&self, slot: TagSlot) -> &Totals {
        &self.totals[slot.0]
    }
}

impl IndexMut<TagSlot> for TagTable {
    #[inline]
    fn index_mut(&mut self, slot: TagSlot) -> &mut Totals {
        &mut self.totals[slot.0]
    }
}
