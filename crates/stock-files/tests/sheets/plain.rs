use holdup_stock_files::{ReadOptions, Repeats};

use crate::{assert_refused, read_with, rows};

const CLEAN: &str = "SKU,Location,Quantity\n0072,Zürich,1500\n12\" ruler,\"Dock 4, York\",-3\n";

#[test]
fn a_sheet_means_the_same_however_it_was_saved() {
    let saved = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\n\n  \n,,\n"),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace("1500\n", "1500,\n"),
        CLEAN.replace('ü', "u\u{308}"),
        CLEAN.replace("0072", "'0072"),
        CLEAN.replace("0072", "=\"0072\""),
        CLEAN.replace("SKU,Location,Quantity", " sku ,LOCATION,Qty."),
        CLEAN.replace("SKU,Location,Quantity", "Item,Warehouse,On-hand"),
        format!("\"Spring\" stocktake\nCounted by,Ana\nItem,all\nPage,1\n\n{CLEAN}"),
        "sep=;\nSKU;Location;Quantity\n0072;Zürich;1500\n12\" ruler;Dock 4, York;-3\n".to_owned(),
        "SKU\tLocation\tQuantity\n0072\tZürich\t1500\n12\" ruler\tDock 4, York\t-3\n".to_owned(),
        "SKU, Location, Quantity\n0072 , Zürich, 1500\n\"12\"\" ruler\", \"Dock 4, York\" , -3\n".to_owned(),
        "Notes,Quantity,Item,Location,SKU\n\"a\nb\",1500,Pen,Zürich,0072\n,-3,,\"Dock 4, York\",12\" ruler\n"
            .to_owned(),
    ];
    for sheet in saved {
        let expected = ["0072|Zürich|1500", "12\" ruler|Dock 4, York|-3"].map(str::to_owned).to_vec();
        assert_eq!(read_with(&sheet, &ReadOptions::default()), Ok(expected), "{sheet:?}");
    }
}

#[test]
fn a_header_alone_is_an_empty_sheet() {
    assert!(rows("SKU,Location,Quantity\n").is_empty());
}

#[test]
fn an_apostrophe_that_guards_nothing_is_part_of_the_name() {
    assert_eq!(rows("SKU,Location,Quantity\n'=1+1,'s-Hertogenbosch,1"), ["=1+1|'s-Hertogenbosch|1"]);
}

#[test]
fn the_location_is_the_default_only_where_no_column_could_be_it() {
    assert_eq!(rows("SKU,Quantity\npen,4\n"), ["pen|default|4"]);
    assert_eq!(rows("SKU,Description,Stock,Price\npen,Blue pen,4,1.50\n"), ["pen|default|4"]);
    assert_refused("SKU,Filiale,Quantity\npen,Bonn,4\n", 1, "--location");
    assert_refused("SKU,Location,Quantity\npen,Bonn,4\nink,,2\n", 3, "the location is blank");

    let options = ReadOptions { location: Some("Ulm".parse().unwrap()), ..ReadOptions::default() };
    assert_eq!(read_with("SKU,Title,Quantity\npen,Pen,4\n", &options).unwrap(), ["pen|Ulm|4"]);
    let partly = "SKU,Location,Quantity\npen,Bonn,4\nink,,2\n";
    assert_eq!(read_with(partly, &options).unwrap(), ["pen|Bonn|4", "ink|Ulm|2"]);
}

#[test]
fn a_repeated_item_needs_an_answer_unless_both_are_nothing() {
    let sheet = "SKU,Location,Quantity\npen,Bonn,4\nPEN,Bonn,1\npen,Bonn,4\n";
    assert_refused(sheet, 4, "`pen` in `Bonn` is also on line 2");
    let with = |repeats| read_with(sheet, &ReadOptions { repeats: Some(repeats), ..ReadOptions::default() }).unwrap();
    assert_eq!(with(Repeats::Add), ["pen|Bonn|8", "PEN|Bonn|1"]);
    assert_eq!(with(Repeats::First), ["pen|Bonn|4", "PEN|Bonn|1"]);
    assert_eq!(rows("SKU,Quantity\npen,0\npen,0\n"), ["pen|default|0"]);
}

#[test]
fn a_blank_count_is_no_count() {
    let sheet = "SKU,Location,Quantity\npen,Bonn,\nink,Bonn\nWriting,,\n,Bonn,\ncap,Bonn, \ncap,Bonn,2\n";
    assert_eq!(rows(sheet), ["pen|Bonn|blank", "ink|Bonn|blank", "Writing|default|blank", "cap|Bonn|2"]);
}

#[test]
fn an_export_tells_an_edited_row_from_an_untouched_one() {
    let sheet = "SKU,Location,Quantity,Exported quantity\na,x,1200.0,1200\nb,x,7,10\nc,x,4,\nd,x,,10\n";
    assert_eq!(rows(sheet), ["a|x|unedited 1200", "b|x|10->7", "c|x|4", "d|x|blank"]);
    assert_refused("SKU,Location,Quantity,Exported quantity\na,x,5,ten\n", 2, "`Exported quantity` is `ten`");
}

#[test]
fn a_byte_order_mark_or_an_option_gives_the_encoding() {
    let encoded = |label: &str| ReadOptions { encoding: label.parse().unwrap(), ..ReadOptions::default() };
    let text = format!("\u{feff}{CLEAN}");
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = text.encode_utf16().flat_map(to_bytes).collect();
        assert_eq!(read_with(&bytes, &ReadOptions::default()).unwrap(), rows(CLEAN));
        assert!(read_with(&bytes[..bytes.len() - 1], &ReadOptions::default()).unwrap_err().contains("not UTF-16"));
    }
    assert_eq!(read_with(&text, &encoded("windows-1252")).unwrap(), rows(CLEAN));
    assert_eq!(read_with(b"SKU,Qty\n\x80\xe9,1\n", &encoded("cp1252")).unwrap(), ["€é|default|1"]);
    assert_eq!(read_with(b"SKU,Qty\n\x92\x83,1\n", &encoded("Shift_JIS")).unwrap(), ["茶|default|1"]);
    assert!("ansi".parse::<holdup_stock_files::Encoding>().is_err());
}
