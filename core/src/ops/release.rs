use super::{Batched, Verdict};
use crate::model::keys::ReservationKey;
use crate::model::lifecycle;
use crate::model::reservation::Record;
use crate::store::{LockWait, Session, Tag, UnitOfWork};
use crate::{Operation, ReleaseOutcome, Result, State};

#[derive(Debug)]
pub(crate) struct Release(pub(crate) ReservationKey);

impl Batched for Release {
    type Outcome = ReleaseOutcome;
    const OPERATION: Operation = Operation::Release;
    const TAG: Tag = Tag::Release;

    fn key(&self) -> &ReservationKey {
        &self.0
    }

    async fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        lock_wait: &LockWait,
    ) -> Result<Vec<Verdict<ReleaseOutcome>>> {
        session.begin();
        let mut work = UnitOfWork::new(lock_wait);
        work.lock_reservations(session, batch.iter().map(Self::key).collect()).await?;
        let keys = work.records().flat_map(Record::allotted_keys).cloned().collect();
        work.lock_ledger(session, &keys).await?;

        let verdicts = batch.iter().map(|Self(key)| release(&mut work, key)).collect::<Result<_>>()?;
        work.commit(session).await?;
        Ok(verdicts)
    }
}

fn release(work: &mut UnitOfWork, key: &ReservationKey) -> Result<Verdict<ReleaseOutcome>> {
    if let Some(blocker) = work.busy_hold(key) {
        return Ok(Verdict::Blocked(blocker));
    }
    if let Err(refusal) = lifecycle::release(work.record(key)) {
        return Ok(Verdict::Done(refusal));
    }
    work.end(key, State::Released)?;
    Ok(Verdict::Done(ReleaseOutcome::Released))
}
