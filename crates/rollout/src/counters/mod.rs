//! What the rollout needs of the store that it replaces. Implement [`Counters`] to plug in one other than Redis.
//!
//! The store keeps, for each shop, a counter for each item and location, and a record for each reservation. It knows
//! nothing of carts or states: a record is text, with the units that it takes until a deadline.

pub(crate) mod redis;

use std::time::Duration;

use futures_util::future::BoxFuture;
use holdup_core::external::Count;
use holdup_core::{Item, Line, ReservationId, ShopId, Timestamp};

use crate::Result;

/// Records in a page.
pub const PAGE: usize = 500;

/// Counters and records, read and written atomically.
///
/// Every call with a [`Scope`] first does two things. It fails with [`StageChanged`](crate::Error::StageChanged) if an
/// earlier call for the rollout had a later epoch. And it gives back the units of records whose deadline has passed.
pub trait Counters: Send + Sync {
    /// Some records, and every counter of `items`, at one moment.
    fn read<'a>(&'a self, scope: Scope, select: Select<'a>, items: &'a [Item]) -> BoxFuture<'a, Result<Snapshot>>;

    /// Takes the counts whose version is later than their counter's, then makes each change whole or not at all.
    /// Says which changes were made.
    fn write<'a>(
        &'a self,
        scope: Scope,
        counts: &'a [Count],
        changes: &'a [Change],
    ) -> BoxFuture<'a, Result<Vec<bool>>>;

    /// Sets [`Snapshot::is_filled`] for every shop. The mark must be lost whenever any write may have been.
    fn mark_filled(&self, scope: Scope) -> BoxFuture<'_, Result<()>>;

    /// Deletes all that a rollout has stored.
    fn clear(&self, rollout_id: u64) -> BoxFuture<'_, Result<()>>;

    /// The shops whose records were written after an earlier answer's [`up_to`](ChangedShops::up_to).
    ///
    /// Without it, buyers wait for a read of every shop when MySQL takes over.
    fn changed_shops(&self, _scope: Scope, _after: Revision) -> BoxFuture<'_, Result<ChangedShops>> {
        Box::pin(async { Ok(ChangedShops::default()) })
    }

    /// Which server this is. Without it, a process that is given the wrong server fills that one.
    fn server(&self, _scope: Scope) -> BoxFuture<'_, Result<Option<Server>>> {
        Box::pin(async { Ok(None) })
    }
}

/// The answer to [`Counters::changed_shops`].
#[derive(Debug, Clone, Default)]
pub struct ChangedShops {
    /// `None` if any shop may have changed.
    pub shops: Option<Vec<ShopId>>,
    /// Every later write, in any shop, has a greater revision.
    pub up_to: Revision,
}

/// The answer to [`Counters::server`].
#[derive(Debug, Clone)]
pub struct Server {
    /// How this process names it, without a password.
    pub address: String,
    /// The same under every address, until the server restarts.
    pub id: String,
    /// The time since it started.
    pub uptime: Duration,
    /// It has data from the rollout's last fill, as a replica or a restored snapshot does.
    pub is_copy: bool,
}

/// Whose data a call is about.
#[derive(Debug, Clone, Copy)]
pub struct Scope {
    /// One rollout of one pod. Rollouts share nothing.
    pub rollout_id: u64,
    /// The caller's epoch.
    pub epoch: u64,
    /// The epoch of the last fill. A mark that was set with an earlier one does not count.
    pub filled_in: u64,
    /// The shop.
    pub shop: ShopId,
}

/// Which records to read.
#[derive(Debug, Clone, Copy)]
pub enum Select<'a> {
    /// Those of these that exist.
    Ids(&'a [ReservationId]),
    /// A page of those that take units, after skipping this many.
    Taking(usize),
    /// A page of those with a later revision than this, in order of revision.
    ChangedAfter(Revision),
}

/// When a record was written, in microseconds since 1970. Each write in a shop has a greater one than the last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

/// The answer to a read.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// The store's clock.
    pub now: Timestamp,
    /// Whether [`Counters::mark_filled`] was called since the store could last have lost a write.
    pub is_filled: bool,
    /// Each record's id, revision and text.
    pub records: Vec<(ReservationId, Revision, String)>,
    /// The ledger's count as last written, and the units that records take.
    pub counters: Vec<(Count, i64)>,
}

/// A write of one record. It gives back the units that the record took.
#[derive(Debug, Clone)]
pub struct Change {
    /// The record.
    pub id: ReservationId,
    /// The revision that it must have, which is the default if it must not exist. `None` accepts any.
    pub expect: Option<Revision>,
    /// Its new text. `None` deletes it.
    pub text: Option<String>,
    /// The units that it takes, with each item and location at most once.
    pub takes: Vec<Line>,
    /// When it gives them back. `None` is never.
    pub until: Option<Timestamp>,
    /// Refuses the change if it takes more of a counter than it gives back, and leaves more taken than on hand.
    pub is_guarded: bool,
}
