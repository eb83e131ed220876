//! Prepared statements. A client has its own ids, and a statement is prepared again wherever it runs.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use holdup_wire::sql::{Conditions, Control, Effects, Summary};
use holdup_wire::{Command, ParameterTypes, Part, ProtocolError, ServerError, StatementId, code, set_statement_id};
use tokio::time::sleep;

use super::Session;
use super::client_conn::Stage;
use super::relay::await_bytes;
use super::request::Request;
use super::statement::Work;
use super::translator::Treatment;
use crate::backend::{Charge, Connection, Prepared, Source};
use crate::cold_path::cold_path;
use crate::fault::{Fault, TOO_MANY_STATEMENTS};
use crate::net::LinkError;

/// MySQL's default `max_prepared_stmt_count`, which it applies to all clients together.
const MAX_STATEMENTS: usize = 16_382;
const MAX_TEXT_BYTES: usize = 64 << 20;

/// Closing a statement gets no reply, so nothing tells when other connections have made room.
const PAUSES_FOR_ROOM: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(10), Duration::from_millis(100), Duration::from_millis(500)];

/// What the proxy keeps for any statement, rounded up.
const STATEMENT_BYTES: usize = 2 * size_of::<Statement>() + size_of::<Text>() + size_of::<Source>();

/// What is known of a statement from its prepare.
struct Text {
    source: Arc<Source>,
    summary: Summary,
    effects: Effects,
    parameters: u16,
}

/// A statement on the borrowed connection that is this client's alone for now.
enum InUse {
    LongData(Prepared),
    Cursor(Prepared, Arc<Source>),
}

struct Statement {
    text: Arc<Text>,
    types: ParameterTypes,
    in_use: Option<InUse>,
    /// Long data gets no reply, so its error waits for the execution.
    error: Option<ServerError>,
    /// For `text`, and for `types` at their longest.
    charges: [Charge; 2],
}

#[derive(Default)]
pub(super) struct Statements {
    by_id: HashMap<StatementId, Statement>,
    last_id: u32,
    text_bytes: usize,
}

impl Statements {
    fn get(&mut self, id: StatementId) -> Result<&mut Statement, ServerError> {
        let id = if id == StatementId::LAST_PREPARED { StatementId(self.last_id) } else { id };
        self.by_id.get_mut(&id).ok_or_else(|| {
            ServerError::new(
                1243,
                b"HY000",
                format_args!("Unknown prepared statement handler ({}) given to holdup", id.0),
            )
        })
    }

    fn next_id(&mut self) -> StatementId {
        loop {
            self.last_id = self.last_id % (StatementId::LAST_PREPARED.0 - 1) + 1;
            if !self.by_id.contains_key(&StatementId(self.last_id)) {
                return StatementId(self.last_id);
            }
        }
    }

    /// The ids of cursors and long data would name other clients' statements on the next connection.
    pub(super) fn forget_connection(&mut self) {
        self.by_id.values_mut().for_each(|statement| statement.in_use = None);
    }

    pub(super) fn fail_next_execution(&mut self, id: StatementId, error: ServerError) {
        self.get(id).into_iter().for_each(|statement| statement.error = Some(error.clone()));
    }
}

fn cache_statement(connection: &mut Connection, source: &Arc<Source>, prepared: Prepared) {
    connection.statements.put(source, prepared, |id| connection.channel.close_statement(id));
}

