//! What is particular to the exports of Shopify, WooCommerce, Magento and Square.

use std::collections::HashMap;

use super::headings::{COMMITTED, DETAILS, Headings, ITEM, LOCATION, Names, SKU, UNAVAILABLE};
use super::{Counts, ForSale, Stock};
use crate::Fault;
use crate::names::{self, fold, is_total};
use crate::records::Record;

/// Available stock, in the older and the newer export of products.
pub(super) const SHOPIFY_QUANTITY: Names = &["variantinventoryqty", "inventoryquantity"];
const SHOPIFY_HANDLE: Names = &["handle", "urlhandle"];
const SHOPIFY_OPTIONS: Names = &["option1value", "option2value", "option3value"];
const SHOPIFY_TRACKER: Names = &["variantinventorytracker", "inventorytracker"];
const SHOPIFY_PRODUCTS: Names = &["variantprice", "variantgrams", "price", "vendor", "urlhandle"];
const SHOPIFY_DETAILS: Names = &[
    "title",
    "option1name",
    "option2name",
    "option3name",
    "hscode",
    "coo",
    "binname",
    "incoming",
    "incomingnoteditable",
];

/// Words in the headings of figures that merchants add to a sheet.
const FIGURES: Names = &[
    "barcode",
    "cost",
    "grams",
    "margin",
    "maximum",
    "min",
    "minimum",
    "msrp",
    "price",
    "reorder",
    "rrp",
    "safety",
    "status",
    "supplier",
    "threshold",
    "value",
    "weight",
];

/// Whether a cell says that its row has no stock of its own.
type IsUntracked = fn(&str) -> bool;

#[derive(Debug, Default)]
pub(crate) struct Platform {
    pub(super) is_shopify: bool,
    is_square: bool,
    /// It lists products, has long descriptions, and has the stock of one place unless it names several.
    pub(crate) is_catalogue: bool,
    pub(super) location: Option<usize>,
    pub(super) on_sale: Option<usize>,
    untracked: Vec<(usize, IsUntracked)>,
    /// The columns that name an item with no SKU.
    pub(crate) name_parts: Vec<usize>,
    pub(crate) name_prefix: &'static str,
    /// What the platform calls the only variant of a product.
    pub(crate) sole_variant: &'static str,
}

impl Platform {
    pub(super) fn of(headings: &Headings) -> Result<Self, Fault> {
        let recognisers = [shopify, square, woocommerce, magento_sources, magento_products];
        recognisers
            .into_iter()
            .find_map(|recognise| recognise(headings).transpose())
            .unwrap_or_else(|| Ok(Self::default()))
    }

    pub(crate) fn is_untracked(&self, record: &Record) -> bool {
        self.untracked.iter().any(|(column, is_untracked)| is_untracked(&fold(record.text(*column))))
    }

    fn untracked_if(mut self, column: Option<usize>, test: IsUntracked) -> Self {
        self.untracked.extend(column.map(|column| (column, test)));
        self
    }
}

fn shopify(headings: &Headings) -> Result<Option<Platform>, Fault> {
    let handle = headings.find(&SHOPIFY_HANDLE[..1])?.or(headings.find(SHOPIFY_HANDLE)?);
    let is_catalogue = headings.has(SHOPIFY_QUANTITY);
    if handle.is_none() && !is_catalogue {
        return Ok(None);
    }
    let mut name_parts = Vec::from_iter(handle);
    for option in SHOPIFY_OPTIONS.iter().filter(|_| handle.is_some()) {
        name_parts.extend(headings.find(&[option])?);
    }
    let is_shopify = handle.is_some() && headings.has(&SHOPIFY_OPTIONS[..1]);
    let platform =
        Platform { is_shopify, is_catalogue, name_parts, sole_variant: "Default Title", ..Platform::default() };
    Ok(Some(platform.untracked_if(headings.find(SHOPIFY_TRACKER)?, str::is_empty)))
}

fn square(headings: &Headings) -> Result<Option<Platform>, Fault> {
    if square_columns(headings, &["current", "quantity"]).is_empty() {
        return Ok(None);
    }
    let (product, variation) = (headings.find(&["itemname"])?, headings.find(&["variationname"])?);
    let name_parts = product.into_iter().chain(variation.filter(|_| product.is_some())).collect();
    let has_new = !square_columns(headings, &["new", "quantity"]).is_empty();
    let platform =
        Platform { is_square: true, is_catalogue: true, name_parts, sole_variant: "Regular", ..Platform::default() };
    Ok((has_new || variation.is_some() || headings.has(&["token"])).then_some(platform))
}

fn woocommerce(headings: &Headings) -> Result<Option<Platform>, Fault> {
    if !headings.has(&["stock"]) || !(headings.has(&["instock"]) || headings.has(&["id"]) && headings.has(&["type"])) {
        return Ok(None);
    }
    let platform = Platform {
        is_catalogue: true,
        on_sale: headings.find(&["instock"])?,
        // As WooCommerce itself refers to a product with no SKU.
        name_parts: Vec::from_iter(headings.find(&["id"])?),
        name_prefix: "id:",
        ..Platform::default()
    };
    Ok(Some(platform.untracked_if(headings.find(&["stock"])?, |stock| stock == "parent")))
}

