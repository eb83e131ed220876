//! Borrows a connection for a hold, and gives it the client's session.

use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::ProtocolError;
use holdup_wire::sql::{Summary, Tag};

use super::hold_state::{HoldState, InsertId};
use super::recovery::Rerun;
use super::{Exchange, Lease, Pipeline, Session};
use crate::backend::{Channel, ConnectionCriteria, ReplicaRead, Slot, SlotRequest};
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::server::Client;
use crate::stats::{Role, UNTAGGED};

/// What a command needs of its connection.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Needs {
    /// The client may keep it afterwards.
    pub(super) pins: bool,
    /// Its `CONNECTION_ID()` is the connection's own from now on.
    pub(super) backend_id: bool,
    /// The connection remembers the row that it inserts, for `sql_auto_is_null`.
    pub(super) inserted_row: bool,
    /// It may run a trigger, which must not meet what another client's has left.
    pub(super) no_leftovers: bool,
    /// The command does not need the old schema, which may have been dropped.
    pub(super) leaves_schema: bool,
    /// Any server will do when there is no primary.
    pub(super) needs_no_data: bool,
}

impl Pipeline<'_> {
    /// The client's connection to the primary, borrowed now if it has none.
    pub(super) async fn check_out(
        &mut self,
        summary: &Summary,
        needs: Needs,
        now: Instant,
    ) -> Result<Exchange<'_>, Fault> {
        self.switch_to(Role::Primary);
        let lease = self.session.on_primary(&mut self.primary, summary, needs, now).await?;
        Ok(self.session.with(lease))
    }
}

impl Session<'_> {
    pub(super) async fn on_primary<'l>(
        &mut self,
        held: &'l mut Option<Lease>,
        summary: &Summary,
        needs: Needs,
        now: Instant,
    ) -> Result<&'l mut Lease, Fault> {
        let Some(lease) = held else { return self.borrow(held, None, summary, needs, now).await };
        let mut exchange = self.with(lease);
        exchange.continue_hold(&summary.only_tag(), now);
        if exchange.client.meter.fenced_until.is_some() {
            cold_path(|| exchange.client.meter.outwait_fence()).await;
        }
        if exchange.lease.hold.has_administered && !exchange.lease.in_transaction() {
            cold_path(|| exchange.refresh_catalogue_while_pinned()).await?;
        }
        if needs.pins {
            lease.allow_pin().map_err(Fault::PinRefused)?;
        }
        Ok(lease)
    }

    /// Borrows from the replica of `read`, or else from the primary.
    pub(super) async fn borrow<'l>(
        &mut self,
        place: &'l mut Option<Lease>,
        read: Option<ReplicaRead>,
        summary: &Summary,
        needs: Needs,
        now: Instant,
    ) -> Result<&'l mut Lease, Fault> {
        let tag = self.state.deferred.tag.as_ref().or(summary.tag.as_ref());
        let kind = self.identity.kind.fingerprint(&self.state.schema);
        let ((wanted, idle_limit), is_tagged) = (slot_request(self.client, tag, needs.pins, kind, now), tag.is_some());
        if let Some(read) = &read {
            self.attempt.rerun = Rerun::OnPrimary(Arc::clone(&read.backend));
            self.client.handle.activity.lock().abandonable_replica = Some(Arc::clone(&read.backend));
        }
        self.attempt.role = if read.is_some() { Role::Replica } else { Role::Primary };
        let backend =
            read.as_ref().map(|read| &read.backend).or(self.known_primary.as_ref().filter(|known| known.is_primary()));
        let taken = match backend {
            Some(backend) => Slot::try_take(backend, wanted, now),
            None => Err(wanted),
        };
        let (mut slot, waited) = match taken {
            Ok(slot) => (slot, Duration::ZERO),
            Err(wanted) => cold_path(|| self.queue_for_slot(read.as_ref(), wanted, needs, now)).await?,
        };
        let now = now + waited;
        self.state.waiting_bytes.clear();
        self.client.meter.start_hold(&slot.request().tag, is_tagged, waited, now);
        self.attempt.unseen_before = self.state.unseen;
        if read.is_none() && self.client.settings.config.monitor.is_some() && !self.attempt.is_last {
            self.attempt.rerun = Rerun::OnNextPrimary(slot.backend().id);
        }

        let (identity, state, cluster) = (&self.identity, &self.state, &self.client.shared.cluster);
        let is_plain_read = summary.is_lone_dml() && summary.writes == 0 && summary.notable == 0;
        let ends_hold = state.deferred.is_empty() && state.autocommits();
        let variables = self.attempt.variables(state);
        let criteria = ConnectionCriteria {
            needs_clean: needs.pins || needs.no_leftovers || !(is_plain_read && ends_hold),
            kind: &identity.kind,
            old_password: &identity.password,
            variables,
            insert_id: if summary.writes > 0 { state.diagnostics.insert_id } else { 0 },
            schema: state.schema.as_deref(),
            client: self.client.id,
            worker: self.client.worker,
            peer: read.as_ref().map(|read| read.peer),
        };
        let mut connection = slot.connection(&criteria, cluster, now).await?;
        if !connection.has_defaults_of(&identity.profile) {
            let (profile, account, slot, criteria) = (&identity.profile, &identity.account, &slot, &criteria);
            let fitting = || async move {
                if connection.is_outdated_for(profile, account).await? {
                    connection = slot.open(criteria, cluster, Some(connection)).await?;
                }
                connection.adopt_defaults(profile, account).await.map(|()| connection)
            };
            connection = cold_path(fitting).await?;
        }
        if read.as_ref().is_some_and(|read| !connection.is_to_server(read.server_id)) {
            return Err(ProtocolError::Expected("the replica that the monitor has asked").into());
        }
        let Channel { thread, local_port, .. } = connection.channel;
        self.client.meter.use_thread((thread.id, thread.peer), local_port, read.is_some());
        let insert_id = if std::mem::take(&mut connection.has_insert_id) { InsertId::Current } else { InsertId::Zero };
        connection.channel.progress.has_client_found_rows = false;
        let is_fresh = connection.last_client.replace(self.client.id).is_none();
        self.client.handle.activity.lock().thread = Some(connection.channel.thread);
        let hold = HoldState { insert_id, ..HoldState::default() };
        let lease = place.insert(Lease { connection, slot, moved_read: read, is_tagged, idle_limit, hold });
        // If this fails, the connection's state is unknown.
        lease.hold.is_spoiled = true;
        if lease.moved_read.is_none() && identity.account.catalogue.is_due(now) {
            cold_path(|| identity.account.catalogue.check(&mut lease.connection, cluster)).await?;
        }
        lease.connection.adopt(variables, if needs.leaves_schema { &None } else { &state.schema });
        if lease.is_out_of_step() {
            cold_path(|| lease.connection.channel.settle()).await?;
        }
        lease.hold.is_spoiled = false;
        if is_fresh {
            self.client.meter.end_setup();
        }
        Ok(lease)
    }
}

