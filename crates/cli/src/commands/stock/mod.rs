//! `holdup stock …`

mod change;
mod export;
mod guessed_locations;
mod history;
mod import;
mod remarks;
mod report;
mod sheet;
mod show;

use clap::Subcommand;
use holdup_core::{ChangeId, PodError, PodResult, ShopOperations, StockLevel, limits};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Set the stock on hand, held units included
    Set(change::SetArgs),
    /// Add to the stock on hand, or take from it
    Add(change::AddArgs),
    /// Print what is on hand, held and available
    Show(show::Args),
    /// Print the changes to an item's stock, newest first
    History(history::Args),
    /// Set stock from a CSV file or an .xlsx workbook: all of it or none
    Import(import::Args),
    /// Write the stock on hand as a CSV sheet
    Export(export::Args),
}

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Status, Failure> {
        match self {
            Self::Set(args) => change::set(args, context),
            Self::Add(args) => change::add(args, context),
            Self::Show(args) => show::run(args, context),
            Self::History(args) => history::run(args, context),
            Self::Import(args) => import::run(args, context),
            Self::Export(args) => export::run(args, context),
        }
    }
}

const ID_CONFLICT: &str = "conflict: this --id was used for another change";

/// A change's outcome beside its id, which the user may not have chosen.
#[derive(Serialize)]
struct WithId<'a, T> {
    #[serde(flatten)]
    outcome: T,
    id: &'a ChangeId,
}

/// The change may have been made, so the user needs its id to try again without making it twice.
fn failed_change(error: PodError, id: &ChangeId) -> Failure {
    if error.is_retryable() {
        Failure::failed(format!("{error} (to repeat this change safely, pass --id {id})"))
    } else {
        error.into()
    }
}

async fn all_levels(shop: &dyn ShopOperations) -> PodResult<Vec<StockLevel>> {
    let mut levels: Vec<StockLevel> = Vec::new();
    loop {
        let page = shop.stock_page(levels.last().map(|last| (&last.item, &last.location)), limits::PAGE_ROWS).await?;
        if page.is_empty() {
            return Ok(levels);
        }
        levels.extend(page);
    }
}
