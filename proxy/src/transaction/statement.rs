//! Runs a query, and makes a connection ready for a query or an execution.

use std::time::Instant;

use holdup_wire::Command;
use holdup_wire::sql::{Effect, Effects, QueryText, Summary};

use super::classify::{Class, Work, effects_of};
use super::client_conn::Stage;
use super::request::Request;
use super::route::Route;
use super::translator::Treatment;
use super::{Exchange, Lease, Pipeline};
use crate::backend::variables::{TRACKING, assignment};
use crate::backend::{Channel, Risk};
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::stats::{PinReason, Role};

impl Pipeline<'_> {
    pub(super) async fn query(&mut self, request: &Request) -> Result<(), Fault> {
        let Some(start) = request.text_start else {
            return Err(Fault::Unsupported("query attributes that are malformed, or longer than 1 MiB".into()));
        };
        let (sql, summary) = (&request.payload[start..], &request.summary);
        let (dialect, is_cut) = (self.session.state.variables.dialect, self.session.conn.stage == Stage::Receiving);
        let (found, none) = (summary.needs_closer_look().then(|| effects_of(sql, dialect)), Effects::default());
        let effects = found.as_deref().unwrap_or(&none);
        if !is_cut
            && (effects.control.is_some() || effects.is_constant_set)
            && cold_path(|| self.answer_query(sql, effects, summary.tag)).await?
        {
            return Ok(());
        }
        if !self.charge_for_waiting(request.payload.len() + effects.size_bytes()) {
            return Err(Fault::WaitingBytes(self.session.client.settings.config.pool.max_waiting_bytes));
        }
        self.session.state.unseen.check_values(self.session.client.id, sql, &[])?;
        let mut work = Work::new(sql, dialect, summary, effects);
        work.is_cut = is_cut;
        let (mut exchange, risk) = self.ready(&work, request.arrived).await?;
        let (personal, substitutions) = exchange.substitute(sql, &effects.list)?.unzip();
        let personal = personal.map(|sql| [&request.payload[..start], &sql].concat());
        let treatment = Treatment { substitutions: substitutions.unwrap_or_default(), ..Treatment::default() };
        let payload = personal.as_deref().unwrap_or(&request.payload);
        exchange.run(&work, risk, (payload, &payload[start..]), treatment, request).await.map(drop)
    }

    /// Classifies a statement, routes it, borrows a connection and restores what it reads there.
    pub(super) async fn ready(&mut self, work: &Work<'_>, now: Instant) -> Result<(Exchange<'_>, Risk), Fault> {
        let mut class = self.session.classify(work, now, false)?;
        let route =
            if self.may_use_replica(work) { cold_path(|| self.route(work, now, true)).await? } else { Route::Primary };
        let is_new_hold;
        let lease = match route {
            Route::Primary => {
                is_new_hold = self.primary.is_none();
                self.switch_to(Role::Primary);
                self.fit_primary(work, &mut class, now).await?;
                self.primary.as_mut()
            }
            Route::Replica(read) => {
                (is_new_hold, class) = (true, Class::default());
                Some(
                    cold_path(|| self.session.borrow(&mut self.replica, Some(read), work.summary, class.needs, now))
                        .await?,
                )
            }
            Route::Snapshot => {
                (is_new_hold, class) = (false, Class::default());
                self.switch_to(Role::Replica);
                self.replica.as_mut()
            }
        };
        let mut exchange = self.session.with(lease.ok_or_else(Fault::no_connection)?);
        if !is_new_hold && exchange.lease.moved_read.is_some() {
            exchange.continue_hold(&work.summary.only_tag(), now);
            if exchange.client.meter.fenced_until.is_some() {
                cold_path(|| exchange.client.meter.outwait_fence()).await;
            }
            exchange.lease.connection.adopt(&exchange.state.variables, &exchange.state.schema);
        }
        if exchange.could_await_next_primary() && exchange.must_check_for_demotion(work, class) {
            cold_path(|| exchange.check_for_demotion()).await?;
        }
        if class.risk != Risk::default()
            || !work.effects.list.is_empty()
            || work.is_cut
            || class.needs.inserted_row
            || exchange.lease.hold.profiled.is_some()
            || exchange.state.diagnostics.has_conditions()
        {
            cold_path(|| exchange.restore(work, class, is_new_hold)).await?;
        }
        Ok((exchange, class.risk))
    }

    /// Borrowing may bring a newer catalogue, by which the statement needs more. A new hold can then start again.
    async fn fit_primary(&mut self, work: &Work<'_>, class: &mut Class, now: Instant) -> Result<(), Fault> {
        let (is_new_hold, id) = (self.primary.is_none(), self.session.client.id);
        let lease = self.session.on_primary(&mut self.primary, work.summary, class.needs, now).await?;
        let had_room = class.needs.pins;
        if class.version != Some(self.session.identity.account.catalogue.version()) {
            *class = self.session.classify(work, now, true)?;
            if class.version.is_none() && !is_new_hold {
                lease.connection.unseen_state = Some(id);
            }
        }
        let room = if class.needs.pins && !had_room { lease.allow_pin() } else { Ok(()) };
        if !is_new_hold {
            return room.map_err(Fault::PinRefused);
        }
        if room.is_err() || ((class.needs.pins || class.needs.no_leftovers) && !lease.connection.is_clean_for(id)) {
            cold_path(|| self.give_back()).await?;
            cold_path(|| self.check_out(work.summary, class.needs, Instant::now())).await?;
        }
        Ok(())
    }

    /// For a client with a connection to each: points `KILL` and the watchdog at the one in use.
    #[inline]
    pub(super) fn switch_to(&mut self, role: Role) {
        let Some(replica) = &mut self.replica else { return };
        let (used, other): (Option<&mut Lease>, _) = match role {
            Role::Primary => (self.primary.as_mut(), Some(replica)),
            Role::Replica => (Some(replica), self.primary.as_mut()),
        };
        self.session.attempt.role = role;
        let (client, channel) = (&self.session.client, used.map(|lease| &lease.connection.channel));
        client.handle.activity.lock().thread = channel.map(|channel| channel.thread);
        if let Some(Channel { thread, local_port, .. }) = channel {
            client.meter.use_thread((thread.id, thread.peer), *local_port, role == Role::Replica);
        }
        if let Some(progress) = other.map(|lease| &mut lease.connection.channel.progress) {
            (progress.has_client_counts, progress.has_client_found_rows) = (false, false);
        }
    }
}

