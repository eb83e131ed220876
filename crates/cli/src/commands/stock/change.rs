//! `stock set`, `stock add` and `stock floor`.

use holdup_core::{Amount, ChangeId, FloorChange, Item, Location, StockChange, StockOutcome};

use crate::commands::changes::{ID_CONFLICT, IdArg, ReasonArg, SimilarArg, failed_change, reply};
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
    options: CountOptions,
}

#[derive(clap::Args)]
pub(crate) struct AddArgs {
    /// The item
    item: Item,
    /// Units to add; negative to take away
    #[arg(allow_negative_numbers = true)]
    delta: i64,
    #[command(flatten)]
    options: CountOptions,
}

#[derive(clap::Args)]
pub(crate) struct FloorArgs {
    /// The item
    item: Item,
    /// Above zero it is safety stock, and below zero a cap on pre-orders. 0 takes the floor away
    #[arg(value_name = "N", allow_negative_numbers = true)]
    floor: i64,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct CountOptions {
    /// Refuse unless this many are on hand now
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    expect: Option<i64>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct Options {
    /// Where the stock is [default: "default", unless the item is kept only in other locations]
    #[arg(long)]
    location: Option<Location>,
    #[command(flatten)]
    similar: SimilarArg,
    #[command(flatten)]
    reason: ReasonArg,
    #[command(flatten)]
    id: IdArg,
}

pub(super) fn set(args: SetArgs, context: &Context) -> Result<Status, Failure> {
    run(args.item, Amount::Set(args.units), args.options, context)
}

pub(super) fn add(args: AddArgs, context: &Context) -> Result<Status, Failure> {
    run(args.item, Amount::Add(args.delta), args.options, context)
}

fn run(item: Item, amount: Amount, options: CountOptions, context: &Context) -> Result<Status, Failure> {
    let CountOptions { expect, options: Options { location, similar, reason, id } } = options;
    let change = StockChange { id: id.or_random(), item, location: location.unwrap_or_default(), amount, expect };
    let outcome = context.with_shop(async |shop| {
        shop.change_stock_with(&change, &similar.with(reason)).await.map_err(|error| failed_change(error, &change.id))
    })?;
    print(context, &change.id, outcome, "")
}

pub(super) fn floor(args: FloorArgs, context: &Context) -> Result<Status, Failure> {
    let FloorArgs { item, floor, options: Options { location, similar, reason, id } } = args;
    let change = FloorChange { id: id.or_random(), item, location: location.unwrap_or_default(), floor };
    let outcome = context.with_shop(async |shop| {
        shop.set_floor(&change, &similar.with(reason)).await.map_err(|error| failed_change(error, &change.id))
    })?;
    print(context, &change.id, outcome, &format!(", and sales go down to {floor}"))
}

fn print(context: &Context, id: &ChangeId, outcome: StockOutcome, remark: &str) -> Result<Status, Failure> {
    let text = match outcome {
        StockOutcome::Changed { on_hand } => format!("{on_hand} on hand{remark}"),
        StockOutcome::Stale { on_hand } => format!("stale: {on_hand} on hand, so nothing was changed"),
        StockOutcome::Conflict => ID_CONFLICT.to_owned(),
    };
    reply(context, id, outcome.is_refusal(), outcome, text)
}
