//! The recent past, so that a view has something to show the moment that it opens.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;

use crate::stats::Stats;

/// Five minutes, at one a second.
const MAX_SAMPLES: usize = 300;
const TAGS_PER_SAMPLE: usize = 24;

/// As many as a chart's colours can tell apart.
const CHARTED_TAGS: usize = 7;

const RECENT: Duration = Duration::from_secs(60);
const READING_INTERVAL: Duration = Duration::from_secs(15);

/// A tag's busy and idle time since the proxy started.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct HeldTime {
    pub(crate) busy: Duration,
    pub(crate) idle: Duration,
}

/// Connections held on average since the sample before.
struct Sample {
    at: SystemTime,
    tags: Vec<(Arc<str>, f32)>,
    busy: f32,
    idle: f32,
    capacity: u64,
}

/// The samples as columns, which is how a chart takes them.
#[derive(Debug, Serialize)]
pub(crate) struct Timeline {
    /// Since the Unix epoch.
    seconds: Vec<f64>,
    /// Those that held most. The others make up the rest of `busy` and `idle`.
    tags: Vec<Series>,
    busy: Vec<f32>,
    idle: Vec<f32>,
    /// The pool's size or, in session mode, the clients connected.
    capacity: Vec<u64>,
}

#[derive(Debug, Serialize)]
struct Series {
    conn_tag: String,
    connections: Vec<f32>,
}

#[derive(Default)]
pub(crate) struct History {
    last: Option<(Instant, HashMap<Arc<str>, HeldTime>)>,
    samples: VecDeque<Sample>,
    /// Whole readings, of which the first is the newest that is at least a minute old, once there is one.
    readings: VecDeque<Stats>,
}

impl History {
    pub(crate) fn sample(&mut self, now: Instant, held: HashMap<Arc<str>, HeldTime>, capacity: u64) {
        if let Some((then, before)) = self.last.take().filter(|(then, _)| *then < now) {
            let mut sample = Sample { at: SystemTime::now(), tags: Vec::new(), busy: 0.0, idle: 0.0, capacity };
            for (tag, time) in &held {
                let before = before.get(tag).copied().unwrap_or_default();
                let [busy, idle] = [time.busy.saturating_sub(before.busy), time.idle.saturating_sub(before.idle)]
                    .map(|time| time.div_duration_f64(now - then) as f32);
                sample.busy += busy;
                sample.idle += idle;
                sample.tags.extend((busy + idle > 0.0).then(|| (Arc::clone(tag), busy + idle)));
            }
            sample.tags.sort_by(|a, b| b.1.total_cmp(&a.1));
            sample.tags.truncate(TAGS_PER_SAMPLE);
            sample.tags.shrink_to_fit();
            if self.samples.len() == MAX_SAMPLES {
                self.samples.pop_front();
            }
            self.samples.push_back(sample);
        }
        self.last = Some((now, held));
    }

    pub(crate) fn timeline(&self) -> Timeline {
        let mut totals = HashMap::<&str, f32>::new();
        for (tag, connections) in self.samples.iter().flat_map(|sample| &sample.tags) {
            *totals.entry(tag).or_default() += connections;
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
        let series = |&(name, _): &(&str, f32)| {
            let held = |sample: &Sample| sample.tags.iter().find(|(tag, _)| &**tag == name).map_or(0.0, |tag| tag.1);
            Series { conn_tag: name.to_owned(), connections: self.samples.iter().map(held).collect() }
        };
        let since_epoch = |sample: &Sample| sample.at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Timeline {
            seconds: self.samples.iter().map(|sample| since_epoch(sample).as_secs_f64()).collect(),
            tags: totals.iter().take(CHARTED_TAGS).map(series).collect(),
            busy: self.samples.iter().map(|sample| sample.busy).collect(),
            idle: self.samples.iter().map(|sample| sample.idle).collect(),
            capacity: self.samples.iter().map(|sample| sample.capacity).collect(),
        }
    }

    /// Calls `read` if a reading is due. That goes by the wall clock, so that all proxies' last minutes line up.
    pub(crate) fn keep_reading(&mut self, started: Duration, uptime: Duration, read: impl FnOnce() -> Stats) {
        let interval = |uptime: Duration| (started + uptime).as_secs() / READING_INTERVAL.as_secs();
        if interval(uptime) > interval(self.readings.back().map_or(Duration::ZERO, |last| last.window)) {
            self.readings.push_back(read());
        }
        while self.readings.get(1).is_some_and(|second| second.window + RECENT <= uptime) {
            self.readings.pop_front();
        }
    }

    /// The last minute of `now`, or a quarter more. In a proxy's first minute that is all of it.
    pub(crate) fn last_minute(&self, now: Stats) -> Stats {
        match self.readings.front() {
            Some(earlier) if earlier.window + RECENT <= now.window => now.since(earlier),
            _ => now,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_minute_stays_between_60_and_75_seconds() {
        let mut history = History::default();
        for second in 1..400 {
            let uptime = Duration::from_secs(second);
            let reading = || Stats { window: uptime, clients_accepted: second, ..Stats::default() };
            history.keep_reading(Duration::from_secs(7), uptime, reading);
            let recent = history.last_minute(reading());
            assert!((second.min(60)..75).contains(&recent.window.as_secs()), "{:?} at {second}", recent.window);
            assert_eq!(recent.clients_accepted, recent.window.as_secs());
            assert!(second < 75 || recent.window.as_secs() == 60 + (7 + second) % 15);
            assert!(history.readings.len() <= 5);
        }
    }

    #[test]
    fn the_timeline_has_the_largest_tags_of_the_last_five_minutes() {
        let (mut history, start) = (History::default(), Instant::now());
        for second in 0..400 {
            let held = |connections| HeldTime { busy: Duration::ZERO, idle: Duration::from_secs(second * connections) };
            let tags = (1..=30).map(|connections| (format!("t{connections}").into(), held(connections)));
            history.sample(start + Duration::from_secs(second), tags.collect(), 500);
        }
        let timeline = history.timeline();
        assert_eq!((timeline.tags.len(), &*timeline.tags[0].conn_tag), (CHARTED_TAGS, "t30"));
        assert_eq!((&timeline.tags[0].connections, &timeline.idle), (&vec![30.0; 300], &vec![465.0; 300]));
    }
}
