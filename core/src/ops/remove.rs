//! Retires stock that nobody holds. Its ledger rows stay, for their history and for the claims that refer to them.

use std::collections::BTreeSet;

use super::cut::{NewCount, Tries, set_counts};
use crate::model::keys::{ItemKey, StockKey};
use crate::store::external::control::{self, Requirement};
use crate::store::receipt::{Earlier, Receipt};
use crate::store::{Session, UnitOfWork, read, stock};
use crate::{Cause, ChangeOptions, Error, Location, Note, Removal, RemoveOutcome, Result, ShopId};

/// A removal, with what its earlier tries have found.
pub(crate) struct Remover<'a> {
    shop: ShopId,
    removal: &'a Removal,
    options: &'a ChangeOptions,
    tries: Tries,
}

impl<'a> Remover<'a> {
    pub(crate) fn new(shop: ShopId, removal: &'a Removal, options: &'a ChangeOptions) -> Self {
        Self { shop, removal, options, tries: Tries::default() }
    }

    pub(crate) async fn run(&mut self, session: &mut Session<'_>) -> Result<RemoveOutcome> {
        let Removal { id, item, location } = self.removal;
        let receipt =
            Receipt::new(self.shop, id, [("remove", item, location)], &Note::because(self.options.reason.as_ref()))?;
        let items = BTreeSet::from([ItemKey::new(self.shop, item)]);
        let is_meant = |other: &Location| location.as_ref().is_none_or(|location| location == other);

        // A refusal rests on committed rows, and so delays no buyer.
        let mut levels = read::item_levels(session, &items).await?;
        levels.retain(|level| is_meant(&level.location));
        if let Some(outcome) = earlier_outcome(session, &receipt).await? {
            return Ok(outcome);
        }
        let held = levels.iter().map(|level| level.held).sum();
        if held > 0 {
            return control::require(session, Requirement::CoreDecides).await.map(|()| RemoveOutcome::Held { held });
        }

        let keys: BTreeSet<_> = levels.iter().map(|level| StockKey::new(self.shop, item, &level.location)).collect();
        let mut work = self.lock(session, &keys).await?;
        // A transfer may have taken units to a new location, or another removal may have come first.
        let mut listed = stock::rows_of(session, &items).await?;
        listed.retain(|key, row| row.exists() && is_meant(&key.location));
        if !listed.keys().eq(&keys) {
            return Err(Error::Busy);
        }

        // Writing these off would let the next delivery sell them again.
        let owed = work.ledgers().map(|(_, row)| row.on_hand.min(0).unsigned_abs()).sum();
        if owed > 0 {
            control::require(session, Requirement::CoreDecides).await?;
            return session.rollback().await.map(|()| RemoveOutcome::Owed { owed });
        }

        let counts: Vec<_> = keys.into_iter().map(|key| NewCount { key, on_hand: 0, floor: Some(0) }).collect();
        set_counts(session, &mut work, &counts, Cause::Remove, id).await?;
        let locations = counts.len() as u64;
        let mut writes = receipt.insert(session, &locations)?;
        writes.append(work.writes(session).await?);
        match session.write(writes).await {
            Err(error) if error.is_duplicate_key() => {
                session.rollback().await?;
                return earlier_outcome(session, &receipt).await?.ok_or(error);
            }
            written => written?,
        }
        control::require(session, Requirement::CoreDecides).await?;
        session.commit().await.map(|()| RemoveOutcome::Removed { locations })
    }

    /// Locks the guards, the ledger rows and every unit row, and fails if anything else is allotted.
    async fn lock(&mut self, session: &mut Session<'_>, keys: &BTreeSet<StockKey>) -> Result<UnitOfWork> {
        self.tries.cuts.add(keys.iter().cloned());
        let mut work = self.tries.begin(session).await?;
        work.lock_ledger(session, keys).await?;
        work.settle_all(session).await?;
        let pools: Vec<_> =
            keys.iter().filter(|key| work.may_have_units(key)).map(|key| (key.clone(), i64::MAX)).collect();
        work.lock_units(session, &pools).await?;
        if work.has_busy_rows() {
            return Err(Error::Busy);
        }
        for key in keys {
            let stock = work.stock(key)?;
            let held = stock.row().map_or(0, |row| row.allotted) - stock.units_in_hand();
            self.tries.to_free.extend((held > 0).then_some((stock.id, held)));
        }
        if self.tries.to_free.is_empty() { Ok(work) } else { Err(Error::Busy) }
    }
}

async fn earlier_outcome(session: &mut Session<'_>, receipt: &Receipt<'_>) -> Result<Option<RemoveOutcome>> {
    Ok(match receipt.find(session).await? {
        Earlier::None => None,
        Earlier::Same(locations) => Some(RemoveOutcome::Removed { locations }),
        Earlier::Different => Some(RemoveOutcome::Conflict),
    })
}
