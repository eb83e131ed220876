use holdup_core::{EventCursor, StockEvent};

use crate::commands::page_size;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Status, Table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only events after the one with this cursor [default: from the oldest that is kept]
    #[arg(long, value_name = "CURSOR")]
    after: Option<EventCursor>,
    /// The most events to print
    #[arg(long, value_name = "N", default_value_t = 1_000, value_parser = page_size())]
    limit: usize,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let page = context.with_shop(async |shop| shop.stock_events(args.after, args.limit).await)?;
    let mut table = Table::new(&[">cursor", "time", "event", "item", ">available"]);
    for StockEvent { cursor, kind, item, at, available } in &page.events {
        table.row(&[cursor, at, &kind.word(), item, available]);
    }
    context.output.ok(&page, format_args!("{table}\nFor later events, pass --after {}", page.next))
}
