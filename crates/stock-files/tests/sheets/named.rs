use holdup_stock_files::{NamedColumns, ReadOptions};

use crate::{assert_refused, read_with};

/// An empty name is none.
pub(crate) fn named(
    sheet: &str,
    [item, count, location]: [&str; 3],
    per_location: &[&str],
) -> Result<Vec<String>, String> {
    let [item, count, location] = [item, count, location].map(|name| (!name.is_empty()).then(|| name.to_owned()));
    let per_location = per_location.iter().map(|&name| name.to_owned()).collect();
    read_with(
        sheet,
        &ReadOptions {
            columns: NamedColumns { item, count, location, per_location, on_sale: None },
            ..ReadOptions::default()
        },
    )
}

#[test]
fn a_refusal_lists_the_headings_and_the_option_that_names_them() {
    let sheet = "Inventur, März\n\nArtikel;Filiale;Menge\npen;Bonn;4\n";
    assert_refused(sheet, 3, "--item-column and --count-column; the headings are `Artikel`, `Filiale`, `Menge`");
    assert_refused("SKU,Filiale,Qty\n", 1, "--location-column");
    assert_refused("SKU,Filiale,Qty\n", 1, "`SKU`, `Filiale`, `Qty`");
    assert_eq!(named(sheet, ["artikel", "Menge", "Filiale"], &[]).unwrap(), ["pen|Bonn|4"]);
    let message = named(sheet, ["Artikel", "Anzahl", ""], &[]).unwrap_err();
    assert_eq!(message, "line 3: the header has no column `Anzahl`; the headings are `Artikel`, `Filiale`, `Menge`");
    assert!(named(sheet, ["Menge", "Menge", ""], &[]).unwrap_err().contains("two purposes"));
}

#[test]
fn a_named_column_comes_before_a_known_one() {
    let sheet = "SKU,Barcode,Location,Qty,On hand,Qty #\npen,123,Bonn,1,2,3\n";
    assert_eq!(named(sheet, ["Barcode", "Qty #", ""], &[]).unwrap(), ["123|Bonn|3"]);
    assert!(named(sheet, ["", "qty", ""], &[]).unwrap_err().contains("`Qty` and `Qty #`"));
}

#[test]
fn naming_a_column_keeps_what_the_others_say() {
    let shopify = "SKU,Location,Unavailable,Committed,Available,On hand (current),Counted\npen,x,1,3,6,10,12\n";
    for (count, row) in [("Counted", "6->8"), ("On hand (current)", "unedited 6"), ("Available", "available 6")] {
        assert_eq!(named(shopify, ["", count, ""], &[]).unwrap(), [format!("pen|x|{row}")]);
    }
    let export = "SKU,Location,Quantity,Exported quantity,Counted\npen,x,10,10,9\n";
    assert_eq!(named(export, ["", "Counted", ""], &[]).unwrap(), ["pen|x|10->9"]);
    let magento = "source_code,sku,status,quantity\neu,pen,0,4\n";
    assert_eq!(named(magento, ["sku", "quantity", "source_code"], &[]).unwrap(), ["pen|eu|0"]);
}

#[test]
fn each_place_may_have_a_column() {
    let sheet = "SKU,Bonn,Ulm,Total\npen,4,,4\n";
    assert_refused(sheet, 1, "--location-columns");
    assert_eq!(named(sheet, [""; 3], &["Bonn", "Ulm"]).unwrap(), ["pen|Bonn|4", "pen|Ulm|blank"]);
    assert!(named(sheet, [""; 3], &["Bonn", "bonn"]).unwrap_err().contains("two purposes"));
}
