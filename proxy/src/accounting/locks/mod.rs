//! Blames lock waits on the caller at their root, and not on those who wait.
//!
//! | File | Does |
//! |---|---|
//! | `sampler` | decides when to ask the server |
//! | `server`, `rows`, `metadata` | asks it, and builds the queues of waiters |
//! | `graph` | follows each wait to its root |
//! | `naming`, `chains` | says who that is, which statement took the lock, and who waits behind whom |
//! | `table` | adds up the time |
//!
//! The relay does no work for any of this.

mod chains;
mod graph;
mod metadata;
mod naming;
mod rows;
mod sampler;
mod server;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use graph::ThreadId;
pub(crate) use sampler::sample_lock_waits;
pub(crate) use table::{LockStall, LockTable};
