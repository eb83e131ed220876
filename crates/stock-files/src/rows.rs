//! From the cells of one row to items, locations and counts.

use std::str::FromStr;

use holdup_core::{ImportedFloor, Invalid, Item, Location};

use crate::counts::CountReader;
use crate::layout::Layout;
use crate::names::{self, is_guarded, is_total, mentions_total};
use crate::quantity::Notation;
use crate::records::{Inexact, Record, Records};
use crate::totals::Sums;
use crate::{Count, DecimalMark, Error, Fault, LeftOut};

/// What a sheet says of one item in one location.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    /// The line of the file or the row of the workbook, from 1.
    pub line: usize,
    /// The SKU, or else the product's name and options joined by `/`.
    pub item: Item,
    /// Where the stock is. It is [`Location::default`] if the sheet names none.
    pub location: Location,
    /// How much there is for sale.
    pub count: Count,
    /// Why that is less than the sheet's number.
    pub left_out: Option<LeftOut>,
    /// The location is a heading that was taken for one only because it is of no known kind.
    pub is_location_guessed: bool,
    /// The number of the stock's last movement when holdup exported the row.
    pub exported_movement: Option<u64>,
    /// The floor, if the row gives one. One that was exported and not edited is [`ImportedFloor::IfNew`].
    pub floor: Option<ImportedFloor>,
}

pub(crate) struct RowReader<'a> {
    header: &'a Record<'a>,
    layout: Layout,
    /// A workbook has none, and so has no cells that a missing quote could shift or swallow.
    separator: Option<char>,
    counts: CountReader<'a>,
    /// One past the last column that has a heading.
    labelled: usize,
    last_is_a_remark: bool,
    /// One for each of the layout's stocks.
    sums: Vec<Sums>,
    has_named_place: bool,
}

impl<'a> RowReader<'a> {
    pub(crate) fn new(
        header: &'a Record<'a>,
        layout: Layout,
        separator: Option<char>,
        decimal_mark: Option<DecimalMark>,
    ) -> Self {
        let last = (0..header.cells.len()).rfind(|&column| !header.is_blank(column)).unwrap_or_default();
        let last_is_a_remark = !layout.columns().any(|column| column == last);
        let counts = CountReader::new(header, Notation { decimal_mark, is_comma_separated: separator == Some(',') });
        let sums = layout.stocks.iter().map(|_| Sums::default()).collect();
        Self { header, layout, separator, counts, labelled: last + 1, last_is_a_remark, sums, has_named_place: false }
    }

    /// Checks what only the rows together can show.
    pub(crate) fn finish(self) -> Result<(), Error> {
        self.counts.finish()
    }

    /// Whether a row has an item and a count, as the data has when sorting has moved the header down.
    pub(crate) fn looks_like_data(&self, record: &Record) -> bool {
        let is_count = |column| self.counts.is_number(record.text(column));
        let names_place = self.layout.location.is_none_or(|column| !record.is_blank(column));
        !record.is_blank(self.layout.item) && names_place && self.layout.count_columns().any(is_count)
    }

    pub(crate) fn read(
        &mut self,
        record: &Record,
        mut found: impl FnMut(Row) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.check_width(record)?;
        self.check_remarks(record)?;
        self.check_formulas(record)?;
        let Layout { location, fallback, stocks, floor, platform, .. } = &self.layout;
        let names_place = location.filter(|&column| !record.is_blank(column));
        if self.is_of_totals(record, names_place) {
            return Err(Fault::Totals);
        }
        if let Some(column) = names_place.filter(|_| self.layout.location_may_be_counts)
            && self.counts.is_number(record.text(column))
        {
            return Err(Fault::LocationOrCount {
                column: self.header.text(column).into(),
                value: record.text(column).into(),
            });
        }
        self.has_named_place |= names_place.is_some();
        let blank_location = || if self.has_named_place { Fault::BlankAmongLocations } else { Fault::BlankLocation };
        let exported_movement = self.exported_movement(record)?;
        // A row that holdup exported is known to be stock.
        let labels = [self.layout.item].into_iter().chain(names_place).map(|column| record.text(column));
        let label =
            labels.filter(|_| exported_movement.is_none()).find(|label| mentions_total(label) && !is_guarded(label));

        let (item, is_untracked) = (self.item(record), platform.is_untracked(record));
        let floor = floor.map(|columns| self.counts.floor(record, columns)).transpose()?.flatten();
        for (index, stock) in stocks.iter().enumerate() {
            let (count, left_out) =
                if is_untracked { (Count::Blank, None) } else { self.counts.read(record, stock)? };
            let location = match names_place {
                Some(column) => name(record, column),
                None => stock.location.as_ref().or(fallback.as_ref()).cloned().ok_or_else(blank_location),
            };
            let (location, item) = match (count, location, item.clone()) {
                (Count::NotStocked, Err(_), _) | (Count::NotStocked | Count::Blank | Count::OffSale, _, Err(_)) => {
                    continue;
                }
                (Count::Blank, _, _) if self.is_only_a_picture(record) => continue,
                (Count::Blank, location, item) => (location.unwrap_or_default(), item?),
                (_, location, item) => (location?, item?),
            };
            let is_location_guessed = stock.is_location_guessed;
            let row = Row {
                line: record.line,
                item,
                location,
                count,
                is_location_guessed,
                exported_movement,
                left_out,
                floor,
            };
            if label.is_some_and(|label| self.sums[index].match_row(label, &row)) {
                return Err(Fault::Totals);
            }
            self.sums[index].add(&row);
            found(row)?;
        }
        Ok(())
    }