impl Session<'_> {
    /// It always reaches the server, whose answer describes the tables as they are now.
    pub(super) async fn prepare(&mut self, request: &Request) -> Result<(), Fault> {
        let (sql, statements) = (&request.payload[1..], &mut self.state.statements);
        let id = statements.next_id();
        if self.conn.stage == Stage::Receiving {
            return Err(Fault::Unsupported("preparing a statement of 16 MB or more".into()));
        }
        if statements.by_id.len() >= MAX_STATEMENTS || statements.text_bytes + sql.len() > MAX_TEXT_BYTES {
            let message =
                format_args!("holdup: a client may keep {MAX_STATEMENTS} prepared statements, of 64 MiB in all");
            return Err(ServerError::new(1461, b"42000", message).into());
        }
        let (limit, mut charge) = (self.client.settings.config.pool.max_prepared_bytes, Charge::default());
        self.borrow(&request.summary, false, false, request.arrived).await?;
        let variables = Arc::clone(&self.state.variables);
        let dialect = variables.dialect;
        let is_looked_at = request.summary.needs_closer_look() || self.state.diagnostics.has_conditions();
        let effects = if is_looked_at { Effects::of(sql, dialect) } else { Effects::default() };
        if !charge.grow(&self.pool.prepared_bytes, STATEMENT_BYTES + sql.len() + effects.size_bytes(), limit) {
            return Err(Fault::PreparedBytes(limit));
        }
        self.send_prepare(&request.payload).await?;
        let treatment = Treatment { statement_id: Some(id), ..Treatment::default() };
        let seen = self.relay_reply(Command::Prepare, &treatment, &[]).await?;
        self.clear_conditions(Conditions::after(&effects.steps).max(Conditions::of_tableless(dialect)));
        if let Some((on_server, parameters)) = seen.prepared {
            let source = Source::new(sql.to_vec(), self.state.schema.clone(), variables);
            cache_statement(&mut self.lease()?.connection, &source, Prepared::new(on_server));
            let text = Arc::new(Text { source, summary: request.summary, effects, parameters });
            let (types, charges) = (ParameterTypes::default(), [charge, Charge::default()]);
            self.state.statements.text_bytes += sql.len();
            self.state.statements.by_id.insert(id, Statement { text, types, in_use: None, error: None, charges });
        }
        self.learn_from_command(Command::Prepare, seen).await
    }

    /// Sends a prepare, and again if the server is at its limit and the pool's cached statements can make room.
    async fn send_prepare(&mut self, payload: &[u8]) -> Result<(), Fault> {
        let Self { lease: Some(lease), conn, pool, .. } = self else { return Err(Fault::backend(LinkError::Closed)) };
        let Connection { channel, statements, .. } = &mut *lease.connection;
        let (mut pauses, mut is_room_coming) = (PAUSES_FOR_ROOM.into_iter(), false);
        loop {
            channel.enqueue(payload);
            channel.flush().await?;
            // A prepare can wait for a lock. What to do about a client that leaves meanwhile is the relay's business.
            let error = poll_fn(|cx| match channel.link.poll_error_code(cx) {
                Poll::Pending if conn.link.unread().is_empty() => conn.link.poll_fill(cx).map(|_| None),
                answer => answer,
            });
            if error.await != Some(TOO_MANY_STATEMENTS) {
                return Ok(());
            }
            is_room_coming |= pool.evict_statements();
            let Some(pause) = pauses.next().filter(|_| is_room_coming) else { return Ok(()) };
            match channel.answer(Command::Prepare).await {
                Ok(_) | Err(Fault::Server(_)) => statements.trim(0, |id| channel.close_statement(id)),
                Err(fault) => return Err(fault),
            }
            sleep(pause).await;
        }
    }

    /// Prepares with the schema and the settings that the client had when it did.
    async fn prepare_again(&mut self, source: &Source) -> Result<Prepared, Fault> {
        let (variables, schema) = (Arc::clone(&self.state.variables), self.state.schema.clone());
        self.lease()?.connection.adopt(&variables.parsing_like(&source.variables), &source.schema);
        let preparing = async {
            self.lease()?.connection.channel.settle().await?;
            self.send_prepare(&[&[code::PREPARE], &source.sql[..]].concat()).await?;
            let Self { lease: Some(lease), conn, .. } = self else { return Err(Fault::backend(LinkError::Closed)) };
            if lease.connection.channel.link.unread().is_empty() {
                await_bytes(conn, &mut lease.connection.channel).await?;
            }
            lease.connection.channel.answer(Command::Prepare).await
        };
        let answer = preparing.await;
        let connection = &mut self.lease()?.connection;
        if matches!(answer, Ok(_) | Err(Fault::Server(_))) {
            connection.adopt(&variables, &schema);
            connection.channel.settle().await.map_err(|_| ProtocolError::Expected("the client's schema to exist"))?;
        }
        match answer?.first {
            Some(Part::Prepared { id, .. }) => Ok(Prepared::new(id)),
            _ => Err(ProtocolError::Expected("the answer to a prepare").into()),
        }
    }

    pub(super) async fn execute(&mut self, request: &mut Request, id: StatementId, cursor: bool) -> Result<(), Fault> {
        let statement = self.state.statements.get(id)?;
        let text = Arc::clone(&statement.text);
        let exchanged = statement.types.exchange(&mut request.payload, text.parameters, self.conn.capabilities);
        let (limit, [_, charge]) = (self.client.settings.config.pool.max_prepared_bytes, &mut statement.charges);
        let growth = statement.types.size_bytes().saturating_sub(charge.bytes());
        if growth > 0 && !charge.grow(&self.pool.prepared_bytes, growth, limit) {
            statement.types = ParameterTypes::default();
            self.discard_in_use(id)?;
            return Err(Fault::PreparedBytes(limit));
        }
        if let Some(error) = statement.error.take() {
            self.discard_in_use(id)?;
            return Err(error.into());
        }
        exchanged.map_err(|_| ServerError::new(1210, b"HY000", "Incorrect arguments to COM_STMT_EXECUTE"))?;
        let Text { source, summary, effects, .. } = &*text;
        if let Some(Control::Kill { only_query, target }) = effects.control {
            return cold_path(|| self.kill(only_query, target)).await;
        }
        let mut work = Work::new(&source.sql, source.variables.dialect, summary, effects);
        work.opens_cursor = cursor;
        let risk = self.ready(&work, request.arrived).await?;
        let (source, mut treatment) = self.personalise(&text)?;
        treatment.visits_schema = source.schema != self.state.schema;
        let prepared = match self.take_in_use(id) {
            Some(InUse::LongData(prepared)) => prepared,
            Some(InUse::Cursor(prepared, _)) => {
                self.lease()?.connection.channel.close_statement(prepared.id);
                self.find_prepared(id, &source).await?
            }
            None => self.find_prepared(id, &source).await?,
        };
        let on_server = prepared.id;
        set_statement_id(&mut request.payload, on_server);
        // On the shelf it is closed in due course, whatever becomes of this command.
        cache_statement(&mut self.lease()?.connection, &source, prepared);
        if self.run(&work, risk, request.command, &request.payload, treatment, request).await? {
            let lease = self.lease()?;
            let prepared = lease.connection.statements.take(&source).unwrap_or_else(|| Prepared::new(on_server));
            lease.pins.cursors += 1;
            self.state.statements.get(id)?.in_use = Some(InUse::Cursor(prepared, source));
        }
        Ok(())
    }

    /// The statement with this client's values in place of the connection's.
    fn personalise(&mut self, Text { source, effects, .. }: &Text) -> Result<(Arc<Source>, Treatment), Fault> {
        Ok(match self.substitute(&source.sql, &effects.list)? {
            None => (Arc::clone(source), Treatment::default()),
            Some((sql, substitutions)) => (
                Source::new(sql, source.schema.clone(), Arc::clone(&source.variables)),
                Treatment { substitutions, ..Treatment::default() },
            ),
        })
    }

    async fn find_prepared(&mut self, id: StatementId, source: &Arc<Source>) -> Result<Prepared, Fault> {
        if let Some(mut cached) = self.lease()?.connection.statements.take(source) {
            if cached.accepts(&self.state.statements.get(id)?.types.codes) {
                return Ok(cached);
            }
            self.lease()?.connection.channel.close_statement(cached.id);
        }
        cold_path(|| self.prepare_again(source)).await
    }

    fn take_in_use(&mut self, id: StatementId) -> Option<InUse> {
        let (in_use, lease) = (self.state.statements.get(id).ok()?.in_use.take()?, self.lease.as_mut()?);
        *(if matches!(in_use, InUse::Cursor(..)) {
            &mut lease.pins.cursors
        } else {
            &mut lease.half_sent_statements
        }) -= 1;
        Some(in_use)
    }

    /// Drops a statement's cursor or long data.
    fn discard_in_use(&mut self, id: StatementId) -> Result<(), Fault> {
        if let Some(InUse::LongData(prepared) | InUse::Cursor(prepared, _)) = self.take_in_use(id) {
            self.lease()?.connection.channel.close_statement(prepared.id);
        }
        Ok(())
    }

    pub(super) fn close_statement(&mut self, id: StatementId) -> Result<(), Fault> {
        self.discard_in_use(id)?;
        let statements = &mut self.state.statements;
        statements.text_bytes -= statements.by_id.remove(&id).map_or(0, |closed| closed.text.source.sql.len());
        Ok(())
    }

    pub(super) async fn reset_statement(&mut self, id: StatementId) -> Result<(), Fault> {
        self.state.statements.get(id)?.error = None;
        self.discard_in_use(id)?;
        self.answer_ok().await
    }

    pub(super) async fn long_data(&mut self, request: &mut Request, id: StatementId) -> Result<(), Fault> {
        let statement = self.state.statements.get(id)?;
        statement.error.clone().map_or(Ok(()), Err)?;
        let text = Arc::clone(&statement.text);
        self.borrow(&text.summary.only_tag(), false, false, request.arrived).await?;
        let prepared = match self.take_in_use(id) {
            Some(InUse::LongData(prepared)) => prepared,
            other => {
                if let Some(InUse::Cursor(prepared, _)) = other {
                    self.lease()?.connection.channel.close_statement(prepared.id);
                }
                // A cached one may have seen other types, and by the execution it is too late to replace it.
                let (source, _) = self.personalise(&text)?;
                self.prepare_again(&source).await?
            }
        };
        set_statement_id(&mut request.payload, prepared.id);
        self.state.statements.get(id)?.in_use = Some(InUse::LongData(prepared));
        let lease = self.lease()?;
        (lease.half_sent_statements, lease.has_state) = (lease.half_sent_statements + 1, true);
        self.send(&request.payload, request).await
    }

    pub(super) async fn fetch(&mut self, request: &mut Request, id: StatementId) -> Result<(), Fault> {
        let Statement { text, in_use: Some(InUse::Cursor(prepared, _)), .. } = self.state.statements.get(id)? else {
            return Err(
                ServerError::new(1421, b"HY000", format_args!("The statement ({}) has no open cursor.", id.0)).into()
            );
        };
        set_statement_id(&mut request.payload, prepared.id);
        let summary = text.summary;
        self.borrow(&summary, false, false, request.arrived).await?;
        self.send(&request.payload, request).await?;
        let seen = self.relay_reply(request.command, &Treatment::default(), &[]).await?;
        if seen.error.is_some() {
            self.discard_in_use(id)?;
        } else if !seen.leaves_cursor()
            && let Some(InUse::Cursor(prepared, source)) = self.take_in_use(id)
        {
            cache_statement(&mut self.lease()?.connection, &source, prepared);
        }
        self.learn_from_command(request.command, seen).await
    }
}
