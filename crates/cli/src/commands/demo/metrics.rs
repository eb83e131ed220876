//! The shop's own `/metrics`, as any application that uses the core would serve them.

use std::net::SocketAddr;

use axum::Router;
use axum::routing::get;
use holdup_core::{Inventory, Metrics};
use prometheus::TextEncoder;
use prometheus::core::Collector;
use tokio::net::TcpListener;

use crate::failure::Failure;

/// Serves for as long as the runtime lives, and returns where.
pub(super) async fn serve(address: SocketAddr, inventory: &Inventory) -> Result<SocketAddr, Failure> {
    let failed = |error| Failure::failed(format!("cannot listen on {address} (--metrics): {error}"));
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let (bound, metrics) = (listener.local_addr().map_err(failed)?, Metrics::new(inventory));
    let render = async move || TextEncoder::new().encode_to_string(&metrics.collect()).unwrap_or_default();
    tokio::spawn(axum::serve(listener, Router::new().route("/metrics", get(render))).into_future());
    Ok(bound)
}
