use holdup_core::{Cart, Item, Location, Reference, ReservationId, ReserveOutcome, Ttl};

use super::lines;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Your name for the reservation, such as a cart's id. Repeating a command with it changes nothing
    id: ReservationId,
    /// The cart
    #[arg(required = true, value_name = "ITEM=N", value_parser = lines::parse)]
    lines: Vec<(Item, u32)>,
    /// A location that may ship, best first; repeat it for more [default: all that sell, by priority]
    #[arg(long, value_name = "LOCATION")]
    from: Vec<Location>,
    /// Take each line from a single location
    #[arg(long)]
    no_split: bool,
    /// Take the whole cart from a single location
    #[arg(long)]
    one_location: bool,
    /// What the reservation belongs to, such as a customer. Lists and the history show it
    #[arg(long, value_name = "TEXT")]
    reference: Option<Reference>,
    /// How long to hold the stock
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    ttl: Ttl,
    /// Swap the reservation's cart for this one, or keep the old one if this is sold out
    #[arg(long)]
    replace: bool,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let mut cart = Cart::new(args.lines)?.with_reference(args.reference);
    if !args.from.is_empty() {
        cart = cart.ship_from(args.from)?;
    }
    if args.no_split {
        cart = cart.no_split();
    }
    if args.one_location {
        cart = cart.one_location();
    }
    let outcome = context.with_shop(async |shop| {
        if args.replace {
            shop.replace(&args.id, &cart, args.ttl).await
        } else {
            shop.reserve(&args.id, &cart, args.ttl).await
        }
    })?;
    let text = match &outcome {
        ReserveOutcome::Reserved { lines, expires_at } => {
            format!("reserved until {expires_at}\n{}", lines::table(lines))
        }
        ReserveOutcome::SoldOut { short } => lines::sold_out(short),
        ReserveOutcome::Conflict => "conflict: this id holds another cart, which --replace would swap".to_owned(),
        ReserveOutcome::AlreadyClaimed => "already claimed".to_owned(),
    };
    context.output.reply(Status::refused_if(outcome.is_refusal()), outcome, text)
}
