//! Tells a row of totals such as `Hats Total` from a product with such a name, by the rows above it.

use crate::Row;
use crate::names::fold;

/// The counts so far in one column.
#[derive(Default)]
pub(crate) struct Sums {
    all: Sum,
    /// Of the last rows that share their item, and of those that share their location.
    item: Sum,
    location: Sum,
    last: Option<Row>,
}

#[derive(Default, Clone, Copy)]
struct Sum {
    rows: usize,
    units: i64,
}

impl Sums {
    pub(crate) fn add(&mut self, row: &Row) {
        let Some(units) = row.count.units() else { return };
        let plus = |sum: Sum, continues: bool| {
            let sum = if continues { sum } else { Sum::default() };
            Sum { rows: sum.rows + 1, units: sum.units.saturating_add(units) }
        };
        let last = self.last.replace(row.clone());
        self.all = plus(self.all, true);
        self.item = plus(self.item, last.as_ref().is_some_and(|last| last.item == row.item));
        self.location = plus(self.location, last.is_some_and(|last| last.location == row.location));
    }

    /// A single row with the same count is too often chance, unless `label` repeats its item or location.
    pub(crate) fn match_row(&self, label: &str, row: &Row) -> bool {
        let Some((last, units)) = self.last.as_ref().zip(row.count.units().filter(|units| *units != 0)) else {
            return false;
        };
        let repeats = |name: &str| fold(label).replace("total", "") == fold(name);
        let same_item = last.item == row.item || repeats(last.item.as_str());
        [(self.all, false), (self.item, same_item), (self.location, repeats(last.location.as_str()))]
            .into_iter()
            .any(|(sum, is_named)| sum.units == units && (sum.rows > 1 || is_named))
    }
}
