//! Splits text into rows and cells.
//!
//! The `csv` crate's reader accepts any quoting, so one unclosed quote would swallow the rest of a file in silence.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::{Error, Fault};

pub(crate) const MOST_COLUMNS: usize = 16_384;
const LINE_ENDS: [char; 2] = ['\r', '\n'];

#[derive(Debug)]
pub(crate) struct Record<'a> {
    pub(crate) line: usize,
    pub(crate) cells: Vec<Cow<'a, str>>,
    /// The columns in which a workbook has something other than text or a plain whole number.
    pub(crate) inexact: BTreeMap<usize, Inexact>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inexact {
    /// A date, a fraction, an error or a rounded number, which is neither a name nor a count.
    Value,
    /// A whole number whose format adds characters. It is a count, but as a name it could be either form.
    Appearance,
    /// A formula that was saved without its value. The cell reads as blank.
    Unsaved,
}

impl<'a> Record<'a> {
    pub(crate) fn new(line: usize, cells: Vec<Cow<'a, str>>) -> Self {
        Self { line, cells, inexact: BTreeMap::new() }
    }

    /// Returns by how many cells the row has grown.
    pub(crate) fn set(&mut self, column: usize, text: String) -> usize {
        let added = (column + 1).saturating_sub(self.cells.len());
        self.cells.resize(self.cells.len() + added, Cow::Borrowed(""));
        self.cells[column] = text.into();
        added
    }

    pub(crate) fn inexact(&self, column: usize) -> Option<Inexact> {
        self.inexact.get(&column).copied()
    }

    /// A row may stop short of the header: the rest is blank.
    pub(crate) fn text(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    pub(crate) fn is_blank(&self, column: usize) -> bool {
        self.text(column).trim().is_empty()
    }

    pub(crate) fn first_filled_from(&self, column: usize) -> Option<usize> {
        (column..self.cells.len()).find(|&column| !self.is_blank(column))
    }
}

/// The rows of a sheet that are not blank.
pub(crate) enum Table<'a> {
    Text(Records<'a>),
    Workbook(std::vec::IntoIter<Record<'a>>),
}

impl<'a> Table<'a> {
    /// The text as split by each separator.
    pub(crate) fn readings(text: &'a str) -> Vec<Self> {
        [',', ';', '\t'].map(|separator| Self::Text(Records::new(text, separator))).into()
    }

    pub(crate) fn separator(&self) -> Option<char> {
        if let Self::Text(records) = self { Some(records.separator) } else { None }
    }
}

impl<'a> Iterator for Table<'a> {
    type Item = Result<Record<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Text(records) => records.next(),
            Self::Workbook(records) => records.next().map(Ok),
        }
    }
}

/// The rows of a text that are not blank. After an error it goes on with the next line.
pub(crate) struct Records<'a> {
    rest: &'a str,
    line: usize,
    separator: char,
}

impl<'a> Records<'a> {
    pub(crate) fn new(text: &'a str, separator: char) -> Self {
        Self { rest: text, line: 1, separator }
    }

    /// The cells of the next row, and what follows the last of them.
    fn split_row(&self) -> Result<(Vec<Cow<'a, str>>, &'a str), Fault> {
        let (mut cells, mut rest) = (Vec::new(), self.rest);
        while cells.len() < MOST_COLUMNS {
            let (cell, after) = match rest.trim_start_matches(' ').strip_prefix('"') {
                Some(inside) => split_quoted(inside)?,
                None => {
                    let (text, after) = rest.split_at(rest.find([self.separator, '\r', '\n']).unwrap_or(rest.len()));
                    (text.into(), after)
                }
            };
            cells.push(cell);
            match after.strip_prefix(self.separator) {
                Some(next) => rest = next,
                None if after.is_empty() || after.starts_with(LINE_ENDS) => return Ok((cells, after)),
                None => return Err(Fault::TextAfterQuote),
            }
        }
        Err(Fault::TooManyColumns)
    }

    /// Moves past the line end with which `after` starts.
    fn advance(&mut self, after: &'a str) {
        let next = after.strip_prefix("\r\n").or_else(|| after.strip_prefix(LINE_ENDS)).unwrap_or(after);
        self.line += count_line_ends(&self.rest.as_bytes()[..self.rest.len() - next.len()]);
        self.rest = next;
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let line = self.line;
            match self.split_row() {
                Ok((cells, after)) => {
                    self.advance(after);
                    let record = Record::new(line, cells);
                    if record.first_filled_from(0).is_some() {
                        return Some(Ok(record));
                    }
                }
                Err(fault) => {
                    self.advance(self.rest.find(LINE_ENDS).map_or("", |end| &self.rest[end..]));
                    return Some(Err(fault.on(line)));
                }
            }
        }
        None
    }
}

fn split_quoted(inside: &str) -> Result<(Cow<'_, str>, &str), Fault> {
    let mut end = 0;
    loop {
        end += inside[end..].find('"').ok_or(Fault::UnclosedQuote)?;
        if !inside[end..].starts_with("\"\"") {
            break;
        }
        end += 2;
    }
    let raw = &inside[..end];
    let text = if raw.contains('"') { raw.replace("\"\"", "\"").into() } else { raw.into() };
    Ok((text, inside[end + 1..].trim_start_matches(' ')))
}

/// Counts LF, CRLF and a lone CR alike.
pub(crate) fn count_line_ends(bytes: &[u8]) -> usize {
    let ends_a_line = |&(at, &byte): &(usize, &u8)| byte == b'\n' || byte == b'\r' && bytes.get(at + 1) != Some(&b'\n');
    bytes.iter().enumerate().filter(ends_a_line).count()
}
