//! Hold accounting. Time is passed in, so tests need no clock.
//!
//! Each relay thread writes to a shard of its own, whose lock only a reading of the figures ever contends for.

mod client;
mod commands;
mod fence;
mod hold;
mod idle_clients;
mod long_holds;
mod meter;
mod reading;
mod registry;
mod shard;
mod snapshot;
mod tags;
#[cfg(test)]
pub(super) mod tests;

#[cfg(test)]
pub(crate) use commands::LocalStatement;
pub(crate) use commands::{Command, Commands, LocalHold};
pub(crate) use fence::Fencing;
pub use fence::{FENCE_TIME, MIN_FENCED_HOLD};
pub(crate) use idle_clients::LimitScope;
pub(crate) use meter::Meter;
pub(crate) use reading::{Details, HeldTimes};
pub(crate) use registry::HoldRegistry;