fn magento_sources(headings: &Headings) -> Result<Option<Platform>, Fault> {
    let is_own = |column| ["sku", "status", "quantity"].contains(&headings.record.text(column));
    let location = headings.find(&["sourcecode"])?.filter(|_| !headings.has(LOCATION));
    if location.is_none() && !headings.columns().all(is_own) {
        return Ok(None);
    }
    Ok(Some(Platform { location, on_sale: headings.find(&["status"])?, ..Platform::default() }))
}

fn magento_products(headings: &Headings) -> Result<Option<Platform>, Fault> {
    if !headings.has(&["isinstock", "attributesetcode", "storeviewcode"]) {
        return Ok(None);
    }
    let platform = Platform { is_catalogue: true, on_sale: headings.find(&["isinstock"])?, ..Platform::default() };
    let has_only_children = |kind: &str| ["configurable", "grouped", "bundle"].contains(&kind);
    let platform = platform.untracked_if(headings.find(&["producttype"])?, has_only_children);
    // Where the store's own setting applies, the export has written it here.
    Ok(Some(platform.untracked_if(headings.find(&["managestock"])?, |managed| managed == "0")))
}

/// The stock of an export that has columns for each location, or else none.
pub(super) fn stock_per_location(headings: &Headings, platform: &Platform) -> Result<Vec<Stock>, Fault> {
    if platform.is_shopify {
        shopify_locations(headings)
    } else if platform.is_catalogue {
        square_locations(headings)
    } else {
        Ok(Vec::new())
    }
}

fn shopify_locations(headings: &Headings) -> Result<Vec<Stock>, Fault> {
    // Its prices and weights would pass for the stock of locations.
    if headings.has(SHOPIFY_PRODUCTS) || headings.has(SHOPIFY_TRACKER) {
        return Err(Fault::ProductExport);
    }
    if headings.has(LOCATION) {
        return Ok(Vec::new());
    }
    let own = [SKU, ITEM, SHOPIFY_HANDLE, SHOPIFY_OPTIONS, SHOPIFY_DETAILS, DETAILS, COMMITTED, UNAVAILABLE];
    let is_figure = |word: &str| FIGURES.contains(&fold(word).as_str()) || is_total(word);
    let stock = |column| match headings.record.text(column) {
        heading if is_total(heading) => Err(Fault::TotalsColumn(heading.into())),
        heading if heading.split_whitespace().any(is_figure) => Err(Fault::UnlikelyLocation(heading.into())),
        heading => Ok(Stock {
            is_location_guessed: true,
            ..Stock::new(Some(names::parse_cell(heading)?), Counts::Available(column))
        }),
    };
    headings.columns().filter(|&column| !headings.is_any(column, &own)).map(stock).collect()
}

fn square_locations(headings: &Headings) -> Result<Vec<Stock>, Fault> {
    let by_location = |words| {
        let mut columns = HashMap::new();
        for (column, location) in square_columns(headings, words) {
            if let Some(first) = columns.insert(location, column) {
                return Err(headings.rivals(first, column));
            }
        }
        Ok(columns)
    };
    let (mut new, enabled) = (by_location(&["new", "quantity"])?, by_location(&["enabled"])?);
    let mut counts = Vec::new();
    for (current, location) in square_columns(headings, &["current", "quantity"]) {
        counts.push((location, Counts::Editable { current, new: new.remove(location) }));
    }
    // Its counts would be dropped in silence.
    if let Some(location) = new.into_keys().min() {
        return Err(Fault::NoSuchColumn(format!("Current Quantity {location}").as_str().into()));
    }
    let stock = |(location, counts)| {
        let for_sale = ForSale { flag: enabled.get(location).copied(), ..ForSale::default() };
        Ok(Stock { for_sale, ..Stock::new(Some(names::parse_cell(location)?), counts) })
    };
    counts.into_iter().map(stock).collect()
}

/// The location in Square's sheet that a named column counts: the one in its heading, or else `place`, or else the only one.
pub(super) fn square_stock(
    headings: &Headings,
    platform: &Platform,
    column: usize,
    place: Option<&str>,
) -> Result<Option<Stock>, Fault> {
    let mut stocks = if platform.is_square { square_locations(headings)? } else { Vec::new() };
    let has_column = |stock: &Stock| stock.counts.first_column() == column || stock.counts.columns().1 == Some(column);
    let is_place = |stock: &Stock| stock.location.as_ref().map(|own| fold(own.as_str())) == place.map(fold);
    let found = stocks.iter().position(has_column).or_else(|| stocks.iter().position(is_place));
    Ok(found.or((place.is_none() && stocks.len() == 1).then_some(0)).map(|index| {
        let stock = stocks.swap_remove(index);
        let current = stock.counts.first_column();
        Stock { counts: Counts::Editable { current, new: (current != column).then_some(column) }, ..stock }
    }))
}

pub(super) fn square_flags(headings: &Headings, platform: &Platform) -> impl Iterator<Item = usize> {
    let columns = if platform.is_square { square_columns(headings, &["enabled"]) } else { Vec::new() };
    columns.into_iter().map(|(column, _)| column)
}

/// The columns whose heading is these words and then a location, each with that location.
fn square_columns<'a>(headings: &Headings<'a>, words: &[&str]) -> Vec<(usize, &'a str)> {
    let after_word = |heading: &'a str, word: &&str| {
        let (first, rest) = heading.trim().split_once(char::is_whitespace)?;
        first.eq_ignore_ascii_case(word).then_some(rest.trim())
    };
    let record = headings.record;
    headings
        .columns()
        .filter_map(|column| Some((column, words.iter().try_fold(record.text(column), after_word)?)))
        .collect()
}
