//! What an import does to each of its rows.

use std::collections::{HashMap, HashSet};

use super::Invalid;
use super::import::{Basis, Import, ImportOptions, ImportedFloor, StockCount};
use super::keys::{GroupId, StockKey};
use super::ledger::Ledger;
use super::names::{Location, ShopId};
use super::outcome::{CountChange, ImportOutcome, ImportReport, StaleCount};
use super::stock::checked_on_hand;

pub(crate) type Chunk = [(usize, StockCount)];
pub(crate) type LedgerRows = HashMap<StockKey, Ledger>;

pub(crate) fn stale_count((index, count): &(usize, StockCount), on_hand: i64) -> Option<StaleCount> {
    let expected = count.expect?;
    Some(StaleCount { index: *index, item: count.item.clone(), location: count.location.clone(), expected, on_hand })
}

pub(crate) struct Tally {
    shop: ShopId,
    options: ImportOptions,
    /// The rows that came before those counted here.
    earlier_rows: usize,
    pub(crate) created: u64,
    pub(crate) changed: u64,
    pub(crate) unchanged: u64,
    /// Each with its position in lock order, which is the same in a repeat whose rows come in another order.
    pub(crate) stale: Vec<(usize, StaleCount)>,
    pub(crate) changes: Vec<CountChange>,
}

impl Tally {
    pub(crate) fn new(shop: ShopId, options: ImportOptions) -> Self {
        Self {
            shop,
            options,
            earlier_rows: 0,
            created: 0,
            changed: 0,
            unchanged: 0,
            stale: Vec::new(),
            changes: Vec::new(),
        }
    }

    /// An empty tally for the next rows, to [`append`](Self::append) once they are final.
    pub(crate) fn continued(&self) -> Self {
        Self { earlier_rows: self.rows(), ..Self::new(self.shop, self.options) }
    }

    pub(crate) fn append(&mut self, next: Self) {
        self.created += next.created;
        self.changed += next.changed;
        self.unchanged += next.unchanged;
        self.stale.extend(next.stale);
    }

    /// Returns the rows to write.
    pub(crate) fn add(
        &mut self,
        import: &Import,
        chunk: &Chunk,
        ledger: &LedgerRows,
        holds: &HashMap<GroupId, i64>,
        outdated: &HashSet<usize>,
    ) -> Result<Vec<CountChange>, Invalid> {
        let mut changes = Vec::new();
        for row @ (index, count) in chunk {
            let found = ledger.get(&count.key(self.shop)).filter(|row| row.movement_count > 0);
            let (old_floor, is_new) = (found.map_or(0, |row| row.sale.floor), !found.is_some_and(Ledger::exists));
            let floor = match import.floors.get(index) {
                Some(ImportedFloor::Set(floor)) => *floor,
                Some(ImportedFloor::IfNew(floor)) if is_new => *floor,
                _ => old_floor,
            };
            let on_hand = found.map_or(0, |row| row.on_hand);
            let wanted = match count.basis {
                Basis::OnHand => count.on_hand,
                Basis::Available => {
                    let held = found.and_then(|row| holds.get(&row.id.group_id)).unwrap_or(&0);
                    checked_on_hand(&count.item, count.on_hand.checked_add(held + floor.max(0)))?
                }
                // An export from before a removal must not put the item back on sale.
                Basis::IfNew if found.is_some() && is_new => {
                    self.unchanged += 1;
                    continue;
                }
                Basis::IfNew => found.map_or(count.on_hand, |row| row.on_hand),
            };
            let stale = found.and_then(|_| stale_count(row, on_hand));
            if let Some(stale) = stale.filter(|row| row.expected != on_hand || outdated.contains(index)) {
                self.stale.push((self.rows(), stale));
            } else if !is_new && (wanted, floor) == (on_hand, old_floor) {
                self.unchanged += 1;
            } else {
                *(if is_new { &mut self.created } else { &mut self.changed }) += 1;
                changes.push(CountChange {
                    index: *index,
                    item: count.item.clone(),
                    location: count.location.clone(),
                    from: (!is_new).then_some(on_hand),
                    to: wanted,
                    floor: (floor != old_floor).then_some(floor),
                });
            }
        }
        Ok(changes)
    }

    pub(crate) fn rows(&self) -> usize {
        self.earlier_rows + (self.created + self.changed + self.unchanged) as usize + self.stale.len()
    }

    pub(crate) fn is_refused(&self) -> bool {
        !self.options.skip_stale && !self.stale.is_empty()
    }

    pub(crate) fn into_report(self, new_locations: Vec<Location>) -> ImportReport {
        let is_refused = self.is_refused();
        let Self { created, changed, unchanged, stale, mut changes, .. } = self;
        let mut stale: Vec<_> = stale.into_iter().map(|(_, row)| row).collect();
        stale.sort_unstable_by_key(|row| row.index);
        if is_refused {
            return ImportOutcome::Stale { stale }.into();
        }
        changes.sort_unstable_by_key(|row| row.index);
        let outcome = ImportOutcome::Imported { created, changed, unchanged };
        ImportReport { outcome, skipped: stale, changes, new_locations }
    }
}
