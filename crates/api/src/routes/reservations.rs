use std::time::Duration;

use axum::Json;
use holdup_core::{
    Cart, ClaimOutcome, ExtendOutcome, Item, ListCursor, Location, Quantities, Reference, ReleaseOutcome,
    ReservationFilter, ReservationId, ReservationPage, ReserveOutcome, State, Timestamp, Ttl,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::extract::{Addressed, Body, Nothing, Parameters, ReservationPath, ShopPath, page};
use crate::problem::Problem;
use crate::service::Admitted;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CartLine {
    #[schema(value_type = String, example = "hat")]
    item: Item,
    #[schema(minimum = 1, maximum = 1_000_000_000)]
    quantity: u32,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Reserve {
    /// Up to 1,000 different items. Lines of one item add up.
    lines: Vec<CartLine>,
    /// How long to hold the stock: 300 by default, and at most 366 days.
    ttl_seconds: Option<f64>,
    /// The locations that may ship, best first. By default all that sell may, by their priority.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    from: Vec<Location>,
    /// Take each line from a single location.
    #[serde(default)]
    no_split: bool,
    /// Take the whole cart from a single location.
    #[serde(default)]
    one_location: bool,
    /// What the reservation belongs to, such as a customer: 1 to 255 bytes. Lists and the history show it.
    #[schema(value_type = Option<String>)]
    reference: Option<Reference>,
    /// Swap another cart that this id holds, instead of answering `conflict`.
    #[serde(default)]
    replace: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Claim {
    /// Take only this much, and free the rest. By default the whole cart is taken.
    lines: Option<Vec<CartLine>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Extend {
    /// How long from now to hold the stock. A hold is never shortened.
    ttl_seconds: f64,
}

#[derive(Serialize, ToSchema)]
struct Line {
    #[schema(value_type = String)]
    item: Item,
    #[schema(value_type = String)]
    location: Location,
    quantity: u32,
}

/// A write that was made, by this request or by an earlier one like it.
#[derive(Serialize, ToSchema)]
pub(super) struct Done {
    /// `reserved`, `claimed`, `released` or `extended`.
    outcome: &'static str,
    /// What a reserve holds, or what a claim has deducted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<Line>,
    /// When a reserved or extended hold lapses.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Reservation {
    /// `ok`.
    outcome: &'static str,
    #[serde(flatten)]
    #[schema(inline)]
    reservation: Listed,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ListedReservation)]
struct Listed {
    #[schema(value_type = String)]
    id: ReservationId,
    /// `held`, `claimed`, `released` or `expired`.
    #[schema(value_type = String)]
    state: State,
    #[schema(value_type = String, format = DateTime)]
    expires_at: Timestamp,
    /// What it holds, or held.
    lines: Vec<Line>,
    /// What was deducted.
    claimed: Vec<Line>,
    /// The reference that it was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    reference: Option<Reference>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListQuery {
    /// Only reservations that have this item.
    #[param(value_type = Option<String>)]
    item: Option<Item>,
    /// `held` (the default), `claimed`, `released` or `expired`.
    state: Option<String>,
    /// The previous page's `next`.
    after: Option<String>,
    /// The most reservations in a page: 1,000 by default, and at most 10,000.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Reservations {
    /// `ok`.
    outcome: &'static str,
    /// There may be fewer than `limit`, or none, although more follow.
    reservations: Vec<Listed>,
    /// Where the next page starts. Null ends the list.
    #[schema(value_type = Option<String>)]
    next: Option<ListCursor>,
}

/// Hold all of a cart, or nothing
///
/// Refused with `sold_out`, `conflict` or `already_claimed`.
#[utoipa::path(put, path = "/v1/shops/{shop}/reservations/{id}", tag = "reservations", params(ReservationPath),
    request_body = Reserve, responses((status = 200, description = "reserved", body = Done)))]
pub(super) async fn reserve(Addressed(at, id): Addressed, Body(body): Body<Reserve>) -> Result<Json<Done>, Problem> {
    let cart = Cart::new(pairs(body.lines))?.ship_from(body.from)?.with_reference(body.reference);
    let cart = if body.one_location { cart.one_location() } else { cart };
    let cart = if body.no_split { cart.no_split() } else { cart };
    let ttl = body.ttl_seconds.map(ttl).transpose()?.unwrap_or_default();
    let outcome =
        if body.replace { at.shop.replace(&id, &cart, ttl).await } else { at.shop.reserve(&id, &cart, ttl).await }?;
    match (outcome.word(), outcome) {
        (word, ReserveOutcome::Reserved { lines, expires_at }) => Ok(done(word, lines, Some(expires_at))),
        (_, ReserveOutcome::SoldOut { short }) => Err(Problem::sold_out(short)),
        (word, _) => Err(Problem::refusal(word)),
    }
}

/// Deduct a paid reservation from the stock
///
/// Refused with `sold_out`, `conflict`, `already_released` or `not_found`.
#[utoipa::path(post, path = "/v1/shops/{shop}/reservations/{id}/claim", tag = "reservations", params(ReservationPath),
    request_body = Option<Claim>, responses((status = 200, description = "claimed", body = Done)))]
