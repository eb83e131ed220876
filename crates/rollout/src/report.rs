//! The figures of a stage, as `status` shows them.

use holdup_core::{ReservationId, ShopId};
use serde::{Deserialize, Serialize};

/// A request that the stores answered differently.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Example {
    /// The shop.
    pub shop: ShopId,
    /// The reservation.
    pub id: ReservationId,
    /// `reserve`, `claim`, `release` or `extend`.
    pub operation: String,
    /// Redis's outcome, with its first lines.
    pub redis: String,
    /// MySQL's.
    pub mysql: String,
}

/// The mismatches of one kind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Mismatches {
    /// `sold_out_in_mysql`, `sold_out_in_redis`, `placement` or `state`.
    pub kind: &'static str,
    /// How many.
    pub count: u64,
    /// Up to three recent ones.
    pub examples: Vec<Example>,
}

/// How long one store took.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Latency {
    /// The median.
    pub p50_ms: f64,
    /// The 99th percentile.
    pub p99_ms: f64,
}

/// What all processes have counted since the stage began.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Requests that the deciding store answered.
    pub requests: u64,
    /// Requests that ended in an error.
    pub errors: u64,
    /// Requests whose two outcomes were compared.
    pub comparisons: u64,
    /// Those that differed, by kind.
    pub mismatches: Vec<Mismatches>,
    /// Requests that were not compared, because a later one for the same reservation reached the shadow first.
    pub overtaken: u64,
    /// Writes to the store that does not decide which failed.
    pub mirror_failed: u64,
    /// The latest cause of that.
    pub mirror_error: Option<String>,
    /// Writes to it that were given up, as it was too far behind.
    pub mirror_dropped: u64,
    /// Reservations that a repair put right.
    pub holds_repaired: u64,
    /// Stock counts that a repair put right.
    pub counts_repaired: u64,
    /// Live holds that Redis had not seen when it began to decide.
    pub late_claims: u64,
    /// Times that Redis was found empty and filled again.
    pub redis_losses: u64,
    /// Redis's time for a request, or for a batch of copies while MySQL decides.
    pub redis: Option<Latency>,
    /// MySQL's time for a request.
    pub mysql: Option<Latency>,
}
