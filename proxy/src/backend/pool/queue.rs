//! Decides who gets the pool's next slot. It has no sockets and no clock.

use std::collections::VecDeque;
use std::hint::cold_path;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use slab::Slab;

use super::blame::{Blame, Share};
use super::kinds::{Bid, Kinds};
use crate::Budget;

/// Up to this many, a tag's share stays after its last hold, as the next one would only make it again.
const KEPT_SHARES: usize = 32;

/// Who asks for a slot, or has one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SlotRequest {
    /// The label in the metrics, which is `(other)` past `max_tags`.
    pub(crate) tag: Arc<str>,
    /// The `tag` key of the budget that the real tag matches.
    pub(crate) budget: Option<Arc<str>>,
    pub(crate) pins: bool,
    /// The fingerprint of the kind of connection that it needs.
    pub(crate) kind: u64,
}

/// A place in the queue. Earlier ones are smaller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// The limit that keeps a request waiting.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Size(usize),
    Reserved,
    Max(Arc<str>, usize),
    Pins(usize),
    /// The free connections are of other kinds, which have just used them.
    OtherKinds,
}

#[derive(Default)]
struct BudgetUse {
    reserved: usize,
    max: Option<usize>,
    held: usize,
}

/// Waiters with the same request, who are served in order.
struct WaitList<W> {
    request: SlotRequest,
    share: usize,
    waiters: VecDeque<(Ticket, Instant, W)>,
}

/// No slot stays free while a waiter could take it without a new login. `W` is what wakes a waiter.
pub(super) struct Queue<W> {
    size: usize,
    pub(super) lent: usize,
    pub(super) pinned: usize,
    pub(super) waiting: usize,
    budgets: Vec<(Arc<str>, BudgetUse)>,
    /// The tags that hold or wait, and a few that did.
    shares: Slab<Share>,
    share_of: HashMap<Arc<str>, usize>,
    lists: Vec<WaitList<W>>,
    next_ticket: u64,
    kinds: Kinds,
    /// Set when a waiter is kept from another kind's free slot. Its owner clears it, and calls `serve` again soon.
    pub(super) has_deferred: bool,
    pub(super) blame: Blame,
}

impl<W> Queue<W> {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            size: 0,
            lent: 0,
            pinned: 0,
            waiting: 0,
            budgets: Vec::new(),
            shares: Slab::new(),
            share_of: HashMap::default(),
            lists: Vec::new(),
            next_ticket: 0,
            kinds: Kinds::new(now),
            has_deferred: false,
            blame: Blame::new(now),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Holds that are open keep their slots, whatever the new limits are.
    pub(super) fn configure(&mut self, size: usize, budgets: &[Budget], now: Instant, wake: impl FnMut(W)) {
        self.size = size;
        self.kinds.resize(size);
        // A removed budget is still counted while its holds last, in case it comes back.
        self.budgets.retain(|(_, budget)| budget.held > 0);
        self.budgets.iter_mut().for_each(|(_, budget)| (budget.reserved, budget.max) = (0, None));
        for Budget { tag, reserved, max, .. } in budgets {
            let budget = self.budget_mut(&tag.as_str().into());
            (budget.reserved, budget.max) = (*reserved, *max);
        }
        self.serve(now, wake);
    }

    /// Takes a slot, or says what is in the way.
    pub(super) fn try_take(&mut self, request: &SlotRequest, now: Instant) -> Result<(), Obstacle> {
        if let Some(obstacle) = self.obstacle(request) {
            return Err(obstacle);
        }
        if !self.kinds.take(request.kind) {
            cold_path();
            let bid = Bid { kind: request.kind, held: 0, since: now, has_reserve: self.has_own_reserve(request) };
            // Those who wait were kept from these slots too, and come first.
            let is_first = self.waiting == 0 || self.lists.iter().all(|list| self.obstacle(&list.request).is_some());
            if !((is_first || bid.has_reserve) && self.kinds.take_over(&bid, &[], now)) {
                return Err(Obstacle::OtherKinds);
            }
        }
        self.tick(now);
        self.count_in(request);
        Ok(())
    }

