//! A day of consecutive periods, which are joined into longer ones as they age.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

const KEPT: Duration = Duration::from_secs(24 * 3600);

pub(super) trait Period {
    /// Since the Unix epoch.
    fn span(&self) -> Range<Duration>;

    /// Extends this period by the one that follows it.
    fn append(&mut self, later: &Self);
}

/// How many seconds a period may span at an age. They line up with the wall clock, and so across proxies.
fn width_seconds(age: Duration) -> u64 {
    match age.as_secs() {
        ..600 => 15,
        600..7200 => 60,
        _ => 600,
    }
}

pub(super) struct Tiers<P> {
    periods: VecDeque<P>,
    /// Until they are this old, periods stay as they were added.
    kept_apart: Duration,
}

impl<P: Period> Tiers<P> {
    pub(super) fn new(kept_apart: Duration) -> Self {
        Self { periods: VecDeque::new(), kept_apart }
    }

    pub(super) fn push(&mut self, period: P) {
        let now = period.span().end;
        for period in std::mem::take(&mut self.periods).into_iter().chain([period]) {
            let age = now.saturating_sub(period.span().end);
            let cell = |period: &P| period.span().start.as_secs() / width_seconds(age);
            match self.periods.back_mut() {
                _ if age > KEPT => {}
                Some(last) if age > self.kept_apart && cell(last) == cell(&period) => last.append(&period),
                _ => self.periods.push_back(period),
            }
        }
    }

    /// The periods that have any part in `range`, the oldest first.
    pub(super) fn overlapping(&self, range: Range<Duration>) -> impl Iterator<Item = &P> {
        self.periods.iter().filter(move |period| period.span().start < range.end && period.span().end > range.start)
    }
}
