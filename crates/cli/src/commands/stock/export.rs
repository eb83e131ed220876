use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use holdup_core::StockLevel;
use holdup_stock_files::{Columns, Writer};
use serde_json::json;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Status};
use crate::text::printable;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write [default: standard output]
    file: Option<PathBuf>,
    /// Write "On hand (current)" and a blank "On hand (new)", as Shopify does, in place of "Quantity" and its copy
    #[arg(long)]
    for_editing: bool,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let file = args.file.filter(|file| file != Path::new("-"));
    if context.output.json && file.is_none() {
        return Err(Failure::usage("with --json, `stock export` needs a FILE to write to"));
    }
    let columns = if args.for_editing { Columns::CurrentAndNew } else { Columns::Quantity };
    // Read in full first, so that a failing database leaves no sheet that looks whole and is not.
    let levels = context.with_shop(async |shop| super::all_levels(shop).await)?;

    let Some(path) = file else {
        output::written(write(io::stdout().lock(), &levels, columns))?;
        return Ok(Status::Done);
    };
    let shown = path.display().to_string();
    save(&path, &levels, columns).map_err(|error| Failure::failed(format!("cannot write {shown}: {error}")))?;
    context.output.ok(json!({ "rows": levels.len() }), format!("wrote {} rows to {}", levels.len(), printable(&shown)))
}

fn save(path: &Path, levels: &[StockLevel], columns: Columns) -> io::Result<()> {
    let mut file = File::create(path)?;
    // Without this mark Excel takes the file for its legacy encoding, and garbles names.
    file.write_all("\u{feff}".as_bytes())?;
    write(file, levels, columns)
}

fn write(destination: impl Write, levels: &[StockLevel], columns: Columns) -> io::Result<()> {
    let has_floors = levels.iter().any(|level| level.floor != 0);
    let mut writer =
        if has_floors { Writer::with_floors(destination, columns) } else { Writer::new(destination, columns) }?;
    levels.iter().try_for_each(|level| writer.write(level))?;
    writer.finish()
}
