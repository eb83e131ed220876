//! One file for each operation, read from top to bottom: what it locks, what the model decides, and what it writes.

pub(crate) mod audit;
pub(crate) mod change;
pub(crate) mod claim;
mod cut;
mod edits;
pub(crate) mod events;
mod expire;
pub(crate) mod extend;
pub(crate) mod external;
mod free_stock;
pub(crate) mod history;
pub(crate) mod import;
pub(crate) mod list;
mod locations;
pub(crate) mod release;
pub(crate) mod remove;
pub(crate) mod repair;
pub(crate) mod reserve;
pub(crate) mod set_location;
pub(crate) mod sweep;
pub(crate) mod transfer;

use crate::model::keys::ReservationKey;
use crate::model::outcome::Outcome;
use crate::store::{Blocker, LockWait, Session, Tag};
use crate::{Operation, Result};

/// What one transaction did for one request.
#[derive(Debug)]
pub(crate) enum Verdict<T> {
    Done(T),
    /// Rows changed under it, or others in its batch took the stock. It must look again.
    Again,
    /// It goes on in the slow lane of this row.
    Blocked(Blocker),
}

/// A request that can share a transaction with others of its kind, from any shop.
pub(crate) trait Batched: Send + Sync + Sized + 'static {
    type Outcome: Outcome;
    const OPERATION: Operation;
    const TAG: Tag;

    fn key(&self) -> &ReservationKey;

    /// Its share of a batch's work.
    fn lines(&self) -> usize {
        1
    }

    /// Commits, and then gives one verdict for each request.
    fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        lock_wait: &LockWait,
    ) -> impl Future<Output = Result<Vec<Verdict<Self::Outcome>>>> + Send;
}
