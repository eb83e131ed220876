//! Finds a client's prepared statement on the borrowed connection, or prepares it there.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use holdup_wire::{Command, Part, ProtocolError, StatementId, code};
use tokio::time::sleep;

use super::Exchange;
use super::relay::await_bytes;
use super::statements::{InUse, Text};
use super::translator::Treatment;
use crate::backend::{Connection, Prepared, Source};
use crate::cold_path::cold_path;
use crate::fault::{Fault, TOO_MANY_STATEMENTS};

/// Closing a statement gets no reply, so nothing tells when other connections have made room.
const PAUSES_FOR_ROOM: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(10), Duration::from_millis(100), Duration::from_millis(500)];

impl Exchange<'_> {
    pub(super) fn cache(&mut self, source: &Arc<Source>, prepared: Prepared) {
        let Connection { channel, statements, .. } = &mut *self.lease.connection;
        statements.put(source, prepared, |id| channel.close_statement(id));
    }

    /// Sends a prepare, and again if the server is at its limit and the pool's cached statements can make room.
    pub(super) async fn send_prepare(&mut self, payload: &[u8]) -> Result<(), Fault> {
        let Self { lease, conn, .. } = self;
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
            is_room_coming |= lease.slot.backend().pool.evict_statements();
            let Some(pause) = pauses.next().filter(|_| is_room_coming) else { return Ok(()) };
            match channel.answer(Command::Prepare).await {
                Ok(_) | Err(Fault::Server(_)) => statements.trim(0, |id| channel.close_statement(id)),
                Err(fault) => return Err(fault),
            }
            sleep(pause).await;
        }
    }

    /// Prepares with the schema and the settings that the client had when it did.
    pub(super) async fn prepare_again(&mut self, source: &Source) -> Result<Prepared, Fault> {
        let variables = Arc::clone(self.attempt.variables(self.state));
        self.lease.connection.adopt(&variables.parsing_like(&source.variables), &source.schema);
        let preparing = async {
            self.lease.connection.channel.settle().await?;
            self.send_prepare(&[&[code::PREPARE], &source.sql[..]].concat()).await?;
            let channel = &mut self.lease.connection.channel;
            if channel.link.unread().is_empty() {
                await_bytes(self.conn, channel).await?;
            }
            channel.answer(Command::Prepare).await
        };
        let answer = preparing.await;
        let connection = &mut self.lease.connection;
        if matches!(answer, Ok(_) | Err(Fault::Server(_))) {
            connection.adopt(&variables, &self.state.schema);
            connection.channel.settle().await.map_err(|_| ProtocolError::Expected("the client's schema to exist"))?;
        }
        match answer?.first {
            Some(Part::Prepared { id, .. }) => Ok(Prepared::new(id)),
            _ => Err(ProtocolError::Expected("the answer to a prepare").into()),
        }
    }

    /// The statement with this client's values in place of the connection's.
    pub(super) fn personalise(
        &mut self,
        Text { source, effects, .. }: &Text,
    ) -> Result<(Arc<Source>, Treatment), Fault> {
        Ok(match self.substitute(&source.sql, &effects.list)? {
            None => (Arc::clone(source), Treatment::default()),
            Some((sql, substitutions)) => (
                Source::new(sql, source.schema.clone(), Arc::clone(&source.variables)),
                Treatment { substitutions, ..Treatment::default() },
            ),
        })
    }

    pub(super) async fn find_prepared(&mut self, id: StatementId, source: &Arc<Source>) -> Result<Prepared, Fault> {
        if let Some(mut cached) = self.lease.connection.statements.take(source) {
            if cached.accepts(&self.state.statements.get(id)?.types.codes) {
                return Ok(cached);
            }
            self.lease.connection.channel.close_statement(cached.id);
        }
        cold_path(|| self.prepare_again(source)).await
    }

    pub(super) fn take_in_use(&mut self, id: StatementId) -> Option<InUse> {
        let (in_use, hold) = (self.state.statements.get(id).ok()?.in_use.take()?, &mut self.lease.hold);
        *(if matches!(in_use, InUse::Cursor(..)) { &mut hold.pins.cursors } else { &mut hold.half_sent_statements }) -=
            1;
        Some(in_use)
    }

    /// The statement that has the long data so far. An open cursor is closed instead.
    pub(super) fn take_long_data(&mut self, id: StatementId) -> Option<Prepared> {
        match self.take_in_use(id)? {
            InUse::LongData(prepared) => return Some(prepared),
            InUse::Cursor(prepared, _) => self.lease.connection.channel.close_statement(prepared.id),
        }
        None
    }

    pub(super) fn discard_in_use(&mut self, id: StatementId) {
        self.take_long_data(id).inspect(|prepared| self.lease.connection.channel.close_statement(prepared.id));
    }
}
