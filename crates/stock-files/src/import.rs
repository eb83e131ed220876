//! Reads a whole sheet.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use holdup_core::{ImportedFloor, Item, Location, limits};

use crate::header::{self, Parts};
use crate::records::Table;
use crate::rows::RowReader;
use crate::{Count, DecimalMark, Encoding, Error, Fault, NamedColumns, Row, quantity, workbook};

/// The size of the largest sheet.
pub const MAX_BYTES: usize = 1 << 30;

/// Answers to the questions that a sheet can leave open.
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// The location of rows that name none.
    pub location: Option<Location>,
    /// Settles numbers such as `1.000`, and is then the only mark accepted.
    pub decimal_mark: Option<DecimalMark>,
    /// What an item means that stands twice in one location. By default that is an error.
    pub repeats: Option<Repeats>,
    /// The columns to read, where their headings are not known ones.
    pub columns: NamedColumns,
    /// The encoding of a text file that has no byte-order mark.
    pub encoding: Encoding,
    /// The sheet of a workbook. By default it is the only visible one that has stock.
    pub sheet: Option<String>,
}

/// What to make of an item that stands twice in one location.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    /// The rows count different units.
    Add,
    /// The rows count the same units, and the first is right, or else the first that was edited.
    First,
}

/// Reads a text file or an .xlsx workbook into at most one row for each item and location, in the order of the file.
pub fn read(bytes: &[u8], options: &ReadOptions) -> Result<Vec<Row>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Fault::TooLarge.on(1));
    }
    if workbook::is_workbook(bytes) {
        return read_rows(workbook::find_stock(bytes, options)?, options);
    }
    let text = options.encoding.decode(bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Err(Fault::Empty.on(1));
    }
    read_rows(header::find(Table::readings(text), options).map_err(|miss| miss.error)?, options)
}

fn read_rows(Parts { above, header, layout, below }: Parts, options: &ReadOptions) -> Result<Vec<Row>, Error> {
    if layout.lacks_location() {
        return Err(header::with_headings(Fault::NoLocationColumn, &header));
    }
    let most_records = limits::IMPORT_ROWS / layout.stocks.len();
    let mut reader = RowReader::new(&header, layout, below.separator(), options.decimal_mark);
    if let Some(record) = above.iter().find(|record| reader.looks_like_data(record)) {
        return Err(Fault::DataAboveHeader { header: header.line }.on(record.line));
    }

    let mut sheet = Sheet { rows: Vec::new(), positions: HashMap::new(), repeats: options.repeats };
    for (index, record) in below.enumerate() {
        let record = record?;
        if index == most_records {
            return Err(Fault::TooManyRows.on(record.line));
        }
        reader.read(&record, |row| sheet.add(row)).map_err(|fault| fault.on(record.line))?;
    }
    reader.finish()?;
    Ok(sheet.rows)
}

struct Sheet {
    rows: Vec<Row>,
    positions: HashMap<(Item, Location), usize>,
    repeats: Option<Repeats>,
}

impl Sheet {
    fn add(&mut self, row: Row) -> Result<(), Fault> {
        let first = match self.positions.entry((row.item.clone(), row.location.clone())) {
            Entry::Occupied(position) => &mut self.rows[*position.get()],
            Entry::Vacant(position) => {
                position.insert(self.rows.len());
                self.rows.push(row);
                return Ok(());
            }
        };
        let is_edit = matches!((first.count, row.count), (Count::Unedited(_), Count::OnHand { .. }));
        // Rows of one stock have one floor, and an edited one comes before one that was only exported.
        let floor = match (first.floor, row.floor) {
            (Some(ImportedFloor::Set(a)), Some(ImportedFloor::Set(b)))
                if a != b && self.repeats != Some(Repeats::First) =>
            {
                return Err(Fault::TwoFloors { item: row.item.as_str().into(), first: first.line });
            }
            (Some(ImportedFloor::IfNew(_)), edited @ Some(ImportedFloor::Set(_))) => edited,
            (earlier, later) => earlier.or(later),
        };
        match (self.repeats, sum(first.count, row.count)) {
            _ if row.count == Count::OffSale && first.count.units().is_none() => *first = row,
            _ if row.count.units().is_none() => {}
            _ if first.count.units().is_none() => *first = row,
            (Some(Repeats::First), _) if is_edit => *first = row,
            (Some(Repeats::First), _) => {}
            (Some(Repeats::Add), Some(total)) => {
                (first.count, first.left_out) = (total, first.left_out.or(row.left_out))
            }
            (Some(Repeats::Add), None) => return Err(Fault::SumOutOfRange(row.item.as_str().into())),
            // Twice nothing means the same either way.
            (None, Some(total)) if total == first.count && total == row.count => {}
            (None, _) => {
                let (item, location) = (row.item.as_str().into(), row.location.as_str().into());
                return Err(Fault::Repeated { item, location, first: first.line });
            }
        }
        first.floor = floor;
        Ok(())
    }
}

/// `None` if it is out of range.
fn sum(first: Count, second: Count) -> Option<Count> {
    let add = |first: i64, second: i64| quantity::in_range(first + second).ok();
    let parts = |count| match count {
        Count::OnHand { units, expect } => (units, expect),
        Count::Unedited(units) => (units, Some(units)),
        Count::Available(units) => (units, None),
        Count::NotStocked | Count::Blank | Count::OffSale => (0, None),
    };
    let ((first_units, first_seen), (second_units, second_seen)) = (parts(first), parts(second));
    let units = add(first_units, second_units)?;
    Some(match (first, second) {
        (Count::Unedited(_), Count::Unedited(_)) => Count::Unedited(units),
        (Count::Available(_), _) => Count::Available(units),
        _ if first_seen.is_none() && second_seen.is_none() => Count::OnHand { units, expect: None },
        _ => Count::OnHand { units, expect: Some(add(first_seen.unwrap_or(0), second_seen.unwrap_or(0))?) },
    })
}
