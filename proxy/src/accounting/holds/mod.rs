//! Hold accounting. Time is passed in, so tests need no clock.
//!
//! Each relay thread writes to a shard of its own, whose lock only a reading of the figures ever contends for.

mod client;
mod evidence;
mod hold;
mod meter;
mod registry;
mod shard;
#[cfg(test)]
mod tests;

pub(crate) use evidence::LimitScope;
pub(crate) use meter::Meter;
pub(crate) use registry::HoldRegistry;
