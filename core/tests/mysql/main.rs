//! The core against a real server: the one that `MYSQLD` names.
#![expect(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod callers_transaction;
mod connections;
mod crowds;
mod events;
mod external;
mod faults;
mod floors;
mod histories;
mod lifecycle;
mod lists;
mod locations;
mod locking;
mod logins;
mod metrics;
mod model;
mod procedures;
mod relay;
mod rig;
mod round_trips;
mod servers;
mod settlement;
mod shipping;
mod shops;
mod stock;
mod stockroom;
mod upgrade;
