use holdup_stock_files::{Fault, ReadOptions, read};

use crate::assert_refused;

#[test]
fn a_bad_row_is_named_by_its_line_whatever_ends_the_lines() {
    let long = format!("{},Bonn,1,", "x".repeat(256));
    let faults = [
        ("1.23E+11,Bonn,1,", "format the column as text"),
        ("\"4,00638E+12\",Bonn,1,", "format the column as text"),
        ("#N/A,Bonn,1,", "`#N/A`"),
        ("#NV,Bonn,1,", "`#NV`"),
        ("#¡VALOR!,Bonn,1,", "`#¡VALOR!`"),
        ("pen\u{200e},Bonn,1,", "U+200E"),
        ("blue\u{a0}pen,Bonn,1,", "U+00A0"),
        ("pen\0,Bonn,1,", "U+0000"),
        (",Bonn,1,", "`SKU` is blank"),
        ("pen,Bonn,1,200,", "more cells than the header"),
        ("pen,Dock 4, York,1,fragile", "more cells than the header"),
        ("pen,Bonn,1,\"fragile", "never closes"),
        ("pen,\"Bonn\" Mitte,1,", "closing quote"),
        ("pen;Bonn;1", "`pen;Bonn;1` stands alone"),
        ("Total,,7,", "totals"),
        ("SKU,Location,Quantity,Notes", "not a whole number"),
        (&long, "255"),
    ];
    for (row, cause) in faults {
        for end in ["\n", "\r\n", "\r"] {
            let sheet = format!("SKU,Location,Quantity,Notes\nink,Bonn,1,\"two\nlines\"\n\n{row}\ncap,Bonn,1,\n");
            assert_refused(&sheet.replace('\n', end), 5, cause);
        }
    }
}

#[test]
fn a_bad_header_is_named() {
    assert_refused(" \n", 1, "empty");
    assert_refused("pen,Bonn,4\n", 1, "no header");
    assert_refused("Stock\nSKU,Location,Price\npen,Bonn,4\n", 2, "no Quantity column");
    assert_refused("Name,Location,Quantity\npen,Bonn,4\n", 1, "no SKU column");
    assert_refused("SKU,Location,Quantity,On hand\npen,Bonn,4,5\n", 1, "`Quantity` and `On hand`");
    assert_refused("pen,Bonn,4\nSKU,Location,Quantity\ntape,Bonn,1\n", 1, "above the header on line 2");
}

#[test]
fn totals_and_unquoted_thousands_do_not_pass_in_two_columns() {
    assert_refused("SKU,Quantity\npen,4\nGrand total:,4\n", 3, "totals");
    assert_refused("SKU,Quantity,\npen,1,200\n", 2, "`200` is in a column with no heading");
    assert_refused("SKU,Quantity\npen,1,200\n", 2, "more cells");
}

#[test]
fn another_encoding_is_refused() {
    let error = read(b"SKU,Location,Quantity\npen,Bonn,1\nink,K\xf6ln,2\n", &ReadOptions::default()).unwrap_err();
    assert_eq!((error.line, error.fault), (3, Fault::NotText("UTF-8")));
}

#[test]
fn a_huge_cell_or_row_makes_a_short_message() {
    let sheet = format!("SKU,Quantity\npen,{}\n", "é".repeat(100_000));
    assert!(read(sheet.as_bytes(), &ReadOptions::default()).unwrap_err().to_string().len() < 300);
    assert_refused(&format!("SKU,Quantity\npen,1{}\n", ",".repeat(100_000)), 2, "columns");
}

#[test]
fn two_stray_quotes_do_not_swallow_the_rows_between() {
    let header = "SKU,Location,Quantity,Notes\n";
    assert_refused(&format!("{header}A,x,1,\"big\nB,x,2,\nC,x,3,size 5\"\n"), 2, "rows of stock inside");
    assert_eq!(crate::rows(&format!("{header}A,x,1,\"two\nlines, of text\"\n")), ["A|x|1"]);
}

#[test]
fn blank_counts_are_within_the_limit_on_counts() {
    let places: String = (0..10_000).map(|n| format!(",place {n}")).collect();
    assert_refused(&format!("Handle,Option1 Value,SKU{places}\n{}", ",S\n".repeat(501)), 502, "over 5000000 counts");
}

#[test]
fn totals_do_not_pass_with_their_location_filled_in() {
    let sheet = |row: &str| format!("SKU,Location,Quantity\nB,W,1\nA,W,3\nA,X,4\n{row}\n");
    for row in ["A,Total,7", "Total,W,9", "A Total,W,7", "Total stock,W,8", "A,All locations,7", "X total,X,4"] {
        assert_refused(&sheet(row), 5, "totals");
    }
    for (row, read) in
        [("Total Care,W,4", "Total Care|W|4"), ("'A Total,W,7", "A Total|W|7"), ("A,'Total,7", "A|Total|7")]
    {
        assert_eq!(crate::rows(&sheet(row))[3], read);
    }
}

#[test]
fn a_number_under_warehouse_beside_stock_could_be_a_count() {
    let sheet = "SKU,Warehouse,Stock\nA,12,3\n";
    assert_refused(sheet, 2, "`Warehouse` is `12`");
    assert_eq!(crate::named::named(sheet, ["", "", "Warehouse"], &[]).unwrap(), ["A|12|3"]);
    assert_eq!(crate::rows(&sheet.replace("Stock", "Quantity")), ["A|12|3"]);
}

#[test]
fn utf_8_is_not_garbled_by_another_encoding() {
    let options = ReadOptions { encoding: "windows-1252".parse().unwrap(), ..ReadOptions::default() };
    let error = read("SKU,Location,Quantity\npen,Köln,1\n".as_bytes(), &options).unwrap_err();
    assert_eq!((error.line, error.fault), (2, Fault::AlreadyUtf8("windows-1252")));
    assert!(read(b"SKU,Location,Quantity\npen,Bonn,1\n", &options).is_ok());
}

#[test]
fn one_location_is_not_offered_for_blanks_among_several() {
    let error = read(b"SKU,Location,Quantity\nA,North,1\nB,,3\nC,South,2\nD,,4\n", &ReadOptions::default());
    assert_eq!(error.unwrap_err().fault, Fault::BlankAmongLocations);
}
