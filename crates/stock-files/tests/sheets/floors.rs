use holdup_core::ImportedFloor::{self, IfNew, Set};
use holdup_stock_files::{ReadOptions, Repeats, read};

use crate::assert_refused;

fn floors(sheet: &str) -> Vec<Option<ImportedFloor>> {
    let options = ReadOptions { repeats: Some(Repeats::Add), ..ReadOptions::default() };
    read(sheet.as_bytes(), &options).unwrap().iter().map(|row| row.floor).collect()
}

#[test]
fn a_floor_is_set_if_it_was_written_or_edited() {
    assert_eq!(floors("SKU;Qty;STOCK_FLOOR\na;1;-1 200\nb;1;\nc;1;0\n"), [Some(Set(-1200)), None, Some(Set(0))]);
    let export = "SKU,Quantity,Stock floor,Exported stock floor\na,1,2,2\nb,1,3,2\nc,1,,2\nd,1,4,\n";
    assert_eq!(floors(export), [Some(IfNew(2)), Some(Set(3)), None, Some(Set(4))]);
    assert_eq!(floors("SKU,Quantity,Stock floor\na,1,\na,1,2\na,1,2\n"), [Some(Set(2))]);
}

#[test]
fn the_storey_of_a_warehouse_is_no_floor() {
    assert_eq!(floors("SKU,Location,Floor,Quantity\na,Leeds,2,9\n"), [None]);
}

#[test]
fn a_floor_that_is_unclear_is_refused() {
    assert_refused("SKU,Quantity,Stock floor\na,1,some\n", 2, "`Stock floor` is `some`");
    assert_refused("SKU,Quantity,Stock floor\na,1,not stocked\n", 2, "not a whole number");
    assert_refused("SKU,Quantity,Stock floor\na,0,1\na,0,2\n", 3, "another floor");
    assert_refused("Handle,Option1 Value,SKU,Leeds,Bonn,Stock floor\nh,S,a,1,2,3\n", 1, "its own rows");
}
