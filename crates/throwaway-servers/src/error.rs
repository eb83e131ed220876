use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// Why a server could not be started or controlled.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No server program was named.
    #[error("MYSQLD does not name a MySQL server program: run scripts/test or scripts/demo, which fetch one")]
    NoProgram,
    /// The server program could not be run.
    #[error("cannot run {}: {cause}; check MYSQLD, or unset it and run scripts/test or scripts/demo", program.display())]
    BadProgram {
        /// The program as it was named.
        program: PathBuf,
        /// What the operating system said.
        cause: Arc<io::Error>,
    },
    /// No Redis could be run.
    #[error(
        "cannot run Redis: {0}; name its program in REDIS_SERVER, or run scripts/test or scripts/bench, which fetch one"
    )]
    NoRedis(Arc<io::Error>),
    /// There is no temporary directory on a disk.
    #[error(
        "the temporary directory and /var/tmp are in memory, where no commit is durable; set TMPDIR to one on a disk"
    )]
    NoDisk,
    /// The server exited, or was not ready in time.
    #[error("the server did not start: {log}")]
    DidNotStart {
        /// The telling lines of its log.
        log: String,
    },
    /// The server was killed and has not been restarted.
    #[error("the server is not running")]
    NotRunning,
    /// A file, socket or process operation failed.
    #[error("cannot control the server: {0}")]
    Io(Arc<io::Error>),
    /// The server refused a statement or a connection.
    #[error("cannot set up a database: {0}")]
    Sql(Arc<mysql_async::Error>),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        Self::Sql(Arc::new(error))
    }
}
