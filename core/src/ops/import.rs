//! Many counts in one transaction, locked and written a chunk at a time, in ledger order.

use std::collections::HashMap;

use super::change::set_on_hand;
use super::locations::LocationCheck;
use super::receipt::{Earlier, Receipt};
use crate::book::{Book, Ledger, Patience};
use crate::db::{NOW, Script, Session, Text, columns};
use crate::names::{GroupId, StockKey};
use crate::stock::checked_on_hand;
use crate::{
    Basis, Cause, CountChange, Import, ImportOptions, ImportOutcome, ImportReport, Progress, Result, StaleCount,
    StockCount,
};

const ROWS_PER_CHUNK: usize = 1_500;

type Chunk = [(usize, StockCount)];
type LedgerRows = HashMap<StockKey, Ledger>;
pub(crate) type OnProgress<'a> = &'a mut (dyn FnMut(Progress) + Send);

pub(crate) async fn import(
    session: &mut Session<'_>,
    import: &Import,
    options: ImportOptions,
    progress: OnProgress<'_>,
) -> Result<ImportReport> {
    let receipt = receipt(import, options)?;
    if let Some(report) = earlier_report(session, import, options, &receipt).await? {
        return Ok(report);
    }
    let locations = LocationCheck::of_import(session, import, options.similar_locations).await?;

    let mut tally = Tally { options, ..Tally::default() };
    if options.dry_run {
        tally = preview(session, import, options, progress).await?;
    } else if !write_counts(session, import, &mut tally, progress).await? {
        // The other stale rows can be listed without holding up buyers.
        session.rollback().await?;
        let whole = preview(session, import, options, progress).await?;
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
        return match locations.write_and_register(session, writes).await {
            Ok(()) => session.commit().await.map(|()| tally.into_report(&locations)),
            Err(error) if error.is_duplicate_key() => {
                session.rollback().await?;
                earlier_report(session, import, options, &receipt).await?.ok_or(error)
            }
            Err(error) => Err(error),
        };
    }
    // Again, since an earlier try that commits meanwhile makes its own rows look stale.
    Ok(earlier_report(session, import, options, &receipt).await?.unwrap_or_else(|| tally.into_report(&locations)))
}

/// Says whether it got through, or stopped at a stale row. The transaction stays open either way.
async fn write_counts(
    session: &mut Session<'_>,
    import: &Import,
    tally: &mut Tally,
    progress: OnProgress<'_>,
) -> Result<bool> {
    session.begin_on_ledger();
    for chunk in import.counts.chunks(ROWS_PER_CHUNK) {
        let mut book = Book::new(&Patience::default());
        book.create_ledger(session, &chunk.iter().map(|(_, count)| count.key()).collect()).await?;
        let ledger = book.shelves.iter().filter_map(|(key, shelf)| Some((key.clone(), shelf.ledger?))).collect();
        // With its whole pool locked, no hold on an item can appear between the sum and the new count.
        let pools = needing_holds(chunk, &ledger).filter(|(_, row)| row.may_have_units());
        book.lock_units(session, &pools.map(|(key, _)| (key.clone(), i64::MAX)).collect::<Vec<_>>()).await?;
        let changes = tally.add(chunk, &ledger, &live_holds(session, import, chunk, &ledger).await?)?;
        if tally.is_refused() {
            return Ok(false);
        }

        let counts: Vec<_> = changes
            .into_iter()
            .map(|CountChange { item, location, to, .. }| (StockKey { item, location }, to))
            .collect();
        set_on_hand(session, &mut book, &counts, Cause::Import, &import.id).await?;
        session.write(book.writes(session)?).await?;
        progress(Progress { done: tally.rows(), total: import.counts.len() });
    }
    Ok(true)
}

/// What [`write_counts`] would find, from committed rows.
async fn preview(
    session: &mut Session<'_>,
    import: &Import,
    options: ImportOptions,
    progress: OnProgress<'_>,
) -> Result<Tally> {
    let (table, shop, columns) = (&session.tables().ledger, session.shop, Ledger::COLUMNS);
    let head =
        format!("SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND (item, location) IN");
    let mut tally = Tally { options, ..Tally::default() };
    for chunk in import.counts.chunks(ROWS_PER_CHUNK) {
        let keys = chunk.iter().map(|(_, count)| format!("({},{})", Text(&count.item), Text(&count.location)));
        let script = Script::for_keys(&head, keys, "");
        let rows = session.query(script).await?.into_iter().map(Ledger::from_row);
        let ledger = rows.collect::<Result<_>>()?;
        let changes = tally.add(chunk, &ledger, &live_holds(session, import, chunk, &ledger).await?)?;
        if options.dry_run {
            tally.changes.extend(changes);
        }
        progress(Progress { done: tally.rows(), total: import.counts.len() });
    }
    Ok(tally)
}