/// With the tag's `max_idle_in_transaction`.
fn slot_request(
    client: &Client,
    tag: Option<&Tag>,
    pins: bool,
    kind: u64,
    now: Instant,
) -> (SlotRequest, Option<Duration>) {
    let name = tag.map_or(UNTAGGED, Tag::as_str);
    let budget = client.settings.budget(name);
    let request =
        SlotRequest { tag: client.meter.label(name, now), budget: budget.map(|(key, _)| Arc::clone(key)), pins, kind };
    (request, budget.and_then(|(_, budget)| budget.max_idle_in_transaction))
}

impl Exchange<'_> {
    /// Counts a further command of an open hold, which may bring its first tag.
    #[inline(never)]
    pub(super) fn continue_hold(&mut self, summary: &Summary, now: Instant) {
        self.client.meter.start_command(summary, now);
        if !self.lease.is_tagged && summary.tag.is_some() {
            let SlotRequest { pins, kind, .. } = *self.lease.slot.request();
            let (wanted, idle_limit) = slot_request(self.client, summary.tag.as_ref(), pins, kind, now);
            (self.lease.is_tagged, self.lease.idle_limit) = (self.lease.slot.amend(wanted).is_ok(), idle_limit);
        }
    }

    pub(super) async fn refresh_catalogue_while_pinned(&mut self) -> Result<(), Fault> {
        self.lease.hold.has_administered = false;
        let connection = &mut self.lease.connection;
        // The client's own settings may refuse the queries. The catalogue then stays stale, which is allowed for.
        match self.identity.account.catalogue.check(connection, &self.client.shared.cluster).await {
            Ok(()) | Err(Fault::Server(_)) => connection.adopt(&self.state.variables, &None),
            Err(fault) => return Err(fault),
        }
        let restored = connection.channel.settle().await;
        Ok(restored.map_err(|_| ProtocolError::Expected("the client's variables to be accepted again"))?)
    }
}