pub(super) async fn claim(Addressed(at, id): Addressed, Body(body): Body<Claim>) -> Result<Json<Done>, Problem> {
    let outcome = match body.lines {
        Some(lines) => at.shop.claim_part(&id, &Quantities::new(pairs(lines))?).await?,
        None => at.shop.claim(&id).await?,
    };
    match (outcome.word(), outcome) {
        (word, ClaimOutcome::Claimed { lines }) => Ok(done(word, lines, None)),
        (_, ClaimOutcome::SoldOut { short }) => Err(Problem::sold_out(short)),
        (word, _) => Err(Problem::refusal(word)),
    }
}

/// Give a reservation's stock back
///
/// Refused with `already_claimed` or `not_found`.
#[utoipa::path(post, path = "/v1/shops/{shop}/reservations/{id}/release", tag = "reservations", params(ReservationPath),
    responses((status = 200, description = "released", body = Done)))]
pub(super) async fn release(Addressed(at, id): Addressed, _: Body<Nothing>) -> Result<Json<Done>, Problem> {
    match at.shop.release(&id).await? {
        outcome @ ReleaseOutcome::Released => Ok(done(outcome.word(), Vec::new(), None)),
        refusal => Err(Problem::refusal(refusal.word())),
    }
}

/// Give a live reservation more time
///
/// Refused with `expired`, `already_claimed`, `already_released` or `not_found`.
#[utoipa::path(post, path = "/v1/shops/{shop}/reservations/{id}/extend", tag = "reservations", params(ReservationPath),
    request_body = Extend, responses((status = 200, description = "extended", body = Done)))]
pub(super) async fn extend(Addressed(at, id): Addressed, Body(body): Body<Extend>) -> Result<Json<Done>, Problem> {
    match at.shop.extend(&id, ttl(body.ttl_seconds)?).await? {
        outcome @ ExtendOutcome::Extended { expires_at } => Ok(done(outcome.word(), Vec::new(), Some(expires_at))),
        refusal => Err(Problem::refusal(refusal.word())),
    }
}

/// Look up a reservation
///
/// Refused with `not_found`.
#[utoipa::path(get, path = "/v1/shops/{shop}/reservations/{id}", tag = "reservations", params(ReservationPath),
    responses((status = 200, description = "ok", body = Reservation)))]
pub(super) async fn show_reservation(Addressed(at, id): Addressed) -> Result<Json<Reservation>, Problem> {
    let found = at.shop.reservation(&id).await?.ok_or_else(|| Problem::refusal("not_found"))?;
    Ok(Json(Reservation { outcome: "ok", reservation: listed(found) }))
}

/// List reservations: by default the live holds, earliest deadline first
#[utoipa::path(get, path = "/v1/shops/{shop}/reservations", tag = "reservations", params(ShopPath, ListQuery),
    responses((status = 200, description = "ok", body = Reservations)))]
pub(super) async fn list_reservations(
    at: Admitted,
    Parameters(query): Parameters<ListQuery>,
) -> Result<Json<Reservations>, Problem> {
    let filter =
        ReservationFilter { state: query.state.as_deref().map_or(Ok(State::Held), str::parse)?, item: query.item };
    let after = query.after.as_deref().map(str::parse).transpose()?;
    let ReservationPage { reservations, next } =
        at.shop.reservations(&filter, after.as_ref(), page(query.limit)?).await?;
    Ok(Json(Reservations { outcome: "ok", reservations: reservations.into_iter().map(listed).collect(), next }))
}

fn listed(
    holdup_core::Reservation { id, state, expires_at, lines, claimed, reference }: holdup_core::Reservation,
) -> Listed {
    Listed { id, state, expires_at, lines: placed(lines), claimed: placed(claimed), reference }
}

fn pairs(lines: Vec<CartLine>) -> impl Iterator<Item = (Item, u32)> {
    lines.into_iter().map(|line| (line.item, line.quantity))
}

fn ttl(seconds: f64) -> Result<Ttl, Problem> {
    Ok(Ttl::new(Duration::try_from_secs_f64(seconds).unwrap_or_default())?)
}

fn placed(lines: Vec<holdup_core::Line>) -> Vec<Line> {
    lines.into_iter().map(|holdup_core::Line { item, location, quantity }| Line { item, location, quantity }).collect()
}

fn done(outcome: &'static str, lines: Vec<holdup_core::Line>, expires_at: Option<Timestamp>) -> Json<Done> {
    Json(Done { outcome, lines: placed(lines), expires_at })
}
