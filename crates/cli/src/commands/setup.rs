//! The files that go with an installed binary: shell completions, man pages, a config file and systemd units.

use std::fs;
use std::path::PathBuf;

use clap::{CommandFactory, Subcommand, ValueEnum};
use clap_complete::Shell;
use serde_json::json;

use crate::Cli;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the man page, or write one for each command
    Man {
        /// Where to write the pages, such as /usr/local/share/man/man1
        directory: Option<PathBuf>,
    },
    /// Print a config file or a systemd unit to start from
    Example {
        /// Which file
        file: Example,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Example {
    /// Every setting, commented
    Config,
    /// A unit that runs the proxy
    Systemd,
    /// A unit that runs `holdup serve`
    SystemdServe,
}

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Status, Failure> {
        let mut text = Vec::new();
        match self {
            Self::Completions { shell } => clap_complete::generate(shell, &mut visible_commands(), "holdup", &mut text),
            Self::Man { directory: Some(directory) } => return write_man_pages(directory, context),
            Self::Man { directory: None } => {
                clap_mangen::Man::new(manual()).render(&mut text).map_err(Failure::failed)?;
            }
            Self::Example { file: Example::Config } => text.extend(include_bytes!("../../assets/holdup.toml")),
            Self::Example { file: Example::Systemd } => text.extend(include_bytes!("../../assets/holdup.service")),
            Self::Example { file: Example::SystemdServe } => {
                text.extend(include_bytes!("../../assets/holdup-serve.service"))
            }
        }
        let text = String::from_utf8_lossy(&text);
        context.output.ok(json!({ "text": text }), text.trim_end())
    }
}

fn write_man_pages(directory: PathBuf, context: &Context) -> Result<Status, Failure> {
    let shown = directory.display();
    fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(manual(), &directory))
        .map_err(|error| Failure::failed(format!("cannot write to {shown}: {error}")))?;
    context.output.ok(json!({ "directory": shown.to_string() }), format_args!("Wrote the man pages to {shown}"))
}

/// `help` has no page for the others to refer to.
fn manual() -> clap::Command {
    Cli::command().disable_help_subcommand(true)
}

/// The completion scripts would offer hidden commands too.
fn visible_commands() -> clap::Command {
    let all = Cli::command();
    clap::Command::new("holdup")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()))
}
