//! The state that keeps a client on its connection.

use std::collections::HashSet;
use std::hint::cold_path;

use holdup_wire::sql::{Effect, Lasting, TableName};

use crate::backend::{Schema, Variables};
use crate::stats::PinReason;

/// Past this many, locks or temporary tables are no longer followed one by one, and the pin lasts.
const MAX_FOLLOWED: usize = 64;

/// Past this many, the names of user variables are no longer kept.
const MAX_NAMED_VARIABLES: usize = 1024;

/// What a connection needs before another client may have it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cleanup {
    #[default]
    Nothing,
    Reset,
    Close,
}

#[derive(Debug, Default)]
struct AssignedVariables(HashSet<String>);

#[derive(Debug, Default)]
pub(super) struct Pins {
    /// Until the client resets its session or leaves.
    lasting: Vec<PinReason>,
    /// The literals that name the locks which it may have.
    pub(super) named_locks: Vec<Vec<u8>>,
    pub(super) has_unknown_lock: bool,
    temporary_tables: Vec<TableName>,
    /// From `LOCK TABLES`. MySQL's own flag for it drops at `CREATE TEMPORARY TABLE`, while the lock stays.
    has_table_lock: bool,
    has_flush_lock: bool,
    assigned_variables: Option<Box<AssignedVariables>>,
    pub(super) cursors: usize,
    /// The reasons at the last review.
    in_force: Vec<PinReason>,
    pub(super) cleanup: Cleanup,
}

/// The pin that an effect may lead to.
pub(super) fn reason(effect: &Effect) -> Option<PinReason> {
    Some(match effect {
        Effect::AssignsUserVariable(_) => PinReason::UserVariable,
        Effect::Leaves(Lasting::SqlPrepare) => PinReason::SqlPrepare,
        Effect::Leaves(Lasting::Handler) => PinReason::Handler,
        Effect::Leaves(Lasting::Role) => PinReason::Role,
        Effect::Leaves(Lasting::Other) => PinReason::SessionState,
        Effect::Sets(name)
            if !Variables::is_carried(name) && !is_insert_id(name) && name != "character_set_connection" =>
        {
            PinReason::Variable
        }
        Effect::TakesLock(_) => PinReason::NamedLock,
        Effect::LocksTables | Effect::FlushesWithLock => PinReason::TableLock,
        Effect::CreatesTemporary(_) => PinReason::TemporaryTable,
        _ => return None,
    })
}

/// These variables are carried as the last insert id.
pub(super) fn is_insert_id(name: &str) -> bool {
    matches!(name, "last_insert_id" | "identity")
}

/// How a statement ended, as far as its pins go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Ran,
    /// It failed, or an earlier one did.
    Failed,
    /// It may have run, or in another schema than the query started in.
    Unclear,
}

impl Pins {
    pub(super) fn add(&mut self, reason: PinReason) {
        use PinReason::{LongStatement, Role, SqlPrepare, StoredProgram};
        // Each of these may have set a role, which outlives a reset.
        let needs = if matches!(reason, Role | SqlPrepare | StoredProgram | LongStatement) {
            Cleanup::Close
        } else {
            Cleanup::Reset
        };
        self.cleanup = self.cleanup.max(needs);
        if !self.has(reason) {
            self.lasting.push(reason);
        }
    }

    pub(super) fn has(&self, reason: PinReason) -> bool {
        self.lasting.contains(&reason)
    }

    pub(super) fn has_assigned(&self, variable: &str) -> bool {
        self.assigned_variables.as_ref().is_some_and(|assigned| assigned.0.contains(variable))
    }

    /// The literal that names a lock may mean another name once the character set or `sql_mode` has changed.
    pub(super) fn note_new_syntax(&mut self) {
        let is_plain = |name: &Vec<u8>| name.starts_with(b"'") && name.is_ascii() && !name.contains(&b'\\');
        self.has_unknown_lock |= !self.named_locks.iter().all(is_plain);
        self.named_locks.retain(is_plain);
    }

    /// Whether the client is in the middle of work that has an end, as under a lock.
    pub(super) fn will_pass(&self) -> bool {
        self.in_force.iter().any(|reason| !self.has(*reason))
    }

    pub(super) fn apply(&mut self, effect: &Effect, sql: &[u8], schema: &Schema, outcome: Outcome) {
        let resolve = |name: &TableName| TableName {
            schema: name.schema.clone().or_else(|| Some(schema.as_ref()?.as_bytes().to_vec())),
            table: name.table.clone(),
        };
        match (effect, outcome) {
            // The server's report tells whether it was set.
            (Effect::Sets(_), _) => {}
            (Effect::AssignsUserVariable(name), Outcome::Ran) => {
                self.add(PinReason::UserVariable);
                let assigned = &mut self.assigned_variables.get_or_insert_default().0;
                assigned.extend((assigned.len() < MAX_NAMED_VARIABLES).then(|| name.chars().take(64).collect()));
            }
            (Effect::TakesLock(Some(name)), _) if self.named_locks.len() < MAX_FOLLOWED => {
                self.named_locks.push(sql[name.clone()].to_vec());
            }
            (Effect::TakesLock(_), _) => self.has_unknown_lock = true,
            (Effect::ReleasesAllLocks, Outcome::Ran) if self.has_unknown_lock => {
                (self.has_unknown_lock, self.cleanup) = (false, self.cleanup.max(Cleanup::Reset));
            }
            (Effect::LocksTables | Effect::FlushesWithLock | Effect::CreatesTemporary(_), Outcome::Failed) => {}
            (Effect::LocksTables, _) => self.has_table_lock = true,
            (Effect::BeginsTransaction, Outcome::Ran) => self.has_table_lock = false,
            (Effect::FlushesWithLock, _) => self.has_flush_lock = true,
            (Effect::UnlocksTables, Outcome::Ran) => (self.has_table_lock, self.has_flush_lock) = (false, false),
            (Effect::CreatesTemporary(name), Outcome::Ran) if self.temporary_tables.len() < MAX_FOLLOWED => {
                self.temporary_tables.push(resolve(name));
                self.cleanup = self.cleanup.max(Cleanup::Reset);
            }
            (Effect::Drops(name), Outcome::Ran) => self.temporary_tables.retain(|table| *table != resolve(name)),
            (Effect::Renames, _) if !self.temporary_tables.is_empty() => self.add(PinReason::TemporaryTable),
            _ => reason(effect).into_iter().for_each(|reason| self.add(reason)),
        }
    }

    /// Returns a reason that is in force, if there is any, and shows `began` those that were not at the last review.
    pub(super) fn review(&mut self, tables_locked: bool, began: impl FnMut(PinReason)) -> Option<PinReason> {
        let passing = [
            (PinReason::NamedLock, self.has_unknown_lock || !self.named_locks.is_empty()),
            (PinReason::TemporaryTable, !self.temporary_tables.is_empty()),
            (PinReason::TableLock, tables_locked || self.has_table_lock || self.has_flush_lock),
            (PinReason::Cursor, self.cursors > 0),
        ];
        if self.lasting.is_empty() && passing.iter().all(|(_, holds)| !holds) {
            self.in_force.clear();
            return None;
        }
        cold_path();
        let passing =
            passing.into_iter().filter(|(reason, holds)| *holds && !self.has(*reason)).map(|(reason, _)| reason);
        let now: Vec<_> = self.lasting.iter().copied().chain(passing).collect();
        now.iter().copied().filter(|reason| !self.in_force.contains(reason)).for_each(began);
        self.in_force = now;
        self.in_force.first().copied()
    }
}
