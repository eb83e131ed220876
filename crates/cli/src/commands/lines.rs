//! The lines of a cart, as the reservation commands read and print them.

use holdup_core::{Item, Line, Shortage, limits};

use crate::output::Table;

/// Reads `ITEM=N`. The last `=` divides them, so an item's name may hold others.
pub(super) fn parse(text: &str) -> Result<(Item, u32), String> {
    let (item, quantity) = text.rsplit_once('=').ok_or("a line is ITEM=N, such as hat=2")?;
    let quantity = quantity.parse().ok().filter(|quantity| (1..=limits::QUANTITY).contains(quantity));
    let quantity = quantity.ok_or_else(|| format!("a quantity is a whole number from 1 to {}", limits::QUANTITY))?;
    Ok((Item::new(item).map_err(|error| error.to_string())?, quantity))
}

pub(super) fn table(lines: &[Line]) -> Table {
    let mut table = Table::new(&["item", "location", ">quantity"]);
    for line in lines {
        table.row(&[&line.item, &line.location, &line.quantity]);
    }
    table
}

pub(super) fn sold_out(short: &[Shortage]) -> String {
    let mut table = Table::new(&["item", ">wanted", ">available"]);
    for shortage in short {
        table.row(&[&shortage.item, &shortage.wanted, &shortage.available]);
    }
    let mut text = format!("sold out\n{table}");
    for Shortage { item, unknown_item, unknown_locations, .. } in short {
        let locations: Vec<_> = unknown_locations.iter().map(|location| format!("{location:?}")).collect();
        if *unknown_item {
            text += &format!("\nThe shop has no item {item:?}.");
        } else if !locations.is_empty() {
            text += &format!("\n{item:?} is not kept in {}.", locations.join(", "));
        }
    }
    text
}
