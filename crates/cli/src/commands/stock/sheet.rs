//! The file of `stock import`, and the options that say how to read it.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use holdup_core::Location;
use holdup_stock_files::{self as files, Encoding, NamedColumns, ReadOptions, Row};

use crate::failure::Failure;

#[derive(clap::Args)]
pub(super) struct Sheet {
    /// The CSV file or .xlsx workbook, or - for standard input
    file: PathBuf,
    /// The location of rows that name none
    #[arg(long)]
    location: Option<Location>,
    /// The column of items, if it is not called SKU
    #[arg(long, value_name = "HEADING")]
    item_column: Option<String>,
    /// The column of counts, if it is not called Quantity
    #[arg(long, value_name = "HEADING")]
    count_column: Option<String>,
    /// The column of locations, if it is not called Location
    #[arg(long, value_name = "HEADING")]
    location_column: Option<String>,
    /// A column that holds the counts of the location with its name; repeat it for each location
    #[arg(long, value_name = "HEADING", conflicts_with_all = ["count_column", "location_column", "location"])]
    location_columns: Vec<String>,
    /// A column in which 0 or N takes the row's stock off sale
    #[arg(long, value_name = "HEADING")]
    on_sale_column: Option<String>,
    /// The sheet of a workbook [default: the only one that has stock]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The encoding of a text file with no byte-order mark, such as windows-1252 or shift_jis
    #[arg(long, value_name = "NAME", default_value = "utf-8")]
    encoding: Encoding,
    /// The sheet's decimal mark, which settles numbers such as 1.000
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<DecimalMark>,
    /// What to do with an item that stands twice in one location [default: refuse the sheet]
    #[arg(long, value_name = "RULE")]
    repeats: Option<Repeats>,
}

#[derive(ValueEnum, Clone, Copy)]
enum DecimalMark {
    Point,
    Comma,
}

#[derive(ValueEnum, Clone, Copy)]
enum Repeats {
    /// Add the counts up
    Add,
    /// Take the first count, or the first that was edited
    First,
}

impl Sheet {
    pub(super) fn read(&self) -> Result<Vec<Row>, Failure> {
        let name = self.file.display();
        let bytes = read_bytes(&self.file).map_err(|error| Failure::failed(format!("cannot read {name}: {error}")))?;
        let options = ReadOptions {
            location: self.location.clone(),
            decimal_mark: self.decimal_mark.map(|mark| match mark {
                DecimalMark::Point => files::DecimalMark::Point,
                DecimalMark::Comma => files::DecimalMark::Comma,
            }),
            repeats: self.repeats.map(|rule| match rule {
                Repeats::Add => files::Repeats::Add,
                Repeats::First => files::Repeats::First,
            }),
            columns: NamedColumns {
                item: self.item_column.clone(),
                count: self.count_column.clone(),
                location: self.location_column.clone(),
                per_location: self.location_columns.clone(),
                on_sale: self.on_sale_column.clone(),
            },
            encoding: self.encoding,
            sheet: self.sheet.clone(),
        };
        files::read(&bytes, &options).map_err(|error| self.refused(error))
    }

    pub(super) fn refused(&self, cause: impl Display) -> Failure {
        Failure::failed(format!("{}, {cause}", self.file.display()))
    }
}

/// Reads one byte past the limit at most, which is enough for the reader to refuse the file.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(files::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
