//! Transaction mode: clients borrow the pool's connections, one hold at a time, and cannot tell.
//!
//! A [`Session`] is everything that MySQL would keep for the client, and a [`Lease`] is a borrowed connection. Code that
//! needs both is on [`Exchange`]. The [`Pipeline`] takes each command through these steps:
//!
//! | File | Step |
//! |---|---|
//! | `request` | reads it from the client |
//! | `local` | answers it without a connection, if that gives the same answer |
//! | `classify` | tells what it needs of a connection |
//! | `route` | chooses the primary or a replica |
//! | `checkout`, `waiting` | borrow a connection there, and give it the client's variables and schema |
//! | `demotion` | checks that the primary is still writable, if it could not be sent again |
//! | `statement`, `prepared`, `preparing` | restore what else it needs, and send it |
//! | `relay` | passes the reply on, in the form that the client agreed on |
//! | `state_tracking`, `hold_state` | learn what it changed, and pin what cannot be carried |
//! | `profile`, `unseen` | allow for the stored programs that the account may not see |
//! | `release` | gives the connection back, unless a transaction or a pin keeps it |
//! | `recovery` | after a fault, sends it to another server or answers with the error |

mod checkout;
mod classify;
mod client_conn;
mod counts;
mod demotion;
mod diagnostics;
mod hold_state;
mod kill;
mod lease;
mod local;
mod login;
mod pins;
mod prepared;
mod preparing;
mod profile;
mod recovery;
mod relay;
mod release;
mod request;
mod route;
mod session;
mod state_tracking;
mod statement;
mod statements;
mod translator;
mod unseen;
mod waiting;
mod watchdog;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use holdup_wire::sql::{Scanner, Summary};
use holdup_wire::{Command, code};

use self::checkout::Needs;
use self::client_conn::Stage;
use self::lease::{Exchange, Lease};
use self::recovery::{Attempt, Recovery};
use self::request::Request;
use self::session::{Session, State};
use self::watchdog::Watchdog;
use crate::auth::greeting::farewell;
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::net::Link;
use crate::server::{Client, Signal};

/// A client, and the connections that it has borrowed.
struct Pipeline<'a> {
    session: Session<'a>,
    primary: Option<Lease>,
    /// For one read, or for the snapshot of a read-only transaction, whose other statements go to the primary.
    replica: Option<Lease>,
}

pub(crate) async fn serve(link: Link, address: SocketAddr, client: &mut Client) -> Result<(), Fault> {
    let session = cold_path(|| Session::log_in(link, address, client)).await?;
    let mut pipeline = Pipeline { session, primary: None, replica: None };
    let ended = pipeline.serve_commands().await;
    let conn = &mut pipeline.session.conn;
    if let Err(fault) = &ended
        && conn.stage != Stage::Replying
        && let Some(error) = fault.parting_error(conn.stage != Stage::Replied)
    {
        cold_path(|| farewell(&mut conn.link, error)).await;
    }
    cold_path(|| pipeline.leave()).await;
    ended
}

impl Pipeline<'_> {
    async fn serve_commands(&mut self) -> Result<(), Fault> {
        let mut watchdog = Watchdog::new(self.session.client);
        let mut request = Request::default();
        while self.await_request().await? {
            let Session { client, scanner, .. } = &mut self.session;
            if client.handle.take(Signal::Reload) {
                client.settings = client.shared.settings();
                *scanner = Scanner::new(Arc::clone(&client.settings.tag_keys));
            }
            self.read_request(&mut request).await?;
            if request.command == Command::Quit {
                break;
            }
            let client = &self.session.client;
            client.handle.command.fetch_add(1, Ordering::Relaxed);
            let (arrived, limit) = (request.arrived, client.settings.config.pool.stall_timeout);
            loop {
                let handled = tokio::select! {
                    biased;
                    handled = self.handle(&mut request) => handled,
                    fault = watchdog.expired(arrived, limit) => Err(fault),
                };
                let Err(fault) = handled else { break };
                let recovery = tokio::select! {
                    biased;
                    recovery = cold_path(|| self.recover(&request, fault)) => recovery?,
                    fault = watchdog.expired(arrived, limit) => return Err(fault),
                };
                if recovery == Recovery::Answered {
                    break;
                }
            }
            request.clear();
            self.session.end_command();
        }
        Ok(())
    }

    async fn handle(&mut self, request: &mut Request) -> Result<(), Fault> {
        if self.session.pending_fault.is_some() {
            return cold_path(|| self.session.deliver_pending_fault(request.command)).await;
        }
        if std::mem::take(&mut request.is_over_quota) {
            return Err(Fault::WaitingBytes(self.session.client.settings.config.pool.max_waiting_bytes));
        }
        match request.command {
            Command::Query => self.query(request).await?,
            Command::Execute { .. } if request.payload.first() == Some(&code::MARIADB_BULK_EXECUTE) => {
                return Err(Fault::Unsupported("bulk execution".into()));
            }
            Command::Execute { id, cursor } => self.execute(request, id, cursor).await?,
            Command::Prepare => cold_path(|| self.prepare(request)).await?,
            Command::CloseStatement(id) => self.close_statement(id),
            Command::ResetStatement(id) => cold_path(|| self.reset_statement(id)).await?,
            Command::LongData(id) => cold_path(|| self.long_data(request, id)).await?,
            Command::Fetch(id) => cold_path(|| self.fetch(request, id)).await?,
            Command::Ping if self.primary.is_none() => cold_path(|| self.session.answer_ok()).await?,
            Command::Kill(id) => cold_path(|| self.kill(false, Some(id.into()))).await?,
            Command::Reset => cold_path(|| self.reset()).await?,
            Command::ChangeUser => cold_path(|| self.change_user(request)).await?,
            Command::Stream => return Err(Fault::Unsupported("replication and cloning".into())),
            _ => cold_path(|| self.other_command(request)).await?,
        }
        self.conclude().await
    }

    /// Commands that change nothing but the schema or an option, or that the server will refuse.
    async fn other_command(&mut self, request: &Request) -> Result<(), Fault> {
        let needs = Needs { leaves_schema: request.command == Command::UseSchema, ..Needs::default() };
        let mut exchange = self.check_out(&Summary::default(), needs, request.arrived).await?;
        exchange.send_deferred().await?;
        exchange.send(&request.payload, request).await?;
        let seen = exchange.relay_reply(request.command, &Default::default(), &[]).await?;
        exchange.learn_from_command(request.command, seen).await
    }
}
