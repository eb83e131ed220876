//! Results go to standard output, as text or as one JSON object. Everything else goes to standard error.

use std::fmt::{self, Display};
use std::io::{self, Write};

use comfy_table::{CellAlignment, ColumnConstraint, Width, presets};
use serde::Serialize;

use crate::failure::Failure;
use crate::text;

/// How a command that reached an answer ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Done,
    Refused,
}

impl Status {
    pub(crate) fn refused_if(refused: bool) -> Self {
        if refused { Self::Refused } else { Self::Done }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

/// Fields beside the word that says how a command ended.
#[derive(Serialize)]
struct WithOutcome<T> {
    outcome: &'static str,
    #[serde(flatten)]
    fields: T,
}

impl Output {
    /// Prints an answer that names its own outcome: as JSON, or else `for_people`.
    pub(crate) fn reply(
        self,
        status: Status,
        json: impl Serialize,
        for_people: impl Display,
    ) -> Result<Status, Failure> {
        if self.json {
            print(text::printable_json(&serde_json::to_string(&json).map_err(Failure::failed)?))?;
        } else {
            print(for_people)?;
        }
        Ok(status)
    }

    /// Prints an answer whose outcome is `ok`.
    pub(crate) fn ok(self, fields: impl Serialize, for_people: impl Display) -> Result<Status, Failure> {
        self.reply(Status::Done, WithOutcome { outcome: "ok", fields }, for_people)
    }

    /// Prints the result of a check, whose outcome is `ok` or `inconsistent`.
    pub(crate) fn verdict(
        self,
        holds: bool,
        fields: impl Serialize,
        for_people: impl Display,
    ) -> Result<Status, Failure> {
        let outcome = if holds { "ok" } else { "inconsistent" };
        self.reply(Status::refused_if(!holds), WithOutcome { outcome, fields }, for_people)
    }
}

pub(crate) fn print(line: impl Display) -> Result<(), Failure> {
    written(writeln!(io::stdout().lock(), "{line}"))
}

/// A reader of standard output that has gone away is no failure: the exit status still tells what was done.
pub(crate) fn written(result: io::Result<()>) -> Result<(), Failure> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic when that is closed.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{line}");
}

/// Aligned columns whose cells are made safe to print.
pub(crate) struct Table {
    headings: Vec<String>,
    /// The cells of each row, separated by tabs. Printable text has none.
    rows: Vec<String>,
}

impl Table {
    /// The library takes some 400 bytes for a cell, so it lays out this many rows at a time.
    const ROWS_AT_ONCE: usize = 1_000;
    const GAP: u16 = 2;

    /// A heading that starts with `>` aligns its column to the right.
    pub(crate) fn new(headings: &[&str]) -> Self {
        let names = Vec::from_iter(headings.iter().map(|heading| heading.trim_start_matches('>')));
        Self { headings: headings.iter().map(ToString::to_string).collect(), rows: vec![names.join("\t")] }
    }

    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        let cells = Vec::from_iter(cells.iter().map(|cell| text::printable(&cell.to_string()).into_owned()));
        self.rows.push(cells.join("\t"));
    }

    fn parts(&self) -> impl Iterator<Item = comfy_table::Table> {
        self.rows.chunks(Self::ROWS_AT_ONCE).map(|rows| {
            let mut part = comfy_table::Table::new();
            part.load_style(presets::NOTHING).add_rows(rows.iter().map(|row| row.split('\t')));
            part
        })
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = vec![0; self.headings.len()];
        for part in self.parts() {
            for (widest, width) in widths.iter_mut().zip(part.column_max_content_widths()) {
                *widest = width.max(*widest);
            }
        }
        for (index, mut part) in self.parts().enumerate() {
            for ((column, heading), width) in part.column_iter_mut().zip(&self.headings).zip(&widths) {
                let width = Width::Fixed(width.saturating_add(Self::GAP));
                column.set_padding((0, Self::GAP)).set_constraint(ColumnConstraint::LowerBoundary(width));
                if heading.starts_with('>') {
                    column.set_cell_alignment(CellAlignment::Right);
                }
            }
            write!(formatter, "{}{}", if index == 0 { "" } else { "\n" }, part.trim_fmt())?;
        }
        Ok(())
    }
}
