use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use mysql_async::{ClientIdentity, Opts, OptsBuilder, SslOpts};
use url::Url;

use crate::{Invalid, TablePrefix};

const URL_FORM: &str = "mysql://USER:PASSWORD@HOST:PORT/DATABASE";
const KEEPALIVE: Duration = Duration::from_secs(30);

/// The database to use, and how hard to use it.
#[derive(Clone)]
pub struct Config {
    /// What goes before each table's name. Empty by default.
    pub table_prefix: TablePrefix,
    /// The most connections that shared transactions use at once. 8 by default.
    pub connections: NonZeroUsize,
    /// The most connections that wait for locked rows. As many again serve stock changes and reads. 8 by default.
    pub slow_connections: NonZeroUsize,
    /// The most requests of one kind that may wait; half of them may be in the slow lane. 16,384 by default.
    pub queue_limit: NonZeroUsize,
    /// How long a request waits for its outcome. 30 seconds by default, and at most a day.
    pub timeout: Duration,
    opts: Opts,
}

impl Config {
    /// Reads `mysql://USER:PASSWORD@HOST:PORT/DATABASE`, with these optional parameters:
    ///
    /// | Parameter | Meaning |
    /// |---|---|
    /// | `ssl-mode` | `verify_identity` (the default, except on loopback), `verify_ca`, `required` or `disabled` |
    /// | `ssl-ca` | a PEM file of roots to trust in place of the public ones |
    /// | `ssl-host` | the name that the certificate must have, where it is not `HOST` |
    /// | `ssl-cert`, `ssl-key` | PEM files of a client certificate |
    /// | `socket` | a Unix socket to use in place of `HOST` and `PORT` |
    pub fn from_url(url: &str) -> Result<Self, Invalid> {
        Ok(Self {
            table_prefix: TablePrefix::default(),
            connections: const { NonZeroUsize::new(8).expect("not zero") },
            slow_connections: const { NonZeroUsize::new(8).expect("not zero") },
            queue_limit: const { NonZeroUsize::new(16_384).expect("not zero") },
            timeout: Duration::from_secs(30),
            opts: parse_url(url)?,
        })
    }

    /// Options for the caller's own connections to the same server, with the same TLS.
    pub fn opts(&self) -> Opts {
        self.opts.clone()
    }

    pub(crate) fn database(&self) -> &str {
        self.opts.db_name().unwrap_or_default()
    }

    pub(crate) fn address(&self) -> String {
        let tcp = || format!("{}:{}", self.opts.ip_or_hostname(), self.opts.tcp_port());
        self.opts.socket().map_or_else(tcp, str::to_owned)
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        if self.timeout.is_zero() || self.timeout > Duration::from_secs(24 * 60 * 60) {
            return Err(Invalid("`timeout` must be above zero and at most a day".into()));
        }
        if [self.connections, self.slow_connections, self.queue_limit].iter().any(|limit| limit.get() > 1 << 24) {
            return Err(Invalid("`connections`, `slow_connections` and `queue_limit` are at most 16777216".into()));
        }
        Ok(())
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("address", &self.address())
            .field("database", &self.database())
            .field("table_prefix", &self.table_prefix)
            .finish_non_exhaustive()
    }
}

fn parse_url(text: &str) -> Result<Opts, Invalid> {
    let malformed = |cause: &dyn fmt::Display| Invalid(format!("the database URL is not {URL_FORM}: {cause}"));
    let mut url = Url::parse(text).map_err(|error| malformed(&error))?;
    // An unescaped `/`, `?` or `#` in a password moves the rest of it into parts that messages quote.
    if url.fragment().is_some() || url.path().contains('@') || url.query().is_some_and(|query| query.contains('@')) {
        return Err(malformed(&"percent-encode any `/`, `?`, `#` or `@` in its parts"));
    }
    if url.scheme() != "mysql" {
        return Err(malformed(&"it must start with mysql://"));
    }
    let parameters = Parameters::read(&url)?;
    url.set_query(None);
    let opts = Opts::from_url(url.as_str()).map_err(|_| malformed(&"it names no host"))?;
    if opts.db_name().is_none_or(str::is_empty) {
        return Err(malformed(&"it names no database"));
    }
    let host = opts.ip_or_hostname().trim_matches(['[', ']']).to_owned();
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let builder = OptsBuilder::from_opts(opts).ip_or_hostname(host).socket(parameters.socket.clone());
    // The driver would otherwise move to the server's Unix socket, around any proxy on this host.
    Ok(builder.prefer_socket(false).tcp_keepalive(Some(KEEPALIVE)).ssl_opts(parameters.tls(is_local)?).into())
}

#[derive(Default)]
struct Parameters {
    mode: Option<String>,
    ca: Option<String>,
    host: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    socket: Option<String>,
}

impl Parameters {
    fn read(url: &Url) -> Result<Self, Invalid> {
        let mut parameters = Self::default();
        for (name, value) in url.query_pairs() {
            *match &*name {
                "ssl-mode" => &mut parameters.mode,
                "ssl-ca" => &mut parameters.ca,
                "ssl-host" => &mut parameters.host,
                "ssl-cert" => &mut parameters.cert,
                "ssl-key" => &mut parameters.key,
                "socket" => &mut parameters.socket,
                _ => {
                    return Err(Invalid(format!(
                        "the database URL has the unknown parameter {name:?}; it takes ssl-mode, ssl-ca, ssl-host, \
                         ssl-cert, ssl-key and socket"
                    )));
                }
            } = Some(value.into_owned());
        }
        Ok(parameters)
    }

