//! Looks columns up by their headings, whatever their case, spacing and punctuation.

use crate::Fault;
use crate::names::fold;
use crate::records::Record;

/// Folded headings that mean the same.
pub(super) type Names = &'static [&'static str];

pub(super) const SKU: Names = &["sku", "skucode", "itemsku", "productsku", "variantsku"];
/// Names the item where there is no SKU column, and is a description where there is one.
pub(super) const ITEM: Names = &["item", "itemcode"];
pub(super) const LOCATION: Names = &["location", "locationname"];
/// Names the location where there is no Location column.
pub(super) const WAREHOUSE: Names = &["warehouse"];
pub(super) const ON_HAND: Names = &["quantity", "qty", "onhand", "quantityonhand", "qtyonhand"];
/// Stock on hand, where no other column has a count.
pub(super) const STOCK: Names = &["stock", "stockquantity", "stocklevel", "stockonhand", "quantityinstock"];
pub(super) const EXPORTED: Names = &["exportedquantity"];
pub(super) const EXPORTED_MOVEMENT: Names = &["exportedmovement"];
/// A plain `Floor` is more likely a storey of the warehouse.
pub(super) const FLOOR: Names = &["stockfloor"];
pub(super) const EXPORTED_FLOOR: Names = &["exportedstockfloor"];
pub(super) const CURRENT: Names = &["onhandcurrent"];
pub(super) const NEW: Names = &["onhandnew"];
pub(super) const AVAILABLE: Names = &["available", "availablenoteditable"];
/// Available stock, which is the count only where the user names it.
pub(super) const SELLABLE: Names = &[
    "quantityavailable",
    "qtyavailable",
    "availablequantity",
    "availableqty",
    "availablestock",
    "stockavailable",
    "availableforsale",
    "availabletosell",
    "free",
    "freestock",
    "salablequantity",
    "sellable",
    "unallocated",
    "uncommitted",
    "unreserved",
];
pub(super) const COMMITTED: Names =
    &["committed", "committednoteditable", "quantitycommitted", "qtycommitted", "committedquantity", "committedqty"];
pub(super) const UNAVAILABLE: Names =
    &["unavailable", "unavailablenoteditable", "quantityunavailable", "qtyunavailable", "unavailablequantity"];
/// These show that a sheet has stock, and are too vague to be read unless the user names them.
const COUNTED: Names = &["count", "counted", "units", "inventory"];
/// Columns that are not the location under another name.
pub(super) const DETAILS: Names = &[
    "barcode",
    "brand",
    "category",
    "color",
    "colour",
    "comment",
    "comments",
    "cost",
    "description",
    "ean",
    "gtin",
    "itemname",
    "note",
    "notes",
    "price",
    "product",
    "productname",
    "size",
    "title",
    "unitcost",
    "unitprice",
    "upc",
];

/// Far longer than any column's name, so that a file without separators is not folded whole.
const LONGEST_HEADING: usize = 1024;

pub(crate) struct Headings<'a> {
    pub(super) record: &'a Record<'a>,
    folded: Vec<String>,
}

impl<'a> Headings<'a> {
    pub(crate) fn of(record: &'a Record<'a>) -> Self {
        let folded =
            record.cells.iter().map(|cell| if cell.len() > LONGEST_HEADING { String::new() } else { fold(cell) });
        Self { record, folded: folded.collect() }
    }

    /// The columns that have a heading.
    pub(super) fn columns(&self) -> impl Iterator<Item = usize> {
        (0..self.folded.len()).filter(|&column| !self.record.is_blank(column))
    }

    pub(super) fn is(&self, column: usize, names: &[&str]) -> bool {
        names.contains(&self.folded[column].as_str())
    }

    pub(super) fn is_any(&self, column: usize, kinds: &[Names]) -> bool {
        kinds.iter().any(|names| self.is(column, names))
    }

    pub(super) fn contains(&self, column: usize, parts: Names) -> bool {
        parts.iter().any(|part| self.folded[column].contains(part))
    }

    pub(super) fn first(&self, kinds: &[Names]) -> Option<usize> {
        self.columns().find(|&column| self.is_any(column, kinds))
    }

    pub(super) fn has(&self, names: Names) -> bool {
        self.columns().any(|column| self.is(column, names))
    }

    /// The one column with any of these names.
    pub(super) fn find(&self, names: &[&str]) -> Result<Option<usize>, Fault> {
        self.only(self.columns().filter(|&column| self.is(column, names)))
    }

    /// The column that the user named. Its exact spelling settles a choice between similar headings.
    pub(super) fn named(&self, name: &str) -> Result<usize, Fault> {
        let exact = self.only(self.columns().filter(|&column| self.record.text(column).trim() == name.trim()))?;
        let found = match (exact, fold(name)) {
            (None, folded) if !folded.is_empty() => self.find(&[&folded])?,
            (exact, _) => exact,
        };
        found.ok_or_else(|| Fault::NoSuchColumn(name.into()))
    }

    /// How many of the headings are among `named`, or are known to be about stock.
    pub(crate) fn recognised<'n>(&self, named: impl Iterator<Item = &'n str>) -> usize {
        let kinds = [SKU, ITEM, LOCATION, WAREHOUSE, ON_HAND, STOCK, CURRENT, NEW, AVAILABLE, SELLABLE, COUNTED];
        let known = self.columns().filter(|&column| self.is_any(column, &kinds)).count();
        known + named.filter(|name| self.named(name).is_ok_and(|column| !self.is_any(column, &kinds))).count()
    }

    pub(super) fn rivals(&self, first: usize, second: usize) -> Fault {
        Fault::RivalColumns(self.record.text(first).into(), self.record.text(second).into())
    }

    fn only(&self, mut columns: impl Iterator<Item = usize>) -> Result<Option<usize>, Fault> {
        match (columns.next(), columns.next()) {
            (Some(first), Some(second)) => Err(self.rivals(first, second)),
            (only, _) => Ok(only),
        }
    }
}
