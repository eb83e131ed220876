//! From the cells of one row to counts.

use std::cell::{Cell, OnceCell};
use std::str::FromStr;

use holdup_core::{Invalid, Item, Location};

use crate::header::{Counts, Header};
use crate::names::{self, fold};
use crate::quantity::{BadNumber, Comma, Notation};
use crate::records::{Record, Records};
use crate::{Error, Fault};

/// What a sheet says of one item in one location.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    /// The line of the file, from 1.
    pub line: usize,
    /// The SKU, or else the handle and option values joined by `/`.
    pub item: Item,
    /// Where the stock is.
    pub location: Location,
    /// How much there is.
    pub count: Count,
    /// Whether the count includes units that Shopify shows as committed or unavailable.
    pub includes_unsellable: bool,
}

/// A number of units, and what the sheet means by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    /// The stock on hand, held units included.
    OnHand {
        /// The new count.
        units: i64,
        /// The count that the sheet's author last saw.
        expect: Option<i64>,
    },
    /// The stock on hand when the sheet was exported, which nobody has edited. Sales may have changed it since.
    Unedited(i64),
    /// The stock that is not held.
    Available(i64),
    /// The sheet says `not stocked`, which is no count.
    NotStocked,
}

fn is_total(cell: &str) -> bool {
    ["total", "totals", "grandtotal", "subtotal", "sum"].contains(&fold(cell).as_str())
}

pub(crate) struct RowReader<'a> {
    header: Header<'a>,
    notation: Notation,
    /// For rows that name no location.
    fallback: Option<Location>,
    /// The location of each column of a sheet that has a column per location.
    places: Vec<(usize, Location)>,
    /// One past the last column that has a label.
    labelled: usize,
    last_is_a_remark: bool,
    /// What to say of the first comma that was taken for thousands, if another turns out to be a decimal mark.
    doubt: OnceCell<Error>,
    has_decimal_comma: Cell<bool>,
}

impl<'a> RowReader<'a> {
    pub(crate) fn new(header: Header<'a>, notation: Notation, mut fallback: Option<Location>) -> Result<Self, Error> {
        let labels = &header.labels;
        let columns: Vec<usize> = (0..labels.cells.len()).filter(|&column| !labels.is_blank(column)).collect();
        let mut places = Vec::new();
        if let Counts::PerLocation(columns) = &header.counts {
            for &column in columns {
                if is_total(labels.text(column)) {
                    return Err(Fault::TotalsColumn(labels.text(column).into()).on(labels.line));
                }
                places.push((column, name(labels.text(column)).map_err(|fault| fault.on(labels.line))?));
            }
        } else if header.location.is_none() && fallback.is_none() {
            // Any further column might be the location under a name that is not known here.
            if columns.len() > 1 + header.counts.columns().len() {
                return Err(Fault::NoLocationColumn.on(labels.line));
            }
            fallback = Some(Location::default());
        }
        let last = columns.last().copied().unwrap_or_default();
        let last_is_a_remark =
            !(header.counts.columns().contains(&last) || last == header.sku || Some(last) == header.location);
        let (doubt, has_decimal_comma) = Default::default();
        Ok(Self { header, notation, fallback, places, labelled: last + 1, last_is_a_remark, doubt, has_decimal_comma })
    }

    /// Checks what only the rows together can show.
    pub(crate) fn finish(self) -> Result<(), Error> {
        self.doubt.into_inner().filter(|_| self.has_decimal_comma.get()).map_or(Ok(()), Err)
    }

    /// Whether a row has an item and a count, as the data has when sorting has moved the header down.
    pub(crate) fn looks_like_data(&self, record: &Record) -> bool {
        let is_count = |&column: &usize| self.notation.parse(record.text(column)).is_ok();
        let names_place = self.header.location.is_none_or(|column| !record.is_blank(column));
        !record.is_blank(self.header.sku) && names_place && self.header.counts.columns().iter().any(is_count)
    }

    pub(crate) fn read(&self, record: &Record, mut found: impl FnMut(Row) -> Result<(), Fault>) -> Result<(), Fault> {
        self.check_width(record)?;
        self.check_remarks(record)?;
        let names_place = self.header.location.filter(|&column| !record.is_blank(column));
        if names_place.is_none() && [0, self.header.sku].iter().any(|&column| is_total(record.text(column))) {
            return Err(Fault::Totals);
        }

        let count = match self.header.counts {
            Counts::OnHand(column) => {
                self.units(record, column)?.map_or(Count::NotStocked, |units| Count::OnHand { units, expect: None })
            }
            Counts::Available(column) => self.units(record, column)?.map_or(Count::NotStocked, Count::Available),
            Counts::Editable { current, new } => self.edited(record, current, new)?,
            Counts::PerLocation(_) => {
                let item = self.item(record)?;
                for (column, location) in &self.places {
                    let (item, location) = (item.clone(), location.clone());
                    let count = self.units(record, *column)?.map_or(Count::NotStocked, Count::Available);
                    found(Row { line: record.line, item, location, count, includes_unsellable: false })?;
                }
                return Ok(());
            }
        };
        let location = match names_place {
            Some(column) => name(record.text(column)),
            None => self.fallback.clone().ok_or_else(|| Fault::Blank("Location".into())),
        };
        let (location, item) = match (location, self.item(record)) {
            (Err(_), _) | (_, Err(_)) if count == Count::NotStocked => return Ok(()),
            (location, item) => (location?, item?),
        };
        let has_units = |&column: &usize| self.notation.parse(record.text(column)).is_ok_and(|units| units > 0);
        let includes_unsellable =
            !matches!(count, Count::Available(_) | Count::NotStocked) && self.header.unsellable.iter().any(has_units);
        found(Row { line: record.line, item, location, count, includes_unsellable })
    }

