use holdup_core::{ReservationId, State};
use serde_json::json;

use super::lines;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;
use crate::text::printable;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The reservation
    id: ReservationId,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let Some(reservation) = context.with_shop(async |shop| shop.reservation(&args.id).await)? else {
        return context.output.reply(Status::Refused, json!({ "outcome": "not_found" }), "not found");
    };
    let cart = lines::table(&reservation.lines);
    let text = match reservation.state {
        State::Held => format!("held until {}\n{cart}", reservation.expires_at),
        State::Expired => format!("expired at {}\n{cart}", reservation.expires_at),
        State::Claimed if reservation.claimed != reservation.lines => {
            format!("claimed\n{}\n\nof the reserved\n{cart}", lines::table(&reservation.claimed))
        }
        state => format!("{}\n{cart}", state.word()),
    };
    let reference = reservation.reference.as_ref().map(|text| format!("\nreference: {}", printable(text.as_str())));
    context.output.ok(reservation, text + &reference.unwrap_or_default())
}
