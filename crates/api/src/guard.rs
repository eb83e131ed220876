//! Who may ask: no web page, and beyond loopback only those who have the token.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};

use crate::Token;
use crate::problem::Problem;

/// An orchestrator's probes have no token, and learn only whether each pod is up.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

pub(crate) fn check(request: &Request, token: Option<&Token>) -> Result<(), Problem> {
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
            match sent {
                Some((scheme, sent)) if scheme.eq_ignore_ascii_case("bearer") && token.matches(sent.trim()) => Ok(()),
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
