//! Compares Redis with MySQL's tables, and copies from Redis to the shadow's.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use holdup_core::external::{Count, ExternalRecord, Tables};
use holdup_core::{Basis, ChangeId, Import, ImportOptions, ReservationId, SimilarLocations, State, StockCount};

use super::to_redis::pages_of_whole_items;
use crate::Result;
use crate::counters::{PAGE, Revision, Select};
use crate::stores::{Stores, View, distinct};

/// The shadow sets its own deadlines, a little after Redis does.
pub(super) const SHADOW_DEADLINE_SLACK: Duration = Duration::from_secs(2);
/// The shadow's tables never have a rollout of their own.
const SHADOW_EPOCH: u64 = 0;

/// What reservations must become, to be as Redis has them. `None` is one that Redis lacks.
pub(super) type Differences = BTreeMap<ReservationId, Option<ExternalRecord>>;

impl Stores {
    /// Copies the real ledger's counts and Redis's reservations to the shadow.
    pub(super) async fn seed_shadow(&self) -> Result<()> {
        self.set_shadow_counts(&self.counts_differing_in_shadow(&self.ledger().await?).await?).await?;
        let mut after = Revision::default();
        loop {
            let view = self.read(Select::ChangedAfter(after), &[]).await?.filled()?;
            self.copy_to_shadow(&view, &view.entries.keys().cloned().collect::<Vec<_>>()).await?;
            match view.last_revision() {
                Some(last) if view.entries.len() == PAGE => after = last,
                _ => return Ok(()),
            }
        }
    }

    /// Makes these reservations in the shadow what they are in `view`. Returns how many differed.
    pub(crate) async fn copy_to_shadow(&self, view: &View, ids: &[ReservationId]) -> Result<usize> {
        let puts = self.holds_differing_in_shadow(view, ids).await?;
        // An empty Redis is refilled from the shadow, so it must not overwrite the shadow.
        if puts.is_empty() || !view.is_filled {
            return Ok(0);
        }
        let decisions = puts.keys().filter_map(|id| Some(((self.shop, id.clone()), view.decision(id)?)));
        self.shadow()?.tables.save_decisions(&decisions.collect()).await?;
        let count = puts.len();
        self.put_in_shadow(puts).await.map(|()| count)
    }

    pub(crate) async fn put_in_shadow(&self, holds: BTreeMap<ReservationId, Option<ExternalRecord>>) -> Result<()> {
        Ok(self.shadow()?.tables.put(&[(self.shop, holds)].into(), SHADOW_EPOCH).await.map(drop)?)
    }

    pub(super) async fn holds_differing_in_shadow(&self, view: &View, ids: &[ReservationId]) -> Result<Differences> {
        self.differing_holds(&self.shadow()?.tables, view, ids, SHADOW_DEADLINE_SLACK).await
    }

    /// Those of `counts` that the shadow's ledger does not have.
    pub(super) async fn counts_differing_in_shadow(&self, counts: &[Count]) -> Result<Vec<Count>> {
        let mut unlike = Vec::new();
        for counts in pages_of_whole_items(counts) {
            let own =
                self.shadow()?.tables.counts(self.shop, &distinct(counts.iter().map(|count| &count.item))).await?;
            let key = |count: &Count| (count.item.clone(), count.location.clone(), count.on_hand);
            let own: std::collections::HashSet<_> = own.iter().map(key).collect();
            unlike.extend(counts.iter().filter(|count| !own.contains(&key(count))).cloned());
        }
        Ok(unlike)
    }

    pub(crate) async fn set_shadow_counts(&self, counts: &[Count]) -> Result<()> {
        let shop = self.shadow()?.tables.inventory().shop(self.shop);
        for counts in counts.chunks(10 * PAGE) {
            let rows = counts.iter().cloned().map(|Count { item, location, on_hand, .. }| StockCount {
                item,
                location,
                on_hand,
                basis: Basis::OnHand,
                expect: None,
            });
            // The real ledger may rightly have both `East` and `east`.
            // With a new id and no expected counts, the import cannot be refused.
            let options = ImportOptions { similar_locations: SimilarLocations::Allow, ..ImportOptions::default() };
            let _ = shop.import_with(&Import::new(ChangeId::random(), rows.collect())?, options, |_| {}).await?;
        }
        Ok(())
    }

    pub(super) async fn differing_holds(
        &self,
        tables: &Tables,
        view: &View,
        ids: &[ReservationId],
        slack: Duration,
    ) -> Result<Differences> {
        let theirs = tables.holds(self.shop, ids).await?;
        let differs = |id: &&ReservationId| match (view.hold(id), theirs.get(*id)) {
            (_, Some(their)) if their.state == State::Claimed => false,
            (Some(own), Some(their)) => {
                let (a, b) = (SystemTime::from(own.expires_at), SystemTime::from(their.expires_at));
                let mut aligned = their.clone();
                aligned.expires_at = own.expires_at;
                aligned != *own || a.max(b).duration_since(a.min(b)).is_ok_and(|apart| apart > slack)
            }
            (own, their) => own.is_some() != their.is_some(),
        };
        Ok(ids.iter().filter(differs).map(|id| (id.clone(), view.hold(id).cloned())).collect())
    }
}
