use holdup_core::{Cause, HistoryEntry, Item, Location, Movement, Note};
use serde_json::json;

use crate::commands::page_size;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Status, Table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The item
    item: Item,
    /// Only this location [default: all]
    #[arg(long)]
    location: Option<Location>,
    /// The most changes to print
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = page_size())]
    limit: usize,
    /// Only changes older than the one with this number. It needs --location if the item has several
    #[arg(long, value_name = "NUMBER")]
    before: Option<u64>,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let entries = context
        .with_shop(async |shop| shop.history(&args.item, args.location.as_ref(), args.before, args.limit).await)?;
    let mut table = Table::new(&["time", "location", ">number", "cause", ">change", ">on hand", "reference", "note"]);
    let is_one_transfer = |a: &HistoryEntry, b: &HistoryEntry| {
        [a, b].iter().all(|entry| entry.movement.cause == Cause::Transfer)
            && a.movement.reference == b.movement.reference
    };
    for sides in entries.chunk_by(is_one_transfer) {
        // A transfer is one line, with its source first.
        let mut sides = Vec::from_iter(sides);
        sides.sort_by_key(|side| side.movement.delta);
        let both = |cell: fn(&HistoryEntry) -> String| Vec::from_iter(sides.iter().copied().map(cell)).join(" > ");
        let Movement { at, cause, delta, reference, note, .. } = &sides[0].movement;
        let is_whole = sides.len() > 1;
        table.row(&[
            at,
            &both(|side| side.location.to_string()),
            &both(|side| side.movement.number.to_string()),
            &cause.word(),
            &if is_whole { delta.abs().to_string() } else { format!("{delta:+}") },
            &both(|side| side.movement.on_hand.to_string()),
            reference,
            &describe(note, is_whole),
        ]);
    }
    context.output.ok(json!({ "movements": entries }), table)
}

fn describe(Note { reason, reservation_reference, from, to, floor, .. }: &Note, shows_route: bool) -> String {
    let parts = [
        from.as_ref().zip(to.as_ref()).filter(|_| !shows_route).map(|(from, to)| format!("from {from} to {to}")),
        floor.map(|floor| format!("sales go down to {floor}")),
        reservation_reference.as_ref().map(ToString::to_string),
        reason.as_ref().map(ToString::to_string),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("; ")
}
