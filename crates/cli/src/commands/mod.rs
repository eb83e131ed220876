//! One file per command.

use clap::Subcommand;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) fn run(self, _context: &Context) -> Result<Status, Failure> {
        match self {}
    }
}

/// Runs a command that waits on the database and does little else, for which one thread is enough.
fn block_on(command: impl Future<Output = Result<Status, Failure>>) -> Result<Status, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::failed)?;
    let result = runtime.block_on(command);
    // A name lookup that has timed out may still occupy a thread.
    runtime.shutdown_background();
    result
}
