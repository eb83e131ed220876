//! Simulated shoppers for the holdup demo, check and benchmark.
//!
//! Each works in [`Scratch`] tables of its own, and never touches real stock.

pub mod bench;
mod error;
mod latency;
pub mod sale;
mod scratch;
pub mod shop;

pub use error::{Error, Result};
pub use scratch::Scratch;
pub use tokio_util::sync::CancellationToken;
