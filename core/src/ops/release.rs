use super::{Batched, Verdict};
use crate::book::{Book, Patience};
use crate::db::{Session, Tag};
use crate::{Operation, ReleaseOutcome, ReservationId, Result, State};

#[derive(Debug)]
pub(crate) struct Release(pub(crate) ReservationId);

impl Batched for Release {
    type Outcome = ReleaseOutcome;
    const OPERATION: Operation = Operation::Release;
    const TAG: Tag = Tag::Release;

    fn id(&self) -> &ReservationId {
        &self.0
    }

    async fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        patience: &Patience,
    ) -> Result<Vec<Verdict<ReleaseOutcome>>> {
        session.begin();
        let mut book = Book::new(patience);
        book.lock_reservations(session, batch.iter().map(Self::id).collect()).await?;
        let keys = book.records().flat_map(|(_, record)| record.allotted_keys()).cloned().collect();
        book.lock_ledger(session, &keys).await?;

        let verdicts = batch.iter().map(|Self(id)| release(&mut book, id)).collect::<Result<_>>()?;
        book.commit(session).await?;
        Ok(verdicts)
    }
}

fn release(book: &mut Book, id: &ReservationId) -> Result<Verdict<ReleaseOutcome>> {
    if let Some(blocker) = book.busy_hold(id) {
        return Ok(Verdict::Blocked(blocker));
    }
    Ok(Verdict::Done(match book.record(id).map(|record| record.state) {
        None => ReleaseOutcome::NotFound,
        Some(State::Claimed) => ReleaseOutcome::AlreadyClaimed,
        // An expired one too, so that no late claim follows.
        Some(State::Held | State::Expired | State::Released) => {
            book.end(id, State::Released)?;
            ReleaseOutcome::Released
        }
    }))
}
