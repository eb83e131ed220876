//! A semaphore for each shop.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::ShopId;

#[derive(Debug)]
pub(super) struct ShopLimit {
    permits: usize,
    /// Only the shops that hold or want a permit, with how many do.
    shops: Mutex<HashMap<ShopId, (Arc<Semaphore>, usize)>>,
}

#[derive(Debug)]
pub(super) struct ShopPermit {
    limit: Arc<ShopLimit>,
    shop: ShopId,
    _permit: Option<OwnedSemaphorePermit>,
}

impl ShopLimit {
    pub(super) fn new(permits: usize) -> Arc<Self> {
        Arc::new(Self { permits, shops: Mutex::default() })
    }

    pub(super) async fn acquire(self: &Arc<Self>, shop: ShopId) -> Option<ShopPermit> {
        let semaphore = {
            let mut shops = self.shops.lock();
            let (semaphore, users) = shops.entry(shop).or_insert_with(|| (Arc::new(Semaphore::new(self.permits)), 0));
            *users += 1;
            Arc::clone(semaphore)
        };
        // Made before the wait, so that a caller who gives up is no longer counted.
        let mut permit = ShopPermit { limit: Arc::clone(self), shop, _permit: None };
        permit._permit = Some(semaphore.acquire_owned().await.ok()?);
        Some(permit)
    }
}

impl Drop for ShopPermit {
    fn drop(&mut self) {
        let mut shops = self.limit.shops.lock();
        if let Some((_, users)) = shops.get_mut(&self.shop) {
            *users -= 1;
            if *users == 0 {
                shops.remove(&self.shop);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_shop_waits_only_for_itself_and_leaves_nothing_behind() {
        let limit = ShopLimit::new(1);
        let first = limit.acquire(ShopId(1)).await;
        assert!(limit.acquire(ShopId(1)).now_or_never().is_none());
        assert!(limit.acquire(ShopId(2)).now_or_never().flatten().is_some());
        drop(first);
        assert!(limit.shops.lock().is_empty());
    }
}
