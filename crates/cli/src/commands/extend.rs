use holdup_core::{ExtendOutcome, ReservationId, Ttl};

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The reservation
    id: ReservationId,
    /// How long from now to hold the stock
    #[arg(long, value_name = "DURATION")]
    ttl: Ttl,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let outcome = context.with_shop(async |shop| shop.extend(&args.id, args.ttl).await)?;
    let text = match &outcome {
        ExtendOutcome::Extended { expires_at } => format!("extended until {expires_at}"),
        refusal => refusal.word().replace('_', " "),
    };
    context.output.reply(Status::refused_if(outcome.is_refusal()), outcome, text)
}
