//! Who may ask: no web page, and beyond loopback only those who have the token.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, PoisonError, RwLock};

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};

use crate::problem::Problem;
use crate::{Config, StartError, Token};

/// An orchestrator's probes have no token, and learn only whether each pod is up.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// The tokens that a [`Server`](crate::Server) accepts. They can be replaced while it runs.
#[derive(Debug, Clone)]
pub struct Tokens {
    listen: SocketAddr,
    current: Arc<RwLock<Accepted>>,
}

#[derive(Debug, Default)]
struct Accepted {
    token: Option<Token>,
    metrics_token: Option<Token>,
}

impl Tokens {
    pub(crate) fn new(config: &Config) -> Result<Self, StartError> {
        let tokens = Self { listen: config.listen, current: Arc::default() };
        tokens.replace(config.token.clone(), config.metrics_token.clone())?;
        Ok(tokens)
    }

    /// Applies from the next request, on open connections too. The rules are those of [`Config`], and an error changes
    /// nothing.
    pub fn replace(&self, token: Option<Token>, metrics_token: Option<Token>) -> Result<(), StartError> {
        if token.is_none() && !self.listen.ip().is_loopback() {
            return Err(StartError::NoToken(self.listen));
        }
        if metrics_token.as_ref().is_some_and(|metrics| token.as_ref().is_none_or(|token| token.is_same_as(metrics))) {
            return Err(StartError::BadMetricsToken);
        }
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = Accepted { token, metrics_token };
        Ok(())
    }
}

pub(crate) fn check(request: &Request, tokens: &Tokens) -> Result<(), Problem> {
    let Accepted { token, metrics_token } = &*tokens.current.read().unwrap_or_else(PoisonError::into_inner);
    let headers = request.headers();
    let forbidden = |detail| Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail));
    // A browser adds these itself, and no page can remove them. `none` is an address that the user has typed.
    if headers.contains_key(header::ORIGIN) || headers.get("sec-fetch-site").is_some_and(|site| site != "none") {
        return forbidden("holdup answers servers, and no request that a web page makes");
    }
    match token {
        // A page can point its own name at loopback, but it cannot hide that name.
        None if !headers.get(header::HOST).is_none_or(is_loopback) => {
            forbidden("without a token, holdup answers only to localhost and loopback addresses")
        }
        Some(token) if !PROBES.contains(&request.uri().path()) => {
            let sent = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
            let for_metrics = metrics_token.iter().filter(|_| request.uri().path() == "/metrics");
            let is_accepted = |sent: &str| for_metrics.chain([token]).any(|token| token.matches(sent.trim()));
            match sent {
                Some((scheme, sent)) if scheme.eq_ignore_ascii_case("bearer") && is_accepted(sent) => Ok(()),
                _ => Err(Problem::new(
                    StatusCode::UNAUTHORIZED,
                    "unauthorized",
                    "send the token as Authorization: Bearer",
                )),
            }
        }
        _ => Ok(()),
    }
}

fn is_loopback(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
