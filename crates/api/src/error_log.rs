//! Logs the answers that an operator must act on, at a rate that a crowd of them cannot raise.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::http::Method;

const LINES_PER_SECOND: u32 = 10;

/// The `detail` of a 500, which its response carries to the log.
#[derive(Clone)]
pub(crate) struct Cause(pub(crate) String);

#[derive(Default)]
pub(crate) struct ErrorLog(Mutex<Window>);

#[derive(Default)]
struct Window {
    start: Option<Instant>,
    lines: u32,
    skipped: u64,
}

impl Window {
    /// If a line may be written, how many were skipped since the last one.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.start.is_none_or(|start| now - start >= Duration::from_secs(1)) {
            (self.start, self.lines) = (Some(now), 0);
        }
        if self.lines == LINES_PER_SECOND {
            self.skipped += 1;
            return None;
        }
        self.lines += 1;
        Some(std::mem::take(&mut self.skipped))
    }
}

impl ErrorLog {
    /// `route` is the pattern that matched, since a path has the id of a buyer's reservation.
    pub(crate) fn record(&self, method: &Method, route: &str, Cause(cause): &Cause) {
        let admitted = self.0.lock().unwrap_or_else(PoisonError::into_inner).admit(Instant::now());
        if let Some(skipped) = admitted {
            // Quoted, since a cause may hold a caller's text.
            tracing::error!(skipped = (skipped > 0).then_some(skipped), "answered 500 to {method} {route}: {cause:?}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_and_counted() {
        let (mut window, start) = (Window::default(), Instant::now());
        assert_eq!((0..25).filter_map(|_| window.admit(start)).collect::<Vec<_>>(), [0; 10]);
        assert_eq!(window.admit(start + Duration::from_secs(1)), Some(15));
    }
}
