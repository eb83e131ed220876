//! A table of costs that stays small by dropping the entries that have cost least of late.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::HashMap;

/// How many entries may be added between two upkeeps, and as many again if they cost [`COSTLY`] or more.
const ADMITTED: usize = 256;

/// A flood of cheap entries must not keep out one that costs this much.
const COSTLY: Duration = Duration::from_millis(50);

/// Each upkeep takes this fraction off an entry's weight, so that old costs give way to new ones.
const DECAY: u64 = 256;

/// `KEPT` entries stay after each upkeep.
#[derive(Clone)]
pub(crate) struct BoundedTable<V, const KEPT: usize> {
    /// By a hash of the key, so that a look-up clones nothing. Each has its weight in nanoseconds.
    entries: HashMap<u64, (u64, V)>,
}

impl<V, const KEPT: usize> Default for BoundedTable<V, KEPT> {
    fn default() -> Self {
        Self { entries: HashMap::default() }
    }
}

impl<V, const KEPT: usize> BoundedTable<V, KEPT> {
    /// The entry to which `cost` is about to be added, or `None` if it is new and there is no room.
    #[inline]
    pub(crate) fn entry(&mut self, key: impl Hash, cost: Duration, new: impl FnOnce() -> V) -> Option<&mut V> {
        let key = self.entries.hasher().hash_one(key);
        let room = KEPT + if cost >= COSTLY { 2 * ADMITTED } else { ADMITTED };
        if self.entries.len() >= room && !self.entries.contains_key(&key) {
            return None;
        }
        let (weight, value) = self.entries.entry(key).or_insert_with(|| (0, new()));
        *weight = weight.saturating_add(cost.as_nanos() as u64);
        Some(value)
    }

    pub(crate) fn upkeep(&mut self) {
        self.entries.values_mut().for_each(|(weight, _)| *weight -= *weight / DECAY);
        let Some(excess @ 1..) = self.entries.len().checked_sub(KEPT) else { return };
        let mut weights: Vec<_> = self.entries.iter().map(|(key, (weight, _))| (*weight, *key)).collect();
        weights.select_nth_unstable(excess);
        for (_, key) in &weights[..excess] {
            self.entries.remove(key);
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.values().map(|(_, value)| value)
    }
}
