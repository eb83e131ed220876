//! Pods against a real MySQL and a real Redis.
#![allow(clippy::unwrap_used, clippy::panic)]

mod faults;
mod kill;
mod locations;
mod loss;
mod model;
mod pause;
mod rig;
mod shadow;
mod steps;
mod stockroom;
mod wrong_redis;