    pub(super) fn join(&mut self, request: &SlotRequest, waiter: W, now: Instant) -> Ticket {
        self.tick(now);
        let (ticket, share) = (Ticket(self.next_ticket), self.share(&request.tag));
        self.next_ticket += 1;
        self.waiting += 1;
        self.has_deferred |= self.obstacle(request).is_none();
        self.shares[share].waiting += 1;
        match self.lists.iter_mut().find(|list| list.share == share && list.request == *request) {
            Some(list) => list.waiters.push_back((ticket, now, waiter)),
            None => {
                self.lists.push(WaitList { request: request.clone(), share, waiters: [(ticket, now, waiter)].into() })
            }
        }
        ticket
    }

    /// Returns false if the ticket had been served, so that its owner has a slot.
    pub(super) fn leave(&mut self, request: &SlotRequest, ticket: Ticket, now: Instant) -> bool {
        let Some(list) = self.lists.iter().position(|list| list.request == *request) else { return false };
        let Ok(place) = self.lists[list].waiters.binary_search_by_key(&ticket, |(ticket, ..)| *ticket) else {
            return false;
        };
        self.tick(now);
        self.take_waiter(list, place);
        true
    }

    pub(super) fn release(&mut self, request: &SlotRequest, now: Instant, wake: impl FnMut(W)) {
        self.tick(now);
        self.count_out(request);
        self.kinds.release(request.kind, now);
        if self.waiting > 0 {
            self.serve(now, wake);
        }
    }

    /// Gives a lent slot another request, when its tag arrives or a pin begins or ends. Only a new pin can be refused.
    pub(super) fn amend(
        &mut self,
        old: &SlotRequest,
        new: &SlotRequest,
        now: Instant,
        wake: impl FnMut(W),
    ) -> Result<(), Obstacle> {
        if let Some(obstacle) = self.pin_obstacle(new).filter(|_| !old.pins) {
            return Err(obstacle);
        }
        self.tick(now);
        self.count_in(new);
        self.count_out(old);
        self.serve(now, wake);
        Ok(())
    }

    /// The tags that hold slots, the one with most first.
    pub(super) fn holders(&self) -> Vec<(Arc<str>, usize)> {
        let holding = self.shares.iter().filter(|(_, share)| share.held > 0);
        let mut holders: Vec<_> = holding.map(|(_, share)| (Arc::clone(&share.tag), share.held)).collect();
        holders.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        holders
    }

    pub(super) fn obstacle(&self, request: &SlotRequest) -> Option<Obstacle> {
        let mut kept_for_others = 0;
        for (name, budget) in &self.budgets {
            if request.budget.as_ref() != Some(name) {
                kept_for_others += budget.reserved.saturating_sub(budget.held);
            } else if let Some(max) = budget.max.filter(|max| budget.held >= *max) {
                return Some(Obstacle::Max(Arc::clone(name), max));
            }
        }
        self.pin_obstacle(request).or(match self.size.saturating_sub(self.lent) {
            0 => Some(Obstacle::Size(self.size)),
            free if free <= kept_for_others && !self.has_own_reserve(request) => Some(Obstacle::Reserved),
            _ => None,
        })
    }

    fn has_own_reserve(&self, request: &SlotRequest) -> bool {
        self.budgets.iter().any(|(name, budget)| request.budget.as_ref() == Some(name) && budget.held < budget.reserved)
    }

    /// Pins leave one connection that any tag can take.
    fn pin_obstacle(&self, request: &SlotRequest) -> Option<Obstacle> {
        let others = self.budgets.iter().filter(|(name, _)| request.budget.as_ref() != Some(name));
        let limit = self.size.saturating_sub(1 + others.map(|(_, budget)| budget.reserved).sum::<usize>());
        (request.pins && self.pinned >= limit).then_some(Obstacle::Pins(limit))
    }

    /// A free slot goes to the waiting tag that holds the fewest, and among equals to the one that has waited longest.
    ///
    /// A waiter that would need a new login for it is passed over, unless [`Kinds`] finds that worth the cost.
    pub(super) fn serve(&mut self, now: Instant, mut wake: impl FnMut(W)) {
        while self.lent < self.size && self.waiting > 0 {
            let Some(index) = self.next_list(now) else { return };
            let request = self.lists[index].request.clone();
            self.tick(now);
            self.count_in(&request);
            self.take_waiter(index, 0).into_iter().for_each(&mut wake);
        }
    }

