//! Small batches run one at a time, whatever their kind.
//!
//! A batch that waits here goes on growing, so there are fewer commits, and fewer batches queue at the same ledger rows.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

/// A batch waits at most this long for the previous transaction, which has by then met a held row or a slow server.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Gate {
    permit: Semaphore,
    entered: Mutex<Instant>,
}

impl Default for Gate {
    fn default() -> Self {
        Self { permit: Semaphore::new(1), entered: Mutex::new(Instant::now()) }
    }
}

impl Gate {
    /// Waits for those who asked earlier. `None` if they take too long.
    pub(super) async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        let deadline = *self.entered.lock() + LONGEST_WAIT;
        let permit = timeout_at(deadline, self.permit.acquire()).await.ok()?.ok()?;
        *self.entered.lock() = Instant::now();
        Some(permit)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn batches_enter_one_at_a_time_and_in_order() {
        let gate = Gate::default();
        let first = gate.enter().await.unwrap();
        let (mut second, mut third) = (pin!(gate.enter()), pin!(gate.enter()));
        assert!(second.as_mut().now_or_never().is_none() && third.as_mut().now_or_never().is_none());
        drop(first);
        assert!(third.as_mut().now_or_never().is_none());
        assert!(second.await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_transaction_is_waited_for_only_once() {
        let (gate, start) = (Gate::default(), Instant::now());
        let _stalled = gate.enter().await.unwrap();
        for _ in 0..3 {
            assert!(gate.enter().await.is_none());
            assert_eq!(start.elapsed(), LONGEST_WAIT);
        }
    }
}
