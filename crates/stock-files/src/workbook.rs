//! Reads the cells of an .xlsx workbook as text, and finds its sheet of stock.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Cursor, Read};

use calamine::{DataRef, Reader, Sheet, SheetType, SheetVisible, Xlsx};
use holdup_core::limits;
use zip::ZipArchive;

use crate::header::{self, Miss, Parts};
use crate::records::{Inexact, MOST_COLUMNS, Record, Table};
use crate::{Error, Fault, ReadOptions};

pub(crate) const MOST_UNZIPPED_BYTES: u64 = 512 << 20;
pub(crate) const MOST_CELLS: usize = 10_000_000;
/// A spreadsheet keeps 15 digits of a number.
const FIRST_ROUNDED: f64 = 1e15;

pub(crate) fn is_workbook(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04")
}

/// The sheet that the options name, or else the only visible one that has stock.
pub(crate) fn find_stock(bytes: &[u8], options: &ReadOptions) -> Result<Parts<'static>, Error> {
    check_unzipped_size(bytes)?;
    let mut workbook = Workbook { xlsx: Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?, cells: 0, text_bytes: 0 };
    let mut sheets = workbook.xlsx.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let all = sheets.iter().map(|sheet| sheet.name.as_str()).collect();
    let is_visible = |sheet: &&Sheet| sheet.visible == SheetVisible::Visible;
    let Some(name) = &options.sheet else {
        return match workbook.search(sheets.iter().filter(is_visible), options)? {
            (with_stock, _) if with_stock.len() > 1 => {
                Err(Fault::SeveralSheets(with_stock.into_iter().collect()).on(1))
            }
            (with_stock, found) => workbook.unmerge(with_stock.first().unwrap_or(&""), found?),
        };
    };
    let (chosen, others): (Vec<_>, Vec<_>) = sheets.iter().partition(|sheet| sheet.name == *name);
    if chosen.is_empty() {
        return Err(Fault::NoSuchSheet { name: name.as_str().into(), found: all }.on(1));
    }
    let parts = workbook.search(chosen, options)?.1?;
    let goes_to_default = options.location.is_none() && parts.layout.fallback.is_some();
    if goes_to_default && !workbook.search(others.into_iter().filter(is_visible), options)?.0.is_empty() {
        return Err(Fault::SheetWithoutLocation(name.as_str().into()).on(parts.header.line));
    }
    workbook.unmerge(name, parts)
}

/// The sizes that an archive declares need not be true, so its parts are also measured.
fn check_unzipped_size(bytes: &[u8]) -> Result<(), Error> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
    let mut room = MOST_UNZIPPED_BYTES;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        let size = match part.size() {
            declared if declared > room => declared,
            _ => io::copy(&mut part.take(room + 1), &mut io::sink()).map_err(unreadable)?,
        };
        room = room.checked_sub(size).ok_or(Fault::WorkbookTooLarge.on(1))?;
    }
    Ok(())
}

struct Workbook<'a> {
    xlsx: Xlsx<Cursor<&'a [u8]>>,
    /// What has been read so far. A small file can repeat a long text, or put each cell far to the right.
    cells: usize,
    text_bytes: u64,
}

