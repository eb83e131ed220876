//! Gives Redis what it lacks when it begins to decide, or has lost its data.
//!
//! No buyer waits for the whole pod. Each process loads a shop before its first request for it, and a pass in the
//! background loads the others.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use holdup_core::ShopId;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, sleep_until};

use super::to_redis::skip_if_broken;
use crate::figures::Event;
use crate::stage::{Phase, Source, Term};
use crate::stores::Stores;
use crate::{Error, Obstacle, Pod, Result, SEEN_WITHIN, Stage, Step};

/// A source that takes this long over one read is taken to be locked, and buyers go on without it.
pub(crate) const SOURCE_READ_LIMIT: Duration = Duration::from_secs(2);
/// After a loss, how long buyers wait for this process's queue to reach the shadow.
const SHADOW_QUEUE_LIMIT: Duration = Duration::from_secs(5);
/// The time that a rival gets between raising the epoch and marking Redis as filled.
const RIVAL_REFILL_LIMIT: Duration = Duration::from_millis(500);
const POLL_EVERY: Duration = Duration::from_millis(20);

/// Set once a shop is loaded. Requests that come meanwhile wait on it.
type Loaded = Arc<OnceCell<()>>;

/// The shops that this process has loaded, and the epoch in which it did.
#[derive(Default)]
pub(crate) struct LoadedShops(Mutex<(u64, HashMap<ShopId, Loaded>)>);

impl LoadedShops {
    fn cell(&self, epoch: u64, shop: ShopId) -> Result<Loaded> {
        let mut loaded = self.0.lock();
        if epoch > loaded.0 {
            *loaded = (epoch, HashMap::new());
        }
        if epoch < loaded.0 { Err(Error::StageChanged) } else { Ok(Arc::clone(loaded.1.entry(shop).or_default())) }
    }
}

impl Pod {
    /// Makes this process's Redis the pod's, and fills it. Processes that have another one then refuse.
    ///
    /// Holds that only the old Redis had are lost, as when it restarts empty.
    pub async fn use_redis(&self) -> Result<Step> {
        let term = self.recover(&Error::StageChanged).await?;
        let refused = |reason| Ok(Step::Refused { obstacles: vec![Obstacle::invariant(reason)] });
        if term.stage == Stage::MysqlOnly {
            return refused("the pod has no rollout; `rollout set` starts one on any Redis");
        }
        if term.phase == Phase::Moving {
            return refused("a step is under way");
        }
        if self.is_filled(term).await? {
            self.record_redis(term).await?;
        } else if term.stage.redis_decides() {
            self.catch_up(self.begin_refill(term).await?, SEEN_WITHIN).await?;
        } else {
            self.refill_mirror(term).await?;
        }
        Ok(Step::Done { from: term.stage, stage: term.stage, paused_ms: 0, notes: Vec::new() })
    }

    /// If Redis decides and may have lost data, starts to catch up.
    pub(crate) async fn refill(&self) -> Result<()> {
        let _alone = self.0.schedule.refilling.lock().await;
        loop {
            let Some(term) = self.0.watch.last_seen().filter(|term| term.stage.redis_decides()) else { return Ok(()) };
            if term.phase == Phase::Moving || self.is_filled(term).await? {
                return Ok(());
            }
            let seen = self.0.watch.current().await?;
            if seen.term != term || (term.loads_on_use && seen.age_of_phase() < RIVAL_REFILL_LIMIT) {
                sleep(POLL_EVERY).await;
                continue;
            }
            self.verify_redis(term).await?;
            return self.begin_refill(term).await.map(drop);
        }
    }

    /// A new epoch makes every process load its shops again.
    async fn begin_refill(&self, old: Term) -> Result<Term> {
        let source = match (old.phase, old.stage) {
            (Phase::CatchingUp(source), _) => source,
            (_, Stage::Shadow) => Source::Shadow,
            _ => Source::Claims,
        };
        self.enter_fill(old, Term { loads_on_use: true, ..old.fenced(Phase::CatchingUp(source)) }).await
    }

    /// While MySQL decides. Returns how many reservations were copied.
    pub(super) async fn refill_mirror(&self, old: Term) -> Result<u64> {
        let copied = self.copy_all_to_redis(old).await?;
        self.enter_fill(old, old.fenced(Phase::Steady)).await.map(|_| copied)
    }

    /// From `new` on, only this process's Redis counts as filled.
    async fn enter_fill(&self, old: Term, new: Term) -> Result<Term> {
        let new = Term { filled_in: new.epoch, ..new };
        self.record_redis(new).await?;
        let new = self.0.watch.change(old, new).await?;
        self.0.figures.count(new, Event::DataLost, 1);
        self.mark_filled(new).await.map(|()| new)
    }