    fn is_of_totals(&self, record: &Record, names_place: Option<usize>) -> bool {
        let Layout { item, platform, .. } = &self.layout;
        let says_total = |&column: &usize| is_total(record.text(column)) && !is_guarded(record.text(column));
        // In a catalogue, a product with a SKU may well be called "Total".
        let may_be = names_place.is_none() && (!platform.is_catalogue || record.is_blank(*item));
        let mut labels = [&0].into_iter().chain(platform.name_parts.first());
        says_total(item) || names_place.iter().any(says_total) || may_be && labels.any(says_total)
    }

    fn exported_movement(&self, record: &Record) -> Result<Option<u64>, Fault> {
        let Some(column) = self.layout.exported_movement else { return Ok(None) };
        Ok(self.counts.number(record, column)?.map(i64::unsigned_abs))
    }

    /// Such a cell would pass for a blank one.
    fn check_formulas(&self, record: &Record) -> Result<(), Fault> {
        let mut unsaved = record.inexact.iter().filter(|(_, inexact)| **inexact == Inexact::Unsaved);
        let read = unsaved.find(|(column, _)| self.layout.reads(**column));
        read.map_or(Ok(()), |(&column, _)| Err(Fault::UnsavedFormula(self.header.text(column).into())))
    }

    /// Shopify gives each further picture of a product a row with nothing but its handle.
    fn is_only_a_picture(&self, record: &Record) -> bool {
        let options = self.layout.platform.name_parts.get(1..).unwrap_or_default();
        !options.is_empty() && options.iter().chain([&self.layout.item]).all(|&column| record.is_blank(column))
    }

    /// A stray quote in a remark, and another some rows on, make one cell of all that lies between.
    fn check_remarks(&self, record: &Record) -> Result<(), Fault> {
        // A product's description may have lines of any kind.
        let Some(separator) = self.separator.filter(|_| !self.layout.platform.is_catalogue) else { return Ok(()) };
        let is_remark = |column| column != self.layout.item && Some(column) != self.layout.location;
        let later_lines = (0..record.cells.len()).filter(|&column| is_remark(column));
        let later_lines = later_lines.filter_map(|column| Some(record.text(column).split_once(['\r', '\n'])?.1));
        let mut inside = later_lines.flat_map(|lines| Records::new(lines, separator).flatten());
        if inside.any(|record| self.looks_like_data(&record)) { Err(Fault::RowsInsideQuotes) } else { Ok(()) }
    }

    /// A separator that lacks its quotes, as in `1,200`, pushes the later cells to the right.
    fn check_width(&self, record: &Record) -> Result<(), Fault> {
        if let (Some(_), [only]) = (self.separator, &record.cells[..]) {
            return Err(Fault::LoneCell((**only).into()));
        }
        let is_wider = self.separator.is_some() && record.cells.len() > self.header.cells.len();
        let spilled_into_remark = is_wider && self.last_is_a_remark && !record.is_blank(self.labelled - 1);
        match record.first_filled_from(self.labelled) {
            Some(column) if !is_wider => Err(Fault::NoHeading(record.text(column).into())),
            stray if stray.is_some() || spilled_into_remark => Err(Fault::ExtraCells),
            _ => Ok(()),
        }
    }

    fn item(&self, record: &Record) -> Result<Item, Fault> {
        let Layout { item, platform, .. } = &self.layout;
        if !record.is_blank(*item) {
            return name(record, *item);
        }
        if platform.name_parts.first().is_none_or(|&product| record.is_blank(product)) {
            return Err(Fault::Blank(self.header.text(*item).into()));
        }
        let parts = platform.name_parts.iter().map(|&column| names::from_cell(exact(record, column)?));
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        parts.retain(|part| !part.is_empty() && part != platform.sole_variant);
        names::parse(&format!("{}{}", platform.name_prefix, parts.join("/")))
    }
}

fn name<T: FromStr<Err = Invalid>>(record: &Record, column: usize) -> Result<T, Fault> {
    names::parse_cell(exact(record, column)?)
}

fn exact<'a>(record: &'a Record, column: usize) -> Result<&'a str, Fault> {
    let cell = record.text(column);
    record.inexact(column).map_or(Ok(cell), |_| Err(Fault::NotTextCell(cell.into())))
}
