//! Answers that need no connection.

use holdup_wire::sql::{Conditions, Control, Effects, Opening, Tag};
use holdup_wire::{Capabilities, Completion, OkPacket, Status};

use super::Session;
use crate::cold_path::cold_path;
use crate::fault::Fault;

/// A transaction that the client believes in, and the server has yet to hear of. Its first statement will say whose
/// it is, so that the wait for a connection is already tagged.
#[derive(Debug, Default)]
pub(super) struct Deferred {
    isolation: Option<&'static str>,
    read_only: Option<bool>,
    /// Whether it has begun, and if so whether as `READ ONLY`.
    begin: Option<bool>,
    pub(super) tag: Option<Tag>,
}

impl Deferred {
    pub(super) fn has_begun(&self) -> bool {
        self.begin.is_some()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.isolation.is_none() && self.read_only.is_none() && self.begin.is_none()
    }

    fn statements(&self) -> impl Iterator<Item = String> + use<> {
        let access = |read_only| if read_only { "READ ONLY" } else { "READ WRITE" };
        let steps = [
            self.isolation.map(|level| format!("SET TRANSACTION ISOLATION LEVEL {level}")),
            self.read_only.map(|read_only| format!("SET TRANSACTION {}", access(read_only))),
            self.begin
                .map(|read_only| if read_only { "START TRANSACTION READ ONLY" } else { "START TRANSACTION" }.into()),
        ];
        steps.into_iter().flatten()
    }
}

impl Session<'_> {
    /// The status flags of a reply that the proxy makes itself.
    pub(super) fn status(&self) -> Status {
        const OF_SESSION: Status = Status::SERVER_STATUS_AUTOCOMMIT
            .union(Status::SERVER_STATUS_NO_BACKSLASH_ESCAPES)
            .union(Status::SERVER_STATUS_ANSI_QUOTES);
        const OF_TRANSACTION: Status = Status::SERVER_STATUS_IN_TRANS.union(Status::SERVER_STATUS_IN_TRANS_READONLY);
        let mut status =
            self.state.status & if self.lease.is_some() { OF_SESSION | OF_TRANSACTION } else { OF_SESSION };
        if let Deferred { begin: Some(begun_read_only), read_only, .. } = self.state.deferred {
            let by_default =
                || ["transaction_read_only", "tx_read_only"].iter().any(|name| self.state.variables.is_on(name));
            status |= Status::SERVER_STATUS_IN_TRANS;
            status
                .set(Status::SERVER_STATUS_IN_TRANS_READONLY, begun_read_only || read_only.unwrap_or_else(by_default));
        }
        status
    }

    pub(super) async fn answer_ok(&mut self) -> Result<(), Fault> {
        self.answer(&[Completion::with_status(self.status())], &[]).await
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

    /// Returns false if the query must go to the server.
    pub(super) async fn answer_query(
        &mut self,
        sql: &[u8],
        effects: &Effects,
        tag: Option<Tag>,
    ) -> Result<bool, Fault> {
        let can_defer = self.lease.is_none() && !self.state.variables.tracks_transactions;
        let multi_statements = self.identity.kind.flags.contains(Capabilities::CLIENT_MULTI_STATEMENTS);
        match &effects.control {
            Some(Control::Kill { only_query, target }) => self.kill(*only_query, *target).await?,
            Some(Control::ShowConditions(listing)) if self.state.diagnostics.has_conditions() => {
                return self.show_conditions(listing).await.map(|()| true);
            }
            Some(Control::Open(steps))
                if can_defer && !self.state.deferred.has_begun() && (steps.len() == 1 || multi_statements) =>
            {
                self.defer(steps, tag).await?;
            }
            Some(Control::End) if can_defer && self.state.variables.get("completion_type") == "NO_CHAIN" => {
                self.state.deferred = Deferred::default();
                self.answer_ok().await?;
            }
            None if effects.is_constant_set && self.lease.is_none() && self.state.deferred.is_empty() => {
                let Some(known) = self.identity.account.recall_set(&self.state.variables, &self.state.schema, sql)
                else {
                    return Ok(false);
                };
                (self.state.variables, self.state.status) = (known.variables.clone(), known.completion.status);
                self.answer(&[known.completion], &known.report).await?;
            }
            _ => return Ok(false),
        }
        self.clear_conditions(Conditions::of_tableless(self.state.variables.dialect));
        Ok(true)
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
            let mut status = self.status();
            status.set(Status::SERVER_MORE_RESULTS_EXISTS, index + 1 < steps.len());
            results.push(Completion::with_status(status));
        }
        self.answer(&results, &[]).await
    }

    /// Sends what is queued, then the deferred statements, and waits for all the answers: a statement must not run
    /// outside the transaction that the client believes in. After an error the transaction is still pending.
    pub(super) async fn send_deferred(&mut self) -> Result<(), Fault> {
        if !self.state.deferred.is_empty() || self.lease()?.is_out_of_step() {
            cold_path(|| self.settle_with_deferred()).await?;
        }
        if self.is_interrupted() { Err(super::lease::interrupted().into()) } else { Ok(()) }
    }

    async fn settle_with_deferred(&mut self) -> Result<(), Fault> {
        if self.state.deferred.is_empty() {
            return self.lease()?.connection.channel.settle().await;
        }
        let statements = self.state.deferred.statements();
        let lease = self.lease()?;
        statements.for_each(|sql| lease.connection.channel.enqueue_query(sql));
        if let Err(fault) = lease.connection.channel.settle().await {
            self.abandon_lease();
            return Err(fault);
        }
        lease.has_state = true;
        self.state.status = lease.connection.channel.progress.status;
        self.state.deferred = Deferred::default();
        Ok(())
    }
}
