//! Borrows a connection for a hold, and gives it back.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use holdup_wire::sql::{Summary, Tag};
use holdup_wire::{Finished, ProtocolError, ServerError, Status};
use tokio::time::timeout;

use super::Session;
use super::diagnostics::InsertId;
use super::pins::{Cleanup, Pins};
use super::unseen::IdSource;
use crate::backend::{Connection, ConnectionCriteria, Slot, SlotRequest, Waiting};
use crate::cold_path::cold_path;
use crate::fault::{Congestion, Fault, INTERRUPTED};
use crate::server::Signal;
use crate::stats::UNTAGGED;

/// A borrowed connection. Dropping it closes the connection and frees its slot.
pub(super) struct Lease {
    pub(super) connection: Box<Connection>,
    slot: Slot,
    is_tagged: bool,
    pub(super) idle_limit: Option<Duration>,
    pub(super) pins: Pins,
    pub(super) has_savepoint: bool,
    /// After a deadlock the status flags show no transaction, and an XA one is still open.
    pub(super) has_xa: bool,
    /// Whether it may have run a trigger that the account may not see.
    pub(super) has_unseen_write: bool,
    /// Statements with long data that have not run yet.
    pub(super) half_sent_statements: usize,
    pub(super) insert_id: InsertId,
    /// Whether the client may have defined a stored program since the catalogue was last read.
    pub(super) has_administered: bool,
    /// Whether the client loses more than one statement with the connection.
    pub(super) has_state: bool,
    /// Whether the current command was answered with an error.
    pub(super) failed: bool,
}

impl Lease {
    pub(super) fn in_transaction(&self) -> bool {
        self.connection.channel.progress.in_transaction()
            || self.has_savepoint
            || self.has_xa
            || self.half_sent_statements > 0
    }

    pub(super) fn is_out_of_step(&self) -> bool {
        self.connection.channel.unanswered > 0
    }

    pub(super) fn may_pin(&self) -> bool {
        self.slot.request().pins
    }

    #[cold]
    fn unpin(&mut self) {
        let _ = self.slot.amend(SlotRequest { pins: false, ..self.slot.request().clone() });
    }
}

pub(super) fn interrupted() -> ServerError {
    ServerError::new(INTERRUPTED, b"70100", "Query execution was interrupted")
}

