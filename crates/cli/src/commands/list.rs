use holdup_core::{Item, Line, ListCursor, PodResult, Reference, ReservationFilter, State};

use super::page_size;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Status, Table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only reservations that have this item
    #[arg(long)]
    item: Option<Item>,
    /// held, claimed, released or expired
    #[arg(long, default_value = "held")]
    state: State,
    /// Go on from where the previous page ended
    #[arg(long, value_name = "CURSOR")]
    after: Option<ListCursor>,
    /// The most reservations to print
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = page_size())]
    limit: usize,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let filter = ReservationFilter { state: args.state, item: args.item };
    let page = context.with_shop(async |shop| {
        // The core's pages are short or empty where few reservations match.
        let mut page = shop.reservations(&filter, args.after.as_ref(), args.limit).await?;
        while let (Some(next), wanted @ 1..) = (&page.next, args.limit - page.reservations.len()) {
            let more = shop.reservations(&filter, Some(next), wanted).await?;
            page.reservations.extend(more.reservations);
            page.next = more.next;
        }
        PodResult::Ok(page)
    })?;
    let mut table = Table::new(&["id", "deadline", "item", "location", ">quantity", "reference"]);
    for found in &page.reservations {
        let lines = if found.state == State::Claimed { &found.claimed } else { &found.lines };
        let reference = found.reference.as_ref().map_or("", Reference::as_str);
        let is_meant = |line: &&Line| filter.item.as_ref().is_none_or(|item| *item == line.item);
        for Line { item, location, quantity } in lines.iter().filter(is_meant) {
            table.row(&[&found.id, &found.expires_at, item, location, quantity, &reference]);
        }
    }
    let more = page.next.as_ref().map_or_else(String::new, |next| format!("\nFor the next page, pass --after {next}"));
    context.output.ok(&page, format_args!("{table}{more}"))
}
