//! What the user should know of a sheet that was accepted.

use std::collections::BTreeSet;

use holdup_core::{Basis, ChangeId, Import, ImportOptions, ImportOutcome, Location, SimilarLocations, StockCount};
use holdup_rollout::Shop;
use holdup_stock_files::{Count, Row};

use crate::failure::Failure;
use crate::text::printable;

const MOST_LISTED: usize = 20;

pub(super) struct Remarks {
    has_unedited: bool,
    unsellable: usize,
    not_stocked: Vec<Row>,
    /// The lines of those for which the shop has units.
    still_stocked: BTreeSet<usize>,
}

impl Remarks {
    pub(super) fn on(rows: &[Row], overwrites: bool) -> Self {
        Self {
            has_unedited: !overwrites && rows.iter().any(|row| matches!(row.count, Count::Unedited(_))),
            unsellable: rows.iter().filter(|row| row.includes_unsellable).count(),
            not_stocked: rows.iter().filter(|row| row.count == Count::NotStocked).cloned().collect(),
            still_stocked: BTreeSet::new(),
        }
    }

    /// They are the rows that would be stale in an import that expects none of them to have stock.
    pub(super) async fn find_still_stocked(&mut self, shop: &Shop) -> Result<(), Failure> {
        if self.not_stocked.is_empty() {
            return Ok(());
        }
        // Naming each location keeps an omitted one from being refused.
        let nothing = |Row { item, location, .. }: &Row| StockCount {
            item: item.clone(),
            location: Location::new(location).unwrap_or_default(),
            on_hand: 0,
            expect: Some(0),
            basis: Basis::OnHand,
        };
        let import = Import::new(ChangeId::random(), self.not_stocked.iter().map(nothing).collect())?;
        let options = ImportOptions { dry_run: true, similar_locations: SimilarLocations::Allow, skip_stale: false };
        if let ImportOutcome::Stale { stale } = shop.import_with(&import, options, |_| {}).await?.outcome {
            let for_sale = stale.iter().filter(|count| count.on_hand > 0);
            self.still_stocked = for_sale.map(|count| self.not_stocked[count.index].line).collect();
        }
        Ok(())
    }

    pub(super) fn lines(&self, unchanged: u64, new_locations: &[Location]) -> Vec<String> {
        let mut lines = Vec::new();
        if !new_locations.is_empty() {
            let names = new_locations.iter().map(|name| format!("`{name}`"));
            lines.push(format!("New locations: {}", printable(&list(names))));
        }
        if self.unsellable > 0 {
            lines.push(format!(
                "In {} rows the count includes committed or unavailable units, which holdup would sell. To leave them \
                 out, import the sheet without its \"On hand\" columns.",
                self.unsellable
            ));
        }
        if !self.still_stocked.is_empty() {
            lines.push(format!(
                "\"not stocked\" leaves existing stock for sale. To remove it, write 0 as the new count on these lines: {}",
                list(self.still_stocked.iter().map(usize::to_string))
            ));
        }
        if self.has_unedited && unchanged > 0 {
            lines.push(
                "Rows with a blank \"On hand (new)\" leave existing stock alone, unless you pass --overwrite.".into(),
            );
        }
        lines
    }
}

fn list(entries: impl ExactSizeIterator<Item = String>) -> String {
    let more = entries.len().saturating_sub(MOST_LISTED);
    let listed = entries.take(MOST_LISTED).collect::<Vec<_>>().join(", ");
    if more == 0 { listed } else { format!("{listed} and {more} more") }
}