fn needing_holds<'a>(chunk: &'a Chunk, ledger: &'a LedgerRows) -> impl Iterator<Item = (&'a StockKey, &'a Ledger)> {
    let rows = chunk.iter().filter(|(_, count)| count.basis == Basis::Available);
    rows.filter_map(|(_, count)| ledger.get_key_value(&count.key())).filter(|(_, row)| row.allotted > 0)
}

async fn live_holds(
    session: &mut Session<'_>,
    import: &Import,
    chunk: &Chunk,
    ledger: &LedgerRows,
) -> Result<HashMap<GroupId, i64>> {
    if let Some(held) = &import.held_outside {
        return Ok(ledger.iter().filter_map(|(key, row)| Some((row.pool.group_id, *held.get(key)?))).collect());
    }
    let (table, shop) = (&session.tables().quantities, session.shop);
    let head = format!(
        "SELECT inventory_group_id, SUM(quantity) FROM {table} \
         WHERE shop_id = {shop} AND expires_at_us > {NOW} AND inventory_group_id IN"
    );
    let script = Script::for_keys(
        &head,
        needing_holds(chunk, ledger).map(|(_, row)| row.pool.group_id),
        "GROUP BY inventory_group_id",
    );
    let rows = session.query(script).await?.into_iter();
    rows.map(|row| columns(row).map(|(group_id, held)| (GroupId(group_id), held))).collect()
}

/// Skipping stale rows makes it another request, whose answer a caller that does not skip must not take for its own.
fn receipt(import: &Import, options: ImportOptions) -> Result<Receipt<'_>> {
    let rows = import.counts.iter().map(|(_, row)| (&row.item, &row.location, row.on_hand, row.basis, row.expect));
    Receipt::new(&import.id, rows.map(Some).chain(options.skip_stale.then_some(None)))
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

fn stale_count((index, count): &(usize, StockCount), on_hand: i64) -> Option<StaleCount> {
    let expected = count.expect.filter(|expected| *expected != on_hand)?;
    Some(StaleCount { index: *index, item: count.item.clone(), location: count.location.clone(), expected, on_hand })
}

#[derive(Default)]
struct Tally {
    options: ImportOptions,
    created: u64,
    changed: u64,
    unchanged: u64,
    /// Each with its position in lock order, which is the same in a repeat whose rows come in another order.
    stale: Vec<(usize, StaleCount)>,
    changes: Vec<CountChange>,
}

impl Tally {
    /// Returns the rows to write.
    fn add(&mut self, chunk: &Chunk, ledger: &LedgerRows, holds: &HashMap<GroupId, i64>) -> Result<Vec<CountChange>> {
        let mut changes = Vec::new();
        for row @ (index, count) in chunk {
            let change = |from, to| CountChange {
                index: *index,
                item: count.item.clone(),
                location: count.location.clone(),
                from,
                to,
            };
            let Some(&Ledger { on_hand, pool, .. }) = ledger.get(&count.key()).filter(|row| row.movement_count > 0)
            else {
                self.created += 1;
                changes.push(change(None, count.on_hand));
                continue;
            };
            let wanted = match count.basis {
                Basis::OnHand => count.on_hand,
                Basis::Available => {
                    checked_on_hand(&count.item, count.on_hand.checked_add(*holds.get(&pool.group_id).unwrap_or(&0)))?
                }
                Basis::IfNew => on_hand,
            };
            if let Some(stale) = stale_count(row, on_hand) {
                self.stale.push((self.rows(), stale));
            } else if wanted == on_hand {
                self.unchanged += 1;
            } else {
                self.changed += 1;
                changes.push(change(Some(on_hand), wanted));
            }
        }
        Ok(changes)
    }

    fn rows(&self) -> usize {
        (self.created + self.changed + self.unchanged) as usize + self.stale.len()
    }

    fn is_refused(&self) -> bool {
        !self.options.skip_stale && !self.stale.is_empty()
    }

    fn into_report(self, locations: &LocationCheck<'_>) -> ImportReport {
        let is_refused = self.is_refused();
        let Self { created, changed, unchanged, stale, mut changes, .. } = self;
        let mut stale: Vec<_> = stale.into_iter().map(|(_, row)| row).collect();
        stale.sort_unstable_by_key(|row| row.index);
        if is_refused {
            return ImportOutcome::Stale { stale }.into();
        }
        changes.sort_unstable_by_key(|row| row.index);
        let outcome = ImportOutcome::Imported { created, changed, unchanged };
        ImportReport { outcome, skipped: stale, changes, new_locations: locations.new_locations() }
    }
}
