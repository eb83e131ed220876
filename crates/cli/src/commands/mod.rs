//! One file per command.

mod audit;
mod bench;
mod changes;
mod check;
mod claim;
mod demo;
mod doctor;
mod extend;
mod kill;
mod lines;
mod list;
mod location;
mod migrate;
mod proxy;
mod release;
mod report;
mod reserve;
mod rollout;
mod serve;
mod setup;
mod show;
mod stock;
mod sweep;
mod top;

use std::time::Duration;

use clap::Subcommand;
use clap::builder::RangedU64ValueParser;
use holdup_core::limits;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the proxy, and measure who holds MySQL's connections
    Proxy(proxy::Args),
    /// Watch who holds a proxy's connections, live
    Top(top::Args),
    /// Print hold time by tag and what to fix, compare it with a saved report, or hold it to limits
    Report(report::Args),
    /// End a tag's open holds with your own MySQL account, after showing them
    Kill(kill::Args),
    /// Read a server's settings and load, and say what will cap it
    Doctor(doctor::Args),
    /// Create or update the reservation tables
    Migrate(migrate::Args),
    /// Set, move, limit, list, import and export stock
    #[command(subcommand)]
    Stock(stock::Command),
    /// List locations, and set which ship first and which do not sell
    #[command(subcommand)]
    Location(location::Command),
    /// Hold a cart's stock during payment: all of it or none
    Reserve(reserve::Args),
    /// Deduct a paid reservation from the stock
    Claim(claim::Args),
    /// Give a reservation's stock back
    Release(release::Args),
    /// Give a live reservation more time
    Extend(extend::Args),
    /// Print a reservation
    Show(show::Args),
    /// List reservations: by default the live holds, earliest deadline first
    List(list::Args),
    /// Mark expired reservations, top up busy pools, write stock events and prune old records, in every shop
    Sweep(sweep::Args),
    /// Check that each shop's tables agree with its ledger, or only those of --shop
    Audit(audit::Args),
    /// Offer reservations and stock over HTTP and JSON
    Serve(serve::Args),
    /// Move a pod from Redis to MySQL, in stages
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Hold a flash sale in scratch tables, and prove that exactly the stock is sold
    Check(check::Args),
    /// Run a small shop through the proxy, and show who holds its connections
    Demo(demo::Args),
    /// Compare ways of reserving stock, in scratch tables
    Bench(bench::Args),
    #[command(flatten)]
    Setup(setup::Command),
    /// Run the buyers of one process of `bench --processes`
    #[command(name = bench::WORKER, hide = true)]
    BenchWorker,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<Status, Failure> {
        match self {
            Self::Proxy(args) => proxy::run(args, context),
            Self::Top(args) => top::run(args, context),
            Self::Report(args) => report::run(args, context),
            Self::Kill(args) => kill::run(args, context),
            Self::Doctor(args) => doctor::run(args, context),
            Self::Migrate(args) => migrate::run(args, context),
            Self::Stock(command) => command.run(context),
            Self::Location(command) => command.run(context),
            Self::Reserve(args) => reserve::run(args, context),
            Self::Claim(args) => claim::run(args, context),
            Self::Release(args) => release::run(args, context),
            Self::Extend(args) => extend::run(args, context),
            Self::Show(args) => show::run(args, context),
            Self::List(args) => list::run(args, context),
            Self::Sweep(args) => sweep::run(args, context),
            Self::Audit(args) => audit::run(args, context),
            Self::Serve(args) => serve::run(args, context),
            Self::Rollout(command) => command.run(context),
            Self::Check(args) => check::run(args, context),
            Self::Demo(args) => demo::run(args, context),
            Self::Bench(args) => bench::run(args, context),
            Self::Setup(command) => command.run(context),
            Self::BenchWorker => bench::run_worker(),
        }
    }
}

/// Reads the value of a `--seconds` option.
fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("it must be a number above zero")
}

/// Reads the value of a `--limit` option.
fn page_size() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=limits::PAGE_ROWS as u64)
}