impl Session<'_> {
    /// The connection that [`Session::borrow`] got.
    pub(super) fn lease(&mut self) -> Result<&mut Lease, Fault> {
        self.lease.as_mut().ok_or_else(|| Fault::backend(crate::net::LinkError::Closed))
    }

    /// Makes sure of a connection that has the client's session. With `pins` it may be kept afterwards.
    ///
    /// A command that `leaves_schema` does not need the old one, which may have been dropped.
    pub(super) async fn borrow(
        &mut self,
        summary: &Summary,
        pins: bool,
        leaves_schema: bool,
        now: Instant,
    ) -> Result<(), Fault> {
        if let Some(lease) = &self.lease {
            let needs_catalogue = lease.has_administered && !lease.in_transaction();
            self.continue_hold(&summary.only_tag(), now);
            if needs_catalogue {
                cold_path(|| self.refresh_catalogue_while_pinned()).await?;
            }
            return if pins { self.allow_pin().map_err(Fault::PinRefused) } else { Ok(()) };
        }
        let tag = self.state.deferred.tag.as_ref().or(summary.tag.as_ref());
        let ((wanted, idle_limit), is_tagged) = (self.slot_request(tag, pins, now), tag.is_some());
        let (mut slot, waited) = match self.pool.try_take(wanted, now) {
            Ok(slot) => (slot, Duration::ZERO),
            Err(wanted) => cold_path(|| self.queue_for_slot(wanted, now)).await?,
        };
        let now = now + waited;
        self.state.waiting_bytes.clear();
        self.client.meter.start_hold(&slot.request().tag, is_tagged, waited, now);

        let (settings, identity) = (&self.client.settings, &self.identity);
        let is_plain_read = summary.is_lone_dml() && summary.writes == 0 && summary.notable == 0;
        let ends_hold = self.state.deferred.is_empty() && self.state.status.contains(Status::SERVER_STATUS_AUTOCOMMIT);
        let criteria = ConnectionCriteria {
            needs_clean: pins || !(is_plain_read && ends_hold),
            kind: &identity.kind,
            old_password: &identity.password,
            variables: &self.state.variables,
            insert_id: if summary.writes > 0 { self.state.diagnostics.insert_id } else { 0 },
            schema: self.state.schema.as_deref(),
            client: self.client.id,
            worker: self.client.worker,
        };
        let mut connection = slot.connection(&criteria, &self.client.shared, now).await?;
        let needs_new_id = self.state.unseen.id_source == IdSource::Backend && connection.has_shared_id;
        if needs_new_id || !connection.has_defaults_of(&identity.profile) {
            let (profile, account, slot, criteria, shared) =
                (&identity.profile, &identity.account, &slot, &criteria, &self.client.shared);
            let fitting = || async move {
                if needs_new_id || connection.is_outdated_for(profile, account).await? {
                    connection = slot.open(criteria, shared, Some(connection)).await?;
                }
                connection.adopt_defaults(profile, account).await.map(|()| connection)
            };
            connection = cold_path(fitting).await?;
        }
        let insert_id = if std::mem::take(&mut connection.has_insert_id) { InsertId::Current } else { InsertId::Zero };
        connection.last_client = Some(self.client.id);
        self.client.meter.use_thread(connection.channel.thread, connection.channel.local_port, false);
        self.client.handle.activity.lock().thread = Some(connection.channel.thread);
        let lease = self.lease.insert(Lease {
            connection,
            slot,
            is_tagged,
            idle_limit,
            pins: Pins::default(),
            has_savepoint: false,
            has_xa: false,
            has_unseen_write: false,
            half_sent_statements: 0,
            insert_id,
            has_administered: false,
            has_state: false,
            failed: false,
        });
        let adopting = async {
            if identity.account.catalogue.is_due(now) {
                cold_path(|| identity.account.catalogue.check(&mut lease.connection, &self.pool, settings)).await?;
            }
            lease.connection.adopt(&self.state.variables, if leaves_schema { &None } else { &self.state.schema });
            if lease.is_out_of_step() { cold_path(|| lease.connection.channel.settle()).await } else { Ok(()) }
        };
        adopting.await.inspect_err(|_| _ = self.abandon_lease())
    }

    async fn refresh_catalogue_while_pinned(&mut self) -> Result<(), Fault> {
        let Self { lease: Some(lease), identity, client, state, pool, .. } = self else { return Ok(()) };
        lease.has_administered = false;
        // The client's own settings may refuse the queries. The catalogue then stays stale, which is allowed for.
        match identity.account.catalogue.check(&mut lease.connection, pool, &client.settings).await {
            Ok(()) | Err(Fault::Server(_)) => lease.connection.adopt(&state.variables, &None),
            Err(fault) => return Err(fault),
        }
        let restored = lease.connection.channel.settle().await;
        Ok(restored.map_err(|_| ProtocolError::Expected("the client's variables to be accepted again"))?)
    }

    fn slot_request(&self, tag: Option<&Tag>, pins: bool, now: Instant) -> (SlotRequest, Option<Duration>) {
        let name = tag.map_or(UNTAGGED, Tag::as_str);
        let budget = self.client.settings.budget(name);
        let (tag, kind) = (self.client.meter.label(name, now), self.identity.kind.fingerprint(&self.state.schema));
        let wanted = SlotRequest { tag, budget: budget.map(|(key, _)| Arc::clone(key)), pins, kind };
        (wanted, budget.and_then(|(_, budget)| budget.max_idle_in_transaction))
    }

    /// Counts a further command of an open hold, which may bring its first tag.
    #[inline(never)]
    pub(super) fn continue_hold(&mut self, summary: &Summary, now: Instant) {
        self.client.meter.start_command(summary, now);
        let tag = summary.tag.as_ref();
        let Some(pins) = self.lease.as_ref().filter(|lease| !lease.is_tagged && tag.is_some()).map(Lease::may_pin)
        else {
            return;
        };
        let (wanted, idle_limit) = self.slot_request(tag, pins, now);
        if let Some(lease) = &mut self.lease {
            lease.is_tagged = lease.slot.amend(wanted).is_ok();
            lease.idle_limit = idle_limit;
        }
    }

    #[cold]
    pub(super) fn allow_pin(&mut self) -> Result<(), Congestion> {
        let Some(Lease { slot, .. }) = self.lease.as_mut().filter(|lease| !lease.may_pin()) else { return Ok(()) };
        let wanted = SlotRequest { pins: true, ..slot.request().clone() };
        slot.amend(wanted.clone()).map_err(|obstacle| Congestion { obstacle, ..self.pool.congestion(&wanted) })
    }

    /// Returns how long that took too.
    async fn queue_for_slot(&mut self, wanted: SlotRequest, asked: Instant) -> Result<(Slot, Duration), Fault> {
        let label = Arc::clone(&wanted.tag);
        let (slot, waited) = match self.pool.request(wanted, self.client.settings.config.pool.max_waiting, asked) {
            Ok(Ok(slot)) => (Ok(slot), Duration::ZERO),
            Ok(Err(waiting)) => {
                let _counted = self.client.meter.start_wait(&label, asked);
                (self.wait(waiting).await, asked.elapsed())
            }
            Err(fault) => (Err(fault), Duration::ZERO),
        };
        Ok((slot.inspect_err(|_| self.client.meter.count_refusal(&label, waited))?, waited))
    }

    async fn wait(&mut self, mut waiting: Waiting) -> Result<Slot, Fault> {
        let limit = self.client.settings.config.pool.wait_timeout;
        let giving_up = poll_fn(|cx| {
            if self.is_interrupted() {
                return Poll::Ready(interrupted().into());
            }
            // A client that has gone must not have its statement run long after it gave up on it.
            loop {
                if let Err(error) = std::task::ready!(self.conn.link.poll_fill(cx)) {
                    return Poll::Ready(Fault::client(error));
                }
            }
        });
        tokio::select! {
            biased;
            fault = giving_up => Err(fault),
            granted = timeout(limit, waiting.slot()) => match granted {
                Ok(Some(slot)) => Ok(slot),
                _ => Err(Fault::WaitTimeout(limit, waiting.congestion())),
            },
        }
    }

    /// Whether a `KILL QUERY` came for the current command.
    pub(super) fn is_interrupted(&self) -> bool {
        let handle = &self.client.handle;
        handle.take(Signal::Interrupt)
            && handle.activity.lock().interrupted == Some(handle.command.load(Ordering::Relaxed))
    }

    /// Ends a command: gives the connection back, unless a transaction or a pin keeps it.
    pub(super) async fn conclude(&mut self) -> Result<(), Fault> {
        let Some(lease) = &mut self.lease else {
            self.end_hold_without_connection();
            return Ok(());
        };
        if !lease.connection.channel.out.is_empty() {
            cold_path(|| lease.connection.channel.flush()).await?;
        }
        let (meter, label) = (&self.client.meter, &lease.slot.request().tag);
        let tables_locked = lease.connection.channel.progress.tables_locked;
        let pin = lease.pins.review(tables_locked, |reason| meter.count_pin(label, reason));
        let in_transaction = lease.in_transaction();
        if pin.is_none() && lease.may_pin() {
            lease.unpin();
        }
        // State that nobody saw coming can find every pin taken. Its transaction may still finish.
        if let Some(reason) = pin
            && let Err(congestion) = self.allow_pin()
            && !in_transaction
        {
            cold_path(|| self.end_lease()).await;
            self.pending_fault = Some(Fault::StateLost(reason, congestion));
            return Ok(());
        }
        if pin.is_none() && !in_transaction {
            return self.give_back().await;
        }
        let lease = self.lease()?;
        lease.has_state = true;
        let finished = Finished { in_transaction: true, ..lease.outcome() };
        self.client.meter.finish_command(finished, Instant::now());
        pin.filter(|_| !in_transaction).inspect(|reason| self.client.meter.keep_for(*reason));
        Ok(())
    }

    /// For a connection that has neither a transaction nor a pin.
    pub(super) async fn give_back(&mut self) -> Result<(), Fault> {
        if self.lease()?.insert_id != InsertId::Zero {
            cold_path(|| self.collect_insert_id()).await?;
        }
        if self.lease()?.pins.cleanup != Cleanup::Nothing {
            cold_path(|| self.end_lease()).await;
        } else {
            let now = Instant::now();
            if let Some((lease, false)) = self.take_lease(now) {
                lease.slot.give_back(lease.connection, now);
            }
        }
        Ok(())
    }

    /// Rolls back whatever the connection has open and drops all its state, or else closes it.
    pub(super) async fn end_lease(&mut self) {
        let Some((mut lease, is_targeted)) = self.take_lease(Instant::now()) else { return };
        lease.unpin();
        let limit = self.client.settings.config.pool.stall_timeout;
        if lease.is_out_of_step() {
            return;
        }
        if is_targeted || lease.pins.cleanup == Cleanup::Close || !lease.connection.can_reset {
            // Its locks are gone once the server has closed it.
            let _ = timeout(limit, lease.connection.channel.close()).await;
        } else if let Ok(Ok(())) = timeout(limit, lease.connection.reset(&self.identity.profile.at_login.0, 0)).await {
            lease.slot.give_back(lease.connection, Instant::now());
        }
    }

    /// Closes the connection, and says whether the client had state on it.
    #[cold]
    pub(super) fn abandon_lease(&mut self) -> bool {
        self.lease.iter_mut().for_each(|lease| lease.failed = true);
        self.take_lease(Instant::now()).is_some_and(|(lease, _)| lease.has_state)
    }

    /// Ends the hold. The flag says that a `KILL` may yet hit the connection.
    fn take_lease(&mut self, now: Instant) -> Option<(Lease, bool)> {
        let mut lease = self.lease.take()?;
        self.conn.idle_limit = None;
        self.state.unseen.may_have_lost_variables |= lease.has_unseen_write;
        if lease.half_sent_statements + lease.pins.cursors > 0 {
            self.state.statements.forget_connection();
        }
        self.client.meter.finish_command(lease.outcome(), now);
        let mut activity = self.client.handle.activity.lock();
        activity.thread = None;
        Some((lease, std::mem::take(&mut activity.is_targeted) | self.client.meter.fenced_until.take().is_some()))
    }

    fn end_hold_without_connection(&mut self) {
        if self.client.meter.is_holding() {
            self.client.meter.finish_command(Finished { failed: true, ..Finished::default() }, Instant::now());
        }
    }

    /// The client's socket closes first, so that it does not wait for the cleaning.
    pub(super) async fn leave(mut self) {
        let _ = poll_fn(|cx| Poll::Ready(self.conn.link.poll_shutdown(cx))).await;
        self.end_lease().await;
    }
}

impl Lease {
    fn outcome(&mut self) -> Finished {
        let transactions = std::mem::take(&mut self.connection.channel.progress.transactions);
        Finished { failed: std::mem::take(&mut self.failed), transactions, in_transaction: false }
    }
}
