use axum::Json;
use holdup_core::{
    Amount, ChangeId, ChangeOptions, Item, Location, Reason, SimilarLocations, StockChange, StockLevel, StockOutcome,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::extract::{Body, Parameters, ShopPath, page};
use crate::problem::{Facts, Problem};
use crate::service::Admitted;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct StockQuery {
    /// Only this item, in all its locations.
    #[param(value_type = Option<String>)]
    item: Option<Item>,
    /// The item of the previous page's last row. The listing ends with an empty page.
    #[param(value_type = Option<String>)]
    after_item: Option<Item>,
    /// That row's location.
    #[param(value_type = Option<String>)]
    after_location: Option<Location>,
    /// Rows in a page: 1,000 by default, and at most 10,000.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Stock {
    /// `ok`.
    outcome: &'static str,
    stock: Vec<Level>,
}

#[derive(Serialize, ToSchema)]
struct Level {
    #[schema(value_type = String)]
    item: Item,
    #[schema(value_type = String)]
    location: Location,
    on_hand: i64,
    held: u64,
    /// On hand less the held units and the floor, and never below 0. It is 0 where the location does not sell.
    available: u64,
    /// The on-hand stock that sales go down to.
    floor: i64,
    /// Whether the location sells.
    sells: bool,
}

/// List what is on hand, held and available
#[utoipa::path(get, path = "/v1/shops/{shop}/stock", tag = "stock", params(ShopPath, StockQuery),
    responses((status = 200, description = "ok", body = Stock)))]
pub(super) async fn list_stock(
    at: Admitted,
    Parameters(query): Parameters<StockQuery>,
) -> Result<Json<Stock>, Problem> {
    let levels = match (&query.item, &query.after_item, &query.after_location) {
        (Some(item), None, None) if query.limit.is_none() => at.shop.stock_of(std::slice::from_ref(item)).await?,
        (None, None, None) => at.shop.stock_page(None, page(query.limit)?).await?,
        (None, Some(item), Some(location)) => at.shop.stock_page(Some((item, location)), page(query.limit)?).await?,
        _ => return Err(Problem::invalid("`item` goes alone, and `after_item` goes with `after_location`")),
    };
    Ok(listed(levels))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Lookup {
    /// Up to 1,000 items. One that the shop does not have gets no row.
    #[schema(value_type = Vec<String>, max_items = 1_000)]
    items: Vec<Item>,
}

/// Read the stock of many items at one moment, by item and location
///
/// It changes nothing. It is a POST because that many names do not fit in an address.
#[utoipa::path(post, path = "/v1/shops/{shop}/stock/lookups", tag = "stock", params(ShopPath), request_body = Lookup,
    responses((status = 200, description = "ok", body = Stock)))]
pub(super) async fn look_up_stock(at: Admitted, Body(body): Body<Lookup>) -> Result<Json<Stock>, Problem> {
    Ok(listed(at.shop.stock_of(&body.items).await?))
}

fn listed(levels: Vec<StockLevel>) -> Json<Stock> {
    let level = |StockLevel { item, location, on_hand, held, available, floor, sells, .. }| Level {
        item,
        location,
        on_hand,
        held,
        available,
        floor,
        sells,
    };
    Json(Stock { outcome: "ok", stock: levels.into_iter().map(level).collect() })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Change {
    /// Your name for the change. It is applied once, however often it is sent.
    #[schema(value_type = String)]
    id: ChangeId,
    #[schema(value_type = String)]
    item: Item,
    /// Without it the stock is in `default`, and the request is `invalid` if the item is kept only in other locations.
    #[serde(default)]
    #[schema(value_type = String)]
    location: Location,
    /// The new count, held units included. Give this or `add`.
    set: Option<i64>,
    /// Units to add, or to take away if negative.
    add: Option<i64>,
    /// Refuse unless this many are on hand.
    expect: Option<i64>,
    /// Why, for the history: 1 to 255 bytes.
    #[schema(value_type = Option<String>)]
    reason: Option<Reason>,
    /// Accept a new location that looks like a misspelling or a new name of another. Otherwise it is `invalid`.
    #[serde(default)]
    similar_locations: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Changed {
    /// `ok`.
    outcome: &'static str,
    /// Just after the change.
    on_hand: i64,
}

/// Set or adjust on-hand stock
///
/// Refused with `stale` or `conflict`.
#[utoipa::path(post, path = "/v1/shops/{shop}/stock/changes", tag = "stock", params(ShopPath), request_body = Change,
    responses((status = 200, description = "ok", body = Changed)))]
pub(super) async fn change_stock(at: Admitted, Body(body): Body<Change>) -> Result<Json<Changed>, Problem> {
    let Change { id, item, location, set, add, expect, reason, similar_locations } = body;
    let amount = set
        .map(Amount::Set)
        .xor(add.map(Amount::Add))
        .ok_or_else(|| Problem::invalid("give one of `set` and `add`"))?;
    let change = StockChange { id, item, location, amount, expect };
    changed(at.shop.change_stock_with(&change, &options(reason, similar_locations)).await?)
}

pub(super) fn options(reason: Option<Reason>, similar_locations: bool) -> ChangeOptions {
    ChangeOptions { reason, similar_locations: SimilarLocations::allowed_if(similar_locations) }
}

pub(super) fn changed(outcome: StockOutcome) -> Result<Json<Changed>, Problem> {
    match outcome {
        StockOutcome::Changed { on_hand } => Ok(Json(Changed { outcome: "ok", on_hand })),
        StockOutcome::Stale { on_hand } => {
            Err(Problem::refusal("stale").with(Facts { on_hand: Some(on_hand), ..Facts::default() }))
        }
        refusal @ StockOutcome::Conflict => Err(Problem::refusal(refusal.word())),
    }
}
