//! Learns what a command changed: carries what can be carried, and pins for the rest.

use std::sync::Arc;
use std::time::Instant;

use holdup_wire::sql::Effect;
use holdup_wire::{Capabilities, Change, Command, OkPacket};

use super::Exchange;
use super::classify::Work;
use super::hold_state::Replied;
use super::pins::{self, is_insert_id};
use super::translator::{Seen, Treatment};
use crate::backend::variables::{RESULTS, TRACKING, assignment};
use crate::backend::{Risk, SetOutcome, Variables};
use crate::cold_path::cold_path;
use crate::fault::{Fault, TOO_MANY_STATEMENTS, says_read_only};
use crate::stats::PinReason;

impl Exchange<'_> {
    /// For a command that runs no SQL.
    pub(super) async fn learn_from_command(&mut self, command: Command, mut seen: Seen) -> Result<(), Fault> {
        if seen.error.is_some() || (seen.warnings > 0 && matches!(command, Command::Prepare | Command::Fetch(_))) {
            self.collect_conditions(&mut seen).await?;
        }
        if let (Command::SetOption { multi_statements }, None) = (command, &seen.error) {
            self.identity.kind.flags.set(Capabilities::CLIENT_MULTI_STATEMENTS, multi_statements);
            self.lease.connection.kind.flags.set(Capabilities::CLIENT_MULTI_STATEMENTS, multi_statements);
        }
        self.carry(&mut seen);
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
            self.lease.slot.backend().pool.found_read_only();
        }
        if seen.error.as_ref().is_some_and(|error| error.code == TOO_MANY_STATEMENTS) {
            self.lease.slot.backend().pool.evict_statements();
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
        let (schema, progress) = (&self.state.schema, self.lease.connection.channel.progress);
        let replied = Replied { work, risk, treatment, seen: &seen, schema, progress };
        self.lease.hold.apply(&replied);
        if !replied.may_have_effects() {
            self.carry(&mut seen);
            return Ok(());
        }
        let effects = if replied.never_ran() { &[][..] } else { &work.effects.list };
        cold_path(|| self.learn_effects(work, effects, treatment, seen)).await
    }

    /// Asks the server for what the reply did not show, and carries all that can be.
    async fn learn_effects(
        &mut self,
        work: &Work<'_>,
        effects: &[Effect],
        treatment: &Treatment,
        mut seen: Seen,
    ) -> Result<(), Fault> {
        if work.calls().next().is_some() {
            self.lease.hold.called = Some(Instant::now());
        }
        let (before, schema) = (Arc::clone(&self.state.variables), self.state.schema.clone());
        self.read_unreported(effects, treatment, work.summary.statements <= 1 && seen.error.is_some(), &mut seen)
            .await?;
        let (last, report) = (seen.last, std::mem::take(&mut seen.report));
        let is_clean = seen.error.is_none() && seen.warnings == 0;
        self.carry(&mut seen);
        self.keep_schema().await?;
        if self.state.variables.parsing != before.parsing {
            self.lease.hold.pins.note_new_syntax();
        }
        if effects.iter().any(|effect| matches!(effect, Effect::TakesLock(_) | Effect::ReleasesLock)) {
            self.check_named_locks().await?;
        }

        let depends_on_nothing_else = effects.iter().all(|effect| match effect {
            Effect::Sets(name) | Effect::ReadsVariable(name) => Variables::is_carried(name),
            effect => matches!(effect, Effect::ExplainsChange | Effect::TouchesTracking),
        });
        let lease = &mut *self.lease;
        let left_nothing = !lease.in_transaction() && lease.hold.pins.cleanup == pins::Cleanup::Nothing;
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
        let answer = self.lease.connection.channel.ask("SET SESSION sql_notes = @@sql_notes").await?;
        for change in OkPacket::parse(&answer.end)?.changes() {
            Some(change?.0).filter(|change| *change != Change::Something).inspect(|change| seen.note(change));
        }
        if work.summary.statements == 1 && work.effects.has(&Effect::BorrowsVariables) {
            seen.variables.retain(|(name, _)| Variables::is_carried(name));
        }
        Ok(())
    }

    async fn check_named_locks(&mut self) -> Result<(), Fault> {
        let lease = &mut *self.lease;
        let mut names = std::mem::take(&mut lease.hold.pins.named_locks);
        names.sort();
        names.dedup();
        let tests: Vec<_> =
            names.iter().map(|name| [b"IS_USED_LOCK(", &name[..], b") = CONNECTION_ID()"].concat()).collect();
        if tests.is_empty() {
            return Ok(());
        }
        match lease.connection.channel.select(&tests).await {
            Ok(held) => lease
                .hold
                .pins
                .named_locks
                .extend(names.into_iter().zip(held).filter(|(_, held)| held == "1").map(|(name, _)| name)),
            // One of the names is not valid, and the others may be.
            Err(Fault::Server(_)) => lease.hold.pins.has_unknown_lock = true,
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
        let lease = &mut *self.lease;
        // A stored program has changed what the pool depends on.
        if !treatment.has_own_tracking && tracking.into_iter().any(is_reported) {
            lease.hold.pins.add(PinReason::StoredProgram);
        }
        if !names.iter().all(|name| Variables::is_carried(name)) {
            lease.hold.pins.add(PinReason::Variable);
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
    fn carry(&mut self, seen: &mut Seen) {
        let Self { lease, state, .. } = self;
        state.last_status = lease.connection.channel.progress.status;
        let row_count = if seen.error.is_some() { Some(-1) } else { seen.tally.row_count };
        state.diagnostics.row_count = row_count.unwrap_or(state.diagnostics.row_count);
        if let Some(name) = seen.schema.take() {
            state.schema = Some(name).filter(|name| !name.is_empty()).map(Arc::from);
            lease.connection.schema.clone_from(&state.schema);
        }
        if !seen.variables.is_empty() {
            seen.variables.retain(|(name, _)| name != "character_set_connection" && !is_insert_id(name));
            if seen.variables.iter().any(|(name, value)| !Variables::can_carry(name, value)) {
                lease.hold.pins.add(PinReason::Variable);
            }
            let (own, is_moved) = (Arc::clone(&lease.connection.variables), lease.moved_read.is_some());
            // A replica's connection has a `lock_wait_timeout` that is not the client's, and a hint has it reported.
            let reported = seen.variables.iter().map(|(name, value)| (&**name, &**value));
            let changes =
                reported.filter(|(name, value)| !(is_moved && (*name, *value) == ("lock_wait_timeout", own.get(name))));
            state.variables = state.variables.with(changes.clone());
            lease.connection.variables = if is_moved { own.with(changes) } else { Arc::clone(&state.variables) };
        }
    }

    /// A `USE` runs without the client's old schema. If it failed and the hold goes on, that is needed after all.
    async fn keep_schema(&mut self) -> Result<(), Fault> {
        let Self { lease, state, .. } = self;
        if lease.connection.schema != state.schema && (lease.in_transaction() || lease.may_pin()) {
            lease.connection.adopt(&state.variables, &state.schema);
            lease.connection.channel.settle().await?;
        }
        Ok(())
    }
}
