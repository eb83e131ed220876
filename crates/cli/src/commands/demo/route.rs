//! Puts a proxy in front of the server that a URL names.

use std::time::Duration;

use holdup_proxy::{BackendTls, BackendVerify, Budget, Config, Mode, Monitor, Password, PoolConfig, Proxy, User};
use url::Url;

use super::ANY_PORT;
use crate::failure::Failure;

pub(super) const POOL_SIZE: usize = 16;

/// Shoppers outwait the pile-up, also on a slow machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Route {
    pub(super) proxy: Proxy,
    /// It leads through the proxy.
    pub(super) url: String,
    config: Config,
}

impl Route {
    /// The proxy takes over the URL's TLS.
    pub(super) fn to(url: &str) -> Result<Self, Failure> {
        let opts = holdup_core::Config::from_url(url)?.opts();
        let mut url = Url::parse(url).map_err(Failure::usage)?;
        let mut backend_ca = None;
        for (name, value) in url.query_pairs() {
            match &*name {
                "ssl-mode" => {}
                "ssl-ca" => backend_ca = Some(value.as_ref().into()),
                _ => return Err(Failure::usage(format!("the demo's proxy cannot use the URL parameter `{name}`"))),
            }
        }

        let backend = format!("{}:{}", url.host_str().unwrap_or_default(), opts.tcp_port());
        let [name, password] = [opts.user(), opts.pass()].map(|text| text.unwrap_or_default().to_owned());
        let config = Config {
            listen: ANY_PORT,
            http: ANY_PORT,
            backend: backend.parse().map_err(Failure::usage)?,
            backend_tls: if opts.ssl_opts().is_some() { BackendTls::Always } else { BackendTls::LikeClient },
            backend_ca,
            backend_verify: opts.ssl_opts().map(verification),
            pool: PoolConfig {
                mode: Mode::Transaction,
                size: POOL_SIZE,
                wait_timeout: WAIT_TIMEOUT,
                ..PoolConfig::default()
            },
            monitor: Some(Monitor { user: name.clone(), password: Password::Given(password.clone()) }),
            users: vec![User { name, password: Password::Given(password) }],
            ..Config::default()
        };
        let proxy = Proxy::start(config.clone()).map_err(Failure::failed)?;

        url.set_query(None);
        url.set_ip_host(proxy.address().ip())
            .and_then(|()| url.set_port(Some(proxy.address().port())))
            .map_err(|()| Failure::usage("the database URL names no host"))?;
        Ok(Self { proxy, url: url.into(), config })
    }

    pub(super) fn set_budgets(&self, budgets: Vec<Budget>) -> Result<(), Failure> {
        self.proxy.reload(Config { budgets, ..self.config.clone() }).map_err(Failure::failed)
    }
}

fn verification(tls: &mysql_async::SslOpts) -> BackendVerify {
    if tls.skip_domain_validation() { BackendVerify::Ca } else { BackendVerify::Identity }
}
