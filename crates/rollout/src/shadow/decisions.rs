//! Keeps Redis's latest decision on each reservation.
//!
//! Processes repeat their requests on the shadow in no common order, so its reservations can fall back to an earlier
//! state. A decision replaces only an earlier one, and so has the last word when Redis is refilled.

use std::collections::BTreeMap;

use holdup_core::external::{Decision, Decisions, Tables, Version};
use holdup_core::{ReservationId, ShopId};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Result;
use crate::stores::Stores;

type Waiter = oneshot::Sender<holdup_core::Result<()>>;

/// Concurrent requests share a write.
#[derive(Default)]
pub(super) struct DecisionWriter {
    unsaved: Mutex<(Decisions, Vec<Waiter>)>,
    writing: tokio::sync::Mutex<()>,
}

impl DecisionWriter {
    pub(super) async fn save(&self, tables: &Tables, key: (ShopId, ReservationId), decision: Decision) -> Result<()> {
        let (waiter, mut saved) = oneshot::channel();
        {
            let (decisions, waiters) = &mut *self.unsaved.lock();
            if decisions.get(&key).is_none_or(|other| other.version < decision.version) {
                decisions.insert(key, decision);
            }
            waiters.push(waiter);
        }
        let saved = tokio::select! {
            biased;
            saved = &mut saved => saved,
            _alone = self.writing.lock() => {
                let (decisions, waiters) = std::mem::take(&mut *self.unsaved.lock());
                let result = tables.save_decisions(&decisions).await;
                for waiter in waiters {
                    let _ = waiter.send(result.clone());
                }
                saved.await
            }
        };
        let stopped = |_| Err(holdup_core::Error::Unavailable("the task that saves decisions has stopped".into()));
        Ok(saved.unwrap_or_else(stopped)?)
    }
}

impl Stores {
    /// Those of this stage. Since an earlier one, reservations may have changed with no decision saved.
    pub(crate) async fn latest_decisions(
        &self,
        tables: &Tables,
        ids: &[ReservationId],
    ) -> holdup_core::Result<BTreeMap<ReservationId, Decision>> {
        let mut decisions = tables.decisions(self.shop, ids).await?;
        decisions.retain(|_, decision| decision.version.epoch >= self.term.first_epoch_of_stage);
        Ok(decisions)
    }

    /// Undoes a request that was repeated out of order. `repeated` is the version that it left in the shadow.
    pub(super) async fn apply_later_decisions(&self, id: &ReservationId, mut repeated: Version) -> Result<()> {
        loop {
            let latest = self.latest_decisions(&self.shadow()?.tables, std::slice::from_ref(id)).await?.remove(id);
            let Some(later) = latest.filter(|latest| latest.version > repeated) else { return Ok(()) };
            self.put_in_shadow([(id.clone(), Some(later.record))].into()).await?;
            repeated = later.version;
        }
    }
}
