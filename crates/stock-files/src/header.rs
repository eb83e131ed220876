//! Finds the header, and learns from it what kind of sheet this is.

use crate::names::fold;
use crate::records::{Record, Records};
use crate::{Error, Fault};

pub(crate) const MOST_TITLE_ROWS: usize = 50;
const SEPARATORS: [char; 3] = [',', ';', '\t'];
/// Far longer than any column's name, so that a file without separators is not folded whole.
const LONGEST_LABEL: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Sku,
    /// Names the item where there is no SKU column, and is a description where there is one.
    Item,
    Handle,
    OptionValue(u8),
    Location,
    /// Names the location where there is no Location column.
    Warehouse,
    OnHand,
    OnHandCurrent,
    OnHandNew,
    Available,
    /// Units that are on hand and not for sale.
    Unsellable,
    /// A column of Shopify's that says nothing of stock.
    Descriptive,
}

fn role(label: &str) -> Option<Role> {
    if label.len() > LONGEST_LABEL {
        return None;
    }
    Some(match fold(label).as_str() {
        "sku" | "skucode" | "itemsku" | "productsku" | "variantsku" => Role::Sku,
        "item" | "itemcode" => Role::Item,
        "handle" => Role::Handle,
        "option1value" => Role::OptionValue(1),
        "option2value" => Role::OptionValue(2),
        "option3value" => Role::OptionValue(3),
        "location" | "locationname" => Role::Location,
        "warehouse" => Role::Warehouse,
        "quantity" | "qty" | "onhand" | "quantityonhand" | "qtyonhand" => Role::OnHand,
        "onhandcurrent" => Role::OnHandCurrent,
        "onhandnew" => Role::OnHandNew,
        "available" | "availablenoteditable" => Role::Available,
        "committed" | "committednoteditable" | "unavailable" | "unavailablenoteditable" => Role::Unsellable,
        "title" | "option1name" | "option2name" | "option3name" | "hscode" | "coo" => Role::Descriptive,
        _ => return None,
    })
}

/// The columns that hold counts.
#[derive(Debug)]
pub(crate) enum Counts {
    OnHand(usize),
    Available(usize),
    Editable {
        current: usize,
        new: Option<usize>,
    },
    /// Available stock, in a column named after each location.
    PerLocation(Vec<usize>),
}

impl Counts {
    pub(crate) fn columns(&self) -> Vec<usize> {
        match self {
            Self::OnHand(column) | Self::Available(column) => vec![*column],
            Self::Editable { current, new } => [*current].into_iter().chain(*new).collect(),
            Self::PerLocation(columns) => columns.clone(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Header<'a> {
    pub(crate) labels: Record<'a>,
    pub(crate) sku: usize,
    /// The handle and the option values, which name an item that has no SKU.
    pub(crate) variant: Vec<usize>,
    pub(crate) location: Option<usize>,
    pub(crate) counts: Counts,
    pub(crate) unsellable: Vec<usize>,
}

/// A sheet, split at its header.
pub(crate) struct Parts<'a> {
    pub(crate) above: Vec<Record<'a>>,
    pub(crate) header: Header<'a>,
    pub(crate) below: Records<'a>,
}

/// The header is the first row that makes sense as one, with any of the separators.
pub(crate) fn find(text: &str) -> Result<Parts<'_>, Error> {
    let mut candidates = SEPARATORS.map(|separator| (Vec::new(), Records::new(text, separator)));
    let mut near_miss = None;
    for _ in 0..MOST_TITLE_ROWS {
        for (above, below) in &mut candidates {
            let Some(Ok(record)) = below.next() else { continue };
            let roles: Vec<_> = record.cells.iter().map(|cell| role(cell)).collect();
            match interpret(&record, &roles) {
                Ok(Columns { sku, variant, location, counts }) => {
                    let unsellable = (0..roles.len()).filter(|&column| roles[column] == Some(Role::Unsellable));
                    let header =
                        Header { labels: record, sku, variant, location, counts, unsellable: unsellable.collect() };
                    let below = std::mem::replace(below, Records::new("", ','));
                    return Ok(Parts { above: std::mem::take(above), header, below });
                }
                Err(fault) if record.cells.len() > 1 && roles.iter().any(Option::is_some) => {
                    near_miss.get_or_insert(fault.on(record.line));
                }
                Err(_) => {}
            }
            above.push(record);
        }
    }
    Err(near_miss.unwrap_or(Fault::NoHeader.on(1)))
}

struct Columns {
    sku: usize,
    variant: Vec<usize>,
    location: Option<usize>,
    counts: Counts,
}

fn interpret(labels: &Record, roles: &[Option<Role>]) -> Result<Columns, Fault> {
    let rivals = |first, second| Fault::RivalColumns(labels.text(first).into(), labels.text(second).into());
    let the = |wanted: Role| {
        let mut columns = (0..roles.len()).filter(|&column| roles[column] == Some(wanted));
        match (columns.next(), columns.next()) {
            (Some(first), Some(second)) => Err(rivals(first, second)),
            (only, _) => Ok(only),
        }
    };

    let sku = the(Role::Sku)?.or(the(Role::Item)?).ok_or(Fault::MissingColumn("SKU"))?;
    let mut variant = Vec::from_iter(the(Role::Handle)?);
    let is_shopify = !variant.is_empty() && the(Role::OptionValue(1))?.is_some();
    if !variant.is_empty() {
        for option in 1..=3 {
            variant.extend(the(Role::OptionValue(option))?);
        }
    }

    let location = the(Role::Location)?;
    let counts = match (the(Role::OnHand)?, the(Role::OnHandCurrent)?, the(Role::OnHandNew)?, the(Role::Available)?) {
        (Some(plain), Some(other), _, _) | (Some(plain), _, Some(other), _) => return Err(rivals(plain, other)),
        (Some(plain), None, None, _) => Counts::OnHand(plain),
        (None, Some(current), new, _) => Counts::Editable { current, new },
        (None, None, Some(_), _) => return Err(Fault::MissingColumn("On hand (current)")),
        (None, None, None, Some(available)) => Counts::Available(available),
        (None, None, None, None) => {
            let is_place =
                |&column: &usize| matches!(roles[column], None | Some(Role::Warehouse)) && !labels.is_blank(column);
            let places: Vec<usize> = (0..roles.len()).filter(is_place).collect();
            if !is_shopify || location.is_some() || places.is_empty() {
                return Err(Fault::MissingColumn("Quantity"));
            }
            // Its prices and weights would pass for the stock of locations.
            let is_of_products =
                |label: String| ["variantprice", "variantgrams", "variantinventoryqty"].contains(&&*label);
            if places.iter().map(|&column| fold(labels.text(column))).any(is_of_products) {
                return Err(Fault::ProductExport);
            }
            return Ok(Columns { sku, variant, location, counts: Counts::PerLocation(places) });
        }
    };
    Ok(Columns { sku, variant, location: location.or(the(Role::Warehouse)?), counts })
}
