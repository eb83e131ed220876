//! Connections, and round trips over them.

mod checkout;
mod connection;
mod idle;
mod installed;
mod pool;
mod probe;
mod retry;
mod server;
mod session;
mod shop_limit;
mod tag;
mod wire;

pub(super) use installed::{Installed, is_named};
pub(crate) use pool::{Class, Database};
pub(crate) use retry::Retries;
pub(super) use server::Flavor;
pub(super) use session::Check;
pub(crate) use session::Session;
pub(crate) use tag::Tag;
