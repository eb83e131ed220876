//! The built binary, against a real server.
#![allow(clippy::unwrap_used, clippy::panic)]

mod bench;
mod demo;
mod proxy;
mod reservations;
mod rig;
mod setup;
mod sheets;
mod soak;
mod stock;
mod tls;
mod upkeep;
mod usage;
