//! Reads the parts of a request, and turns whatever is wrong with them into a [`Problem`].

pub(crate) mod body;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use holdup_core::{ReservationId, ShopId, limits};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

pub(crate) use self::body::Body;
use crate::problem::Problem;
use crate::service::{Admitted, Service};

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
        service.admit(ShopId(shop), &mut parts.extensions).await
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
        Ok(Self(service.admit(ShopId(shop), &mut parts.extensions).await?, id))
    }
}

async fn path<T: DeserializeOwned + Send>(parts: &mut Parts) -> Result<T, Problem> {
    Path::from_request_parts(parts, &())
        .await
        .map(|Path(path)| path)
        .map_err(|error| Problem::invalid(error.body_text()))
}

/// A body or a query that must be empty.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

pub(crate) struct Parameters<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(query)| Self(query))
            .map_err(|error| Problem::invalid(error.body_text()))
    }
}

/// Reads the `limit` of a listing.
pub(crate) fn page(limit: Option<usize>) -> Result<usize, Problem> {
    const DEFAULT_PAGE: usize = 1_000;
    let limit = Some(limit.unwrap_or(DEFAULT_PAGE)).filter(|limit| (1..=limits::PAGE_ROWS).contains(limit));
    limit.ok_or_else(|| Problem::invalid(format_args!("`limit` is from 1 to {}", limits::PAGE_ROWS)))
}
