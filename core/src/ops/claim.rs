//! Claim: the deduction and the end of the hold, in one transaction, which may be the caller's.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use super::late_claim::LateClaims;
use super::{Batched, Verdict, shortcut};
use crate::book::{Book, Patience};
use crate::db::{Database, Session, Tag};
use crate::reservation::{Placed, Record, public_lines, totals};
use crate::{ClaimOutcome, Error, Item, Operation, Quantities, ReservationId, Result, ShopId, Shortage, State};

#[derive(Debug)]
pub(crate) struct Claim {
    pub(super) id: ReservationId,
    /// `None` claims all that was held.
    pub(super) part: Option<Quantities>,
    /// An earlier round found its stock cut below the hold, so it looks for more as a late claim does.
    is_displaced: bool,
}

pub(super) type Wanted = BTreeMap<Item, u32>;

impl Batched for Claim {
    type Outcome = ClaimOutcome;
    const OPERATION: Operation = Operation::Claim;
    const TAG: Tag = Tag::Claim;

    fn id(&self) -> &ReservationId {
        &self.id
    }

    async fn shortcut(&self, database: &Database, shop: ShopId) -> Option<ClaimOutcome> {
        if database.config.shares_claims { None } else { shortcut::claim(database, shop, self).await }
    }

    async fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        patience: &Patience,
    ) -> Result<Vec<Verdict<ClaimOutcome>>> {
        session.begin();
        let mut book = Book::new(patience);
        let verdicts = decide(session, &mut book, batch).await?;
        book.commit(session).await?;
        Ok(verdicts)
    }
}

/// A claim that is found to be displaced has locked its own ledger rows, and the caller's transaction keeps them. So it
/// takes the other locations' only if they are free. If not, the caller's next try waits for them all in order.
pub(crate) async fn in_callers_transaction(session: &mut Session<'_>, mut claim: Claim) -> Result<ClaimOutcome> {
    claim.is_displaced = session.memory().take_displaced(session.shop, &claim.id);
    let mut book = Book::new(&Patience::default());
    let mut verdicts = decide(session, &mut book, slice::from_mut(&mut claim)).await;
    // A refusal looks again too, since a scan that had to wait misses a location that was stocked behind it.
    if let Ok([Verdict::Again | Verdict::Done(ClaimOutcome::SoldOut { .. })]) = verdicts.as_deref() {
        book = Book::without_waiting();
        verdicts = decide(session, &mut book, slice::from_mut(&mut claim)).await;
    }
    match verdicts.map(|mut verdicts| verdicts.pop()) {
        Ok(Some(Verdict::Done(outcome))) if outcome.is_refusal() => Ok(outcome),
        Ok(Some(Verdict::Done(outcome))) => book.commit(session).await.map(|()| outcome),
        undecided => {
            if claim.is_displaced {
                session.memory().saw_displaced(session.shop, &claim.id);
            }
            Err(undecided.err().unwrap_or(Error::Busy))
        }
    }
}

async fn decide(session: &mut Session<'_>, book: &mut Book, batch: &mut [Claim]) -> Result<Vec<Verdict<ClaimOutcome>>> {
    book.lock_reservations(session, batch.iter().map(Claim::id).collect()).await?;

    let mut keys = BTreeSet::new();
    let (mut plain, mut late) = (Vec::new(), LateClaims::default());
    for claim in &*batch {
        if let Ok((record, wanted)) = claim.examine(book) {
            keys.extend(record.allotted_keys().cloned());
            if claim.is_displaced || record.state_at(book.now) == State::Expired {
                late.add(&claim.id, record, &wanted);
            } else if claim.part.is_none() {
                plain.push(&claim.id);
            }
        }
    }
    if late.is_empty() {
        book.write_ahead(session, &plain).await?;
        book.lock_ledger(session, &keys).await?;
    } else {
        late.lock(session, book, keys).await?;
    }
    batch.iter_mut().map(|claim| claim.apply(book, &late)).collect()
}

