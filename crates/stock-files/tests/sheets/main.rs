//! Sheets as people save them, and what is read from each.
#![allow(clippy::unwrap_used)]

mod faults;
mod floors;
mod for_sale;
mod named;
mod numbers;
mod plain;
mod platforms;
mod round_trip;
mod shopify;
mod workbooks;

use holdup_stock_files::{Count, ReadOptions, read};

/// Each row as `item|location|count`, or else the error's message.
fn read_with(sheet: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Vec<String>, String> {
    let rows = read(sheet.as_ref(), options).map_err(|error| error.to_string())?;
    let describe = |count| match count {
        Count::OnHand { units, expect: None } => units.to_string(),
        Count::OnHand { units, expect: Some(seen) } => format!("{seen}->{units}"),
        Count::Unedited(units) => format!("unedited {units}"),
        Count::Available(units) => format!("available {units}"),
        Count::NotStocked => "none".to_owned(),
        Count::OffSale => "off sale".to_owned(),
        Count::Blank => "blank".to_owned(),
    };
    Ok(rows.iter().map(|row| format!("{}|{}|{}", row.item, row.location, describe(row.count))).collect())
}

#[track_caller]
fn rows(sheet: &str) -> Vec<String> {
    read_with(sheet, &ReadOptions::default()).unwrap()
}

#[track_caller]
fn assert_refused(sheet: &str, line: usize, cause: &str) {
    let message = read_with(sheet, &ReadOptions::default()).unwrap_err();
    assert!(message.starts_with(&format!("line {line}: ")) && message.contains(cause), "{sheet:?}: {message}");
}
