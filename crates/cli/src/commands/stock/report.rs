//! Prints what an import did, with lines of the file in place of positions in a list.

use std::fmt::Display;

use holdup_core::{ChangeId, CountChange, ImportOptions, ImportOutcome, ImportReport, Item, Location, StaleCount};
use serde::Serialize;

use super::remarks::Remarks;
use crate::commands::changes::{ID_CONFLICT, WithId};
use crate::failure::Failure;
use crate::output::{self, Output, Status, Table};

const STALE_ROWS_SHOWN: usize = 20;

pub(super) struct Report<'a> {
    pub(super) report: &'a ImportReport,
    pub(super) id: &'a ChangeId,
    pub(super) options: ImportOptions,
    /// The line of each count.
    pub(super) lines: &'a [usize],
    pub(super) remarks: &'a Remarks,
}

#[derive(Serialize)]
struct Reply<'a> {
    outcome: &'static str,
    #[serde(flatten)]
    tally: Option<Tally>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<Vec<StaleRow<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<Vec<StaleRow<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<ChangeRow<'a>>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    blank: Vec<BlankRow<'a>>,
    dry_run: bool,
}

#[derive(Serialize)]
struct BlankRow<'a> {
    line: usize,
    item: &'a Item,
    location: &'a Location,
}

#[derive(Serialize)]
struct Tally {
    created: u64,
    changed: u64,
    unchanged: u64,
}

#[derive(Serialize)]
struct StaleRow<'a> {
    line: usize,
    item: &'a Item,
    location: &'a Location,
    expected: i64,
    on_hand: i64,
}

#[derive(Serialize)]
struct ChangeRow<'a> {
    line: usize,
    item: &'a Item,
    location: &'a Location,
    from: Option<i64>,
    to: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    floor: Option<i64>,
}

impl<'a> Report<'a> {
    pub(super) fn print(&self, output: Output) -> Result<Status, Failure> {
        let ImportReport { outcome, skipped, changes, new_locations, .. } = self.report;
        let ImportOptions { dry_run, skip_stale, .. } = self.options;
        let mut reply = Reply {
            outcome: outcome.word(),
            tally: None,
            stale: None,
            skipped: None,
            changes: None,
            blank: Vec::new(),
            dry_run,
        };
        let mut remarks = Vec::new();
        match *outcome {
            ImportOutcome::Imported { created, changed, unchanged } => {
                reply.tally = Some(Tally { created, changed, unchanged });
                reply.skipped = skip_stale.then(|| self.stale_rows(skipped));
                reply.changes = dry_run.then(|| self.change_rows(changes));
                let blank = self.remarks.blank.iter();
                reply.blank =
                    blank.map(|row| BlankRow { line: row.line, item: &row.item, location: &row.location }).collect();
                remarks = self.remarks.lines(unchanged, new_locations);
            }
            ImportOutcome::Stale { ref stale } => reply.stale = Some(self.stale_rows(stale)),
            ImportOutcome::Conflict => {}
        }
        let text = if output.json {
            remarks.into_iter().for_each(output::note);
            String::new()
        } else {
            reply.describe(remarks)
        };
        output.reply(Status::refused_if(outcome.is_refusal()), WithId { outcome: reply, id: self.id }, text)
    }

    fn stale_rows(&self, stale: &'a [StaleCount]) -> Vec<StaleRow<'a>> {
        let row = |&StaleCount { index, ref item, ref location, expected, on_hand }: &'a StaleCount| StaleRow {
            line: self.lines[index],
            item,
            location,
            expected,
            on_hand,
        };
        let mut rows: Vec<_> = stale.iter().map(row).collect();
        rows.sort_by_key(|row| row.line);
        rows
    }

    fn change_rows(&self, changes: &'a [CountChange]) -> Vec<ChangeRow<'a>> {
        let row = |&CountChange { index, ref item, ref location, from, to, floor }: &'a CountChange| ChangeRow {
            line: self.lines[index],
            item,
            location,
            from,
            to,
            floor,
        };
        let mut rows: Vec<_> = changes.iter().map(row).collect();
        rows.sort_by_key(|row| row.line);
        rows
    }
}

impl Reply<'_> {
    fn describe(&self, remarks: Vec<String>) -> String {
        let Some(Tally { created, changed, unchanged }) = self.tally else {
            return self.stale.as_deref().map_or_else(|| ID_CONFLICT.to_owned(), describe_refusal);
        };
        let mut lines = Vec::from_iter(self.changes.as_deref().filter(|rows| !rows.is_empty()).map(change_table));
        lines.push(format!("{created} created, {changed} changed, {unchanged} unchanged"));
        if let Some(skipped) = self.skipped.as_deref().filter(|rows| !rows.is_empty()) {
            lines.push(format!("{} skipped, as their stock has moved since the sheet was made:", skipped.len()));
            lines.push(stale_table(skipped) + explain_equal_counts(skipped));
        }
        lines.extend(remarks);
        lines.extend(self.dry_run.then(|| "This was a dry run: nothing was written.".to_owned()));
        lines.join("\n")
    }
}

fn describe_refusal(stale: &[StaleRow]) -> String {
    let table = stale_table(&stale[..stale.len().min(STALE_ROWS_SHOWN)]);
    let mut text = format!("stale: stock has moved since the sheet was made, so nothing was changed\n{table}");
    if stale.len() > STALE_ROWS_SHOWN {
        text += &format!("\nand {} more, which --json lists", stale.len() - STALE_ROWS_SHOWN);
    }
    text + explain_equal_counts(stale) + "\nPass --skip-stale to apply the other rows, and then count only these again."
}

fn explain_equal_counts(stale: &[StaleRow]) -> &'static str {
    if stale.iter().all(|row| row.expected != row.on_hand) {
        return "";
    }
    "\nWhere both counts are equal, the stock has moved and come back, as when this edit was imported before and then sold. \
     For a further delivery, use a new `stock export`, or pass --reapply with another platform's sheet."
}

fn stale_table(rows: &[StaleRow]) -> String {
    let mut table = Table::new(&[">line", "item", "location", ">expected", ">on hand"]);
    for row in rows {
        table.row(&[&row.line, row.item, row.location, &row.expected, &row.on_hand]);
    }
    table.to_string()
}

fn change_table(rows: &[ChangeRow]) -> String {
    let columns = if rows.iter().any(|row| row.floor.is_some()) { 6 } else { 5 };
    let mut table = Table::new(&[">line", "item", "location", ">from", ">to", ">new floor"][..columns]);
    for row in rows {
        let from = row.from.map_or_else(|| "new".to_owned(), |units| units.to_string());
        let floor = row.floor.map_or_else(String::new, |floor| floor.to_string());
        let cells: [&dyn Display; 6] = [&row.line, row.item, row.location, &from, &row.to, &floor];
        table.row(&cells[..columns]);
    }
    table.to_string()
}
