//! Addresses in the settings.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use rustls::pki_types::ServerName;
use serde::Deserialize;

const MYSQL_PORT: u16 = 3306;

/// Text that is not the kind of address asked for. It is not quoted: a URL given by mistake may hold a password.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InvalidAddress {
    /// Not `HOST` or `HOST:PORT`.
    #[error("expected HOST or HOST:PORT, such as db.internal:3306")]
    Backend,
    /// The path of a Unix socket.
    #[error("the backend is reached over TCP, as a Unix socket would lend every client the proxy's own identity")]
    UnixSocket,
    /// Not an IP address or a network.
    #[error("expected an IP address or a network, such as 10.0.0.0/8")]
    Network,
}

/// A host name or IP address, and a port. A name is resolved again for each connection.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct BackendAddress {
    pub(crate) host: ServerName<'static>,
    pub(crate) port: u16,
}

impl BackendAddress {
    /// Another name may stand for loopback too, but only by the word of DNS, which can be forged.
    pub(crate) fn is_loopback(&self) -> bool {
        match &self.host {
            ServerName::IpAddress(ip) => IpAddr::from(*ip).to_canonical().is_loopback(),
            name => name.to_str() == "localhost",
        }
    }
}

impl From<SocketAddr> for BackendAddress {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().into(), port: address.port() }
    }
}

impl FromStr for BackendAddress {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        if text.starts_with('/') {
            return Err(InvalidAddress::UnixSocket);
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if text.parse::<IpAddr>().is_err() && !text.ends_with(']') => (host, port.parse().ok()),
            _ => (text, Some(MYSQL_PORT)),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        match (ServerName::try_from(host.to_owned()), port) {
            (Ok(host), Some(port @ 1..)) => Ok(Self { host, port }),
            _ => Err(InvalidAddress::Backend),
        }
    }
}

impl TryFrom<String> for BackendAddress {
    type Error = InvalidAddress;

    fn try_from(text: String) -> Result<Self, InvalidAddress> {
        text.parse()
    }
}

impl fmt::Display for BackendAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            ServerName::IpAddress(ip) => SocketAddr::new((*ip).into(), self.port).fmt(f),
            name => write!(f, "{}:{}", name.to_str(), self.port),
        }
    }
}

/// One IP address, or a network such as `10.0.0.0/8`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl Network {
    pub(crate) fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

impl FromStr for Network {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map(Self).map_err(|_| InvalidAddress::Network)
    }
}

impl TryFrom<String> for Network {
    type Error = InvalidAddress;

    fn try_from(text: String) -> Result<Self, InvalidAddress> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backends_are_names_or_addresses_with_an_optional_port() {
        for (text, shown) in [
            ("db.internal", "db.internal:3306"),
            ("my_db:3307", "my_db:3307"),
            ("127.0.0.1:1", "127.0.0.1:1"),
            ("::1", "[::1]:3306"),
            ("[::1]", "[::1]:3306"),
            ("[::1]:4000", "[::1]:4000"),
        ] {
            assert_eq!(text.parse::<BackendAddress>().unwrap().to_string(), shown);
        }
        for text in ["", "db:", "db:0", "db:99999", "mysql://app:secret@db/shop", "two words"] {
            assert_eq!(text.parse::<BackendAddress>(), Err(InvalidAddress::Backend), "{text}");
        }
        let is_loopback = |text: &str| text.parse::<BackendAddress>().unwrap().is_loopback();
        assert_eq!(["localhost", "127.0.0.2", "::1", "::ffff:127.0.0.1"].map(is_loopback), [true; 4]);
        assert_eq!(["db.internal", "localhost.example", "192.0.2.7"].map(is_loopback), [false; 3]);
        assert_eq!("/run/mysqld.sock".parse::<BackendAddress>(), Err(InvalidAddress::UnixSocket));
    }
}
