//! Turns the steady clock into dates, so that a step of the system's clock distorts no figure.

use std::time::{Duration, Instant, SystemTime};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    /// When the proxy started, since the Unix epoch.
    pub(crate) started: Duration,
    at_start: Instant,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), at_start: Instant::now() }
    }

    /// Since the Unix epoch.
    pub(crate) fn date(self, instant: Instant) -> Duration {
        self.started + instant.saturating_duration_since(self.at_start)
    }

    pub(super) fn microseconds(self, instant: Instant) -> u64 {
        self.date(instant).as_micros() as u64
    }
}
