use holdup_core::ReservationId;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The reservation
    id: ReservationId,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let outcome = context.with_shop(async |shop| shop.release(&args.id).await)?;
    context.output.reply(Status::refused_if(outcome.is_refusal()), &outcome, outcome.word().replace('_', " "))
}
