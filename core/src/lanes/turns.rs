//! A shop's small batches take turns, whatever their kind.
//!
//! They mostly want the same ledger rows, and so would wait for each other anyway. A batch that waits at a row is
//! closed, whereas one that waits here goes on growing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::ShopId;

/// A turn that has lasted this long has met a held row or a slow server, and is not waited for.
const LONGEST_TURN: Duration = Duration::from_millis(50);

/// Has an entry only for a shop whose turn is taken or wanted.
#[derive(Debug, Default)]
pub(super) struct Turns(Mutex<HashMap<ShopId, Queue>>);

#[derive(Debug)]
struct Queue {
    permit: Arc<Semaphore>,
    taken: Instant,
    members: usize,
}

/// A place in a shop's queue, which is given up when dropped.
#[derive(Debug)]
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    shop: ShopId,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Turns {
    /// Waits for those who asked earlier. `None` if they take too long.
    pub(super) async fn take(&self, shop: ShopId) -> Option<Turn<'_>> {
        let (permit, deadline) = {
            let mut shops = self.0.lock();
            let new = || Queue { permit: Arc::new(Semaphore::new(1)), taken: Instant::now(), members: 0 };
            let queue = shops.entry(shop).or_insert_with(new);
            queue.members += 1;
            (Arc::clone(&queue.permit), queue.taken + LONGEST_TURN)
        };
        let mut turn = Turn { turns: self, shop, _permit: None };
        turn._permit = Some(timeout_at(deadline, permit.acquire_owned()).await.ok()?.ok()?);
        self.0.lock().entry(shop).and_modify(|queue| queue.taken = Instant::now());
        Some(turn)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut shops = self.turns.0.lock();
        if let Some(queue) = shops.get_mut(&self.shop) {
            queue.members -= 1;
            if queue.members == 0 {
                shops.remove(&self.shop);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_shops_turns_come_in_order_and_leave_nothing_behind() {
        let turns = Turns::default();
        let first = turns.take(ShopId(1)).await.unwrap();
        {
            let (mut second, mut third) = (pin!(turns.take(ShopId(1))), pin!(turns.take(ShopId(1))));
            assert!(second.as_mut().now_or_never().is_none() && third.as_mut().now_or_never().is_none());
            assert!(turns.take(ShopId(2)).now_or_never().flatten().is_some());
            drop(first);
            assert!(third.as_mut().now_or_never().is_none());
            assert!(second.await.is_some());
        }
        assert!(turns.0.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_turn_is_waited_for_only_once() {
        let (turns, start) = (Turns::default(), Instant::now());
        let _stalled = turns.take(ShopId(1)).await.unwrap();
        for _ in 0..3 {
            assert!(turns.take(ShopId(1)).await.is_none());
            assert_eq!(start.elapsed(), LONGEST_TURN);
        }
    }
}
