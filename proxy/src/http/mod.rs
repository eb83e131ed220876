//! The HTTP address: the page, metrics, figures and health checks. Only a fence changes anything.

mod connections;
mod metrics;
mod view;

use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flate2::Compression;
use flate2::bufread::GzEncoder;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use self::metrics::Exporter;
use crate::Config;
use crate::server::Shared;

pub(crate) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let exporter = Arc::new(Mutex::new(Exporter::default()));
    let metrics = async move |State(shared): State<Arc<Shared>>, headers: HeaderMap| {
        let text = exporter.lock().render(shared.totals(), shared.settings().config.max_histogram_tags);
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], compressed(text, &headers))
    };
    let router = view::routes()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .layer(middleware::from_fn_with_state(Arc::clone(&shared), refuse_foreign_host));
    connections::accept(listener, router.with_state(shared)).await;
}

/// Prometheus accepts gzip, and its format repeats each name and tag on every line.
fn compressed(text: String, request: &HeaderMap) -> Response {
    let accepted = request.get(header::ACCEPT_ENCODING).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let mut packed = Vec::new();
    if accepted.split(',').any(|encoding| encoding.trim() == "gzip")
        && GzEncoder::new(text.as_bytes(), Compression::fast()).read_to_end(&mut packed).is_ok()
    {
        return ([(header::CONTENT_ENCODING, "gzip")], packed).into_response();
    }
    text.into_response()
}

async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    match shared.readiness().await {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn refuse_foreign_host(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST);
    if host.is_none_or(|host| answers_to(&shared.settings().config, host.as_bytes())) {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, "holdup answers only to localhost, its addresses and `http_hosts`\n").into_response()
}

/// A web page can point its own name at loopback and read what is served there, but it cannot hide that name.
fn answers_to(config: &Config, host: &[u8]) -> bool {
    let (is_remote, names) = (!config.http.ip().is_loopback(), &config.http_hosts);
    let is_local = |authority: Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        names.iter().map(String::as_str).chain(["localhost"]).any(|name| host.eq_ignore_ascii_case(name))
            || host.parse::<IpAddr>().is_ok_and(|address| is_remote || address.is_loopback())
    };
    (is_remote && names.is_empty()) || Authority::try_from(host).is_ok_and(is_local)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_any_name_will_do_until_some_are_listed() {
        let mut config = Config { http: ([0, 0, 0, 0], 9033).into(), ..Config::default() };
        let hosts = ["proxy:9033", "192.0.2.7:9033", "page.example"];
        assert_eq!(hosts.map(|host| answers_to(&config, host.as_bytes())), [true; 3]);
        config.http_hosts.push("proxy".into());
        assert_eq!(hosts.map(|host| answers_to(&config, host.as_bytes())), [true, true, false]);
    }
}
