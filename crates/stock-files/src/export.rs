//! Writes a sheet that [`read`](crate::read) reads back exactly.

use std::io::{self, Write};

use csv::{QuoteStyle, WriterBuilder};
use holdup_core::StockLevel;

use crate::names;

/// The columns that stand between `Location` and `Exported movement`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Columns {
    /// `Quantity`, the stock on hand, and a copy of it under `Exported quantity`. Importing the sheet sets only the counts
    /// that differ from their copy, and only if they have not moved.
    Quantity,
    /// `On hand (current)` and a blank `On hand (new)`. Importing the sheet sets only the counts that were filled in,
    /// and only if they have not moved.
    CurrentAndNew,
}

/// Writes stock levels as UTF-8 CSV in which no name runs as a formula.
#[derive(Debug)]
pub struct Writer<W: Write> {
    csv: csv::Writer<W>,
    columns: Columns,
    has_floors: bool,
}

impl<W: Write> Writer<W> {
    /// Writes the header.
    pub fn new(destination: W, columns: Columns) -> io::Result<Self> {
        Self::start(destination, columns, false)
    }

    /// The same, with `Stock floor` and its copy `Exported stock floor`. Importing the sheet sets the floors that differ
    /// from their copy, and those of items that are new to their location.
    pub fn with_floors(destination: W, columns: Columns) -> io::Result<Self> {
        Self::start(destination, columns, true)
    }

    fn start(mut destination: W, columns: Columns, has_floors: bool) -> io::Result<Self> {
        destination.write_all(match columns {
            Columns::Quantity => b"SKU,Location,Quantity,Exported quantity,Exported movement",
            Columns::CurrentAndNew => b"SKU,Location,On hand (current),On hand (new),Exported movement",
        })?;
        destination.write_all(if has_floors { b",Stock floor,Exported stock floor\n" } else { b"\n" })?;
        // Names are always quoted: some spreadsheets also split at semicolons and tabs.
        Ok(Self {
            csv: WriterBuilder::new().quote_style(QuoteStyle::Always).from_writer(destination),
            columns,
            has_floors,
        })
    }

    /// Writes one row.
    pub fn write(&mut self, level: &StockLevel) -> io::Result<()> {
        let (item, location) = (names::to_cell(level.item.as_str()), names::to_cell(level.location.as_str()));
        let (on_hand, floor) = (level.on_hand.to_string(), level.floor.to_string());
        let copy = if self.columns == Columns::Quantity { on_hand.as_str() } else { "" };
        let cells = [&*item, &*location, &on_hand, copy, &level.last_movement.to_string()];
        let floors = [floor.as_str(); 2].into_iter().filter(|_| self.has_floors);
        self.csv.write_record(cells.into_iter().chain(floors)).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    /// Writes what is still buffered.
    pub fn finish(mut self) -> io::Result<()> {
        self.csv.flush()
    }
}
