//! Transaction mode: clients borrow the pool's connections, one hold at a time, and cannot tell.
//!
//! A [`Session`] is everything that MySQL would keep for the client. Each command passes through these steps:
//!
//! | File | Step |
//! |---|---|
//! | `request` | reads it from the client |
//! | `local` | answers it without a connection, if that gives the same answer |
//! | `lease` | borrows a connection and gives it the client's variables and schema |
//! | `statement`, `prepared` | restore what else it needs, and send it |
//! | `relay` | passes the reply on, in the form that the client agreed on |
//! | `state_tracking` | learns what it changed, and pins what cannot be carried |
//! | `lease` | gives the connection back, unless a transaction or a pin keeps it |

mod client_conn;
mod counts;
mod diagnostics;
mod kill;
mod lease;
mod local;
mod login;
mod pins;
mod prepared;
mod relay;
mod request;
mod state_tracking;
mod statement;
mod translator;
mod unseen;
mod watchdog;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use holdup_wire::sql::{Scanner, Summary};
use holdup_wire::{Command, Status, code};

use self::client_conn::{ClientConn, Stage};
use self::diagnostics::Diagnostics;
use self::lease::Lease;
use self::local::Deferred;
use self::login::{Challenge, Identity};
use self::prepared::Statements;
use self::request::Request;
use self::unseen::Unseen;
use self::watchdog::Watchdog;
use crate::auth::greeting::farewell;
use crate::backend::{Charge, Pool, Schema, Variables};
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::net::Link;
use crate::server::{Client, Signal};

/// What follows a client from one connection to the next. A reset or a change of user starts it afresh.
struct State {
    variables: Arc<Variables>,
    schema: Schema,
    /// From its last reply.
    status: Status,
    deferred: Deferred,
    diagnostics: Diagnostics,
    statements: Statements,
    unseen: Unseen,
    /// For the current command, until it has a connection.
    waiting_bytes: Charge,
}

impl State {
    fn new((variables, status): &(Arc<Variables>, Status), schema: Schema) -> Self {
        Self {
            variables: Arc::clone(variables),
            schema,
            status: *status,
            deferred: Deferred::default(),
            diagnostics: Diagnostics::default(),
            statements: Statements::default(),
            unseen: Unseen::default(),
            waiting_bytes: Charge::default(),
        }
    }
}

struct Session<'a> {
    client: &'a mut Client,
    address: SocketAddr,
    pool: Arc<Pool>,
    conn: ClientConn,
    challenge: Challenge,
    identity: Identity,
    state: State,
    lease: Option<Lease>,
    scanner: Scanner,
    /// The session is over, and the client is told why when it next speaks: then every driver is listening.
    pending_fault: Option<Fault>,
}

pub(crate) async fn serve(link: Link, address: SocketAddr, client: &mut Client, pool: Arc<Pool>) -> Result<(), Fault> {
    let mut session = cold_path(|| Session::log_in(link, address, client, pool)).await?;
    let ended = session.serve_commands().await;
    if let Err(fault) = &ended
        && session.conn.stage != Stage::Replying
        && let Some(error) = fault.parting_error(session.conn.stage != Stage::Replied)
    {
        cold_path(|| farewell(&mut session.conn.link, error)).await;
    }
    cold_path(|| session.leave()).await;
    ended
}

