//! A new count or a new floor for one ledger row, in a transaction that may be the caller's.

use std::collections::BTreeSet;

use super::cut::{Cuts, FIRST_WAIT, NewCount, lock_for_counts, set_counts};
use super::locations::LocationCheck;
use crate::model::keys::StockKey;
use crate::model::stock::checked_on_hand;
use crate::model::stockroom::checked_floor;
use crate::store::external::control::{self, Requirement};
use crate::store::receipt::{Earlier, Receipt};
use crate::store::{LockWait, Session, UnitOfWork, unreadable};
use crate::{
    Amount, Cause, ChangeOptions, Error, FloorChange, Invalid, Note, Result, ShopId, StockChange, StockOutcome,
};

/// A stock change, with what its earlier tries have found.
pub(crate) struct Change<'a> {
    shop: ShopId,
    change: StockChange,
    floor: Option<i64>,
    options: &'a ChangeOptions,
    cuts: Cuts,
    is_first_try: bool,
}

impl<'a> Change<'a> {
    pub(crate) fn new(shop: ShopId, change: &StockChange, options: &'a ChangeOptions) -> Self {
        Self { shop, change: change.clone(), floor: None, options, cuts: Cuts::default(), is_first_try: true }
    }

    pub(crate) fn of_floor(shop: ShopId, change: &FloorChange, options: &'a ChangeOptions) -> Self {
        let FloorChange { id, item, location, floor } = change.clone();
        let change = StockChange { id, item, location, amount: Amount::Add(0), expect: None };
        Self { floor: Some(floor), ..Self::new(shop, &change, options) }
    }

    pub(crate) async fn run(&mut self, session: &mut Session<'_>) -> Result<StockOutcome> {
        let (StockChange { id, item, location, amount, expect }, floor) = (&self.change.clone(), self.floor);
        let (Amount::Set(size) | Amount::Add(size)) = *amount;
        checked_on_hand(item, Some(size))?;
        checked_floor(item, floor.unwrap_or(0))?;
        let note = Note { floor, ..Note::because(self.options.reason.as_ref()) };
        let receipt = Receipt::new(self.shop, id, [(item, location, amount, expect)], &note)?;
        let key = StockKey::new(self.shop, item, location);

        session.begin_on_ledger();
        let mut work = self.lock(session, &key).await?;
        let new_row = work.ledger(&key).is_none_or(|row| !row.exists()).then_some(&key);
        let was_removed = work.ledger(&key).is_some_and(|row| row.sale.is_removed);
        let on_hand = |work: &UnitOfWork| work.ledger(&key).map_or(0, |row| row.on_hand);
        let is_stale = |work: &UnitOfWork| expect.is_some_and(|expected| expected != on_hand(work));
        let after = |work: &UnitOfWork| match amount {
            Amount::Set(count) => Ok(*count),
            Amount::Add(delta) => checked_on_hand(item, on_hand(work).checked_add(*delta)),
        };
        let cause = match (floor, amount) {
            (Some(_), _) => Cause::Floor,
            (None, Amount::Set(_)) => Cause::Set,
            (None, Amount::Add(_)) => Cause::Add,
        };
        let counts = |on_hand| [NewCount { key: key.clone(), on_hand, floor }];

        // Tries of one change queue on the ledger row, so the receipt shows whether an earlier one committed. It is
        // inserted rather than looked up: under REPEATABLE READ two lookups in one gap would deadlock on their inserts.
        let applied = async {
            if was_removed && cause != Cause::Set {
                // A late refund must not put a recalled item on sale again.
                let cause = format!("{item:?} was removed from {location:?}; set a count to stock it again");
                return Err(Invalid(cause).into());
            }
            let locations =
                LocationCheck::of_change(session, self.shop, new_row, self.options.similar_locations).await?;
            if let (false, Ok(count)) = (is_stale(&work), after(&work)) {
                lock_for_counts(session, &mut work, &counts(count), &mut self.cuts).await?;
            }
            let (false, Ok(count)) = (is_stale(&work), after(&work)) else { return Ok(None) };
            set_counts(session, &mut work, &counts(count), cause, id).await?;
            let mut writes = receipt.insert(session, &count)?;
            writes.append(work.writes(session).await?);
            locations.write_and_register(session, writes).await?;
            if floor.is_some() {
                control::require(session, Requirement::NoRollout).await?;
            }
            Ok::<_, Error>(Some(count))
        };
        let invalid = match applied.await {
            Ok(Some(on_hand)) => return session.commit().await.map(|()| StockOutcome::Changed { on_hand }),
            Ok(None) => None,
            Err(error) if error.is_duplicate_key() => None,
            // The change may have been applied before the stock was removed.
            Err(error @ Error::Invalid(_)) if was_removed => Some(error),
            Err(error @ (Error::Invalid(_) | Error::Busy)) if session.is_callers() => {
                return work.delete_new_ledger(session).await.and(Err(error));
            }
            Err(error) => return Err(error),
        };

        work.delete_new_ledger(session).await?;
        let outcome = match (receipt.find(session).await?, invalid) {
            (Earlier::Same(on_hand), _) => StockOutcome::Changed { on_hand },
            (Earlier::Different, _) => StockOutcome::Conflict,
            (Earlier::None, Some(invalid)) => return Err(invalid),
            (Earlier::None, None) if is_stale(&work) => StockOutcome::Stale { on_hand: on_hand(&work) },
            (Earlier::None, None) => {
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
