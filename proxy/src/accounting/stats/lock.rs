//! Who waits for a lock now, and behind whom.

use serde::{Deserialize, Serialize};

/// A connection that holds a lock and waits for none, and all that wait because of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LockChain {
    /// The root's tag. For an untagged connection that is not this proxy's it is `user@host`.
    pub conn_tag: String,
    /// The root's id in MySQL's process list.
    pub thread_id: Option<u32>,
    /// The table or named lock that it holds. It is empty if that is not known.
    pub object: String,
    /// The shape of the statement that took the lock. It is empty if that is not known.
    pub statement: String,
    /// This proxy's statements that wait.
    pub stalled: u64,
    /// The waiters by tag, those nearest to the root first.
    pub waiters: Vec<LockWaiters>,
    /// All of that in words.
    pub sentence: String,
}

/// Statements of one tag that wait behind the same caller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LockWaiters {
    /// Their tag.
    pub conn_tag: String,
    /// How many they are.
    pub count: u64,
    /// The tag of the waiter that they wait for, or `None` if they wait for the root itself.
    pub behind: Option<String>,
}
