//! Charges the time that tags wait to the tags that hold the pool meanwhile, in proportion.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slab::Slab;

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

    pub(super) fn is_unused(&self) -> bool {
        self.held == 0 && self.waiting == 0 && self.held_seconds == 0.0 && self.waited_seconds == 0.0
    }
}

pub(super) struct Blame {
    last_tick: Instant,
    unsettled: Duration,
    /// By the tag that waited, and the tag that held.
    seconds: HashMap<(Arc<str>, Arc<str>), f64>,
}

impl Blame {
    pub(super) fn new(now: Instant) -> Self {
        Self { last_tick: now, unsettled: Duration::ZERO, seconds: HashMap::new() }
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
        let holders: Vec<_> = all().filter(|share| share.held_seconds > 0.0).collect();
        let held_seconds: f64 = holders.iter().map(|share| share.held_seconds).sum();
        for waiter in all().filter(|share| share.waited_seconds > 0.0) {
            for holder in &holders {
                let mut pair = (Arc::clone(&waiter.tag), Arc::clone(&holder.tag));
                if self.seconds.len() >= MAX_PAIRS && !self.seconds.contains_key(&pair) {
                    pair.1 = OTHER.into();
                }
                *self.seconds.entry(pair).or_default() += waiter.waited_seconds * holder.held_seconds / held_seconds;
            }
        }
        shares.iter_mut().for_each(|(_, share)| (share.held_seconds, share.waited_seconds) = (0.0, 0.0));
        self.unsettled = Duration::ZERO;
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
