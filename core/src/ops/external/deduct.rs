//! A claim on the ledger alone, for a hold that an external store keeps.
//!
//! Locks: `inventory_ledger`, then `inventory_rollout` for sharing. A change of stage takes only the latter, so it
//! waits for deductions in flight, and none of the old epoch commits after it.

use std::collections::{BTreeMap, BTreeSet};

use super::to_record;
use crate::model::external::{Count, ExternalRecord};
use crate::model::keys::{ReservationKey, StockKey};
use crate::model::outcome::Outcome;
use crate::model::placement::take_from;
use crate::model::reservation::Totals;
use crate::ops::{Batched, Verdict};
use crate::store::external::{claims_and_epoch, insert_unfiled};
use crate::store::{LockWait, Session, Tag, UnitOfWork};
use crate::{Cause, Line, Operation, ReservationId, Result, Shortage, State};

/// A claim of a hold that another store keeps.
#[derive(Debug, Clone)]
pub struct Deduction {
    /// The reservation.
    pub id: ReservationId,
    /// What it held.
    pub hold: ExternalRecord,
    /// The units of each item to deduct.
    pub wanted: Totals,
    /// The most to take from each location, by item and then best first.
    pub from: Vec<Line>,
    /// The epoch in which that store decides.
    pub epoch: u64,
}

/// The answer to a [`Deduction`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Deducted {
    /// The id is claimed, by this call or by an earlier claim, which may have taken other quantities.
    Claimed {
        /// The claimed reservation.
        hold: ExternalRecord,
        /// The ledger rows that the call asked for, as they are now.
        counts: Vec<Count>,
    },
    /// The ledger lacks the stock.
    SoldOut {
        /// Every item that is short.
        short: Vec<Shortage>,
        /// The ledger rows that the call asked for, as they are now.
        counts: Vec<Count>,
    },
    /// The epoch is over, and nothing was written.
    Fenced,
}

impl Outcome for Deducted {
    fn word(&self) -> &'static str {
        match self {
            Self::Claimed { .. } => "claimed",
            Self::SoldOut { .. } => "sold_out",
            Self::Fenced => "fenced",
        }
    }
}

#[derive(Debug)]
pub(crate) struct Deduct(pub(crate) ReservationKey, pub(crate) Deduction);

impl Batched for Deduct {
    type Outcome = Deducted;
    const OPERATION: Operation = Operation::Claim;
    const TAG: Tag = Tag::Claim;

    fn key(&self) -> &ReservationKey {
        &self.0
    }

    fn lines(&self) -> usize {
        self.1.from.len()
    }

    async fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        lock_wait: &LockWait,
    ) -> Result<Vec<Verdict<Deducted>>> {
        session.begin_on_ledger();
        let mut work = UnitOfWork::new(lock_wait);
        let keys: BTreeSet<_> = batch.iter().flat_map(Self::all_keys).collect();
        work.lock_ledger(session, &keys).await?;
        work.settle_all(session).await?;

        // Claims of one id queue on its ledger rows, so this read sees an earlier one. If they name different rows,
        // the later insert fails.
        let (earlier, epoch, now) = claims_and_epoch(session, batch.iter().map(Self::key).collect()).await?;
        work.now = now;
        let mut claimed: BTreeMap<_, _> =
            earlier.into_iter().map(|(key, record)| (key, ExternalRecord::at(&record, now))).collect();

        let (mut verdicts, mut new) = (Vec::new(), Vec::new());
        for deduct @ Self(key, deduction) in &*batch {
            // Stock may have been cut below what is held. Claims are then served while it lasts.
            let on_hand = |line: &Line| work.ledger(&deduct.key_of(line)).map_or(0, |row| row.on_hand);
            verdicts.push(if epoch != Some(deduction.epoch) {
                Verdict::Done(Deducted::Fenced)
            } else if let Some(blocker) = work.busy_stock(&Vec::from_iter(deduct.all_keys())) {
                Verdict::Blocked(blocker)
            } else if let Some(hold) = claimed.get(key) {
                Verdict::Done(Deducted::Claimed { hold: hold.clone(), counts: deduct.counts(&work) })
            } else {
                Verdict::Done(match take_from(&deduction.from, &deduction.wanted, on_hand) {
                    Err(short) => Deducted::SoldOut { short, counts: deduct.counts(&work) },
                    Ok(lines) => {
                        for line in &lines {
                            work.change_on_hand(
                                &deduct.key_of(line),
                                -i64::from(line.quantity),
                                Cause::Claim,
                                key.id.as_str(),
                            )?;
                        }
                        let hold = ExternalRecord { state: State::Claimed, claimed: lines, ..deduction.hold.clone() };
                        new.push((key.clone(), to_record(&hold, key.shop, |key| Some(work.ledger(key)?.id.group_id))?));
                        claimed.insert(key.clone(), hold.clone());
                        Deducted::Claimed { hold, counts: deduct.counts(&work) }
                    }
                })
            });
        }
        let mut writes = insert_unfiled(session, &new)?;
        writes.append(work.writes(session).await?);
        session.write_and_commit(writes).await?;
        Ok(verdicts)
    }
}

impl Deduct {
    fn key_of(&self, line: &Line) -> StockKey {
        StockKey::new(self.0.shop, &line.item, &line.location)
    }

    fn all_keys(&self) -> impl Iterator<Item = StockKey> {
        self.1.from.iter().chain(&self.1.hold.lines).map(|line| self.key_of(line))
    }

    fn counts(&self, work: &UnitOfWork) -> Vec<Count> {
        let count = |key| work.ledger(&key).map(|row| Count::new(key, &row));
        self.1.from.iter().map(|line| self.key_of(line)).filter_map(count).collect()
    }
}
