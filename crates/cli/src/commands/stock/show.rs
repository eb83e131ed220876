use std::fmt;

use holdup_core::{Item, StockLevel};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Status, Table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The item [default: all]
    item: Option<Item>,
}

#[derive(Serialize)]
struct Listing {
    stock: Vec<StockLevel>,
}

impl fmt::Display for Listing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["item", "location", ">on hand", ">held", ">available"]);
        for level in &self.stock {
            table.row(&[&level.item, &level.location, &level.on_hand, &level.held, &level.available]);
        }
        table.fmt(formatter)
    }
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let stock = context.with_shop(async |shop| match &args.item {
        Some(item) => shop.stock(item).await,
        None => super::all_levels(shop).await,
    })?;
    let listing = Listing { stock };
    context.output.ok(&listing, &listing)
}
