//! What a client has on its borrowed connection, and what a reply means for that. It has no sockets.

use std::time::Instant;

use holdup_wire::Status;
use holdup_wire::sql::Effect;

use super::classify::Work;
use super::pins::{self, Outcome, Pins};
use super::profile::Profiled;
use super::translator::{Seen, Treatment};
use crate::backend::{Progress, Risk, Schema};
use crate::stats::PinReason;

const SYNTAX_ERROR: u16 = 1064;

/// The errors with which the server ends an XA transaction that it had to roll back.
const XA_ROLLED_BACK: [u16; 3] = [1402, 1613, 1614];

/// What the last insert id is on a borrowed connection.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum InsertId {
    #[default]
    Zero,
    /// Zero, or one that this hold generated.
    PerhapsNew,
    /// The client's own last insert id.
    Current,
}

#[derive(Debug, Default)]
pub(super) struct HoldState {
    pub(super) pins: Pins,
    pub(super) has_savepoint: bool,
    /// After a deadlock the status flags show no transaction, and an XA one is still open.
    pub(super) has_xa: bool,
    /// Whether a transaction has ended in this hold, even if another began at once.
    pub(super) has_ended_transaction: bool,
    /// Whether a trusted write may have run a trigger that the account may not see.
    pub(super) has_unseen_write: bool,
    /// Present while the proxy has profiling on.
    pub(super) profiled: Option<Box<Profiled>>,
    /// Whether the client uses profiling itself.
    pub(super) has_own_profile: bool,
    /// The procedures that it has called without a pin.
    pub(super) calls: Vec<String>,
    /// When the last call ended.
    pub(super) called: Option<Instant>,
    pub(super) may_have_written: bool,
    /// Statements with long data that have not run yet.
    pub(super) half_sent_statements: usize,
    pub(super) insert_id: InsertId,
    /// Whether the client may have defined a stored program since the catalogue was last read.
    pub(super) has_administered: bool,
    /// Whether the client loses more than one statement with the connection.
    pub(super) has_state: bool,
    /// The connection is not in the state that the proxy believes, so it can only be closed.
    pub(super) is_spoiled: bool,
    /// Whether the current command was answered with an error.
    pub(super) failed: bool,
}

/// A statement, and the server's reply to it.
pub(super) struct Replied<'a> {
    pub(super) work: &'a Work<'a>,
    pub(super) risk: Risk,
    pub(super) treatment: &'a Treatment,
    pub(super) seen: &'a Seen,
    /// The default schema before it.
    pub(super) schema: &'a Schema,
    pub(super) progress: Progress,
}

impl Replied<'_> {
    /// Whether there is more to learn from it than its status and its counts.
    #[inline]
    pub(super) fn may_have_effects(&self) -> bool {
        !self.work.effects.list.is_empty()
            || self.risk.hides_state
            || self.seen.changed_something
            || !self.seen.variables.is_empty()
    }

    pub(super) fn never_ran(&self) -> bool {
        self.work.summary.statements <= 1
            && self.seen.error.as_ref().is_some_and(|error| error.code == SYNTAX_ERROR)
            && self.work.calls().next().is_none()
    }

    /// How the statement with this index ended, which has this effect.
    fn outcome(&self, statement: usize, effect: &Effect) -> Outcome {
        let finished = self.seen.tally.finished;
        if self.seen.error.is_some() && statement >= finished {
            let is_followed = self.work.steps().get(finished).is_some_and(|step| step.has_one_result);
            return if is_followed { Outcome::Failed } else { Outcome::Unclear };
        }
        let names_table = matches!(effect, Effect::CreatesTemporary(_) | Effect::Drops(_));
        if names_table && self.seen.schema.is_some() { Outcome::Unclear } else { Outcome::Ran }
    }

    /// The server's mark of a change is the same for a plain `SET` as for a temporary table.
    fn has_unexplained_change(&self) -> bool {
        let Self { work, seen, treatment, .. } = self;
        // It also marks the visit that a prepared statement or a function pays to its own schema. A write's triggers
        // may be hidden from the catalogue, and then the mark is all that shows them.
        let visited_schema = seen.schema.is_some() && (work.summary.writes == 0 || treatment.visits_schema);
        let explains = |effect: &Effect| *effect == Effect::ExplainsChange || pins::reason(effect).is_some();
        let has_hint = || work.sql.windows(b"set_var".len()).any(|window| window.eq_ignore_ascii_case(b"set_var"));
        let calls = work.calls().next().is_some();
        let is_explained = !calls
            && (visited_schema
                || (!self.never_ran() && work.effects.list.iter().any(explains))
                || (!seen.variables.is_empty() && has_hint()));
        // Under the client's own tracking only a `SET` or a read can be followed.
        let went_unseen = treatment.has_own_tracking
            && (calls || (work.summary.statements > 1 && work.summary.writes > 0) || self.progress.tables_locked);
        (seen.changed_something && !is_explained) || went_unseen
    }
}

impl HoldState {
    /// Whether it has a transaction or a statement under way that the status flags do not show.
    pub(super) fn has_unflagged_transaction(&self) -> bool {
        self.has_savepoint || self.has_xa || self.half_sent_statements > 0
    }

