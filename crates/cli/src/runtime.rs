//! Each command picks the async runtime that it needs, if any.

use holdup_workload::CancellationToken;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::Failure;

/// For a command that waits on the database and does little else.
pub(crate) fn one_thread<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    block_on(Builder::new_current_thread(), command)
}

/// The same, for a command that has work left after it has printed its answer.
pub(crate) fn lasting() -> Result<Runtime, Failure> {
    Builder::new_current_thread().enable_all().build().map_err(Failure::failed)
}

/// For a command that simulates or serves a crowd.
pub(crate) fn all_cores<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    // Each buyer may need a socket. If the limit stays low, the connection that meets it reports that.
    let _ = rlimit::increase_nofile_limit(65_536);
    block_on(Builder::new_multi_thread(), command)
}

fn block_on<T>(mut builder: Builder, command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = builder.enable_all().build().map_err(Failure::failed)?;
    let result = runtime.block_on(command);
    // A name lookup that has timed out may still occupy a thread.
    runtime.shutdown_background();
    result
}

/// Cancelled by Ctrl-C, SIGTERM or SIGHUP, so that the command can clean up. A second Ctrl-C ends the process.
pub(crate) fn stop_signal() -> Result<CancellationToken, Failure> {
    let (stop, mut hangup) = daemon_signals()?;
    let cancel = stop.clone();
    tokio::spawn(async move {
        hangup.recv().await;
        cancel.cancel();
    });
    Ok(stop)
}

/// The same for a daemon, which SIGHUP does not stop. It gets those signals as a stream.
pub(crate) fn daemon_signals() -> Result<(CancellationToken, Signal), Failure> {
    let listen = |kind| signal(kind).map_err(Failure::failed);
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let cancel = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = cancel.cancelled() => {}
        }
        cancel.cancel();
        interrupt.recv().await;
        std::process::exit(1);
    });
    Ok((stop, listen(SignalKind::hangup())?))
}
