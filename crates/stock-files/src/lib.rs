//! Stock sheets for holdup: CSV import and export.
//!
//! [`read`] takes a plain `SKU,Location,Quantity` sheet or one of Shopify's inventory exports, as a spreadsheet saves
//! it. It never guesses: what could mean two things is an [`Error`] that names the line.
//!
//! ```
//! use holdup_stock_files::{Count, ReadOptions, read};
//!
//! let rows = read("Stocktake\n\nsku;location;qty\n00417;Köln;1 200\n".as_bytes(), &ReadOptions::default())?;
//! assert_eq!((rows[0].line, rows[0].item.as_str()), (4, "00417"));
//! assert_eq!(rows[0].count, Count::OnHand { units: 1200, expect: None });
//! # Ok::<(), holdup_stock_files::Error>(())
//! ```

mod error;
mod export;
mod header;
mod import;
mod locations;
mod names;
mod quantity;
mod records;
mod rows;

pub use error::{Error, Fault, Quoted};
pub use export::{Columns, Writer};
pub use import::{MAX_BYTES, ReadOptions, Repeats, read};
pub use locations::NewLocations;
pub use quantity::DecimalMark;
pub use rows::{Count, Row};
