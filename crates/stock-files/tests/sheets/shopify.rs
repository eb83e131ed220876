use holdup_stock_files::{LeftOut, ReadOptions, Repeats, read};

use crate::named::named;
use crate::{assert_refused, read_with, rows};

const PRODUCT: &str =
    "Handle,Title,Option1 Name,Option1 Value,Option2 Name,Option2 Value,Option3 Name,Option3 Value,SKU,HS Code,COO";
const STATES: &str = "Location,Bin name,Incoming (not editable),Unavailable (not editable),Committed (not editable),\
                      Available (not editable),On hand (current),On hand (new)";
const LAMP: &str = "lamp,\"Lamp, brass\",Title,Default Title,,,,";
const SCARF: &str = "scarf,Scarf,Colour,Red,Length,Long,,";

#[test]
fn only_an_edited_count_overrides_and_it_expects_what_the_merchant_saw() {
    let sheet = format!(
        "{PRODUCT},{STATES}\n\
         {LAMP},LAMP-1,,DE,Studio,,0,0,2,7,9,\n\
         {LAMP},LAMP-1,,DE,\"Dock 4, York\",B7,5,0,0,-1,-1,20\n\
         {LAMP},LAMP-1,,DE,Pop-up,,not stocked,not stocked,not stocked,not stocked,not stocked,\n\
         {LAMP},LAMP-1,,DE,Outlet,,not stocked,not stocked,not stocked,not stocked,Not Stocked,3\n"
    );
    assert_eq!(
        rows(&sheet),
        ["LAMP-1|Studio|unedited 7", "LAMP-1|Dock 4, York|-1->20", "LAMP-1|Pop-up|none", "LAMP-1|Outlet|0->3"]
    );
}

#[test]
fn an_item_without_a_sku_is_named_by_its_handle_and_options() {
    let sheet = format!("{PRODUCT},{STATES}\n{LAMP},,,,Studio,,0,0,0,1,1,\n{SCARF},,,,Studio,,0,0,0,2,2,\n");
    assert_eq!(rows(&sheet), ["lamp|Studio|unedited 1", "scarf/Red/Long|Studio|unedited 2"]);
}

#[test]
fn an_older_export_has_one_on_hand_column() {
    let sheet = format!("{PRODUCT},Location,Incoming,Committed,Available,On hand\n{LAMP},'00123,,,Studio,0,2,7,9\n");
    assert_eq!(rows(&sheet), ["00123|Studio|7"]);
}

#[test]
fn a_column_per_location_holds_available_stock() {
    let header = format!("{PRODUCT},Warehouse,\"Dock 4, York\",\n");
    let sheet = format!("{header}{LAMP},LAMP-1,,,4,not stocked,\n{SCARF},,,,0,-2,\n");
    let expected = [
        "LAMP-1|Warehouse|available 4",
        "LAMP-1|Dock 4, York|none",
        "scarf/Red/Long|Warehouse|available 0",
        "scarf/Red/Long|Dock 4, York|available -2",
    ];
    assert_eq!(rows(&sheet), expected);
    assert_refused(&format!("{header}{LAMP},LAMP-1,,,4,some,\n"), 2, "`Dock 4, York` is `some`");
    assert_refused(&format!("{PRODUCT},Leeds,York,Total\n{LAMP},LAMP-1,,,3,4,7\n"), 1, "`Total` looks like totals");
}

#[test]
fn committed_and_unavailable_units_are_not_for_sale() {
    let sheet = format!(
        "{PRODUCT},{STATES}\n{LAMP},A,,,Studio,,0,2,7,1,10,\n{LAMP},B,,,Studio,,4,0,0,1,1,\n\
         {LAMP},C,,,Studio,,0,1,3,6,10,12\n{LAMP},D,,,Studio,,0,0,3,-2,1,\n"
    );
    assert_eq!(rows(&sheet), ["A|Studio|unedited 1", "B|Studio|unedited 1", "C|Studio|6->8", "D|Studio|unedited -2"]);
    let found = read(sheet.as_bytes(), &ReadOptions::default()).unwrap();
    assert_eq!([found[0].left_out, found[1].left_out], [Some(LeftOut::Unsellable), None]);
    assert_refused(&format!("{PRODUCT},{STATES}\n{LAMP},A,,,Studio,,0,0,few,10,10,\n"), 2, "is `few`");
}

