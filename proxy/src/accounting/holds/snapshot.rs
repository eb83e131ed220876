//! Single holds, as they are listed.

use std::hint::cold_path;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::sql::TraceId;

use super::client::{ClientEntry, Identity};
use super::hold::{Counts, Hold};
use crate::accounting::Clock;
use crate::accounting::findings::{DigestCache, Shape};
use crate::stats::{Example, HoldRow, HoldState, MAX_ENDED_HOLDS_PER_TAG};

/// How long an ended hold stays in the list.
const RECENT: Duration = Duration::from_secs(300);

/// Making one allocates nothing, so it can be done under a shard's lock.
#[derive(Clone)]
pub(super) struct HoldSnapshot {
    tag: Arc<str>,
    identity: Identity,
    pub(super) state: HoldState,
    counts: Counts,
    shape: Option<Arc<Shape>>,
    trace_id: Option<TraceId>,
    source: Option<Arc<str>>,
    started: Instant,
}

impl HoldSnapshot {
    pub(super) fn new(
        tag: &Arc<str>,
        client: &ClientEntry,
        hold: &Hold,
        state: HoldState,
        digests: &DigestCache,
        now: Instant,
    ) -> Self {
        let profile = &client.profile;
        let statement =
            if state == HoldState::Ended { profile.costliest_statement() } else { profile.last_statement() };
        Self {
            tag: Arc::clone(tag),
            identity: client.identity.clone(),
            state,
            counts: hold.counts_at(now),
            shape: digests.shape(statement),
            trace_id: profile.trace_id,
            source: digests.source(statement),
            started: hold.started,
        }
    }

    /// Narrows an open hold to its present caller's work.
    pub(super) fn narrowed(self, caller: &Arc<str>, since: Instant) -> Self {
        let held = self.held().saturating_sub(since.saturating_duration_since(self.started));
        let idle = self.counts.idle.min(held);
        let counts = Counts { idle, busy: held - idle, ..self.counts };
        Self { tag: Arc::clone(caller), started: since, counts, ..self }
    }

    pub(super) fn held(&self) -> Duration {
        self.counts.held()
    }

    fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.started + self.held())
    }

    pub(super) fn to_row(&self, clock: Clock, now: Instant) -> HoldRow {
        let Identity { origin, address, thread } = &self.identity;
        let Example { trace_id, source, .. } = Example::new(self.trace_id, self.source.as_deref());
        HoldRow {
            conn_tag: self.tag.to_string(),
            state: self.state,
            held_seconds: self.held().as_secs_f64(),
            idle_seconds: self.counts.idle.as_secs_f64(),
            statements: self.counts.reads + self.counts.writes,
            user: origin.as_ref().map(|origin| origin.user.clone()),
            client: canonical(*address),
            thread_id: thread.map(|thread| thread.id),
            backend: thread.map(|thread| canonical(thread.server)),
            local_port: thread.map(|thread| thread.local_port),
            started_microseconds: clock.microseconds(self.started),
            ended_seconds_ago: (self.state == HoldState::Ended).then(|| self.age(now).as_secs_f64()),
            statement: Shape::text_of(self.shape.as_deref()),
            trace_id,
            source,
            proxy: None,
        }
    }
}

pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// A tag's longest holds of the last few minutes, the longest first.
pub(super) struct Longest(Vec<HoldSnapshot>);

impl Longest {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(MAX_ENDED_HOLDS_PER_TAG))
    }

    #[inline]
    pub(super) fn offer(&mut self, length: Duration, snapshot: impl FnOnce() -> HoldSnapshot) {
        if self.0.get(MAX_ENDED_HOLDS_PER_TAG - 1).is_some_and(|shortest| shortest.held() >= length) {
            return;
        }
        cold_path();
        self.0.truncate(MAX_ENDED_HOLDS_PER_TAG - 1);
        self.0.insert(self.0.partition_point(|other| other.held() >= length), snapshot());
    }

    pub(super) fn forget_old(&mut self, now: Instant) {
        self.0.retain(|hold| hold.age(now) < RECENT);
    }

    pub(super) fn holds(&self) -> &[HoldSnapshot] {
        &self.0
    }
}