    /// Gives Redis every reservation that it lacks. After `wait`, no process can still be answering from the tables.
    pub(crate) async fn catch_up(&self, term: Term, wait: Duration) -> Result<()> {
        let Phase::CatchingUp(_) = term.phase else { return Ok(()) };
        if !self.is_filled(term).await? {
            self.refill().await?;
            let term = self.0.watch.current().await?.term;
            return Box::pin(self.catch_up(term, wait)).await;
        }
        let waited = Instant::now() + wait;
        if term.loads_on_use {
            self.in_each_shop(term, |stores| async move { stores.load(None).await.map(|()| 0) }).await?;
        } else {
            self.adopt_live(term).await?;
        }
        if !wait.is_zero() {
            sleep_until(waited).await;
            self.adopt_live(term).await?;
        }
        self.in_each_shop(term, |stores| async move { stores.adopt_all().await }).await?;
        if term.stage == Stage::Shadow {
            skip_if_broken(self.seed_shadow(term).await)?;
        }
        self.0.watch.change(term, Term { phase: Phase::Steady, loads_on_use: false, ..term }).await.map(drop)
    }

    async fn adopt_live(&self, term: Term) -> Result<()> {
        // The ledger's claims come first for every shop, since the source may be locked.
        self.in_each_shop(term, |stores| async move { stores.adopt_claims_of_live().await }).await?;
        self.in_each_shop(term, |stores| async move { stores.adopt_live(None).await }).await.map(drop)
    }

    pub(crate) async fn is_filled(&self, term: Term) -> Result<bool> {
        Ok(self.stores(term, ShopId(0)).peek(&[]).await?.is_filled)
    }

    pub(crate) async fn mark_filled(&self, term: Term) -> Result<()> {
        self.counters(term.stage)?.mark_filled(self.stores(term, ShopId(0)).scope()).await
    }
}

impl Stores {
    /// Comes before any decision on the counters.
    pub(crate) async fn ensure_loaded(&self) -> Result<()> {
        if self.term.loads_on_use {
            let cell = self.pod.0.schedule.loaded.cell(self.term.epoch, self.shop)?;
            cell.get_or_try_init(|| Box::pin(self.load(Some(SOURCE_READ_LIMIT)))).await?;
        }
        Ok(())
    }

    /// Copies the shop's counts and live holds. With a `limit`, it gives up on a source that does not answer.
    async fn load(&self, limit: Option<Duration>) -> Result<()> {
        self.peek(&[]).await?.filled()?;
        if self.term.phase == Phase::CatchingUp(Source::Shadow) {
            self.wait_for_shadow_queues().await?;
        }
        self.copy_later_counts().await?;
        self.adopt_claims_of_live().await?;
        match self.adopt_live(limit).await {
            Err(Error::Core(holdup_core::Error::Timeout)) if limit.is_some() => Ok(()),
            adopted => adopted.map(drop),
        }
    }

    /// Redis's last answers may still be on their way to the shadow. Other processes get a fixed time for theirs.
    async fn wait_for_shadow_queues(&self) -> Result<()> {
        let age = self.pod.0.watch.current().await?.age_of_phase();
        let give_up = Instant::now() + SHADOW_QUEUE_LIMIT.saturating_sub(age);
        sleep(SEEN_WITHIN.saturating_sub(age)).await;
        while self.shadow()?.has_requests_before(self.term.epoch) && Instant::now() < give_up {
            sleep(POLL_EVERY).await;
        }
        Ok(())
    }

    async fn adopt_all(&self) -> Result<usize> {
        self.copy_later_counts().await?;
        let (mut adopted, mut after) = (0, None);
        loop {
            let holds = self.in_source(None, |books| books.holds_page(self.shop, after.as_ref())).await?;
            let Some(last) = holds.keys().next_back() else { break };
            after = Some(last.clone());
            adopted += self.adopt(&holds).await?;
        }
        after = None;
        loop {
            let claims = self.pod.0.ledger.claims_page(self.shop, after.as_ref()).await?;
            let Some(last) = claims.keys().next_back() else { return Ok(adopted) };
            after = Some(last.clone());
            adopted += self.adopt(&claims).await?;
        }
    }

    async fn copy_later_counts(&self) -> Result<()> {
        self.copy_counts(&self.counts_ahead(&self.ledger().await?).await?).await
    }
}
