//! Learns from a header what each column holds.

mod headings;
mod platforms;

use holdup_core::Location;

pub(crate) use self::headings::Headings;
use self::headings::{
    AVAILABLE, COMMITTED, CURRENT, DETAILS, EXPORTED, ITEM, LOCATION, NEW, ON_HAND, SKU, STOCK, UNAVAILABLE, WAREHOUSE,
};
pub(crate) use self::platforms::Platform;
use self::platforms::SHOPIFY_QUANTITY;
use crate::{Fault, ReadOptions, names};

/// The headings of a sheet that is of no known kind. Case, spacing and punctuation do not matter.
#[derive(Debug, Clone, Default)]
pub struct NamedColumns {
    /// The column of items.
    pub item: Option<String>,
    /// The column of counts.
    pub count: Option<String>,
    /// The column of locations.
    pub location: Option<String>,
    /// Columns that each hold the counts of the location with that name. They replace `count` and `location`.
    pub per_location: Vec<String>,
}

impl NamedColumns {
    pub(crate) fn all(&self) -> impl Iterator<Item = &str> {
        self.item.iter().chain(&self.count).chain(&self.location).chain(&self.per_location).map(String::as_str)
    }
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) item: usize,
    pub(crate) location: Option<usize>,
    /// For rows that name no location.
    pub(crate) fallback: Option<Location>,
    /// One, or one for each location that has columns of its own.
    pub(crate) stocks: Vec<Stock>,
    pub(crate) platform: Platform,
}

/// The columns that give one count.
#[derive(Debug)]
pub(crate) struct Stock {
    /// The location that their headings name.
    pub(crate) location: Option<Location>,
    pub(crate) counts: Counts,
    /// Says yes or no to selling this stock.
    pub(crate) on_sale: Option<usize>,
    /// Units that the count includes, and that are not for sale.
    pub(crate) unsellable: Vec<usize>,
    /// Shows those units by their absence, where one of their own columns is missing.
    pub(crate) available: Option<usize>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Counts {
    OnHand(usize),
    Available(usize),
    /// The new count is blank unless it was edited.
    Editable {
        current: usize,
        new: Option<usize>,
    },
    /// The count equals the exported one unless it was edited.
    Exported {
        count: usize,
        exported: usize,
    },
}

impl Counts {
    pub(crate) fn first_column(self) -> usize {
        self.columns().0
    }

    fn columns(self) -> (usize, Option<usize>) {
        match self {
            Self::OnHand(column) | Self::Available(column) => (column, None),
            Self::Editable { current, new } => (current, new),
            Self::Exported { count, exported } => (count, Some(exported)),
        }
    }
}

impl Stock {
    fn new(location: Option<Location>, counts: Counts) -> Self {
        Self { location, counts, on_sale: None, unsellable: Vec::new(), available: None }
    }
}

impl Layout {
    pub(crate) fn of(headings: &Headings, options: &ReadOptions) -> Result<Self, Fault> {
        let named = &options.columns;
        let platform = Platform::of(headings)?;
        let item = match &named.item {
            Some(name) => headings.named(name)?,
            None => headings.find(SKU)?.or(headings.find(ITEM)?).ok_or(Fault::NoItemColumn)?,
        };
        let stocks = stocks(headings, named, &platform)?;
        let has_own_columns = stocks.iter().any(|stock| stock.location.is_some());
        let location = match &named.location {
            _ if has_own_columns => None,
            Some(name) => Some(headings.named(name)?),
            None => headings.find(LOCATION)?.or(headings.find(WAREHOUSE)?).or(platform.location),
        };
        let layout = Self { item, location, fallback: options.location.clone(), stocks, platform };

        let mut used: Vec<_> = layout.columns().collect();
        used.sort_unstable();
        if let Some([twice, _]) = used.array_windows().find(|[first, second]| first == second) {
            return Err(Fault::ColumnUsedTwice(headings.record.text(*twice).into()));
        }
        if has_own_columns || location.is_some() || layout.fallback.is_some() {
            return Ok(layout);
        }
        // Any further column might be the location under a name that is not known here.
        let is_known =
            |column| used.contains(&column) || headings.is_any(column, &[DETAILS, ITEM, COMMITTED, UNAVAILABLE]);
        let is_one_place = layout.platform.is_catalogue || named.count.is_some() || headings.columns().all(is_known);
        Ok(Self { fallback: is_one_place.then(Location::default), ..layout })
    }

