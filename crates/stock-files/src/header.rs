//! Finds the header.

use std::cmp::Reverse;

use crate::layout::{Headings, Layout};
use crate::records::{Record, Table};
use crate::{Error, Fault, Listed, ReadOptions};

pub(crate) const MOST_TITLE_ROWS: usize = 50;

/// A sheet, split at its header.
pub(crate) struct Parts<'a> {
    pub(crate) above: Vec<Record<'a>>,
    pub(crate) header: Record<'a>,
    pub(crate) layout: Layout,
    pub(crate) below: Table<'a>,
}

/// The row that came closest to being a header.
pub(crate) struct Miss {
    /// How many of its cells are known headings.
    pub(crate) recognised: usize,
    pub(crate) error: Error,
}

/// The header is the first row that makes sense as one, in any of the readings of a sheet.
pub(crate) fn find<'a>(readings: Vec<Table<'a>>, options: &ReadOptions) -> Result<Parts<'a>, Miss> {
    let mut readings: Vec<_> = readings.into_iter().map(|table| (Vec::new(), table)).collect();
    let mut best = None;
    for _ in 0..MOST_TITLE_ROWS {
        for index in 0..readings.len() {
            let Some(Ok(record)) = readings[index].1.next() else { continue };
            let headings = Headings::of(&record);
            let fault = match Layout::of(&headings, options) {
                Ok(layout) => {
                    let (above, below) = readings.swap_remove(index);
                    return Ok(Parts { above, header: record, layout, below });
                }
                Err(fault) => fault,
            };
            let recognised = if record.cells.len() > 1 { headings.recognised(options.columns.all()) } else { 0 };
            // Without a known heading, the first of the rows with the most words is the likeliest.
            let words = record.cells.iter().filter(|cell| cell.contains(char::is_alphabetic)).count();
            let rank = (recognised, words, Reverse(record.line));
            if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                let fault = if recognised == 0 && options.columns.item.is_none() { Fault::NoHeader } else { fault };
                best = Some((rank, with_headings(fault, &record)));
            }
            readings[index].0.push(record);
        }
    }
    Err(best.map_or(Miss { recognised: 0, error: Fault::NoHeader.on(1) }, |((recognised, ..), error)| Miss {
        recognised,
        error,
    }))
}

pub(crate) fn with_headings(fault: Fault, header: &Record) -> Error {
    let found = header.cells.iter().map(|cell| &**cell).filter(|cell| !cell.trim().is_empty()).collect::<Listed>();
    Fault::Header { cause: Box::new(fault), found }.on(header.line)
}
