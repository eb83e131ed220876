//! Adds and subtracts lists whose rows are counters under a key.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) trait Counters: Clone {
    type Key<'a>: Ord
    where
        Self: 'a;

    fn key(&self) -> Self::Key<'_>;

    /// What the list is sorted by.
    fn cost(&self) -> Duration;

    fn add(&mut self, other: &Self);

    /// Returns whether anything is left.
    fn subtract(&mut self, earlier: &Self) -> bool;

    /// Adds up the rows that have the same key, and puts the costliest first.
    fn merged(rows: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by(|a, b| a.key().cmp(&b.key()));
        rows.dedup_by(|later, kept| {
            let same = later.key() == kept.key();
            if same {
                kept.add(later);
            }
            same
        });
        rows.sort_by_key(|row| Reverse(row.cost()));
        rows
    }

    fn add_all(rows: &mut Vec<Self>, others: &[Self]) {
        *rows = Self::merged(rows.drain(..).chain(others.iter().cloned()));
    }

    /// What `now` has beyond `earlier`.
    fn since<'a>(now: &'a [Self], earlier: &'a [Self]) -> Vec<Self> {
        let before: BTreeMap<_, _> = earlier.iter().map(|row| (row.key(), row)).collect();
        Self::merged(now.iter().filter_map(|row| {
            let mut added = row.clone();
            before.get(&row.key()).is_none_or(|old| added.subtract(old)).then_some(added)
        }))
    }
}
