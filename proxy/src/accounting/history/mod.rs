//! The last day, coarser with age, so that an incident can be looked at afterwards. Dates are since the Unix epoch.

#[cfg(test)]
mod tests;
mod tiers;
mod timeline;
mod window;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use self::tiers::{Period, Tiers};
use self::timeline::Sample;
pub(crate) use self::timeline::Timeline;
use self::window::Window;
use super::holds::HeldTimes;
use crate::stats::{HoldState, Stats};

/// The least that the timeline covers. It has a sample for each second of that.
pub(crate) const LIVE_TIMELINE: Duration = Duration::from_secs(300);

const MINUTE: Duration = Duration::from_secs(60);

/// A reading is taken at least this often, and one for each such time of the last minute is kept whole.
const MAX_READING_INTERVAL_SECONDS: u64 = 15;

pub(crate) struct History {
    last_sample: Option<(Duration, HeldTimes)>,
    samples: Tiers<Sample>,
    last_reading: Stats,
    windows: Tiers<Window>,
    /// Whole readings, of which the first is the newest that is at least a minute old, once there is one.
    readings: VecDeque<Stats>,
}

impl History {
    pub(crate) fn new(started: Duration) -> Self {
        Self {
            last_sample: None,
            samples: Tiers::new(LIVE_TIMELINE),
            last_reading: Stats { started, until: started, ..Stats::default() },
            windows: Tiers::new(2 * MINUTE),
            readings: VecDeque::new(),
        }
    }

    pub(crate) fn sample(&mut self, now: Duration, held: HeldTimes, capacity: u64) {
        if let Some((then, before)) = self.last_sample.take().filter(|(then, _)| *then < now) {
            self.samples.push(Sample::new(then..now, &before, &held, capacity));
        }
        self.last_sample = Some((now, held));
    }

    pub(crate) fn timeline(&self, range: Range<Duration>) -> Timeline {
        Timeline::of(&self.samples.overlapping(range).collect::<Vec<_>>())
    }

    /// Calls `read` if a reading is due. That goes by the wall clock, so that all proxies' periods line up.
    pub(crate) fn keep_reading(&mut self, now: Duration, read: impl FnOnce() -> Stats) {
        let last = &self.last_reading;
        let has_passed = |seconds: u64| now.as_secs() / seconds > last.until.as_secs() / seconds;
        // A reading takes time in proportion to these, and a tag has histograms.
        let interval_seconds = match 10 * last.tags.len() + last.findings.len() + last.statements.len() {
            ..500 => 1,
            500..2500 => 5,
            _ => MAX_READING_INTERVAL_SECONDS,
        };
        if has_passed(interval_seconds) {
            let reading = read();
            if has_passed(MAX_READING_INTERVAL_SECONDS) {
                self.readings.push_back(reading.clone());
            }
            let mut window = Window::between(last, &reading);
            window.condense();
            self.windows.push(window);
            self.last_reading = reading;
        }
        while self.readings.get(1).is_some_and(|second| second.until + MINUTE <= now) {
            self.readings.pop_front();
        }
    }

    /// The last minute of `now`, or a quarter more. In a proxy's first minute that is all of it.
    pub(crate) fn last_minute(&self, now: Stats) -> Stats {
        match self.readings.front() {
            Some(earlier) if earlier.window + MINUTE <= now.window => now.since(earlier),
            _ => now,
        }
    }

    /// The periods that have any part in `range`, added up. If none has, the window is empty.
    pub(crate) fn between(&self, range: Range<Duration>, now: &Stats) -> Stats {
        let latest = Window::between(&self.last_reading, now);
        let latest = (range.end > latest.span().start && range.start <= now.until).then_some(&latest);
        let mut windows = self.windows.overlapping(range.clone()).chain(latest);
        let Some(mut sum) = windows.next().cloned() else {
            return Stats { started: now.started, until: range.end.min(now.until), ..Stats::default() };
        };
        windows.for_each(|window| sum.extend(window));
        for hold in sum.stats.longest_holds.iter_mut().filter(|hold| hold.state == HoldState::Ended) {
            let age = now.until.saturating_sub(Duration::from_micros(hold.started_microseconds));
            hold.ended_seconds_ago = Some((age.as_secs_f64() - hold.held_seconds).max(0.0));
        }
        sum.stats.sort();
        sum.stats
    }
}
