use crate::model::Invalid;
use crate::model::ledger::NoLedgerRow;
use crate::model::names::Item;

/// The result of a call to the core.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call gave no outcome.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is out of bounds.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The queue is full.
    #[error("too many requests are waiting for the database; try again shortly")]
    Overloaded,
    /// No outcome came within [`Config::timeout`](crate::Config::timeout). The call may yet take effect.
    #[error("no answer in time, as a row is locked or the database is slow; repeat the request with the same id")]
    Timeout,
    /// Another transaction holds a row that the call needs. The call wrote nothing.
    #[error("another transaction holds a row that this one needs; try again")]
    Busy,
    /// The server rolled back the whole transaction, with the caller's own statements.
    #[error("your transaction was rolled back, as after a deadlock; run all of it again")]
    TransactionRolledBack,
    /// The server cannot be reached, or the connection was lost. The call may have taken effect.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The server does not take writes.
    #[error("the database is read-only; the URL must name the primary")]
    ReadOnly,
    /// Reservations would not be safe on this server.
    #[error("this server cannot keep reservations: {0}")]
    UnsupportedServer(String),
    /// The tables are missing or out of date.
    #[error("the reservation tables are missing or out of date; run `holdup migrate`")]
    NotMigrated,
    /// A later release has migrated the tables.
    #[error("the tables are at schema version {found}, and this release knows only {supported}; upgrade holdup")]
    SchemaTooNew {
        /// The version in the database.
        found: u32,
        /// The latest version that this release knows.
        supported: u32,
    },
    /// One of the names of holdup's tables, its view or its procedures is taken.
    #[error("`{0}` exists and was not made by holdup; rename it, or give a new installation a table prefix")]
    ForeignTable(String),
    /// A trigger reads `inventory_ledger.on_hand`, so the upgrade would make every write to its table fail.
    #[error(
        "the trigger `{0}` reads the ledger's `on_hand`, which the upgrade removes; drop it first, as the changelog says"
    )]
    OutdatedTrigger(String),
    /// The account lacks a privilege. This holds the statement that grants it.
    #[error("the account lacks a privilege; an administrator can run: {0}")]
    MissingGrant(String),
    /// A rollout from Redis is under way, and this process has no Redis and so cannot know the holds.
    #[error(
        "a rollout is under way, so this needs the pod's Redis: pass --redis, set HOLDUP_REDIS, or give the pod `redis` \
         in the config. Claims in your own transaction must wait for the stage mysql-only"
    )]
    RolloutUnderWay,
    /// Events after the cursor have been pruned.
    #[error(
        "the cursor is too old, as events after it have been pruned; read events without a cursor, and read the stock \
         of your items again"
    )]
    CursorTooOld,
    /// The tables contradict each other, so the call wrote nothing.
    #[error("the reservation tables are inconsistent: {0}; run `holdup audit`")]
    Inconsistent(String),
    /// The server refused a statement or a login.
    #[error("the database answered with error {code}: {message}")]
    Database {
        /// The server's error number.
        code: u16,
        /// The server's message.
        message: String,
    },
}

impl Error {
    /// Whether the same call, with the same id, may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(
            self,
            Self::Overloaded
                | Self::Timeout
                | Self::Busy
                | Self::TransactionRolledBack
                | Self::Unavailable(_)
                | Self::ReadOnly
        )
    }

    pub(crate) fn is_duplicate_key(&self) -> bool {
        matches!(self, Self::Database { code: 1062, .. })
    }

    pub(crate) fn no_ledger_row(item: &Item) -> Self {
        Self::Inconsistent(format!("{item:?} is held but has no ledger row"))
    }

    pub(crate) fn from_driver(error: mysql_async::Error) -> Self {
        let mysql_async::Error::Server(error) = error else {
            let mut cause: &dyn std::error::Error = &error;
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            return Self::Unavailable(cause.to_string());
        };
        match error.code {
            // A deadlock, and MariaDB's snapshot conflict.
            1213 | 1020 => Self::TransactionRolledBack,
            // The lock wait limit, MySQL's `NOWAIT`, and the statement time limits of MySQL and MariaDB.
            1205 | 3572 | 3024 | 1969 => Self::Busy,
            // `read_only` and its kin, then `innodb_read_only`, which a locking read reports as the engine's error 165.
            1290 | 1792 | 1836 | 1036 | 1874 => Self::ReadOnly,
            1015 if error.message.contains("errno: 165") => Self::ReadOnly,
            // Shutdown, offline mode, KILL, idle time-outs, and no room for another thread or transaction.
            1053 | 1080 | 3032 | 1152 | 1317 | 1927 | 3169 | 4031 | 1135 | 1637 => Self::Unavailable(error.message),
            // A proxy that has lost its backend or cannot reach it. 1429 is holdup's, and 9001 is ProxySQL's.
            1158..=1161 | 2002 | 2003 | 2006 | 2013 | 1429 | 9001 => Self::Unavailable(error.message),
            code if is_about_connection_limit(code) => Self::Unavailable(error.message),
            code => Self::Database { code, message: error.message },
        }
    }
}

impl From<NoLedgerRow> for Error {
    fn from(NoLedgerRow: NoLedgerRow) -> Self {
        Self::Inconsistent("held stock has no ledger row".into())
    }
}

/// The limit of the server or a proxy, the limit for every account, or one of the account's own.
pub(crate) fn is_about_connection_limit(code: u16) -> bool {
    matches!(code, 1040 | 1203 | 1226)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outages_and_limits_may_pass_and_a_wrong_login_does_not() {
        let error = |code| {
            let error = mysql_async::ServerError { code, message: String::new(), state: "HY000".into() };
            Error::from_driver(mysql_async::Error::Server(error))
        };
        for code in [1040, 1226, 1429, 3032, 9001] {
            assert!(matches!(error(code), Error::Unavailable(_)), "{code}");
        }
        for code in [1015, 1044, 1045, 1146] {
            assert!(!error(code).is_retryable(), "{code}");
        }
    }
}