    /// The list to serve next, with a slot of its kind taken for it.
    fn next_list(&mut self, now: Instant) -> Option<usize> {
        let (_, first, _) = self.open_lists().min_by_key(|(turn, ..)| *turn)?;
        if self.kinds.take(self.lists[first].request.kind) {
            return Some(first);
        }
        let mut open: Vec<_> = self.open_lists().collect();
        open.sort_unstable_by_key(|(turn, ..)| *turn);
        let bid = |&((held, _), index, since): &((usize, Ticket), usize, Instant)| {
            let request = &self.lists[index].request;
            Bid { kind: request.kind, held, since, has_reserve: self.has_own_reserve(request) }
        };
        let bids: Vec<_> = open.iter().map(bid).collect();
        let served = bids.iter().position(|bid| self.kinds.take(bid.kind) || self.kinds.take_over(bid, &bids, now));
        self.has_deferred |= served.is_none();
        Some(open[served?].1)
    }

    /// The lists that no limit stops, each with its turn, its index and when its first waiter came.
    fn open_lists(&self) -> impl Iterator<Item = ((usize, Ticket), usize, Instant)> {
        let open = self.lists.iter().enumerate().filter(|(_, list)| self.obstacle(&list.request).is_none());
        open.filter_map(|(index, list)| {
            list.waiters.front().map(|(ticket, since, _)| ((self.shares[list.share].held, *ticket), index, *since))
        })
    }

    fn take_waiter(&mut self, index: usize, place: usize) -> Option<W> {
        let list = &mut self.lists[index];
        let (.., waiter) = list.waiters.remove(place)?;
        self.waiting -= 1;
        self.shares[list.share].waiting -= 1;
        if list.waiters.is_empty() {
            self.lists.swap_remove(index);
        }
        if self.waiting == 0 {
            self.settle_blame();
        }
        Some(waiter)
    }

    fn count_in(&mut self, request: &SlotRequest) {
        let share = self.share(&request.tag);
        self.shares[share].held += 1;
        self.lent += 1;
        self.pinned += usize::from(request.pins);
        request.budget.iter().for_each(|name| self.budget_mut(name).held += 1);
    }

    fn count_out(&mut self, request: &SlotRequest) {
        let share = self.share(&request.tag);
        self.shares[share].held -= 1;
        self.lent -= 1;
        self.pinned -= usize::from(request.pins);
        request.budget.iter().for_each(|name| self.budget_mut(name).held -= 1);
        if self.shares.len() > KEPT_SHARES && self.shares[share].is_unused() {
            self.share_of.remove(&self.shares.remove(share).tag);
        }
    }

    fn share(&mut self, tag: &Arc<str>) -> usize {
        self.share_of.get(tag).copied().unwrap_or_else(|| {
            cold_path();
            let share = self.shares.insert(Share::new(Arc::clone(tag)));
            self.share_of.insert(Arc::clone(tag), share);
            share
        })
    }

    fn budget_mut(&mut self, name: &Arc<str>) -> &mut BudgetUse {
        let index = self.budgets.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            self.budgets.push((Arc::clone(name), BudgetUse::default()));
            self.budgets.len() - 1
        });
        &mut self.budgets[index].1
    }

    /// Accounts for the time since the last change. Every change to who holds or waits comes after a call of this.
    #[inline]
    pub(super) fn tick(&mut self, now: Instant) {
        if self.waiting == 0 { self.blame.skip_to(now) } else { self.charge_waits(now) }
    }

    #[inline(never)]
    fn charge_waits(&mut self, now: Instant) {
        if self.blame.tick(now, self.shares.iter_mut().map(|(_, share)| share)) {
            self.settle_blame();
        }
    }

    pub(super) fn settle_blame(&mut self) {
        self.blame.settle(&mut self.shares);
        self.shares.retain(|_, share| !(share.is_unused() && self.share_of.remove(&share.tag).is_some()));
    }
}

#[cfg(test)]
mod tests;
