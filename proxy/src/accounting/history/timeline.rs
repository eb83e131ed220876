//! Connections held over time, for the page's charts.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::tiers::Period;
use crate::accounting::holds::HeldTimes;

const TAGS_PER_SAMPLE: usize = 24;

/// As many as a chart's colours can tell apart.
const CHARTED_TAGS: usize = 7;

/// Seconds of hold time in one period.
pub(super) struct Sample {
    span: Range<Duration>,
    tags: Vec<(Arc<str>, f64)>,
    busy: f64,
    idle: f64,
    capacity: u64,
}

impl Sample {
    pub(super) fn new(span: Range<Duration>, before: &HeldTimes, now: &HeldTimes, capacity: u64) -> Self {
        let mut sample = Self { span, tags: Vec::new(), busy: 0.0, idle: 0.0, capacity };
        for (tag, time) in now {
            // These fall for `(untagged)` when a hold's tag arrives, by as much as they rise for that tag.
            let before = before.get(tag).copied().unwrap_or_default();
            let busy = time.busy.as_secs_f64() - before.busy.as_secs_f64();
            let idle = time.idle.as_secs_f64() - before.idle.as_secs_f64();
            sample.busy += busy;
            sample.idle += idle;
            sample.tags.push((Arc::clone(tag), busy + idle + time.correction_seconds - before.correction_seconds));
        }
        sample.keep_largest_tags();
        sample
    }

    fn keep_largest_tags(&mut self) {
        self.tags.retain(|(_, seconds)| *seconds > 1e-6);
        self.tags.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.tags.truncate(TAGS_PER_SAMPLE);
        self.tags.shrink_to_fit();
    }

    fn connections(&self, seconds: f64) -> f32 {
        (seconds / (self.span.end - self.span.start).as_secs_f64()).max(0.0) as f32
    }
}

impl Period for Sample {
    fn span(&self) -> Range<Duration> {
        self.span.clone()
    }

    fn append(&mut self, later: &Self) {
        for (tag, seconds) in &later.tags {
            match self.tags.iter_mut().find(|(own, _)| own == tag) {
                Some((_, own)) => *own += seconds,
                None => self.tags.push((Arc::clone(tag), *seconds)),
            }
        }
        self.keep_largest_tags();
        self.busy += later.busy;
        self.idle += later.idle;
        (self.span.end, self.capacity) = (later.span.end, self.capacity.max(later.capacity));
    }
}

/// Samples as columns, which is how a chart takes them. Values are connections held on average.
#[derive(Debug, Serialize)]
pub(crate) struct Timeline {
    /// The end of each sample, since the Unix epoch.
    pub(super) seconds: Vec<f64>,
    /// Those that held most. The others make up the rest of `busy` and `idle`.
    pub(super) tags: Vec<Series>,
    pub(super) busy: Vec<f32>,
    pub(super) idle: Vec<f32>,
    /// The pool's size or, in session mode, the clients connected.
    capacity: Vec<u64>,
}

#[derive(Debug, Serialize)]
pub(super) struct Series {
    pub(super) conn_tag: String,
    pub(super) connections: Vec<f32>,
}

impl Timeline {
    pub(super) fn of(samples: &[&Sample]) -> Self {
        let mut totals = HashMap::<&str, f64>::new();
        for (tag, seconds) in samples.iter().flat_map(|sample| &sample.tags) {
            *totals.entry(tag).or_default() += seconds;
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
        let column = |seconds: &dyn Fn(&Sample) -> f64| -> Vec<f32> {
            samples.iter().map(|sample| sample.connections(seconds(sample))).collect()
        };
        let series = |&(name, _): &(&str, f64)| Series {
            conn_tag: name.to_owned(),
            connections: column(&|sample| sample.tags.iter().find(|(tag, _)| &**tag == name).map_or(0.0, |tag| tag.1)),
        };
        Self {
            seconds: samples.iter().map(|sample| sample.span.end.as_secs_f64()).collect(),
            tags: totals.iter().take(CHARTED_TAGS).map(series).collect(),
            busy: column(&|sample| sample.busy),
            idle: column(&|sample| sample.idle),
            capacity: samples.iter().map(|sample| sample.capacity).collect(),
        }
    }
}
