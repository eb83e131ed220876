use holdup_core::{Basis, EditCheck, Import, ImportOptions, ImportedFloor, PodError, Progress, StockCount};
use holdup_stock_files::{Count, Row};
use indicatif::{ProgressBar, ProgressStyle};

use super::guessed_locations::GuessedLocations;
use super::remarks::Remarks;
use super::report::Report;
use super::sheet::Sheet;
use crate::commands::changes::{IdArg, ReasonArg, SimilarArg, failed_change};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    sheet: Sheet,
    /// List what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Apply the other rows when stock has moved under some, and list those
    #[arg(long)]
    skip_stale: bool,
    #[command(flatten)]
    similar: SimilarArg,
    /// Also apply the rows of an export that were not edited, even if sales have changed their stock since
    #[arg(long)]
    overwrite: bool,
    /// Apply an edit in another platform's sheet although the last import made the same one, as for a further delivery
    #[arg(long)]
    reapply: bool,
    #[command(flatten)]
    reason: ReasonArg,
    #[command(flatten)]
    id: IdArg,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let rows = args.sheet.read()?;
    let mut remarks = Remarks::on(&rows, args.overwrite);
    let floor = |(index, row): (usize, &Row)| match row.floor? {
        ImportedFloor::IfNew(floor) if args.overwrite => Some((index, ImportedFloor::Set(floor))),
        floor => Some((index, floor)),
    };
    let floors: Vec<_> = rows.iter().filter(|row| row.count.units().is_some()).enumerate().filter_map(floor).collect();
    let guessed = GuessedLocations::of(&rows);
    let count = |row: Row| Some((row.line, edit_check(&row, args.reapply), stock_count(row, args.overwrite)?));
    let (lines, checks, counts): (Vec<usize>, _, _) = rows.into_iter().filter_map(count).collect();
    let id = args.id.or_random();
    let import = Import::new(id.clone(), counts)?
        .with_floors(floors)?
        .with_lines(lines.clone())
        .with_edit_checks(checks)
        .with_reason(args.reason.reason);
    let options =
        ImportOptions { dry_run: args.dry_run, skip_stale: args.skip_stale, similar_locations: args.similar.get() };

    let bar = progress_bar();
    let mut progress = |Progress { done, total }| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    };
    let report = context.with_shop(async |shop| {
        guessed.refuse_new(shop, &args.sheet).await?;
        remarks.find_still_stocked(shop).await?;
        shop.import_with(&import, options, &mut progress).await.map_err(|error| match error {
            PodError::Core(holdup_core::Error::Invalid(invalid)) => args.sheet.refused(invalid),
            error if options.dry_run => error.into(),
            error => failed_change(error, &id),
        })
    });
    bar.finish_and_clear();
    Report { report: &report?, id: &id, options, lines: &lines, remarks: &remarks }.print(context.output)
}

fn stock_count(row: Row, overwrite: bool) -> Option<StockCount> {
    let (on_hand, expect, basis) = match row.count {
        Count::OnHand { units, expect } => (units, expect, Basis::OnHand),
        Count::Unedited(units) => (units, None, if overwrite { Basis::OnHand } else { Basis::IfNew }),
        Count::Available(units) => (units, None, Basis::Available),
        Count::OffSale => (0, None, Basis::OnHand),
        Count::NotStocked | Count::Blank => return None,
    };
    Some(StockCount { item: row.item, location: row.location, on_hand, expect, basis })
}

fn edit_check(row: &Row, reapply: bool) -> Option<EditCheck> {
    let was_exported = matches!(row.count, Count::Unedited(_) | Count::OnHand { expect: Some(_), .. });
    let check = row.exported_movement.map(EditCheck::Movement).or((!reapply).then_some(EditCheck::NoRepeat));
    check.filter(|_| was_exported)
}

/// Drawn only where standard error is a terminal.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left").expect("the template is well formed");
    ProgressBar::no_length().with_style(style)
}
