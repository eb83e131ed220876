//! Charges the time that tags wait to the tags that hold the pool meanwhile, in proportion.
//!
//! A holder that itself waits for a lock passes its part on to the root of that wait.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

use crate::accounting::locks::LockStall;
use crate::stats::{Blocked, OTHER};

/// New pairs past this many are charged to `(other)`.
const MAX_PAIRS: usize = 10_000;

/// Settling costs a lookup for each pair of a waiter and a holder, so it is done no more often than this per pair.
const SETTLING_INTERVAL_PER_PAIR: Duration = Duration::from_micros(10);

/// One tag's part in the pool.
pub(super) struct Share {
    pub(super) tag: Arc<str>,
    pub(super) held: usize,
    pub(super) waiting: usize,
    /// The two counts multiplied by time, since the last settling.
    held_seconds: f64,
    waited_seconds: f64,
}

impl Share {
    pub(super) fn new(tag: Arc<str>) -> Self {
        Self { tag, held: 0, waiting: 0, held_seconds: 0.0, waited_seconds: 0.0 }
    }

    /// Splits its hold time between its own tag and the roots of its connections' lock waits.
    fn culprits<'a>(&'a self, stalls: &'a [LockStall]) -> impl Iterator<Item = (&'a Arc<str>, f64)> {
        let own = stalls.iter().filter(|stall| stall.victim == self.tag);
        let stalled: usize = own.clone().map(|stall| stall.connections).sum();
        let all = self.held.max(stalled).max(1);
        let parts = own.map(|stall| (&stall.root, stall.connections)).chain([(&self.tag, all - stalled)]);
        parts
            .filter(|(_, count)| *count > 0)
            .map(move |(tag, count)| (tag, self.held_seconds * count as f64 / all as f64))
    }

    pub(super) fn is_unused(&self) -> bool {
        self.held == 0 && self.waiting == 0 && self.held_seconds == 0.0 && self.waited_seconds == 0.0
    }
}

pub(super) struct Blame {
    last_tick: Instant,
    unsettled: Duration,
    pub(super) lock_stalls: Vec<LockStall>,
    /// By the tag that waited, and the tag that held.
    seconds: HashMap<(Arc<str>, Arc<str>), f64>,
}

impl Blame {
    pub(super) fn new(now: Instant) -> Self {
        Self { last_tick: now, unsettled: Duration::ZERO, lock_stalls: Vec::new(), seconds: HashMap::new() }
    }

    /// For time in which nobody waited.
    pub(super) fn skip_to(&mut self, now: Instant) {
        self.last_tick = self.last_tick.max(now);
    }

    /// Returns whether it is time to settle.
    pub(super) fn tick<'a>(&mut self, now: Instant, shares: impl Iterator<Item = &'a mut Share>) -> bool {
        let elapsed = now.saturating_duration_since(self.last_tick);
        self.last_tick += elapsed;
        if elapsed.is_zero() {
            return false;
        }
        let (seconds, mut holders, mut waiters) = (elapsed.as_secs_f64(), 0, 0);
        for share in shares {
            share.held_seconds += seconds * share.held as f64;
            share.waited_seconds += seconds * share.waiting as f64;
            holders += u32::from(share.held_seconds > 0.0);
            waiters += u32::from(share.waited_seconds > 0.0);
        }
        self.unsettled += elapsed;
        self.unsettled >= SETTLING_INTERVAL_PER_PAIR * holders.saturating_mul(waiters)
    }

    #[cold]
    pub(super) fn settle(&mut self, shares: &mut Slab<Share>) {
        let all = || shares.iter().map(|(_, share)| share);
        let holding = all().filter(|share| share.held_seconds > 0.0);
        let holders: Vec<_> = holding.flat_map(|share| share.culprits(&self.lock_stalls)).collect();
        let held_seconds: f64 = holders.iter().map(|(_, seconds)| seconds).sum();
        for waiter in all().filter(|share| share.waited_seconds > 0.0) {
            for (holder, seconds) in &holders {
                let mut pair = (Arc::clone(&waiter.tag), Arc::clone(holder));
                if self.seconds.len() >= MAX_PAIRS && !self.seconds.contains_key(&pair) {
                    pair.1 = OTHER.into();
                }
                *self.seconds.entry(pair).or_default() += waiter.waited_seconds * seconds / held_seconds;
            }
        }
        shares.iter_mut().for_each(|(_, share)| (share.held_seconds, share.waited_seconds) = (0.0, 0.0));
        self.unsettled = Duration::ZERO;
    }

    /// The root that stalls most of the pool's connections, and how many.
    pub(super) fn worst_lock(&self) -> Option<(Arc<str>, usize)> {
        let mut by_root = BTreeMap::<_, usize>::new();
        self.lock_stalls.iter().for_each(|stall| *by_root.entry(&stall.root).or_default() += stall.connections);
        by_root.into_iter().max_by_key(|(_, count)| *count).map(|(root, count)| (Arc::clone(root), count))
    }

    pub(super) fn forget(&mut self, is_forgotten: impl Fn(&str) -> bool) {
        self.seconds.retain(|(tag, by), _| !is_forgotten(tag) && !is_forgotten(by));
    }

    pub(super) fn read(&self) -> Vec<Blocked> {
        let blocked = |((tag, by), seconds): (&(Arc<str>, Arc<str>), &f64)| Blocked {
            conn_tag: tag.to_string(),
            by: by.to_string(),
            time: Duration::try_from_secs_f64(*seconds).unwrap_or_default(),
        };
        self.seconds.iter().map(blocked).collect()
    }
}
