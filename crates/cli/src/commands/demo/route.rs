//! Puts a proxy in front of the server that a URL names.

use std::net::{Ipv4Addr, SocketAddr};

use holdup_proxy::{BackendTls, BackendVerify, Proxy};
use url::Url;

use crate::failure::Failure;

/// Returns the proxy, and the URL that leads through it. The proxy takes over the URL's TLS.
pub(super) fn through_proxy(url: &str) -> Result<(Proxy, String), Failure> {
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

    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let backend = format!("{}:{}", url.host_str().unwrap_or_default(), opts.tcp_port());
    let proxy = Proxy::start(holdup_proxy::Config {
        listen: any_port,
        http: any_port,
        backend: backend.parse().map_err(Failure::usage)?,
        backend_tls: if opts.ssl_opts().is_some() { BackendTls::Always } else { BackendTls::LikeClient },
        backend_ca,
        backend_verify: opts.ssl_opts().map(verification),
        ..holdup_proxy::Config::default()
    })
    .map_err(Failure::failed)?;

    url.set_query(None);
    url.set_ip_host(proxy.address().ip())
        .and_then(|()| url.set_port(Some(proxy.address().port())))
        .map_err(|()| Failure::usage("the database URL names no host"))?;
    Ok((proxy, url.into()))
}

fn verification(tls: &mysql_async::SslOpts) -> BackendVerify {
    if tls.skip_domain_validation() { BackendVerify::Ca } else { BackendVerify::Identity }
}
