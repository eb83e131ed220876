//! The core's operations, decided on Redis counters by the rules of the core's model.
//!
//! Each reads, decides, and writes on condition that the reservation is unchanged and its units are still free. If not,
//! somebody else has got ahead, and it looks again.

mod claim;

use std::time::SystemTime;

use holdup_core::external::{Decision, ExternalRecord, Version, lifecycle};
use holdup_core::{Cart, ExtendOutcome, Item, ReleaseOutcome, ReservationId, ReserveOutcome, State, Ttl};

use crate::Result;
use crate::counters::Change;
use crate::request::Decided;
use crate::stage::Phase;
use crate::stores::{Entry, Stores, View, distinct};
use crate::upkeep::SOURCE_READ_LIMIT;

impl Stores {
    pub(crate) async fn reserve(
        &self,
        id: &ReservationId,
        cart: &Cart,
        ttl: Ttl,
        replaces: bool,
    ) -> Result<Decided<ReserveOutcome>> {
        let items = distinct(cart.quantities().iter().map(|(item, _)| item));
        loop {
            let view = self.settled(id, &items).await?;
            let placed = lifecycle::reserve(view.hold(id), cart, replaces, view.now, &view).and_then(|_| {
                lifecycle::place(view.hold(id), cart, view.now, &view)
                    .map_err(|short| ReserveOutcome::SoldOut { short })
            });
            let hold = match placed {
                Ok(lines) => ExternalRecord::held(cart, lines, ttl.deadline(view.now)),
                Err(repeat @ ReserveOutcome::Reserved { .. }) => return Ok((repeat, view.decision(id))),
                Err(refusal) => return Ok((refusal, None)),
            };
            if self.decide(id, &view, &self.entry(hold.clone())).await? {
                return Ok((lifecycle::reserved(&hold), Some(self.decision(id, &view, hold))));
            }
        }
    }

    pub(crate) async fn release(&self, id: &ReservationId) -> Result<Decided<ReleaseOutcome>> {
        loop {
            let view = self.find(id).await?;
            let mut hold = match lifecycle::release(view.hold(id)) {
                Ok(hold) => hold.clone(),
                Err(refusal) => return Ok((refusal, None)),
            };
            hold.state = State::Released;
            if self.decide(id, &view, &self.entry(hold.clone())).await? {
                return Ok((ReleaseOutcome::Released, Some(self.decision(id, &view, hold))));
            }
        }
    }

    pub(crate) async fn extend(&self, id: &ReservationId, ttl: Ttl) -> Result<Decided<ExtendOutcome>> {
        loop {
            let view = self.find(id).await?;
            let hold = match lifecycle::extend(view.hold(id), ttl, view.now) {
                Ok(hold) => hold,
                Err(refusal) => return Ok((refusal, None)),
            };
            let expires_at = hold.expires_at;
            if self.decide(id, &view, &self.entry(hold.clone())).await? {
                return Ok((ExtendOutcome::Extended { expires_at }, Some(self.decision(id, &view, hold))));
            }
        }
    }

    /// A reservation that should exist. One that the counters lack is looked for wherever else it may be.
    pub(crate) async fn find(&self, id: &ReservationId) -> Result<View> {
        let view = self.settled(id, &[]).await?;
        // Counters that are catching up may have missed its claim.
        if view.hold(id).is_some_and(|hold| hold.state == State::Claimed || self.term.phase == Phase::Steady) {
            return Ok(view);
        }
        let ids = std::slice::from_ref(id);
        let mut found = self.pod.0.ledger.claims(self.shop, ids).await?;
        if found.is_empty() && view.entry(id).is_none() {
            found = self.in_source(Some(SOURCE_READ_LIMIT), |tables| tables.holds(self.shop, ids)).await?;
        }
        self.adopt(&found).await?;
        self.settled(id, &[]).await
    }

    /// A view in which the reservation has no claim under way. Whoever finds one finishes it.
    async fn settled(&self, id: &ReservationId, items: &[Item]) -> Result<View> {
        self.ensure_loaded().await?;
        loop {
            let view = self.read_one(id, items).await?.filled()?;
            match view.entries.get(id) {
                Some((revision, entry)) if entry.claiming.is_some() => self.finish_claim(id, *revision, entry).await?,
                _ => return Ok(view),
            }
        }
    }

    fn entry(&self, hold: ExternalRecord) -> Entry {
        Entry { hold, decided_in: self.term.epoch, claiming: None }
    }

    /// Its revision is above that of the record which it replaced, and at most the one that its write was given.
    fn decision(&self, id: &ReservationId, view: &View, record: ExternalRecord) -> Decision {
        let now = SystemTime::from(view.now).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let revision = u64::try_from(now.as_micros()).unwrap_or(u64::MAX).max(view.revision(id).0 + 1);
        Decision { version: Version { epoch: self.term.epoch, revision }, record }
    }

    /// Says whether what was decided on `view` still holds, and is written.
    async fn decide(&self, id: &ReservationId, view: &View, entry: &Entry) -> Result<bool> {
        let change = Change { is_guarded: true, ..entry.change(id, Some(view.revision(id)))? };
        Ok(self.write(&[], &[change]).await? == [true])
    }
}
