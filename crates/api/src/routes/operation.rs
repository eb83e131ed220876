//! Health checks, metrics and the OpenAPI document.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures_util::future::join_all;
use holdup_core::{Pod, PodResult};
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::problem::Problem;
use crate::service::Service;

/// Under the second that Kubernetes gives a probe, so that one silent pod does not fail it.
const CHECK_TIME: Duration = Duration::from_millis(750);

#[derive(Serialize, ToSchema)]
pub(super) struct Readiness {
    /// Each pod's stage, or `down` if it cannot be reached or is read-only.
    pods: BTreeMap<String, &'static str>,
}

/// Whether the process runs
#[utoipa::path(get, path = "/healthz", tag = "operation", security(()), responses((status = 200, description = "It does", body = String)))]
pub(super) async fn health() -> &'static str {
    "ok\n"
}

/// Whether any pod can be served
///
/// One pod that is down does not fail the check, since a load balancer would then cut off the others' shops too.
#[utoipa::path(get, path = "/readyz", tag = "operation", security(()), responses((status = 200, description = "One can", body = Readiness)))]
pub(super) async fn readiness(State(service): State<Arc<Service>>) -> Result<Json<Readiness>, Problem> {
    let pods = service.pods.all();
    let checks = join_all(pods.iter().map(|pod| timeout(CHECK_TIME, writable_stage(&**pod)))).await;
    let stages: Vec<_> = checks.into_iter().map(|check| check.ok()?.ok()).collect();
    if stages.iter().all(Option::is_none) {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", "no pod is up and takes writes"));
    }
    let pods = pods.iter().zip(stages).map(|(pod, stage)| (pod.name().to_owned(), stage.unwrap_or("down")));
    Ok(Json(Readiness { pods: pods.collect() }))
}

async fn writable_stage(pod: &dyn Pod) -> PodResult<&'static str> {
    pod.inventory().check_writable().await?;
    pod.check().await
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "operation", responses((status = 200, description = "The text format", body = String)))]
pub(super) async fn metrics(State(service): State<Arc<Service>>) -> Result<impl IntoResponse, Problem> {
    let text = service.metrics.render().map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// This document
#[utoipa::path(get, path = "/openapi.json", tag = "operation", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub(super) async fn document() -> Json<serde_json::Value> {
    Json(super::openapi())
}
