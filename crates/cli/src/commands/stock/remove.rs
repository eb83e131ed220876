use holdup_core::{ChangeOptions, Item, Location, Removal, RemoveOutcome};

use crate::commands::changes::{ID_CONFLICT, IdArg, ReasonArg, failed_change, reply};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The item
    item: Item,
    /// Only from this location [default: all]
    #[arg(long)]
    location: Option<Location>,
    #[command(flatten)]
    reason: ReasonArg,
    #[command(flatten)]
    id: IdArg,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let removal = Removal { id: args.id.or_random(), item: args.item, location: args.location };
    let options = ChangeOptions { reason: args.reason.reason, ..ChangeOptions::default() };
    let outcome = context.with_shop(async |shop| {
        shop.remove_stock(&removal, &options).await.map_err(|error| failed_change(error, &removal.id))
    })?;
    let text = match outcome {
        RemoveOutcome::Removed { locations: 0 } => "nothing to remove: the shop has no such stock".to_owned(),
        RemoveOutcome::Removed { locations: 1 } => "removed".to_owned(),
        RemoveOutcome::Removed { locations } => format!("removed from {locations} locations"),
        RemoveOutcome::Held { held } => {
            format!("held: buyers hold {held}, so nothing was removed; `list --item` shows who")
        }
        RemoveOutcome::Owed { owed } => {
            format!("owed: {owed} were sold ahead of delivery, so nothing was removed; a count of 0 writes them off")
        }
        RemoveOutcome::Conflict => ID_CONFLICT.to_owned(),
    };
    reply(context, &removal.id, outcome.is_refusal(), outcome, text)
}
