use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::scenario::Rank;
use crate::latency::Latency;

/// What some buyers were told in one round.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) served: u64,
    pub(super) sold_out: u64,
    pub(super) retries: u64,
    pub(super) deadlocks: u64,
    pub(super) latency: Latency,
    /// How long connections were in use, summed over them.
    pub(super) connection_time: Duration,
    pub(super) answers_by_second: Vec<u64>,
    /// Units that buyers were told are theirs.
    pub(super) promised: BTreeMap<Rank, u64>,
}

impl Tally {
    pub(super) fn count_answers(&mut self, second: usize, answers: u64) {
        if self.answers_by_second.len() <= second {
            self.answers_by_second.resize(second + 1, 0);
        }
        self.answers_by_second[second] += answers;
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.served += other.served;
        self.sold_out += other.sold_out;
        self.retries += other.retries;
        self.deadlocks += other.deadlocks;
        self.latency.add(&other.latency);
        self.connection_time += other.connection_time;
        for (second, &answers) in other.answers_by_second.iter().enumerate() {
            self.count_answers(second, answers);
        }
        for (&item, units) in &other.promised {
            *self.promised.entry(item).or_default() += units;
        }
    }

    /// Units promised that never existed, or that the store would still sell to somebody else.
    ///
    /// `stock` is what each item started with, and `unsold` what the store says is neither held nor claimed.
    pub(super) fn oversold(&self, stock: &[u64], unsold: &BTreeMap<Rank, u64>) -> u64 {
        let excess = |(item, &stock): (Rank, &u64)| {
            let accounted: u64 = [&self.promised, unsold].iter().filter_map(|units| units.get(&item)).sum();
            accounted.saturating_sub(stock)
        };
        (0..).zip(stock).map(excess).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_promised_twice_or_still_for_sale_is_oversold() {
        let tally = Tally { promised: [(0, 10), (1, 4)].into(), ..Tally::default() };
        assert_eq!(tally.oversold(&[10, 6], &[(1, 2)].into()), 0);
        assert_eq!(tally.oversold(&[7, 6], &[(1, 2)].into()), 3);
        assert_eq!(tally.oversold(&[10, 6], &[(1, 3)].into()), 1);
    }
}
