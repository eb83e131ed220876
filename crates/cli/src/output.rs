//! Results go to standard output, as text or as one JSON object. Everything else goes to standard error.

use std::fmt::{self, Display};
use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};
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
pub(crate) struct Table(comfy_table::Table);

impl Table {
    /// A heading that starts with `>` aligns its column to the right.
    pub(crate) fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        self.0.add_row(cells.iter().map(|cell| text::printable(&cell.to_string()).into_owned()));
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.trim_fmt())
    }
}
