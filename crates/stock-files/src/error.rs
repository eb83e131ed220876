use std::fmt;

use holdup_core::{Invalid, limits};

use crate::MAX_BYTES;
use crate::header::MOST_TITLE_ROWS;
use crate::records::MOST_COLUMNS;

/// Why a sheet was not read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {fault}")]
pub struct Error {
    /// The line, from 1, on which the faulty row starts.
    pub line: usize,
    /// What is wrong with it.
    pub fault: Fault,
}

/// What is wrong with a line. The message quotes the file, so escape it for a terminal.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant")]
pub enum Fault {
    #[error("the file is over {} MiB; split it", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the file has over {} counts; split it", limits::IMPORT_ROWS)]
    TooManyRows,
    #[error("the row has over {MOST_COLUMNS} columns")]
    TooManyColumns,
    #[error("the file is not UTF-8 text; save it as \"CSV UTF-8\"")]
    NotUtf8,
    #[error("the file is empty")]
    Empty,
    #[error("a quote opens and never closes")]
    UnclosedQuote,
    #[error("text follows a closing quote; a quote is missing, or one inside a cell is not doubled")]
    TextAfterQuote,
    #[error(
        "no header in the first {MOST_TITLE_ROWS} rows; expected the columns SKU, Location and Quantity, or a Shopify \
         inventory export, separated by commas, semicolons or tabs"
    )]
    NoHeader,
    #[error("the header has no {0} column")]
    MissingColumn(&'static str),
    #[error("this is Shopify's export of products; use its export of inventory")]
    ProductExport,
    #[error("the header has no Location column; add one, or pass --location")]
    NoLocationColumn,
    #[error("the columns {0} and {1} say the same thing; remove one")]
    RivalColumns(Quoted, Quoted),
    #[error("this row has a count but stands above the header on line {header}")]
    DataAboveHeader { header: usize },
    #[error("the row has more cells than the header; put quotes around a cell that holds the separator")]
    ExtraCells,
    #[error("{0} is in a column with no heading; give it one, or put quotes around a cell that holds the separator")]
    NoHeading(Quoted),
    #[error("{0} stands alone, without the header's separator; remove the line if it is a note")]
    LoneCell(Quoted),
    #[error("this looks like a row of totals; remove it")]
    Totals,
    #[error("the column {0} looks like totals, and would be taken for a location; remove it")]
    TotalsColumn(Quoted),
    #[error("a quoted cell has rows of stock inside it; a quote is stray, or not doubled")]
    RowsInsideQuotes,
    #[error("the new count is `not stocked`, but there are units on hand; write 0")]
    NoLongerStocked,
    #[error("{0} is blank")]
    Blank(Quoted),
    #[error("{column} is {value}, which is not a whole number")]
    NotWhole { column: Quoted, value: Quoted },
    #[error("{column} is {value}, which could be thousands or decimals; write plain digits, or pass --decimal-mark")]
    AmbiguousNumber { column: Quoted, value: Quoted },
    #[error("{column} is {value}, which is too large for a count")]
    OutOfRange { column: Quoted, value: Quoted },
    #[error("the rows of {0} add up to too large a count")]
    SumOutOfRange(Quoted),
    #[error(
        "{0} is what a spreadsheet made of a name; format the column as text and enter it again, or keep it with a ' \
         before the name"
    )]
    MangledName(Quoted),
    #[error("{name} holds the hidden character U+{code:04X}; retype it, or keep it with a ' before the name")]
    HiddenCharacter { name: Quoted, code: u32 },
    #[error("{name} cannot be a name: {cause}")]
    BadName { name: Quoted, cause: Invalid },
    #[error("the location {name} is {other} on line {line}; spell them alike, or pass --similar-locations")]
    LocationSpelledTwoWays { name: Quoted, other: Quoted, line: usize },
    #[error("the location {name} is {other} in the shop; spell them alike, or pass --similar-locations")]
    LocationSpelledAnew { name: Quoted, other: Quoted },
    #[error("{item} in {location} is also on line {first}; remove one, or pass --repeats add or --repeats first")]
    Repeated { item: Quoted, location: Quoted, first: usize },
}

impl Fault {
    pub(crate) fn on(self, line: usize) -> Error {
        Error { line, fault: self }
    }
}

/// The start of a cell, for a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quoted(Box<str>);

impl From<&str> for Quoted {
    fn from(cell: &str) -> Self {
        const SHOWN: usize = 80;
        let cell = cell.trim();
        Self(cell.char_indices().nth(SHOWN).map_or_else(|| cell.into(), |(end, _)| format!("{}…", &cell[..end]).into()))
    }
}

impl fmt::Display for Quoted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}`", self.0)
    }
}
