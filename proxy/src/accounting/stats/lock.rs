//! Who waits for a lock now, and behind whom.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// A sentence names no more groups of waiters than this.
const MAX_GROUPS_IN_SENTENCE: usize = 4;

/// A connection that holds a lock and waits for none, and all that wait because of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LockChain {
    /// The root's tag. For an untagged connection that is not this proxy's it is `user@host`.
    pub conn_tag: String,
    /// The root's id in MySQL's process list.
    pub thread_id: Option<u32>,
    /// The table that the lock is on. It is empty if there is none, or it is not known.
    pub table: String,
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

impl LockChain {
    pub(crate) fn with_sentence(self) -> Self {
        let mut sentence = match &*self.table {
            "" => format!("{} holds a lock", self.conn_tag),
            table => format!("{} holds `{table}`", self.conn_tag),
        };
        let (named, others) = self.waiters.split_at(self.waiters.len().min(MAX_GROUPS_IN_SENTENCE));
        for (index, LockWaiters { conn_tag, count, behind }) in named.iter().enumerate() {
            let and = if index + 1 == self.waiters.len() { "and " } else { "" };
            let behind = behind.as_deref().unwrap_or("it");
            let _ = match count {
                1 => write!(sentence, ", {and}{conn_tag} waits for {behind}"),
                _ => write!(sentence, ", {and}{count} of {conn_tag} wait for {behind}"),
            };
        }
        if !others.is_empty() {
            let _ = write!(sentence, ", and {} more wait", others.iter().map(|group| group.count).sum::<u64>());
        }
        Self { sentence, ..self }
    }
}
