use std::fmt;

use holdup_core::{Item, StockLevel};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Status, Table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Up to 1,000 items [default: all]
    #[arg(value_name = "ITEM")]
    items: Vec<Item>,
}

#[derive(Serialize)]
struct Listing {
    stock: Vec<StockLevel>,
}

impl fmt::Display for Listing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The last two are shown only where they explain something.
        let is_limited = self.stock.iter().any(|level| level.floor != 0 || !level.sells);
        let columns = if is_limited { 7 } else { 5 };
        let mut table =
            Table::new(&["item", "location", ">on hand", ">held", ">available", ">floor", "sells"][..columns]);
        for StockLevel { item, location, on_hand, held, available, floor, sells, .. } in &self.stock {
            let cells: [&dyn fmt::Display; 7] =
                [item, location, on_hand, held, available, floor, &if *sells { "yes" } else { "no" }];
            table.row(&cells[..columns]);
        }
        table.fmt(formatter)
    }
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let stock = context.with_shop(async |shop| match &args.items[..] {
        [] => super::all_levels(shop).await,
        items => shop.stock_of(items).await,
    })?;
    let listing = Listing { stock };
    context.output.ok(&listing, &listing)
}
