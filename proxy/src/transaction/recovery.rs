//! After a fault: sends the command to another server if that is certain to be safe, and otherwise answers with the error.

use std::sync::Arc;
use std::time::Instant;

use holdup_wire::{Command, Finished, ServerError};

use super::client_conn::Stage;
use super::local::Deferred;
use super::request::Request;
use super::route::Routing;
use super::unseen::Unseen;
use super::waiting::unless_given_up;
use super::{Lease, Pipeline, State};
use crate::backend::{Backend, BackendId, Variables};
use crate::fault::{CUT_SHORT, Fault, LOCK_WAIT_TIMEOUT, says_read_only};
use crate::stats::Role;

/// Where a command that opened its hold may go next, while its client has had none of the answer.
#[derive(Default)]
pub(super) enum Rerun {
    #[default]
    Nowhere,
    /// It is a plain read on this replica.
    OnPrimary(Arc<Backend>),
    /// It is on this primary, and may go to the next if it was never sent or was refused as read-only.
    OnNextPrimary(BackendId),
}

/// What is known of the current command's way through the pipeline.
#[derive(Default)]
pub(super) struct Attempt {
    /// Which of the client's leases it uses.
    pub(super) role: Role,
    pub(super) rerun: Rerun,
    pub(super) is_sent: bool,
    /// The server's error is the answer, whatever it is.
    pub(super) is_last: bool,
    pub(super) is_counted: bool,
    pub(super) has_left_replica: bool,
    pub(super) waiting_since: Option<Instant>,
    pub(super) routing: Option<Routing>,
    /// The client's state from before the hold, for a rerun to start from.
    pub(super) deferred_before: Option<Deferred>,
    pub(super) unseen_before: Unseen,
}

