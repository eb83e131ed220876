//! One client, as its shard knows it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use super::hold::Hold;
use super::tags::TagSlot;
use crate::accounting::findings::{Attribution, DigestCache, FindingTable, HoldProfile, Origin};

/// A backend connection, as its server's process list shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BackendThread {
    pub(super) id: u32,
    pub(super) server: SocketAddr,
    /// The port on the proxy's side.
    pub(super) local_port: u16,
}

#[derive(Debug, Clone)]
pub(super) struct Identity {
    /// Known once it has logged in.
    pub(super) origin: Option<Arc<Origin>>,
    pub(super) address: SocketAddr,
    /// Its own connection in session mode, and that of the open hold in transaction mode.
    pub(super) thread: Option<BackendThread>,
}

/// Who runs the statements in a hold's profile. A hold can outlast the caller that began it: by a pin, or if one
/// transaction follows another with no gap.
pub(super) enum Runner {
    HoldOwner,
    /// New work began at this moment, and has had no tag yet.
    Unknown(Instant),
    Later(Arc<str>, Instant),
}

pub(super) struct ClientEntry {
    pub(super) identity: Identity,
    pub(super) hold: Option<Hold>,
    /// Of the open hold.
    pub(super) profile: HoldProfile,
    pub(super) runner: Runner,
    /// Whether the open hold's connection is to a replica.
    pub(super) is_on_replica: bool,
    /// The tag under which it waits for the pool, and since when.
    pub(super) wait: Option<(TagSlot, Instant)>,
    /// Set while an operator's `KILL` may be on its way to the open hold's connection.
    pub(super) fenced_until: Option<Instant>,
    /// When its latest fence expires or expired, whichever work that was for.
    pub(super) last_fence_end: Option<Instant>,
    /// The last tag that it used. A ping or an untagged statement does not replace it.
    pub(super) last_tag: Option<Arc<str>>,
    /// Where its next tag is looked for first. The slot may have gone to another tag since.
    pub(super) last_slot: Option<TagSlot>,
    pub(super) last_active: Instant,
}

impl ClientEntry {
    pub(super) fn new(address: SocketAddr, now: Instant) -> Self {
        Self {
            identity: Identity { origin: None, address, thread: None },
            hold: None,
            profile: HoldProfile::default(),
            runner: Runner::HoldOwner,
            is_on_replica: false,
            wait: None,
            fenced_until: None,
            last_fence_end: None,
            last_tag: None,
            last_slot: None,
            last_active: now,
        }
    }
}

impl Runner {
    #[inline]
    pub(super) fn tag<'a>(&'a self, owner: &'a Arc<str>) -> &'a Arc<str> {
        if let Self::Later(tag, _) = self { tag } else { owner }
    }

    /// Whose work a `KILL` would end. Later work with no tag is not taken for the owner's.
    pub(super) fn caller<'a>(&'a self, owner: &'a Arc<str>, untagged: &'a Arc<str>) -> &'a Arc<str> {
        if let Self::Unknown(_) = self { untagged } else { self.tag(owner) }
    }

    /// When its work began.
    pub(super) fn since(&self, hold: &Hold) -> Instant {
        match self {
            Self::HoldOwner => hold.started,
            Self::Unknown(since) | Self::Later(_, since) => *since,
        }
    }

    #[inline]
    pub(super) fn attribution<'a>(
        &'a self,
        owner: &'a Arc<str>,
        identity: &'a Identity,
        table: &'a mut FindingTable,
        digests: &'a DigestCache,
    ) -> Attribution<'a> {
        Attribution { table, digests, owner, runner: self.tag(owner), origin: identity.origin.as_ref() }
    }
}
