//! A borrowed connection, and a client together with one.

use std::time::Duration;

use holdup_wire::Finished;
use holdup_wire::sql::Scanner;

use super::client_conn::ClientConn;
use super::hold_state::HoldState;
use super::login::Identity;
use super::{Attempt, Session, State};
use crate::backend::{Connection, ReplicaRead, Slot, SlotRequest};
use crate::fault::Congestion;
use crate::server::Client;

/// A borrowed connection. Dropping it closes the connection and frees its slot.
pub(super) struct Lease {
    pub(super) connection: Box<Connection>,
    pub(super) slot: Slot,
    /// Present if the connection is to a replica.
    pub(super) moved_read: Option<ReplicaRead>,
    pub(super) is_tagged: bool,
    pub(super) idle_limit: Option<Duration>,
    pub(super) hold: HoldState,
}

impl Lease {
    pub(super) fn in_transaction(&self) -> bool {
        self.connection.channel.progress.in_transaction() || self.hold.has_unflagged_transaction()
    }

    pub(super) fn is_out_of_step(&self) -> bool {
        self.connection.channel.unanswered > 0
    }

    pub(super) fn may_pin(&self) -> bool {
        self.slot.request().pins
    }

    #[cold]
    pub(super) fn allow_pin(&mut self) -> Result<(), Congestion> {
        let wanted = SlotRequest { pins: true, ..self.slot.request().clone() };
        let amended = self.slot.amend(wanted.clone());
        amended.map_err(|obstacle| Congestion { obstacle, ..self.slot.backend().pool.congestion(&wanted) })
    }

    #[cold]
    pub(super) fn unpin(&mut self) {
        let _ = self.slot.amend(SlotRequest { pins: false, ..self.slot.request().clone() });
    }

    /// What the hold's figures have not been told yet.
    pub(super) fn take_outcome(&mut self, in_transaction: bool) -> Finished {
        let transactions = std::mem::take(&mut self.connection.channel.progress.transactions);
        Finished { failed: std::mem::take(&mut self.hold.failed), transactions, in_transaction }
    }
}

/// A client with the connection that its command runs on.
pub(super) struct Exchange<'a> {
    pub(super) client: &'a mut Client,
    pub(super) conn: &'a mut ClientConn,
    pub(super) identity: &'a mut Identity,
    pub(super) state: &'a mut State,
    pub(super) scanner: &'a mut Scanner,
    pub(super) attempt: &'a mut Attempt,
    pub(super) lease: &'a mut Lease,
}

impl Session<'_> {
    #[inline]
    pub(super) fn with<'a>(&'a mut self, lease: &'a mut Lease) -> Exchange<'a> {
        let Self { client, conn, identity, state, scanner, attempt, .. } = self;
        Exchange { client, conn, identity, state, scanner, attempt, lease }
    }
}