#[test]
fn they_are_not_for_sale_after_their_columns_were_deleted() {
    let sheet = "SKU,Location,Available (not editable),On hand (current),On hand (new)\nA,x,6,10,\nB,x,6,10,12\n";
    assert_eq!(rows(sheet), ["A|x|unedited 6", "B|x|6->8"]);
    assert_refused(
        &format!("{PRODUCT},Location,Available,On hand\n{LAMP},A,,,x,6,10\n"),
        2,
        "name `Available` with --count-column",
    );
}

#[test]
fn stock_is_not_dropped_in_silence() {
    assert_refused(&format!("{PRODUCT},{STATES}\n{LAMP},A,,,Studio,,0,0,0,10,10,not stocked\n"), 2, "write 0");
}

#[test]
fn variants_that_share_a_sku_can_be_added_up() {
    let sheet = format!("{PRODUCT},{STATES}\n{LAMP},X,,,Studio,,0,0,0,1,1,\n{SCARF},X,,,Studio,,0,0,0,2,2,10\n");
    assert_refused(&sheet, 3, "also on line 2");
    let options = ReadOptions { repeats: Some(Repeats::Add), ..ReadOptions::default() };
    assert_eq!(read_with(&sheet, &options).unwrap(), ["X|Studio|3->11"]);
    let options = ReadOptions { repeats: Some(Repeats::First), ..ReadOptions::default() };
    assert_eq!(read_with(&sheet, &options).unwrap(), ["X|Studio|2->10"]);
}

#[test]
fn a_variant_that_is_not_stocked_does_not_repeat_one_that_is() {
    for (first, second) in [("not stocked", "4"), ("4", "not stocked")] {
        let sheet = format!("{PRODUCT},Studio\n{LAMP},X,,,{first}\n{SCARF},X,,,{second}\n");
        assert_eq!(rows(&sheet), ["X|Studio|available 4"]);
    }
}

#[test]
fn the_export_of_products_has_the_available_stock_of_tracked_variants() {
    let body = "p,\"<p>Sizes</p>\n1,2,3,4,5,6,7,8\",S,pen,shopify,4,19\np,,M,,shopify,-1,19\np,,,,,,\ng,,Default Title,gift,,0,25\n";
    for header in [
        "Handle,Body (HTML),Option1 Value,Variant SKU,Variant Inventory Tracker,Variant Inventory Qty,Variant Price",
        "URL handle,Description,Option1 value,SKU,Inventory tracker,Inventory quantity,Price",
    ] {
        let expected = ["pen|default|available 4", "p/M|default|available -1", "gift|default|blank"];
        assert_eq!(rows(&format!("{header}\n{body}")), expected);
    }
}

#[test]
fn without_counts_its_prices_are_not_taken_for_locations() {
    for header in ["Handle,Option1 Value,Variant SKU,Variant Grams", "URL handle,Option1 value,SKU,Price"] {
        assert_refused(&format!("{header}\np,S,pen,350\n"), 1, "export of inventory");
    }
    assert_eq!(rows("Handle,Option1 Value,Variant SKU,Ulm\np,S,pen,4\n"), ["pen|Ulm|available 4"]);
}

#[test]
fn a_row_that_is_not_stocked_needs_no_good_name() {
    assert!(rows("SKU,Location,Quantity\npen,,not stocked\n4.00638E+12,Bonn,not stocked\n").is_empty());
}

#[test]
fn a_figure_beside_the_locations_is_not_one_of_them() {
    let sheet = format!("{PRODUCT},Warehouse,Barcode,Cost\n{LAMP},A,,,6,885909950805,12\n");
    assert_eq!(rows(&sheet), ["A|Warehouse|available 6"]);
    for figure in ["Reorder point", "Weight (g)", "Total stock"] {
        let sheet = sheet.replace("Cost", figure);
        assert_refused(&sheet, 1, "--location-columns");
        assert_eq!(named(&sheet, [""; 3], &["Warehouse"]).unwrap(), ["A|Warehouse|available 6"]);
    }
}