    /// A stray quote in a remark, and another some rows on, make one cell of all that lies between.
    fn check_remarks(&self, record: &Record) -> Result<(), Fault> {
        let is_remark = |column| column != self.header.sku && Some(column) != self.header.location;
        let later_lines = (0..record.cells.len()).filter(|&column| is_remark(column));
        let later_lines = later_lines.filter_map(|column| Some(record.text(column).split_once(['\r', '\n'])?.1));
        let mut inside = later_lines.flat_map(|lines| Records::new(lines, self.notation.separator).flatten());
        if inside.any(|record| self.looks_like_data(&record)) { Err(Fault::RowsInsideQuotes) } else { Ok(()) }
    }

    /// A separator that lacks its quotes, as in `1,200`, pushes the later cells to the right.
    fn check_width(&self, record: &Record) -> Result<(), Fault> {
        if let [only] = &record.cells[..] {
            return Err(Fault::LoneCell((**only).into()));
        }
        let is_wider = record.cells.len() > self.header.labels.cells.len();
        let spilled_into_remark = is_wider && self.last_is_a_remark && !record.is_blank(self.labelled - 1);
        match record.first_filled_from(self.labelled) {
            Some(column) if !is_wider => Err(Fault::NoHeading(record.text(column).into())),
            stray if stray.is_some() || spilled_into_remark => Err(Fault::ExtraCells),
            _ => Ok(()),
        }
    }

    fn edited(&self, record: &Record, current: usize, new: Option<usize>) -> Result<Count, Fault> {
        let Some(new) = new.filter(|&new| !record.is_blank(new)) else {
            return Ok(self.units(record, current)?.map_or(Count::NotStocked, Count::Unedited));
        };
        let seen = if record.is_blank(current) { None } else { Some(self.units(record, current)?) };
        match (seen, self.units(record, new)?) {
            (Some(Some(units)), None) if units != 0 => Err(Fault::NoLongerStocked),
            (_, None) => Ok(Count::NotStocked),
            // The way to clear stock that the shop has and the sheet does not.
            (Some(None), Some(0)) => Ok(Count::OnHand { units: 0, expect: None }),
            (seen, Some(units)) => Ok(Count::OnHand { units, expect: seen.map(Option::unwrap_or_default) }),
        }
    }

    /// `None` for `not stocked`.
    fn units(&self, record: &Record, column: usize) -> Result<Option<i64>, Fault> {
        let cell = record.text(column);
        match self.notation.parse(cell) {
            Ok(units) => {
                match self.notation.comma_in(cell) {
                    Some(Comma::TakenForThousands) => {
                        self.doubt.get_or_init(|| self.fault(BadNumber::Ambiguous, cell, column).on(record.line));
                    }
                    Some(Comma::Decimal) => self.has_decimal_comma.set(true),
                    None => {}
                }
                Ok(Some(units))
            }
            Err(_) if cell == "not stocked" || fold(cell) == "notstocked" => Ok(None),
            Err(bad) => Err(self.fault(bad, cell, column)),
        }
    }

    fn fault(&self, bad: BadNumber, cell: &str, column: usize) -> Fault {
        let (column, value) = (self.header.labels.text(column).into(), cell.into());
        match bad {
            _ if cell.trim().is_empty() => Fault::Blank(column),
            BadNumber::NotWhole => Fault::NotWhole { column, value },
            BadNumber::Ambiguous => Fault::AmbiguousNumber { column, value },
            BadNumber::OutOfRange => Fault::OutOfRange { column, value },
        }
    }

    fn item(&self, record: &Record) -> Result<Item, Fault> {
        let Header { sku, variant, labels, .. } = &self.header;
        if !record.is_blank(*sku) {
            return name(record.text(*sku));
        }
        if variant.first().is_none_or(|&handle| record.is_blank(handle)) {
            return Err(Fault::Blank(labels.text(*sku).into()));
        }
        let mut parts =
            variant.iter().map(|&column| names::from_cell(record.text(column))).collect::<Result<Vec<_>, _>>()?;
        parts.retain(|part| !part.is_empty() && part != "Default Title");
        parse(&parts.join("/"))
    }
}

fn name<T: FromStr<Err = Invalid>>(cell: &str) -> Result<T, Fault> {
    parse(&names::from_cell(cell)?)
}

fn parse<T: FromStr<Err = Invalid>>(name: &str) -> Result<T, Fault> {
    name.parse().map_err(|cause| Fault::BadName { name: name.into(), cause })
}
