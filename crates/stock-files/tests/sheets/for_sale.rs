//! What is not for sale stays so when a sheet is edited, or its columns are named.

use holdup_stock_files::{NamedColumns, ReadOptions};

use crate::named::named;
use crate::{assert_refused, read_with, rows};

#[test]
fn units_that_are_set_aside_are_subtracted_or_refused() {
    let sheet = |headings: &str, cells: &str| format!("SKU,Location,{headings}\npen,x,{cells}\n");
    for (headings, cells, available) in [
        ("Incoming,Committed,Available,On hand", "0,3,6,10", "Available"),
        ("On hand,Allocated,Available", "10,4,6", "Available"),
        ("On hand,Available", "10,6", "Available"),
        ("Qty,Reserved,Free stock", "10,4,6", "Free stock"),
    ] {
        assert_refused(&sheet(headings, cells), 2, &format!("name `{available}` with --count-column"));
        assert_eq!(named(&sheet(headings, cells), ["", available, ""], &[]).unwrap(), ["pen|x|available 6"]);
    }
    assert_refused(&sheet("On hand,Qty reserved", "10,4"), 2, "head the column `Committed`");
    for (headings, cells) in [
        ("Quantity on hand,Quantity committed,Quantity available", "10,4,6"),
        ("On hand,Reserved,Available", "6,0,6"),
        ("Quantity,Available,Damaged", "6,yes,no"),
        ("Unavailable,Committed,Available,On hand", "1,3,2,10"),
    ] {
        assert_eq!(rows(&sheet(headings, cells)), ["pen|x|6"], "{headings}");
    }
    for (headings, cells) in [
        ("Unavailable,Committed,Available,On hand,Counted", "1,3,6,10,10"),
        ("Allocated,Available,On hand,Counted", "4,8,12,10"),
        ("Available,Counted", "2,6"),
    ] {
        assert_eq!(named(&sheet(headings, cells), ["", "Counted", ""], &[]).unwrap(), ["pen|x|6"], "{headings}");
    }
}

#[test]
fn a_status_of_zero_outside_magentos_own_sheet_needs_an_answer() {
    let mut options = ReadOptions { location: Some("x".parse().unwrap()), ..ReadOptions::default() };
    let sheets = [
        "Location,sku,status,quantity\nx,pen,1,4\nx,ink,0,6\n",
        "sku,status,quantity,name\npen,1,4,Pen\nink,0,6,Ink\n",
        "SKU,Status,Qty\npen,In stock,4\nink,Out of stock,6\n",
    ];
    for sheet in sheets {
        let message = read_with(sheet, &options).unwrap_err();
        assert!(message.starts_with("line 3: ") && message.contains("--on-sale-column"), "{message}");
    }
    options.columns = NamedColumns { on_sale: Some("status".into()), ..NamedColumns::default() };
    for sheet in sheets {
        assert_eq!(read_with(sheet, &options).unwrap(), ["pen|x|4", "ink|x|0"]);
    }
    assert_eq!(rows("SKU,Location,Status,Qty\npen,x,draft,4\nink,x,0,0\n"), ["pen|x|4", "ink|x|0"]);
}

#[test]
fn squares_columns_keep_their_meaning_when_one_is_named() {
    let sheet = "Token,SKU,Enabled A,Current Quantity A,New Quantity A,Current Quantity B,Counted\n\
                 1,pen,Y,8,7,1,5\n2,ink,N,3,,1,2\n";
    assert_eq!(named(sheet, ["", "New Quantity A", ""], &[]).unwrap(), ["pen|A|8->7", "ink|A|0"]);
    assert_eq!(named(sheet, [""; 3], &["Current Quantity A"]).unwrap(), ["pen|A|unedited 8", "ink|A|0"]);
    assert!(named(sheet, ["", "Counted", ""], &[]).unwrap_err().contains("`Enabled A` is `N`"));
    let placed = |count: &str, location: &str| {
        let columns = NamedColumns { count: Some(count.into()), ..NamedColumns::default() };
        read_with(sheet, &ReadOptions { columns, location: Some(location.parse().unwrap()), ..ReadOptions::default() })
    };
    assert_eq!(placed("New Quantity A", "Ulm").unwrap(), ["pen|Ulm|8->7", "ink|Ulm|0"]);
    assert_eq!(placed("Counted", "A").unwrap(), ["pen|A|8->5", "ink|A|0"]);
}

#[test]
fn what_is_off_sale_is_so_whatever_its_count() {
    let square = "Token,SKU,Enabled A,Current Quantity A\n1,pen,N,0\n2,ink,N,\n3,cap,N,\n4,cap,Y,2\n";
    assert_eq!(rows(square), ["pen|A|0", "ink|A|off sale", "cap|A|unedited 2"]);
    assert_eq!(rows("SKU,In stock?,Stock\npen,0,\n"), ["pen|default|off sale"]);
}
