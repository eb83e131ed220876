//! The built binary, against a real server.
#![allow(clippy::unwrap_used, clippy::panic)]

mod bench;
mod demo;
mod doctor;
mod incident;
mod memory;
mod pods;
mod proxy;
mod report;
mod reservations;
mod rig;
mod rollout;
mod serve;
mod serve_in_trouble;
mod service;
mod setup;
mod sheets;
mod soak;
mod stock;
mod stockroom;
mod tls;
mod top;
mod upgrade;
mod upkeep;
mod usage;
mod watched;
