//! `KILL`, with the ids that the proxy's greetings gave out. MySQL decides who may kill whom.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;

use holdup_wire::ServerError;
use tokio::time::timeout;

use super::Session;
use super::lease::interrupted;
use super::relay::await_bytes_without_client;
use crate::backend::{Channel, Credentials, Kind};
use crate::fault::Fault;
use crate::server::{ClientId, Signal};

const UNKNOWN_THREAD: u16 = 1094;
const NOT_OWNER: u16 = 1095;

fn statement(only_query: bool, thread: u64) -> String {
    format!("KILL {} {thread}", if only_query { "QUERY" } else { "CONNECTION" })
}

impl Session<'_> {
    /// It works while the pool is full, which is when it is needed.
    pub(super) async fn kill(&mut self, only_query: bool, target: Option<u64>) -> Result<(), Fault> {
        let Some(id) = target.filter(|id| *id != u64::from(self.client.id.0)) else {
            return Err(if only_query { interrupted().into() } else { Fault::Killed });
        };
        let limit = self.client.settings.config.login_timeout;
        timeout(limit, self.kill_other(only_query, id)).await.unwrap_or(Err(Fault::LoginTimeout(limit)))?;
        self.answer_ok().await
    }

    /// Ends the statement of a client that has gone. MySQL does not notice that while it waits for a row lock.
    pub(super) async fn cancel_statement(&mut self) {
        let Some((thread, server)) = self.lease.as_ref().map(|lease| lease.connection.channel.thread) else { return };
        let killing = async {
            let _turn = self.pool.side_turn().await;
            let mut side = self.side_connection(&self.identity.kind, Some(server)).await?;
            side.ask(statement(false, thread.into())).await
        };
        if let Ok(Err(fault)) = timeout(self.client.settings.config.login_timeout, killing).await {
            self.client.shared.report(self.address, &fault);
        }
        // The slot is free only once the server has let go, or the pool would outgrow its size.
        let Some(channel) = self.lease.as_mut().map(|lease| &mut lease.connection.channel) else { return };
        loop {
            channel.link.consume(channel.link.unread().len());
            if await_bytes_without_client(channel).await.is_err() {
                return;
            }
        }
    }

    async fn kill_other(&mut self, only_query: bool, id: u64) -> Result<(), Fault> {
        let pool = self.pool.clone();
        let _turn = pool.side_turn().await;
        let found = u32::try_from(id).ok().and_then(|id| self.client.shared.clients.find(ClientId(id)));
        let Some((victim, Some(kind))) = found.map(|victim| (victim.clone(), victim.activity.lock().kind.clone()))
        else {
            // Perhaps it is one of MySQL's own ids, from the process list.
            return self.run_as_self(&statement(only_query, id), None).await;
        };
        let (command, thread) = {
            let mut activity = victim.activity.lock();
            activity.is_targeted |= activity.thread.is_some();
            (victim.command.load(Ordering::Relaxed), activity.thread)
        };
        let mut killed = match thread {
            Some((thread, server)) => self.run_as_self(&statement(only_query, thread.into()), Some(server)).await,
            None => Err(ServerError::new(UNKNOWN_THREAD, b"HY000", "").into()),
        };
        if matches!(&killed, Err(Fault::Server(error)) if error.code == UNKNOWN_THREAD) {
            killed = self.ask_permission(&kind).await;
        }
        match killed {
            Err(Fault::Server(error)) if error.code == NOT_OWNER => {
                Err(ServerError::new(NOT_OWNER, b"HY000", format_args!("You are not owner of thread {id}")).into())
            }
            Err(fault) => Err(fault),
            Ok(()) => {
                victim.activity.lock().interrupted = Some(command);
                victim.send(if only_query { Signal::Interrupt } else { Signal::Kill });
                Ok(())
            }
        }
    }

    /// For a victim without a connection: opens one in its name, and lets the killer try that.
    async fn ask_permission(&mut self, victim: &Kind) -> Result<(), Fault> {
        if victim.user == self.identity.kind.user {
            return Ok(());
        }
        let decoy = self.side_connection(victim, None).await?;
        self.run_as_self(&statement(true, decoy.thread.0.into()), Some(decoy.thread.1)).await
    }

    /// The client's own connection has its active roles. An id means something only on its own `server`.
    async fn run_as_self(&mut self, sql: &str, server: Option<SocketAddr>) -> Result<(), Fault> {
        let own = self.lease.as_mut().map(|lease| &mut lease.connection.channel);
        if let Some(channel) = own.filter(|own| server.is_none_or(|server| server == own.thread.1)) {
            return channel.ask(sql).await.map(drop);
        }
        self.side_connection(&self.identity.kind, server).await?.ask(sql).await.map(drop).map_err(aside)
    }

    async fn side_connection(&self, kind: &Kind, server: Option<SocketAddr>) -> Result<Channel, Fault> {
        let settings = &*self.client.settings;
        let password = settings
            .passwords
            .get(&kind.user)
            .or((kind.user == self.identity.kind.user).then_some(&self.identity.password));
        let credentials = Credentials::new(&kind.user, password.map_or("", |password| password), kind.flags);
        self.pool.connect(settings, &credentials, server).await.map_err(aside)
    }
}

/// The loss of a side connection is not the loss of the client's own.
fn aside(fault: Fault) -> Fault {
    if fault.breaks_connection() { Fault::Server(fault.to_error()) } else { fault }
}
