//! The stored programs that may leave state which neither the server's tracking nor a scan of the query shows.

mod body;
mod cache;
mod grants;
mod hidden;
mod programs;
mod reader;
mod scope;

use std::collections::{HashMap, HashSet};
use std::ops::BitOrAssign;

pub(crate) use cache::CatalogueCache;
use holdup_wire::sql::ProgramKind::{Routine, View};
use holdup_wire::sql::{Dialect, SimpleWrite, names};
pub(crate) use scope::Scope;

use self::hidden::HiddenTriggers;

/// What running a program may do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Risk {
    pub(crate) hides_state: bool,
    pub(crate) uses_insert_id: bool,
    pub(crate) reads_counts: bool,
    /// It reads these counts before any statement of its own has set them.
    pub(crate) needs_row_count: bool,
    pub(crate) needs_found_rows: bool,
    pub(crate) reads_connection_id: bool,
    /// A function that writes, so that a read can fire triggers.
    writes: bool,
    /// A function or a view that a replica could not run, or would answer otherwise.
    needs_primary: bool,
    /// Its body cannot be read.
    pub(crate) is_unknown: bool,
    /// A write that an unreadable routine may follow. A query between the two would lose its `ROW_COUNT()`.
    pub(crate) may_precede_unknown: bool,
    /// It may fire a trigger that the account may not see, so the connection is not another client's without a reset.
    pub(crate) may_run_unseen: bool,
    /// The same, and it is not trusted, so it pins if its profile shows that it ran a stored program.
    pub(crate) needs_profile: bool,
}

impl Risk {
    /// What is left for a program in `pool.trusted_programs`.
    fn trusted(self) -> Self {
        let needs_primary = self != Self::default();
        Self { hides_state: false, reads_connection_id: false, is_unknown: false, needs_primary, ..self.for_caller() }
    }

    /// What a program takes on by naming this one, which then reads that program's counts.
    fn for_caller(self) -> Self {
        Self { needs_row_count: false, needs_found_rows: false, ..self }
    }
}

impl BitOrAssign for Risk {
    fn bitor_assign(&mut self, other: Self) {
        self.hides_state |= other.hides_state;
        self.uses_insert_id |= other.uses_insert_id;
        self.reads_counts |= other.reads_counts;
        self.needs_row_count |= other.needs_row_count;
        self.needs_found_rows |= other.needs_found_rows;
        self.reads_connection_id |= other.reads_connection_id;
        self.writes |= other.writes;
        self.needs_primary |= other.needs_primary;
        self.is_unknown |= other.is_unknown;
        self.may_precede_unknown |= other.may_precede_unknown;
        self.may_run_unseen |= other.may_run_unseen;
        self.needs_profile |= other.needs_profile;
    }
}

const UNSEEN_TRIGGER: Risk = Risk {
    hides_state: false,
    uses_insert_id: true,
    reads_counts: false,
    needs_row_count: false,
    needs_found_rows: false,
    reads_connection_id: false,
    writes: false,
    needs_primary: false,
    is_unknown: false,
    may_precede_unknown: false,
    may_run_unseen: true,
    needs_profile: false,
};
const UNKNOWN: Risk =
    Risk { hides_state: true, reads_counts: true, is_unknown: true, may_run_unseen: false, ..UNSEEN_TRIGGER };

/// Names are compared without their schema or case, which can only pin too often.
#[derive(Debug, Default)]
pub(crate) struct Catalogue {
    /// By the use of the name, in the order of [`holdup_wire::sql::ProgramKind`]: called, written to, or just mentioned.
    risks: HashMap<String, [Risk; 3]>,
    routines: HashSet<String>,
    views: HashSet<String>,
    trusted: HashSet<String>,
    trusts_all: bool,
    has_unknown_routine: bool,
    lacks_triggers: bool,
    /// It starts empty, as a new catalogue may mean a new trigger.
    pub(crate) hidden: HiddenTriggers,
}

