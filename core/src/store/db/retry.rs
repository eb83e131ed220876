use std::time::Duration;

use crate::Error;

/// With the pauses below, an outage of about three seconds goes unnoticed. A longer one is reported with its cause.
const RECONNECTS: u32 = 7;

/// How often one request has failed.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Retries(u32);

impl Retries {
    /// How long to pause before running the transaction again, or `None` to give up.
    ///
    /// A lost connection leaves a commit's fate unknown. Every write starts by locking its own id, which waits for that
    /// commit to settle and then shows whether it happened.
    pub(crate) fn after(&mut self, error: &Error) -> Option<Duration> {
        match error {
            Error::TransactionRolledBack | Error::Busy => Some(Duration::from_micros(rand::random_range(0..5_000))),
            Error::Unavailable(_) | Error::ReadOnly if self.0 < RECONNECTS => {
                self.0 += 1;
                Some(Duration::from_millis(50) * ((1 << (self.0 - 1)) - 1) / 2)
            }
            _ => None,
        }
    }
}
