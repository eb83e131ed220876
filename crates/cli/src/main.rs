//! The `holdup` command.

mod commands;
mod config;
mod context;
mod failure;
mod holds;
mod output;
mod pods;
mod runtime;
mod text;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::context::{Context, GlobalArgs};
use crate::failure::Failure;
use crate::output::Status;

/// See who holds MySQL's connections, and reserve stock without overselling.
#[derive(Parser)]
#[command(name = "holdup", version, after_help = "Exit status: 0 done, 1 failed, 2 bad usage, 3 refused.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: GlobalArgs,
}

fn main() -> ExitCode {
    match run() {
        Ok(Status::Done) => ExitCode::SUCCESS,
        Ok(Status::Refused) => ExitCode::from(3),
        Err(failure) => {
            output::note(format_args!("holdup: {failure}"));
            failure.exit_code()
        }
    }
}

fn run() -> Result<Status, Failure> {
    let cli = Cli::try_parse().map_err(Failure::from_clap)?;
    cli.command.run(&Context::new(cli.global)?)
}
