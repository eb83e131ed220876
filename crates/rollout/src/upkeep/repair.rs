//! Finds and mends what a crash, an outage or a full queue has left different between the stores.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use holdup_core::ReservationId;
use holdup_core::external::Count;
use tokio::time::sleep;

use crate::counters::{PAGE, Select};
use crate::figures::Event;
use crate::stage::{Phase, Term};
use crate::stores::Stores;
use crate::{Pod, Result, SEEN_WITHIN, Stage};

/// A difference that is gone after this long was only a write in flight.
const GRACE: Duration = Duration::from_millis(300);
/// Their reads share round trips. More would make buyers queue behind them in Redis.
const SHOPS_AT_ONCE: usize = 32;

impl Pod {
    /// Compares the stores' stock and live holds now, and corrects whichever is behind. Returns how many it corrected.
    pub async fn repair(&self) -> Result<u64> {
        let mut term = self.0.watch.current().await?.term;
        if term.stage == Stage::MysqlOnly || term.phase == Phase::Moving {
            return Ok(0);
        }
        if term.stage == Stage::Mysql {
            return self.repair_redis(term).await;
        }
        self.refill().await?;
        let is_same_stage = |seen: &Term| seen.stage == term.stage && seen.phase != Phase::Moving;
        term = self.0.watch.last_seen().filter(is_same_stage).ok_or(crate::Error::StageChanged)?;
        if term.loads_on_use {
            return self.catch_up(term, SEEN_WITHIN).await.map(|()| 0);
        }
        let mut repaired = self.in_each_shop(term, |stores| async move { stores.repair_claims().await }).await?;
        if term.phase != Phase::Steady {
            self.catch_up(term, SEEN_WITHIN).await?;
        } else if term.stage == Stage::Shadow {
            repaired += self.in_each_shop(term, |stores| async move { stores.repair_shadow().await }).await?;
        }
        Ok(repaired)
    }

    /// Repairs Redis while MySQL decides, or fills it if it has lost data.
    pub(crate) async fn repair_redis(&self, term: Term) -> Result<u64> {
        if self.is_filled(term).await? {
            return self.in_each_shop(term, |stores| async move { stores.repair_mirror().await }).await;
        }
        self.verify_redis(term).await?;
        self.refill_mirror(term).await
    }

    pub(crate) async fn copy_all_to_redis(&self, term: Term) -> Result<u64> {
        self.in_each_shop(term, |stores| async move {
            let (tables, mut after, mut copied) = (&self.0.tables, None, 0);
            stores.copy_counts(&stores.ledger().await?).await?;
            loop {
                let ids = Vec::from_iter(tables.ids_page(stores.shop, after.as_ref()).await?);
                let Some(last) = ids.last() else { return Ok(copied) };
                tables.share_claims(stores.shop, &ids).await?;
                copied += stores.mirror(&ids).await?;
                after = Some(last.clone());
            }
        })
        .await
    }

    pub(crate) async fn seed_shadow(&self, term: Term) -> Result<()> {
        self.rollout(term.stage)?.shadow.create().await?;
        self.in_each_shop(term, |stores| async move { stores.seed_shadow().await.map(|()| 0) }).await.map(drop)
    }

    pub(super) async fn in_each_shop<F: Future<Output = Result<usize>>>(
        &self,
        term: Term,
        work: impl Fn(Stores) -> F,
    ) -> Result<u64> {
        let work: Vec<_> = self.shops().await?.into_iter().map(|shop| work(self.stores(term, shop))).collect();
        let counts: Vec<usize> = stream::iter(work).buffer_unordered(SHOPS_AT_ONCE).try_collect().await?;
        Ok(counts.into_iter().sum::<usize>() as u64)
    }
}

impl Stores {
    async fn repair_mirror(&self) -> Result<usize> {
        let mut suspects = Vec::new();
        for ids in self.live_ids(&self.pod.0.tables).await?.chunks(PAGE) {
            suspects.extend(self.differences(ids).await?.1.into_iter().map(|change| change.id));
        }
        let counts = self.counts_ahead(&self.ledger().await?).await?;
        if suspects.is_empty() && counts.is_empty() {
            return Ok(0);
        }
        sleep(GRACE).await;
        let holds = self.mirror(&suspects).await?;
        Ok(self.repaired(holds, self.repair_counts(&counts).await?))
    }

    /// While Redis decides: claims that stopped between their writes, and stock changes that it was not told of.
    async fn repair_claims(&self) -> Result<usize> {
        let suspects = self.claiming(&Vec::from_iter(self.ids_taking_stock().await?)).await?;
        let counts = self.counts_ahead(&self.ledger().await?).await?;
        if suspects.is_empty() && counts.is_empty() {
            return Ok(0);
        }
        sleep(GRACE).await;
        let stuck = self.claiming(&suspects).await?;
        for id in &stuck {
            self.find(id).await?;
        }
        Ok(self.repaired(stuck.len(), self.repair_counts(&counts).await?))
    }

    async fn repair_shadow(&self) -> Result<usize> {
        let mut suspects = Vec::new();
        for ids in self.live_ids(&self.shadow()?.tables).await?.chunks(PAGE) {
            let view = self.read(Select::Ids(ids), &[]).await?.filled()?;
            suspects.extend(
                self.holds_differing_in_shadow(&view, ids).await?.into_keys().map(|id| (view.revision(&id), id)),
            );
        }
        let counts = self.counts_differing_in_shadow(&self.ledger().await?).await?;
        if suspects.is_empty() && counts.is_empty() {
            return Ok(0);
        }
        // Only what has not changed meanwhile is copied. Copying the rest would race with queued requests.
        sleep(GRACE).await;
        let mut still = Vec::new();
        for counts in counts.chunks(PAGE) {
            let rows: Vec<_> = counts.iter().map(|count| (&count.item, &count.location)).collect();
            let now = self.pod.0.ledger.counts_at(self.shop, &rows).await?;
            still.extend(now.into_iter().filter(|count| counts.contains(count)));
        }
        let still = self.counts_differing_in_shadow(&still).await?;
        self.set_shadow_counts(&still).await?;
        let mut holds = 0;
        for suspects in suspects.chunks(PAGE) {
            let mut ids: Vec<_> = suspects.iter().map(|(_, id)| id.clone()).collect();
            let view = self.read(Select::Ids(&ids), &[]).await?.filled()?;
            ids = suspects
                .iter()
                .filter(|(revision, id)| view.revision(id) == *revision)
                .map(|(_, id)| id.clone())
                .collect();
            holds += self.copy_to_shadow(&view, &ids).await?;
        }
        Ok(self.repaired(holds, still.len()))
    }

    async fn claiming(&self, ids: &[ReservationId]) -> Result<Vec<ReservationId>> {
        let mut claiming = Vec::new();
        for ids in ids.chunks(PAGE) {
            let entries = self.read(Select::Ids(ids), &[]).await?.entries.into_iter();
            claiming.extend(entries.filter(|(_, (_, entry))| entry.claiming.is_some()).map(|(id, _)| id));
        }
        Ok(claiming)
    }

    async fn repair_counts(&self, suspects: &[Count]) -> Result<usize> {
        let ahead = self.counts_ahead(suspects).await?;
        self.copy_counts(&ahead).await.map(|()| ahead.len())
    }

    fn repaired(&self, holds: usize, counts: usize) -> usize {
        self.count(Event::HoldRepaired, holds);
        self.count(Event::CountRepaired, counts);
        holds + counts
    }
}
