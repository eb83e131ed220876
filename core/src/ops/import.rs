//! Many counts in one transaction, locked and written a chunk at a time, in ledger order.

use std::collections::HashMap;

use super::change::{Earlier, Receipt, set_on_hand};
use crate::book::{Book, Ledger, Patience};
use crate::db::{Script, Session, Text};
use crate::{Cause, Import, ImportOutcome, Progress, Result, StaleCount, StockCount};

const ROWS_PER_CHUNK: usize = 1_500;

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

    session.begin();
    let mut tally = Tally::default();
    for chunk in import.counts.chunks(ROWS_PER_CHUNK) {
        let mut book = Book::new(&Patience::default());
        book.create_ledger(session, &chunk.iter().map(|(_, count)| count.key()).collect()).await?;
        for (index, count) in chunk {
            tally.add(*index, count, book.shelf(&count.key())?.ledger.as_ref());
        }
        if !tally.stale.is_empty() {
            // The other stale rows can be listed without holding up buyers.
            session.rollback().await?;
            return match preview(session, import, progress).await? {
                ImportOutcome::Imported { .. } => Ok(earlier_outcome(session, &receipt).await?.unwrap_or(tally.into())),
                refusal => Ok(refusal),
            };
        }
        let counts: Vec<_> = chunk.iter().map(|(_, count)| (count.key(), count.on_hand)).collect();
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
        let ledger: HashMap<_, _> = rows.collect::<Result<_>>()?;
        for (index, count) in chunk {
            tally.add(*index, count, ledger.get(&count.key()));
        }
        progress(Progress { done: tally.rows(), total: import.counts.len() });
    }
    // Last, since an earlier try that commits meanwhile makes its own rows look stale.
    Ok(earlier_outcome(session, &receipt(import)?).await?.unwrap_or(tally.into()))
}

fn receipt(import: &Import) -> Result<Receipt<'_>> {
    let rows = import.counts.iter().map(|(_, count)| (&count.item, &count.location, count.on_hand, count.expect));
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
    fn add(&mut self, index: usize, count: &StockCount, ledger: Option<&Ledger>) {
        let on_hand = ledger.filter(|ledger| ledger.movement_count > 0).map(|ledger| ledger.on_hand);
        match (on_hand, count.expect) {
            (None, _) => self.created += 1,
            (Some(on_hand), Some(expected)) if on_hand != expected => {
                let (item, location) = (count.item.clone(), count.location.clone());
                self.stale.push(StaleCount { index, item, location, expected, on_hand });
            }
            (Some(on_hand), _) if on_hand == count.on_hand => self.unchanged += 1,
            (Some(_), _) => self.changed += 1,
        }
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
