use clap::builder::RangedU64ValueParser;
use holdup_core::{HistoryEntry, Item, Location, Movement, limits};
use serde_json::json;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Status, Table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The item
    item: Item,
    /// Only this location [default: all]
    #[arg(long)]
    location: Option<Location>,
    /// The most changes to print
    #[arg(long, value_name = "N", default_value_t = 50,
          value_parser = RangedU64ValueParser::<usize>::new().range(1..=limits::PAGE_ROWS as u64))]
    limit: usize,
    /// Only changes older than the one with this number. It needs --location if the item has several
    #[arg(long, value_name = "NUMBER")]
    before: Option<u64>,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let entries = context
        .with_shop(async |shop| shop.history(&args.item, args.location.as_ref(), args.before, args.limit).await)?;
    let mut table = Table::new(&["time", "location", ">number", "cause", ">change", ">on hand", "reference"]);
    for HistoryEntry { location, movement } in &entries {
        let Movement { at, number, cause, delta, on_hand, reference, .. } = movement;
        table.row(&[at, location, number, &cause.word(), &format_args!("{delta:+}"), on_hand, reference]);
    }
    context.output.ok(json!({ "movements": entries }), table)
}
