//! The built binary, against a real server.
#![allow(clippy::unwrap_used, clippy::panic)]

mod bench;
mod demo;
mod reservations;
mod rig;
mod sheets;
mod stock;
mod tls;
mod upkeep;
mod usage;
