//! `KILL`, with the ids that the proxy's greetings gave out. MySQL decides who may kill whom.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use holdup_wire::ServerError;
use tokio::time::timeout;

use super::relay::await_bytes_without_client;
use super::{Pipeline, Session};
use crate::backend::{Backend, Channel, Credentials, Kind, Thread};
use crate::fault::{Fault, interrupted};
use crate::server::{ClientId, Signal};

const UNKNOWN_THREAD: u16 = 1094;
const NOT_OWNER: u16 = 1095;

fn statement(only_query: bool, thread: u64) -> String {
    format!("KILL {} {thread}", if only_query { "QUERY" } else { "CONNECTION" })
}

impl Pipeline<'_> {
    /// It works while the pool is full, which is when it is needed.
    pub(super) async fn kill(&mut self, only_query: bool, target: Option<u64>) -> Result<(), Fault> {
        let Some(id) = target.filter(|id| *id != u64::from(self.session.client.id.0)) else {
            return Err(if only_query { interrupted().into() } else { Fault::Killed });
        };
        let limit = self.session.client.settings.config.login_timeout;
        let killer =
            Killer { session: &self.session, own: self.primary.as_mut().map(|lease| &mut lease.connection.channel) };
        timeout(limit, killer.kill(only_query, id)).await.unwrap_or(Err(Fault::LoginTimeout(limit)))?;
        self.session.answer_ok().await
    }
}

struct Killer<'a> {
    session: &'a Session<'a>,
    /// The client's own connection, which has its active roles.
    own: Option<&'a mut Channel>,
}

impl Killer<'_> {
    async fn kill(mut self, only_query: bool, id: u64) -> Result<(), Fault> {
        let found = u32::try_from(id).ok().and_then(|id| self.session.client.shared.clients.find(ClientId(id)));
        let Some((victim, Some(kind))) = found.map(|victim| (victim.clone(), victim.activity.lock().kind.clone()))
        else {
            // Perhaps it is one of MySQL's own ids, from the process list.
            let backend = self.session.server_of(self.own.as_ref().map(|own| own.thread)).await?;
            let _permit = backend.side_permit().await;
            return self.run(&statement(only_query, id), &backend, None).await;
        };
        let (command, thread) = {
            let mut activity = victim.activity.lock();
            activity.is_targeted |= activity.thread.is_some();
            (victim.command.load(Ordering::Relaxed), activity.thread)
        };
        let backend = self.session.server_of(thread).await?;
        let _permit = backend.side_permit().await;
        let mut killed = match thread {
            Some(thread) => self.run(&statement(only_query, thread.id.into()), &backend, Some(thread)).await,
            None => Err(ServerError::new(UNKNOWN_THREAD, b"HY000", "").into()),
        };
        if matches!(&killed, Err(Fault::Server(error)) if error.code == UNKNOWN_THREAD) {
            killed = self.ask_permission(&kind, &backend).await;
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
    async fn ask_permission(&mut self, victim: &Kind, backend: &Arc<Backend>) -> Result<(), Fault> {
        if victim.user == self.session.identity.kind.user {
            return Ok(());
        }
        let decoy = self.session.side_connection(victim, backend, None).await?;
        self.run(&statement(true, decoy.thread.id.into()), backend, Some(decoy.thread)).await
    }

    /// An id means something only on the server of its `target`.
    async fn run(&mut self, sql: &str, backend: &Arc<Backend>, target: Option<Thread>) -> Result<(), Fault> {
        if let Some(own) = self.own.as_mut().filter(|own| target.is_none_or(|target| target.peer == own.thread.peer)) {
            return own.ask(sql).await.map(drop);
        }
        let mut side = self.session.side_connection(&self.session.identity.kind, backend, target).await?;
        side.ask(sql).await.map(drop).map_err(aside)
    }
}

impl Session<'_> {
    /// Ends the statement of a client that has gone. MySQL does not notice that while it waits for a row lock.
    pub(super) async fn cancel_statement(&self, channel: &mut Channel) {
        let thread = channel.thread;
        let killing = async {
            let backend = self.server_of(Some(thread)).await?;
            let _permit = backend.side_permit().await;
            let mut side = self.side_connection(&self.identity.kind, &backend, Some(thread)).await?;
            let sql = statement(false, thread.id.into());
            match side.ask(&sql).await {
                // Inside a trigger or a routine, the thread belongs to that program's definer.
                Err(Fault::Server(error)) if error.code == NOT_OWNER => {
                    let killed = self.client.shared.cluster.kill_as_monitor(&backend, thread, &sql).await;
                    killed.map_err(|cause| Fault::CannotCancel(cause.to_string()))
                }
                killed => killed.map(drop),
            }
        };
        if let Ok(Err(fault)) = timeout(self.client.settings.config.login_timeout, killing).await {
            self.client.shared.report(self.address, &fault);
        }
        // The slot is free only once the server has let go, or the pool would outgrow its size.
        loop {
            channel.link.consume(channel.link.unread().len());
            if await_bytes_without_client(channel).await.is_err() {
                return;
            }
        }
    }

    /// The primary, unless the thread is on another server.
    async fn server_of(&self, thread: Option<Thread>) -> Result<Arc<Backend>, Fault> {
        let cluster = &self.client.shared.cluster;
        match thread {
            Some(thread) => cluster.find(thread.backend).ok_or_else(|| aside(Fault::no_connection())),
            None => cluster.await_primary(std::time::Instant::now(), &self.client.settings).await,
        }
    }

    async fn side_connection(
        &self,
        kind: &Kind,
        backend: &Arc<Backend>,
        beside: Option<Thread>,
    ) -> Result<Channel, Fault> {
        let settings = &*self.client.settings;
        let password = settings
            .passwords
            .get(&kind.user)
            .or((kind.user == self.identity.kind.user).then_some(&self.identity.password));
        let credentials = Credentials::new(&kind.user, password.map_or("", |password| password), kind.flags);
        backend.connect(settings, &credentials, beside.map(|thread| thread.peer)).await.map_err(aside)
    }
}

/// The loss of a side connection is not the loss of the client's own.
fn aside(fault: Fault) -> Fault {
    if fault.breaks_connection() { Fault::Server(fault.to_error()) } else { fault }
}
