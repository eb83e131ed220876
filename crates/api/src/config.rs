use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::{fmt, io};

use holdup_core::SweepOptions;
use subtle::ConstantTimeEq;

/// Where to listen, and how much to take on.
#[derive(Debug, Clone)]
pub struct Config {
    /// 127.0.0.1:8033 by default. An address beyond loopback needs a token.
    pub listen: SocketAddr,
    /// What callers must send as `Authorization: Bearer`.
    pub token: Option<Token>,
    /// A second token, for Prometheus, that opens only `/metrics`. It needs `token`, and must differ from it.
    pub metrics_token: Option<Token>,
    /// The most requests in flight for each pod, so that a pod that hangs leaves room for the others. 2,048 by default.
    pub max_requests: u16,
    /// The most open connections. 10,000 by default.
    pub max_connections: u16,
    /// How to sweep each pod. `None` leaves it to another process.
    pub sweep: Option<SweepOptions>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8033).into(),
            token: None,
            metrics_token: None,
            max_requests: 2_048,
            max_connections: 10_000,
            sweep: Some(SweepOptions::default()),
        }
    }
}

/// Why the service did not start, or did not take new tokens.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// Anybody who could reach the address could change stock.
    #[error("listening on {0} needs a bearer token: set HOLDUP_TOKEN, --token-file or `serve.token_file`")]
    NoToken(SocketAddr),
    /// The token could be guessed, or does not fit in a header.
    #[error("a token is 16 to 1024 visible ASCII characters with no space; `openssl rand -hex 32` makes one")]
    BadToken,
    /// The token for metrics would restrict nothing.
    #[error(
        "a token for metrics needs a different one for everything else: set HOLDUP_TOKEN, --token-file or `serve.token_file`"
    )]
    BadMetricsToken,
    /// The address is taken, or is not this host's.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// Two pods have one name.
    #[error("cannot register the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
}

/// A shared secret, which is never printed.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.matches(&other.0)
    }

    pub(crate) fn matches(&self, sent: &str) -> bool {
        self.0.as_bytes().ct_eq(sent.as_bytes()).into()
    }
}

/// Ignores the line end and the byte order mark that an editor may add to a file.
impl FromStr for Token {
    type Err = StartError;

    fn from_str(text: &str) -> Result<Self, StartError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let is_fit = (16..=1024).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        if is_fit { Ok(Self(text.to_owned())) } else { Err(StartError::BadToken) }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(***)")
    }
}
