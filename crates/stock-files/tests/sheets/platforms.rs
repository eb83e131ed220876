use holdup_stock_files::{LeftOut, ReadOptions, read};

use crate::{assert_refused, read_with, rows};

#[test]
fn woocommerce_counts_what_manages_its_own_stock() {
    let sheet = "ID,Type,SKU,Name,Published,\"In stock?\",Stock,\"Low stock amount\",\"Regular price\",Parent\n\
                 1,variable,CAP,Cap,1,1,9,,,\n\
                 2,variation,CAP-S,Cap - S,1,1,parent,,5,CAP\n\
                 3,variation,,Cap - M,1,1,4,2,5,CAP\n\
                 4,simple,PEN,Pen,1,backorder,'-2,,1,\n\
                 5,simple,INK,Ink,1,0,3,,1,\n\
                 6,\"simple, virtual\",CARD,Gift card,1,1,,,20,\n";
    let expected = [
        "CAP|default|9",
        "CAP-S|default|blank",
        "id:3|default|4",
        "PEN|default|-2",
        "INK|default|0",
        "CARD|default|blank",
    ];
    assert_eq!(rows(sheet), expected);
}

#[test]
fn magentos_sources_stay_apart_and_what_is_off_sale_counts_as_nothing() {
    let sheet = "source_code,sku,status,quantity\neu,pen,1,4.0000\nus,pen,0,6.0000\nus,ink,0,-1\n";
    let elsewhere = ReadOptions { location: Some("Ulm".parse().unwrap()), ..ReadOptions::default() };
    for options in [&ReadOptions::default(), &elsewhere] {
        assert_eq!(read_with(sheet, options).unwrap(), ["pen|eu|4", "pen|us|0", "ink|us|-1"]);
    }
    assert_eq!(read(sheet.as_bytes(), &elsewhere).unwrap()[1].left_out, Some(LeftOut::OffSale));
    assert_eq!(read_with("sku,status,quantity\npen,0,6\n", &elsewhere).unwrap(), ["pen|Ulm|0"]);
    assert_refused(&sheet.replace(",0,6", ",2,6"), 3, "`status` is `2`");
}

#[test]
fn magentos_products_are_counted_once_and_only_where_stock_is_managed() {
    let sheet = "sku,store_view_code,attribute_set_code,product_type,price,qty,out_of_stock_qty,is_in_stock,manage_stock\n\
                 pen,,Default,simple,2,100.0000,0.0000,1,1\n\
                 pen,de,Default,simple,3,,,,\n\
                 set,,Default,configurable,,0.0000,0.0000,1,1\n\
                 ink,,Default,simple,2,7,0,0,1\n\
                 pdf,,Default,downloadable,2,999,0,1,0\n";
    assert_eq!(rows(sheet), ["pen|default|100", "set|default|blank", "ink|default|0", "pdf|default|blank"]);
}

#[test]
fn square_has_a_current_and_a_new_count_for_each_location() {
    let place = |name| {
        format!("Enabled {name},Current Quantity {name},New Quantity {name},Stock Alert Count {name},Price {name}")
    };
    let header = format!("Token,Item Name,Variation Name,SKU,Price,{},{}\n", place("Old Town"), place("Pier 2"));
    let sheet = format!(
        "{header}A1,Tea,Regular,TEA,3,Y,8,,2,,Y,5,7,,\nA2,Jam,Regular,,4,Y,,6,,,N,3,,,\nA3,Jam,Large,,6,Y,,No,,,N,,,,\n"
    );
    let expected = [
        "TEA|Old Town|unedited 8",
        "TEA|Pier 2|5->7",
        "Jam|Old Town|6",
        "Jam|Pier 2|0",
        "Jam/Large|Old Town|blank",
        "Jam/Large|Pier 2|off sale",
    ];
    assert_eq!(rows(&sheet), expected);
    assert_refused(&header.replace("Current Quantity Pier 2,", ""), 1, "no column `Current Quantity Pier 2`");
    assert_refused("SKU,Current quantity in boxes\npen,4\n", 1, "no Quantity column");
}

#[test]
fn a_row_of_totals_is_no_product_without_a_sku() {
    for (header, totals) in [
        ("ID,Type,SKU,Stock", "Total,,,7"),
        ("Handle,Option1 Value,Variant SKU,Variant Inventory Qty", "Total,,,7"),
        ("Token,Item Name,SKU,Current Quantity Pier", ",Total,,7"),
    ] {
        assert_refused(&format!("{header}\n{totals}\n"), 2, "totals");
    }
    assert_eq!(rows("Handle,Variant SKU,Variant Inventory Qty\ntotal,T-1,7\n"), ["T-1|default|available 7"]);
}
