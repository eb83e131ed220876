/// The result of running a workload.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a workload could not finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The reservation core failed.
    #[error(transparent)]
    Core(#[from] holdup_core::Error),
    /// One of the workload's own statements failed.
    #[error(transparent)]
    Sql(#[from] mysql_async::Error),
    /// A pod failed.
    #[error(transparent)]
    Rollout(#[from] holdup_rollout::Error),
    /// One of the workload's own commands to Redis failed.
    #[error("Redis: {0}")]
    Redis(#[from] redis::RedisError),
    /// A request got an answer that a correct store cannot give.
    #[error("{request} was answered with `{answer}`")]
    WrongAnswer {
        /// What was asked.
        request: &'static str,
        /// The outcome's word.
        answer: &'static str,
    },
    /// A process or task of buyers ended early.
    #[error("the buyers stopped: {0}")]
    Buyers(String),
    /// The run was cancelled, and its tables were removed.
    #[error("interrupted")]
    Interrupted,
    /// The scratch tables are still there.
    #[error("cannot drop the scratch tables, whose names start with {prefix}: {cause}")]
    LeftBehind {
        /// What their names start with.
        prefix: String,
        /// Why they could not be dropped.
        cause: Box<Error>,
    },
}

const LOCK_WAIT_TIMEOUT: u16 = 1205;
const DEADLOCK: u16 = 1213;

impl Error {
    /// Whether the same request may succeed if it is sent again.
    pub(crate) fn is_retryable(&self) -> bool {
        match self {
            Self::Core(error) => error.is_retryable(),
            Self::Rollout(error) => error.is_retryable(),
            _ => matches!(self.server_code(), Some(LOCK_WAIT_TIMEOUT | DEADLOCK)),
        }
    }

    /// Whether one of the workload's own statements met a deadlock. The core counts its own.
    pub(crate) fn is_deadlock(&self) -> bool {
        self.server_code() == Some(DEADLOCK)
    }

    pub(crate) fn server_code(&self) -> Option<u16> {
        match self {
            Self::Sql(mysql_async::Error::Server(error)) => Some(error.code),
            _ => None,
        }
    }
}

impl From<holdup_core::Invalid> for Error {
    fn from(invalid: holdup_core::Invalid) -> Self {
        Self::Core(invalid.into())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Buyers(error.to_string())
    }
}
