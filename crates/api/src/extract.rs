//! Reads the parts of a request, and turns whatever is wrong with them into a [`Problem`].

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use holdup_core::{ReservationId, ShopId};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use utoipa::IntoParams;

use crate::problem::Problem;
use crate::service::{Admitted, Service};

/// Twice the largest cart that the core accepts.
pub(crate) const BODY_BYTES: usize = 1024 * 1024;
const BODY_TIME: Duration = Duration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ShopPath {
    /// The shop.
    shop: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ReservationPath {
    /// The shop.
    shop: u64,
    /// Your name for the reservation, such as a checkout's id: 1 to 255 bytes, percent-encoded.
    #[param(value_type = String)]
    id: ReservationId,
}

impl FromRequestParts<Arc<Service>> for Admitted {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self, Problem> {
        let ShopPath { shop } = path(parts).await?;
        service.admit(ShopId(shop))
    }
}

pub(crate) struct Addressed(pub(crate) Admitted, pub(crate) ReservationId);

impl FromRequestParts<Arc<Service>> for Addressed {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self, Problem> {
        let ReservationPath { shop, id } = path(parts).await?;
        if parts.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(Problem::invalid("a reservation takes no query; use the body, and write `?` in an id as %3F"));
        }
        Ok(Self(service.admit(ShopId(shop))?, id))
    }
}

async fn path<T: DeserializeOwned + Send>(parts: &mut Parts) -> Result<T, Problem> {
    Path::from_request_parts(parts, &())
        .await
        .map(|Path(path)| path)
        .map_err(|error| Problem::invalid(error.body_text()))
}

pub(crate) struct Parameters<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(query)| Self(query))
            .map_err(|error| Problem::invalid(error.body_text()))
    }
}

/// A JSON body. An empty one stands for `{}`.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let too_large = || {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid", format_args!("a body is at most {BODY_BYTES} bytes"))
        };
        let length =
            request.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if length > Some(BODY_BYTES as u64) {
            return Err(too_large());
        }
        let is_json = request.headers().get(header::CONTENT_TYPE).is_some_and(is_json);
        let bytes = match timeout(BODY_TIME, Bytes::from_request(request, state)).await {
            Ok(Ok(bytes)) => bytes,
            Ok(Err(error)) if error.status() == StatusCode::PAYLOAD_TOO_LARGE => return Err(too_large()),
            Ok(Err(error)) => return Err(Problem::invalid(error.body_text())),
            Err(_) => {
                return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body did not arrive in time"));
            }
        };
        // A page can send a form or plain text to any address without asking. It cannot do that with JSON.
        if !is_json && !bytes.is_empty() {
            return Err(Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "invalid",
                "send Content-Type: application/json",
            ));
        }
        let text = if bytes.is_empty() { b"{}" } else { bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes) };
        Json::from_bytes(text).map(|Json(body)| Self(body)).map_err(|error| Problem::invalid(error.body_text()))
    }
}

fn is_json(content_type: &HeaderValue) -> bool {
    let media_type = content_type.to_str().unwrap_or_default().split(';').next().unwrap_or_default();
    media_type.trim().eq_ignore_ascii_case("application/json")
}
