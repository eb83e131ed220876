use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// A distribution of waits that can be sent between processes and added up.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub(crate) struct Latency {
    micros: Histogram<u64>,
}

impl Default for Latency {
    fn default() -> Self {
        // Each of thousands of buyers has one, so two digits: it then grows to a few KiB.
        Self { micros: Histogram::new(2).expect("two significant digits are supported") }
    }
}

impl Latency {
    pub(crate) fn record(&mut self, wait: Duration) {
        self.record_n(u64::try_from(wait.as_micros()).unwrap_or(u64::MAX), 1);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for step in other.micros.iter_recorded() {
            self.record_n(step.value_iterated_to(), step.count_at_value());
        }
    }

    pub(crate) fn count(&self) -> u64 {
        self.micros.len()
    }

    pub(crate) fn quantile_ms(&self, quantile: f64) -> f64 {
        self.micros.value_at_quantile(quantile) as f64 / 1000.0
    }

    fn record_n(&mut self, micros: u64, count: u64) {
        if self.micros.record_n(micros, count).is_err() {
            self.micros.saturating_record_n(micros, count);
        }
    }
}

impl From<Vec<(u64, u64)>> for Latency {
    fn from(counts: Vec<(u64, u64)>) -> Self {
        let mut latency = Self::default();
        for (micros, count) in counts {
            latency.record_n(micros, count);
        }
        latency
    }
}

impl From<Latency> for Vec<(u64, u64)> {
    fn from(latency: Latency) -> Self {
        latency.micros.iter_recorded().map(|step| (step.value_iterated_to(), step.count_at_value())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_survive_the_trip_between_processes() {
        let (mut here, mut there) = (Latency::default(), Latency::default());
        (1..=50).for_each(|ms| here.record(Duration::from_millis(ms)));
        (51..=100).for_each(|ms| there.record(Duration::from_millis(ms)));
        here.add(&serde_json::from_str(&serde_json::to_string(&there).unwrap()).unwrap());
        assert!((here.quantile_ms(0.5) - 50.0).abs() < 0.5);
        assert!((here.quantile_ms(0.99) - 99.0).abs() < 1.0);
    }
}
