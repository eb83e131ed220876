//! The shards together, and the cap on tags that they share.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::Meter;
use super::evidence::{IdleClientScan, LimitScope};
use super::shard::Shard;
use crate::accounting::history::HeldTime;
use crate::stats::{OTHER, TagStats, UNTAGGED};

/// Keeps neighbouring shards out of each other's cache lines.
#[repr(align(128))]
#[derive(Default)]
pub(super) struct Padded(pub(super) Mutex<Shard>);

/// Lock order: `idle_scan`, shards by index, then `live`.
pub(crate) struct HoldRegistry {
    pub(super) shards: Box<[Padded]>,
    live: RwLock<HashSet<Box<str>>>,
    max_tags: AtomicUsize,
    pub(super) idle_scan: Mutex<IdleClientScan>,
    turned_away: AtomicU64,
}

impl HoldRegistry {
    pub(crate) fn new(shards: usize, max_tags: usize) -> Self {
        let shards = (0..shards).map(|_| Padded::default()).collect();
        Self {
            shards,
            live: RwLock::default(),
            max_tags: max_tags.into(),
            idle_scan: Mutex::default(),
            turned_away: 0.into(),
        }
    }

    pub(crate) fn set_max_tags(&self, max_tags: usize) {
        self.max_tags.store(max_tags, Ordering::Relaxed);
    }

    pub(crate) fn meter(self: &Arc<Self>, shard: usize, client: SocketAddr) -> Meter {
        Meter::new(Arc::clone(self), shard, client)
    }

    /// Notes that a client was told "too many connections".
    pub(crate) fn count_turned_away(&self, scope: LimitScope) {
        self.idle_scan.lock().scopes.insert(scope);
        self.turned_away.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn turned_away(&self) -> u64 {
        self.turned_away.load(Ordering::Relaxed)
    }

    pub(crate) fn least_busy_shard(&self) -> usize {
        (0..self.shards.len()).min_by_key(|&index| self.shards[index].0.lock().client_count()).unwrap_or(0)
    }

    /// Whether `name` is counted under its own name. Once the cap is reached this takes only the shared lock.
    pub(super) fn admit(&self, name: &str) -> bool {
        let max_tags = self.max_tags.load(Ordering::Relaxed);
        let live = self.live.read();
        if live.len() >= max_tags {
            return live.contains(name);
        }
        drop(live);
        let mut live = self.live.write();
        if live.len() < max_tags {
            live.insert(name.into());
        }
        live.contains(name)
    }

    /// The clock is read under each shard's lock, so that no open hold is counted past its end.
    pub(crate) fn read(&self, now: impl Fn() -> Instant) -> Vec<TagStats> {
        let mut tags = HashMap::new();
        for shard in &self.shards {
            let shard = shard.0.lock();
            shard.add_to(&mut tags, now());
        }
        tags.into_values().collect()
    }

    /// Far cheaper than [`HoldRegistry::read`].
    pub(crate) fn held_times(&self, now: Instant) -> HashMap<Arc<str>, HeldTime> {
        let mut times = HashMap::new();
        self.shards.iter().for_each(|shard| shard.0.lock().add_held_times(&mut times, now));
        times
    }

    /// Returns their names. A tag is forgotten on all shards or on none, or its counters would fall.
    pub(crate) fn forget_silent_tags(&self, now: Instant, silence: Duration) -> HashSet<Arc<str>> {
        let mut silent = HashSet::new();
        let Some(cutoff) = now.checked_sub(silence) else { return silent };
        for shard in &self.shards {
            silent.extend(shard.0.lock().silent_since(cutoff).cloned());
        }
        silent.retain(|name| ![UNTAGGED, OTHER].contains(&&**name));
        if silent.is_empty() {
            return silent;
        }
        let mut shards: Vec<_> = self.shards.iter().map(|shard| shard.0.lock()).collect();
        shards.iter().for_each(|shard| shard.spare_active(&mut silent, cutoff));
        let mut live = self.live.write();
        for name in &silent {
            shards.iter_mut().for_each(|shard| shard.forget(name));
            live.remove(&**name);
        }
        silent
    }
}
