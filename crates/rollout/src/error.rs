use holdup_core::PodError;

use crate::Stage;

/// The result of a call to a pod.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call gave no outcome.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The trouble is with MySQL, or with the input.
    #[error(transparent)]
    Core(#[from] holdup_core::Error),
    /// The counters cannot be reached, or refused a command. The call may have taken effect.
    #[error("Redis is unavailable: {0}")]
    Counters(String),
    /// The counters have lost their data, and are not filled again yet.
    #[error("Redis has lost its data; `holdup sweep` fills it again")]
    CountersLost,
    /// Another process has changed the stage.
    #[error("the pod's stage changed meanwhile; try again")]
    StageChanged,
    /// The pod is in a rollout, and this process has no counters for it.
    #[error(
        "the stage `{0}` needs the pod's Redis: pass --redis, set HOLDUP_REDIS, or give the pod `redis` in the config"
    )]
    NeedsRedis(Stage),
    /// The pod is in a rollout, and this process's Redis is not the one that the rollout has filled.
    #[error(
        "{given} is not this pod's Redis{}; correct --redis, HOLDUP_REDIS or the config, or move the pod to it with \
         `holdup rollout use-redis`",
        known.first().map_or_else(String::new, |address| format!(", which was last seen at {address}"))
    )]
    WrongRedis {
        /// This process's address for it.
        given: String,
        /// The addresses at which processes have found the pod's.
        known: Vec<String>,
    },
    /// The operation would not be right at the pod's stage, and changed nothing.
    #[error("{operation} is refused at the stage `{stage}`, since {reason}; it works from `{first_stage}` on")]
    WrongStage {
        /// What was asked.
        operation: &'static str,
        /// The pod's stage.
        stage: Stage,
        /// The first stage at which it works.
        first_stage: Stage,
        /// What is in the way until then.
        reason: &'static str,
    },
    /// A setting is wrong.
    #[error("{0}")]
    Config(String),
    /// Stored data is not in the form that this release writes.
    #[error("cannot read {0}; was it written by another release?")]
    Unreadable(&'static str),
}

impl Error {
    /// Whether the same call, with the same id, may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Core(error) => error.is_retryable(),
            Self::Counters(_) | Self::CountersLost | Self::StageChanged => true,
            Self::NeedsRedis(_)
            | Self::WrongRedis { .. }
            | Self::WrongStage { .. }
            | Self::Config(_)
            | Self::Unreadable(_) => false,
        }
    }
}

impl From<Error> for PodError {
    fn from(error: Error) -> Self {
        match error {
            Error::Core(error) => Self::Core(error),
            Error::WrongStage { .. } => Self::WrongStage(error.to_string()),
            error => Self::Rollout { message: error.to_string(), is_retryable: error.is_retryable() },
        }
    }
}

impl From<holdup_core::Invalid> for Error {
    fn from(invalid: holdup_core::Invalid) -> Self {
        Self::Core(invalid.into())
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Core(holdup_core::Error::Timeout)
    }
}
