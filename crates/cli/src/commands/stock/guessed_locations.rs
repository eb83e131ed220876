//! Keeps a column that somebody added to Shopify's sheet by location from becoming a location with stock.

use std::collections::BTreeMap;

use holdup_core::{
    Basis, ChangeId, Import, ImportOptions, Item, Location, ShopOperations, SimilarLocations, StockCount,
};
use holdup_stock_files::Row;

use super::sheet::Sheet;
use crate::failure::Failure;

/// Each with an item that it counts.
pub(super) struct GuessedLocations(BTreeMap<Location, Item>);

impl GuessedLocations {
    pub(super) fn of(rows: &[Row]) -> Self {
        let guessed = rows.iter().filter(|row| row.is_location_guessed && row.count.units().is_some());
        Self(guessed.map(|row| (row.location.clone(), row.item.clone())).collect())
    }

    /// A shop with no stock has no locations to compare them with.
    pub(super) async fn refuse_new(self, shop: &dyn ShopOperations, sheet: &Sheet) -> Result<(), Failure> {
        if self.0.is_empty() || shop.stock_page(None, 1).await?.is_empty() {
            return Ok(());
        }
        let count = |(location, item)| StockCount { item, location, on_hand: 0, expect: None, basis: Basis::IfNew };
        let import = Import::new(ChangeId::random(), self.0.into_iter().map(count).collect())?;
        let options = ImportOptions { dry_run: true, similar_locations: SimilarLocations::Allow, skip_stale: false };
        match shop.import_with(&import, options, &mut |_| {}).await?.new_locations.first() {
            Some(new) => Err(sheet.refused(format_args!(
                "the column `{new}` is not one of the shop's locations; remove it, or name each location with --location-columns"
            ))),
            None => Ok(()),
        }
    }
}
