//! Reads a JSON body within limits of size, time and memory.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderValue, StatusCode, header};
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::problem::Problem;

/// Twice the largest cart that the core accepts.
const BODY_BYTES: usize = 1024 * 1024;
const BODY_TIME: Duration = Duration::from_secs(10);
/// An ordinary checkout fits in this, and so is served even when large bodies have used up the budget.
const FREE_BYTES: usize = 8 * 1024;
const BUDGET_BYTES: usize = 32 * 1024 * 1024;

/// The bytes of body that one pod's requests may have between them.
pub(crate) struct Budget(Arc<Semaphore>);

impl Budget {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }

    pub(crate) fn open_share(&self) -> Share {
        Share { budget: Arc::clone(&self.0), taken: Arc::default() }
    }
}

/// One request's part of a [`Budget`]. It is kept until the answer, since the parsed body takes as much memory.
#[derive(Clone)]
pub(crate) struct Share {
    budget: Arc<Semaphore>,
    taken: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
}

impl Share {
    /// Counts bytes that have arrived, so that a length which is only announced takes nothing from others.
    fn grow_to(&self, bytes: usize) -> Result<(), Problem> {
        let mut taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        let missing = bytes.saturating_sub(FREE_BYTES + taken.as_ref().map_or(0, OwnedSemaphorePermit::num_permits));
        let more = u32::try_from(missing).ok().and_then(|n| Arc::clone(&self.budget).try_acquire_many_owned(n).ok());
        match (&mut *taken, more.ok_or_else(Problem::overloaded)?) {
            (Some(taken), more) => taken.merge(more),
            (taken @ None, more) => *taken = Some(more),
        }
        Ok(())
    }
}

/// A JSON body. An empty one stands for `{}`. It must follow the extractor that admits the request.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let length =
            request.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if length > Some(BODY_BYTES as u64) {
            return Err(too_large());
        }
        let is_json = request.headers().get(header::CONTENT_TYPE).is_some_and(is_json);
        let late = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body did not arrive in time");
        let bytes = timeout(BODY_TIME, read(request)).await.map_err(late)??;
        // A page can send a form or plain text to any address without asking. It cannot do that with JSON.
        if !is_json && !bytes.is_empty() {
            return Err(Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "invalid",
                "send Content-Type: application/json",
            ));
        }
        let text = if bytes.is_empty() { b"{}" } else { bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes) };
        Json::from_bytes(text).map(|Json(body)| Self(body)).map_err(|error| Problem::invalid(error.body_text()))
    }
}

async fn read(mut request: Request) -> Result<Vec<u8>, Problem> {
    let share = request.extensions_mut().remove::<Share>();
    let share = share.ok_or_else(|| Problem::internal("the route read its body before it was admitted"))?;
    let (mut chunks, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
    let broken = |error| Problem::invalid(format_args!("cannot read the body: {error}"));
    while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
        match bytes.len() + chunk.len() {
            ..=FREE_BYTES => {}
            length @ ..=BODY_BYTES => share.grow_to(length)?,
            _ => return Err(too_large()),
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn too_large() -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid", format_args!("a body is at most {BODY_BYTES} bytes"))
}

fn is_json(content_type: &HeaderValue) -> bool {
    let media_type = content_type.to_str().unwrap_or_default().split(';').next().unwrap_or_default();
    media_type.trim().eq_ignore_ascii_case("application/json")
}
