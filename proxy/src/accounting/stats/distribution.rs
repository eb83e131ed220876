//! Durations counted finely enough for percentiles.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Two digits keep every value within 1%.
const SIGNIFICANT_DIGITS: u8 = 2;

/// An HDR histogram of microseconds, which grows to the longest duration seen, and the exact sum that it lacks.
pub(crate) struct Recorder {
    microseconds: Histogram<u64>,
    sum: Duration,
}

impl Recorder {
    pub(crate) fn new() -> Self {
        let microseconds =
            Histogram::new(SIGNIFICANT_DIGITS).expect("the number of digits is within the crate's range");
        Self { microseconds, sum: Duration::ZERO }
    }

    pub(crate) fn record(&mut self, duration: Duration) {
        let microseconds = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        // Only `record` grows the histogram, and only `saturating_record` takes any value.
        if self.microseconds.record(microseconds).is_err() {
            self.microseconds.saturating_record(microseconds);
        }
        self.sum += duration;
    }

    pub(crate) fn distribution(&self) -> Distribution {
        let buckets = self.microseconds.iter_recorded().map(|at| (at.value_iterated_to(), at.count_at_value()));
        Distribution { sum: self.sum, buckets: buckets.collect() }
    }
}

/// A set of durations, each known to within 1%.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    #[serde(with = "super::seconds", rename = "sum_seconds")]
    sum: Duration,
    /// Each bucket's upper end in microseconds, and its count, in ascending order.
    #[serde(rename = "microsecond_counts")]
    buckets: Vec<(u64, u64)>,
}

impl Distribution {
    /// How many durations there are.
    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|(_, count)| count).sum()
    }

    /// Their exact sum.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// The longest, or zero if there is none.
    pub fn max(&self) -> Duration {
        self.quantile(1.0)
    }

    /// The duration that this fraction of them do not exceed, or zero if there is none.
    pub fn quantile(&self, fraction: f64) -> Duration {
        let rank = (fraction.clamp(0.0, 1.0) * self.count() as f64).ceil() as u64;
        let mut seen = 0;
        let reaching = self.buckets().find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        reaching.map_or(Duration::ZERO, |(duration, _)| duration)
    }

    /// Each distinct duration and how often it occurs, the shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.buckets.iter().map(|&(microseconds, count)| (Duration::from_micros(microseconds), count))
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.sum += other.sum;
        self.buckets.extend_from_slice(&other.buckets);
        self.buckets.sort_by_key(|(microseconds, _)| *microseconds);
        self.buckets.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            kept.1 += if same { later.1 } else { 0 };
            same
        });
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        let mut sum = self.clone();
        sum.merge(other);
        sum
    }

    /// Keeps 16 buckets for each doubling, so that a duration may read up to 7% high. The longest stays as it is.
    pub(crate) fn coarsen(&mut self) {
        let longest = self.buckets.last().map_or(0, |(microseconds, _)| *microseconds);
        for (microseconds, _) in &mut self.buckets {
            let dropped_bits = microseconds.checked_ilog2().unwrap_or(0).saturating_sub(4);
            *microseconds = (*microseconds | ((1 << dropped_bits) - 1)).min(longest);
        }
        self.merge(&Self::default());
        self.buckets.shrink_to_fit();
    }

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let before: BTreeMap<_, _> = earlier.buckets.iter().copied().collect();
        let added = |&(bucket, count): &(u64, u64)| (bucket, count.saturating_sub(*before.get(&bucket).unwrap_or(&0)));
        let buckets = self.buckets.iter().map(added).filter(|(_, count)| *count > 0).collect();
        Self { sum: self.sum.saturating_sub(earlier.sum), buckets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(milliseconds: impl IntoIterator<Item = u64>) -> Distribution {
        let mut recorder = Recorder::new();
        milliseconds.into_iter().for_each(|value| recorder.record(Duration::from_millis(value)));
        recorder.distribution()
    }

    #[test]
    fn quantiles_are_within_one_percent() {
        let distribution = of((1..=1000).chain([3_600_000]));
        for (fraction, expected) in [(0.5, 0.501), (0.99, 0.991), (1.0, 3600.0)] {
            let error = distribution.quantile(fraction).as_secs_f64() / expected - 1.0;
            assert!((0.0..0.01).contains(&error), "quantile {fraction} is off by {error}");
        }
        assert_eq!(Distribution::default().max(), Duration::ZERO);
    }

    #[test]
    fn a_window_and_its_past_merge_into_the_whole() {
        let (mut past, whole) = (of([1, 5, 5]), of([1, 5, 5, 5, 70]));
        let window = whole.since(&past);
        assert_eq!(window, of([5, 70]));
        past.merge(&window);
        assert_eq!(past, whole);
    }
}
