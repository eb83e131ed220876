//! Runs a query, and makes a connection ready for a query or an execution.

use std::time::Instant;

use holdup_wire::Command;
use holdup_wire::sql::{Dialect, Effect, Effects, QueryText, SessionValue, Step, Summary, definitions};

use super::Session;
use super::client_conn::Stage;
use super::pins;
use super::request::Request;
use super::translator::Treatment;
use crate::backend::variables::{TRACKING, assignment};
use crate::backend::{Risk, Scope};
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::stats::PinReason;

/// SQL that is about to run.
pub(super) struct Work<'a> {
    pub(super) sql: &'a [u8],
    pub(super) dialect: Dialect,
    pub(super) summary: &'a Summary,
    pub(super) effects: &'a Effects,
    pub(super) opens_cursor: bool,
    /// Whether `sql` is only its start.
    pub(super) is_cut: bool,
    /// For SQL that got no closer look.
    plain_step: Step,
}

impl<'a> Work<'a> {
    pub(super) fn new(sql: &'a [u8], dialect: Dialect, summary: &'a Summary, effects: &'a Effects) -> Self {
        let plain_step = Step::plain(summary.verb, dialect);
        Self { sql, dialect, summary, effects, opens_cursor: false, is_cut: false, plain_step }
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
    fn redefined(&self) -> Scope {
        if self.is_cut { Scope::everything() } else { definitions(self.sql, self.dialect).into_iter().collect() }
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &str> {
        self.effects
            .list
            .iter()
            .filter_map(|effect| if let Effect::Calls(name) = effect { Some(&**name) } else { None })
    }
}

impl Session<'_> {
    pub(super) async fn query(&mut self, request: &Request) -> Result<(), Fault> {
        let Some(start) = request.text_start else {
            return Err(Fault::Unsupported("query attributes that are malformed, or longer than 1 MiB".into()));
        };
        let (sql, summary, dialect) = (&request.payload[start..], &request.summary, self.state.variables.dialect);
        let is_cut = self.conn.stage == Stage::Receiving;
        let effects = if summary.needs_closer_look() { Effects::of(sql, dialect) } else { Effects::default() };
        if !is_cut
            && (effects.control.is_some() || effects.is_constant_set)
            && cold_path(|| self.answer_query(sql, &effects, summary.tag)).await?
        {
            return Ok(());
        }
        if !self.charge_for_waiting(request.payload.len() + effects.size_bytes()) {
            return Err(Fault::WaitingBytes(self.client.settings.config.pool.max_waiting_bytes));
        }
        let work = Work { is_cut, ..Work::new(sql, dialect, summary, &effects) };
        let risk = self.ready(&work, request.arrived).await?;
        let (personal, substitutions) = self.substitute(sql, &effects.list)?.unzip();
        let personal = personal.map(|sql| [&request.payload[..start], &sql].concat());
        let treatment = Treatment { substitutions: substitutions.unwrap_or_default(), ..Treatment::default() };
        let payload = personal.as_deref().unwrap_or(&request.payload);
        self.run(&work, risk, Command::Query, payload, treatment, request).await.map(drop)
    }

    fn risk(&self, work: &Work<'_>) -> Risk {
        if work.effects.runs_no_program {
            return Risk::default();
        }
        let catalogue = self.identity.account.catalogue.current();
        let mut risk = catalogue.risk(work.sql, work.dialect, work.summary.writes > 0, work.calls());
        if work.is_cut {
            risk |= catalogue.risk_of_unread_text();
        }
        risk
    }

    /// Borrows a connection and restores what the statement reads.
    pub(super) async fn ready(&mut self, work: &Work<'_>, now: Instant) -> Result<Risk, Fault> {
        let effects = work.effects;
        if effects.has(&Effect::NamesColumnAfterValue) {
            return Err(Fault::Unsupported("CONNECTION_ID() and the like without an alias in CREATE TABLE".into()));
        }
        let is_new_hold = self.lease.is_none();
        let pins = work.opens_cursor || effects.list.iter().any(|effect| pins::reason(effect).is_some());
        self.borrow(work.summary, pins, effects.starts_with_use, now).await?;
        // Only now is the catalogue sure to be fresh.
        let risk = self.risk(work);
        if !is_new_hold && self.identity.account.catalogue.is_stale(now) {
            self.lease()?.connection.unseen_state = Some(self.client.id);
        }
        if risk != Risk::default() || !effects.list.is_empty() || work.is_cut || self.state.diagnostics.has_conditions()
        {
            cold_path(|| self.restore(work, risk, is_new_hold)).await?;
        }
        Ok(risk)
    }

    async fn restore(&mut self, work: &Work<'_>, risk: Risk, is_new_hold: bool) -> Result<(), Fault> {
        self.choose_id_source(work, risk, is_new_hold).await?;
        if risk.hides_state {
            self.make_room_for_pin(work.summary, is_new_hold).await?;
        }
        self.check_user_variables(work, is_new_hold).await?;
        if risk.may_run_unseen {
            self.note_unseen_write()?;
        }
        // A trigger or a function only reads the id, and the connection's is zero already.
        let program_needs_id = risk.uses_insert_id && self.state.diagnostics.insert_id != 0;
        if program_needs_id || work.is_cut || work.effects.has(&Effect::UsesInsertId) {
            self.restore_insert_id().await?;
        }
        self.prepare_conditions(work).await?;
        // Last, as each of the proxy's own statements changes them.
        self.restore_counts(work.effects, risk, is_new_hold).await
    }

    /// For a pin that showed only after the connection was borrowed. A new hold can start again, and wait for room.
    pub(super) async fn make_room_for_pin(&mut self, summary: &Summary, is_new_hold: bool) -> Result<(), Fault> {
        let (allowed, id) = (self.allow_pin(), self.client.id);
        if !is_new_hold || (allowed.is_ok() && self.lease()?.connection.is_clean_for(id)) {
            return allowed.map_err(Fault::PinRefused);
        }
        self.give_back().await?;
        self.borrow(summary, true, false, Instant::now()).await
    }

    /// Sends a query or an execution over a connection that is ready, relays the reply and learns from it.
    ///
    /// Returns whether the reply left a cursor open.
    pub(super) async fn run(
        &mut self,
        work: &Work<'_>,
        risk: Risk,
        command: Command,
        payload: &[u8],
        mut treatment: Treatment,
        request: &Request,
    ) -> Result<bool, Fault> {
        if !work.effects.list.is_empty() {
            treatment.listings = self.listings(work.effects, command != Command::Query)?;
        }
        treatment.outlives_client = work.summary.defines;
        let could_be_recalled = self.state.deferred.is_empty() && !self.lease()?.has_state;
        self.send_deferred().await?;
        treatment.has_own_tracking = work.effects.has(&Effect::TouchesTracking);
        if work.effects.has(&Effect::Administers) {
            treatment.administers = Some(Box::new(work.redefined()));
        }
        treatment.keeps_report = work.effects.is_constant_set && could_be_recalled && command == Command::Query;
        if treatment.has_own_tracking {
            let own = assignment(TRACKING.map(|(name, _)| (name, self.state.variables.get(name))));
            let channel = &mut self.lease()?.connection.channel;
            cold_path(|| channel.ask(own)).await?;
        }
        let query = QueryText { sql: work.sql, is_whole: !work.is_cut, is_prepared: false, dialect: work.dialect };
        self.client.meter.count_statements(work.summary, &query);
        let lease = self.lease()?;
        lease.has_state |= !(work.summary.is_lone_dml() && lease.connection.channel.progress.autocommits());
        lease.has_administered |= treatment.administers.is_some();
        self.send(payload, request).await?;
        let rest_had_effects = work.is_cut && self.scan_rest(work.summary);
        let seen = self.relay_reply(command, &treatment, work.steps()).await?;
        self.lease()?.connection.channel.progress.has_client_counts = true;
        let has_cursor = work.opens_cursor && seen.leaves_cursor();
        if rest_had_effects {
            self.lease()?.pins.add(PinReason::LongStatement);
        }
        self.learn_from_statement(work, risk, &treatment, seen).await?;
        Ok(has_cursor)
    }

    /// Counts what came after the buffered start of a query, and says whether that may have had effects.
    #[cold]
    fn scan_rest(&mut self, start: &Summary) -> bool {
        let (whole, now) = (self.scanner.so_far(), Instant::now());
        let rest =
            Summary { reads: whole.reads - start.reads, writes: whole.writes - start.writes, ..whole.only_tag() };
        self.continue_hold(&rest, now);
        whole.notable > start.notable || whole.statements > start.statements
    }
}
