//! Sends each request to the store that decides.

use std::time::{Duration, Instant};

use holdup_core::{
    Cart, ClaimOutcome, ExtendOutcome, Quantities, ReleaseOutcome, Reservation, ReservationId, ReserveOutcome, ShopId,
    Ttl,
};
use tokio::time::{sleep, timeout};

use crate::figures::{Event, Store};
use crate::request::{Claim, Extend, Refusal, Release, Request, Reserve};
use crate::stage::{Phase, Source};
use crate::stores::Stores;
use crate::watch::POLL_EVERY;
use crate::{Error, Pod, Result, Stage, mirror, shadow};

const PAUSE_DURING_STEP: Duration = Duration::from_millis(20);

/// One shop's stock and reservations, at whatever stage its pod is.
///
/// The methods match those of [`holdup_core::Shop`]. A request that meets a change of stage is retried in the new one.
#[derive(Clone)]
pub struct Shop {
    pub(crate) pod: Pod,
    pub(crate) id: ShopId,
}

/// Reservations.
impl Shop {
    /// Holds all of a cart, or nothing.
    pub async fn reserve(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> Result<ReserveOutcome> {
        self.serve(id, Reserve { cart: cart.clone(), ttl, replaces: false }).await
    }

    /// The same, but swaps another cart that the id holds.
    pub async fn replace(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> Result<ReserveOutcome> {
        self.serve(id, Reserve { cart: cart.clone(), ttl, replaces: true }).await
    }

    /// Deducts what is held from on-hand stock.
    pub async fn claim(&self, id: &ReservationId) -> Result<ClaimOutcome> {
        self.serve(id, Claim(None)).await
    }

    /// Claims part of what is held, and frees the rest.
    pub async fn claim_part(&self, id: &ReservationId, part: &Quantities) -> Result<ClaimOutcome> {
        self.serve(id, Claim(Some(part.clone()))).await
    }

    /// Frees what is held, and rules out a later claim.
    pub async fn release(&self, id: &ReservationId) -> Result<ReleaseOutcome> {
        self.serve(id, Release).await
    }

    /// Keeps a live hold for at least `ttl` from now.
    pub async fn extend(&self, id: &ReservationId, ttl: Ttl) -> Result<ExtendOutcome> {
        self.serve(id, Extend(ttl)).await
    }

    /// Looks up a reservation.
    pub async fn reservation(&self, id: &ReservationId) -> Result<Option<Reservation>> {
        self.in_term(|stores| async move {
            if !stores.term.stage.redis_decides() {
                let found = stores.core().reservation(id).await?;
                if found.is_none() {
                    confirm_no_kill(&stores).await?;
                }
                return Ok(found);
            }
            let view = stores.find(id).await?;
            Ok(view.hold(id).map(|hold| hold.to_reservation(id, view.now)))
        })
        .await
    }
}

impl Shop {
    async fn serve<R: Request>(&self, id: &ReservationId, request: R) -> Result<R::Outcome> {
        let asked = &request;
        let (stores, (outcome, decision)) = self
            .in_term(|stores| async move {
                let started = Instant::now();
                let (store, result) = if stores.term.stage.redis_decides() {
                    let in_time = timeout(self.pod.0.timeout, Box::pin(asked.in_redis(&stores, id)));
                    (Store::Redis, in_time.await.map_err(Error::from).flatten())
                } else {
                    (Store::Mysql, in_mysql(&stores, id, asked).await.map(|outcome| (outcome, None)))
                };
                if stores.term.stage != Stage::MysqlOnly
                    && !matches!(result, Err(Error::StageChanged | Error::CountersLost))
                {
                    stores.count(if result.is_ok() { Event::Served } else { Event::Failed }, 1);
                    self.pod.0.figures.time(stores.term, store, started.elapsed());
                }
                Ok((stores, result?))
            })
            .await?;
        match (stores.term.stage, stores.term.phase) {
            (Stage::Shadow, Phase::Steady | Phase::CatchingUp(Source::Shadow)) => {
                shadow::repeat(stores, id, request, outcome.clone(), decision);
            }
            (Stage::Mysql, _) if R::comparable(&outcome).leaves.is_ok() => mirror::follow(&stores, [id.clone()], []),
            _ => {}
        }
        Ok(outcome)
    }

    /// Runs `work` in the current term, and again if the term has changed.
    pub(crate) async fn in_term<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Stores) -> F) -> Result<T> {
        let (pod, started) = (&self.pod, Instant::now());
        loop {
            let term = pod.0.watch.term().await?;
            let attempt = async {
                if term.stage != Stage::MysqlOnly {
                    pod.refuse_wrong_redis(term).await?;
                }
                if term.phase == Phase::Moving {
                    Err(Error::StageChanged)
                } else {
                    work(pod.stores(term, self.id)).await
                }
            };
            let result = attempt.await;
            let error = match result {
                Err(error) if started.elapsed() < pod.0.timeout => error,
                result => return result,
            };
            match error {
                Error::StageChanged | Error::CountersLost => {
                    if Box::pin(pod.recover(&error)).await? == term {
                        sleep(PAUSE_DURING_STEP).await;
                    }
                }
                // The error may come from an old stage, which an unreachable Redis could not fence.
                Error::Counters(_) | Error::NeedsRedis(_) | Error::WrongRedis { .. } | Error::WrongStage { .. }
                    if pod.0.watch.current().await?.term.epoch != term.epoch => {}
                error => return Err(error),
            }
        }
    }
}

/// Checks the stage before MySQL's `not_found` or the like is passed on. After a kill, Redis may have that reservation.
async fn confirm_no_kill(stores: &Stores) -> Result<()> {
    if stores.term.stage == Stage::Mysql && stores.pod.0.watch.current().await?.term.epoch != stores.term.epoch {
        return Err(Error::StageChanged);
    }
    Ok(())
}

/// Only the core's claims are fenced by the stage. Any other answer is passed on only if this term was current within
/// the last [`SEEN_WITHIN`](crate::SEEN_WITHIN), and a step waits that long before it reads the tables.
async fn in_mysql<R: Request>(stores: &Stores, id: &ReservationId, request: &R) -> Result<R::Outcome> {
    let (core, watch) = (stores.core(), &stores.pod.0.watch);
    let term_is_over = async {
        // Buyers who wait for a locked table are freed by the kill switch.
        loop {
            sleep(POLL_EVERY).await;
            if watch.term().await.is_ok_and(|term| term.epoch != stores.term.epoch) {
                return;
            }
        }
    };
    let result = tokio::select! {
        biased;
        result = request.in_mysql(&core, id) => result,
        () = term_is_over, if stores.term.stage == Stage::Mysql => return Err(Error::StageChanged),
    };
    let term = match &result {
        Ok(outcome) => {
            if R::comparable(outcome).leaves == Err(Refusal::Reservation) {
                confirm_no_kill(stores).await?;
            }
            watch.term().await?
        }
        // A fenced claim fails with a database error.
        Err(holdup_core::Error::Database { .. }) => watch.current().await?.term,
        Err(_) => stores.term,
    };
    if term.epoch == stores.term.epoch { Ok(result?) } else { Err(Error::StageChanged) }
}
