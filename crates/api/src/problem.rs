//! Every answer that is not a success, as `application/problem+json` (RFC 9457).

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use holdup_core::{Item, Location, PodError};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error_log::Cause;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// A refusal or an error.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    /// What happened: `sold_out`, `conflict`, `already_claimed`, `already_released`, `expired`, `stale`,
    /// `insufficient`, `held`, `owed` or `not_found`; or `invalid`, `cursor_too_old`, `wrong_stage`, `unknown_shop`, `no_route`,
    /// `unauthorized`, `forbidden`, `overloaded`, `timeout`, `unavailable` or `error`.
    outcome: &'static str,
    /// The HTTP status.
    status: u16,
    /// Its name.
    title: &'static str,
    /// The cause, for people.
    detail: String,
    #[serde(flatten)]
    facts: Option<Box<Facts>>,
}

/// What a refusal has found.
#[derive(Debug, Default, Serialize, ToSchema)]
pub(crate) struct Facts {
    /// With `sold_out`: every item that is short.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) short: Vec<Shortage>,
    /// With a `stale` change: what the ledger has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) on_hand: Option<i64>,
    /// With a `stale` import: the rows that expected another count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) stale: Vec<StaleCount>,
    /// With `insufficient`: the most units that could have been moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) free: Option<u64>,
    /// With `held`: the units in live holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) held: Option<u64>,
    /// With `owed`: how far on-hand stock is below zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) owed: Option<u64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Shortage {
    #[schema(value_type = String)]
    item: Item,
    wanted: u32,
    available: u32,
    /// Present if the shop has no count of this item anywhere, as when its name is misspelt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    unknown_item: bool,
    /// Up to 20 of the locations in `from` that have no count of this item.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>, required = false)]
    unknown_locations: Vec<Location>,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct StaleCount {
    /// The row's place in `counts`, from 0.
    index: usize,
    #[schema(value_type = String)]
    item: Item,
    #[schema(value_type = String)]
    location: Location,
    expected: i64,
    on_hand: i64,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, outcome: &'static str, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { outcome, status: status.as_u16(), title, detail: detail.to_string(), facts: None }
    }

    pub(crate) fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", detail)
    }

    pub(crate) fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "error", detail)
    }

    pub(crate) fn overloaded() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", "too many requests are in flight; try again shortly")
    }

    /// One of the core's refusals, by its word.
    pub(crate) fn refusal(outcome: &'static str) -> Self {
        let detail = match outcome {
            "not_found" => return Self::new(StatusCode::NOT_FOUND, outcome, "no reservation has this id"),
            "sold_out" => "there is not enough free stock",
            "already_claimed" => "the reservation was claimed",
            "already_released" => "the reservation was released",
            "expired" => "the reservation's deadline has passed",
            "stale" => "on-hand stock is not what was expected, so nothing was changed",
            "insufficient" => "too few units are on hand and not held, so none was moved",
            "owed" => "units were sold ahead of their delivery, so none was removed",
            "held" => "buyers hold some of the stock, so none was removed",
            _ => "this id was used for another request",
        };
        Self::new(StatusCode::CONFLICT, outcome, detail)
    }

    pub(crate) fn sold_out(short: Vec<holdup_core::Shortage>) -> Self {
        let short = short.into_iter().map(
            |holdup_core::Shortage { item, wanted, available, unknown_item, unknown_locations }| Shortage {
                item,
                wanted,
                available,
                unknown_item,
                unknown_locations,
            },
        );
        Self::refusal("sold_out").with(Facts { short: short.collect(), ..Facts::default() })
    }

    pub(crate) fn stale_counts(stale: Vec<holdup_core::StaleCount>) -> Self {
        let row = |holdup_core::StaleCount { index, item, location, expected, on_hand }| StaleCount {
            index,
            item,
            location,
            expected,
            on_hand,
        };
        Self::refusal("stale").with(Facts { stale: stale.into_iter().map(row).collect(), ..Facts::default() })
    }

    pub(crate) fn with(self, facts: Facts) -> Self {
        Self { facts: Some(Box::new(facts)), ..self }
    }
}

impl From<holdup_core::Invalid> for Problem {
    fn from(invalid: holdup_core::Invalid) -> Self {
        Self::invalid(invalid)
    }
}

impl From<PodError> for Problem {
    fn from(error: PodError) -> Self {
        use holdup_core::Error::{CursorTooOld, Invalid, Overloaded, Timeout};
        use holdup_core::PodError::{Core, UnmappedShop, WrongStage};
        let (status, outcome) = match &error {
            Core(Invalid(_)) => (StatusCode::BAD_REQUEST, "invalid"),
            Core(CursorTooOld) => (StatusCode::GONE, "cursor_too_old"),
            WrongStage(_) => (StatusCode::CONFLICT, "wrong_stage"),
            UnmappedShop(_) => (StatusCode::NOT_FOUND, "unknown_shop"),
            Core(Overloaded) => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Core(Timeout) => (StatusCode::SERVICE_UNAVAILABLE, "timeout"),
            error if error.is_retryable() => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            _ => return Self::internal(error),
        };
        Self::new(status, outcome, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let cause = (status == StatusCode::INTERNAL_SERVER_ERROR).then(|| Extension(Cause(self.detail.clone())));
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], cause, Json(self)).into_response();
        match status {
            StatusCode::SERVICE_UNAVAILABLE => response.headers_mut().insert(header::RETRY_AFTER, 1.into()),
            StatusCode::UNAUTHORIZED => {
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => None,
        };
        response
    }
}
