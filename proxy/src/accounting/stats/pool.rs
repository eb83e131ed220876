//! The figures of transaction mode.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Counters;

/// The pool at the moment of a reading.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PoolStats {
    /// The most connections that it may have.
    pub size: u64,
    /// Connections that it has.
    pub open: u64,
    /// Connections that clients hold.
    pub lent: u64,
    /// Those of them that are pinned.
    pub pinned: u64,
    /// Statements that wait for one.
    pub waiting: u64,
    /// Connections that were opened.
    pub opened: u64,
}

impl PoolStats {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            size: self.size + other.size,
            open: self.open + other.open,
            lent: self.lent + other.lent,
            pinned: self.pinned + other.pinned,
            waiting: self.waiting + other.waiting,
            opened: self.opened + other.opened,
        }
    }
}

/// Time that one tag waited while another held the pool, or a lock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    /// The tag that waited.
    pub conn_tag: String,
    /// The tag that held.
    pub by: String,
    /// Its share of the waiting.
    #[serde(with = "super::seconds", rename = "seconds")]
    pub time: Duration,
}

impl Counters for Blocked {
    type Key<'a> = (&'a str, &'a str);

    fn key(&self) -> Self::Key<'_> {
        (&self.conn_tag, &self.by)
    }

    fn cost(&self) -> Duration {
        self.time
    }

    fn add(&mut self, other: &Self) {
        self.time += other.time;
    }

    fn subtract(&mut self, earlier: &Self) -> bool {
        self.time = self.time.saturating_sub(earlier.time);
        !self.time.is_zero()
    }
}

/// Why a client keeps its connection outside a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PinReason {
    /// It assigned to `@name`.
    UserVariable,
    /// It has a temporary table.
    TemporaryTable,
    /// It has a lock from `GET_LOCK`.
    NamedLock,
    /// It ran `LOCK TABLES` or `FLUSH TABLES WITH READ LOCK`.
    TableLock,
    /// It has rows left to fetch from a cursor.
    Cursor,
    /// It ran `PREPARE` in SQL.
    SqlPrepare,
    /// It ran `HANDLER`.
    Handler,
    /// It ran `SET ROLE` or `SET RESOURCE GROUP`.
    Role,
    /// It set a system variable that is not carried.
    Variable,
    /// It ran a stored program that may leave state, or whose body cannot be read.
    StoredProgram,
    /// It sent a statement too long to look at before it ran, which may have left state.
    LongStatement,
    /// The server reported a change of state that none of the above explains.
    SessionState,
}

/// The label at `/metrics`.
impl fmt::Display for PinReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
