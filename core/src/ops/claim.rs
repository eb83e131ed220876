//! Claim: the deduction and the end of the hold, in one transaction, which may be the caller's.
//!
//! A hold owns its units while on-hand stock covers every hold, so its deduction is left pending and no ledger row is
//! locked. Only cut stock and expired reservations need the ledger, through `free_stock`.

use std::slice;

use super::free_stock::FreeStock;
use super::{Batched, Verdict};
use crate::model::keys::{ReservationKey, StockKey};
use crate::model::reservation::{Record, Totals, to_lines};
use crate::model::{lifecycle, placement};
use crate::store::{LockWait, Session, Tag, UnitOfWork, locations, procedure};
use crate::{ClaimOutcome, Error, Operation, Quantities, Result, State};

#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) key: ReservationKey,
    /// `None` claims all that was held.
    pub(crate) part: Option<Quantities>,
}

impl Batched for Claim {
    type Outcome = ClaimOutcome;
    const OPERATION: Operation = Operation::Claim;
    const TAG: Tag = Tag::Claim;

    fn key(&self) -> &ReservationKey {
        &self.key
    }

    async fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        lock_wait: &LockWait,
    ) -> Result<Vec<Verdict<ClaimOutcome>>> {
        session.begin();
        let mut work = UnitOfWork::new(lock_wait);
        work.lock_reservations_to_claim(session, batch.iter().map(Claim::key).collect()).await?;
        // Live holds need nothing but their guards, which are seldom flagged and so are checked with the writes.
        if work.records().all(|record| record.state_at(work.now) != State::Expired) {
            work.assume_covered();
            let verdicts = decide(session, &mut work, batch).await?;
            if work.commit_if_covered(session).await? {
                return Ok(verdicts);
            }
        }
        work.share_guards(session).await?;
        let verdicts = decide(session, &mut work, batch).await?;
        work.commit(session).await?;
        Ok(verdicts)
    }
}

/// A whole hold is claimed by the procedure that other languages call. What that refuses, such as a repeat or an expired
/// reservation, is decided here on the locks that it took.
pub(crate) async fn in_callers_transaction(session: &mut Session<'_>, claim: &Claim) -> Result<ClaimOutcome> {
    if claim.part.is_none()
        && let Some(record) = procedure::claim(session, &claim.key).await?
    {
        return Ok(ClaimOutcome::Claimed { lines: to_lines(&record.claimed) });
    }
    let mut work = UnitOfWork::new(&LockWait::default());
    work.lock_reservations_to_claim(session, vec![&claim.key]).await?;
    work.share_guards(session).await?;
    match decide(session, &mut work, slice::from_ref(claim)).await?.pop() {
        Some(Verdict::Done(outcome)) if outcome.is_refusal() => Ok(outcome),
        Some(Verdict::Done(outcome)) => work.commit(session).await.map(|()| outcome),
        Some(Verdict::Again | Verdict::Blocked(_)) | None => Err(Error::Busy),
    }
}

async fn decide(
    session: &mut Session<'_>,
    work: &mut UnitOfWork,
    batch: &[Claim],
) -> Result<Vec<Verdict<ClaimOutcome>>> {
    // A location that has closed serves only live holds.
    let lapsed = work.records().filter(|record| record.is_lapsed(work.now)).flat_map(Record::allotted_keys);
    let shipping = locations::shipping(session, lapsed.map(StockKey::location_key).collect()).await?;
    let is_closed = |key: &StockKey| shipping.get(&key.location_key()).is_some_and(|shipping| !shipping.sells);

    let mut free_stock = FreeStock::default();
    for claim in batch {
        let needs_ledger = |record: &Record| {
            record.state == State::Expired
                || record
                    .allotted_keys()
                    .any(|key| !work.is_covered(key) || (record.is_lapsed(work.now) && is_closed(key)))
        };
        if work.record(&claim.key).is_some_and(needs_ledger)
            && let Ok((record, wanted)) = claim.examine(work)
        {
            free_stock.add(work, &claim.key, record, &wanted);
        }
    }
    free_stock.lock(session, work).await?;
    batch.iter().map(|claim| claim.apply(work, &free_stock)).collect()
}

impl Claim {
    /// What there is to deduct, or else the verdict.
    fn examine<'a>(&self, work: &'a UnitOfWork) -> Result<(&'a Record, Totals), Verdict<ClaimOutcome>> {
        if let Some(blocker) = work.busy_reservation(&self.key) {
            return Err(Verdict::Blocked(blocker));
        }
        lifecycle::claim(work.record(&self.key), self.part.as_ref()).map_err(Verdict::Done)
    }

    fn apply(&self, work: &mut UnitOfWork, free_stock: &FreeStock) -> Result<Verdict<ClaimOutcome>> {
        let (record, wanted) = match self.examine(work) {
            Ok(found) => found,
            Err(verdict) => return Ok(verdict),
        };
        let must_expire = record.is_lapsed(work.now) && free_stock.serves(&self.key);
        if let Some(blocker) =
            work.busy_stock(record.allotted_keys().filter(|key| must_expire || !work.is_covered(key)))
        {
            return Ok(Verdict::Blocked(blocker));
        }
        // Another claim of the batch needed its lapsed units.
        if record.state == State::Expired && !free_stock.serves(&self.key) {
            return Ok(Verdict::Again);
        }
        let one_location = record.routing.one_location;
        let placed = placement::place_claim(record, &wanted, &free_stock.view(work, self.key.shop));
        Ok(match placed {
            Ok(lines) => {
                work.claim(&self.key, &lines)?;
                Verdict::Done(ClaimOutcome::Claimed { lines })
            }
            Err(short) => {
                // A cart that ships from one location may be short because of any of its items.
                let others = wanted.keys().filter(|_| one_location);
                match free_stock.blocker(self.key.shop, short.iter().map(|shortage| &shortage.item).chain(others)) {
                    Some(blocker) => Verdict::Blocked(blocker),
                    None => Verdict::Done(ClaimOutcome::SoldOut { short }),
                }
            }
        })
    }
}
