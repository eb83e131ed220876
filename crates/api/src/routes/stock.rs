use axum::Json;
use holdup_core::{
    Amount, Basis, Cause, ChangeId, HistoryEntry, Import, ImportOptions, ImportOutcome, Item, Location,
    SimilarLocations, StockChange, StockCount, StockLevel, StockOutcome, Timestamp, limits,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::extract::{Body, Parameters, ShopPath};
use crate::problem::{Facts, Problem, StaleCount};
use crate::service::Admitted;

const DEFAULT_PAGE: usize = 1_000;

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
    available: u64,
}

/// List what is on hand, held and available
#[utoipa::path(get, path = "/v1/shops/{shop}/stock", tag = "stock", params(ShopPath, StockQuery),
    responses((status = 200, description = "ok", body = Stock)))]
pub(super) async fn list_stock(
    at: Admitted,
    Parameters(query): Parameters<StockQuery>,
) -> Result<Json<Stock>, Problem> {
    let levels = match (&query.item, &query.after_item, &query.after_location) {
        (Some(item), None, None) if query.limit.is_none() => at.shop.stock(item).await?,
        (None, None, None) => at.shop.stock_page(None, page(query.limit)?).await?,
        (None, Some(item), Some(location)) => at.shop.stock_page(Some((item, location)), page(query.limit)?).await?,
        _ => return Err(Problem::invalid("`item` goes alone, and `after_item` goes with `after_location`")),
    };
    let level = |StockLevel { item, location, on_hand, held, available, .. }| Level {
        item,
        location,
        on_hand,
        held,
        available,
    };
    Ok(Json(Stock { outcome: "ok", stock: levels.into_iter().map(level).collect() }))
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
    /// Accept a new location that differs from another only in case, spacing or punctuation. Otherwise it is `invalid`.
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
    let Change { id, item, location, set, add, expect, similar_locations } = body;
    let amount = set
        .map(Amount::Set)
        .xor(add.map(Amount::Add))
        .ok_or_else(|| Problem::invalid("give one of `set` and `add`"))?;
    let change = StockChange { id, item, location, amount, expect };
    match at.shop.change_stock_with(&change, SimilarLocations::allowed_if(similar_locations)).await? {
        StockOutcome::Changed { on_hand } => Ok(Json(Changed { outcome: "ok", on_hand })),
        StockOutcome::Stale { on_hand } => {
            Err(Problem::refusal("stale").with(Facts { on_hand: Some(on_hand), ..Facts::default() }))
        }
        refusal @ StockOutcome::Conflict => Err(Problem::refusal(refusal.word())),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Counts {
    /// Your name for the import. It is applied once, however often it is sent.
    #[schema(value_type = String)]
    id: ChangeId,
    counts: Vec<Count>,
    /// List what would change, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Apply the other rows when some are stale, and list those.
    #[serde(default)]
    skip_stale: bool,
    /// Accept a new location that differs from another only in case, spacing or punctuation. Otherwise it is `invalid`.
    #[serde(default)]
    similar_locations: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Count {
    #[schema(value_type = String)]
    item: Item,
    /// Without it the stock is in `default`, and the request is `invalid` if the item is kept only in other locations.
    #[serde(default)]
    #[schema(value_type = String)]
    location: Location,
    /// The new count, held units included.
    on_hand: i64,
    /// Refuse the import unless this many are on hand, or the item is new to the location.
    expect: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Imported {
    /// `ok`.
    outcome: &'static str,
    created: u64,
    changed: u64,
    unchanged: u64,
    /// With `skip_stale`: the rows that expected another count, and were not applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<StaleCount>>)]
    skipped: Option<Vec<holdup_core::StaleCount>>,
    /// With `dry_run`: the rows that would create or change a count.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<CountChange>>,
    /// With `dry_run`: the locations that the shop does not have yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    new_locations: Option<Vec<Location>>,
}

#[derive(Serialize, ToSchema)]
struct CountChange {
    /// The row's place in `counts`, from 0.
    index: usize,
    #[schema(value_type = String)]
    item: Item,
    #[schema(value_type = String)]
    location: Location,
    /// On-hand stock now, or null if the item is new to the location.
    from: Option<i64>,
    /// On-hand stock afterwards.
    to: i64,
}

/// Set many counts: all of them or none
///
/// Give each count the `expect` that was read before counting, or it erases the sales made since.
/// Refused with `stale` or `conflict`.
#[utoipa::path(post, path = "/v1/shops/{shop}/stock/imports", tag = "stock", params(ShopPath), request_body = Counts,
    responses((status = 200, description = "ok", body = Imported)))]
pub(super) async fn import_stock(at: Admitted, Body(body): Body<Counts>) -> Result<Json<Imported>, Problem> {
    let count = |Count { item, location, on_hand, expect }| StockCount {
        item,
        location,
        on_hand,
        basis: Basis::OnHand,
        expect,
    };
    let Counts { id, counts, dry_run, skip_stale, similar_locations } = body;
    let import = Import::new(id, counts.into_iter().map(count).collect())?;
    let options =
        ImportOptions { dry_run, skip_stale, similar_locations: SimilarLocations::allowed_if(similar_locations) };
    let report = at.shop.import_with(&import, options, &mut |_| {}).await?;
    let change =
        |holdup_core::CountChange { index, item, location, from, to }| CountChange { index, item, location, from, to };
    match report.outcome {
        ImportOutcome::Imported { created, changed, unchanged } => Ok(Json(Imported {
            outcome: "ok",
            created,
            changed,
            unchanged,
            skipped: skip_stale.then_some(report.skipped),
            changes: dry_run.then(|| report.changes.into_iter().map(change).collect()),
            new_locations: dry_run.then_some(report.new_locations),
        })),
        ImportOutcome::Stale { stale } => Err(Problem::stale_counts(stale)),
        refusal @ ImportOutcome::Conflict => Err(Problem::refusal(refusal.word())),
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct HistoryQuery {
    #[param(value_type = String)]
    item: Item,
    /// Only this location. By default all of them, merged by time.
    #[param(value_type = Option<String>)]
    location: Option<Location>,
    /// Only changes with a lower number. It needs `location` if the item has several.
    before: Option<u64>,
    /// Rows in a page: 1,000 by default, and at most 10,000.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct History {
    /// `ok`.
    outcome: &'static str,
    movements: Vec<Movement>,
}

#[derive(Serialize, ToSchema)]
struct Movement {
    #[schema(value_type = String)]
    location: Location,
    /// Its place in that location's history, from 1.
    number: u64,
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    /// `set`, `add`, `import`, `claim` or `repair`.
    #[schema(value_type = String)]
    cause: Cause,
    /// The reservation id of a claim, or else the change id.
    reference: String,
    delta: i64,
    on_hand: i64,
}

/// List the changes to an item's stock, newest first
#[utoipa::path(get, path = "/v1/shops/{shop}/stock/movements", tag = "stock", params(ShopPath, HistoryQuery),
    responses((status = 200, description = "ok", body = History)))]
pub(super) async fn list_movements(
    at: Admitted,
    Parameters(query): Parameters<HistoryQuery>,
) -> Result<Json<History>, Problem> {
    let found = at.shop.history(&query.item, query.location.as_ref(), query.before, page(query.limit)?).await?;
    let movement = |HistoryEntry { location, movement }| {
        let holdup_core::Movement { number, at, cause, reference, delta, on_hand } = movement;
        Movement { location, number, at, cause, reference, delta, on_hand }
    };
    Ok(Json(History { outcome: "ok", movements: found.into_iter().map(movement).collect() }))
}

fn page(limit: Option<usize>) -> Result<usize, Problem> {
    let limit = Some(limit.unwrap_or(DEFAULT_PAGE)).filter(|limit| (1..=limits::PAGE_ROWS).contains(limit));
    limit.ok_or_else(|| Problem::invalid(format_args!("`limit` is from 1 to {}", limits::PAGE_ROWS)))
}
