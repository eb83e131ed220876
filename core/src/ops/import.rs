//! Many counts in one transaction, locked and written a chunk at a time, in ledger order.

use std::collections::HashMap;

use serde::Serialize;

use super::cut::{Cuts, NewCount, lock_for_counts, set_counts};
use super::edits::{find_outdated, refuse_renamed_locations};
use super::locations::LocationCheck;
use crate::model::keys::{GroupId, StockKey};
use crate::model::ledger::Ledger;
use crate::model::tally::{Chunk, LedgerRows, Tally, stale_count};
use crate::store::external::control::{self, Requirement};
use crate::store::receipt::{Earlier, Receipt};
use crate::store::{LockWait, Session, UnitOfWork, events, stock};
use crate::{
    Basis, Cause, CountChange, Import, ImportOptions, ImportOutcome, ImportReport, ImportedFloor, Item, Location, Note,
    Progress, Result, ShopId, SimilarLocations,
};

const ROWS_PER_CHUNK: usize = 1_500;
/// A sweep writes each watched row again. For more new rows than this, reading the whole shop is cheaper.
const MOST_NEW_ROWS_TO_WATCH: u64 = 10_000;

type OnProgress<'a> = &'a mut (dyn FnMut(Progress) + Send);

/// An import, with what its earlier tries have found.
pub(crate) struct Importer<'a> {
    shop: ShopId,
    import: &'a Import,
    options: ImportOptions,
    progress: OnProgress<'a>,
    cuts: Cuts,
}

impl<'a> Importer<'a> {
    pub(crate) fn new(shop: ShopId, import: &'a Import, options: ImportOptions, progress: OnProgress<'a>) -> Self {
        Self { shop, import, options, progress, cuts: Cuts::default() }
    }

    pub(crate) async fn run(&mut self, session: &mut Session<'_>) -> Result<ImportReport> {
        let Self { shop, import, options, .. } = *self;
        let receipt = receipt(shop, import, options)?;
        if let Some(report) = earlier_report(session, import, options, &receipt).await? {
            return Ok(report);
        }
        let locations = LocationCheck::of_import(session, shop, import, options.similar_locations).await?;
        if options.similar_locations == SimilarLocations::Refuse {
            refuse_renamed_locations(session, shop, import, &locations.new_locations()).await?;
        }

        let mut tally = Tally::new(shop, options);
        if options.dry_run {
            tally = self.preview(session).await?;
        } else if !self.write_counts(session, &mut tally).await? {
            // The other stale rows can be listed without holding up buyers.
            session.rollback().await?;
            let whole = self.preview(session).await?;
            if whole.is_refused() {
                tally = whole;
            }
        } else {
            // Two tries of one import queue on its first ledger row, and the second finds the receipt here.
            let mut writes = receipt.insert(session, &(tally.created, tally.changed, tally.unchanged))?;
            if options.skip_stale {
                let skipped: Vec<_> = tally.stale.iter().map(|(position, row)| (*position, row.on_hand)).collect();
                writes.append(receipt.insert_appendix(session, &skipped)?);
            }
            if tally.created > MOST_NEW_ROWS_TO_WATCH {
                writes.append(events::request_rescan(session, shop));
            }
            return match locations.write_and_register(session, writes).await {
                Ok(()) => {
                    if import.has_floors() {
                        control::require(session, Requirement::NoRollout).await?;
                    }
                    session.commit().await.map(|()| tally.into_report(locations.new_locations()))
                }
                Err(error) if error.is_duplicate_key() => {
                    session.rollback().await?;
                    earlier_report(session, import, options, &receipt).await?.ok_or(error)
                }
                Err(error) => Err(error),
            };
        }
        // Again, since an earlier try that commits meanwhile makes its own rows look stale.
        Ok(earlier_report(session, import, options, &receipt)
            .await?
            .unwrap_or_else(|| tally.into_report(locations.new_locations())))
    }

    /// Says whether it got through, or stopped at a stale row. The transaction stays open either way.
    async fn write_counts(&mut self, session: &mut Session<'_>, tally: &mut Tally) -> Result<bool> {
        session.begin_on_ledger();
        self.cuts.lock_guards(session, &mut UnitOfWork::new(&LockWait::default())).await?;
        for chunk in self.import.counts.chunks(ROWS_PER_CHUNK) {
            let mut work = UnitOfWork::new(&LockWait::default());
            work.create_ledger(session, &chunk.iter().map(|(_, count)| count.key(self.shop)).collect()).await?;
            work.settle_all(session).await?;
            // With its whole pool locked, no hold on an item can appear between the sum and the new count.
            let ledger = ledger_rows(&work);
            let pools = self.needing_holds(chunk, &ledger).filter(|(_, row)| row.may_have_units());
            work.lock_units(session, &pools.map(|(key, _)| (key.clone(), i64::MAX)).collect::<Vec<_>>()).await?;

            // Each further round has flagged more of the chunk's rows, so the rounds end.
            let (decided, counts) = loop {
                let (ledger, mut decided) = (ledger_rows(&work), tally.continued());
                let outdated = find_outdated(session, self.shop, self.import, chunk, &ledger).await?;
                let held = self.held(session, chunk, &ledger, Some(&work)).await?;
                let changes = decided.add(self.import, chunk, &ledger, &held, &outdated)?;
                let count = |CountChange { item, location, to, floor, .. }| NewCount {
                    key: StockKey { shop: self.shop, item, location },
                    on_hand: to,
                    floor,
                };
                let counts: Vec<_> = changes.into_iter().map(count).collect();
                if decided.is_refused() || !lock_for_counts(session, &mut work, &counts, &mut self.cuts).await? {
                    break (decided, counts);
                }
            };
            tally.append(decided);
            if tally.is_refused() {
                return Ok(false);
            }
            set_counts(session, &mut work, &counts, Cause::Import, &self.import.id).await?;
            for NewCount { key, .. } in counts.iter().filter(|_| tally.created > MOST_NEW_ROWS_TO_WATCH) {
                let ledger = work.stock(key)?.locked_ledger()?;
                ledger.is_reported = ledger.stored.movement_count == 0;
            }
            let writes = work.writes(session).await?;
            session.write(writes).await?;
            (self.progress)(Progress { done: tally.rows(), total: self.import.counts.len() });
        }
        Ok(true)
    }

