//! Learns what a command changed: carries what can be carried, and pins for the rest.

use std::sync::Arc;

use holdup_wire::sql::Effect;
use holdup_wire::{Capabilities, Change, Command, OkPacket, ServerError};

use super::Session;
use super::diagnostics::InsertId;
use super::pins::{self, Outcome, is_insert_id};
use super::statement::Work;
use super::translator::{Seen, Treatment};
use crate::backend::variables::{RESULTS, TRACKING, assignment};
use crate::backend::{Risk, SetOutcome, Variables};
use crate::cold_path::cold_path;
use crate::fault::{Fault, TOO_MANY_STATEMENTS};
use crate::stats::PinReason;

const SYNTAX_ERROR: u16 = 1064;

/// The errors with which the server ends an XA transaction that it had to roll back.
const XA_ROLLED_BACK: [u16; 3] = [1402, 1613, 1614];

fn says_read_only(error: &ServerError) -> bool {
    const OPTION_PREVENTS_STATEMENT: u16 = 1290;
    const READ_ONLY_MODE: u16 = 1836;
    // The first also stands for options such as `--secure-file-priv`.
    error.code == READ_ONLY_MODE || (error.code == OPTION_PREVENTS_STATEMENT && contains(&error.message, b"read-only"))
}

fn contains(text: &[u8], word: &[u8]) -> bool {
    text.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word))
}

/// How the statement with this index ended, which has this effect.
fn outcome(work: &Work<'_>, seen: &Seen, statement: usize, effect: &Effect) -> Outcome {
    let finished = seen.tally.finished;
    if seen.error.is_some() && statement >= finished {
        let is_followed = work.steps().get(finished).is_some_and(|step| step.has_one_result);
        return if is_followed { Outcome::Failed } else { Outcome::Unclear };
    }
    let names_table = matches!(effect, Effect::CreatesTemporary(_) | Effect::Drops(_));
    if names_table && seen.schema.is_some() { Outcome::Unclear } else { Outcome::Ran }
}

