//! Learns from a header what each column holds.

mod for_sale;
mod headings;
mod platforms;

use holdup_core::Location;

pub(crate) use self::for_sale::{Available, ForSale};
pub(crate) use self::headings::Headings;
use self::headings::{
    AVAILABLE, COMMITTED, CURRENT, DETAILS, EXPORTED, EXPORTED_FLOOR, EXPORTED_MOVEMENT, FLOOR, ITEM, LOCATION, NEW,
    ON_HAND, SELLABLE, SKU, STOCK, UNAVAILABLE, WAREHOUSE,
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
    /// The column that says yes or no to selling each row's stock.
    pub on_sale: Option<String>,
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
    /// The location's column may as well hold the counts of a place called `Warehouse`.
    pub(crate) location_may_be_counts: bool,
    /// For rows that name no location.
    pub(crate) fallback: Option<Location>,
    /// One, or one for each location that has columns of its own.
    pub(crate) stocks: Vec<Stock>,
    pub(crate) exported_movement: Option<usize>,
    pub(crate) floor: Option<FloorColumns>,
    pub(crate) platform: Platform,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct FloorColumns {
    pub(crate) floor: usize,
    /// The floor equals this unless it was edited.
    pub(crate) exported: Option<usize>,
}

/// The columns that give one count.
#[derive(Debug)]
pub(crate) struct Stock {
    /// The location that their headings name.
    pub(crate) location: Option<Location>,
    pub(crate) counts: Counts,
    pub(crate) for_sale: ForSale,
    /// The heading was taken for a location only because it is of no known kind.
    pub(crate) is_location_guessed: bool,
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
        Self { location, counts, for_sale: ForSale::default(), is_location_guessed: false }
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
        let mut stocks = stocks(headings, options, &platform)?;
        if let Some(name) = &named.on_sale {
            let flag = headings.named(name)?;
            stocks.iter_mut().for_each(|stock| stock.for_sale.flag = Some(flag));
        }
        let has_own_columns = stocks.iter().any(|stock| stock.location.is_some());
        let location = match &named.location {
            _ if has_own_columns => None,
            Some(name) => Some(headings.named(name)?),
            None => headings.find(LOCATION)?.or(headings.find(WAREHOUSE)?).or(platform.location),
        };
        let exported = headings.find(EXPORTED_FLOOR)?;
        let floor = headings.find(FLOOR)?.map(|floor| FloorColumns { floor, exported });
        if has_own_columns && floor.is_some() {
            return Err(Fault::FloorOfManyLocations);
        }
        let location_may_be_counts = named.location.is_none()
            && named.count.is_none()
            && location.is_some_and(|column| headings.is(column, WAREHOUSE))
            && stocks.iter().all(|stock| headings.is(stock.counts.first_column(), STOCK));
        let exported_movement = headings.find(EXPORTED_MOVEMENT)?;
        let layout = Self {
            item,
            location,
            exported_movement,
            location_may_be_counts,
            fallback: options.location.clone(),
            stocks,
            floor,
            platform,
        };

        let mut used: Vec<_> = layout.columns().collect();
        used.sort_unstable();
        if let Some([twice, _]) = used.array_windows().find(|[first, second]| first == second) {
            return Err(Fault::ColumnUsedTwice(headings.record.text(*twice).into()));
        }
        if has_own_columns || location.is_some() || layout.fallback.is_some() {
            return Ok(layout);
        }
        // Any further column might be the location under a name that is not known here.
        let is_known = |column| {
            used.contains(&column) || headings.is_any(column, &[DETAILS, ITEM, EXPORTED_FLOOR, COMMITTED, UNAVAILABLE])
        };
        let is_one_place = layout.platform.is_catalogue || named.count.is_some() || headings.columns().all(is_known);
        Ok(Self { fallback: is_one_place.then(Location::default), ..layout })
    }

    /// Those of items, locations, counts and floors.
    pub(crate) fn columns(&self) -> impl Iterator<Item = usize> {
        let floors = self.floor.into_iter().flat_map(|columns| [columns.floor].into_iter().chain(columns.exported));
        [self.item]
            .into_iter()
            .chain(self.location)
            .chain(self.exported_movement)
            .chain(self.count_columns())
            .chain(floors)
    }

    pub(crate) fn count_columns(&self) -> impl Iterator<Item = usize> {
        self.stocks
            .iter()
            .map(|stock| stock.counts.columns())
            .flat_map(|(first, second)| [first].into_iter().chain(second))
    }

    /// Whether a row's meaning depends on this column.
    pub(crate) fn reads(&self, column: usize) -> bool {
        let limits_sale = |Stock { for_sale, .. }: &Stock| {
            for_sale.flag == Some(column)
                || for_sale.unsellable.contains(&column)
                || for_sale.available.is_some_and(|available| available.column == column)
        };
        self.columns().any(|read| read == column) || self.stocks.iter().any(limits_sale)
    }

    pub(crate) fn lacks_location(&self) -> bool {
        self.location.is_none() && self.fallback.is_none() && self.stocks.iter().any(|stock| stock.location.is_none())
    }
}

fn stocks(headings: &Headings, options: &ReadOptions, platform: &Platform) -> Result<Vec<Stock>, Fault> {
    let named = &options.columns;
    if !named.per_location.is_empty() {
        let counts = if platform.is_shopify { Counts::Available } else { Counts::OnHand };
        let stock = |name: &String| {
            let column = headings.named(name)?;
            if let Some(stock) = platforms::square_stock(headings, platform, column, Some(name))? {
                return Ok(stock);
            }
            let for_sale = ForSale::by_flags(headings, platform.on_sale);
            Ok(Stock { for_sale, ..Stock::new(Some(names::parse_cell(name)?), counts(column)) })
        };
        return named.per_location.iter().map(stock).collect();
    }
    if let Some(name) = &named.count {
        let (column, place) = (headings.named(name)?, options.location.as_ref().map(Location::as_str));
        if let Some(stock) = platforms::square_stock(headings, platform, column, place)? {
            let is_placed = place.is_some() || named.location.is_some();
            return Ok(vec![Stock { location: stock.location.filter(|_| !is_placed), ..stock }]);
        }
        let mut stock = single_stock(headings, named_counts(headings, column)?, platform)?;
        stock.for_sale.possible_flags.extend(platforms::square_flags(headings, platform));
        stock.for_sale.possible_flags.sort_unstable();
        return Ok(vec![stock]);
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
    if headings.is_any(column, &[AVAILABLE, SELLABLE, SHOPIFY_QUANTITY]) {
        return Ok(Counts::Available(column));
    }
    Ok(match (headings.find(EXPORTED)?, headings.find(CURRENT)?) {
        (Some(exported), _) if exported != column => Counts::Exported { count: column, exported },
        (_, Some(current)) => Counts::Editable { current, new: (current != column).then_some(column) },
        _ => Counts::OnHand(column),
    })
}

fn single_stock(headings: &Headings, counts: Counts, platform: &Platform) -> Result<Stock, Fault> {
    Ok(Stock { for_sale: ForSale::of(headings, counts, platform.on_sale)?, ..Stock::new(None, counts) })
}
