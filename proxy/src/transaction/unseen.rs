//! What a client's SQL shares with stored programs, whose text the proxy cannot change or may not even see.

use holdup_wire::sql::{Effect, Effects};

use super::Exchange;
use super::classify::Work;
use crate::backend::{Catalogue, Risk};
use crate::fault::Fault;
use crate::stats::PinReason;

const GRANT_OR_TRUST: &str = "grant the account TRIGGER, or set `pool.trust_unseen_triggers`";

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

/// Which id a statement's connection must give `CONNECTION_ID()`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum IdNeed {
    #[default]
    Any,
    /// Its own from now on, so that the client's SQL and its stored programs agree.
    Backend,
    /// The same, and no trigger may have stored it for another client.
    UnsharedBackend,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Unseen {
    pub(super) id_source: IdSource,
    /// An unseen trigger may have stored, for this client, an id that other clients have had too.
    wrote_under_shared_id: bool,
    /// An unseen trigger may have assigned variables on a connection that the client has given back.
    pub(super) may_have_lost_variables: bool,
}

pub(super) fn shared_id_refusal() -> Fault {
    Fault::Unsupported(format!(
        "CONNECTION_ID() with tables, when triggers that the account may not see may have stored it for several clients \
         ({GRANT_OR_TRUST})"
    ))
}

impl Unseen {
    /// Refuses a statement for which it is too late to agree on the id.
    #[inline]
    pub(super) fn id_need(self, effects: &Effects, risk: Risk, catalogue: &Catalogue) -> Result<IdNeed, Fault> {
        let meets_stored_ids = effects.has(&Effect::UsesIdWithData) && catalogue.may_read_connection_id();
        let may_read_id = risk.is_unknown && risk.hides_state && self.id_source == IdSource::Unread;
        if !(meets_stored_ids || risk.reads_connection_id || may_read_id) {
            return Ok(IdNeed::Any);
        }
        match self.id_source {
            _ if meets_stored_ids && self.wrote_under_shared_id => Err(shared_id_refusal()),
            IdSource::Greeting => Err(Fault::Unsupported(format!(
                "a stored program or column default that may see another CONNECTION_ID() than this client has already \
                 read (list it in `pool.trusted_programs` or, for triggers that are hidden, {GRANT_OR_TRUST})"
            ))),
            IdSource::Unread => Ok(if meets_stored_ids { IdNeed::UnsharedBackend } else { IdNeed::Backend }),
            IdSource::Backend => Ok(IdNeed::Any),
        }
    }
}

impl Exchange<'_> {
    pub(super) fn use_backend_id(&mut self) {
        self.lease.hold.pins.add(PinReason::StoredProgram);
        self.state.unseen.wrote_under_shared_id |= self.lease.connection.has_shared_id;
        self.state.unseen.id_source = IdSource::Backend;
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

    pub(super) fn note_unseen_write(&mut self) {
        self.state.unseen.wrote_under_shared_id |= self.state.unseen.id_source != IdSource::Backend;
        let client = self.client.id;
        let lease = &mut *self.lease;
        (lease.hold.has_unseen_write, lease.connection.has_shared_id) = (true, true);
        lease.connection.unseen_state = Some(client);
    }
}
