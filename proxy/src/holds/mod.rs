//! Hold accounting. Time is passed in, so tests need no clock.
//!
//! Each relay thread writes to a shard of its own, whose lock only a reading of the figures ever contends for.

mod evidence;
mod hold;
mod ledger;
mod meter;
mod occupant;
mod shard;
#[cfg(test)]
mod tests;

pub(crate) use evidence::Crowd;
pub(crate) use ledger::Ledger;
pub(crate) use meter::Meter;
