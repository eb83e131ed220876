//! What a client's SQL shares with stored programs, whose text the proxy cannot change or may not even see.

use std::time::Instant;

use holdup_wire::sql::{Effect, Effects};

use super::Exchange;
use super::classify::Work;
use crate::backend::Risk;
use crate::fault::Fault;
use crate::server::ClientId;
use crate::stats::PinReason;

const GRANT_OR_TRUST: &str = "grant the account TRIGGER, or set `pool.trust_unseen_triggers`";

/// Longer parameters are likely to be binary data, in which any four bytes turn up by chance.
const MAX_SEARCHED_PARAMETER_BYTES: usize = 4096;

/// What `CONNECTION_ID()` gives in the client's SQL. Inside a stored program it always gives the backend's id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum IdSource {
    /// The client has not read it yet, so it may still get either id.
    #[default]
    Unread,
    Greeting,
    /// The client is pinned to that connection, which is closed after it.
    Backend,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Unseen {
    pub(super) id_source: IdSource,
    /// A trusted write may have assigned variables, in an unseen trigger, on a connection that the client has given back.
    pub(super) may_have_lost_variables: bool,
}

#[cold]
pub(super) fn two_ids_refusal() -> Fault {
    Fault::Unsupported(
        "CONNECTION_ID() with data, or a stored program that may read it, once the client has selected the proxy's id \
         (do not select it first; for a program, add a [monitor] or list it in `pool.trusted_programs`)"
            .into(),
    )
}

impl Unseen {
    /// Whether the client must have its connection's own id from now on. It is refused if it has read another.
    #[inline]
    pub(super) fn needs_backend_id(self, effects: &Effects, risk: Risk) -> Result<bool, Fault> {
        let shares_id = risk.reads_connection_id || risk.is_unknown || effects.has(&Effect::UsesIdWithData);
        if shares_id && self.id_source == IdSource::Greeting { Err(two_ids_refusal()) } else { Ok(shares_id) }
    }

    /// Refuses the greeting's id as a value, from a client that works with connection ids. No stored program and no
    /// process list has it, so it would match nothing there.
    #[inline]
    pub(super) fn check_values(self, id: ClientId, sql: &[u8], parameters: &[u8]) -> Result<(), Fault> {
        if self.id_source == IdSource::Unread { Ok(()) } else { refuse_id(id, sql, parameters) }
    }
}

#[cold]
fn refuse_id(ClientId(id): ClientId, sql: &[u8], parameters: &[u8]) -> Result<(), Fault> {
    let (digits, has) = (id.to_string(), |bytes: &[u8], part: &[u8]| memchr::memmem::find(bytes, part).is_some());
    let has_number = parameters.len() <= MAX_SEARCHED_PARAMETER_BYTES && has(parameters, &id.to_le_bytes());
    if has_number || has(sql, digits.as_bytes()) || has(parameters, digits.as_bytes()) {
        return Err(Fault::Unsupported(format!(
            "using the connection id {id} for anything but KILL, as the server knows this client by another (write \
             CONNECTION_ID() in the statement, and do not select it first)"
        )));
    }
    Ok(())
}

impl Exchange<'_> {
    pub(super) fn use_backend_id(&mut self) {
        self.lease.hold.pins.add(PinReason::StoredProgram);
        if self.state.unseen.id_source == IdSource::Unread {
            self.state.unseen.id_source = IdSource::Backend;
        }
    }

    /// Refuses to read a variable whose value may have stayed on another connection.
    pub(super) async fn check_user_variables(&mut self, work: &Work<'_>, is_new_hold: bool) -> Result<(), Fault> {
        const MAX_CHECKED: usize = 1000;
        if !self.state.unseen.may_have_lost_variables {
            return Ok(());
        }
        let lease = &mut *self.lease;
        let doubtful = work.effects.list.iter().filter_map(|effect| match effect {
            Effect::ReadsUserVariable(variable) if !lease.hold.pins.has_assigned(&variable.name) => Some(variable),
            _ => None,
        });
        let doubtful: Vec<_> = doubtful.collect();
        let Some(mut lost) = doubtful.first() else { return Ok(()) };
        // A value can only be from this hold or from `init_connect`. A new hold would find an old one by luck alone.
        if (!is_new_hold || !lease.connection.can_reset) && doubtful.len() <= MAX_CHECKED {
            let tests: Vec<_> =
                doubtful.iter().map(|one| [&work.sql[one.place.clone()], b" IS NULL"].concat()).collect();
            let is_null = lease.connection.channel.select(&tests).await?;
            let Some(index) = is_null.iter().position(|is_null| is_null != "0") else { return Ok(()) };
            lost = &doubtful[index];
        }
        Err(Fault::Unsupported(format!(
            "reading @{:.64}, which only a trigger that the account may not see can have set, after the transaction of \
             that write (assign it first, {GRANT_OR_TRUST})",
            lost.name
        )))
    }

    /// Before a statement that may fire a trigger that the account may not see.
    pub(super) async fn allow_for_unseen(&mut self, risk: Risk) -> Result<(), Fault> {
        let lease = &mut *self.lease;
        if self.state.unseen.id_source == IdSource::Backend {
            // It keeps this connection and its id already, whatever runs.
        } else if !risk.needs_profile {
            (lease.hold.has_unseen_write, lease.connection.unseen_state) = (true, Some(self.client.id));
        } else if !lease.hold.has_own_profile {
            self.start_profile().await?;
        } else if self.state.unseen.id_source == IdSource::Unread {
            self.use_backend_id();
        } else {
            return Err(two_ids_refusal());
        }
        Ok(())
    }

    /// Pins for a procedure that was redefined past the proxy just before the hold called it. Its state is still there.
    pub(super) async fn confirm_calls(&mut self) -> Result<(), Fault> {
        let (cache, calls) = (&self.identity.account.catalogue, std::mem::take(&mut self.lease.hold.calls));
        let called = self.lease.hold.called.unwrap_or_else(Instant::now);
        cache.confirm(called, &mut self.lease.connection.channel, &self.client.shared.cluster).await?;
        let is_stale = cache.versioned(Instant::now()).1.is_none();
        // Without autocommit, that query has begun a transaction.
        if self.lease.in_transaction() {
            self.lease.connection.channel.ask("ROLLBACK AND NO CHAIN NO RELEASE").await?;
        }
        if is_stale {
            self.refresh_catalogue_while_pinned().await?;
        }
        let (catalogue, mut risk) = (self.identity.account.catalogue.current(), Risk::default());
        calls.iter().for_each(|name| risk |= catalogue.risk_of_call(name));
        if risk.hides_state {
            self.lease.hold.pins.add(PinReason::StoredProgram);
        }
        let needs_id = self.state.unseen.needs_backend_id(&Effects::default(), risk);
        if needs_id.map_err(|refusal| Fault::Disconnected(refusal.to_string()))? {
            self.use_backend_id();
        }
        Ok(())
    }
}
