//! Pods against a real MySQL and a real Redis.
#![allow(clippy::unwrap_used, clippy::panic)]

mod faults;
mod kill;
mod model;
mod rig;
mod shadow;
mod steps;