    /// What [`Self::write_counts`] would find, from committed rows.
    async fn preview(&mut self, session: &mut Session<'_>) -> Result<Tally> {
        let mut tally = Tally::new(self.shop, self.options);
        for chunk in self.import.counts.chunks(ROWS_PER_CHUNK) {
            let ledger =
                stock::exact_rows(session, chunk.iter().map(|(_, count)| count.key(self.shop)).collect()).await?;
            let outdated = find_outdated(session, self.shop, self.import, chunk, &ledger).await?;
            let changes =
                tally.add(self.import, chunk, &ledger, &self.held(session, chunk, &ledger, None).await?, &outdated)?;
            if self.options.dry_run {
                tally.changes.extend(changes);
            }
            (self.progress)(Progress { done: tally.rows(), total: self.import.counts.len() });
        }
        Ok(tally)
    }

    fn needing_holds<'c>(
        &self,
        chunk: &'c Chunk,
        ledger: &'c LedgerRows,
    ) -> impl Iterator<Item = (&'c StockKey, &'c Ledger)> + use<'c> {
        let (shop, rows) = (self.shop, chunk.iter().filter(|(_, count)| count.basis == Basis::Available));
        rows.filter_map(move |(_, count)| ledger.get_key_value(&count.key(shop))).filter(|(_, row)| row.allotted > 0)
    }

    /// The units that are held beside each [`Basis::Available`] count.
    ///
    /// A claim that commits after its row was settled is deducted from the new count, so it still counts as held.
    fn held(
        &self,
        session: &mut Session<'_>,
        chunk: &Chunk,
        ledger: &LedgerRows,
        work: Option<&UnitOfWork>,
    ) -> impl Future<Output = Result<HashMap<GroupId, i64>>> {
        let ids: Vec<_> = self.needing_holds(chunk, ledger).map(|(_, row)| row.id).collect();
        let external = self.import.held_externally.as_ref();
        async move {
            if let Some(held) = external {
                let units = |key: &StockKey| held.get(&(key.item.clone(), key.location.clone())).copied();
                return Ok(ledger.iter().filter_map(|(key, row)| Some((row.id.group_id, units(key)?))).collect());
            }
            let sums = stock::held_and_claimed(session, &ids).await?.into_iter();
            let settled = work.map(UnitOfWork::settled_holds);
            let since = |group_id, claimed| {
                settled.as_ref().map_or(0, |settled| claimed - settled.get(&group_id).unwrap_or(&0))
            };
            Ok(sums.map(|(group_id, (held, claimed))| (group_id, held + since(group_id, claimed))).collect())
        }
    }
}

fn ledger_rows(work: &UnitOfWork) -> LedgerRows {
    work.ledgers().map(|(key, row)| (key.clone(), row)).collect()
}

/// What an import's fingerprint is made of.
#[derive(Serialize)]
#[serde(untagged)]
enum Part<'a> {
    Count((&'a Item, &'a Location, i64, Basis, Option<i64>)),
    SkipStale,
    /// With its count's position in lock order.
    Floor((usize, ImportedFloor)),
}

/// Skipping stale rows makes it another request, whose answer a caller that does not skip must not take for its own.
fn receipt(shop: ShopId, import: &Import, options: ImportOptions) -> Result<Receipt<'_>> {
    let rows = import.counts.iter().map(|(_, row)| (&row.item, &row.location, row.on_hand, row.basis, row.expect));
    let floors = import.counts.iter().enumerate().filter_map(|(at, (index, _))| Some((at, *import.floors.get(index)?)));
    let parts =
        rows.map(Part::Count).chain(options.skip_stale.then_some(Part::SkipStale)).chain(floors.map(Part::Floor));
    Receipt::new(shop, &import.id, parts, &Note::because(import.reason.as_ref()))
}

async fn earlier_report(
    session: &mut Session<'_>,
    import: &Import,
    options: ImportOptions,
    receipt: &Receipt<'_>,
) -> Result<Option<ImportReport>> {
    let mut report = ImportReport::from(match receipt.find(session).await? {
        Earlier::None => return Ok(None),
        Earlier::Same((created, changed, unchanged)) => ImportOutcome::Imported { created, changed, unchanged },
        Earlier::Different => return Ok(Some(ImportOutcome::Conflict.into())),
    });
    if options.skip_stale {
        let skipped = receipt.find_appendix(session).await?.into_iter();
        let stale = |(position, on_hand): (usize, i64)| stale_count(import.counts.get(position)?, on_hand);
        report.skipped = skipped.filter_map(stale).collect();
        report.skipped.sort_unstable_by_key(|row| row.index);
    }
    Ok(Some(report))
}