impl Exchange<'_> {
    async fn restore(
        &mut self,
        work: &Work<'_>,
        Class { mut risk, needs, .. }: Class,
        is_new_hold: bool,
    ) -> Result<(), Fault> {
        if needs.backend_id {
            self.use_backend_id();
        } else {
            // Otherwise it is pinned whatever the profile says, and reading that would change its counts.
            self.read_profile().await?;
        }
        if needs.inserted_row {
            self.lease.hold.pins.add(PinReason::Variable);
        }
        self.check_user_variables(work, is_new_hold).await?;
        if risk.may_run_unseen {
            self.allow_for_unseen(risk).await?;
        }
        for name in work.calls().filter(|_| !risk.hides_state) {
            let calls = &mut self.lease.hold.calls;
            if !(calls.iter().any(|known| known == name) || self.identity.account.catalogue.current().trusts(name)) {
                calls.push(name.to_owned());
            }
        }
        risk.may_precede_unknown &= self.is_in_transaction() || self.lease.may_pin();
        // A trigger or a function only reads the id, and the connection's is zero already.
        let program_needs_id =
            (risk.uses_insert_id || risk.may_precede_unknown) && self.state.diagnostics.insert_id != 0;
        let names_id = work.effects.has(&Effect::UsesInsertId) && self.lease.moved_read.is_none();
        if program_needs_id || work.is_cut || names_id {
            self.restore_insert_id().await?;
        }
        self.prepare_conditions(work).await?;
        // Last, as each of the proxy's own statements changes them.
        self.restore_counts(work.effects, risk, is_new_hold).await
    }

    /// Whether the next statement runs in a transaction.
    fn is_in_transaction(&self) -> bool {
        self.state.deferred.has_begun() || !self.state.autocommits() || self.lease.in_transaction()
    }

    /// Sends a query or an execution over a connection that is ready, relays the reply and learns from it.
    ///
    /// `sql` is the text that `payload` runs. Returns whether the reply left a cursor open.
    pub(super) async fn run(
        &mut self,
        work: &Work<'_>,
        risk: Risk,
        (payload, sql): (&[u8], &[u8]),
        mut treatment: Treatment,
        request: &Request,
    ) -> Result<bool, Fault> {
        let command = request.command;
        if !work.effects.list.is_empty() {
            treatment.listings = self.listings(work.effects, command != Command::Query)?;
        }
        let in_transaction = self.is_in_transaction();
        (treatment.outlives_client, treatment.is_atomic) = (!work.can_be_cancelled(in_transaction), work.is_atomic());
        let could_be_recalled = self.state.deferred.is_empty() && !self.lease.hold.has_state;
        self.send_deferred().await?;
        treatment.has_own_tracking = work.effects.has(&Effect::TouchesTracking);
        if work.effects.has(&Effect::Administers) {
            treatment.administers = Some(Box::new(work.redefined()));
        }
        treatment.keeps_report = work.effects.is_constant_set && could_be_recalled && command == Command::Query;
        if treatment.has_own_tracking {
            let own = assignment(TRACKING.map(|(name, _)| (name, self.state.variables.get(name))));
            cold_path(|| self.lease.connection.channel.ask(own)).await?;
        }
        if !std::mem::replace(&mut self.attempt.is_counted, true) {
            let query = QueryText { sql: work.sql, is_whole: !work.is_cut, is_prepared: false, dialect: work.dialect };
            self.client.meter.count_statements(work.summary, &query);
        }
        let Lease { hold, connection, .. } = &mut *self.lease;
        hold.has_state |= !(work.summary.is_lone_dml() && connection.channel.progress.autocommits());
        hold.has_administered |= treatment.administers.is_some();
        hold.may_have_written |= work.may_write(risk);
        self.send(payload, request).await?;
        let rest_had_effects = work.is_cut && self.scan_rest(work.summary);
        let seen = self.relay_reply(command, &treatment, work.steps()).await?;
        self.lease.connection.channel.progress.has_client_counts = true;
        let has_cursor = work.opens_cursor && seen.leaves_cursor();
        if rest_had_effects {
            self.lease.hold.pins.add(PinReason::LongStatement);
        }
        if risk.needs_profile {
            self.note_profiled(work, sql, &seen);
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
