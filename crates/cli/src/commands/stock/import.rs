use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use holdup_core::{Basis, ChangeId, Import, ImportOptions, Location, Progress, SimilarLocations, StockCount};
use holdup_stock_files::{self as files, Count, ReadOptions, Row};
use indicatif::{ProgressBar, ProgressStyle};

use super::failed_change;
use super::remarks::Remarks;
use super::report::Report;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The sheet, or - for standard input
    file: PathBuf,
    /// List what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Apply the other rows when stock has moved under some, and list those
    #[arg(long)]
    skip_stale: bool,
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

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let rows = read_sheet(&args)?;
    let mut remarks = Remarks::on(&rows, args.overwrite);
    let (lines, counts): (Vec<usize>, _) =
        rows.into_iter().filter_map(|row| Some((row.line, stock_count(row, args.overwrite)?))).unzip();
    let id = args.id.clone().unwrap_or_else(ChangeId::random);
    let import = Import::new(id.clone(), counts)?.with_lines(lines.clone());
    let options = ImportOptions {
        dry_run: args.dry_run,
        skip_stale: args.skip_stale,
        similar_locations: SimilarLocations::allowed_if(args.similar_locations),
    };

    let bar = progress_bar();
    let progress = |Progress { done, total }| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    };
    let report = context.with_shop(async |shop| {
        remarks.find_still_stocked(shop).await?;
        shop.import_with(&import, options, progress).await.map_err(|error| match error {
            holdup_rollout::Error::Core(holdup_core::Error::Invalid(invalid)) => bad_sheet(&args, &invalid),
            error if options.dry_run => error.into(),
            error => failed_change(error, &id),
        })
    });
    bar.finish_and_clear();
    Report { report: &report?, id: &id, options, lines: &lines, remarks: &remarks }.print(context.output)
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

fn bad_sheet(args: &Args, error: &impl Display) -> Failure {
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
