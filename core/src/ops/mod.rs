//! One file for each operation, read from top to bottom: what it locks, what it decides, and what it writes.

pub(crate) mod change;
pub(crate) mod claim;
mod expire;
pub(crate) mod extend;
pub(crate) mod history;
pub(crate) mod import;
mod late_claim;
mod locations;
mod plan;
pub(crate) mod read;
mod receipt;
pub(crate) mod release;
pub(crate) mod reserve;
pub(crate) mod shortcut;
mod survey;
pub(crate) mod sweep;

use crate::book::{Blocker, Patience};
use crate::db::{Database, Session, Tag};
use crate::outcome::Outcome;
use crate::{Operation, ReservationId, Result, ShopId};

/// What one transaction did for one request.
#[derive(Debug)]
pub(crate) enum Verdict<T> {
    Done(T),
    /// Rows changed under it, or others in its batch took the stock. It must look again.
    Again,
    Blocked(Blocker),
}

/// A request that can share a transaction with others of its kind and shop.
pub(crate) trait Batched: Send + Sync + Sized + 'static {
    type Outcome: Outcome;
    const OPERATION: Operation;
    const TAG: Tag;

    fn id(&self) -> &ReservationId;

    /// Its share of a batch's work.
    fn lines(&self) -> usize {
        1
    }

    /// Serves a request that has no company without a batch, if it can.
    fn shortcut(&self, _database: &Database, _shop: ShopId) -> impl Future<Output = Option<Self::Outcome>> + Send {
        std::future::ready(None)
    }

    /// Commits, and then gives one verdict for each request.
    fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        patience: &Patience,
    ) -> impl Future<Output = Result<Vec<Verdict<Self::Outcome>>>> + Send;
}
