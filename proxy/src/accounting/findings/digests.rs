//! The text behind the fingerprints and source ids that one thread has seen lately.

use std::hint::cold_path;
use std::sync::Arc;

use foldhash::HashMap;
use holdup_wire::sql::{Fingerprint, QueryText, SourceId, Summary};

use super::{Shape, Statement};

/// How many texts of each kind stay after an upkeep.
const KEPT: usize = 4096;

/// How many more may come before the next. This bounds the work for an application whose statements are all new.
const ADMITTED: usize = 512;

struct Entry<V> {
    value: V,
    is_prepared: bool,
    last_round: u64,
}

struct Cache<K, V> {
    entries: HashMap<K, Entry<V>>,
    /// Counts upkeeps.
    round: u64,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::default(), round: 0 }
    }
}

impl<K: Copy + Eq + std::hash::Hash, V: Clone> Cache<K, V> {
    #[inline]
    fn learn(&mut self, key: K, is_prepared: bool, value: impl FnOnce() -> V) {
        // A prepared statement's text does not come again, so there is always more room for those.
        let has_room = self.entries.len() < KEPT + if is_prepared { 2 * ADMITTED } else { ADMITTED };
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.is_prepared |= is_prepared;
            entry.last_round = self.round;
        } else if has_room {
            cold_path();
            self.entries.insert(key, Entry { value: value(), is_prepared, last_round: self.round });
        }
    }

    fn keep(&mut self, key: K) {
        self.entries.entry(key).and_modify(|entry| entry.last_round = self.round);
    }

    fn get(&self, key: K) -> Option<V> {
        self.entries.get(&key).map(|entry| entry.value.clone())
    }

    /// Evicts queries before prepared statements, since their text will pass again, and the least recently seen first.
    fn upkeep(&mut self) {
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

#[derive(Default)]
pub(crate) struct DigestCache {
    shapes: Cache<Fingerprint, Arc<Shape>>,
    sources: Cache<SourceId, Option<Arc<str>>>,
}

impl DigestCache {
    #[inline]
    pub(crate) fn learn(&mut self, summary: &Summary, query: &QueryText<'_>) {
        if let Some(fingerprint) = summary.fingerprint {
            self.shapes.learn(fingerprint, query.is_prepared, || Arc::new(Shape::of(query)));
        }
        if let Some(source) = summary.source {
            self.sources.learn(source, query.is_prepared, || query.source_location().map(Arc::from));
        }
    }

    /// Counts a statement as seen just now.
    pub(crate) fn keep(&mut self, statement: Statement) {
        self.shapes.keep(statement.fingerprint);
        statement.source.into_iter().for_each(|source| self.sources.keep(source));
    }

    pub(crate) fn shape(&self, statement: Option<Statement>) -> Option<Arc<Shape>> {
        self.shapes.get(statement?.fingerprint)
    }

    pub(crate) fn source(&self, statement: Option<Statement>) -> Option<Arc<str>> {
        self.sources.get(statement?.source?)?
    }

    pub(crate) fn upkeep(&mut self) {
        self.shapes.upkeep();
        self.sources.upkeep();
    }
}
