use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use holdup_core::{Basis, ChangeId, Import, ImportOutcome, Location, Progress, StaleCount, StockCount};
use holdup_stock_files::{self as files, Count, ReadOptions, Row};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::remarks::Remarks;
use super::{ID_CONFLICT, WithId, failed_change};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Status, Table};

const STALE_ROWS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The sheet, or - for standard input
    file: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The location of rows that name none
    #[arg(long)]
    location: Option<Location>,
    /// The sheet's decimal mark, which settles numbers such as 1.000
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<DecimalMark>,
    /// What to do with an item that stands twice in one location [default: refuse the sheet]
    #[arg(long, value_name = "RULE")]
    repeats: Option<Repeats>,
    /// Accept a new location that differs from another only in case, spacing or punctuation
    #[arg(long)]
    similar_locations: bool,
    /// Where "On hand (new)" is blank, set existing stock to "On hand (current)", even if sales have changed it since
    #[arg(long)]
    overwrite: bool,
    /// Your name for the import. Repeating the command with it changes nothing [default: a random one]
    #[arg(long)]
    id: Option<ChangeId>,
}

#[derive(ValueEnum, Clone, Copy)]
enum DecimalMark {
    Point,
    Comma,
}

#[derive(ValueEnum, Clone, Copy)]
enum Repeats {
    /// Add the counts up
    Add,
    /// Take the first count, or the first that was edited
    First,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Reply<'a> {
    /// The core's outcome, with lines of the file in place of positions in a list.
    Stale {
        outcome: &'static str,
        stale: Vec<StaleRow<'a>>,
    },
    Other(&'a ImportOutcome),
}

#[derive(Serialize)]
struct StaleRow<'a> {
    line: usize,
    item: &'a holdup_core::Item,
    location: &'a Location,
    expected: i64,
    on_hand: i64,
}

#[derive(Serialize)]
struct WithMode<T> {
    #[serde(flatten)]
    reply: T,
    dry_run: bool,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let rows = read_sheet(&args)?;
    let mut remarks = Remarks::on(&rows, args.overwrite);
    let (lines, counts): (Vec<usize>, _) =
        rows.into_iter().filter_map(|row| Some((row.line, stock_count(row, args.overwrite)?))).unzip();
    let id = args.id.clone().unwrap_or_else(ChangeId::random);
    let import = Import::new(id.clone(), counts)?;

    let bar = progress_bar();
    let progress = |Progress { done, total }| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    };
    let outcome = context.with_shop(async |shop| {
        remarks.compare_with(shop).await?;
        if !args.similar_locations {
            remarks.new_locations.check_spelling().map_err(|error| bad_sheet(&args, &error))?;
        }
        if args.dry_run {
            Ok(shop.preview_import(&import, progress).await?)
        } else {
            shop.import(&import, progress).await.map_err(|error| failed_change(error, &id))
        }
    });
    bar.finish_and_clear();
    let outcome = outcome?;

    let (reply, text) = match &outcome {
        ImportOutcome::Imported { created, changed, unchanged } => {
            let mut text = format!("{created} created, {changed} changed, {unchanged} unchanged");
            for remark in remarks.lines(*unchanged) {
                if context.output.json {
                    output::note(remark);
                } else {
                    text += &format!("\n{remark}");
                }
            }
            if args.dry_run {
                text += "\nThis was a dry run: nothing was written.";
            }
            (Reply::Other(&outcome), text)
        }
        ImportOutcome::Stale { stale } => {
            let stale = stale_rows(stale, &lines);
            let text = describe_stale(&stale);
            (Reply::Stale { outcome: outcome.word(), stale }, text)
        }
        ImportOutcome::Conflict => (Reply::Other(&outcome), ID_CONFLICT.to_owned()),
    };
    let reply = WithMode { reply: WithId { outcome: reply, id: &id }, dry_run: args.dry_run };
    context.output.reply(Status::refused_if(outcome.is_refusal()), reply, text)
}

fn read_sheet(args: &Args) -> Result<Vec<Row>, Failure> {
    let name = args.file.display();
    let bytes = read_bytes(&args.file).map_err(|error| Failure::failed(format!("cannot read {name}: {error}")))?;
    let options = ReadOptions {
        location: args.location.clone(),
        decimal_mark: args.decimal_mark.map(|mark| match mark {
            DecimalMark::Point => files::DecimalMark::Point,
            DecimalMark::Comma => files::DecimalMark::Comma,
        }),
        repeats: args.repeats.map(|rule| match rule {
            Repeats::Add => files::Repeats::Add,
            Repeats::First => files::Repeats::First,
        }),
    };
    files::read(&bytes, &options).map_err(|error| bad_sheet(args, &error))
}

fn bad_sheet(args: &Args, error: &files::Error) -> Failure {
    Failure::failed(format!("{}, {error}", args.file.display()))
}

/// Reads one byte past the limit at most, which is enough for the reader to refuse the file.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(files::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn stock_count(row: Row, overwrite: bool) -> Option<StockCount> {
    let (on_hand, expect, basis) = match row.count {
        Count::OnHand { units, expect } => (units, expect, Basis::OnHand),
        Count::Unedited(units) => (units, None, if overwrite { Basis::OnHand } else { Basis::IfNew }),
        Count::Available(units) => (units, None, Basis::Available),
        Count::NotStocked => return None,
    };
    Some(StockCount { item: row.item, location: row.location, on_hand, expect, basis })
}

/// Drawn only where standard error is a terminal.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left").expect("the template is well formed");
    ProgressBar::no_length().with_style(style)
}

fn stale_rows<'a>(stale: &'a [StaleCount], lines: &[usize]) -> Vec<StaleRow<'a>> {
    let row = |count: &'a StaleCount| StaleRow {
        line: lines[count.index],
        item: &count.item,
        location: &count.location,
        expected: count.expected,
        on_hand: count.on_hand,
    };
    let mut rows: Vec<_> = stale.iter().map(row).collect();
    rows.sort_by_key(|row| row.line);
    rows
}

fn describe_stale(stale: &[StaleRow]) -> String {
    let mut table = Table::new(&[">line", "item", "location", ">expected", ">on hand"]);
    for row in stale.iter().take(STALE_ROWS_SHOWN) {
        table.row(&[&row.line, row.item, row.location, &row.expected, &row.on_hand]);
    }
    let mut text = format!("stale: stock has moved since the sheet was made, so nothing was changed\n{table}");
    if stale.len() > STALE_ROWS_SHOWN {
        text += &format!("\nand {} more, which --json lists", stale.len() - STALE_ROWS_SHOWN);
    }
    text
}
