//! `holdup stock …`

mod change;
mod events;
mod export;
mod guessed_locations;
mod history;
mod import;
mod remarks;
mod remove;
mod report;
mod sheet;
mod show;
mod transfer;

use clap::Subcommand;
use holdup_core::{PodResult, ShopOperations, StockLevel, limits};

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Set the stock on hand, held units included
    Set(change::SetArgs),
    /// Add to the stock on hand, or take from it
    Add(change::AddArgs),
    /// Move units that are not held to another location
    Transfer(transfer::Args),
    /// Set the stock that sales go down to: safety stock, or below zero a cap on pre-orders
    Floor(change::FloorArgs),
    /// Take an item off sale and out of listings. Its history stays
    Remove(remove::Args),
    /// Print what is on hand, held and available
    Show(show::Args),
    /// Print the changes to an item's stock, newest first
    History(history::Args),
    /// Print the items that have sold out or come back, oldest first
    Events(events::Args),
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
            Self::Transfer(args) => transfer::run(args, context),
            Self::Floor(args) => change::floor(args, context),
            Self::Remove(args) => remove::run(args, context),
            Self::Events(args) => events::run(args, context),
            Self::Show(args) => show::run(args, context),
            Self::History(args) => history::run(args, context),
            Self::Import(args) => import::run(args, context),
            Self::Export(args) => export::run(args, context),
        }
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
