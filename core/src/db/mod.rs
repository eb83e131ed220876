//! Connections, and the statements sent over them.

mod checkout;
mod connection;
mod idle;
mod pool;
mod probe;
mod retry;
mod server;
mod session;
mod sql;
mod tag;
mod wire;

pub(crate) use pool::{Class, Database};
pub(crate) use retry::Retries;
pub(crate) use session::Session;
pub(crate) use sql::{NOW, Script, Text, columns, unreadable};
pub(crate) use tag::Tag;
