//! Answers that need no connection.

use std::borrow::Cow;

use holdup_wire::sql::{Conditions, Control, Effects, Opening, Tag};
use holdup_wire::{Capabilities, Completion, OkPacket, Status};

use super::session::TRANSACTION_FLAGS;
use super::{Exchange, Lease, Pipeline, Session};
use crate::cold_path::cold_path;
use crate::fault::{Fault, interrupted, says_read_only};

/// A transaction that the client believes in, and the server has yet to hear of. Its first statement will say whose
/// it is, so that the wait for a connection is already tagged.
#[derive(Debug, Default)]
pub(super) struct Deferred {
    pub(super) isolation: Option<&'static str>,
    pub(super) read_only: Option<bool>,
    /// Whether it has begun, and if so whether as `READ ONLY`.
    pub(super) begin: Option<bool>,
    pub(super) tag: Option<Tag>,
}

impl Deferred {
    pub(super) fn has_begun(&self) -> bool {
        self.begin.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.isolation.is_none() && self.read_only.is_none() && self.begin.is_none()
    }

    /// A replica takes its snapshot at once, while it is known to be current. A read-only server refuses `READ WRITE`.
    fn statements(
        &self,
        is_on_replica: bool,
        must_be_writable: bool,
    ) -> impl Iterator<Item = Cow<'static, str>> + use<> {
        let access = |read_only| if read_only { "SET TRANSACTION READ ONLY" } else { "SET TRANSACTION READ WRITE" };
        let begin = |read_only| match (is_on_replica, read_only) {
            (true, _) => "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT",
            (false, true) => "START TRANSACTION READ ONLY",
            (false, false) if must_be_writable => "START TRANSACTION READ WRITE",
            (false, false) => "START TRANSACTION",
        };
        let isolation = self.isolation.map(|level| format!("SET TRANSACTION ISOLATION LEVEL {level}").into());
        [isolation, self.read_only.map(access).map(Cow::from), self.begin.map(begin).map(Cow::from)]
            .into_iter()
            .flatten()
    }
}

impl Session<'_> {
    pub(super) async fn answer_ok(&mut self) -> Result<(), Fault> {
        self.answer(&[Completion::with_status(self.state.status())], &[]).await
    }

    /// Sends an OK packet for each result.
    pub(super) async fn answer(&mut self, results: &[Completion], report: &[u8]) -> Result<(), Fault> {
        let mut report = [&std::mem::take(&mut self.conn.owed_report), report].concat();
        let payloads = results.iter().map(|&completion| {
            let mut payload = Vec::new();
            OkPacket { completion, info: &[], report: &std::mem::take(&mut report) }.write(
                &mut payload,
                false,
                self.conn.capabilities,
            );
            payload
        });
        let payloads: Vec<_> = payloads.collect();
        self.state.diagnostics.row_count = 0;
        self.conn.send_messages(payloads.iter().map(Vec::as_slice)).await
    }

    async fn defer(&mut self, steps: &[Opening], tag: Option<Tag>) -> Result<(), Fault> {
        let mut results = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let deferred = &mut self.state.deferred;
            deferred.tag = deferred.tag.or(tag);
            match *step {
                Opening::Begin { read_only } => deferred.begin = Some(read_only),
                Opening::Characteristics { isolation, read_only } => {
                    (deferred.isolation, deferred.read_only) =
                        (isolation.or(deferred.isolation), read_only.or(deferred.read_only));
                }
            }
            let mut status = self.state.status();
            status.set(Status::SERVER_MORE_RESULTS_EXISTS, index + 1 < steps.len());
            results.push(Completion::with_status(status));
        }
        self.answer(&results, &[]).await
    }
}

impl Pipeline<'_> {
    /// Returns false if the query must go to the server.
    pub(super) async fn answer_query(
        &mut self,
        sql: &[u8],
        effects: &Effects,
        tag: Option<Tag>,
    ) -> Result<bool, Fault> {
        let (session, is_idle) = (&mut self.session, self.primary.is_none());
        let can_defer = is_idle && !session.state.variables.tracks_transactions;
        let multi_statements = session.identity.kind.flags.contains(Capabilities::CLIENT_MULTI_STATEMENTS);
        match &effects.control {
            Some(Control::Kill { only_query, target }) => self.kill(*only_query, *target).await?,
            Some(Control::ShowConditions(listing)) if session.state.diagnostics.has_conditions() => {
                return session.show_conditions(listing).await.map(|()| true);
            }
            Some(Control::Open(steps))
                if can_defer && !session.state.deferred.has_begun() && (steps.len() == 1 || multi_statements) =>
            {
                session.defer(steps, tag).await?;
            }
            Some(Control::End) if can_defer && session.state.variables.get("completion_type") == "NO_CHAIN" => {
                session.state.deferred = Deferred::default();
                session.state.last_status -= TRANSACTION_FLAGS;
                session.answer_ok().await?;
            }
            None if effects.is_constant_set && is_idle && session.state.deferred.is_empty() => {
                let state = &mut session.state;
                let Some(known) = session.identity.account.recall_set(&state.variables, &state.schema, sql) else {
                    return Ok(false);
                };
                (state.variables, state.last_status) = (known.variables.clone(), known.completion.status);
                session.answer(&[known.completion], &known.report).await?;
            }
            _ => return Ok(false),
        }
        let state = &mut self.session.state;
        state.diagnostics.clear_conditions(Conditions::of_tableless(state.variables.dialect));
        Ok(true)
    }
}

impl Exchange<'_> {
    /// Sends what is queued, then the deferred statements, and waits for all the answers: a statement must not run
    /// outside the transaction that the client believes in. After an error the transaction is still pending.
    pub(super) async fn send_deferred(&mut self) -> Result<(), Fault> {
        if !self.state.deferred.is_empty() || self.lease.is_out_of_step() {
            cold_path(|| self.settle_with_deferred()).await?;
        }
        if self.client.handle.is_interrupted() { Err(interrupted().into()) } else { Ok(()) }
    }

    async fn settle_with_deferred(&mut self) -> Result<(), Fault> {
        let must_be_writable = self.could_await_next_primary();
        let Lease { connection, hold, moved_read, .. } = &mut *self.lease;
        let (channel, is_on_replica) = (&mut connection.channel, moved_read.is_some());
        if self.state.deferred.is_empty() || (is_on_replica && channel.progress.in_transaction()) {
            return channel.settle().await;
        }
        self.state.deferred.statements(is_on_replica, must_be_writable).for_each(|sql| channel.enqueue_query(&*sql));
        channel.settle().await.inspect_err(|_| hold.is_spoiled = true).map_err(|fault| match fault {
            Fault::Server(error) if must_be_writable && says_read_only(&error) => Fault::Withheld(error),
            fault => fault,
        })?;
        hold.has_state = true;
        self.state.last_status = channel.progress.status;
        // The primary has yet to hear of a transaction that began on a replica.
        if !is_on_replica {
            self.attempt.deferred_before = Some(std::mem::take(&mut self.state.deferred));
        }
        Ok(())
    }
}
