use std::fmt;

use holdup_core::{Invalid, limits};

use crate::MAX_BYTES;
use crate::header::MOST_TITLE_ROWS;
use crate::records::MOST_COLUMNS;
use crate::workbook::{MOST_CELLS, MOST_UNZIPPED_BYTES};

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
    #[error("the file is not {0} text; pass --encoding, such as windows-1252, or save it as \"CSV UTF-8\" or .xlsx")]
    NotText(&'static str),
    #[error("the file is UTF-8 text, which {0} would garble; leave out --encoding")]
    AlreadyUtf8(&'static str),
    #[error("the file is not a sound .xlsx workbook ({0}); save it again as .xlsx or \"CSV UTF-8\"")]
    BadWorkbook(Quoted),
    #[error(
        "the workbook has over {MOST_CELLS} cells, or over {} MiB when unzipped; save its sheet as \"CSV UTF-8\"",
        MOST_UNZIPPED_BYTES >> 20
    )]
    WorkbookTooLarge,
    #[error("the workbook has stock on the sheets {0}; import one at a time with --sheet")]
    SeveralSheets(Listed),
    #[error(
        "the workbook has stock on several sheets, and {0} names no location; pass --location, so that one sheet's counts do not replace another's"
    )]
    SheetWithoutLocation(Quoted),
    #[error("the workbook has no sheet {name}, only {found}")]
    NoSuchSheet { name: Quoted, found: Listed },
    #[error("the file is empty")]
    Empty,
    #[error("a quote opens and never closes")]
    UnclosedQuote,
    #[error("text follows a closing quote; a quote is missing, or one inside a cell is not doubled")]
    TextAfterQuote,
    #[error("{cause}; the headings are {found}")]
    Header { cause: Box<Fault>, found: Listed },
    #[error(
        "no header in the first {MOST_TITLE_ROWS} rows has SKU and Quantity, between commas, semicolons or tabs; name \
         the columns with --item-column and --count-column"
    )]
    NoHeader,
    #[error("the header has no SKU column; name it with --item-column")]
    NoItemColumn,
    #[error(
        "the header has no Quantity column; name it with --count-column, or one for each place with --location-columns"
    )]
    NoCountColumn,
    #[error(
        "the header has no Location column; name it with --location-column, or pass --location if all rows are in one place"
    )]
    NoLocationColumn,
    #[error("the header has no column {0}")]
    NoSuchColumn(Quoted),
    #[error("the column {0} is named for two purposes")]
    ColumnUsedTwice(Quoted),
    #[error(
        "Shopify's export of products has no counts if the shop has several locations; use its export of inventory"
    )]
    ProductExport,
    #[error("the columns {0} and {1} say the same thing; remove one, or name the other with its option")]
    RivalColumns(Quoted, Quoted),
    #[error("one `Stock floor` cannot serve a column for each location; give each location its own rows")]
    FloorOfManyLocations,
    #[error("this row has a count but stands above the header on line {header}")]
    DataAboveHeader { header: usize },
    #[error("the row has more cells than the header; put quotes around a cell that holds the separator")]
    ExtraCells,
    #[error("{0} is in a column with no heading; give it one, or put quotes around a cell that holds the separator")]
    NoHeading(Quoted),
    #[error("{0} stands alone, without the header's separator; remove the line if it is a note")]
    LoneCell(Quoted),
    #[error("this looks like a row of totals; remove it, or keep a name that only looks so with a ' before it")]
    Totals,
    #[error("the column {0} looks like totals, and would be taken for a location; remove it")]
    TotalsColumn(Quoted),
    #[error("the column {0} would be taken for a location; remove it, or name each location with --location-columns")]
    UnlikelyLocation(Quoted),
    #[error(
        "{column} is {value}, which could be a location or its count; name the column with --location-column, or each place with --location-columns"
    )]
    LocationOrCount { column: Quoted, value: Quoted },
    #[error("a quoted cell has rows of stock inside it; a quote is stray, or not doubled")]
    RowsInsideQuotes,
    #[error("the new count is `not stocked`, but there are units on hand; write 0")]
    NoLongerStocked,
    #[error("{0} is blank")]
    Blank(Quoted),
    #[error("the location is blank; fill it in, or pass --location")]
    BlankLocation,
    #[error("the location is blank, and other rows name one; fill it in on every row, also where cells were merged")]
    BlankAmongLocations,
    #[error(
        "{on_hand} exceeds {available} by units that no `Committed` or `Unavailable` column has; name {available} with --count-column if it counts what is for sale, or else remove it"
    )]
    UnexplainedUnits { on_hand: Quoted, available: Quoted },
    #[error(
        "the units under {0} may be in the count and not for sale; head the column `Committed` or `Unavailable` to subtract them, or else remove it"
    )]
    MayBeUnsellable(Quoted),
    #[error(
        "{column} is {value}, which may mean off sale; if so name the column with --on-sale-column, or else remove it"
    )]
    MayBeOffSale { column: Quoted, value: Quoted },
    #[error("{0} is a formula with no saved value; open the workbook in a spreadsheet and save it again")]
    UnsavedFormula(Quoted),
    #[error("{column} is {value}, which says neither that the stock is on sale (1 or Y) nor that it is not (0 or N)")]
    NotYesOrNo { column: Quoted, value: Quoted },
    #[error(
        "{0} is stored as a number, date or error, not as it was typed; format the column as text and enter it again"
    )]
    NotTextCell(Quoted),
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
    #[error("{item} in {location} is also on line {first}; remove one, or pass --repeats add or --repeats first")]
    Repeated { item: Quoted, location: Quoted, first: usize },
    #[error("{item} has another floor in this location on line {first}; make them the same")]
    TwoFloors { item: Quoted, first: usize },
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

/// The first of many cells, for a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    first: Vec<Quoted>,
    more: usize,
}

impl<'a> FromIterator<&'a str> for Listed {
    fn from_iter<I: IntoIterator<Item = &'a str>>(cells: I) -> Self {
        const SHOWN: usize = 100;
        let mut cells = cells.into_iter();
        Self { first: cells.by_ref().take(SHOWN).map(Quoted::from).collect(), more: cells.count() }
    }
}

impl fmt::Display for Listed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.first.iter().map(Quoted::to_string).collect::<Vec<_>>().join(", "))?;
        if self.more > 0 { write!(formatter, " and {} more", self.more) } else { Ok(()) }
    }
}
