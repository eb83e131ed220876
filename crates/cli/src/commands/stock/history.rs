use std::cmp::Reverse;

use clap::builder::RangedU64ValueParser;
use holdup_core::{Item, Location, Movement, limits};
use holdup_rollout::Shop;
use serde::Serialize;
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
    /// Only changes older than the one with this number
    #[arg(long, value_name = "NUMBER", requires = "location")]
    before: Option<u64>,
}

#[derive(Serialize)]
struct Entry {
    location: Location,
    #[serde(flatten)]
    movement: Movement,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let entries = context.with_shop(async |shop| newest(shop, &args).await)?;
    let mut table = Table::new(&["time", "location", ">number", "cause", ">change", ">on hand", "reference"]);
    for Entry { location, movement } in &entries {
        let Movement { at, number, cause, delta, on_hand, reference, .. } = movement;
        table.row(&[at, location, number, &cause.word(), &format_args!("{delta:+}"), on_hand, reference]);
    }
    context.output.ok(json!({ "movements": entries }), table)
}

async fn newest(shop: &Shop, args: &Args) -> holdup_rollout::Result<Vec<Entry>> {
    let locations = match &args.location {
        Some(location) => vec![location.clone()],
        None => shop.stock(&args.item).await?.into_iter().map(|level| level.location).collect(),
    };
    let mut entries = Vec::new();
    for location in &locations {
        let movements = shop.movements(&args.item, location, args.before, args.limit).await?;
        entries.extend(movements.into_iter().map(|movement| Entry { location: location.clone(), movement }));
    }
    // Within a location the numbers give the true order, which the clock may not.
    if locations.len() > 1 {
        entries.sort_by_key(|entry| Reverse(entry.movement.at));
    }
    entries.truncate(args.limit);
    Ok(entries)
}