impl Claim {
    pub(crate) fn new(id: &ReservationId, part: Option<&Quantities>) -> Self {
        Self { id: id.clone(), part: part.cloned(), is_displaced: false }
    }

    /// What there is to deduct, or else the verdict.
    fn examine<'a>(&self, book: &'a Book) -> Result<(&'a Record, Wanted), Verdict<ClaimOutcome>> {
        if let Some(blocker) = book.busy_reservation(&self.id) {
            return Err(Verdict::Blocked(blocker));
        }
        let record = book.record(&self.id).ok_or(Verdict::Done(ClaimOutcome::NotFound))?;
        let held = totals(&record.detail.lines);
        let fits = |part: &Quantities| part.iter().all(|(item, wanted)| held.get(item).is_some_and(|n| wanted <= *n));
        let wanted = match &self.part {
            _ if record.state == State::Released => return Err(Verdict::Done(ClaimOutcome::AlreadyReleased)),
            None => held,
            Some(part) if fits(part) => part.iter().map(|(item, wanted)| (item.clone(), wanted)).collect(),
            Some(_) => return Err(Verdict::Done(ClaimOutcome::Conflict)),
        };
        match record.claimed_lines() {
            [] => Ok((record, wanted)),
            lines if totals(lines) == wanted => {
                Err(Verdict::Done(ClaimOutcome::Claimed { lines: public_lines(lines) }))
            }
            _ => Err(Verdict::Done(ClaimOutcome::Conflict)),
        }
    }

    fn apply(&mut self, book: &mut Book, late: &LateClaims) -> Result<Verdict<ClaimOutcome>> {
        let (record, wanted) = match self.examine(book) {
            Ok((record, wanted)) => (record.clone(), wanted),
            Err(verdict) => return Ok(verdict),
        };
        if let Some(blocker) = book.busy_hold(&self.id) {
            return Ok(Verdict::Blocked(blocker));
        }
        let is_plain = record.state == State::Held && !self.is_displaced;
        let placed = if is_plain {
            // Stock may have been cut below what is held. Claims are then served while it lasts.
            let mut on_hand = Vec::new();
            for line in &record.detail.lines {
                on_hand.push(book.shelf(&line.key)?.ledger.map_or(0, |ledger| ledger.on_hand));
            }
            from_own_lines(&record, &wanted, on_hand)
        } else {
            late.place(book, &record, &wanted)
        };
        match placed {
            Ok(lines) => {
                let outcome = ClaimOutcome::Claimed { lines: public_lines(&lines) };
                book.give_back(record.allotted_lines())?;
                book.sell(&self.id, record, lines)?;
                Ok(Verdict::Done(outcome))
            }
            Err(_) if is_plain => {
                self.is_displaced = true;
                Ok(Verdict::Again)
            }
            Err(short) => match late.doubt(&short) {
                Some(blocker) => Ok(Verdict::Blocked(blocker)),
                None => Ok(Verdict::Done(ClaimOutcome::SoldOut { short })),
            },
        }
    }
}

/// Takes `wanted` from a reservation's lines in order, and no more from each than its entry in `limits`.
pub(super) fn from_own_lines(record: &Record, wanted: &Wanted, limits: Vec<i64>) -> Result<Vec<Placed>, Vec<Shortage>> {
    let mut missing = wanted.clone();
    let mut lines = Vec::new();
    for (line, limit) in record.detail.lines.iter().zip(limits) {
        let Some(missing) = missing.get_mut(&line.key.item) else { continue };
        let quantity = limit.clamp(0, line.quantity.min(*missing).into()) as u32;
        if quantity > 0 {
            *missing -= quantity;
            lines.push(Placed { quantity, ..line.clone() });
        }
    }
    let short = missing.into_iter().filter(|(_, missing)| *missing > 0);
    let short: Vec<_> = short
        .map(|(item, missing)| Shortage { wanted: wanted[&item], available: wanted[&item] - missing, item })
        .collect();
    if short.is_empty() { Ok(lines) } else { Err(short) }
}
