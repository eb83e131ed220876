//! Everything that MySQL would keep for a client. None of it needs a backend connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use holdup_wire::sql::Scanner;
use holdup_wire::{Command, Status};

use super::Attempt;
use super::client_conn::{ClientConn, Stage};
use super::diagnostics::Diagnostics;
use super::local::Deferred;
use super::login::{Challenge, Identity};
use super::statements::Statements;
use super::unseen::Unseen;
use crate::backend::{Backend, Charge, Schema, Variables};
use crate::fault::Fault;
use crate::server::Client;

pub(super) const TRANSACTION_FLAGS: Status =
    Status::SERVER_STATUS_IN_TRANS.union(Status::SERVER_STATUS_IN_TRANS_READONLY);

/// What follows a client from one connection to the next. A reset or a change of user starts it afresh.
pub(super) struct State {
    pub(super) variables: Arc<Variables>,
    pub(super) schema: Schema,
    /// From its last reply, without the flags of a transaction that has ended.
    pub(super) last_status: Status,
    pub(super) deferred: Deferred,
    pub(super) diagnostics: Diagnostics,
    pub(super) statements: Statements,
    pub(super) unseen: Unseen,
    /// For the current command, until it has a connection.
    pub(super) waiting_bytes: Charge,
}

impl State {
    pub(super) fn new((variables, status): &(Arc<Variables>, Status), schema: Schema) -> Self {
        Self {
            variables: Arc::clone(variables),
            schema,
            last_status: *status - TRANSACTION_FLAGS,
            deferred: Deferred::default(),
            diagnostics: Diagnostics::default(),
            statements: Statements::default(),
            unseen: Unseen::default(),
            waiting_bytes: Charge::default(),
        }
    }

    pub(super) fn autocommits(&self) -> bool {
        self.last_status.contains(Status::SERVER_STATUS_AUTOCOMMIT)
    }

    /// Whether the client's next transaction, or the one that is deferred, may not write.
    pub(super) fn is_read_only(&self) -> bool {
        let by_default = || ["transaction_read_only", "tx_read_only"].iter().any(|name| self.variables.is_on(name));
        self.deferred.begin == Some(true) || self.deferred.read_only.unwrap_or_else(by_default)
    }

    /// The status flags of a reply that the proxy makes itself.
    pub(super) fn status(&self) -> Status {
        const OF_SESSION: Status = Status::SERVER_STATUS_AUTOCOMMIT
            .union(Status::SERVER_STATUS_NO_BACKSLASH_ESCAPES)
            .union(Status::SERVER_STATUS_ANSI_QUOTES);
        let mut status = self.last_status & (OF_SESSION | TRANSACTION_FLAGS);
        if self.deferred.has_begun() {
            status |= Status::SERVER_STATUS_IN_TRANS;
            status.set(Status::SERVER_STATUS_IN_TRANS_READONLY, self.is_read_only());
        }
        status
    }
}

pub(super) struct Session<'a> {
    pub(super) client: &'a mut Client,
    pub(super) address: SocketAddr,
    pub(super) conn: ClientConn,
    pub(super) challenge: Challenge,
    pub(super) identity: Identity,
    pub(super) state: State,
    pub(super) scanner: Scanner,
    pub(super) attempt: Attempt,
    /// The server that was the primary at its last hold, kept so that the next needs no lock to find it.
    pub(super) known_primary: Option<Arc<Backend>>,
    /// When its last hold that may have written ended. No replica that is older than this may answer it.
    pub(super) last_write: Option<Instant>,
    /// The session is over, and the client is told why when it next speaks: then every driver is listening.
    pub(super) pending_fault: Option<Fault>,
}

impl Session<'_> {
    pub(super) fn end_command(&mut self) {
        self.state.waiting_bytes.clear();
        if let Some(routing) = std::mem::take(&mut self.attempt).routing {
            self.client.handle.activity.lock().abandonable_replica = None;
            if routing.reads > 0 {
                self.client.shared.cluster.count_reads(self.client.worker, routing.label, routing.route, routing.reads);
            }
        }
    }

    /// A command without a reply is dropped, as it belongs to state that is gone.
    pub(super) async fn deliver_pending_fault(&mut self, command: Command) -> Result<(), Fault> {
        self.skip_rest_of_request().await?;
        if command == Command::Ping {
            // A driver's pool asks only whether the connection lives, so it gets what an idle client would.
            self.conn.stage = Stage::Replied;
        }
        self.pending_fault.take_if(|_| command.is_answered()).map_or(Ok(()), Err)
    }

    /// A client sends all of a command before it reads the answer.
    pub(super) async fn skip_rest_of_request(&mut self) -> Result<(), Fault> {
        while self.conn.stage == Stage::Receiving {
            self.conn.read_piece(self.client.settings.config.packet_timeout, |_| {}).await?;
        }
        Ok(())
    }
}
