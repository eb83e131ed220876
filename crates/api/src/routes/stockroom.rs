use axum::Json;
use holdup_core::{ChangeId, FloorChange, Item, Location, Reason, RemoveOutcome, TransferOutcome};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::stock::{Changed, changed, options};
use crate::extract::{Body, ShopPath};
use crate::problem::{Facts, Problem};
use crate::service::Admitted;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Transfer {
    /// Your name for the transfer. It is applied once, however often it is sent.
    #[schema(value_type = String)]
    id: ChangeId,
    #[schema(value_type = String)]
    item: Item,
    #[schema(minimum = 1, maximum = 1_000_000_000)]
    quantity: u32,
    #[schema(value_type = String)]
    from: Location,
    /// The item may be new there.
    #[schema(value_type = String)]
    to: Location,
    /// Why, for the history: 1 to 255 bytes.
    #[schema(value_type = Option<String>)]
    reason: Option<Reason>,
    /// Accept a new location that looks like a misspelling or a new name of another. Otherwise it is `invalid`.
    #[serde(default)]
    similar_locations: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Transferred {
    /// `ok`.
    outcome: &'static str,
    /// On-hand stock in `from`, just afterwards.
    from_on_hand: i64,
    /// The same in `to`.
    to_on_hand: i64,
}

/// Move units that are on hand and not held to another location
///
/// Refused with `insufficient` or `conflict`.
#[utoipa::path(post, path = "/v1/shops/{shop}/stock/transfers", tag = "stock", params(ShopPath), request_body = Transfer,
    responses((status = 200, description = "ok", body = Transferred)))]
pub(super) async fn transfer_stock(at: Admitted, Body(body): Body<Transfer>) -> Result<Json<Transferred>, Problem> {
    let Transfer { id, item, quantity, from, to, reason, similar_locations } = body;
    let transfer = holdup_core::Transfer { id, item, quantity, from, to };
    let outcome = at.shop.transfer(&transfer, &options(reason, similar_locations)).await?;
    match outcome {
        TransferOutcome::Transferred { from_on_hand, to_on_hand } => {
            Ok(Json(Transferred { outcome: outcome.word(), from_on_hand, to_on_hand }))
        }
        TransferOutcome::Insufficient { free } => {
            Err(Problem::refusal(outcome.word()).with(Facts { free: Some(free), ..Facts::default() }))
        }
        TransferOutcome::Conflict => Err(Problem::refusal(outcome.word())),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Floor {
    /// Your name for the change. It is applied once, however often it is sent.
    #[schema(value_type = String)]
    id: ChangeId,
    #[schema(value_type = String)]
    item: Item,
    /// Without it the stock is in `default`, and the request is `invalid` if the item is kept only in other locations.
    #[serde(default)]
    #[schema(value_type = String)]
    location: Location,
    /// The on-hand stock that sales go down to: above 0 it is safety stock, and below 0 a cap on pre-orders.
    floor: i64,
    /// Why, for the history: 1 to 255 bytes.
    #[schema(value_type = Option<String>)]
    reason: Option<Reason>,
    /// Accept a new location that looks like a misspelling or a new name of another. Otherwise it is `invalid`.
    #[serde(default)]
    similar_locations: bool,
}

/// Keep safety stock, or take pre-orders
///
/// Raising a floor stops new reserves, and breaks no hold. Refused with `conflict`.
#[utoipa::path(post, path = "/v1/shops/{shop}/stock/floors", tag = "stock", params(ShopPath), request_body = Floor,
    responses((status = 200, description = "ok", body = Changed)))]
pub(super) async fn set_floor(at: Admitted, Body(body): Body<Floor>) -> Result<Json<Changed>, Problem> {
    let Floor { id, item, location, floor, reason, similar_locations } = body;
    changed(at.shop.set_floor(&FloorChange { id, item, location, floor }, &options(reason, similar_locations)).await?)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Removal {
    /// Your name for the removal. It is applied once, however often it is sent.
    #[schema(value_type = String)]
    id: ChangeId,
    #[schema(value_type = String)]
    item: Item,
    /// By default all of the item's locations.
    #[schema(value_type = Option<String>)]
    location: Option<Location>,
    /// Why, for the history: 1 to 255 bytes.
    #[schema(value_type = Option<String>)]
    reason: Option<Reason>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Removed {
    /// `ok`.
    outcome: &'static str,
    /// How many locations had the item. It is 0 for an item that the shop does not have.
    locations: u64,
}

/// Take an item off sale and out of listings
///
/// Its stock is written off, and its history stays. Refused with `held`, `owed` or `conflict`.
#[utoipa::path(post, path = "/v1/shops/{shop}/stock/removals", tag = "stock", params(ShopPath), request_body = Removal,
    responses((status = 200, description = "ok", body = Removed)))]
pub(super) async fn remove_stock(at: Admitted, Body(body): Body<Removal>) -> Result<Json<Removed>, Problem> {
    let Removal { id, item, location, reason } = body;
    let outcome = at.shop.remove_stock(&holdup_core::Removal { id, item, location }, &options(reason, false)).await?;
    match outcome {
        RemoveOutcome::Removed { locations } => Ok(Json(Removed { outcome: outcome.word(), locations })),
        RemoveOutcome::Held { held } => {
            Err(Problem::refusal(outcome.word()).with(Facts { held: Some(held), ..Facts::default() }))
        }
        RemoveOutcome::Owed { owed } => {
            Err(Problem::refusal(outcome.word()).with(Facts { owed: Some(owed), ..Facts::default() }))
        }
        RemoveOutcome::Conflict => Err(Problem::refusal(outcome.word())),
    }
}
