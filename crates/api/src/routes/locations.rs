use axum::Json;
use holdup_core::{ChangeId, Location, LocationChange, LocationOutcome, LocationSettings, Shipping, SimilarLocations};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::extract::{Body, Nothing, Parameters, ShopPath};
use crate::problem::Problem;
use crate::service::Admitted;

#[derive(Serialize, ToSchema)]
pub(super) struct Locations {
    /// `ok`.
    outcome: &'static str,
    locations: Vec<Settings>,
}

#[derive(Serialize, ToSchema)]
struct Settings {
    #[schema(value_type = String)]
    location: Location,
    /// A lower one ships first. Locations without one ship last, and equals go by name.
    priority: Option<i32>,
    sells: bool,
}

/// List the shop's locations, in shipping order
#[utoipa::path(get, path = "/v1/shops/{shop}/locations", tag = "locations", params(ShopPath),
    responses((status = 200, description = "ok", body = Locations)))]
pub(super) async fn list_locations(at: Admitted, _: Parameters<Nothing>) -> Result<Json<Locations>, Problem> {
    let settings =
        |LocationSettings { location, shipping: Shipping { priority, sells } }| Settings { location, priority, sells };
    Ok(Json(Locations { outcome: "ok", locations: at.shop.locations().await?.into_iter().map(settings).collect() }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SettingsChange {
    /// Your name for the change. It is applied once, however often it is sent.
    #[schema(value_type = String)]
    id: ChangeId,
    /// It is created if the shop does not have it.
    #[schema(value_type = String)]
    location: Location,
    /// A lower one ships first, and null takes it away. By default it stays as it is.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<i32>)]
    priority: Option<Option<i32>>,
    /// Whether its stock is for sale. By default that stays as it is.
    sells: Option<bool>,
    /// Accept a new location that looks like a misspelling or a new name of another. Otherwise it is `invalid`.
    #[serde(default)]
    similar_locations: bool,
}

/// Tells a null from a field that is left out.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<i32>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

#[derive(Serialize, ToSchema)]
pub(super) struct SettingsChanged {
    /// `ok`.
    outcome: &'static str,
    /// Just after the change.
    priority: Option<i32>,
    sells: bool,
}

/// Set a location's priority, or whether it sells
///
/// Closing a location stops new reserves, and breaks no hold. Refused with `conflict`.
#[utoipa::path(post, path = "/v1/shops/{shop}/locations/changes", tag = "locations", params(ShopPath),
    request_body = SettingsChange, responses((status = 200, description = "ok", body = SettingsChanged)))]
pub(super) async fn set_location(
    at: Admitted,
    Body(body): Body<SettingsChange>,
) -> Result<Json<SettingsChanged>, Problem> {
    let SettingsChange { id, location, priority, sells, similar_locations } = body;
    let change = LocationChange { id, location, priority, sells };
    match at.shop.set_location(&change, SimilarLocations::allowed_if(similar_locations)).await? {
        LocationOutcome::Changed { shipping: Shipping { priority, sells } } => {
            Ok(Json(SettingsChanged { outcome: "ok", priority, sells }))
        }
        refusal @ LocationOutcome::Conflict => Err(Problem::refusal(refusal.word())),
    }
}
