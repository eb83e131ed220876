//! Tells what a statement needs of a connection, from its text and the account's stored programs.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use holdup_wire::sql::{Control, Dialect, Effect, Effects, SessionValue, SimpleWrite, Step, Summary, definitions};

use super::checkout::Needs;
use super::{Session, pins};
use crate::backend::{Catalogue, Risk, Schema, Scope};
use crate::fault::Fault;

const MAX_REMEMBERED: usize = 256;
const MAX_REMEMBERED_BYTES: usize = 256;

type EffectsByText = foldhash::HashMap<Box<[u8]>, (Dialect, Arc<Effects>)>;

thread_local! {
    /// The statements that begin and end transactions. An application has few spellings of them, and sends them constantly.
    static REMEMBERED: RefCell<EffectsByText> = RefCell::default();
}

/// [`Effects::of`], for a query that needs a closer look.
pub(super) fn effects_of(sql: &[u8], dialect: Dialect) -> Arc<Effects> {
    if sql.len() > MAX_REMEMBERED_BYTES {
        return Arc::new(Effects::of(sql, dialect));
    }
    REMEMBERED.with_borrow_mut(|remembered| {
        if let Some((_, effects)) = remembered.get(sql).filter(|(known, _)| *known == dialect) {
            return Arc::clone(effects);
        }
        let effects = Arc::new(Effects::of(sql, dialect));
        if matches!(effects.control, Some(Control::Open(_) | Control::End)) {
            if remembered.len() >= MAX_REMEMBERED {
                remembered.clear();
            }
            remembered.insert(sql.into(), (dialect, Arc::clone(&effects)));
        }
        effects
    })
}

/// SQL that is about to run.
pub(super) struct Work<'a> {
    pub(super) sql: &'a [u8],
    pub(super) dialect: Dialect,
    pub(super) summary: &'a Summary,
    pub(super) effects: &'a Effects,
    pub(super) opens_cursor: bool,
    /// Whether it has long data or a cursor on the client's connection to the primary.
    pub(super) needs_own_connection: bool,
    /// For a prepared statement, the default schema that it had then.
    pub(super) schema: Option<&'a Schema>,
    /// Whether `sql` is only its start.
    pub(super) is_cut: bool,
    /// For SQL that got no closer look.
    plain_step: Step,
}

impl<'a> Work<'a> {
    pub(super) fn new(sql: &'a [u8], dialect: Dialect, summary: &'a Summary, effects: &'a Effects) -> Self {
        let plain_step = Step::plain(summary.verb, dialect);
        Self {
            sql,
            dialect,
            summary,
            effects,
            opens_cursor: false,
            needs_own_connection: false,
            schema: None,
            is_cut: false,
            plain_step,
        }
    }

    pub(super) fn steps(&self) -> &[Step] {
        if self.effects.steps.is_empty() { std::slice::from_ref(&self.plain_step) } else { &self.effects.steps }
    }

    /// Whether the server's list of conditions could show in its answer.
    pub(super) fn reads_conditions(&self) -> bool {
        self.effects.list.iter().any(|effect| match effect {
            Effect::Reads(SessionValue::WarningCount | SessionValue::ErrorCount, _) => self.dialect.is_mariadb(),
            effect => matches!(effect, Effect::ReadsConditions(_)),
        })
    }

    /// The stored programs that an administrative statement may change.
    #[cold]
    pub(super) fn redefined(&self) -> Scope {
        if self.is_cut { Scope::everything() } else { definitions(self.sql, self.dialect).into_iter().collect() }
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &str> {
        self.effects
            .list
            .iter()
            .filter_map(|effect| if let Effect::Calls(name) = effect { Some(&**name) } else { None })
    }

    /// Whether it is one statement that runs no others, so that an error leaves nothing of it committed.
    pub(super) fn is_atomic(&self) -> bool {
        self.summary.statements == 1 && !self.is_cut && self.steps().iter().all(|step| step.has_one_result)
    }

    /// Whether killing it leaves all of its writes undone. A definition runs on, as it may have taken hours.
    pub(super) fn can_be_cancelled(&self, in_transaction: bool) -> bool {
        let commits = |effect: &Effect| match effect {
            Effect::Sets(name) => name == "autocommit",
            effect => matches!(
                effect,
                Effect::EndsTransaction | Effect::BeginsTransaction | Effect::EndsXa | Effect::UnlocksTables
            ),
        };
        let writes_once = || {
            self.summary.writes <= 1 + self.effects.temporary_definitions
                && self.steps().iter().all(|step| step.has_one_result)
        };
        let may_commit_some =
            self.summary.statements > 1 && self.summary.writes > 0 && self.effects.list.iter().any(commits);
        !(self.effects.defines || may_commit_some) && (in_transaction || writes_once())
    }

    pub(super) fn may_write(&self, risk: Risk) -> bool {
        self.summary.writes > 0
            || risk != Risk::default()
            || self.is_cut
            || self.steps().iter().any(|step| !step.has_one_result)
            || self.effects.has(&Effect::Administers)
            || self.effects.has(&Effect::EndsXa)
    }

    /// With its table's schema. `schema` is the client's default.
    pub(super) fn simple_write(&self, schema: &Schema) -> Option<SimpleWrite> {
        let mut write = SimpleWrite::of(self.sql, self.dialect).filter(|_| self.is_atomic())?;
        if write.table.schema.is_none() {
            write.table.schema = Some(self.schema.unwrap_or(schema).as_ref()?.as_bytes().to_vec());
        }
        Some(write)
    }

    pub(super) fn risk(&self, catalogue: &Catalogue, schema: &Schema) -> Risk {
        if self.effects.runs_no_program {
            return Risk::default();
        }
        let mut risk =
            catalogue.risk(self.sql, self.dialect, self.summary.writes > 0, self.calls(), || self.simple_write(schema));
        if self.is_cut {
            risk |= catalogue.risk_of_unread_text();
        }
        risk
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Class {
    pub(super) risk: Risk,
    pub(super) needs: Needs,
    /// The version of the catalogue that it was judged by, unless that was stale.
    pub(super) version: Option<u64>,
}

impl Session<'_> {
    /// A stale catalogue is not used: borrowing a connection reads it anew, and then `is_final` takes it as it is.
    pub(super) fn classify(&self, work: &Work<'_>, now: Instant, is_final: bool) -> Result<Class, Fault> {
        let effects = work.effects;
        if effects.has(&Effect::NamesColumnAfterValue) {
            return Err(Fault::Unsupported("CONNECTION_ID() and the like without an alias in CREATE TABLE".into()));
        }
        let (catalogue, version) = self.identity.account.catalogue.versioned(now);
        let risk =
            if version.is_some() || is_final { work.risk(&catalogue, &self.state.schema) } else { Risk::default() };
        let backend_id = self.state.unseen.needs_backend_id(effects, risk)?;
        let inserted_row = self.state.variables.finds_inserted_row && work.may_write(risk);
        let pins = work.opens_cursor
            || risk.hides_state
            || backend_id
            || inserted_row
            || effects.list.iter().any(|effect| pins::reason(effect).is_some());
        let needs_no_data = effects.is_constant_set && !pins && self.state.deferred.is_empty();
        Ok(Class {
            risk,
            needs: Needs {
                pins,
                backend_id,
                inserted_row,
                leaves_schema: effects.starts_with_use,
                needs_no_data,
                no_leftovers: risk.may_run_unseen,
            },
            version,
        })
    }
}
