//! The commands for prepared statements. A client has its own ids, and a statement is prepared again wherever it runs.

use std::sync::Arc;

use holdup_wire::sql::{Conditions, Control, Effects};
use holdup_wire::{Command, ParameterTypes, ServerError, StatementId, set_statement_id};

use super::Pipeline;
use super::checkout::Needs;
use super::classify::Work;
use super::client_conn::Stage;
use super::request::{BUFFERED_BYTES, Request};
use super::route::Route;
use super::statements::{InUse, STATEMENT_BYTES, Statement, Text};
use super::translator::Treatment;
use crate::backend::{Charge, Prepared, Source};
use crate::cold_path::cold_path;
use crate::fault::Fault;

impl Pipeline<'_> {
    /// It always reaches a server, whose answer describes the tables as they are now.
    pub(super) async fn prepare(&mut self, request: &Request) -> Result<(), Fault> {
        let (sql, summary, session) = (&request.payload[1..], &request.summary, &mut self.session);
        let id = session.state.statements.next_id(sql.len());
        if session.conn.stage == Stage::Receiving {
            return Err(Fault::Unsupported("preparing a statement of 16 MB or more".into()));
        }
        let (id, variables) = (id?, Arc::clone(&session.state.variables));
        // A closer look takes many times the memory of the text.
        let is_long = sql.len() > BUFFERED_BYTES;
        if is_long && summary.needs_closer_look() {
            return Err(Fault::Unsupported(
                "preparing over 1 MiB of anything but a plain SELECT, INSERT, UPDATE or DELETE".into(),
            ));
        }
        let is_looked_at = summary.needs_closer_look() || (session.state.diagnostics.has_conditions() && !is_long);
        let effects = if is_looked_at { Effects::of(sql, variables.dialect) } else { Effects::default() };
        let (limit, mut charge) = (session.client.settings.config.pool.max_prepared_bytes, Charge::default());
        if !charge.grow(
            &session.client.shared.prepared_bytes,
            STATEMENT_BYTES + sql.len() + effects.size_bytes(),
            limit,
        ) {
            return Err(Fault::PreparedBytes(limit));
        }
        let work = Work::new(sql, variables.dialect, summary, &effects);
        let route =
            if self.may_use_replica(&work) { self.route(&work, request.arrived, false).await? } else { Route::Primary };
        let mut exchange = if let Route::Replica(read) = route {
            let lease =
                self.session.borrow(&mut self.replica, Some(read), summary, Needs::default(), request.arrived).await?;
            self.session.with(lease)
        } else {
            self.check_out(summary, Needs::default(), request.arrived).await?
        };
        exchange.send_prepare(&request.payload).await?;
        let treatment = Treatment { statement_id: Some(id), ..Treatment::default() };
        let seen = exchange.relay_reply(Command::Prepare, &treatment, &[]).await?;
        let fate = Conditions::after(&effects.steps).max(Conditions::of_tableless(variables.dialect));
        exchange.state.diagnostics.clear_conditions(fate);
        if let Some((on_server, parameters)) = seen.prepared {
            let source = Source::new(sql.to_vec(), exchange.state.schema.clone(), variables);
            exchange.cache(&source, Prepared::new(on_server));
            exchange.state.statements.insert(id, Text { source, summary: *summary, effects, parameters }, charge);
        }
        exchange.learn_from_command(Command::Prepare, seen).await
    }

    pub(super) async fn execute(&mut self, request: &mut Request, id: StatementId, cursor: bool) -> Result<(), Fault> {
        let session = &mut self.session;
        let statement = session.state.statements.get(id)?;
        let (text, is_in_use) = (Arc::clone(&statement.text), statement.in_use.is_some());
        let exchanged = statement.types.exchange(&mut request.payload, text.parameters, session.conn.capabilities);
        let (limit, [_, charge]) = (session.client.settings.config.pool.max_prepared_bytes, &mut statement.charges);
        let growth = statement.types.size_bytes().saturating_sub(charge.bytes());
        if growth > 0 && !charge.grow(&session.client.shared.prepared_bytes, growth, limit) {
            statement.types = ParameterTypes::default();
            self.discard_in_use(id);
            return Err(Fault::PreparedBytes(limit));
        }
        if let Some(error) = statement.error.take() {
            self.discard_in_use(id);
            return Err(error.into());
        }
        exchanged.map_err(|_| ServerError::new(1210, b"HY000", "Incorrect arguments to COM_STMT_EXECUTE"))?;
        let Text { source, summary, effects, .. } = &*text;
        if let Some(Control::Kill { only_query, target }) = effects.control {
            return cold_path(|| self.kill(only_query, target)).await;
        }
        session.state.unseen.check_values(session.client.id, &source.sql, &request.payload)?;
        let mut work = Work::new(&source.sql, source.variables.dialect, summary, effects);
        (work.opens_cursor, work.needs_own_connection, work.schema) = (cursor, is_in_use, Some(&source.schema));
        let (mut exchange, risk) = self.ready(&work, request.arrived).await?;
        let (source, mut treatment) = exchange.personalise(&text)?;
        treatment.visits_schema = source.schema != exchange.state.schema;
        let prepared = match exchange.take_long_data(id) {
            Some(prepared) => prepared,
            None => exchange.find_prepared(id, &source).await?,
        };
        let on_server = prepared.id;
        set_statement_id(&mut request.payload, on_server);
        // In the cache it is closed in due course, whatever becomes of this command.
        exchange.cache(&source, prepared);
        if exchange.run(&work, risk, (&request.payload, &source.sql), treatment, request).await? {
            let prepared =
                exchange.lease.connection.statements.take(&source).unwrap_or_else(|| Prepared::new(on_server));
            exchange.lease.hold.pins.cursors += 1;
            exchange.state.statements.get(id)?.in_use = Some(InUse::Cursor(prepared, source));
        }
        Ok(())
    }

    /// Drops a statement's cursor or long data.
    fn discard_in_use(&mut self, id: StatementId) {
        self.primary.iter_mut().for_each(|lease| self.session.with(lease).discard_in_use(id));
    }

    pub(super) fn close_statement(&mut self, id: StatementId) {
        self.discard_in_use(id);
        self.session.state.statements.remove(id);
    }

    pub(super) async fn reset_statement(&mut self, id: StatementId) -> Result<(), Fault> {
        self.session.state.statements.get(id)?.error = None;
        self.discard_in_use(id);
        self.session.answer_ok().await
    }

    pub(super) async fn long_data(&mut self, request: &mut Request, id: StatementId) -> Result<(), Fault> {
        let statement = self.session.state.statements.get(id)?;
        statement.error.clone().map_or(Ok(()), Err)?;
        let text = Arc::clone(&statement.text);
        let mut exchange = self.check_out(&text.summary.only_tag(), Needs::default(), request.arrived).await?;
        let prepared = match exchange.take_long_data(id) {
            Some(prepared) => prepared,
            None => {
                // A cached one may have seen other types, and by the execution it is too late to replace it.
                let (source, _) = exchange.personalise(&text)?;
                exchange.prepare_again(&source).await?
            }
        };
        set_statement_id(&mut request.payload, prepared.id);
        exchange.state.statements.get(id)?.in_use = Some(InUse::LongData(prepared));
        let hold = &mut exchange.lease.hold;
        (hold.half_sent_statements, hold.has_state) = (hold.half_sent_statements + 1, true);
        exchange.send(&request.payload, request).await
    }

    pub(super) async fn fetch(&mut self, request: &mut Request, id: StatementId) -> Result<(), Fault> {
        let Statement { text, in_use: Some(InUse::Cursor(prepared, _)), .. } = self.session.state.statements.get(id)?
        else {
            return Err(
                ServerError::new(1421, b"HY000", format_args!("The statement ({}) has no open cursor.", id.0)).into()
            );
        };
        set_statement_id(&mut request.payload, prepared.id);
        let summary = text.summary;
        let mut exchange = self.check_out(&summary, Needs::default(), request.arrived).await?;
        exchange.send(&request.payload, request).await?;
        let seen = exchange.relay_reply(request.command, &Treatment::default(), &[]).await?;
        if seen.error.is_some() {
            exchange.discard_in_use(id);
        } else if !seen.leaves_cursor()
            && let Some(InUse::Cursor(prepared, source)) = exchange.take_in_use(id)
        {
            exchange.cache(&source, prepared);
        }
        exchange.learn_from_command(request.command, seen).await
    }
}
