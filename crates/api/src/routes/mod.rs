//! The routes. Each handler's attribute both mounts it and describes it, so the OpenAPI document cannot drift.

mod history;
mod imports;
mod locations;
mod operation;
mod reservations;
mod stock;
mod stockroom;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::guard;
use crate::problem::{MEDIA_TYPE, Problem};
use crate::service::Service;

#[derive(OpenApi)]
#[openapi(
    info(title = "holdup", description = "Stock reservations. Every write has an id, and is safe to repeat with it."),
    components(schemas(Problem)),
    security((), ("token" = []))
)]
struct Document;

fn described() -> OpenApiRouter<Arc<Service>> {
    OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(reservations::reserve, reservations::show_reservation))
        .routes(routes!(reservations::list_reservations))
        .routes(routes!(reservations::claim))
        .routes(routes!(reservations::release))
        .routes(routes!(reservations::extend))
        .routes(routes!(stock::list_stock))
        .routes(routes!(stock::change_stock))
        .routes(routes!(stock::look_up_stock))
        .routes(routes!(imports::import_stock))
        .routes(routes!(stockroom::transfer_stock))
        .routes(routes!(stockroom::set_floor))
        .routes(routes!(stockroom::remove_stock))
        .routes(routes!(history::list_movements))
        .routes(routes!(history::list_events))
        .routes(routes!(locations::list_locations))
        .routes(routes!(locations::set_location))
        .routes(routes!(operation::health))
        .routes(routes!(operation::readiness))
        .routes(routes!(operation::metrics))
        .routes(routes!(operation::document))
}

/// The OpenAPI 3.1 document that `/openapi.json` serves.
pub fn openapi() -> serde_json::Value {
    let mut document = described().into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = ResponseBuilder::new()
        .description("A refusal (404, 409), a bad request (4xx), or trouble (5xx). Repeat a 503 after Retry-After.")
        .content(MEDIA_TYPE, ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build())
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.put, &mut path.post].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    serde_json::json!(document)
}

pub(crate) fn router(service: &Arc<Service>) -> Router {
    let no_route =
        |status| async move || Problem::new(status, "no_route", "/openapi.json lists the routes and their methods");
    Router::from(described())
        .fallback(no_route(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(no_route(StatusCode::METHOD_NOT_ALLOWED))
        .layer(middleware::from_fn_with_state(Arc::clone(service), guard_and_count))
        .with_state(Arc::clone(service))
}

async fn guard_and_count(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let (started, method) = (Instant::now(), request.method().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = match guard::check(&request, &service.tokens) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    if let Some(cause) = response.extensions().get() {
        service.errors.record(&method, route, cause);
    }
    service.metrics.answered(&method, route, response.status(), started.elapsed());
    response
}
