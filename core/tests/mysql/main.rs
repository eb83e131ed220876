//! The core against a real server: the one that `MYSQLD` names.
#![expect(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod callers_transaction;
mod lifecycle;
mod rig;
mod stock;
