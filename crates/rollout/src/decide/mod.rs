//! The Redis model: the core's operations, decided on counters.
//!
//! Each reads, decides, and writes on condition that the reservation is unchanged and its units are still free. If not,
//! somebody else has got ahead, and it looks again.

mod claim;

use std::time::SystemTime;

use holdup_core::outside::Hold;
use holdup_core::{Cart, ExtendOutcome, Item, ReleaseOutcome, ReservationId, ReserveOutcome, State, Timestamp, Ttl};

use crate::Result;
use crate::counters::Change;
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
    ) -> Result<ReserveOutcome> {
        let reserved =
            |hold: &Hold| ReserveOutcome::Reserved { lines: hold.lines.clone(), expires_at: hold.expires_at };
        let items = distinct(cart.quantities().iter().map(|(item, _)| item));
        loop {
            let view = self.settled(id, &items).await?;
            let own = match view.hold(id) {
                Some(hold) if hold.state == State::Claimed => return Ok(ReserveOutcome::AlreadyClaimed),
                Some(hold) if hold.state == State::Held && hold.is_for(cart) => return Ok(reserved(hold)),
                Some(hold) if hold.state == State::Held && !replaces => return Ok(ReserveOutcome::Conflict),
                Some(hold) if hold.state == State::Held => &hold.lines[..],
                _ => &[],
            };
            let free = |item: &Item| {
                let mut free = view.free(item);
                for line in own.iter().filter(|line| line.item == *item) {
                    *free.entry(line.location.clone()).or_default() += i64::from(line.quantity);
                }
                free
            };
            match Hold::of(cart, after(view.now, ttl), free) {
                Err(short) => return Ok(ReserveOutcome::SoldOut { short }),
                Ok(hold) if self.decide(id, &view, &self.entry(hold.clone())).await? => return Ok(reserved(&hold)),
                Ok(_) => {}
            }
        }
    }

    pub(crate) async fn release(&self, id: &ReservationId) -> Result<ReleaseOutcome> {
        loop {
            let view = self.find(id).await?;
            let Some(mut hold) = view.hold(id).cloned() else { return Ok(ReleaseOutcome::NotFound) };
            if hold.state == State::Claimed {
                return Ok(ReleaseOutcome::AlreadyClaimed);
            }
            hold.state = State::Released;
            if self.decide(id, &view, &self.entry(hold)).await? {
                return Ok(ReleaseOutcome::Released);
            }
        }
    }

    pub(crate) async fn extend(&self, id: &ReservationId, ttl: Ttl) -> Result<ExtendOutcome> {
        loop {
            let view = self.find(id).await?;
            let Some(mut hold) = view.hold(id).cloned() else { return Ok(ExtendOutcome::NotFound) };
            let expires_at = match hold.state {
                State::Claimed => return Ok(ExtendOutcome::AlreadyClaimed),
                State::Released => return Ok(ExtendOutcome::AlreadyReleased),
                State::Expired => return Ok(ExtendOutcome::Expired),
                State::Held => hold.expires_at.max(after(view.now, ttl)),
            };
            hold.expires_at = expires_at;
            if self.decide(id, &view, &self.entry(hold)).await? {
                return Ok(ExtendOutcome::Extended { expires_at });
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
            found = self.in_source(Some(SOURCE_READ_LIMIT), |books| books.holds(self.shop, ids)).await?;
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

    fn entry(&self, hold: Hold) -> Entry {
        Entry { hold, decided_in: self.term.epoch, claiming: None }
    }

    /// Says whether what was decided on `view` still holds, and is written.
    async fn decide(&self, id: &ReservationId, view: &View, entry: &Entry) -> Result<bool> {
        let change = Change { is_guarded: true, ..entry.change(id, Some(view.revision(id)))? };
        Ok(self.write(&[], &[change]).await? == [true])
    }
}

fn after(now: Timestamp, ttl: Ttl) -> Timestamp {
    (SystemTime::from(now) + ttl.duration()).into()
}
