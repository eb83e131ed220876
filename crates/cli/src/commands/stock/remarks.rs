//! What the user should know of a sheet that was accepted.

use std::collections::BTreeSet;

use holdup_core::{
    Basis, ChangeId, Import, ImportOptions, ImportOutcome, Location, ShopOperations, SimilarLocations, StockCount,
};
use holdup_stock_files::{Count, LeftOut, Row};

use crate::failure::Failure;
use crate::text::printable;

const MOST_LISTED: usize = 20;

pub(super) struct Remarks {
    has_unedited: bool,
    unsellable: BTreeSet<usize>,
    off_sale: BTreeSet<usize>,
    pub(super) blank: Vec<Row>,
    not_stocked: Vec<Row>,
    /// The lines of those for which the shop has units.
    still_stocked: BTreeSet<usize>,
}

impl Remarks {
    pub(super) fn on(rows: &[Row], overwrites: bool) -> Self {
        let lines_with = |cause| rows.iter().filter(|row| row.left_out == Some(cause)).map(|row| row.line).collect();
        Self {
            has_unedited: !overwrites && rows.iter().any(|row| matches!(row.count, Count::Unedited(_))),
            unsellable: lines_with(LeftOut::Unsellable),
            off_sale: lines_with(LeftOut::OffSale),
            blank: rows.iter().filter(|row| row.count == Count::Blank).cloned().collect(),
            not_stocked: rows.iter().filter(|row| row.count == Count::NotStocked).cloned().collect(),
            still_stocked: BTreeSet::new(),
        }
    }

    /// They are the rows that would be stale in an import that expects none of them to have stock.
    pub(super) async fn find_still_stocked(&mut self, shop: &dyn ShopOperations) -> Result<(), Failure> {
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
        if let ImportOutcome::Stale { stale } = shop.import_with(&import, options, &mut |_| {}).await?.outcome {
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
        let blank = self.blank.iter().map(|row| row.line).collect();
        for (remark, numbers) in [
            ("Committed and unavailable units are left out of the count", &self.unsellable),
            ("Stock that is marked as off sale is counted as 0", &self.off_sale),
            ("A blank or untracked count changes nothing", &blank),
            (
                "\"not stocked\" leaves existing stock for sale. To remove it, write 0 as the new count",
                &self.still_stocked,
            ),
        ] {
            if !numbers.is_empty() {
                lines.push(format!("{remark} on these lines: {}", list(numbers.iter().map(usize::to_string))));
            }
        }
        if self.has_unedited && unchanged > 0 {
            lines.push("Rows that were not edited leave existing stock alone, unless you pass --overwrite.".into());
        }
        lines
    }
}

fn list(entries: impl ExactSizeIterator<Item = String>) -> String {
    let more = entries.len().saturating_sub(MOST_LISTED);
    let listed = entries.take(MOST_LISTED).collect::<Vec<_>>().join(", ");
    if more == 0 { listed } else { format!("{listed} and {more} more") }
}
