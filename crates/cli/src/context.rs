//! What every command is given: the global options, merged with the environment and the config file.

use std::path::PathBuf;

use clap::Args;

use crate::config::Config;
use crate::failure::Failure;
use crate::output::Output;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalArgs {
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
    /// A TOML file of settings, which options and the environment override
    #[arg(long, global = true, env = "HOLDUP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(crate) struct Context {
    pub(crate) output: Output,
    pub(crate) config: Config,
}

impl Context {
    pub(crate) fn new(args: GlobalArgs) -> Result<Self, Failure> {
        let config = args.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        Ok(Self { output: Output { json: args.json }, config })
    }
}