impl Session<'_> {
    async fn serve_commands(&mut self) -> Result<(), Fault> {
        let mut watchdog = Watchdog::new(self.client, &self.pool);
        let mut request = Request::default();
        while self.await_request().await? {
            if self.client.handle.take(Signal::Reload) {
                self.client.settings = self.client.shared.settings();
                self.scanner = Scanner::new(Arc::clone(&self.client.settings.tag_keys));
            }
            self.read_request(&mut request).await?;
            if request.command == Command::Quit {
                break;
            }
            self.client.handle.command.fetch_add(1, Ordering::Relaxed);
            let (arrived, stall_timeout) = (request.arrived, self.client.settings.config.pool.stall_timeout);
            let result = tokio::select! {
                biased;
                result = self.handle(&mut request) => result,
                fault = watchdog.expired(arrived, stall_timeout) => Err(fault),
            };
            if let Err(fault) = result {
                let recovering = cold_path(|| self.recover(&request, fault));
                tokio::select! {
                    biased;
                    result = recovering => result?,
                    fault = watchdog.expired(arrived, stall_timeout) => return Err(fault),
                }
            }
            request.clear();
            self.state.waiting_bytes.clear();
        }
        Ok(())
    }

    async fn handle(&mut self, request: &mut Request) -> Result<(), Fault> {
        if self.pending_fault.is_some() {
            // A command without a reply belongs to state that is gone.
            cold_path(|| self.skip_rest_of_request()).await?;
            if request.command == Command::Ping {
                // A driver's pool asks only whether the connection lives, so it gets what an idle client would.
                self.conn.stage = Stage::Replied;
            }
            return self.pending_fault.take_if(|_| request.command.is_answered()).map_or(Ok(()), Err);
        }
        if std::mem::take(&mut request.is_over_quota) {
            return Err(Fault::WaitingBytes(self.client.settings.config.pool.max_waiting_bytes));
        }
        match request.command {
            Command::Query => self.query(request).await?,
            Command::Execute { .. } if request.payload.first() == Some(&code::MARIADB_BULK_EXECUTE) => {
                return Err(Fault::Unsupported("bulk execution".into()));
            }
            Command::Execute { id, cursor } => self.execute(request, id, cursor).await?,
            Command::Prepare => cold_path(|| self.prepare(request)).await?,
            Command::CloseStatement(id) => self.close_statement(id)?,
            Command::ResetStatement(id) => cold_path(|| self.reset_statement(id)).await?,
            Command::LongData(id) => cold_path(|| self.long_data(request, id)).await?,
            Command::Fetch(id) => cold_path(|| self.fetch(request, id)).await?,
            Command::Ping if self.lease.is_none() => cold_path(|| self.answer_ok()).await?,
            Command::Kill(id) => cold_path(|| self.kill(false, Some(id.into()))).await?,
            Command::Reset => cold_path(|| self.reset_to_current_defaults()).await?,
            Command::ChangeUser => cold_path(|| self.change_user(request)).await?,
            Command::Stream => return Err(Fault::Unsupported("replication and cloning".into())),
            _ => cold_path(|| self.other_command(request)).await?,
        }
        self.conclude().await
    }

    /// Answers a command with an error, if the client can go on as it would after one from MySQL.
    async fn recover(&mut self, request: &Request, fault: Fault) -> Result<(), Fault> {
        let is_running = self.lease.as_ref().is_some_and(Lease::is_out_of_step);
        if is_running && self.conn.has_finished && matches!(fault, Fault::ClientLost(_)) {
            self.cancel_statement().await;
        }
        let is_broken = fault.breaks_connection() || is_running;
        let lost_state = is_broken && self.abandon_lease();
        if self.conn.stage == Stage::Receiving && !matches!(fault, Fault::ClientLost(_) | Fault::PacketTimeout(_)) {
            self.skip_rest_of_request().await?;
        }
        if fault.ends_session() || lost_state || self.conn.stage != Stage::Received {
            return Err(fault);
        }
        self.client.shared.report(self.address, &fault);
        let error = fault.to_error();
        if let Command::LongData(id) = request.command {
            self.state.statements.fail_next_execution(id, error);
        } else if request.command.is_answered() {
            self.conn.send_messages([&error.to_payload()[..]]).await?;
            self.state.diagnostics.note_refusal();
        }
        self.lease.iter_mut().for_each(|lease| lease.failed = true);
        self.conclude().await
    }

    /// A reset takes the global variables as they are now.
    async fn reset_to_current_defaults(&mut self) -> Result<(), Fault> {
        self.end_lease().await;
        let Identity { kind, account, profile, .. } = &self.identity;
        if let Some(current) = account.refresh(profile, &kind.user, &self.pool, &self.client.settings).await {
            self.identity.profile = current;
        }
        // The server keeps this one through a reset.
        let found_rows = self.state.diagnostics.found_rows;
        self.reset().await.map(|()| self.state.diagnostics.found_rows = found_rows)
    }

    /// Commands that change nothing but the schema or an option, or that the server will refuse.
    async fn other_command(&mut self, request: &Request) -> Result<(), Fault> {
        let leaves_schema = request.command == Command::UseSchema;
        self.borrow(&Summary::default(), false, leaves_schema, request.arrived).await?;
        self.send_deferred().await?;
        self.send(&request.payload, request).await?;
        let seen = self.relay_reply(request.command, &Default::default(), &[]).await?;
        self.learn_from_command(request.command, seen).await
    }
}
