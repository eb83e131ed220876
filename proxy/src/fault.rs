//! What can go wrong for a client, as the MySQL error that it is told.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use holdup_wire::{ProtocolError, ServerError};
use humantime::format_duration;

use crate::BackendAddress;
use crate::net::LinkError;

pub(crate) const ACCESS_DENIED: u16 = 1045;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// MySQL's own refusal, which the client gets as it came.
    #[error(transparent)]
    Server(#[from] ServerError),

    #[error("cannot reach the backend {backend}: {cause}")]
    Unreachable { backend: BackendAddress, cause: String },
    #[error("lost the connection to the backend: {0}")]
    BackendLost(LinkError),
    #[error("the backend does not offer TLS, and `backend_tls` is \"always\"")]
    BackendHasNoTls,
    #[error(
        "TLS with the backend {backend} failed: {cause}. Name its authority in `backend_ca`, and set `backend_verify` \
         to \"ca\" if its certificate names no host"
    )]
    BackendTls { backend: BackendAddress, cause: io::Error },

    #[error("clients at {0} are not allowed: MySQL would take them for the proxy's host. Add their network to `allow`")]
    NotAllowed(IpAddr),
    #[error("too many clients: `max_clients` is {0}")]
    TooManyClients(usize),
    #[error("bad handshake: {0}")]
    BadHandshake(LinkError),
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
}

impl Fault {
    /// The numbers are the server's. A driver takes one from the client range, 2000 and up, for a malformed packet.
    pub(crate) fn to_error(&self) -> ServerError {
        let (code, state) = match self {
            Self::Server(error) => return error.clone(),
            Self::Unreachable { .. } | Self::BackendHasNoTls | Self::BackendTls { .. } => (1429, b"HY000"),
            Self::BackendLost(_) | Self::ClientLost(_) => (1158, b"08S01"),
            Self::NotAllowed(_) => (1130, b"HY000"),
            Self::TooManyClients(_) => (1040, b"08004"),
            Self::BadHandshake(_) => (1043, b"08S01"),
            Self::LoginTimeout(_) | Self::PacketTimeout(_) => (1159, b"08S01"),
            Self::WrongPasswordKey => (ACCESS_DENIED, b"28000"),
        };
        ServerError::new(code, state, format_args!("holdup: {self}"))
    }

    /// Whether an operator should hear of it. MySQL's own messages stay out of the log: they may quote literals.
    pub(crate) fn is_worth_logging(&self) -> bool {
        !matches!(self, Self::Server(_) | Self::ClientLost(_))
    }

    pub(crate) fn backend(error: impl Into<LinkError>) -> Self {
        Self::BackendLost(error.into())
    }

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