impl Attempt {
    /// The variables that the command runs with.
    #[inline]
    pub(super) fn variables<'s>(&self, state: &'s State) -> &'s Arc<Variables> {
        if matches!(self.rerun, Rerun::OnPrimary(_)) { state.variables.for_moved_read() } else { &state.variables }
    }

    /// Whether the client is spared this error, as another server will answer instead.
    pub(super) fn withholds(&self, error: &ServerError, is_atomic: bool) -> bool {
        match self.rerun {
            Rerun::Nowhere => false,
            Rerun::OnPrimary(_) => !CUT_SHORT.contains(&error.code),
            Rerun::OnNextPrimary(_) => is_atomic && says_read_only(error),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Recovery {
    Answered,
    RunAgain,
}

impl Pipeline<'_> {
    /// Deals with the fault of a command. If this returns an error, the session ends.
    pub(super) async fn recover(&mut self, request: &Request, fault: Fault) -> Result<Recovery, Fault> {
        let fault = match self.prepare_rerun(&fault).await {
            Ok(true) => return Ok(Recovery::RunAgain),
            Ok(false) => fault,
            Err(gave_up) => gave_up,
        };
        let has_hung_up = self.session.conn.has_finished && matches!(fault, Fault::ClientLost(_));
        let role = self.session.attempt.role;
        let lease = if role == Role::Replica { &mut self.replica } else { &mut self.primary };
        if let Some(running) = lease.as_mut().filter(|lease| has_hung_up && lease.is_out_of_step()) {
            self.session.cancel_statement(&mut running.connection.channel).await;
        }
        let is_broken = lease.as_mut().is_some_and(|lease| {
            lease.hold.failed = true;
            fault.breaks_connection() || lease.is_out_of_step() || lease.hold.is_spoiled
        });
        let lost_state = is_broken && self.abandon(role);
        let session = &mut self.session;
        if session.conn.stage == Stage::Receiving && !matches!(fault, Fault::ClientLost(_) | Fault::PacketTimeout(_)) {
            session.skip_rest_of_request().await?;
        }
        if fault.ends_session() || lost_state || session.conn.stage != Stage::Received {
            return Err(fault);
        }
        session.client.shared.report(session.address, &fault);
        let error = fault.to_error();
        if let Command::LongData(id) = request.command {
            session.state.statements.fail_next_execution(id, error);
        } else if request.command.is_answered() {
            session.conn.send_messages([&error.to_payload()[..]]).await?;
            session.state.diagnostics.note_refusal();
        }
        self.conclude().await.map(|()| Recovery::Answered)
    }

    /// Returns whether the command is to run again. If so, the client is as it was before the command.
    async fn prepare_rerun(&mut self, fault: &Fault) -> Result<bool, Fault> {
        let (attempt, client) = (&mut self.session.attempt, &self.session.client);
        let (is_withheld, is_targeted) =
            (matches!(fault, Fault::Withheld(_)), client.handle.activity.lock().is_targeted);
        let rerun = std::mem::take(&mut attempt.rerun);
        client.handle.activity.lock().abandonable_replica = None;
        if self.session.conn.stage != Stage::Received || is_targeted {
            return Ok(false);
        }
        match rerun {
            Rerun::OnPrimary(replica)
                if is_withheld || fault.is_of_backend() || matches!(fault, Fault::ReplicaBusy) =>
            {
                let is_unwell = match fault {
                    Fault::ReplicaBusy => false,
                    // Without a lease, it was the login or the connection that failed.
                    Fault::Withheld(error) | Fault::Server(error) => {
                        error.code == LOCK_WAIT_TIMEOUT || self.replica.is_none()
                    }
                    _ => true,
                };
                if is_unwell {
                    replica.note_failure();
                    client.shared.log(
                        self.session.address,
                        format_args!("a read left {} for the primary: {}", replica.address, fault.for_log()),
                    );
                }
                (attempt.has_left_replica, attempt.waiting_since) = (true, None);
                self.undo_hold(Role::Replica, is_withheld).await;
            }
            Rerun::OnNextPrimary(id)
                if is_withheld
                    || (!attempt.is_sent && fault.is_unreachable() && !client.settings.config.replicas.is_empty()) =>
            {
                let since = *attempt.waiting_since.get_or_insert_with(Instant::now);
                // After a failover by DNS, new connections go to another server.
                let refuser = client.shared.cluster.find(id).inspect(|refuser| refuser.pool.found_read_only());
                self.undo_hold(Role::Primary, false).await;
                let session = &mut self.session;
                if let Some(refuser) = refuser {
                    let rechecking = session.client.shared.cluster.recheck(&refuser, since, &session.client.settings);
                    session.attempt.is_last = !unless_given_up(session.client, &mut session.conn, rechecking).await?;
                }
            }
            _ => return Ok(false),
        }
        (self.session.attempt.is_sent, self.session.attempt.role) = (false, Role::Primary);
        Ok(true)
    }

    async fn undo_hold(&mut self, role: Role, is_reusable: bool) {
        let (own, other) = match role {
            Role::Primary => (&mut self.primary, &self.replica),
            Role::Replica => (&mut self.replica, &self.primary),
        };
        let session = &mut self.session;
        if let Some(mut lease) = own.take() {
            lease.hold.may_have_written = false;
            let is_targeted = session.end_hold(&mut lease, other.is_some(), Instant::now());
            session.state.unseen = session.attempt.unseen_before;
            if is_reusable {
                session.clean_up(lease, is_targeted).await;
            }
        } else if other.is_none() && session.client.meter.is_holding() {
            session.client.meter.finish_command(Finished::default(), Instant::now());
        }
        session.attempt.deferred_before.take().into_iter().for_each(|deferred| session.state.deferred = deferred);
    }

    /// Closes a connection, and says whether the client had state on it.
    #[cold]
    pub(super) fn abandon(&mut self, role: Role) -> bool {
        let (own, other): (_, &Option<Lease>) = match role {
            Role::Primary => (&mut self.primary, &self.replica),
            Role::Replica => (&mut self.replica, &self.primary),
        };
        own.take().is_some_and(|mut lease| {
            lease.hold.failed = true;
            self.session.end_hold(&mut lease, other.is_some(), Instant::now());
            lease.hold.has_state
        })
    }
}
