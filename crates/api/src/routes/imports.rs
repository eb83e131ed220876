use axum::Json;
use holdup_core::{
    Basis, ChangeId, Import, ImportOptions, ImportOutcome, ImportedFloor, Item, Location, Reason, SimilarLocations,
    StockCount,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::extract::{Body, ShopPath};
use crate::problem::{Problem, StaleCount};
use crate::service::Admitted;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Counts {
    /// Your name for the import. It is applied once, however often it is sent.
    #[schema(value_type = String)]
    id: ChangeId,
    counts: Vec<Count>,
    /// Why, for the history: 1 to 255 bytes.
    #[schema(value_type = Option<String>)]
    reason: Option<Reason>,
    /// List what would change, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Apply the other rows when some are stale, and list those.
    #[serde(default)]
    skip_stale: bool,
    /// Accept a new location that looks like a misspelling or a new name of another. Otherwise it is `invalid`.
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
    /// The new floor. By default it stays as it is.
    floor: Option<i64>,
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
    /// The new floor, if the row changes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    floor: Option<i64>,
}

/// Set many counts: all of them or none
///
/// Give each count the `expect` that was read before counting, or it erases the sales made since.
/// Refused with `stale` or `conflict`.
#[utoipa::path(post, path = "/v1/shops/{shop}/stock/imports", tag = "stock", params(ShopPath), request_body = Counts,
    responses((status = 200, description = "ok", body = Imported)))]
pub(super) async fn import_stock(at: Admitted, Body(body): Body<Counts>) -> Result<Json<Imported>, Problem> {
    let count = |Count { item, location, on_hand, expect, .. }| StockCount {
        item,
        location,
        on_hand,
        basis: Basis::OnHand,
        expect,
    };
    let Counts { id, counts, reason, dry_run, skip_stale, similar_locations } = body;
    let floors = counts.iter().enumerate().filter_map(|(index, count)| Some((index, ImportedFloor::Set(count.floor?))));
    let floors: Vec<_> = floors.collect();
    let import = Import::new(id, counts.into_iter().map(count).collect())?.with_floors(floors)?.with_reason(reason);
    let options =
        ImportOptions { dry_run, skip_stale, similar_locations: SimilarLocations::allowed_if(similar_locations) };
    let report = at.shop.import_with(&import, options, &mut |_| {}).await?;
    let change = |holdup_core::CountChange { index, item, location, from, to, floor }| CountChange {
        index,
        item,
        location,
        from,
        to,
        floor,
    };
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
