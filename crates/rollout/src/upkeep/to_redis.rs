//! Copies from MySQL to Redis.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use holdup_core::external::{Count, ExternalRecord, Records, Tables, totals};
use holdup_core::{ReservationId, State, Timestamp};

use super::SOURCE_READ_LIMIT;
use super::to_shadow::SHADOW_DEADLINE_SLACK;
use crate::counters::{Change, PAGE, Select};
use crate::figures::Event;
use crate::stage::{Phase, Source};
use crate::stores::{Entry, Stores, deletion, distinct};
use crate::{Error, Result};

impl Stores {
    /// While MySQL decides: makes these reservations in Redis what they are there. Returns how many differed.
    pub(crate) async fn mirror(&self, ids: &[ReservationId]) -> Result<usize> {
        let mut copied = 0;
        for ids in ids.chunks(PAGE) {
            let mut pending = ids.to_vec();
            while !pending.is_empty() {
                let (holds, changes) = self.differences(&pending).await?;
                let made = self.write(&self.counts_of_claims(&holds).await?, &changes).await?;
                copied += made.iter().filter(|is_made| **is_made).count();
                pending = changes
                    .into_iter()
                    .zip(made)
                    .filter(|(_, is_made)| !is_made)
                    .map(|(change, _)| change.id)
                    .collect();
            }
        }
        Ok(copied)
    }

    /// Redis is read first, and each change is conditional on that. So an older copy never replaces a newer.
    pub(super) async fn differences(&self, ids: &[ReservationId]) -> Result<(Records, Vec<Change>)> {
        let view = self.read(Select::Ids(ids), &[]).await?;
        let mut holds = self.pod.0.tables.holds(self.shop, ids).await?;
        let deleted = ids.iter().filter(|id| !holds.contains_key(*id) && view.entry(id).is_some());
        let mut changes: Vec<_> = deleted.map(|id| deletion(id, view.revision(id))).collect();
        holds.retain(|id, hold| view.entry(id).is_none_or(|entry| entry.hold != *hold || entry.claiming.is_some()));
        for (id, hold) in &holds {
            changes.push(Entry::copy_of(hold.clone()).change(id, Some(view.revision(id)))?);
        }
        Ok((holds, changes))
    }

    /// While Redis decides: takes in the reservations that it has not seen or decided on. Returns how many.
    pub(crate) async fn adopt(&self, holds: &Records) -> Result<usize> {
        if holds.is_empty() {
            return Ok(0);
        }
        let ids = Vec::from_iter(holds.keys().cloned());
        let view = self.read(Select::Ids(&ids), &[]).await?;
        let follows_tables = self.term.phase == Phase::CatchingUp(Source::Tables);
        let follows_shadow = self.term.phase == Phase::CatchingUp(Source::Shadow);
        let (mut missing, mut decisions) = (holds.clone(), BTreeMap::new());
        if follows_shadow {
            decisions = self.in_source(Some(SOURCE_READ_LIMIT), |tables| self.latest_decisions(tables, &ids)).await?;
            missing.extend(decisions.iter().map(|(id, decision)| (id.clone(), decision.record.clone())));
            self.use_ledger_claims(&mut missing, view.now).await?;
        }
        missing.retain(|id, hold| {
            view.entry(id).is_none_or(|Entry { hold: own, decided_in, claiming }| {
                let is_copy = follows_tables && *decided_in < self.term.first_epoch_of_stage;
                let is_restored = follows_shadow && *decided_in < self.term.epoch && claiming.is_none();
                let is_behind = || match decisions.get(id).zip(view.decision(id)) {
                    Some((saved, in_redis)) => saved.version > in_redis.version && own != hold,
                    None => is_later(hold, own),
                };
                let is_outdated = (is_copy && (own != hold || claiming.is_some())) || (is_restored && is_behind());
                own.state != State::Claimed && (is_outdated || hold.state == State::Claimed)
            })
        });
        // Where shops are loaded before use, Redis has promised none of this stock, and a hold outlasts a stock cut.
        let (mut changes, is_guarded) = (Vec::new(), !self.term.loads_on_use);
        for (id, hold) in &missing {
            changes.push(Change { is_guarded, ..Entry::copy_of(hold.clone()).change(id, Some(view.revision(id)))? });
        }
        let made = self.write(&self.counts_of_claims(&missing).await?, &changes).await?;

        // Redis has promised the stock to others since. The hold is over, and its claim will be a late one.
        let (mut lapsed, mut unseen) = (Vec::new(), 0);
        for ((id, hold), is_made) in missing.iter().zip(&made).filter(|((_, hold), _)| hold.state == State::Held) {
            if *is_made {
                unseen += usize::from(view.entry(id).is_none());
            } else {
                let mut entry = Entry { decided_in: self.term.epoch, ..Entry::copy_of(hold.clone()) };
                (entry.hold.state, entry.hold.expires_at) = (State::Expired, view.now);
                lapsed.push(entry.change(id, Some(view.revision(id)))?);
            }
        }
        unseen += self.write(&[], &lapsed).await?.into_iter().filter(|is_made| *is_made).count();
        self.count(Event::LateClaim, if follows_tables && is_guarded { unseen } else { 0 });
        Ok(missing.len())
    }

