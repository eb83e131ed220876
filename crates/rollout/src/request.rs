//! The four writes to a reservation, in a form that either store can serve.

use holdup_core::external::Decision;
use holdup_core::{
    Cart, ClaimOutcome, ExtendOutcome, Line, Quantities, ReleaseOutcome, ReservationId, ReserveOutcome, Shop, State,
    Ttl,
};

use crate::Result;
use crate::stores::Stores;

/// An outcome from Redis, and the reservation that it acknowledges. A refusal has none, and a claim is in the ledger.
pub(crate) type Decided<T> = (T, Option<Decision>);

pub(crate) trait Request: Send + Sync + 'static {
    type Outcome: Clone + Send + Sync;
    const WORD: &str;

    fn in_mysql(
        &self,
        shop: &Shop,
        id: &ReservationId,
    ) -> impl Future<Output = holdup_core::Result<Self::Outcome>> + Send;
    fn in_redis(
        &self,
        stores: &Stores,
        id: &ReservationId,
    ) -> impl Future<Output = Result<Decided<Self::Outcome>>> + Send;
    fn comparable(outcome: &Self::Outcome) -> ComparableOutcome;

    fn as_reserve(&self) -> Option<&Reserve> {
        None
    }
}

/// The part of an outcome that both stores must agree on. It omits deadlines and shortages, which depend on timing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ComparableOutcome {
    pub(crate) word: &'static str,
    pub(crate) lines: Vec<Line>,
    /// The state that the request leaves.
    pub(crate) leaves: Result<State, Refusal>,
}

/// What a refusal is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    Stock,
    /// The reservation's state, as with `not_found`.
    Reservation,
}

impl ComparableOutcome {
    pub(crate) fn new(word: &'static str, lines: &[Line], leaves: Result<State, Refusal>) -> Self {
        Self { word, lines: lines.to_vec(), leaves }
    }
}

pub(crate) struct Reserve {
    pub(crate) cart: Cart,
    pub(crate) ttl: Ttl,
    pub(crate) replaces: bool,
}

impl Request for Reserve {
    type Outcome = ReserveOutcome;
    const WORD: &str = "reserve";

    async fn in_mysql(&self, shop: &Shop, id: &ReservationId) -> holdup_core::Result<ReserveOutcome> {
        if self.replaces {
            shop.replace(id, &self.cart, self.ttl).await
        } else {
            shop.reserve(id, &self.cart, self.ttl).await
        }
    }

    async fn in_redis(&self, stores: &Stores, id: &ReservationId) -> Result<Decided<ReserveOutcome>> {
        stores.reserve(id, &self.cart, self.ttl, self.replaces).await
    }

    fn as_reserve(&self) -> Option<&Reserve> {
        Some(self)
    }

    fn comparable(outcome: &ReserveOutcome) -> ComparableOutcome {
        match outcome {
            ReserveOutcome::Reserved { lines, .. } => ComparableOutcome::new(outcome.word(), lines, Ok(State::Held)),
            ReserveOutcome::SoldOut { .. } => ComparableOutcome::new(outcome.word(), &[], Err(Refusal::Stock)),
            _ => ComparableOutcome::new(outcome.word(), &[], Err(Refusal::Reservation)),
        }
    }
}

pub(crate) struct Claim(pub(crate) Option<Quantities>);

impl Request for Claim {
    type Outcome = ClaimOutcome;
    const WORD: &str = "claim";

    async fn in_mysql(&self, shop: &Shop, id: &ReservationId) -> holdup_core::Result<ClaimOutcome> {
        match &self.0 {
            Some(part) => shop.claim_part(id, part).await,
            None => shop.claim(id).await,
        }
    }

    async fn in_redis(&self, stores: &Stores, id: &ReservationId) -> Result<Decided<ClaimOutcome>> {
        Ok((stores.claim(id, self.0.as_ref()).await?, None))
    }

    fn comparable(outcome: &ClaimOutcome) -> ComparableOutcome {
        match outcome {
            ClaimOutcome::Claimed { lines } => ComparableOutcome::new(outcome.word(), lines, Ok(State::Claimed)),
            ClaimOutcome::SoldOut { .. } => ComparableOutcome::new(outcome.word(), &[], Err(Refusal::Stock)),
            _ => ComparableOutcome::new(outcome.word(), &[], Err(Refusal::Reservation)),
        }
    }
}

pub(crate) struct Release;

impl Request for Release {
    type Outcome = ReleaseOutcome;
    const WORD: &str = "release";

    async fn in_mysql(&self, shop: &Shop, id: &ReservationId) -> holdup_core::Result<ReleaseOutcome> {
        shop.release(id).await
    }

    async fn in_redis(&self, stores: &Stores, id: &ReservationId) -> Result<Decided<ReleaseOutcome>> {
        stores.release(id).await
    }

    fn comparable(outcome: &ReleaseOutcome) -> ComparableOutcome {
        ComparableOutcome::new(
            outcome.word(),
            &[],
            if outcome.is_refusal() { Err(Refusal::Reservation) } else { Ok(State::Released) },
        )
    }
}

pub(crate) struct Extend(pub(crate) Ttl);

impl Request for Extend {
    type Outcome = ExtendOutcome;
    const WORD: &str = "extend";

    async fn in_mysql(&self, shop: &Shop, id: &ReservationId) -> holdup_core::Result<ExtendOutcome> {
        shop.extend(id, self.0).await
    }

    async fn in_redis(&self, stores: &Stores, id: &ReservationId) -> Result<Decided<ExtendOutcome>> {
        stores.extend(id, self.0).await
    }

    fn comparable(outcome: &ExtendOutcome) -> ComparableOutcome {
        ComparableOutcome::new(
            outcome.word(),
            &[],
            if outcome.is_refusal() { Err(Refusal::Reservation) } else { Ok(State::Held) },
        )
    }
}
