//! The settings as an operator writes them.

mod address;
mod cluster;
mod pool;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

pub use address::{BackendAddress, InvalidAddress, Network};
pub use cluster::{Monitor, Reads};
use holdup_wire::sql::TagKeys;
pub use pool::{Budget, Mode, Password, PoolConfig, User};
use serde::Deserialize;

/// How to run a proxy. Each field is a key of the config file.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where applications connect.
    pub listen: SocketAddr,
    /// The MySQL server.
    pub backend: BackendAddress,
    /// Its replicas. Whichever of these servers is promoted becomes the primary.
    pub replicas: Vec<BackendAddress>,
    /// The proxy's own account on each of them.
    pub monitor: Option<Monitor>,
    /// Where the metrics are served.
    pub http: SocketAddr,
    /// The names that it answers to, besides `localhost` and addresses. With none, beyond loopback, it answers to any.
    pub http_hosts: Vec<String>,
    /// How many threads relay traffic. By default one per core, up to eight.
    pub threads: Option<NonZeroUsize>,
    /// The networks that clients may come from, besides loopback. MySQL sees them all as the proxy's host.
    pub allow: Vec<Network>,
    /// Clients past this many are refused.
    pub max_clients: usize,

    /// The comment keys that can name a caller, best first.
    pub tag_keys: Vec<String>,
    /// New tags past this many are counted as `(other)`.
    pub max_tags: usize,
    /// The costliest this many tags have histograms of their own in `/metrics`. The rest share those of `(other)`.
    pub max_histogram_tags: usize,
    /// A tag that has held nothing for this long is dropped from the metrics, and makes room for another.
    #[serde(with = "humantime_serde")]
    pub forget_tags_after: Duration,
    /// A hold that lasted this long is logged when it ends.
    #[serde(with = "humantime_serde")]
    pub log_holds_over: Duration,

    /// The certificate chain shown to clients, in PEM. Without one the proxy generates a self-signed certificate.
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM.
    pub tls_key: Option<PathBuf>,
    /// When the backend is reached over TLS.
    pub backend_tls: BackendTls,
    /// The authorities to trust for the backend's certificate, in PEM, in place of the system's.
    pub backend_ca: Option<PathBuf>,
    /// What to check of that certificate. By default its identity, unless it is on loopback with no `backend_ca`.
    pub backend_verify: Option<BackendVerify>,

    /// How long the backend may take to accept a connection and greet it.
    #[serde(with = "humantime_serde")]
    pub connect_timeout: Duration,
    /// How long a client may take to answer the greeting, and then the rest of the login may take.
    #[serde(with = "humantime_serde")]
    pub login_timeout: Duration,
    /// How long a client may stay silent in the middle of a packet.
    #[serde(with = "humantime_serde")]
    pub packet_timeout: Duration,
    /// How long open transactions may take to finish when the proxy shuts down.
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,

    /// Whether and how clients share backend connections.
    pub pool: PoolConfig,
    /// Who may log in, in transaction mode.
    #[serde(rename = "user")]
    pub users: Vec<User>,
    /// Limits for tags.
    #[serde(rename = "budget")]
    pub budgets: Vec<Budget>,
    /// The tags whose reads may go to a replica, in transaction mode.
    pub reads: Vec<Reads>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 6033).into(),
            backend: SocketAddr::from((Ipv4Addr::LOCALHOST, 3306)).into(),
            replicas: Vec::new(),
            monitor: None,
            http: (Ipv4Addr::LOCALHOST, 9033).into(),
            http_hosts: Vec::new(),
            threads: None,
            allow: Vec::new(),
            max_clients: 20_000,
            tag_keys: TagKeys::DEFAULT.map(String::from).into(),
            max_tags: 1000,
            max_histogram_tags: 200,
            forget_tags_after: Duration::from_secs(3600),
            log_holds_over: Duration::from_secs(10),
            tls_cert: None,
            tls_key: None,
            backend_tls: BackendTls::default(),
            backend_ca: None,
            backend_verify: None,
            connect_timeout: Duration::from_secs(3),
            // Below MySQL's own `connect_timeout`, whose expiry it would hold against the proxy's host.
            login_timeout: Duration::from_secs(8),
            packet_timeout: Duration::from_secs(30),
            // Below the 30 s after which Kubernetes kills a pod.
            shutdown_timeout: Duration::from_secs(25),
            pool: PoolConfig::default(),
            users: Vec::new(),
            budgets: Vec::new(),
            reads: Vec::new(),
        }
    }
}

/// When the backend is reached over TLS.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BackendTls {
    /// When the client uses TLS, and in transaction mode whenever the backend is beyond loopback.
    #[default]
    Auto,
    /// When the client uses TLS. For other clients, whoever poses as the backend can learn the proxy's passwords.
    LikeClient,
    /// For every client, as a sidecar in front of a managed database needs.
    Always,
}

/// What is checked of the backend's certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BackendVerify {
    /// A trusted authority issued it, for the host in `backend`.
    Identity,
    /// An authority in `backend_ca` issued it, for any name. The certificates that MySQL generates name no host.
    Ca,
    /// Nothing: the link is encrypted, to whoever answers.
    None,
}

/// A setting that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{key}`: {problem}")]
pub struct ConfigError {
    key: &'static str,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(key: &'static str, problem: impl fmt::Display) -> Self {
        Self { key, problem: problem.to_string() }
    }

    /// Refuses a time limit that would end everything at once, or overflow a clock.
    pub(crate) fn check_duration(key: &'static str, duration: Duration) -> Result<(), Self> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let in_range = (Duration::from_millis(1)..=YEAR).contains(&duration);
        if in_range { Ok(()) } else { Err(Self::new(key, "must be between 1ms and 365 days")) }
    }
}