impl Workbook<'_> {
    /// The names of those sheets that have stock, and the last that can be read or else why none can.
    fn search<'s>(
        &mut self,
        sheets: impl IntoIterator<Item = &'s Sheet>,
        options: &ReadOptions,
    ) -> Result<(Vec<&'s str>, Result<Parts<'static>, Error>), Error> {
        let (mut found, mut closest, mut with_stock) = (None, None::<Miss>, Vec::new());
        for sheet in sheets {
            let records = self.records(&sheet.name)?;
            if records.is_empty() {
                continue;
            }
            match header::find(vec![Table::Workbook(records.into_iter())], options) {
                Ok(parts) => {
                    with_stock.push(sheet.name.as_str());
                    found = Some(parts);
                }
                Err(miss) => {
                    // A sheet of stock with one wrong heading must not be passed over in silence.
                    with_stock.extend((miss.recognised > 1).then_some(sheet.name.as_str()));
                    closest = closest.filter(|closest| closest.recognised >= miss.recognised).or(Some(miss));
                }
            }
        }
        Ok((with_stock, found.ok_or_else(|| closest.map_or(Fault::Empty.on(1), |miss| miss.error))))
    }

    /// Copies a merged item or location to each of its rows. A merged count stays in its first, as its units exist once.
    fn unmerge(&mut self, sheet: &str, mut parts: Parts<'static>) -> Result<Parts<'static>, Error> {
        let Table::Workbook(records) = &mut parts.below else { return Ok(parts) };
        let records = records.as_mut_slice();
        for column in [parts.layout.item].into_iter().chain(parts.layout.location) {
            if !records.iter().any(|record| record.is_blank(column)) {
                continue;
            }
            let merged = self.xlsx.merge_cells_by_sheet_name(sheet).map_err(unreadable)?.into_iter();
            let in_column = merged.filter(|range| range.start.1 as usize == column);
            let last_lines: BTreeMap<_, _> =
                in_column.map(|range| (range.start.0 as usize + 1, range.end.0 as usize + 1)).collect();
            let (mut last_line, mut text) = (0, String::new());
            for record in &mut *records {
                if !record.is_blank(column) {
                    // A cell that cannot be a name is refused on its first row.
                    let is_name =
                        record.text(column).len() <= 2 * limits::NAME_BYTES && record.inexact(column).is_none();
                    last_line = last_lines.get(&record.line).copied().filter(|_| is_name).unwrap_or(0);
                    record.text(column).clone_into(&mut text);
                } else if record.line <= last_line {
                    self.cells += record.set(column, text.clone());
                    if self.cells > MOST_CELLS {
                        return Err(Fault::WorkbookTooLarge.on(record.line));
                    }
                }
            }
        }
        Ok(parts)
    }

    /// The rows that are not blank.
    fn records(&mut self, sheet: &str) -> Result<Vec<Record<'static>>, Error> {
        let mut reader = self.xlsx.worksheet_cells_reader(sheet).map_err(unreadable)?;
        let (mut records, mut has_empty_cells) = (BTreeMap::new(), false);
        while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(unreadable)? {
            let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
            let (text, inexact) = to_text(cell.get_value(), format.map_or("", |format| &format.format_code));
            let (line, column) = (cell.get_position().0 as usize + 1, cell.get_position().1 as usize);
            self.text_bytes += text.len() as u64;
            has_empty_cells |= *cell.get_value() == DataRef::Empty;
            if self.cells > MOST_CELLS || self.text_bytes > MOST_UNZIPPED_BYTES {
                return Err(Fault::WorkbookTooLarge.on(line));
            } else if text.trim().is_empty() {
                continue;
            } else if column >= MOST_COLUMNS {
                return Err(Fault::TooManyColumns.on(line));
            }
            let record = records.entry(line).or_insert_with(|| Record::new(line, Vec::new()));
            self.cells += record.set(column, text);
            record.inexact.extend(inexact.map(|inexact| (column, inexact)));
        }
        drop(reader);
        // The reader gives either styles or formulas.
        let mut reader = self.xlsx.worksheet_cells_reader(sheet).map_err(unreadable)?;
        while has_empty_cells && let Some(cell) = reader.next_cell_with_formula_metadata().map_err(unreadable)? {
            if cell.formula.is_some() && cell.value == DataRef::Empty {
                let line = cell.pos.0 as usize + 1;
                let record = records.entry(line).or_insert_with(|| Record::new(line, Vec::new()));
                record.inexact.insert(cell.pos.1 as usize, Inexact::Unsaved);
                self.cells += 1;
                if self.cells > MOST_CELLS {
                    return Err(Fault::WorkbookTooLarge.on(line));
                }
            }
        }
        Ok(records.into_values().collect())
    }
}

fn to_text(value: &DataRef, format: &str) -> (String, Option<Inexact>) {
    match value {
        DataRef::Empty => (String::new(), None),
        DataRef::String(text) => (text.clone(), None),
        DataRef::SharedString(text) => ((*text).to_owned(), None),
        DataRef::Bool(is_true) => (is_true.to_string().to_uppercase(), None),
        DataRef::Error(error) => (error.to_string(), Some(Inexact::Value)),
        DataRef::Int(number) => number_to_text(*number as f64, format),
        DataRef::Float(number) => number_to_text(*number, format),
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => (text.clone(), Some(Inexact::Value)),
        DataRef::DateTime(time) => {
            let (year, month, day, ..) = time.to_ymd_hms_milli();
            (format!("{year}-{month:02}-{day:02}"), Some(Inexact::Value))
        }
    }
}

fn number_to_text(number: f64, format: &str) -> (String, Option<Inexact>) {
    // A formula's 2.9999999999999996 is the 3 that the spreadsheet shows.
    let number = if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) };
    if number.abs() >= FIRST_ROUNDED {
        (format!("{number:e}"), Some(Inexact::Value))
    } else if number.fract() != 0.0 {
        (number.to_string(), Some(Inexact::Value))
    } else {
        match padding(format, number) {
            Some(digits) => (format!("{:01$}", number as i64, digits.min(usize::from(u8::MAX))), None),
            None => ((number as i64).to_string(), Some(Inexact::Appearance)),
        }
    }
}

/// The fewest digits that a format shows, as `00000` shows 417 as 00417. `None` if it shows anything but digits.
fn padding(format: &str, number: f64) -> Option<usize> {
    // Further sections are for other numbers, and `_)` leaves a space as wide as a bracket.
    let format = format.split(';').next().unwrap_or_default().trim_end_matches("_)").trim_end_matches([' ', '_']);
    if format.eq_ignore_ascii_case("general") || format == "@" || format == "#,##0" && number.abs() < 1000.0 {
        return Some(0);
    }
    let zeros = format.trim_start_matches('#');
    zeros.bytes().all(|byte| byte == b'0').then_some(zeros.len())
}

fn unreadable(cause: impl Display) -> Error {
    Fault::BadWorkbook(cause.to_string().as_str().into()).on(1)
}
