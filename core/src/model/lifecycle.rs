//! What each request does to a reservation in each state. `Err` is the answer of a request that changes nothing.

use super::cart::{Cart, Quantities};
use super::outcome::{ClaimOutcome, ExtendOutcome, ReleaseOutcome, ReserveOutcome, Shortage};
use super::placement::{Stock, place_cart, place_claim};
use super::reservation::{AsLine, Line, RecordOf, State, Totals, lines_of, to_lines, totals};
use super::time::{Timestamp, Ttl};

/// The lines that the id gives up when the cart is placed.
pub fn reserve<'a, L: AsLine>(
    existing: Option<&'a RecordOf<L>>,
    cart: &Cart,
    replaces: bool,
    now: Timestamp,
    stock: &impl Stock,
) -> Result<&'a [L], ReserveOutcome> {
    let Some(record) = existing else { return Ok(&[]) };
    let is_repeat = || record.is_for(cart);
    match record.state_at(now) {
        State::Claimed => Err(ReserveOutcome::AlreadyClaimed),
        State::Held if is_repeat() && !should_move(record, stock) => Err(reserved(record)),
        State::Held if !replaces && !is_repeat() => Err(ReserveOutcome::Conflict),
        State::Held | State::Released | State::Expired => Ok(record.live_lines(now)),
    }
}

/// Where the cart of a reserve that [`reserve`] lets through goes. A live hold that moves keeps the lines that it can.
pub fn place<L: AsLine>(
    existing: Option<&RecordOf<L>>,
    cart: &Cart,
    now: Timestamp,
    stock: &impl Stock,
) -> Result<Vec<Line>, Vec<Shortage>> {
    match existing {
        Some(record) if record.state_at(now) == State::Held && record.is_for(cart) => {
            place_claim(record, &totals(&record.lines), stock)
        }
        _ => place_cart(cart, existing.map_or(&[], |record| record.live_lines(now)), stock),
    }
}

/// Whether a line's units are gone and its item may ship from elsewhere. `claim_reservation` cannot place a line, so it
/// tells the caller to reserve again.
fn should_move<L: AsLine>(record: &RecordOf<L>, stock: &impl Stock) -> bool {
    record.lines.iter().any(|line| {
        let sells = |location| stock.level(line.item(), location).is_some_and(|level| level.sells);
        stock.level(line.item(), line.location()).is_some_and(|level| level.claimable < line.quantity().into())
            && (lines_of(&record.lines, line.item()).len() > 1
                || record.routing.candidates(line.item(), stock).any(|at| at != line.location() && sells(at)))
    })
}

/// The answer once `record` is held.
pub fn reserved<L: AsLine>(record: &RecordOf<L>) -> ReserveOutcome {
    ReserveOutcome::Reserved { lines: to_lines(&record.lines), expires_at: record.expires_at }
}

/// The reservation, and the units to deduct for it. With no `part`, that is all that it held.
pub fn claim<'a, L: AsLine>(
    record: Option<&'a RecordOf<L>>,
    part: Option<&Quantities>,
) -> Result<(&'a RecordOf<L>, Totals), ClaimOutcome> {
    let record = record.ok_or(ClaimOutcome::NotFound)?;
    if record.state == State::Released {
        return Err(ClaimOutcome::AlreadyReleased);
    }
    let held = totals(&record.lines);
    let fits = |part: &Quantities| part.iter().all(|(item, wanted)| held.get(item).is_some_and(|n| wanted <= *n));
    let wanted = match part {
        None => held,
        Some(part) if fits(part) => part.iter().map(|(item, wanted)| (item.clone(), wanted)).collect(),
        Some(_) => return Err(ClaimOutcome::Conflict),
    };
    if record.state == State::Claimed { Err(claimed(record, &wanted)) } else { Ok((record, wanted)) }
}

/// The answer to a claim of `wanted` once `record` is claimed, perhaps by another request.
pub fn claimed<L: AsLine>(record: &RecordOf<L>, wanted: &Totals) -> ClaimOutcome {
    if totals(&record.claimed) == *wanted {
        ClaimOutcome::Claimed { lines: to_lines(&record.claimed) }
    } else {
        ClaimOutcome::Conflict
    }
}

/// The reservation to mark as released. An expired one is marked too, so that no late claim follows.
pub fn release<L>(record: Option<&RecordOf<L>>) -> Result<&RecordOf<L>, ReleaseOutcome> {
    match record.ok_or(ReleaseOutcome::NotFound)? {
        RecordOf { state: State::Claimed, .. } => Err(ReleaseOutcome::AlreadyClaimed),
        record => Ok(record),
    }
}

/// The reservation with its new deadline.
pub fn extend<L: AsLine + Clone>(
    record: Option<&RecordOf<L>>,
    ttl: Ttl,
    now: Timestamp,
) -> Result<RecordOf<L>, ExtendOutcome> {
    let record = record.ok_or(ExtendOutcome::NotFound)?;
    match record.state_at(now) {
        State::Claimed => Err(ExtendOutcome::AlreadyClaimed),
        State::Released => Err(ExtendOutcome::AlreadyReleased),
        State::Expired => Err(ExtendOutcome::Expired),
        // A delayed retry of a short extend must not undo a longer one.
        State::Held => Ok(RecordOf { expires_at: record.expires_at.max(ttl.deadline(now)), ..record.clone() }),
    }
}
