//! The shape of each fingerprint that one thread has seen lately.

use std::hint::cold_path;
use std::sync::Arc;

use foldhash::HashMap;
use holdup_wire::sql::{Fingerprint, QueryText};

use super::Shape;

/// How many shapes stay after each upkeep.
const KEPT: usize = 4096;

/// How many more may come before the next. This bounds the work for an application whose statements are all new.
const ADMITTED: usize = 512;

struct Entry {
    shape: Arc<Shape>,
    is_prepared: bool,
    last_round: u64,
}

#[derive(Default)]
pub(crate) struct DigestCache {
    entries: HashMap<Fingerprint, Entry>,
    /// Counts upkeeps.
    round: u64,
}

impl DigestCache {
    #[inline]
    pub(crate) fn learn(&mut self, fingerprint: Fingerprint, query: &QueryText<'_>) {
        // A prepared statement's text does not come again, so there is always more room for those.
        let has_room = self.entries.len() < KEPT + if query.is_prepared { 2 * ADMITTED } else { ADMITTED };
        if let Some(entry) = self.entries.get_mut(&fingerprint) {
            entry.is_prepared |= query.is_prepared;
            entry.last_round = self.round;
        } else if has_room {
            cold_path();
            let shape = Arc::new(Shape::of(query));
            self.entries.insert(fingerprint, Entry { shape, is_prepared: query.is_prepared, last_round: self.round });
        }
    }

    /// Counts a statement as seen just now.
    pub(crate) fn keep(&mut self, fingerprint: Fingerprint) {
        self.entries.entry(fingerprint).and_modify(|entry| entry.last_round = self.round);
    }

    pub(crate) fn shape(&self, fingerprint: Option<Fingerprint>) -> Option<Arc<Shape>> {
        self.entries.get(&fingerprint?).map(|entry| Arc::clone(&entry.shape))
    }

    /// Makes room: first of queries, whose text will pass again, and of those the longest unseen first.
    pub(crate) fn upkeep(&mut self) {
        self.round += 1;
        let Some(excess @ 1..) = self.entries.len().checked_sub(KEPT) else { return };
        let mut ranks: Vec<_> =
            self.entries.iter().map(|(key, entry)| ((entry.is_prepared, entry.last_round), *key)).collect();
        ranks.select_nth_unstable_by_key(excess, |(rank, _)| *rank);
        for (_, key) in &ranks[..excess] {
            self.entries.remove(key);
        }
    }
}
