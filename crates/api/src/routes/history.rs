use axum::Json;
use holdup_core::{
    Cause, EventCursor, EventKind, EventPage, HistoryEntry, Item, Location, Note, Reason, Reference, StockEvent,
    Timestamp,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::extract::{Parameters, ShopPath, page};
use crate::problem::Problem;
use crate::service::Admitted;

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
    #[param(minimum = 1)]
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
    /// `set`, `add`, `import`, `claim`, `transfer`, `floor`, `remove` or `repair`.
    #[schema(value_type = String)]
    cause: Cause,
    /// The reservation id of a claim, or else the change id.
    reference: String,
    delta: i64,
    on_hand: i64,
    /// The change's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    reason: Option<Reason>,
    /// The reference of a claimed reservation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    reservation_reference: Option<Reference>,
    /// Where a transfer took the units. Each of its two locations has a movement.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    from: Option<Location>,
    /// Where it put them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    to: Option<Location>,
    /// With the cause `floor`: the new floor.
    #[serde(skip_serializing_if = "Option::is_none")]
    floor: Option<i64>,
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
        let holdup_core::Movement { number, at, cause, reference, delta, on_hand, note } = movement;
        let Note { reason, reservation_reference, from, to, floor, .. } = note;
        Movement {
            location,
            number,
            at,
            cause,
            reference,
            delta,
            on_hand,
            reason,
            reservation_reference,
            from,
            to,
            floor,
        }
    };
    Ok(Json(History { outcome: "ok", movements: found.into_iter().map(movement).collect() }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct EventQuery {
    /// The previous page's `next`, or an event's `cursor`. By default the list starts at the oldest event that is kept.
    after: Option<String>,
    /// Events in a page: 1,000 by default, and at most 10,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Events {
    /// `ok`.
    outcome: &'static str,
    /// Empty once the reader has seen all that there are.
    events: Vec<Event>,
    /// Where to go on from, now or later.
    #[schema(value_type = String)]
    next: EventCursor,
}

#[derive(Serialize, ToSchema)]
struct Event {
    /// The place just after this event.
    #[schema(value_type = String)]
    cursor: EventCursor,
    /// `sold_out` or `back_in_stock`.
    #[schema(value_type = String)]
    kind: EventKind,
    #[schema(value_type = String)]
    item: Item,
    /// When a sweep found it.
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    /// The item's available stock then, over all locations.
    available: u64,
}

/// List the items that have sold out or come back, oldest first
///
/// A reader that follows `next` misses none. It gets 410 `cursor_too_old` if events after its cursor have been pruned.
#[utoipa::path(get, path = "/v1/shops/{shop}/stock/events", tag = "stock", params(ShopPath, EventQuery),
    responses((status = 200, description = "ok", body = Events)))]
pub(super) async fn list_events(
    at: Admitted,
    Parameters(query): Parameters<EventQuery>,
) -> Result<Json<Events>, Problem> {
    let after = query.after.as_deref().map(str::parse).transpose()?;
    let EventPage { events, next } = at.shop.stock_events(after, page(query.limit)?).await?;
    let event = |StockEvent { cursor, kind, item, at, available }| Event { cursor, kind, item, at, available };
    Ok(Json(Events { outcome: "ok", events: events.into_iter().map(event).collect(), next }))
}
