//! What all requests share.

use std::collections::HashMap;
use std::sync::Arc;

use holdup_core::ShopId;
use holdup_rollout::{Pods, Shop};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::metrics::Metrics;
use crate::problem::Problem;
use crate::{Config, StartError, Token};

pub(crate) struct Service {
    pub(crate) pods: Pods,
    pub(crate) token: Option<Token>,
    pub(crate) metrics: Metrics,
    /// By pod.
    room: HashMap<String, Arc<Semaphore>>,
}

/// A shop, and a place among its pod's requests.
pub(crate) struct Admitted {
    pub(crate) shop: Shop,
    _place: OwnedSemaphorePermit,
}

impl Service {
    pub(crate) fn new(config: &Config, pods: Pods) -> Result<Arc<Self>, StartError> {
        let room =
            pods.all().iter().map(|pod| (pod.name().to_owned(), Semaphore::new(config.max_requests.into()).into()));
        Ok(Arc::new(Self { room: room.collect(), token: config.token.clone(), metrics: Metrics::new(&pods)?, pods }))
    }

    pub(crate) fn admit(&self, shop: ShopId) -> Result<Admitted, Problem> {
        let pod = self.pods.pod_of(shop)?;
        let place = self.room.get(pod.name()).and_then(|room| Arc::clone(room).try_acquire_owned().ok());
        Ok(Admitted { shop: pod.shop(shop), _place: place.ok_or_else(Problem::overloaded)? })
    }
}
