//! `stock set` and `stock add`.

use holdup_core::{Amount, ChangeId, Item, Location, SimilarLocations, StockChange, StockOutcome};

use super::{ID_CONFLICT, WithId, failed_change};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(clap::Args)]
pub(crate) struct SetArgs {
    /// The item
    item: Item,
    /// The new count
    #[arg(value_name = "N", allow_negative_numbers = true)]
    units: i64,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub(crate) struct AddArgs {
    /// The item
    item: Item,
    /// Units to add; negative to take away
    #[arg(allow_negative_numbers = true)]
    delta: i64,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct Options {
    /// Where the stock is [default: "default", unless the item is kept only in other locations]
    #[arg(long)]
    location: Option<Location>,
    /// Accept a new location that differs from another only in case, spacing or punctuation
    #[arg(long)]
    similar_locations: bool,
    /// Refuse unless this many are on hand now
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    expect: Option<i64>,
    /// Your name for the change. Repeating the command with it changes nothing [default: a random one]
    #[arg(long)]
    id: Option<ChangeId>,
}

pub(super) fn set(args: SetArgs, context: &Context) -> Result<Status, Failure> {
    run(args.item, Amount::Set(args.units), args.options, context)
}

pub(super) fn add(args: AddArgs, context: &Context) -> Result<Status, Failure> {
    run(args.item, Amount::Add(args.delta), args.options, context)
}

fn run(item: Item, amount: Amount, options: Options, context: &Context) -> Result<Status, Failure> {
    let Options { location, similar_locations, expect, id } = options;
    let (location, similar) = (location.unwrap_or_default(), SimilarLocations::allowed_if(similar_locations));
    let change = StockChange { id: id.unwrap_or_else(ChangeId::random), item, location, amount, expect };
    let outcome = context.with_shop(async |shop| {
        shop.change_stock_with(&change, similar).await.map_err(|error| failed_change(error, &change.id))
    })?;
    let text = match outcome {
        StockOutcome::Changed { on_hand } => format!("{on_hand} on hand"),
        StockOutcome::Stale { on_hand } => format!("stale: {on_hand} on hand, so nothing was changed"),
        StockOutcome::Conflict => ID_CONFLICT.to_owned(),
    };
    context.output.reply(Status::refused_if(outcome.is_refusal()), WithId { outcome, id: &change.id }, text)
}
