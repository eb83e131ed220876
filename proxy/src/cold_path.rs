//! Keeps what most commands do not need out of their way.

use futures_util::future::BoxFuture;

/// Runs a future apart from its caller, which then needs no room for it: not in an idle client's memory, not on the
/// stack, and not among the instructions of the usual path.
#[cold]
#[inline(never)]
pub(crate) fn cold_path<'a, F: Future + Send + 'a>(start: impl FnOnce() -> F) -> BoxFuture<'a, F::Output> {
    Box::pin(start())
}