impl Catalogue {
    /// What the programs that a query may run may do. `calls` are the procedures that it calls by name.
    pub(crate) fn risk<'a>(
        &self,
        sql: &[u8],
        dialect: Dialect,
        writes: bool,
        calls: impl Iterator<Item = &'a str>,
        simple_write: impl FnOnce() -> Option<SimpleWrite>,
    ) -> Risk {
        let (mut risk, mut calls_procedure) = (Risk::default(), false);
        for name in calls.filter(|_| !self.trusts_all) {
            risk |= self.risk_of_call(name);
            calls_procedure = true;
        }
        if !self.risks.is_empty() {
            let names = names(sql, dialect);
            let runs_defaults = writes || names.iter().any(|(name, is_called)| *is_called && name == "default");
            for (name, is_called) in names {
                let Some(risks) = self.risks.get(&name) else { continue };
                let applying = risks.iter().zip([is_called, runs_defaults, true]).filter(|(_, applies)| *applies);
                applying.for_each(|(one, _)| risk |= *one);
            }
        }
        risk.may_precede_unknown = writes && self.has_unknown_routine;
        let routine_may_write = calls_procedure || risk.writes;
        if (writes || routine_may_write) && self.lacks_triggers {
            let may_fire = simple_write().filter(|_| !routine_may_write).and_then(|write| self.hidden.may_fire(&write));
            let is_trusted =
                || !self.trusted.is_empty() && names(sql, dialect).iter().any(|(name, _)| self.trusted.contains(name));
            risk |= match may_fire {
                Some(false) => Risk::default(),
                _ if is_trusted() => UNSEEN_TRIGGER,
                // A profile cannot tell a routine from a trigger that it fires.
                None if !routine_may_write => Risk { needs_profile: true, ..UNSEEN_TRIGGER },
                _ => UNKNOWN,
            };
        }
        risk
    }

    pub(crate) fn risk_of_call(&self, procedure: &str) -> Risk {
        let known = self.risks.get(procedure).map_or_else(Risk::default, |risks| risks[Routine as usize]);
        if self.trusts_all || self.routines.contains(procedure) { known } else { UNKNOWN }
    }

    pub(crate) fn trusts(&self, name: &str) -> bool {
        self.trusts_all || self.trusted.contains(name)
    }

    /// Whether a statement may use a routine or a view, so that its table alone does not decide what it runs.
    pub(crate) fn names_program(&self, sql: &[u8], dialect: Dialect) -> bool {
        !(self.routines.is_empty() && self.views.is_empty())
            && names(sql, dialect)
                .iter()
                .any(|(name, is_called)| self.views.contains(name) || (*is_called && self.routines.contains(name)))
    }

    /// Whether a name pins that did not in `old`.
    fn pins_more_than(&self, old: &Self) -> bool {
        let pins = |risks: &[Risk; 3]| risks.iter().any(|risk| risk.hides_state);
        self.risks.iter().any(|(name, risks)| pins(risks) && !old.risks.get(name).is_some_and(pins))
    }

    pub(crate) fn has_routine(&self, name: &str) -> bool {
        self.routines.contains(name)
    }

    /// What the part of a query that has not been seen yet may do. It can name any function or view.
    pub(crate) fn risk_of_unread_text(&self) -> Risk {
        let mut risk = Risk::default();
        for risks in self.risks.values() {
            risk |= risks[Routine as usize];
            risk |= risks[View as usize];
        }
        risk.for_caller()
    }
}

#[cfg(test)]
mod tests {
    use holdup_wire::sql::ProgramKind::{self, Trigger};

    use super::programs::{Change, Programs};
    use super::*;

    fn pins(bodies: &[(ProgramKind, &str, &str)], sql: &str) -> bool {
        let mut programs = Programs::default();
        for &(kind, name, body) in bodies {
            programs.apply(Change {
                kind,
                names: HashSet::new(),
                rows: vec![vec![name.into(), String::new(), body.into()]],
            });
        }
        let catalogue = programs.catalogue(&["trusted".to_owned()].into());
        let calls = sql.strip_prefix("CALL ").into_iter();
        catalogue.risk(sql.as_bytes(), Dialect::default(), !sql.starts_with("SELECT"), calls, || None).hides_state
    }

    #[test]
    fn bodies_are_judged_by_what_they_may_leave_behind() {
        for body in
            ["return @n := 1", "select 1 into@n", "return get_lock('a', 0)", "handler t open", "set role all", ""]
        {
            assert!(pins(&[(Routine, "f", body)], "SELECT F(1)"), "{body}");
        }
        for body in [
            "return @@time_zone",
            "return a like '%@%' or a = 'x@example.com'",
            "declare exit handler for 1062 begin end",
            "update t set role = 1, roles = 2",
        ] {
            assert!(!pins(&[(Routine, "f", body)], "SELECT f(1)"), "{body}");
        }
    }

    #[test]
    fn a_risk_reaches_whatever_runs_the_program() {
        let programs = [
            (Routine, "counts", "return @n := @n + 1"),
            (Routine, "trusted", ""),
            (Trigger, "orders", "set new.n = counts()"),
            (View, "open orders", "select * from `orders`"),
            (Routine, "orders_now", "insert into `open orders` values ()"),
            (Routine, "reads", "select * from orders"),
            (Routine, "loops", "call loops()"),
            (View, "definers", "select `d`.`unlisted`() as `a`"),
            (View, "harmless", "select count(`a`), `trusted`(1) from `t`"),
        ];
        for sql in [
            "INSERT INTO orders VALUES ()",
            "DELETE FROM `open orders`",
            "CALL orders_now",
            "CALL unknown",
            "SELECT * FROM definers",
        ] {
            assert!(pins(&programs, sql), "{sql}");
        }
        for sql in [
            "SELECT counts FROM orders, `open orders`",
            "CALL reads",
            "SELECT * FROM harmless",
            "CALL loops",
            "CALL trusted",
            "SELECT 'counts()'",
        ] {
            assert!(!pins(&programs, sql), "{sql}");
        }
    }
}
