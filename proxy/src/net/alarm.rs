//! A timer for deadlines that move with every command and are almost never reached.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::task::coop::has_budget_remaining;
use tokio::time::Sleep;

/// A later deadline leaves the runtime's timer alone. It is moved when it rings, which costs nothing per command.
///
/// It belongs to one task.
#[derive(Default)]
pub(crate) struct Alarm {
    sleep: Option<Pin<Box<Sleep>>>,
    /// Whether the timer knows whom to wake.
    is_armed: bool,
}

impl Alarm {
    #[inline]
    pub(crate) fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        match &self.sleep {
            Some(sleep) if self.is_armed && sleep.deadline() <= deadline.into() && !sleep.is_elapsed() => Poll::Pending,
            _ => self.arm(cx, deadline.into()),
        }
    }

    #[cold]
    fn arm(&mut self, cx: &mut Context<'_>, deadline: tokio::time::Instant) -> Poll<()> {
        let sleep = self.sleep.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        loop {
            // A task that has used up its turn is sent back before it reaches the timer.
            self.is_armed = has_budget_remaining();
            ready!(sleep.as_mut().poll(cx));
            self.is_armed = false;
            if sleep.deadline() >= deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::time::Duration;

    use tokio::task::coop::consume_budget;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn it_rings_at_the_last_deadline_even_if_first_set_with_no_turn_left() {
        let (mut alarm, start) = (Alarm::default(), Instant::now());
        let after = |milliseconds| start + Duration::from_millis(milliseconds);
        while has_budget_remaining() {
            consume_budget().await;
        }
        for deadline in [after(3_600_000), after(20)] {
            assert!(poll_fn(|cx| Poll::Ready(alarm.poll_until(cx, deadline))).await.is_pending());
        }
        timeout(Duration::from_secs(20), poll_fn(|cx| alarm.poll_until(cx, after(40)))).await.unwrap();
        assert!((after(40)..after(20_000)).contains(&Instant::now()));
    }
}
