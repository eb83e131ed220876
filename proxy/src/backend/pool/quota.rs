//! Limits on the memory that all clients take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes that are charged to one limit.
#[derive(Default)]
pub(crate) struct Quota(AtomicUsize);

/// One client's share of a quota. Dropping it gives the share back.
#[derive(Default)]
pub(crate) struct Charge(Option<(Arc<Quota>, usize)>);

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |(_, bytes)| *bytes)
    }

    /// Adds to the share, unless that would take the quota past `limit`.
    pub(crate) fn grow(&mut self, quota: &Arc<Quota>, bytes: usize, limit: usize) -> bool {
        let fits = quota.0.fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|sum| *sum <= limit));
        if fits.is_ok() {
            self.0.get_or_insert_with(|| (Arc::clone(quota), 0)).1 += bytes;
        }
        fits.is_ok()
    }

    pub(crate) fn shrink(&mut self, bytes: usize) {
        if let Some((quota, share)) = &mut self.0 {
            let freed = bytes.min(*share);
            *share -= freed;
            quota.0.fetch_sub(freed, Relaxed);
        }
    }

    pub(crate) fn clear(&mut self) {
        if self.bytes() > 0 {
            self.shrink(usize::MAX);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.clear();
    }
}
