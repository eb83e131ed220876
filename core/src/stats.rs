use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::model::outcome::Outcome;
use crate::{
    ClaimOutcome, Error, ExtendOutcome, ImportOutcome, LocationOutcome, ReleaseOutcome, RemoveOutcome, ReserveOutcome,
    Result, StockOutcome, TransferOutcome,
};

const LATENCY_BOUNDS: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
const BATCH_BOUNDS: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0];

/// A kind of request that writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A reserve or a replace.
    Reserve,
    /// A claim in a shared transaction.
    Claim,
    /// A claim in the caller's transaction.
    ClaimInTransaction,
    /// A release.
    Release,
    /// An extend.
    Extend,
    /// A stock change, in any transaction.
    ChangeStock,
    /// An import.
    Import,
    /// A transfer.
    Transfer,
    /// A change of a floor.
    SetFloor,
    /// A removal.
    RemoveStock,
    /// A change of a location's settings.
    SetLocation,
}

impl Operation {
    const ALL: [Self; 11] = [
        Self::Reserve,
        Self::Claim,
        Self::ClaimInTransaction,
        Self::Release,
        Self::Extend,
        Self::ChangeStock,
        Self::Import,
        Self::Transfer,
        Self::SetFloor,
        Self::RemoveStock,
        Self::SetLocation,
    ];

    /// A name for metric labels.
    pub fn word(self) -> &'static str {
        match self {
            Self::Reserve => "reserve",
            Self::Claim => "claim",
            Self::ClaimInTransaction => "claim_in_transaction",
            Self::Release => "release",
            Self::Extend => "extend",
            Self::ChangeStock => "change_stock",
            Self::Import => "import",
            Self::Transfer => "transfer",
            Self::SetFloor => "set_floor",
            Self::RemoveStock => "remove_stock",
            Self::SetLocation => "set_location",
        }
    }

    /// Every key that its [`OperationStats::outcomes`] can have.
    pub(crate) fn answers(self) -> impl Iterator<Item = &'static str> {
        let outcomes = match self {
            Self::Reserve => ReserveOutcome::WORDS,
            Self::Claim | Self::ClaimInTransaction => ClaimOutcome::WORDS,
            Self::Release => ReleaseOutcome::WORDS,
            Self::Extend => ExtendOutcome::WORDS,
            Self::ChangeStock | Self::SetFloor => StockOutcome::WORDS,
            Self::Transfer => TransferOutcome::WORDS,
            Self::RemoveStock => RemoveOutcome::WORDS,
            Self::SetLocation => LocationOutcome::WORDS,
            Self::Import => ImportOutcome::WORDS,
        };
        outcomes.iter().copied().chain(["overloaded", "timeout", "error"])
    }

    pub(crate) fn shares_transactions(self) -> bool {
        matches!(self, Self::Reserve | Self::Claim | Self::Release | Self::Extend)
    }
}

/// Observations in cumulative buckets, as Prometheus has them.
#[derive(Debug, Clone, PartialEq)]
pub struct Histogram {
    /// Each upper bound, with the number of observations at or below it.
    pub buckets: Vec<(f64, u64)>,
    /// The number of observations.
    pub count: u64,
    /// Their sum.
    pub sum: f64,
}

impl Histogram {
    fn new(bounds: &[f64]) -> Self {
        Self { buckets: bounds.iter().map(|bound| (*bound, 0)).collect(), count: 0, sum: 0.0 }
    }

    fn observe(&mut self, value: f64) {
        for (bound, count) in &mut self.buckets {
            *count += u64::from(value <= *bound);
        }
        self.count += 1;
        self.sum += value;
    }
}

/// The counters of one [`Operation`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct OperationStats {
    /// The operation.
    pub operation: Operation,
    /// Calls by their outcome's word, or `overloaded`, `timeout` or `error`.
    pub outcomes: BTreeMap<&'static str, u64>,
    /// Time from each call to its answer.
    pub latency_seconds: Histogram,
    /// Requests in each shared transaction.
    pub batch_size: Histogram,
}

/// What one [`Inventory`](crate::Inventory) and its clones have done since it connected.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Every operation, used or not.
    pub operations: Vec<OperationStats>,
    /// Times that a pool of unit rows was refilled.
    pub refills: u64,
    /// Transactions that failed and were run again.
    pub retries: u64,
    /// Transactions that the server rolled back to end a deadlock.
    pub deadlocks: u64,
    /// Reservations marked as expired.
    pub expiries: u64,
    /// Pending claims and restocks that this process folded into ledger rows.
    pub settled: u64,
    /// Claims and restocks that were waiting for settlement when this process last swept.
    pub settlement_backlog: u64,
    /// `sold_out` events that this process's sweeps wrote.
    pub sell_outs: u64,
    /// Times that a request moved to the slow lane.
    pub sent_to_slow_lane: u64,
    /// Requests that are queued or in flight now.
    pub queued: usize,
    /// The total time for which the core's connections were in use.
    pub connection_time: Duration,
}

#[derive(Debug)]
pub(crate) struct Recorder(Mutex<Stats>);

impl Default for Recorder {
    fn default() -> Self {
        let unused = |operation| OperationStats {
            operation,
            outcomes: BTreeMap::new(),
            latency_seconds: Histogram::new(LATENCY_BOUNDS),
            batch_size: Histogram::new(BATCH_BOUNDS),
        };
        Self(Mutex::new(Stats { operations: Operation::ALL.map(unused).into(), ..Stats::default() }))
    }
}

impl Recorder {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Stats> {
        self.0.lock()
    }

    pub(crate) fn answered(&self, operation: Operation, result: &Result<impl Outcome>, latency: Duration) {
        let word = match result {
            Ok(outcome) => outcome.word(),
            Err(Error::Overloaded) => "overloaded",
            Err(Error::Timeout) => "timeout",
            Err(_) => "error",
        };
        let stats = &mut self.lock().operations[operation as usize];
        *stats.outcomes.entry(word).or_default() += 1;
        stats.latency_seconds.observe(latency.as_secs_f64());
    }

    pub(crate) fn batched(&self, operation: Operation, requests: usize) {
        self.lock().operations[operation as usize].batch_size.observe(requests as f64);
    }
}
