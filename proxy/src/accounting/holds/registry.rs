//! The shards together, and the cap on tags that they share.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::Meter;
use super::idle_clients::{IdleClients, LimitScope};
use super::shard::Shard;
use crate::Config;
use crate::accounting::Clock;
use crate::stats::{OTHER, UNTAGGED};

/// Keeps neighbouring shards out of each other's cache lines.
#[repr(align(128))]
#[derive(Default)]
struct Padded(Mutex<Shard>);

/// Lock order: `idle_clients`, shards by index, then `live`.
pub(crate) struct HoldRegistry {
    pub(crate) clock: Clock,
    shards: Box<[Padded]>,
    /// The tags that are counted under their own names.
    live: RwLock<HashSet<Box<str>>>,
    max_tags: AtomicUsize,
    pub(super) idle_clients: Mutex<IdleClients>,
    turned_away: AtomicU64,
}

impl HoldRegistry {
    pub(crate) fn new(shards: usize, config: &Config) -> Self {
        let registry = Self {
            clock: Clock::start(),
            shards: (0..shards).map(|_| Padded::default()).collect(),
            live: RwLock::default(),
            max_tags: 0.into(),
            idle_clients: Mutex::default(),
            turned_away: 0.into(),
        };
        registry.configure(config);
        registry
    }

    pub(crate) fn configure(&self, config: &Config) {
        self.max_tags.store(config.max_tags, Ordering::Relaxed);
        self.shards().for_each(|shard| shard.lock().long_holds.threshold = config.log_holds_over);
    }

    #[inline]
    pub(super) fn shard(&self, index: usize) -> &Mutex<Shard> {
        &self.shards[index].0
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = &Mutex<Shard>> {
        self.shards.iter().map(|shard| &shard.0)
    }

    pub(crate) fn meter(self: &Arc<Self>, shard: usize, client: SocketAddr) -> Meter {
        Meter::new(Arc::clone(self), shard, client)
    }

    /// Notes that a client was told "too many connections".
    pub(crate) fn count_turned_away(&self, scope: LimitScope) {
        self.idle_clients.lock().scopes.insert(scope);
        self.turned_away.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn turned_away(&self) -> u64 {
        self.turned_away.load(Ordering::Relaxed)
    }

    pub(crate) fn least_busy_shard(&self) -> usize {
        (0..self.shards.len()).min_by_key(|&index| self.shard(index).lock().clients.len()).unwrap_or(0)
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

    /// Keeps memory within its bounds, and logs long holds. It is meant to run once a second.
    pub(crate) fn upkeep(&self, now: Instant) {
        self.scan_idle_clients(now);
        self.idle_clients.lock().findings.upkeep();
        self.shards().for_each(|shard| shard.lock().upkeep(now));
        self.log_long_holds(now);
    }

    /// Returns their names. A tag is forgotten on all shards or on none, or its counters would fall.
    pub(crate) fn forget_silent_tags(&self, now: Instant, silence: Duration) -> HashSet<Arc<str>> {
        let mut silent = HashSet::new();
        let Some(cutoff) = now.checked_sub(silence) else { return silent };
        for shard in self.shards() {
            let tags = &shard.lock().tags;
            silent.extend(tags.iter().filter(|tag| tag.last_used < cutoff).map(|tag| Arc::clone(&tag.name)));
        }
        silent.retain(|name| ![UNTAGGED, OTHER].contains(&&**name));
        if silent.is_empty() {
            return silent;
        }
        let mut shards: Vec<_> = self.shards().map(Mutex::lock).collect();
        shards.iter().for_each(|shard| shard.spare_active(&mut silent, cutoff));
        let mut live = self.live.write();
        for name in &silent {
            shards.iter_mut().for_each(|shard| shard.tags.remove(name));
            live.remove(&**name);
        }
        silent
    }
}
