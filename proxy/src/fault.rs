//! What can go wrong for a client, as the MySQL error that it is told.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use holdup_wire::{ProtocolError, ServerError};
use humantime::format_duration;

use crate::BackendAddress;
use crate::backend::{NoPrimary, Obstacle};
use crate::net::LinkError;
use crate::stats::{PinReason, ReadRoute};

pub(crate) const ACCESS_DENIED: u16 = 1045;
const DISCONNECTED_BY_SERVER: u16 = 4031;
pub(crate) const INTERRUPTED: u16 = 1317;
pub(crate) const TOO_MANY_STATEMENTS: u16 = 1461;
pub(crate) const LOCK_WAIT_TIMEOUT: u16 = 1205;
const OPTION_PREVENTS_STATEMENT: u16 = 1290;

/// `KILL QUERY`, `max_execution_time` and MariaDB's `max_statement_time`.
pub(crate) const CUT_SHORT: [u16; 3] = [INTERRUPTED, 3024, 1969];

pub(crate) fn interrupted() -> ServerError {
    ServerError::new(INTERRUPTED, b"70100", "Query execution was interrupted")
}

pub(crate) fn read_only() -> ServerError {
    ServerError::new(
        OPTION_PREVENTS_STATEMENT,
        b"HY000",
        "holdup: the statement was not run, as the server is read-only",
    )
}

pub(crate) fn says_read_only(error: &ServerError) -> bool {
    const READ_ONLY_MODE: u16 = 1836;
    // The same number also stands for options such as `--secure-file-priv`.
    let names_option = || error.message.windows(b"read-only".len()).any(|word| word == b"read-only");
    error.code == READ_ONLY_MODE || (error.code == OPTION_PREVENTS_STATEMENT && names_option())
}

/// Why the pool has no connection to lend, and who has them.
#[derive(Debug)]
pub(crate) struct Congestion {
    pub(crate) obstacle: Obstacle,
    pub(crate) holders: Vec<(Arc<str>, usize)>,
    /// The root of a lock wait, and how many of the lent connections wait because of it.
    pub(crate) lock: Option<(Arc<str>, usize)>,
}

