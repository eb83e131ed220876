//! How the pool's slots are divided among the kinds of connection, such as those of two users.
//!
//! Moving a slot to another kind closes a connection and logs in again, which costs the server many times what a query
//! does. So each kind keeps its slots from hold to hold, and they move only to follow a lasting change in demand.

use std::time::{Duration, Instant};

/// How long a kind keeps a free slot, and its head start over other kinds' waiters.
pub(super) const GRACE: Duration = Duration::from_millis(20);

/// A slot that has been free for this long goes to any kind that asks.
const UNUSED_AFTER: Duration = Duration::from_secs(1);

/// No waiter is passed by those of another kind who came this much later.
const MAX_HEAD_START: Duration = Duration::from_millis(500);

/// Slots that are in use move at ten a second, or in a large pool at a fifth of its size.
const MAX_MOVE_INTERVAL: Duration = Duration::from_millis(100);
const TIME_TO_MOVE_ALL: Duration = Duration::from_secs(5);

/// What decides whether a waiter may take another kind's slot.
pub(super) struct Bid {
    pub(super) kind: u64,
    /// How many slots its tag holds.
    pub(super) held: usize,
    pub(super) since: Instant,
    /// Whether its budget has a reserved slot free.
    pub(super) has_reserve: bool,
}

impl Bid {
    /// Whether it should have a slot that `rival` could use with no login. Waits within a factor of two count as equal.
    fn outranks(&self, rival: &Self, now: Instant) -> bool {
        let head_start = GRACE + (now - rival.since).min(MAX_HEAD_START);
        self.held < rival.held || self.since + head_start <= rival.since
    }
}

struct Allotment {
    kind: u64,
    slots: usize,
    lent: usize,
    /// When all its slots were last lent.
    was_full: Option<Instant>,
}

pub(super) struct Kinds {
    size: usize,
    allotted: usize,
    /// Each has at least one slot.
    allotments: Vec<Allotment>,
    /// When the moves so far will have been made up for, at the allowed rate.
    rested: Instant,
}

impl Kinds {
    pub(super) fn new(now: Instant) -> Self {
        Self { size: 0, allotted: 0, allotments: Vec::new(), rested: now }
    }

    /// Lent slots past the new size go as they are released.
    pub(super) fn resize(&mut self, size: usize) {
        self.size = size;
        while let Some(index) = self.allotments.iter().position(|one| self.allotted > size && one.lent < one.slots) {
            self.withdraw(index);
        }
    }

    /// Takes a free slot of this kind, or one that no kind has.
    #[inline]
    pub(super) fn take(&mut self, kind: u64) -> bool {
        let has_room = self.allotted < self.size;
        match self.allotments.iter_mut().find(|one| one.kind == kind) {
            Some(own) if own.lent < own.slots => own.lent += 1,
            _ if !has_room => return false,
            Some(own) => (own.slots, own.lent, self.allotted) = (own.slots + 1, own.lent + 1, self.allotted + 1),
            None => {
                self.allotments.push(Allotment { kind, slots: 1, lent: 1, was_full: None });
                self.allotted += 1;
            }
        }
        true
    }

    #[inline]
    pub(super) fn release(&mut self, kind: u64, now: Instant) {
        let Some(index) = self.allotments.iter().position(|one| one.kind == kind) else { return };
        let own = &mut self.allotments[index];
        if own.lent == own.slots {
            own.was_full = Some(now);
        }
        own.lent -= 1;
        if self.allotted > self.size {
            self.withdraw(index);
        }
    }

    /// Takes another kind's free slot, if that is worth a login. `waiting` has all bids, the next to be served first.
    pub(super) fn take_over(&mut self, bid: &Bid, waiting: &[Bid], now: Instant) -> bool {
        let interval = MAX_MOVE_INTERVAL.min(TIME_TO_MOVE_ALL / self.size.max(1) as u32);
        // After a quiet time, the whole pool may move at once.
        let is_within_rate = self.rested < now + interval * self.size as u32;
        let has_none = self.allotments.iter().all(|one| one.kind != bid.kind);
        let free_for = |donor: &Allotment| donor.was_full.map_or(Duration::MAX, |at| now - at);
        let gives = |donor: &Allotment| match waiting.iter().find(|rival| rival.kind == donor.kind) {
            _ if bid.has_reserve => true,
            // With more kinds than slots, a limit on the rate of moves would be a limit on statements.
            Some(rival) if has_none => donor.slots > 1 || bid.held < rival.held || bid.since + GRACE <= rival.since,
            Some(rival) => is_within_rate && bid.outranks(rival, now),
            None if has_none || free_for(donor) >= UNUSED_AFTER => true,
            None => is_within_rate && (free_for(donor) >= GRACE || now - bid.since >= MAX_HEAD_START),
        };
        let donors = self.allotments.iter().enumerate().filter(|(_, one)| one.lent < one.slots && gives(one));
        let Some((index, donor)) = donors.max_by_key(|(_, one)| free_for(one)) else { return false };
        if is_within_rate && free_for(donor) < UNUSED_AFTER {
            self.rested = self.rested.max(now) + interval;
        }
        self.withdraw(index);
        self.take(bid.kind)
    }

    fn withdraw(&mut self, index: usize) {
        self.allotted -= 1;
        self.allotments[index].slots -= 1;
        if self.allotments[index].slots == 0 {
            self.allotments.swap_remove(index);
        }
    }
}
