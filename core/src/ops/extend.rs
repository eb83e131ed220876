use super::{Batched, Verdict};
use crate::book::{Book, Patience};
use crate::db::{Session, Tag};
use crate::reservation::Record;
use crate::{ExtendOutcome, Operation, ReservationId, Result, State, Ttl};

#[derive(Debug)]
pub(crate) struct Extend {
    pub(crate) id: ReservationId,
    pub(crate) ttl: Ttl,
}

impl Batched for Extend {
    type Outcome = ExtendOutcome;
    const OPERATION: Operation = Operation::Extend;
    const TAG: Tag = Tag::Extend;

    fn id(&self) -> &ReservationId {
        &self.id
    }

    async fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        patience: &Patience,
    ) -> Result<Vec<Verdict<ExtendOutcome>>> {
        session.begin();
        let mut book = Book::new(patience);
        book.lock_reservations(session, batch.iter().map(Self::id).collect()).await?;

        let verdicts = batch.iter().map(|request| extend(&mut book, request)).collect();
        book.commit(session).await?;
        Ok(verdicts)
    }
}

fn extend(book: &mut Book, Extend { id, ttl }: &Extend) -> Verdict<ExtendOutcome> {
    if let Some(blocker) = book.busy_reservation(id) {
        return Verdict::Blocked(blocker);
    }
    let Some(record) = book.record(id) else { return Verdict::Done(ExtendOutcome::NotFound) };
    Verdict::Done(match record.state_at(book.now) {
        State::Claimed => ExtendOutcome::AlreadyClaimed,
        State::Released => ExtendOutcome::AlreadyReleased,
        State::Expired => ExtendOutcome::Expired,
        State::Held => {
            // A delayed retry of a short extend must not undo a longer one.
            let expires_at = record.expires_at.max(book.now.after(ttl.duration()));
            book.set_record(id, Some(Record { expires_at, ..record.clone() }));
            ExtendOutcome::Extended { expires_at }
        }
    })
}
