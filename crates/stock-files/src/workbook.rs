//! Reads the cells of an .xlsx workbook as text, and finds its sheet of stock.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Cursor, Read};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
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
    sheets.retain(|sheet| {
        options.sheet.as_ref().map_or(sheet.visible == SheetVisible::Visible, |name| sheet.name == *name)
    });
    if let (Some(name), []) = (&options.sheet, &sheets[..]) {
        return Err(Fault::NoSuchSheet { name: name.as_str().into(), found: all }.on(1));
    }

    let (mut found, mut closest, mut with_stock) = (None, None::<Miss>, Vec::new());
    for sheet in &sheets {
        let records = workbook.records(&sheet.name)?;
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
    if with_stock.len() > 1 {
        return Err(Fault::SeveralSheets(with_stock.into_iter().collect()).on(1));
    }
    found.ok_or_else(|| closest.map_or(Fault::Empty.on(1), |miss| miss.error))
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
    /// The rows that are not blank.
    fn records(&mut self, sheet: &str) -> Result<Vec<Record<'static>>, Error> {
        let mut reader = self.xlsx.worksheet_cells_reader(sheet).map_err(unreadable)?;
        let mut records = BTreeMap::new();
        while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(unreadable)? {
            let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
            let (text, inexact) = to_text(cell.get_value(), format.map_or("", |format| &format.format_code));
            let (line, column) = (cell.get_position().0 as usize + 1, cell.get_position().1 as usize);
            self.text_bytes += text.len() as u64;
            if self.cells > MOST_CELLS || self.text_bytes > MOST_UNZIPPED_BYTES {
                return Err(Fault::WorkbookTooLarge.on(line));
            } else if text.trim().is_empty() {
                continue;
            } else if column >= MOST_COLUMNS {
                return Err(Fault::TooManyColumns.on(line));
            }
            let record = records.entry(line).or_insert_with(|| Record::new(line, Vec::new()));
            let width = record.cells.len().max(column + 1);
            self.cells += width - record.cells.len();
            record.cells.resize(width, Cow::Borrowed(""));
            record.cells[column] = text.into();
            record.inexact.extend(inexact.map(|inexact| (column, inexact)));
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
    } else if format.bytes().all(|byte| byte == b'0') {
        // The format `00000` shows the SKU 417 as 00417.
        (format!("{:01$}", number as i64, format.len().min(usize::from(u8::MAX))), None)
    } else {
        let adds_characters = format.starts_with("00") || format.contains(['"', '\\']);
        ((number as i64).to_string(), adds_characters.then_some(Inexact::Appearance))
    }
}

fn unreadable(cause: impl Display) -> Error {
    Fault::BadWorkbook(cause.to_string().as_str().into()).on(1)
}
