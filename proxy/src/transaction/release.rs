//! Ends a command, and gives back the connections that nothing keeps.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Instant;

use holdup_wire::Finished;
use tokio::time::timeout;

use super::hold_state::InsertId;
use super::pins::Cleanup;
use super::session::TRANSACTION_FLAGS;
use super::{Lease, Pipeline, Session};
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::stats::PinReason;

/// What becomes of a connection after a command.
enum Fate {
    GivenBack,
    /// By a transaction, or else by this pin.
    Kept(Option<PinReason>),
    /// It has state for which there is no room, so its client must leave.
    Lost(Fault),
}

impl Pipeline<'_> {
    pub(super) async fn conclude(&mut self) -> Result<(), Fault> {
        if self.replica.is_some() {
            cold_path(|| self.conclude_on_replica()).await?;
        }
        let Some(lease) = &mut self.primary else {
            self.session.finish_without_primary(self.replica.as_mut());
            return Ok(());
        };
        if (lease.hold.profiled.is_some() || !lease.hold.calls.is_empty()) && !lease.in_transaction() {
            cold_path(|| self.session.pin_for_unforeseen(lease)).await?;
        }
        if !lease.connection.channel.out.is_empty() {
            cold_path(|| lease.connection.channel.flush()).await?;
        }
        match self.session.fate(lease) {
            Fate::GivenBack => {
                self.give_back().await?;
                self.replica.iter_mut().for_each(|snapshot| self.session.finish_without_primary(Some(snapshot)));
            }
            Fate::Kept(pin) => {
                lease.hold.has_state = true;
                let meter = &mut self.session.client.meter;
                meter.finish_command(lease.take_outcome(true), Instant::now());
                pin.inspect(|reason| meter.keep_for(*reason));
            }
            Fate::Lost(fault) => {
                cold_path(|| self.end_leases()).await;
                self.session.pending_fault = Some(fault);
            }
        }
        Ok(())
    }

    /// A snapshot lasts while its transaction is deferred, or is open on the primary too.
    async fn conclude_on_replica(&mut self) -> Result<(), Fault> {
        let goes_on = |primary: &Lease| primary.in_transaction() && !primary.hold.has_ended_transaction;
        let is_open = self.session.state.deferred.has_begun() || self.primary.as_ref().is_some_and(goes_on);
        let Some(mut lease) = self.replica.take_if(|lease| !(is_open && lease.in_transaction())) else { return Ok(()) };
        let has_other = self.primary.is_some();
        if lease.in_transaction() {
            lease.connection.channel.enqueue_query("ROLLBACK AND NO CHAIN NO RELEASE");
        }
        let (now, is_clean) = (Instant::now(), lease.hold.pins.cleanup == Cleanup::Nothing);
        let is_targeted = self.session.end_hold(&mut lease, has_other, now);
        // The client has its answer, and loses nothing with this connection.
        let limit = self.session.client.settings.config.connect_timeout;
        let settling = async { lease.connection.channel.flush().await.and(lease.connection.channel.settle().await) };
        if is_clean && !is_targeted && matches!(timeout(limit, settling).await, Ok(Ok(()))) {
            lease.slot.give_back(lease.connection, now);
        }
        Ok(())
    }

    /// For a connection to the primary that has neither a transaction nor a pin.
    pub(super) async fn give_back(&mut self) -> Result<(), Fault> {
        if let Some(lease) = self.primary.as_mut().filter(|lease| lease.hold.insert_id != InsertId::Zero) {
            let mut exchange = self.session.with(lease);
            cold_path(|| exchange.collect_insert_id()).await?;
        }
        let Some(mut lease) = self.primary.take() else { return Ok(()) };
        let now = Instant::now();
        let is_targeted = self.session.end_hold(&mut lease, self.replica.is_some(), now);
        if lease.hold.pins.cleanup != Cleanup::Nothing {
            cold_path(|| self.session.clean_up(lease, is_targeted)).await;
        } else if !is_targeted {
            lease.slot.give_back(lease.connection, now);
        }
        Ok(())
    }

    /// Rolls back whatever the client has open, and drops all its state on the servers.
    pub(super) async fn end_leases(&mut self) {
        while let Some(mut lease) = self.replica.take().or_else(|| self.primary.take()) {
            let is_targeted = self.session.end_hold(&mut lease, self.primary.is_some(), Instant::now());
            self.session.clean_up(lease, is_targeted).await;
        }
    }

    /// The client's socket closes first, so that it does not wait for the cleaning.
    pub(super) async fn leave(mut self) {
        let _ = poll_fn(|cx| Poll::Ready(self.session.conn.link.poll_shutdown(cx))).await;
        self.end_leases().await;
    }
}

