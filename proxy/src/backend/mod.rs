//! The MySQL servers: connections to them, their pools, and what the proxy has learnt from them.

mod account;
mod catalogue;
mod channel;
mod connect;
mod defaults;
mod health;
mod login;
mod pool;
pub(crate) mod variables;

pub(crate) use account::{Account, LoginRequest, Profile, SetOutcome};
pub(crate) use catalogue::{Risk, Scope};
pub(crate) use channel::{Answer, Channel, Progress};
pub(crate) use connect::Greeted;
pub(crate) use health::Health;
pub use health::NotReady;
pub(crate) use login::{Credentials, scramble};
pub(crate) use pool::{
    Charge, Connection, ConnectionCriteria, Kind, Obstacle, Pool, Prepared, Schema, Slot, SlotRequest, Source, Waiting,
};
pub(crate) use variables::Variables;