    fn tls(self, is_local: bool) -> Result<Option<SslOpts>, Invalid> {
        let has_settings = [&self.ca, &self.host, &self.cert, &self.key].iter().any(|setting| setting.is_some());
        let mode = self.mode.map(|mode| mode.to_ascii_lowercase());
        let checks_name = mode.as_deref() != Some("verify_ca");
        let checks_certificate = mode.as_deref() != Some("required");
        let wanted = match mode.as_deref() {
            None => has_settings || !(is_local || self.socket.is_some()),
            Some("verify_ca") if self.ca.is_none() => {
                return Err(Invalid(
                    "ssl-mode=verify_ca needs ssl-ca, since anyone can get a public certificate".into(),
                ));
            }
            Some("required") if self.ca.is_some() => {
                return Err(Invalid("ssl-mode=required checks no certificate; use verify_ca, or drop ssl-ca".into()));
            }
            Some("verify_identity" | "verify_ca" | "required") => true,
            Some("disabled") if has_settings => {
                return Err(Invalid("ssl-mode=disabled contradicts the URL's other ssl parameters".into()));
            }
            Some("disabled") => false,
            Some(_) => return Err(Invalid("ssl-mode is verify_identity, verify_ca, required or disabled".into())),
        };
        if !wanted {
            return Ok(None);
        }
        if self.socket.is_some() {
            return Err(Invalid("TLS is not used over a Unix socket; drop `socket` or the ssl parameters".into()));
        }
        let identity = match (self.cert, self.key) {
            (Some(cert), Some(key)) => {
                Some(ClientIdentity::new(file("ssl-cert", cert)?.into(), file("ssl-key", key)?.into()))
            }
            (None, None) => None,
            _ => return Err(Invalid("ssl-cert and ssl-key go together".into())),
        };
        let mut tls = SslOpts::default().with_client_identity(identity).with_danger_tls_hostname_override(self.host);
        if !checks_name {
            // The driver forgives a wrong name only if the error has this word, and rustls now prints just the name.
            tls =
                tls.with_danger_skip_domain_validation(true).with_danger_tls_hostname_override(Some("NotValidForName"));
        }
        if let Some(ca) = self.ca {
            tls = tls.with_root_certs(vec![file("ssl-ca", ca)?.into()]).with_disable_built_in_roots(true);
        }
        Ok(Some(tls.with_danger_accept_invalid_certs(!checks_certificate)))
    }
}

fn file(parameter: &str, path: String) -> Result<PathBuf, Invalid> {
    match std::fs::File::open(&path) {
        Ok(_) => Ok(path.into()),
        Err(error) => Err(Invalid(format!("cannot read {parameter} {path:?}: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uses_tls(url: &str) -> bool {
        Config::from_url(url).unwrap().opts().ssl_opts().is_some()
    }

    #[test]
    fn tls_is_the_default_beyond_this_host() {
        assert!(uses_tls("mysql://u:p@db.example/shop"));
        assert!(uses_tls("mysql://u:p@127.0.0.1/shop?ssl-mode=VERIFY_IDENTITY"));
        assert!(uses_tls("mysql://u:p@127.0.0.1/shop?ssl-host=db.example"));
        assert!(!uses_tls("mysql://u:p@db.example/shop?ssl-mode=disabled"));
        for host in ["127.0.0.1", "localhost", "[::1]:3307"] {
            assert!(!uses_tls(&format!("mysql://u:p@{host}/shop")));
        }
    }

    #[test]
    fn a_proxy_on_this_host_is_not_bypassed() {
        assert!(!Config::from_url("mysql://u:p@127.0.0.1:6033/shop").unwrap().opts().prefer_socket());
    }

    #[test]
    fn a_bad_url_names_its_fault_and_never_its_password() {
        for (url, fault) in [
            ("mysql://u:hunter2@host", "no database"),
            ("postgres://u:hunter2@host/shop", "mysql://"),
            ("mysql://u:hunter2@host:port/shop", "port"),
            ("mysql://u:12?hunter2@host/shop", "percent-encode"),
            ("mysql://u:12/hunter2@host/shop", "percent-encode"),
            ("mysql://u:12#hunter2@host/shop", "percent-encode"),
            ("mysql://u@host/shop?password=hunter2", "\"password\""),
            ("mysql://u:hunter2@host/shop?ssl-mode=preferred", "ssl-mode"),
            ("mysql://u:hunter2@host/shop?ssl-mode=required&ssl-ca=ca.pem", "checks no certificate"),
            ("mysql://u:hunter2@host/shop?ssl-mode=verify_ca", "ssl-ca"),
            ("mysql://u:hunter2@host/shop?ssl-ca=missing.pem", "missing.pem"),
        ] {
            let message = Config::from_url(url).unwrap_err().to_string();
            assert!(message.contains(fault) && !message.contains("hunter2"), "{url}: {message}");
        }
        assert!(!format!("{:?}", Config::from_url("mysql://u:hunter2@host/shop").unwrap()).contains("hunter2"));
    }
}
