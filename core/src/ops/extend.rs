use super::{Batched, Verdict};
use crate::model::keys::ReservationKey;
use crate::model::lifecycle;
use crate::store::{LockWait, Session, Tag, UnitOfWork};
use crate::{ExtendOutcome, Operation, Result, Ttl};

#[derive(Debug)]
pub(crate) struct Extend {
    pub(crate) key: ReservationKey,
    pub(crate) ttl: Ttl,
}

impl Batched for Extend {
    type Outcome = ExtendOutcome;
    const OPERATION: Operation = Operation::Extend;
    const TAG: Tag = Tag::Extend;

    fn key(&self) -> &ReservationKey {
        &self.key
    }

    async fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        lock_wait: &LockWait,
    ) -> Result<Vec<Verdict<ExtendOutcome>>> {
        session.begin();
        let mut work = UnitOfWork::new(lock_wait);
        work.lock_reservations(session, batch.iter().map(Self::key).collect()).await?;

        let verdicts = batch.iter().map(|request| extend(&mut work, request)).collect();
        work.commit(session).await?;
        Ok(verdicts)
    }
}

fn extend(work: &mut UnitOfWork, Extend { key, ttl }: &Extend) -> Verdict<ExtendOutcome> {
    if let Some(blocker) = work.busy_reservation(key) {
        return Verdict::Blocked(blocker);
    }
    Verdict::Done(match lifecycle::extend(work.record(key), *ttl, work.now) {
        Err(refusal) => refusal,
        Ok(record) => {
            let expires_at = record.expires_at;
            work.set_record(key, Some(record));
            ExtendOutcome::Extended { expires_at }
        }
    })
}
