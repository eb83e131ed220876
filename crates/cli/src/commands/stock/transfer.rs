use clap::value_parser;
use holdup_core::{Item, Location, Transfer, TransferOutcome, limits};

use crate::commands::changes::{ID_CONFLICT, IdArg, ReasonArg, SimilarArg, failed_change, reply};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;
use crate::text::printable;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The item
    item: Item,
    /// Units to move
    #[arg(value_name = "N", allow_negative_numbers = true, value_parser = value_parser!(u32).range(1..=i64::from(limits::QUANTITY)))]
    quantity: u32,
    /// Where they are
    #[arg(long, value_name = "LOCATION")]
    from: Location,
    /// Where they go
    #[arg(long, value_name = "LOCATION")]
    to: Location,
    #[command(flatten)]
    similar: SimilarArg,
    #[command(flatten)]
    reason: ReasonArg,
    #[command(flatten)]
    id: IdArg,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let Args { item, quantity, from, to, similar, reason, id } = args;
    let transfer = Transfer { id: id.or_random(), item, quantity, from, to };
    let outcome = context.with_shop(async |shop| {
        shop.transfer(&transfer, &similar.with(reason)).await.map_err(|error| failed_change(error, &transfer.id))
    })?;
    let Transfer { id, from, to, .. } = &transfer;
    let text = match outcome {
        TransferOutcome::Transferred { from_on_hand, to_on_hand } => {
            format!("{from_on_hand} on hand in {from}, and {to_on_hand} in {to}")
        }
        TransferOutcome::Insufficient { free } => {
            format!("insufficient: {free} on hand and not held in {from}, so nothing was moved")
        }
        TransferOutcome::Conflict => ID_CONFLICT.to_owned(),
    };
    reply(context, id, outcome.is_refusal(), outcome, printable(&text))
}
