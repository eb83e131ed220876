//! One stock change, in a transaction that may be the caller's.

use std::collections::BTreeSet;
use std::time::Duration;

use super::cut::{Cuts, lock_for_counts, set_on_hand};
use super::locations::LocationCheck;
use crate::model::keys::StockKey;
use crate::model::stock::checked_on_hand;
use crate::store::receipt::{Earlier, Receipt};
use crate::store::{LockWait, Session, UnitOfWork, unreadable};
use crate::{Amount, Cause, Error, Result, ShopId, SimilarLocations, StockChange, StockOutcome};

/// The first try shares its connections with reads, so it gives up soon on a row that is held.
const FIRST_WAIT: LockWait = LockWait::up_to(Duration::from_millis(50));

/// A stock change, with what its earlier tries have found.
pub(crate) struct Change<'a> {
    shop: ShopId,
    change: &'a StockChange,
    similar: SimilarLocations,
    cuts: Cuts,
    is_first_try: bool,
}

impl<'a> Change<'a> {
    pub(crate) fn new(shop: ShopId, change: &'a StockChange, similar: SimilarLocations) -> Self {
        Self { shop, change, similar, cuts: Cuts::default(), is_first_try: true }
    }

    pub(crate) async fn run(&mut self, session: &mut Session<'_>) -> Result<StockOutcome> {
        let StockChange { id, item, location, amount, expect } = self.change;
        let (Amount::Set(size) | Amount::Add(size)) = *amount;
        checked_on_hand(item, Some(size))?;
        let receipt = Receipt::new(self.shop, id, [(item, location, amount, expect)])?;
        let key = StockKey::new(self.shop, item, location);

        session.begin_on_ledger();
        let mut work = self.lock(session, &key).await?;
        let is_new = work.ledger(&key).is_none_or(|row| row.movement_count == 0);
        let on_hand = |work: &UnitOfWork| work.ledger(&key).map_or(0, |row| row.on_hand);
        let is_stale = |work: &UnitOfWork| expect.is_some_and(|expected| expected != on_hand(work));
        let (cause, after) =
            (if matches!(amount, Amount::Set(_)) { Cause::Set } else { Cause::Add }, |work: &UnitOfWork| {
                checked_on_hand(
                    item,
                    if let Amount::Add(delta) = amount { on_hand(work).checked_add(*delta) } else { Some(size) },
                )
            });

        // Tries of one change queue on the ledger row, so the receipt shows whether an earlier one committed. It is
        // inserted rather than looked up: under REPEATABLE READ two lookups in one gap would deadlock on their inserts.
        let applied = async {
            let locations = LocationCheck::of_change(session, self.shop, is_new.then_some(&key), self.similar).await?;
            if let (false, Ok(count)) = (is_stale(&work), after(&work)) {
                lock_for_counts(session, &mut work, &[(key.clone(), count)], &mut self.cuts).await?;
            }
            let (false, Ok(count)) = (is_stale(&work), after(&work)) else { return Ok(None) };
            set_on_hand(session, &mut work, &[(key.clone(), count)], cause, id).await?;
            let mut writes = receipt.insert(session, &count)?;
            writes.append(work.writes(session).await?);
            locations.write_and_register(session, writes).await.map(|()| Some(count))
        };
        let failure = match applied.await {
            Ok(Some(on_hand)) => return session.commit().await.map(|()| StockOutcome::Changed { on_hand }),
            Ok(None) => None,
            Err(error) if error.is_duplicate_key() => None,
            Err(error @ (Error::Invalid(_) | Error::Busy)) if session.is_callers() => Some(error),
            Err(error) => return Err(error),
        };

        work.delete_new_ledger(session).await?;
        failure.map_or(Ok(()), Err)?;
        let outcome = match receipt.find(session).await? {
            Earlier::Same(on_hand) => StockOutcome::Changed { on_hand },
            Earlier::Different => StockOutcome::Conflict,
            Earlier::None if is_stale(&work) => StockOutcome::Stale { on_hand: on_hand(&work) },
            Earlier::None => {
                return Err(after(&work).map_or_else(Into::into, |_| unreadable("a movement's number is taken")));
            }
        };
        session.commit().await?;
        Ok(outcome)
    }

    /// Locks and settles the ledger row, and makes it if the change could apply to a new one.
    async fn lock(&mut self, session: &mut Session<'_>, key: &StockKey) -> Result<UnitOfWork> {
        let keys = BTreeSet::from([key.clone()]);
        let is_brief = std::mem::take(&mut self.is_first_try) && !session.is_callers();
        let mut work = UnitOfWork::new(&if is_brief { FIRST_WAIT } else { LockWait::default() });
        if session.is_callers() && !matches!(self.change.amount, Amount::Add(0..)) {
            // The caller's transaction cannot start again, so it takes the guard in case this is a cut.
            work.lock_guards(session, &keys, None).await?;
        }
        self.cuts.lock_guards(session, &mut work).await?;

        let may_create = self.change.expect.is_none_or(|expected| expected == 0);
        // Under REPEATABLE READ, two that looked for a missing row first would deadlock on their inserts.
        if !(may_create && session.is_callers()) {
            work.lock_ledger(session, &keys).await?;
        }
        if work.busy_stock([key]).is_some() {
            return Err(Error::Busy);
        }
        if may_create && work.ledger(key).is_none() {
            work.create_ledger(session, &keys).await?;
        }
        work.settle_all(session).await?;
        Ok(work)
    }
}