impl fmt::Display for Congestion {
    /// Drivers keep 512 bytes of a message, so it names few holders and cuts their names.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.obstacle {
            Obstacle::Size(size) => write!(f, "all {size} connections are lent (`pool.size`)"),
            Obstacle::Reserved => write!(f, "the free connections are kept for other tags (`budget.reserved`)"),
            Obstacle::OtherKinds => write!(f, "the free connections are in use by other users (`pool.size`)"),
            Obstacle::Max(tag, max) => write!(f, "the budget for {tag:.60} allows {max} connections (`budget.max`)"),
            Obstacle::Pins(limit) => {
                write!(f, "it would pin a connection, and pins may take only {limit} of `pool.size`")
            }
        }?;
        if let Some((root, count)) = &self.lock {
            write!(f, ". A lock that {root:.60} holds stalls {count} of the lent ones")?;
        }
        for (index, (tag, count)) in self.holders.iter().take(if self.lock.is_some() { 2 } else { 4 }).enumerate() {
            write!(f, "{} {tag:.60} ({count})", if index == 0 { ". Held by" } else { "," })?;
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// MySQL's own refusal, which the client gets as it came.
    #[error(transparent)]
    Server(#[from] ServerError),

    /// The same, or the proxy's, to a change of user in transaction mode.
    #[error(transparent)]
    LoginFailed(ServerError),

    /// The same, to a command that is to run on another server instead.
    #[error(transparent)]
    Withheld(ServerError),

    #[error("the statement was not run, as there is no primary: {0}")]
    NoPrimary(NoPrimary),
    #[error("another server has become the primary, and this client's state was on the old one")]
    PrimaryReplaced,
    #[error("the replica does not answer the monitor")]
    ReplicaDown,
    #[error("the replica has no free connection")]
    ReplicaBusy,
    #[error(
        "the statement was not run: it needs the primary ({0}), and its READ ONLY transaction reads from a replica. This \
         tag's transactions stay on the primary from now on, so run the transaction again"
    )]
    NeedsPrimary(ReadRoute),

    #[error("cannot reach the backend {backend}: {cause}")]
    Unreachable { backend: BackendAddress, cause: String },
    #[error("lost the connection to the backend: {0}")]
    BackendLost(LinkError),
    #[error(
        "the backend does not offer TLS, which `backend_tls` calls for. Give it a certificate or, if the network is \
         trusted, set `backend_tls` to \"like-client\""
    )]
    BackendHasNoTls,
    #[error(
        "TLS with the backend {backend} failed: {cause}. Give its authority as `backend_ca` (--backend-ca), and set \
         `backend_verify` (--backend-verify) to \"ca\" if its certificate names no host. A stock MySQL needs both, with \
         the ca.pem from its data directory"
    )]
    BackendTls { backend: BackendAddress, cause: io::Error },

    #[error("clients at {0} are not allowed: MySQL would take them for the proxy's host. Add their network to `allow`")]
    NotAllowed(IpAddr),
    #[error("too many clients: `max_clients` is {0}")]
    TooManyClients(usize),
    #[error("too many clients for the proxy's limit on open files: {0}")]
    NoDescriptors(io::Error),
    #[error("bad handshake: {0}")]
    BadHandshake(LinkError),
    #[error(
        "protocol compression is not supported: turn off MYSQLI_CLIENT_COMPRESS, PDO::MYSQL_ATTR_COMPRESS or the like"
    )]
    Compression,
    #[error("the login did not finish within {} (`login_timeout`)", format_duration(*.0))]
    LoginTimeout(Duration),
    #[error(
        "the password was not encrypted with the proxy's key. With `backend_tls` \"always\", let the client use TLS or \
         ask for the public key"
    )]
    WrongPasswordKey,
    #[error("lost the connection to the client: {0}")]
    ClientLost(LinkError),
    #[error("the client sent part of a packet, then nothing for {} (`packet_timeout`)", format_duration(*.0))]
    PacketTimeout(Duration),

    #[error("no connection within {} (`pool.wait_timeout`): {}", format_duration(*.0), .1)]
    WaitTimeout(Duration, Congestion),
    #[error("{0} statements are waiting already (`pool.max_waiting`): {1}")]
    QueueFull(usize, Congestion),
    #[error(
        "the statement was not run: long ones that wait for a connection may take {0} bytes (`pool.max_waiting_bytes`)"
    )]
    WaitingBytes(usize),
    #[error("all clients' prepared statements may take {0} bytes (`pool.max_prepared_bytes`)")]
    PreparedBytes(usize),
    #[error("the statement was not run: {0}")]
    PinRefused(Congestion),
    #[error("the last statement left state on its connection ({0}), which could not be kept: {1}")]
    StateLost(PinReason, Congestion),
    #[error("the backend answered nothing and greeted nobody for {} (`pool.stall_timeout`)", format_duration(*.0))]
    Stalled(Duration),
    #[error(
        "the transaction was idle for over {} and was rolled back (`budget.max_idle_in_transaction`)", format_duration(*.0)
    )]
    IdleInTransaction(Duration),
    #[error("the client read nothing for {} (its `net_write_timeout`)", format_duration(*.0))]
    SlowReader(Duration),
    #[error(
        "a client has left, and its statement runs on as a stored program's definer, which only the monitor can kill: {0}"
    )]
    CannotCancel(String),
    /// The client's session can no longer be what it would be on a direct connection.
    #[error("{0}")]
    Disconnected(String),
    #[error("got packets out of order")]
    OutOfOrder,
    #[error("the connection was killed")]
    Killed,
    #[error("transaction mode does not support {0}; session mode does")]
    Unsupported(String),
}

impl Fault {
    /// The numbers are the server's. A driver takes one from the client range, 2000 and up, for a malformed packet.
    pub(crate) fn to_error(&self) -> ServerError {
        let (code, state) = match self {
            Self::Server(error) | Self::Withheld(error) => return error.clone(),
            // Drivers that know of failovers take this one for a demoted server.
            Self::NoPrimary(_) => (OPTION_PREVENTS_STATEMENT, b"HY000"),
            Self::Unreachable { .. } | Self::BackendHasNoTls | Self::BackendTls { .. } => (1429, b"HY000"),
            Self::BackendLost(_) | Self::ReplicaDown | Self::ClientLost(_) => (1158, b"08S01"),
            Self::NotAllowed(_) => (1130, b"HY000"),
            Self::TooManyClients(_) | Self::NoDescriptors(_) => (1040, b"08004"),
            Self::BadHandshake(_) => (1043, b"08S01"),
            Self::LoginTimeout(_) | Self::PacketTimeout(_) => (1159, b"08S01"),
            Self::WrongPasswordKey => (ACCESS_DENIED, b"28000"),
            Self::WaitTimeout(..)
            | Self::QueueFull(..)
            | Self::ReplicaBusy
            | Self::WaitingBytes(_)
            | Self::PinRefused(_) => (1040, b"HY000"),
            Self::PreparedBytes(_) => (TOO_MANY_STATEMENTS, b"42000"),
            Self::Stalled(_) => (1159, b"08S01"),
            Self::StateLost(..)
            | Self::PrimaryReplaced
            | Self::CannotCancel(_)
            | Self::IdleInTransaction(_)
            | Self::SlowReader(_)
            | Self::Killed => (1152, b"08S01"),
            Self::Disconnected(_) => (DISCONNECTED_BY_SERVER, b"HY000"),
            Self::OutOfOrder => (1156, b"08S01"),
            Self::LoginFailed(error) => return error.clone(),
            Self::Unsupported(_) | Self::NeedsPrimary(_) | Self::Compression => (1235, b"42000"),
        };
        ServerError::new(code, state, format_args!("holdup: {self}"))
    }

