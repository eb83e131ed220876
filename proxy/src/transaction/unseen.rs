//! What a client's SQL shares with stored programs, whose text the proxy cannot change or may not even see.

use std::time::Instant;

use holdup_wire::sql::{Effect, Effects, SessionValue};
use memchr::memmem;

use super::Exchange;
use super::classify::Work;
use crate::backend::Risk;
use crate::fault::Fault;
use crate::server::ClientId;
use crate::stats::PinReason;

const GRANT_OR_TRUST: &str = "grant the account TRIGGER, or set `pool.trust_unseen_triggers`";

/// Longer parameters are likely to be binary data, in which any four bytes turn up by chance.
const MAX_SEARCHED_PARAMETER_BYTES: usize = 4096;

/// What the client has got from a `SELECT CONNECTION_ID()` with no table. A later one gives the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum SelectedId {
    #[default]
    None,
    Backend,
    /// Tools and health checks select it and do nothing with it, so this alone restricts nothing.
    Greeting,
    /// The client has also sent that number back, so it may be stored.
    GreetingInUse,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Unseen {
    selected_id: SelectedId,
    /// The client is pinned, since data or a stored program may have its connection's id.
    pub(super) has_backend_id: bool,
    /// A trusted write may have assigned variables, in an unseen trigger, on a connection that the client has given back.
    pub(super) may_have_lost_variables: bool,
}

impl Unseen {
    fn has_selected_greeting(self) -> bool {
        matches!(self.selected_id, SelectedId::Greeting | SelectedId::GreetingInUse)
    }

    /// Whether the client must keep its connection from now on, for that connection's id. It is refused a statement in
    /// which that id could meet the greeting's.
    #[inline]
    pub(super) fn needs_backend_id(self, effects: &Effects, risk: Risk) -> Result<bool, Fault> {
        let is_with_data = effects.has(&Effect::UsesIdWithData);
        let is_read = is_with_data || risk.reads_connection_id;
        if !(is_read || risk.is_unknown) {
            return Ok(false);
        }
        let selects = effects.list.iter().any(|effect| matches!(effect, Effect::Reads(SessionValue::ConnectionId, _)));
        if (is_read && self.selected_id == SelectedId::GreetingInUse)
            || (selects && !is_with_data && self.has_selected_greeting())
        {
            return Err(Fault::Unsupported(
                "the server's CONNECTION_ID(), with data or in a stored program, together with the proxy's id that the \
                 client has selected (write CONNECTION_ID() in the statement, and do not select it first)"
                    .into(),
            ));
        }
        Ok(true)
    }

    /// For a query that calls `CONNECTION_ID()`: whether it gets the greeting's id, and not the connection's own.
    pub(super) fn select_greeting_id(&mut self, effects: &[Effect]) -> bool {
        let is_with_data = effects.contains(&Effect::UsesIdWithData);
        if self.selected_id == SelectedId::None {
            self.selected_id =
                if self.has_backend_id || is_with_data { SelectedId::Backend } else { SelectedId::Greeting };
        }
        !is_with_data && self.has_selected_greeting()
    }

    /// Looks for the greeting's id as a value, from a client that works with connection ids. It is refused once data may
    /// have the backend's id, which it would not match.
    #[inline]
    pub(super) fn check_values(&mut self, id: ClientId, sql: &[u8], parameters: &[u8]) -> Result<(), Fault> {
        if self.selected_id == SelectedId::None || !has_id(id, sql, parameters) {
            return Ok(());
        }
        if self.has_backend_id {
            return Err(Fault::Unsupported(format!(
                "using the connection id {} for anything but KILL, as the server knows this client by another (write \
                 CONNECTION_ID() in the statement, and do not select it first)",
                id.0
            )));
        }
        self.selected_id = SelectedId::GreetingInUse;
        Ok(())
    }
}

#[cold]
fn has_id(ClientId(id): ClientId, sql: &[u8], parameters: &[u8]) -> bool {
    let digits = id.to_string();
    // The id can be part of any longer number, such as a time in milliseconds.
    let has_digits = |text: &[u8]| {
        let is_digit = |at: Option<usize>| at.and_then(|at| text.get(at)).is_some_and(u8::is_ascii_digit);
        memmem::find_iter(text, &digits).any(|at| !is_digit(at.checked_sub(1)) && !is_digit(Some(at + digits.len())))
    };
    has_digits(sql)
        || has_digits(parameters)
        || (parameters.len() <= MAX_SEARCHED_PARAMETER_BYTES && memmem::find(parameters, &id.to_le_bytes()).is_some())
}

impl Exchange<'_> {
    pub(super) fn use_backend_id(&mut self) {
        self.lease.hold.pins.add(PinReason::StoredProgram);
        self.state.unseen.has_backend_id = true;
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
        if self.state.unseen.has_backend_id {
            // It keeps this connection and its id already, whatever runs.
        } else if !risk.needs_profile {
            (lease.hold.has_unseen_write, lease.connection.unseen_state) = (true, Some(self.client.id));
        } else if !lease.hold.has_own_profile {
            self.start_profile().await?;
        } else {
            self.use_backend_id();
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
        if risk.reads_connection_id || risk.is_unknown {
            self.use_backend_id();
        }
        Ok(())
    }
}
