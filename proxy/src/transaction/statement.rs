//! Runs a query, and makes a connection ready for a query or an execution.

use std::time::Instant;

use holdup_wire::sql::{Control, Dialect, Effect, Effects, QueryText, SessionValue, Summary, definitions};
use holdup_wire::{Command, query_payload};

use super::Session;
use super::front::Stage;
use super::pins;
use super::request::Request;
use super::translator::Treatment;
use crate::detour::detour;
use crate::fault::Fault;
use crate::pool::variables::{TRACKING, assignment};
use crate::pool::{Risk, Scope};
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
    /// It stands in for a statement that reads the last one's conditions, and so must leave them.
    pub(super) keeps_conditions: bool,
}

impl Work<'_> {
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
        let is_cut = self.front.stage == Stage::Receiving;
        let effects = if summary.notable > 0 { Effects::of(sql, dialect) } else { Effects::default() };
        let work =
            Work { sql, dialect, summary, effects: &effects, opens_cursor: false, is_cut, keeps_conditions: false };
        if !is_cut && (effects.control.is_some() || effects.is_constant_set) {
            if detour(|| self.answer_query(sql, &effects, summary.tag)).await? {
                return Ok(());
            }
            if let Some(sql) = self.stand_in(&work)? {
                let (effects, payload) = (Effects::of(&sql, dialect), query_payload(&sql, self.front.capabilities));
                let work = Work { sql: &sql, effects: &effects, keeps_conditions: true, ..work };
                return detour(|| self.run_query(&work, &payload, Treatment::default(), request)).await;
            }
        }
        match self.substitute(sql, &effects.list)? {
            None => self.run_query(&work, &request.payload, Treatment::default(), request).await,
            Some((sql, substitutions)) => {
                let payload = [&request.payload[..start], &sql].concat();
                detour(|| self.run_query(&work, &payload, Treatment { substitutions, ..Treatment::default() }, request))
                    .await
            }
        }
    }

    /// Other SQL that gives the same answer from the client's own diagnostics.
    fn stand_in(&self, work: &Work<'_>) -> Result<Option<Vec<u8>>, Fault> {
        let diagnostics = &self.state.diagnostics;
        match &work.effects.control {
            Some(Control::CountConditions { only_errors }) => {
                let (value, name) = if *only_errors {
                    (SessionValue::ErrorCount, "error")
                } else {
                    (SessionValue::WarningCount, "warning")
                };
                let count = diagnostics.expression(value, 0, work.dialect.is_mariadb());
                Ok(Some(format!("SELECT {count} AS `@@session.{name}_count`").into()))
            }
            Some(Control::GetDiagnostics(items)) => {
                let sql = diagnostics.assignments(work.sql, items, self.state.variables.results_charset());
                sql.map(Some).ok_or_else(|| Fault::Unsupported("this item of GET DIAGNOSTICS".into()))
            }
            _ => Ok(None),
        }
    }

    async fn run_query(
        &mut self,
        work: &Work<'_>,
        payload: &[u8],
        treatment: Treatment,
        request: &Request,
    ) -> Result<(), Fault> {
        let risk = self.ready(work, request.arrived).await?;
        self.run(work, risk, Command::Query, payload, treatment, request).await.map(drop)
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
        if effects.has(&Effect::ReadsConditions) && self.state.diagnostics.has_conditions() {
            return Err(Fault::Unsupported("reading the last statement's conditions in this form".into()));
        }
        let is_new_hold = self.lease.is_none();
        let pins = work.opens_cursor || effects.list.iter().any(|effect| pins::reason(effect).is_some());
        self.borrow(work.summary, pins, effects.starts_with_use, now).await?;
        // Only now is the catalogue sure to be fresh.
        let risk = self.risk(work);
        if risk.hides_state {
            detour(|| self.make_room_for_pin(work.summary, is_new_hold)).await?;
        }
        if risk.may_run_unseen || (!is_new_hold && self.identity.account.catalogue.is_stale(now)) {
            self.lease()?.connection.unseen_state = Some(self.client.id);
        }
        if risk.reads_counts && is_new_hold {
            // A program would read the last client's.
            self.lease()?.connection.channel.enqueue_query("SELECT 1 FROM DUAL WHERE 0");
        }
        if risk.uses_insert_id || work.is_cut || effects.has(&Effect::UsesInsertId) {
            self.restore_insert_id()?;
        }
        if effects.has(&Effect::ReadsConditions) {
            // It clears the last client's conditions. MariaDB keeps them unless a table is used.
            self.lease()?.connection.channel.enqueue_query("DO (SELECT 1 FROM (SELECT 1) AS t)");
        }
        Ok(risk)
    }

    /// For a pin that showed only after the connection was borrowed. A new hold can start again, and wait for room.
    async fn make_room_for_pin(&mut self, summary: &Summary, is_new_hold: bool) -> Result<(), Fault> {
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
        let could_be_recalled = self.state.deferred.is_empty() && !self.lease()?.has_state;
        self.send_deferred().await?;
        treatment.has_own_tracking = work.effects.has(&Effect::TouchesTracking);
        if work.effects.has(&Effect::Administers) {
            treatment.administers = Some(Box::new(work.redefined()));
        }
        treatment.keeps_report =
            work.effects.is_constant_set && could_be_recalled && command == Command::Query && !work.keeps_conditions;
        if treatment.has_own_tracking {
            let own = assignment(TRACKING.map(|(name, _)| (name, self.state.variables.get(name))));
            let channel = &mut self.lease()?.connection.channel;
            detour(|| channel.ask(own)).await?;
        }
        let query = QueryText { sql: work.sql, is_whole: !work.is_cut, is_prepared: false, dialect: work.dialect };
        self.client.meter.count_statements(work.summary, &query);
        let lease = self.lease()?;
        lease.has_state |= !(work.summary.is_lone_dml() && lease.connection.channel.progress.autocommits());
        lease.has_administered |= treatment.administers.is_some();
        self.send(payload, request).await?;
        let rest_had_effects = work.is_cut && self.scan_rest(work.summary);
        let seen = self.relay_reply(command, &treatment).await?;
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
