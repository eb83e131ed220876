//! The one place where a rollout adds to the core's own transactions.

use std::fmt::Debug;

use super::sql::Script;
use super::tables::Tables;
use crate::Result;
use crate::model::keys::ReservationKey;
use crate::model::reservation::Record;

/// True of the row in `inventory_rollout` at every stage but the last. The stage is always the first key of `state`.
pub(super) const ROLLOUT_UNDER_WAY: &str = r#"(state <> '' AND state NOT LIKE '{"stage":"mysql-only"%')"#;

pub(crate) trait Hooks: Debug + Sync {
    /// A statement to run before any lock is taken. `select` is its verb, with any time limit.
    fn prelude(&self, tables: &Tables, select: &str) -> Option<String>;

    /// An expression that is true while this process must refuse requests. With `until_commit` it cannot become true
    /// before the transaction ends.
    fn is_excluded(&self, tables: &Tables, until_commit: bool) -> String;

    /// The last statements of a transaction that has claimed these reservations.
    fn after_claims(&self, tables: &Tables, claimed: &[(&ReservationKey, &Record)]) -> Result<Script>;
}

/// For a process that has no Redis.
#[derive(Debug)]
pub(crate) struct Standalone;

impl Hooks for Standalone {
    fn prelude(&self, _: &Tables, _: &str) -> Option<String> {
        None
    }

    fn is_excluded(&self, tables: &Tables, until_commit: bool) -> String {
        let lock = if until_commit { " LOCK IN SHARE MODE" } else { "" };
        format!("(SELECT {ROLLOUT_UNDER_WAY} FROM {} WHERE id = 1{lock})", tables.rollout)
    }

    fn after_claims(&self, _: &Tables, _: &[(&ReservationKey, &Record)]) -> Result<Script> {
        Ok(Script::default())
    }
}