impl Session<'_> {
    /// A client that stays pinned is not checked, as that would change the counts which its next statement may read.
    async fn pin_for_unforeseen(&mut self, lease: &mut Lease) -> Result<(), Fault> {
        if !lease.hold.pins.has(PinReason::StoredProgram) {
            self.with(lease).read_profile().await?;
        }
        if !lease.hold.pins.has(PinReason::StoredProgram) && !lease.hold.calls.is_empty() {
            self.with(lease).confirm_calls().await?;
        }
        Ok(())
    }

    fn fate(&self, lease: &mut Lease) -> Fate {
        let (meter, label) = (&self.client.meter, &lease.slot.request().tag);
        let tables_locked = lease.connection.channel.progress.tables_locked;
        let pin = lease.hold.pins.review(tables_locked, |reason| meter.count_pin(label, reason));
        let in_transaction = lease.in_transaction();
        let Some(reason) = pin else {
            if lease.may_pin() {
                lease.unpin();
            }
            return if in_transaction { Fate::Kept(None) } else { Fate::GivenBack };
        };
        match if lease.may_pin() { Ok(()) } else { lease.allow_pin() } {
            // State that nobody saw coming can find every pin taken. Its transaction may still finish.
            _ if in_transaction => Fate::Kept(None),
            Ok(()) => Fate::Kept(pin),
            Err(congestion) => Fate::Lost(Fault::StateLost(reason, congestion)),
        }
    }

    /// A hold that is open with no connection is one that failed to get it.
    fn finish_without_primary(&mut self, snapshot: Option<&mut Lease>) {
        if self.client.meter.is_holding() {
            let failed = Finished { failed: true, ..Finished::default() };
            self.client.meter.finish_command(snapshot.map_or(failed, |lease| lease.take_outcome(true)), Instant::now());
        }
    }

    /// The client is done with `lease`. Returns whether a `KILL` may yet hit its connection.
    pub(super) fn end_hold(&mut self, lease: &mut Lease, has_other_lease: bool, now: Instant) -> bool {
        let hold = &lease.hold;
        self.conn.idle_limit = None;
        self.state.unseen.may_have_lost_variables |= hold.has_unseen_write;
        self.last_write = if hold.may_have_written { Some(now) } else { self.last_write };
        if hold.half_sent_statements + hold.pins.cursors > 0 {
            self.state.statements.forget_connection();
        }
        let thread = lease.connection.channel.thread;
        if !has_other_lease {
            self.state.last_status -= TRANSACTION_FLAGS;
            self.client.meter.finish_command(lease.take_outcome(false), now);
        }
        let mut activity = self.client.handle.activity.lock();
        activity.thread.take_if(|own| *own == thread);
        let is_targeted = activity.is_targeted | self.client.meter.fenced_until.take().is_some();
        activity.is_targeted &= has_other_lease;
        is_targeted
    }

    /// Resets a connection for its next client, or else closes it.
    pub(super) async fn clean_up(&self, mut lease: Lease, is_targeted: bool) {
        lease.unpin();
        let limit = self.client.settings.config.pool.stall_timeout;
        if lease.is_out_of_step() || lease.hold.is_spoiled {
            return;
        }
        // A program that has not been checked may have stored the connection's id, or set a role.
        let is_unchecked = lease.hold.profiled.is_some() || !lease.hold.calls.is_empty();
        if is_targeted || is_unchecked || lease.hold.pins.cleanup == Cleanup::Close || !lease.connection.can_reset {
            // Its locks are gone once the server has closed it.
            let _ = timeout(limit, lease.connection.channel.close()).await;
        } else if let Ok(Ok(())) = timeout(limit, lease.connection.reset(&self.identity.profile.at_login.0, 0)).await {
            lease.slot.give_back(lease.connection, Instant::now());
        }
    }
}
