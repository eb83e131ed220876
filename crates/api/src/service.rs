//! What all requests share.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::Extensions;
use holdup_core::{Pods, ShopId, ShopOperations};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error_log::ErrorLog;
use crate::extract::body::{Budget, Share};
use crate::metrics::Metrics;
use crate::problem::Problem;
use crate::{Config, StartError, Tokens};

pub(crate) struct Service {
    pub(crate) pods: Pods,
    pub(crate) tokens: Tokens,
    pub(crate) metrics: Metrics,
    pub(crate) errors: ErrorLog,
    /// By pod.
    room: HashMap<String, Room>,
}

struct Room {
    requests: Arc<Semaphore>,
    bodies: Budget,
}

/// A shop, and a place among its pod's requests.
pub(crate) struct Admitted {
    pub(crate) shop: Box<dyn ShopOperations>,
    _place: OwnedSemaphorePermit,
    _body: Share,
}

impl Service {
    pub(crate) fn new(config: &Config, tokens: Tokens, pods: Pods) -> Result<Arc<Self>, StartError> {
        let room = || Room { requests: Semaphore::new(config.max_requests.into()).into(), bodies: Budget::new() };
        let room = pods.all().iter().map(|pod| (pod.name().to_owned(), room())).collect();
        Ok(Arc::new(Self { room, tokens, metrics: Metrics::new(&pods)?, errors: ErrorLog::default(), pods }))
    }

    /// Leaves the request's [`Share`] in `extensions`, for reading its body.
    pub(crate) async fn admit(&self, shop: ShopId, extensions: &mut Extensions) -> Result<Admitted, Problem> {
        let pod = self.pods.pod_of(shop)?;
        let room = self.room.get(pod.name()).ok_or_else(Problem::overloaded)?;
        let place = Arc::clone(&room.requests).try_acquire_owned().map_err(|_| Problem::overloaded())?;
        let body = room.bodies.open_share();
        extensions.insert(body.clone());
        Ok(Admitted { shop: pod.shop(shop).await?, _place: place, _body: body })
    }
}
