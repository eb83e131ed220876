//! The core against a real server: the one that `MYSQLD` names.
#![expect(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod callers_transaction;
mod connections;
mod crowds;
mod existing_inventory;
mod faults;
mod histories;
mod lifecycle;
mod locations;
mod locking;
mod logins;
mod lone_buyer;
mod metrics;
mod model;
mod outside;
mod recipe;
mod relay;
mod rig;
mod servers;
mod stock;
