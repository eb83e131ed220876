use holdup_core::{ClaimOutcome, Item, Quantities, ReservationId};

use super::lines;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The reservation
    id: ReservationId,
    /// Take only this much, and free the rest [default: the whole cart]
    #[arg(value_name = "ITEM=N", value_parser = lines::parse)]
    lines: Vec<(Item, u32)>,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let part = if args.lines.is_empty() { None } else { Some(Quantities::new(args.lines)?) };
    let outcome = context.with_shop(async |shop| match &part {
        Some(part) => shop.claim_part(&args.id, part).await,
        None => shop.claim(&args.id).await,
    })?;
    let text = match &outcome {
        ClaimOutcome::Claimed { lines } => format!("claimed\n{}", lines::table(lines)),
        ClaimOutcome::SoldOut { short } => lines::sold_out(short),
        ClaimOutcome::Conflict => "conflict: that is more than was reserved, or not what was claimed before".to_owned(),
        ClaimOutcome::AlreadyReleased => "already released".to_owned(),
        ClaimOutcome::NotFound => "not found".to_owned(),
    };
    context.output.reply(Status::refused_if(outcome.is_refusal()), outcome, text)
}
