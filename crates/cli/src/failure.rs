//! Why a command could not do its job. A refusal, such as "sold out", is an answer and not a failure.

use std::fmt::{self, Display};
use std::process::ExitCode;

use clap::error::ErrorKind;
use holdup_core::PodError;

use crate::text;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The command line or the configuration is wrong, and nothing was tried.
    Usage(String),
    Failed(String),
}

impl Failure {
    pub(crate) fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    /// Folds clap's paragraphs into one line. Help and the version are printed whole, and exit.
    pub(crate) fn from_clap(error: clap::Error) -> Self {
        use ErrorKind::{DisplayHelp, DisplayHelpOnMissingArgumentOrSubcommand, DisplayVersion};
        if matches!(error.kind(), DisplayHelp | DisplayVersion | DisplayHelpOnMissingArgumentOrSubcommand) {
            error.exit();
        }
        let rendered = error.render().to_string();
        let paragraphs: Vec<String> = rendered
            .trim_start_matches("error: ")
            .split("\n\n")
            .take_while(|paragraph| !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more information"))
            .map(|paragraph| paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" "))
            .collect();
        Self::Usage(paragraphs.join("; "))
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        match self {
            Self::Failed(_) => ExitCode::from(1),
            Self::Usage(_) => ExitCode::from(2),
        }
    }
}

impl From<holdup_core::Invalid> for Failure {
    fn from(invalid: holdup_core::Invalid) -> Self {
        Self::usage(invalid)
    }
}

impl From<holdup_core::Error> for Failure {
    fn from(error: holdup_core::Error) -> Self {
        match error {
            holdup_core::Error::Invalid(invalid) => invalid.into(),
            error => Self::failed(error),
        }
    }
}

impl From<PodError> for Failure {
    fn from(error: PodError) -> Self {
        match error {
            PodError::Core(error) => error.into(),
            PodError::UnmappedShop(_) => Self::usage(error),
            error => Self::failed(error),
        }
    }
}

impl From<holdup_rollout::Error> for Failure {
    fn from(error: holdup_rollout::Error) -> Self {
        use holdup_rollout::Error::{Config, Core};
        match error {
            Core(error) => error.into(),
            Config(_) => Self::usage(error),
            error => Self::failed(error),
        }
    }
}

impl From<holdup_workload::Error> for Failure {
    fn from(error: holdup_workload::Error) -> Self {
        match error {
            holdup_workload::Error::Core(error) => error.into(),
            error => Self::failed(error),
        }
    }
}

impl From<holdup_throwaway_servers::Error> for Failure {
    fn from(error: holdup_throwaway_servers::Error) -> Self {
        Self::failed(error)
    }
}

/// Always one line, safe for a terminal and free of URL passwords, whatever the message quotes.
impl Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Usage(message) | Self::Failed(message)) = self;
        formatter.write_str(&text::printable(&text::without_password(message)))
    }
}