    #[inline]
    pub(super) fn apply(&mut self, replied: &Replied<'_>) {
        let Replied { work, seen, progress, .. } = replied;
        // A failed or returning insert does not tell its id.
        let may_hide_id = work.summary.writes > 0 && (seen.error.is_some() || seen.rows.is_some());
        if self.insert_id == InsertId::Zero && (seen.has_insert_id || may_hide_id) {
            self.insert_id = InsertId::PerhapsNew;
        }
        self.has_savepoint &= !progress.autocommits() && !progress.status.contains(Status::SERVER_STATUS_IN_TRANS);
        if replied.may_have_effects() {
            self.apply_effects(replied);
        }
    }

    fn apply_effects(&mut self, replied: &Replied<'_>) {
        let (Replied { work, seen, .. }, never_ran) = (replied, replied.never_ran());
        for (statement, effect) in work.effects.by_statement().filter(|_| !never_ran) {
            let outcome = replied.outcome(statement, effect);
            self.pins.apply(effect, work.sql, replied.schema, outcome);
            let is_rolled_back = || seen.error.as_ref().is_some_and(|error| XA_ROLLED_BACK.contains(&error.code));
            self.has_ended_transaction |=
                matches!(effect, Effect::EndsTransaction | Effect::BeginsTransaction) && outcome != Outcome::Failed;
            match effect {
                Effect::SetsSavepoint if outcome != Outcome::Failed => self.has_savepoint = true,
                Effect::EndsTransaction if outcome == Outcome::Ran => self.has_savepoint = false,
                Effect::Sets(name) if name.starts_with("profiling") => self.has_own_profile = true,
                Effect::BeginsXa if outcome != Outcome::Failed => self.has_xa = true,
                Effect::EndsXa if outcome == Outcome::Ran || (statement == seen.tally.finished && is_rolled_back()) => {
                    self.has_xa = false;
                }
                _ => {}
            }
        }
        self.has_savepoint &= !replied.progress.autocommits();
        if replied.risk.hides_state && !never_ran {
            self.pins.add(PinReason::StoredProgram);
        } else if replied.has_unexplained_change() {
            self.pins.add(PinReason::SessionState);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use holdup_wire::ServerError;
    use holdup_wire::sql::{Dialect, Effects, Scanner, TagKeys};

    use super::*;

    /// Plays queries, each with the error that it ends in or else 0, and whether the server marks a change of state.
    fn after(status: Status, replies: &[(&str, u16, bool)]) -> HoldState {
        let (mut hold, dialect) = (HoldState::default(), Dialect::default());
        for &(sql, code, changed_something) in replies {
            let mut scanner = Scanner::new(Arc::new(TagKeys::new(TagKeys::DEFAULT).unwrap()));
            scanner.start(dialect);
            scanner.feed(sql.as_bytes());
            let (summary, effects) = (scanner.finish(), Effects::of(sql.as_bytes(), dialect));
            let error = (code != 0).then(|| ServerError::new(code, b"HY000", ""));
            let mut seen = Seen { changed_something, ..Seen::default() };
            seen.tally.finished = summary.statements as usize - usize::from(error.is_some());
            seen.error = error;
            let (work, treatment) = (&Work::new(sql.as_bytes(), dialect, &summary, &effects), &Treatment::default());
            let progress = Progress::new(status);
            hold.apply(&Replied { work, risk: Risk::default(), treatment, seen: &seen, schema: &None, progress });
        }
        hold
    }

    fn pin(replies: &[(&str, u16, bool)]) -> Option<PinReason> {
        after(Status::SERVER_STATUS_AUTOCOMMIT, replies).pins.review(false, drop)
    }

    #[test]
    fn a_pin_follows_the_statements_that_ran() {
        let (locks, creates) = (("LOCK TABLES t READ", 0, false), ("CREATE TEMPORARY TABLE s (a INT)", 0, true));
        assert_eq!(pin(&[locks, creates, ("DROP TABLE s", 0, true)]), Some(PinReason::TableLock));
        assert_eq!(pin(&[locks, ("UNLOCK TABLES; SELECT nothing", 1054, false)]), None);
        assert_eq!(pin(&[creates, ("DO 1; DROP TABLE s", 1051, false)]), Some(PinReason::TemporaryTable));
        assert_eq!(pin(&[("SET @a = ", SYNTAX_ERROR, false)]), None);
    }

    #[test]
    fn a_change_that_the_text_does_not_explain_pins() {
        assert_eq!(pin(&[("SET time_zone = '+01:00'", 0, true)]), None);
        assert_eq!(pin(&[("DELETE FROM t", 0, true)]), Some(PinReason::SessionState));
        assert_eq!(pin(&[("CALL p()", 0, false)]), None);
    }

    #[test]
    fn a_savepoint_without_autocommit_is_a_transaction() {
        let saves = ("SAVEPOINT s", 0, false);
        assert!(after(Status::empty(), &[saves]).has_unflagged_transaction());
        assert!(!after(Status::empty(), &[saves, ("COMMIT", 0, false)]).has_unflagged_transaction());
        assert!(!after(Status::SERVER_STATUS_AUTOCOMMIT, &[saves]).has_unflagged_transaction());
    }
}