    /// What a logged-in client is told as it is disconnected. `is_awaited` says that a statement of its own failed.
    ///
    /// Drivers discard a connection after a bare close or MySQL's own notice of one. Any other error they raise, even
    /// from the ping with which their pool tests a connection.
    pub(crate) fn parting_error(&self, is_awaited: bool) -> Option<ServerError> {
        match self {
            Self::BackendLost(_) | Self::Stalled(_) | Self::ClientLost(_) | Self::Killed => None,
            Self::Server(error) => Some(error.clone()),
            _ if is_awaited => Some(self.to_error()),
            _ => Some(ServerError { code: DISCONNECTED_BY_SERVER, ..self.to_error() }),
        }
    }

    /// Whether an operator should hear of it. MySQL's own messages stay out of the log: they may quote literals.
    pub(crate) fn is_worth_logging(&self) -> bool {
        !matches!(self, Self::Server(_) | Self::Withheld(_) | Self::LoginFailed(_) | Self::ClientLost(_) | Self::Killed)
    }

    /// Whether a pooled client's backend connection is of no more use.
    pub(crate) fn breaks_connection(&self) -> bool {
        matches!(self, Self::BackendLost(_) | Self::Stalled(_) | Self::ReplicaDown)
    }

    /// Whether the server may be gone.
    pub(crate) fn is_unreachable(&self) -> bool {
        self.breaks_connection() || matches!(self, Self::Unreachable { .. } | Self::LoginTimeout(_))
    }

    /// Whether another server might not fail in this way.
    pub(crate) fn is_of_backend(&self) -> bool {
        match self {
            Self::Server(error) => !CUT_SHORT.contains(&error.code),
            _ => self.is_unreachable() || matches!(self, Self::BackendHasNoTls | Self::BackendTls { .. }),
        }
    }

    /// Its text, or for one of MySQL's errors only the number.
    pub(crate) fn for_log(&self) -> String {
        if self.is_worth_logging() { self.to_string() } else { format!("error {}", self.to_error().code) }
    }

    /// For state that the client had on a connection which it no longer has.
    #[cold]
    pub(crate) fn no_connection() -> Self {
        Self::backend(LinkError::Closed)
    }

    /// Whether a pooled client is disconnected, whatever it was doing.
    pub(crate) fn ends_session(&self) -> bool {
        use Fault::*;
        matches!(
            self,
            ClientLost(_)
                | PacketTimeout(_)
                | SlowReader(_)
                | OutOfOrder
                | Killed
                | LoginFailed(_)
                | StateLost(..)
                | Disconnected(_)
                | IdleInTransaction(_)
        )
    }

    #[cold]
    pub(crate) fn backend(error: impl Into<LinkError>) -> Self {
        Self::BackendLost(error.into())
    }

    #[cold]
    pub(crate) fn client(error: impl Into<LinkError>) -> Self {
        Self::ClientLost(error.into())
    }

    /// A client that hangs up before it logs in is a health check; one that sends nonsense is told so.
    pub(crate) fn handshake(error: impl Into<LinkError>) -> Self {
        match error.into() {
            error @ (LinkError::Closed | LinkError::Io(_)) => Self::ClientLost(error),
            error => Self::BadHandshake(error),
        }
    }
}

impl From<ProtocolError> for Fault {
    /// Only the backend's packets are followed closely enough to be found wrong after the login.
    fn from(error: ProtocolError) -> Self {
        Self::backend(error)
    }
}