    /// The shadow may have missed a claim, or have made one that Redis refused. Only the ledger's list counts.
    async fn use_ledger_claims(&self, holds: &mut Records, now: Timestamp) -> Result<()> {
        for hold in holds.values_mut().filter(|hold| hold.state == State::Claimed) {
            (hold.state, hold.expires_at, hold.claimed) = (State::Expired, now, Vec::new());
        }
        let claims = self.pod.0.ledger.claims(self.shop, &Vec::from_iter(holds.keys().cloned())).await?;
        holds.extend(claims);
        Ok(())
    }

    /// Ends the holds that the ledger has sold. It needs no reservation table.
    pub(super) async fn adopt_claims_of_live(&self) -> Result<usize> {
        let mut adopted = 0;
        for ids in Vec::from_iter(self.ids_taking_stock().await?).chunks(PAGE) {
            adopted += self.adopt(&self.pod.0.ledger.claims(self.shop, ids).await?).await?;
        }
        Ok(adopted)
    }

    /// Adopts the source's live holds. Redis's own are compared first, since some may have ended and free stock.
    pub(super) async fn adopt_live(&self, limit: Option<Duration>) -> Result<usize> {
        let mut adopted = 0;
        for ids in [self.ids_taking_stock().await?, self.in_source(limit, |tables| tables.held_ids(self.shop)).await?] {
            for ids in Vec::from_iter(ids).chunks(PAGE) {
                adopted += self.adopt(&self.in_source(limit, |tables| tables.holds(self.shop, ids)).await?).await?;
            }
        }
        Ok(adopted)
    }

    /// Reads from the tables that Redis is catching up on, and finds nothing if there are none.
    pub(crate) async fn in_source<'a, T: Default, F>(
        &'a self,
        limit: Option<Duration>,
        read: impl FnOnce(&'a Tables) -> F,
    ) -> Result<T>
    where
        F: Future<Output = holdup_core::Result<T>>,
    {
        let read = |tables| tokio::time::timeout(limit.unwrap_or(Duration::MAX), read(tables));
        match self.term.phase {
            Phase::CatchingUp(Source::Tables) => Ok(read(&self.pod.0.tables).await??),
            Phase::CatchingUp(Source::Shadow) => {
                skip_if_broken(read(&self.shadow()?.tables).await?.map_err(Error::from))
            }
            Phase::CatchingUp(Source::Claims) | Phase::Steady | Phase::Moving => Ok(T::default()),
        }
    }

