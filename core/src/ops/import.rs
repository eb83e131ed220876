//! Many counts in one transaction, locked and written a chunk at a time, in ledger order.

use std::collections::HashMap;

use super::change::{Earlier, Receipt, set_on_hand};
use crate::book::{Book, Ledger, Patience};
use crate::db::{NOW, Script, Session, Text, columns};
use crate::names::{GroupId, StockKey};
use crate::stock::checked_on_hand;
use crate::{Basis, Cause, Import, ImportOutcome, Progress, Result, StaleCount, StockCount};

const ROWS_PER_CHUNK: usize = 1_500;

type Chunk = [(usize, StockCount)];
type LedgerRows = HashMap<StockKey, Ledger>;
pub(crate) type OnProgress<'a> = &'a mut (dyn FnMut(Progress) + Send);

pub(crate) async fn import(
    session: &mut Session<'_>,
    import: &Import,
    progress: OnProgress<'_>,
) -> Result<ImportOutcome> {
    let receipt = receipt(import)?;
    if let Some(outcome) = earlier_outcome(session, &receipt).await? {
        return Ok(outcome);
    }

    session.begin_on_ledger();
    let mut tally = Tally::default();
    for chunk in import.counts.chunks(ROWS_PER_CHUNK) {
        let mut book = Book::new(&Patience::default());
        book.create_ledger(session, &chunk.iter().map(|(_, count)| count.key()).collect()).await?;
        let ledger = book.shelves.iter().filter_map(|(key, shelf)| Some((key.clone(), shelf.ledger?))).collect();
        // With its whole pool locked, no hold on an item can appear between the sum and the new count.
        let pools = needing_holds(chunk, &ledger).filter(|(_, row)| row.may_have_units());
        book.lock_units(session, &pools.map(|(key, _)| (key.clone(), i64::MAX)).collect::<Vec<_>>()).await?;
        let counts = tally.add(chunk, &ledger, &live_holds(session, import, chunk, &ledger).await?)?;
        if !tally.stale.is_empty() {
            // The other stale rows can be listed without holding up buyers.
            session.rollback().await?;
            return match preview(session, import, progress).await? {
                ImportOutcome::Imported { .. } => Ok(earlier_outcome(session, &receipt).await?.unwrap_or(tally.into())),
                refusal => Ok(refusal),
            };
        }

        set_on_hand(session, &mut book, &counts, Cause::Import, &import.id).await?;
        session.write(book.writes(session)?).await?;
        progress(Progress { done: tally.rows(), total: import.counts.len() });
    }

    // Two tries of one import queue on its first ledger row, and the second finds the receipt here.
    match session.write(receipt.insert(session, &(tally.created, tally.changed, tally.unchanged))?).await {
        Ok(()) => session.commit().await.map(|()| tally.into()),
        Err(error) if error.is_duplicate_key() => {
            session.rollback().await?;
            earlier_outcome(session, &receipt).await?.ok_or(error)
        }
        Err(error) => Err(error),
    }
}

/// What [`import`] would answer, from committed rows.
pub(crate) async fn preview(
    session: &mut Session<'_>,
    import: &Import,
    progress: OnProgress<'_>,
) -> Result<ImportOutcome> {
    let (table, shop, columns) = (&session.tables().ledger, session.shop, Ledger::COLUMNS);
    let head =
        format!("SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND (item, location) IN");
    let mut tally = Tally::default();
    for chunk in import.counts.chunks(ROWS_PER_CHUNK) {
        let keys = chunk.iter().map(|(_, count)| format!("({},{})", Text(&count.item), Text(&count.location)));
        let script = Script::for_keys(&head, keys, "");
        let rows = session.query(script).await?.into_iter().map(Ledger::from_row);
        let ledger = rows.collect::<Result<_>>()?;
        tally.add(chunk, &ledger, &live_holds(session, import, chunk, &ledger).await?)?;
        progress(Progress { done: tally.rows(), total: import.counts.len() });
    }
    // Last, since an earlier try that commits meanwhile makes its own rows look stale.
    Ok(earlier_outcome(session, &receipt(import)?).await?.unwrap_or(tally.into()))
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

fn receipt(import: &Import) -> Result<Receipt<'_>> {
    let rows = import.counts.iter().map(|(_, row)| (&row.item, &row.location, row.on_hand, row.basis, row.expect));
    Receipt::new(&import.id, rows)
}

async fn earlier_outcome(session: &mut Session<'_>, receipt: &Receipt<'_>) -> Result<Option<ImportOutcome>> {
    Ok(match receipt.find(session).await? {
        Earlier::None => None,
        Earlier::Same((created, changed, unchanged)) => Some(ImportOutcome::Imported { created, changed, unchanged }),
        Earlier::Different => Some(ImportOutcome::Conflict),
    })
}

#[derive(Default)]
struct Tally {
    created: u64,
    changed: u64,
    unchanged: u64,
    stale: Vec<StaleCount>,
}

impl Tally {
    /// Returns the on-hand counts to write.
    fn add(
        &mut self,
        chunk: &Chunk,
        ledger: &LedgerRows,
        holds: &HashMap<GroupId, i64>,
    ) -> Result<Vec<(StockKey, i64)>> {
        let mut counts = Vec::new();
        for (index, count) in chunk {
            let key = count.key();
            let Some(&Ledger { on_hand, pool, .. }) = ledger.get(&key).filter(|row| row.movement_count > 0) else {
                self.created += 1;
                counts.push((key, count.on_hand));
                continue;
            };
            let wanted = match count.basis {
                Basis::OnHand => count.on_hand,
                Basis::Available => {
                    checked_on_hand(&key.item, count.on_hand.checked_add(*holds.get(&pool.group_id).unwrap_or(&0)))?
                }
                Basis::IfNew => on_hand,
            };
            if let Some(expected) = count.expect.filter(|expected| *expected != on_hand) {
                self.stale.push(StaleCount {
                    index: *index,
                    item: key.item,
                    location: key.location,
                    expected,
                    on_hand,
                });
            } else if wanted == on_hand {
                self.unchanged += 1;
            } else {
                self.changed += 1;
                counts.push((key, wanted));
            }
        }
        Ok(counts)
    }

    fn rows(&self) -> usize {
        (self.created + self.changed + self.unchanged) as usize + self.stale.len()
    }
}

impl From<Tally> for ImportOutcome {
    fn from(Tally { created, changed, unchanged, mut stale }: Tally) -> Self {
        stale.sort_unstable_by_key(|count| count.index);
        if stale.is_empty() { Self::Imported { created, changed, unchanged } } else { Self::Stale { stale } }
    }
}
