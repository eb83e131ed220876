//! All of the core's SQL: connections, reads, locks, writes, the differences between MySQL and MariaDB, and the schema.

pub(crate) mod audit;
mod db;
mod delete;
pub(crate) mod events;
pub(crate) mod external;
pub(crate) mod history;
pub(crate) mod hooks;
pub(crate) mod listing;
pub(crate) mod locations;
pub(crate) mod privileges;
pub(crate) mod procedure;
pub(crate) mod read;
pub(crate) mod receipt;
mod rows;
pub(crate) mod schema;
pub(crate) mod snapshot;
mod sql;
pub(crate) mod stock;
pub(crate) mod sweep;
mod tables;
mod unit_of_work;

pub(crate) use db::{Class, Database, Retries, Session, Tag};
pub(crate) use sql::{Script, unreadable};
pub(crate) use unit_of_work::{Blocker, LockWait, UnitOfWork, wait_until_free};
