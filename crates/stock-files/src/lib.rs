//! Stock sheets for holdup: CSV and .xlsx import, and CSV export.
//!
//! [`read`] takes a plain `SKU,Location,Quantity` sheet, an export of Shopify, WooCommerce, Magento or Square, or any
//! sheet whose columns are named, as a spreadsheet saves it. It never guesses: what could mean two things is an
//! [`Error`] that names the line.
//!
//! ```
//! use holdup_stock_files::{Count, ReadOptions, read};
//!
//! let rows = read("Stocktake\n\nsku;location;qty\n00417;Köln;1 200\n".as_bytes(), &ReadOptions::default())?;
//! assert_eq!((rows[0].line, rows[0].item.as_str()), (4, "00417"));
//! assert_eq!(rows[0].count, Count::OnHand { units: 1200, expect: None });
//! # Ok::<(), holdup_stock_files::Error>(())
//! ```

mod counts;
mod error;
mod export;
mod header;
mod import;
mod layout;
mod names;
mod quantity;
mod records;
mod rows;
mod text;
mod totals;
mod workbook;

pub use counts::{Count, LeftOut};
pub use error::{Error, Fault, Listed, Quoted};
pub use export::{Columns, Writer};
pub use import::{MAX_BYTES, ReadOptions, Repeats, read};
pub use layout::NamedColumns;
pub use quantity::DecimalMark;
pub use rows::Row;
pub use text::{Encoding, UnknownEncoding};
