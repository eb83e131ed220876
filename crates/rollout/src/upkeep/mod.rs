//! Keeps the stores in step. This file schedules sweeps and repairs, and the modules below copy between the stores.

mod catch_up;
mod handover;
mod repair;
mod to_redis;
mod to_shadow;

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use catch_up::LoadedShops;
pub(crate) use catch_up::SOURCE_READ_LIMIT;
pub(crate) use handover::Handover;
use holdup_core::{ShopId, State, SweepOptions};
use parking_lot::Mutex;

use crate::counters::{Revision, Select};
use crate::stage::{Phase, Term};
use crate::stores::{Stores, deletion};
use crate::{Error, Pod, Result, Stage, Swept};

const REPAIR_EVERY: Duration = Duration::from_secs(5);
/// A repair reads the whole ledger, so on a large one it rests this many times as long as it ran.
const REST_PER_REPAIR: u32 = 10;

#[derive(Default)]
pub(crate) struct Schedule {
    next_repair: Mutex<Option<Instant>>,
    pruned_up_to: Mutex<HashMap<ShopId, Revision>>,
    /// One request refills Redis, and this process's others wait for it.
    refilling: tokio::sync::Mutex<()>,
    loaded: LoadedShops,
}

impl Pod {
    /// Sweeps the store that decides, and every few seconds [repairs](Self::repair) the other.
    pub async fn sweep(&self, options: &SweepOptions) -> Result<Swept> {
        self.connect().await?;
        let term = self.recover(&Error::StageChanged).await?;
        let mut swept = Swept::default();
        if !term.stage.redis_decides() {
            swept = self.inventory().sweep(options).await?.into();
        }
        let is_due = self.0.schedule.next_repair.lock().is_none_or(|due| due <= Instant::now());
        if term.stage == Stage::MysqlOnly || term.phase == Phase::Moving || (!is_due && term.phase == Phase::Steady) {
            return Ok(swept);
        }
        let started = Instant::now();
        let result = self.repair_and_prune(term, options).await;
        let rest = if result.is_ok() { REPAIR_EVERY.max(started.elapsed() * REST_PER_REPAIR) } else { REPAIR_EVERY };
        *self.0.schedule.next_repair.lock() = Some(Instant::now() + rest);
        match result {
            Ok(more) => swept += more,
            Err(Error::StageChanged) => {}
            Err(error) => return Err(error),
        }
        Ok(swept)
    }

    async fn repair_and_prune(&self, term: Term, options: &SweepOptions) -> Result<Swept> {
        let mut swept = Swept { repaired: self.repair().await?, ..Swept::default() };
        for shop in self.shops().await? {
            swept.pruned += self.stores(term, shop).prune(options.keep_ended).await?;
        }
        if term.stage == Stage::Shadow {
            self.rollout(term.stage)?.shadow.tables.inventory().sweep(options).await?;
        }
        Ok(swept)
    }
}

impl Stores {
    /// Deletes from Redis what ended long ago without a claim.
    async fn prune(&self, keep: Duration) -> Result<u64> {
        let cursors = &self.pod.0.schedule.pruned_up_to;
        let mut pruned = 0;
        loop {
            let after = cursors.lock().get(&self.shop).copied().unwrap_or_default();
            let view = self.read(Select::ChangedAfter(after), &[]).await?;
            let cutoff = SystemTime::from(view.now).checked_sub(keep).unwrap_or(SystemTime::UNIX_EPOCH);
            let mut entries: Vec<_> = view.entries.iter().collect();
            entries.sort_unstable_by_key(|(_, (revision, _))| *revision);
            // A hold ends when it is released, or else at its deadline. The cursor waits for one that has not ended.
            let old = entries.into_iter().take_while(|(_, (revision, entry))| {
                let has_ended = matches!(entry.hold.state, State::Claimed | State::Released)
                    || SystemTime::from(entry.hold.expires_at) <= cutoff;
                has_ended
                    && entry.claiming.is_none()
                    && SystemTime::UNIX_EPOCH + Duration::from_micros(revision.0) <= cutoff
            });
            let old: Vec<_> = old.collect();
            let Some((_, (last, _))) = old.last() else { return Ok(pruned) };
            let unclaimed = old.iter().filter(|(_, (_, entry))| entry.hold.state != State::Claimed);
            let deletions: Vec<_> = unclaimed.map(|(id, (revision, _))| deletion(id, *revision)).collect();
            pruned += self.write(&[], &deletions).await?.into_iter().filter(|is_made| *is_made).count() as u64;
            if self.term.stage == Stage::Shadow {
                let ids: Vec<_> = old.iter().map(|(id, _)| (*id).clone()).collect();
                self.shadow()?.tables.delete_decisions(self.shop, &ids, last.0).await?;
            }
            cursors.lock().insert(self.shop, *last);
        }
    }
}