    /// Those of items, locations and counts.
    pub(crate) fn columns(&self) -> impl Iterator<Item = usize> {
        [self.item].into_iter().chain(self.location).chain(self.count_columns())
    }

    pub(crate) fn count_columns(&self) -> impl Iterator<Item = usize> {
        self.stocks
            .iter()
            .map(|stock| stock.counts.columns())
            .flat_map(|(first, second)| [first].into_iter().chain(second))
    }

    pub(crate) fn lacks_location(&self) -> bool {
        self.location.is_none() && self.fallback.is_none() && self.stocks.iter().any(|stock| stock.location.is_none())
    }
}

fn stocks(headings: &Headings, named: &NamedColumns, platform: &Platform) -> Result<Vec<Stock>, Fault> {
    if !named.per_location.is_empty() {
        let counts = if platform.is_shopify { Counts::Available } else { Counts::OnHand };
        let stock = |name: &String| Ok(Stock::new(Some(names::parse_cell(name)?), counts(headings.named(name)?)));
        return named.per_location.iter().map(stock).collect();
    }
    if let Some(name) = &named.count {
        return Ok(vec![single_stock(headings, named_counts(headings, headings.named(name)?)?, platform)?]);
    }
    let counts = match known_counts(headings)? {
        Some(counts) => counts,
        None => match platforms::stock_per_location(headings, platform)? {
            stocks if !stocks.is_empty() => return Ok(stocks),
            _ => Counts::OnHand(headings.find(STOCK)?.ok_or(Fault::NoCountColumn)?),
        },
    };
    Ok(vec![single_stock(headings, counts, platform)?])
}

fn known_counts(headings: &Headings) -> Result<Option<Counts>, Fault> {
    Ok(match (headings.find(ON_HAND)?, headings.find(CURRENT)?, headings.find(NEW)?) {
        (Some(plain), Some(other), _) | (Some(plain), _, Some(other)) => return Err(headings.rivals(plain, other)),
        (Some(plain), None, None) => Some(named_counts(headings, plain)?),
        (None, Some(current), new) => Some(Counts::Editable { current, new }),
        (None, None, Some(_)) => return Err(Fault::NoSuchColumn("On hand (current)".into())),
        (None, None, None) => headings.find(AVAILABLE)?.or(headings.find(SHOPIFY_QUANTITY)?).map(Counts::Available),
    })
}

/// A known column keeps its meaning, and any column is compared with the count that the sheet was exported with.
fn named_counts(headings: &Headings, column: usize) -> Result<Counts, Fault> {
    if headings.is_any(column, &[AVAILABLE, SHOPIFY_QUANTITY]) {
        return Ok(Counts::Available(column));
    }
    Ok(match (headings.find(EXPORTED)?, headings.find(CURRENT)?) {
        (Some(exported), _) if exported != column => Counts::Exported { count: column, exported },
        (_, Some(current)) => Counts::Editable { current, new: (current != column).then_some(column) },
        _ => Counts::OnHand(column),
    })
}

fn single_stock(headings: &Headings, counts: Counts, platform: &Platform) -> Result<Stock, Fault> {
    let mut stock = Stock { on_sale: platform.on_sale, ..Stock::new(None, counts) };
    let is_editable = matches!(counts, Counts::Editable { .. });
    if is_editable || matches!(counts, Counts::OnHand(column) if headings.is_any(column, &[ON_HAND, STOCK])) {
        stock.unsellable = headings.find(COMMITTED)?.into_iter().chain(headings.find(UNAVAILABLE)?).collect();
        // Shopify's older exports never had a column for unavailable units.
        if is_editable && stock.unsellable.len() < 2 || platform.is_shopify && stock.unsellable.is_empty() {
            stock.available = headings.find(AVAILABLE)?;
        }
    }
    Ok(stock)
}
