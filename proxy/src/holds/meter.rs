//! Turns one client's commands into holds.

use std::sync::Arc;
use std::time::Instant;

use holdup_wire::sql::Summary;
use holdup_wire::{Finished, Observer};

use super::Ledger;
use super::hold::Hold;
use super::shard::{Seat, Totals};
use crate::stats::{PinReason, Recorder};

/// Dropping it ends the open hold.
pub(crate) struct Meter {
    ledger: Arc<Ledger>,
    shard: usize,
    seat: Seat,
    is_holding: bool,
}

impl Meter {
    pub(super) fn new(ledger: Arc<Ledger>, shard: usize) -> Self {
        let seat = ledger.shards[shard].0.lock().take_seat();
        Self { ledger, shard, seat, is_holding: false }
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Opens a hold if none is open. The first tag that a hold sees owns it.
    pub(crate) fn start_command(&mut self, summary: &Summary, now: Instant) {
        let mut shard = self.ledger.shards[self.shard].0.lock();
        let owner =
            shard.hold(self.seat).as_ref().and_then(|hold| hold.tag).or_else(|| {
                summary.tag.as_ref().map(|tag| shard.slot(tag.as_str(), now, |name| self.ledger.admit(name)))
            });
        let hold = shard.hold(self.seat).get_or_insert_with(|| Hold::open(now));
        hold.tag = owner;
        hold.start_command(summary, now);
        self.is_holding = true;
    }

    /// Ends the hold, unless the command left a transaction open.
    pub(crate) fn finish_command(&mut self, finished: Finished, now: Instant) {
        let mut shard = self.ledger.shards[self.shard].0.lock();
        let Some(hold) = shard.hold(self.seat) else { return };
        hold.finish_command(finished, now);
        if !finished.in_transaction {
            shard.close(self.seat, now);
            self.is_holding = false;
        }
    }
}

/// Transaction mode.
impl Meter {
    fn with_totals<T>(&self, tag: &str, now: Instant, change: impl FnOnce(&mut Totals) -> T) -> T {
        let mut shard = self.ledger.shards[self.shard].0.lock();
        let slot = shard.slot(tag, now, |name| self.ledger.admit(name));
        let totals = shard.totals(slot);
        totals.last_used = now;
        change(totals)
    }

    /// The name that `tag` is counted under.
    pub(crate) fn label(&self, tag: &str, now: Instant) -> Arc<str> {
        self.with_totals(tag, now, |totals| Arc::clone(&totals.name))
    }

    /// Every request for a connection counts as a wait, also one that is served at once.
    pub(crate) fn count_wait(&self, label: &str, from: Instant, to: Instant, was_served: bool) {
        self.with_totals(label, to, |totals| {
            totals.waits.get_or_insert_with(Recorder::new).record(to.saturating_duration_since(from));
            totals.refusals += u64::from(!was_served);
        });
    }

    /// For a command that has borrowed its connection, and is now sure to run.
    pub(crate) fn count_statements(&self, summary: &Summary) {
        self.ledger.shards[self.shard]
            .0
            .lock()
            .hold(self.seat)
            .iter_mut()
            .for_each(|hold| hold.count_statements(summary));
    }

    pub(crate) fn count_pin(&self, label: &str, reason: PinReason) {
        self.with_totals(label, Instant::now(), |totals| *totals.pins.entry(reason).or_default() += 1);
    }
}

impl Observer for Meter {
    fn started(&mut self, summary: &Summary) {
        self.start_command(summary, Instant::now());
    }

    fn finished(&mut self, finished: Finished) {
        self.finish_command(finished, Instant::now());
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.ledger.shards[self.shard].0.lock().leave_seat(self.seat, Instant::now());
    }
}