    /// The reservations that hold stock in Redis or in `tables`.
    pub(super) async fn live_ids(&self, tables: &Tables) -> Result<Vec<ReservationId>> {
        let mut ids = self.ids_taking_stock().await?;
        ids.extend(tables.held_ids(self.shop).await?);
        Ok(ids.into_iter().collect())
    }

    pub(super) async fn ids_taking_stock(&self) -> Result<BTreeSet<ReservationId>> {
        let (mut ids, counters) = (BTreeSet::new(), self.pod.counters(self.term.stage)?);
        for page in 0.. {
            let records = counters.read(self.scope(), Select::Taking(page * PAGE), &[]).await?.records;
            let is_last = records.len() < PAGE;
            ids.extend(records.into_iter().map(|(id, ..)| id));
            if is_last {
                break;
            }
        }
        Ok(ids)
    }

    /// The rows of the ledger that are later than their counters.
    pub(super) async fn counts_ahead(&self, counts: &[Count]) -> Result<Vec<Count>> {
        let mut ahead = Vec::new();
        for counts in pages_of_whole_items(counts) {
            let view = self.peek(&distinct(counts.iter().map(|count| &count.item))).await?;
            let known = |count: &Count| view.counter(&count.item, &count.location).map_or(0, |(own, _)| own.version);
            ahead.extend(counts.iter().filter(|count| count.version > known(count)).cloned());
        }
        Ok(ahead)
    }

    pub(super) async fn copy_counts(&self, counts: &[Count]) -> Result<()> {
        for counts in counts.chunks(PAGE) {
            self.write(counts, &[]).await?;
        }
        Ok(())
    }

    pub(super) async fn ledger(&self) -> Result<Vec<Count>> {
        let mut counts: Vec<Count> = Vec::new();
        loop {
            let after = counts.last().map(|last| (&last.item, &last.location));
            let page = self.pod.0.ledger.counts_page(self.shop, after, 10 * PAGE).await?;
            let is_last = page.len() < 10 * PAGE;
            counts.extend(page);
            if is_last {
                return Ok(counts);
            }
        }
    }

    /// A claim frees its units in the same write that lowers their count.
    async fn counts_of_claims(&self, holds: &Records) -> Result<Vec<Count>> {
        let sold: Vec<_> =
            holds.values().flat_map(|hold| &hold.claimed).map(|line| (&line.item, &line.location)).collect();
        if sold.is_empty() { Ok(Vec::new()) } else { Ok(self.pod.0.ledger.counts_at(self.shop, &sold).await?) }
    }
}

/// Pages of the ledger's rows that split no item. A read of an item brings all its locations, so each is read once.
pub(super) fn pages_of_whole_items(mut counts: &[Count]) -> impl Iterator<Item = &[Count]> {
    std::iter::from_fn(move || {
        let end = (PAGE..counts.len()).find(|&next| counts[next].item != counts[next - 1].item);
        counts.split_off(..end.unwrap_or(counts.len())).filter(|page| !page.is_empty())
    })
}

/// Whether the shadow has seen a change that a restored Redis has lost, for a hold with no saved decision. A later
/// change rarely has an earlier deadline.
fn is_later(in_shadow: &ExternalRecord, in_redis: &ExternalRecord) -> bool {
    let Ok(apart) = SystemTime::from(in_shadow.expires_at).duration_since(in_redis.expires_at.into()) else {
        return false;
    };
    match in_shadow.state {
        State::Released => in_redis.state != State::Released,
        State::Held => apart > SHADOW_DEADLINE_SLACK || totals(&in_shadow.lines) != totals(&in_redis.lines),
        State::Claimed | State::Expired => false,
    }
}

/// A shadow that will not recover by itself, as after a dropped table, must not keep the pod catching up for ever.
pub(super) fn skip_if_broken<T: Default>(from_shadow: Result<T>) -> Result<T> {
    match from_shadow {
        Err(Error::Core(error)) if !error.is_retryable() => {
            tracing::warn!(%error, "the shadow's tables are passed over");
            Ok(T::default())
        }
        result => result,
    }
}
