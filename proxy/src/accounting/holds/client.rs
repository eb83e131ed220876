//! One client, as its shard knows it.

use std::hint::cold_path;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::hold::{Counts, Hold};
use crate::accounting::findings::{Caller, HoldProfile, Observation, Origin, Shape};
use crate::stats::{FindingKind, HoldRow, HoldState, MAX_ENDED_HOLDS_PER_TAG, UNTAGGED};

/// How long an ended hold stays in the list.
const RECENT: Duration = Duration::from_secs(300);

/// Who a client is.
#[derive(Debug, Clone)]
pub(super) struct Identity {
    /// Known once it has logged in.
    pub(super) origin: Option<Arc<Origin>>,
    pub(super) address: SocketAddr,
    /// Of its own backend connection, in session mode.
    pub(super) thread_id: Option<u32>,
}

/// Whose statements are in a hold's profile. A pinned hold outlasts the caller that began it.
pub(super) enum StatementOwner {
    Owner,
    Unknown,
    Later(Arc<str>),
}

impl StatementOwner {
    #[inline]
    pub(super) fn of<'a>(&'a self, observation: &Observation, owner: &'a Arc<str>) -> &'a Arc<str> {
        match self {
            Self::Later(tag) if !matches!(observation.kind, FindingKind::Pinned | FindingKind::Untagged) => tag,
            _ => owner,
        }
    }
}

pub(super) struct ClientEntry {
    pub(super) identity: Identity,
    pub(super) hold: Option<Hold>,
    /// Of the open hold.
    pub(super) profile: HoldProfile,
    pub(super) caller: StatementOwner,
    /// The last tag that it used. A ping or an untagged statement does not replace it.
    pub(super) last_tag: Option<Arc<str>>,
    pub(super) last_active: Instant,
}

impl ClientEntry {
    pub(super) fn new(address: SocketAddr, now: Instant) -> Self {
        let identity = Identity { origin: None, address, thread_id: None };
        Self {
            identity,
            hold: None,
            profile: HoldProfile::default(),
            caller: StatementOwner::Owner,
            last_tag: None,
            last_active: now,
        }
    }
}

impl Identity {
    pub(super) fn during(&self, hold: &Hold) -> Self {
        Self { thread_id: hold.thread_id.or(self.thread_id), ..self.clone() }
    }

    #[inline]
    pub(super) fn caller<'a>(&'a self, tag: &'a Arc<str>) -> Caller<'a> {
        Caller { tag, origin: self.origin.as_ref().filter(|_| &**tag == UNTAGGED) }
    }
}

/// One hold. Making one allocates nothing, so it can be done under a shard's lock.
#[derive(Clone)]
pub(super) struct HoldSnapshot {
    pub(super) tag: Arc<str>,
    pub(super) identity: Identity,
    pub(super) state: HoldState,
    pub(super) counts: Counts,
    pub(super) shape: Option<Arc<Shape>>,
    /// When it ended, or was seen.
    pub(super) at: Instant,
}

impl HoldSnapshot {
    pub(super) fn into_row(self, now: Instant) -> HoldRow {
        let Identity { origin, address, thread_id } = self.identity;
        let age = now.saturating_duration_since(self.at);
        HoldRow {
            conn_tag: self.tag.to_string(),
            state: self.state,
            held_seconds: self.counts.held().as_secs_f64(),
            idle_seconds: self.counts.idle.as_secs_f64(),
            statements: self.counts.reads + self.counts.writes,
            user: origin.map(|origin| origin.user.clone()),
            client: SocketAddr::new(address.ip().to_canonical(), address.port()),
            thread_id,
            ended_seconds_ago: (self.state == HoldState::Ended).then_some(age.as_secs_f64()),
            statement: self.shape.map(|shape| shape.text().to_owned()).unwrap_or_default(),
        }
    }
}

/// A tag's longest holds of the last few minutes, the longest first.
pub(super) struct Longest(Vec<HoldSnapshot>);

impl Longest {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(MAX_ENDED_HOLDS_PER_TAG))
    }

    #[inline]
    pub(super) fn offer(&mut self, length: Duration, snapshot: impl FnOnce() -> HoldSnapshot) {
        if self.0.get(MAX_ENDED_HOLDS_PER_TAG - 1).is_some_and(|shortest| shortest.counts.held() >= length) {
            return;
        }
        cold_path();
        self.0.truncate(MAX_ENDED_HOLDS_PER_TAG - 1);
        self.0.insert(self.0.partition_point(|other| other.counts.held() >= length), snapshot());
    }

    pub(super) fn forget_old(&mut self, now: Instant) {
        self.0.retain(|hold| now.saturating_duration_since(hold.at) < RECENT);
    }

    pub(super) fn holds(&self) -> &[HoldSnapshot] {
        &self.0
    }
}
