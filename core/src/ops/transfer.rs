//! Moves free units between two ledger rows, in one transaction.

use std::collections::BTreeSet;

use super::cut::{NewCount, Tries, lock_for_counts, set_counts};
use super::locations::LocationCheck;
use crate::model::keys::StockKey;
use crate::model::stock::checked_on_hand;
use crate::store::external::control::{self, Requirement};
use crate::store::receipt::{Earlier, Receipt};
use crate::store::{Session, UnitOfWork, read};
use crate::{Cause, ChangeOptions, Error, Note, Result, ShopId, StockLevel, Transfer, TransferOutcome};

/// A transfer, with what its earlier tries have found.
pub(crate) struct Mover<'a> {
    shop: ShopId,
    transfer: &'a Transfer,
    options: &'a ChangeOptions,
    tries: Tries,
}

impl<'a> Mover<'a> {
    pub(crate) fn new(shop: ShopId, transfer: &'a Transfer, options: &'a ChangeOptions) -> Self {
        Self { shop, transfer, options, tries: Tries::default() }
    }

    pub(crate) async fn run(&mut self, session: &mut Session<'_>) -> Result<TransferOutcome> {
        let Transfer { id, item, quantity, from, to } = self.transfer;
        self.transfer.check()?;
        let note =
            Note { from: Some(from.clone()), to: Some(to.clone()), ..Note::because(self.options.reason.as_ref()) };
        let receipt = Receipt::new(self.shop, id, [(item, quantity)], &note)?;
        let (source, target) = (StockKey::new(self.shop, item, from), StockKey::new(self.shop, item, to));

        // A refusal rests on committed rows. The receipt is read after them, since an earlier try may have taken the units.
        let levels = read::item_levels(session, &[source.item_key()].into()).await?;
        if let Some(outcome) = earlier_outcome(session, &receipt).await? {
            return Ok(outcome);
        }
        let free = levels.iter().find(|level| level.location == *from).map_or(0, StockLevel::free);
        if free < u64::from(*quantity) {
            return control::require(session, Requirement::CoreDecides)
                .await
                .map(|()| TransferOutcome::Insufficient { free });
        }
        let new_row = levels.iter().all(|level| level.location != *to).then_some(&target);
        let locations = LocationCheck::of_change(session, self.shop, new_row, self.options.similar_locations).await?;
        locations.refuse_new_beside_closed()?;

        let mut work = self.tries.begin(session).await?;
        let keys = BTreeSet::from([source.clone(), target.clone()]);
        match new_row {
            Some(_) => work.create_ledger(session, &keys).await?,
            None => work.lock_ledger(session, &keys).await?,
        }
        work.settle_all(session).await?;
        self.lock_free_units(session, &mut work, &source).await?;

        let counts = |work: &UnitOfWork| -> Result<_> {
            let after = |key: &StockKey, delta: i64| -> Result<_> {
                let on_hand = checked_on_hand(item, work.ledger(key).and_then(|row| row.on_hand.checked_add(delta)))?;
                Ok(NewCount { key: key.clone(), on_hand, floor: None })
            };
            Ok([after(&source, -i64::from(*quantity))?, after(&target, (*quantity).into())?])
        };
        let planned = counts(&work)?;
        lock_for_counts(session, &mut work, &planned[..1], &mut self.tries.cuts).await?;
        let counts = counts(&work)?;
        set_counts(session, &mut work, &counts, Cause::Transfer, id).await?;

        let [from_on_hand, to_on_hand] = counts.map(|count| count.on_hand);
        let mut writes = receipt.insert(session, &(from_on_hand, to_on_hand))?;
        writes.append(work.writes(session).await?);
        match locations.write_and_register(session, writes).await {
            Err(error) if error.is_duplicate_key() => {
                session.rollback().await?;
                return earlier_outcome(session, &receipt).await?.ok_or(error);
            }
            written => written?,
        }
        control::require(session, Requirement::CoreDecides).await?;
        session.commit().await.map(|()| TransferOutcome::Transferred { from_on_hand, to_on_hand })
    }

    /// Locks unit rows until what stays behind covers all else that is allotted, and so every hold.
    async fn lock_free_units(
        &mut self,
        session: &mut Session<'_>,
        work: &mut UnitOfWork,
        source: &StockKey,
    ) -> Result<()> {
        let row = work.ledger(source).filter(|_| !work.has_busy_rows()).ok_or(Error::Busy)?;
        let needed = row.allotted - (row.on_hand - i64::from(self.transfer.quantity));
        if needed > 0 && row.may_have_units() {
            work.lock_units(session, &[(source.clone(), needed)]).await?;
        }
        let missing = needed - work.stock(source)?.units_in_hand();
        if missing > 0 {
            self.tries.to_free.insert(row.id, missing);
            return Err(Error::Busy);
        }
        Ok(())
    }
}

async fn earlier_outcome(session: &mut Session<'_>, receipt: &Receipt<'_>) -> Result<Option<TransferOutcome>> {
    Ok(match receipt.find(session).await? {
        Earlier::None => None,
        Earlier::Same((from_on_hand, to_on_hand)) => Some(TransferOutcome::Transferred { from_on_hand, to_on_hand }),
        Earlier::Different => Some(TransferOutcome::Conflict),
    })
}