impl Session<'_> {
    /// For a command that runs no SQL.
    pub(super) async fn learn_from_command(&mut self, command: Command, mut seen: Seen) -> Result<(), Fault> {
        if seen.error.is_some() || (seen.warnings > 0 && matches!(command, Command::Prepare | Command::Fetch(_))) {
            self.collect_conditions(&mut seen).await?;
        }
        if let (Command::SetOption { multi_statements }, None) = (command, &seen.error) {
            self.identity.kind.flags.set(Capabilities::CLIENT_MULTI_STATEMENTS, multi_statements);
            self.lease()?.connection.kind.flags.set(Capabilities::CLIENT_MULTI_STATEMENTS, multi_statements);
        }
        self.carry(&mut seen)?;
        self.keep_schema().await
    }

    pub(super) async fn learn_from_statement(
        &mut self,
        work: &Work<'_>,
        risk: Risk,
        treatment: &Treatment,
        mut seen: Seen,
    ) -> Result<(), Fault> {
        if seen.error.as_ref().is_some_and(says_read_only) {
            self.pool.found_read_only();
        }
        if seen.error.as_ref().is_some_and(|error| error.code == TOO_MANY_STATEMENTS) {
            self.pool.evict_statements();
        }
        let has_raised = seen.error.is_some() || seen.tally.has_warnings;
        if has_raised {
            cold_path(|| self.collect_conditions(&mut seen)).await?;
        }
        self.count_found_rows(&seen).await?;
        if !has_raised && self.state.diagnostics.has_conditions() {
            cold_path(|| self.learn_conditions(work)).await?;
        }
        if work.dialect.is_mariadb() && (seen.error.is_some() || work.effects.has(&Effect::BorrowsVariables)) {
            cold_path(|| self.collect_late_report(work, &mut seen)).await?;
        }
        let lease = self.lease()?;
        // A failed or returning insert does not tell its id.
        let may_hide_id = work.summary.writes > 0 && (seen.error.is_some() || seen.rows.is_some());
        if lease.insert_id == InsertId::Zero && (seen.has_insert_id || may_hide_id) {
            lease.insert_id = InsertId::PerhapsNew;
        }
        let progress = &lease.connection.channel.progress;
        lease.has_savepoint &=
            !progress.autocommits() && !progress.status.contains(holdup_wire::Status::SERVER_STATUS_IN_TRANS);
        if work.effects.list.is_empty() && !risk.hides_state && !seen.changed_something && seen.variables.is_empty() {
            return self.carry(&mut seen);
        }
        cold_path(|| self.learn_effects(work, risk, treatment, seen)).await
    }

    async fn learn_effects(
        &mut self,
        work: &Work<'_>,
        risk: Risk,
        treatment: &Treatment,
        mut seen: Seen,
    ) -> Result<(), Fault> {
        let (before, schema) = (Arc::clone(&self.state.variables), self.state.schema.clone());
        let is_single = work.summary.statements <= 1;
        let never_ran = is_single
            && seen.error.as_ref().is_some_and(|error| error.code == SYNTAX_ERROR)
            && work.calls().next().is_none();
        let effects = if never_ran { &[][..] } else { &work.effects.list };

        let lease = self.lease()?;
        for (statement, effect) in work.effects.by_statement().filter(|_| !never_ran) {
            let outcome = outcome(work, &seen, statement, effect);
            lease.pins.apply(effect, work.sql, &schema, outcome);
            let is_rolled_back = || seen.error.as_ref().is_some_and(|error| XA_ROLLED_BACK.contains(&error.code));
            match effect {
                Effect::SetsSavepoint if outcome != Outcome::Failed => lease.has_savepoint = true,
                Effect::EndsTransaction if outcome == Outcome::Ran => lease.has_savepoint = false,
                Effect::BeginsXa if outcome != Outcome::Failed => lease.has_xa = true,
                Effect::EndsXa if outcome == Outcome::Ran || (statement == seen.tally.finished && is_rolled_back()) => {
                    lease.has_xa = false;
                }
                _ => {}
            }
        }
        lease.has_savepoint &= !lease.connection.channel.progress.autocommits();
        // The server's mark of a change is the same for a plain `SET` as for a temporary table.
        // It also marks the visit that a prepared statement or a function pays to its own schema. A write's triggers
        // may be hidden from the catalogue, and then the mark is all that shows them.
        let visited_schema = seen.schema.is_some() && (work.summary.writes == 0 || treatment.visits_schema);
        let is_explained = work.calls().next().is_none()
            && (visited_schema
                || effects.iter().any(|effect| *effect == Effect::ExplainsChange || pins::reason(effect).is_some())
                || (!seen.variables.is_empty() && contains(work.sql, b"set_var")));
        // Under the client's own tracking only a `SET` or a read can be followed.
        let went_unseen = treatment.has_own_tracking
            && (work.calls().next().is_some()
                || !is_single && work.summary.writes > 0
                || lease.connection.channel.progress.tables_locked);
        if risk.hides_state && !never_ran {
            lease.pins.add(PinReason::StoredProgram);
        } else if (seen.changed_something && !is_explained) || went_unseen {
            lease.pins.add(PinReason::SessionState);
        }
        self.read_unreported(effects, treatment, is_single && seen.error.is_some(), &mut seen).await?;
        let (last, report) = (seen.last, std::mem::take(&mut seen.report));
        let is_clean = seen.error.is_none() && seen.warnings == 0;
        self.carry(&mut seen)?;
        self.keep_schema().await?;
        if self.state.variables.parsing != before.parsing {
            self.lease()?.pins.note_new_syntax();
        }
        if effects.iter().any(|effect| matches!(effect, Effect::TakesLock(_) | Effect::ReleasesLock)) {
            self.check_named_locks().await?;
        }

        let depends_on_nothing_else = effects.iter().all(|effect| match effect {
            Effect::Sets(name) | Effect::ReadsVariable(name) => Variables::is_carried(name),
            effect => matches!(effect, Effect::ExplainsChange | Effect::TouchesTracking),
        });
        let lease = self.lease()?;
        let left_nothing = !lease.in_transaction() && lease.pins.cleanup == pins::Cleanup::Nothing;
        if let Some((completion, _)) =
            last.filter(|_| treatment.keeps_report && is_clean && depends_on_nothing_else && left_nothing)
        {
            let outcome = SetOutcome { variables: Arc::clone(&self.state.variables), completion, report };
            self.identity.account.remember_set(before, &schema, work.sql, outcome);
        }
        Ok(())
    }

    /// MariaDB reports what a failed statement set, and that the values of a `SET STATEMENT` are gone again, only along
    /// with the next change. That could be another client's.
    async fn collect_late_report(&mut self, work: &Work<'_>, seen: &mut Seen) -> Result<(), Fault> {
        let answer = self.lease()?.connection.channel.ask("SET SESSION sql_notes = @@sql_notes").await?;
        for change in OkPacket::parse(&answer.end)?.changes() {
            Some(change?.0).filter(|change| *change != Change::Something).inspect(|change| seen.note(change));
        }
        if work.summary.statements == 1 && work.effects.has(&Effect::BorrowsVariables) {
            seen.variables.retain(|(name, _)| Variables::is_carried(name));
        }
        Ok(())
    }

    async fn check_named_locks(&mut self) -> Result<(), Fault> {
        let lease = self.lease()?;
        let mut names = std::mem::take(&mut lease.pins.named_locks);
        names.sort();
        names.dedup();
        let tests: Vec<_> =
            names.iter().map(|name| [b"IS_USED_LOCK(", &name[..], b") = CONNECTION_ID()"].concat()).collect();
        if tests.is_empty() {
            return Ok(());
        }
        match lease.connection.channel.select(&tests).await {
            Ok(held) => lease
                .pins
                .named_locks
                .extend(names.into_iter().zip(held).filter(|(_, held)| held == "1").map(|(name, _)| name)),
            // One of the names is not valid, and the others may be.
            Err(Fault::Server(_)) => lease.pins.has_unknown_lock = true,
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    /// Asks for the variables that a statement has set without a report. The collation of `SET NAMES` never has one.
    async fn read_unreported(
        &mut self,
        effects: &[Effect],
        treatment: &Treatment,
        has_failed: bool,
        seen: &mut Seen,
    ) -> Result<(), Fault> {
        let is_reported = |name: &str| seen.variables.iter().any(|(reported, _)| reported == name);
        let assigned =
            effects.iter().filter_map(|effect| if let Effect::Sets(name) = effect { Some(&**name) } else { None });
        let mut names: Vec<&str> =
            assigned.filter(|name| !has_failed && !is_insert_id(name) && !is_reported(name)).collect();
        if is_reported("character_set_connection") || names.contains(&"character_set_connection") {
            names.push("collation_connection");
        }
        let tracking = TRACKING.map(|(name, _)| name);
        if treatment.has_own_tracking {
            names.extend(tracking);
        }
        names.retain(|name| *name != "character_set_connection");
        let variables = Arc::clone(&self.state.variables);
        let lease = self.lease()?;
        // A stored program has changed what the pool depends on.
        if !treatment.has_own_tracking && tracking.into_iter().any(is_reported) {
            lease.pins.add(PinReason::StoredProgram);
        }
        if !names.iter().all(|name| Variables::is_carried(name)) {
            lease.pins.add(PinReason::Variable);
        }
        // One that this server lacks was in a comment for another server.
        names.retain(|name| variables.has(name));
        if !names.is_empty() {
            let mut expressions: Vec<_> = names.iter().map(|name| format!("@@SESSION.{name}")).collect();
            expressions.push("DATABASE()".into());
            let mut values = lease.connection.channel.select(&expressions).await?;
            seen.schema = values.pop().filter(|_| treatment.has_own_tracking).or(seen.schema.take());
            let spelled_as_shown = |(name, value): (&str, String)| match (variables.get(name), &*value) {
                ("ON" | "OFF", "0") => (name.to_owned(), "OFF".to_owned()),
                ("ON" | "OFF", "1") => (name.to_owned(), "ON".to_owned()),
                _ => (name.to_owned(), value),
            };
            seen.variables.extend(names.into_iter().zip(values).map(spelled_as_shown));
        }
        if seen.variables.iter().rfind(|(name, _)| name == RESULTS).is_some_and(|(_, value)| !value.is_empty()) {
            let answer = lease.connection.channel.ask("SELECT 'a'").await?;
            seen.variables.extend(lease.connection.channel.results_collation(&answer)?.map(|id| (RESULTS.into(), id)));
        }
        if treatment.has_own_tracking {
            lease.connection.channel.ask(assignment(TRACKING)).await?;
        }
        Ok(())
    }

    /// Takes over what the reply showed, for the client and for the connection alike.
    fn carry(&mut self, seen: &mut Seen) -> Result<(), Fault> {
        let Self { lease: Some(lease), state, .. } = self else { return Ok(()) };
        state.status = lease.connection.channel.progress.status;
        let row_count = if seen.error.is_some() { Some(-1) } else { seen.tally.row_count };
        state.diagnostics.row_count = row_count.unwrap_or(state.diagnostics.row_count);
        if let Some(name) = seen.schema.take() {
            state.schema = Some(name).filter(|name| !name.is_empty()).map(Arc::from);
            lease.connection.schema.clone_from(&state.schema);
        }
        if !seen.variables.is_empty() {
            seen.variables.retain(|(name, _)| name != "character_set_connection" && !is_insert_id(name));
            if seen.variables.iter().any(|(name, value)| !Variables::can_carry(name, value)) {
                lease.pins.add(PinReason::Variable);
            }
            state.variables = state.variables.with(seen.variables.iter().map(|(name, value)| (&**name, &**value)));
            lease.connection.variables = Arc::clone(&state.variables);
        }
        Ok(())
    }

    /// A `USE` runs without the client's old schema. If it failed and the hold goes on, that is needed after all.
    async fn keep_schema(&mut self) -> Result<(), Fault> {
        let Self { lease: Some(lease), state, .. } = self else { return Ok(()) };
        if lease.connection.schema != state.schema && (lease.in_transaction() || lease.may_pin()) {
            lease.connection.adopt(&state.variables, &state.schema);
            lease.connection.channel.settle().await?;
        }
        Ok(())
    }
}
