//! Repeats one request on the shadow's tables, and compares the outcomes.
//!
//! An empty Redis is refilled from these tables. So they must get every hold that Redis acknowledged, even if Redis is
//! gone by then, and none that it refused.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use holdup_core::StockLevel;
use holdup_core::external::placement::{Level, Levels, place_cart};
use holdup_core::external::{Decision, ExternalRecord};
use holdup_core::{ReservationId, State};
use tokio::time::sleep;

use crate::figures::{Event, Mismatch, Store};
use crate::request::{ComparableOutcome, Refusal, Request, Reserve};
use crate::stage::Phase;
use crate::stores::Stores;
use crate::{Example, Result};

/// Long enough for other processes to repeat what Redis decided just before.
const SECOND_TRY_AFTER: Duration = Duration::from_millis(75);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

pub(super) async fn compare<R: Request>(
    stores: &Stores,
    id: &ReservationId,
    request: &R,
    outcome: &R::Outcome,
    decision: Option<&Decision>,
) -> Result<()> {
    let (decided, started) = (R::comparable(outcome), Instant::now());
    let mut found = ask_shadow(stores, id, request, &decided).await?;
    stores.pod.0.figures.time(stores.term, Store::Mysql, started.elapsed());
    if found != decided {
        // Requests reach the two stores in different orders.
        let mut pause = if decided.leaves.is_ok() { SECOND_TRY_AFTER } else { 2 * SECOND_TRY_AFTER };
        sleep(pause).await;
        // Another process may be slow to repeat the reserve that this request follows.
        let may_be_early = decided.leaves.is_ok() && found.leaves == Err(Refusal::Reservation);
        while may_be_early && pause < LONGEST_BACKOFF && stores.hold_in_shadow(id).await?.is_none() {
            pause *= 2;
            sleep(pause).await;
        }
        found = ask_shadow(stores, id, request, &decided).await?;
    }
    if found == decided {
        stores.count(Event::Compared, 1);
        return Ok(());
    }
    // Redis is asked only afterwards, since it may have lost the hold.
    let stored = match decision {
        Some(decision) => stores.put_in_shadow([(id.clone(), Some(decision.record.clone()))].into()).await,
        None => Ok(()),
    };
    let view = stores.read_one(id, &[]).await?;
    count_mismatch::<R>(stores, id, &decided, &found, view.hold(id));
    // One mismatch must not cause the next. But a Redis that is catching up may lack what the shadow rightly has.
    if stores.term.phase == Phase::Steady || view.hold(id).is_some() {
        stores.copy_to_shadow(&view, std::slice::from_ref(id)).await?;
    }
    stored
}

/// A request that Redis refused is checked by reading, so that it cannot make or change a hold.
async fn ask_shadow<R: Request>(
    stores: &Stores,
    id: &ReservationId,
    request: &R,
    decided: &ComparableOutcome,
) -> Result<ComparableOutcome> {
    match (decided.leaves, request.as_reserve()) {
        (Err(Refusal::Reservation), _) => {
            let word = match stores.hold_in_shadow(id).await?.map(|hold| hold.state) {
                None => "not_found",
                Some(_) if decided.word == "conflict" => "conflict",
                Some(State::Held) => "held",
                Some(State::Claimed) => "already_claimed",
                Some(State::Released) => "already_released",
                Some(State::Expired) => "expired",
            };
            Ok(ComparableOutcome::new(word, &[], decided.leaves))
        }
        (Err(Refusal::Stock), Some(reserve)) => preview_reserve(stores, id, reserve).await,
        // This includes a sold-out claim. Only the real ledger's claims count in a refill.
        _ => Ok(R::comparable(&request.in_mysql(&stores.shadow()?.tables.inventory().shop(stores.shop), id).await?)),
    }
}

async fn preview_reserve(stores: &Stores, id: &ReservationId, reserve: &Reserve) -> Result<ComparableOutcome> {
    let shadow = stores.shadow()?;
    let reads = reserve.cart.quantities().iter().map(|(item, _)| shadow.stock(stores.shop, item));
    let mut levels = Levels::new();
    for StockLevel { item, location, on_hand, held, .. } in try_join_all(reads).await?.into_iter().flatten() {
        levels.entry(item).or_default().insert(location, Level::new(on_hand, on_hand.saturating_sub_unsigned(held)));
    }
    let replaced = if reserve.replaces { stores.hold_in_shadow(id).await? } else { None };
    let replaced = replaced.filter(|hold| hold.state == State::Held).map_or_else(Vec::new, |hold| hold.lines);
    Ok(match place_cart(&reserve.cart, &replaced, &levels) {
        Ok(lines) => ComparableOutcome::new("reserved", &lines, Ok(State::Held)),
        Err(_) => ComparableOutcome::new("sold_out", &[], Err(Refusal::Stock)),
    })
}

fn count_mismatch<R: Request>(
    stores: &Stores,
    id: &ReservationId,
    decided: &ComparableOutcome,
    found: &ComparableOutcome,
    in_redis: Option<&ExternalRecord>,
) {
    let kind = match (decided.word, found.word) {
        (redis, mysql) if redis == mysql => Mismatch::Placement,
        (_, "sold_out") => Mismatch::SoldOutInMysql,
        ("sold_out", _) => Mismatch::SoldOutInRedis,
        _ => Mismatch::State,
    };
    let has_changed_since = decided.leaves.is_ok_and(|left| Some(left) != in_redis.map(|hold| hold.state));
    if kind == Mismatch::State && has_changed_since {
        return stores.count(Event::Overtaken, 1);
    }
    let (redis, mysql) = (describe(decided), describe(found));
    let example = Example { shop: stores.shop, id: id.clone(), operation: R::WORD.to_owned(), redis, mysql };
    stores.count(Event::Compared, 1);
    stores.pod.0.figures.mismatch(stores.term, kind, &example);
}

fn describe(outcome: &ComparableOutcome) -> String {
    const LINES_SHOWN: usize = 5;
    let lines = outcome.lines.iter().take(LINES_SHOWN);
    let lines = lines.map(|line| format!(" {}={}@{}", line.item, line.quantity, line.location));
    outcome.word.to_owned() + &lines.collect::<String>()
}
