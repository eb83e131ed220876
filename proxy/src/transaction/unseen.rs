//! What a client's SQL shares with stored programs, whose text the proxy cannot change or may not even see.

use holdup_wire::sql::Effect;

use super::Session;
use super::statement::Work;
use crate::backend::Risk;
use crate::fault::Fault;
use crate::stats::PinReason;

const GRANT_OR_TRUST: &str = "grant the account TRIGGER, or set `pool.trust_unseen_triggers`";

/// What `CONNECTION_ID()` gives in the client's SQL. Inside a stored program it always gives the backend's id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum IdSource {
    /// Either would still do.
    #[default]
    Unread,
    Greeting,
    /// The client is pinned to that connection, which is closed after it.
    Backend,
}

#[derive(Debug, Default)]
pub(super) struct Unseen {
    pub(super) id_source: IdSource,
    /// An unseen trigger may have stored, for this client, an id that other clients have had too.
    wrote_under_shared_id: bool,
    /// An unseen trigger may have assigned variables on a connection that the client has given back.
    pub(super) may_have_lost_variables: bool,
}

impl Session<'_> {
    /// Pins a client whose SQL and stored programs must agree on `CONNECTION_ID()`, or refuses if it is too late for that.
    pub(super) async fn choose_id_source(
        &mut self,
        work: &Work<'_>,
        risk: Risk,
        is_new_hold: bool,
    ) -> Result<(), Fault> {
        let meets_stored_ids = work.effects.has(&Effect::UsesIdWithData)
            && self.identity.account.catalogue.current().may_read_connection_id();
        let Unseen { id_source, wrote_under_shared_id, .. } = self.state.unseen;
        let is_unread = id_source == IdSource::Unread;
        if !(meets_stored_ids || risk.reads_connection_id || (risk.is_unknown && risk.hides_state && is_unread)) {
            return Ok(());
        }
        let needs_new = meets_stored_ids && is_unread && self.lease()?.connection.has_shared_id;
        if (meets_stored_ids && wrote_under_shared_id) || (needs_new && !is_new_hold) {
            return Err(Fault::Unsupported(format!(
                "CONNECTION_ID() with tables, when triggers that the account may not see may have stored it for \
                 several clients ({GRANT_OR_TRUST})"
            )));
        }
        if id_source == IdSource::Greeting {
            return Err(Fault::Unsupported(format!(
                "a stored program or column default that may see another CONNECTION_ID() than this client has already \
                 read (list it in `pool.trusted_programs` or, for triggers that are hidden, {GRANT_OR_TRUST})"
            )));
        }
        if is_unread {
            if needs_new {
                self.give_back().await?;
                self.state.unseen.id_source = IdSource::Backend;
                let borrowed = self.borrow(work.summary, true, false, std::time::Instant::now()).await;
                borrowed.inspect_err(|_| self.state.unseen.id_source = IdSource::Unread)?;
            }
            self.make_room_for_pin(work.summary, is_new_hold).await?;
            let lease = self.lease()?;
            lease.pins.add(PinReason::StoredProgram);
            self.state.unseen.wrote_under_shared_id |= lease.connection.has_shared_id;
            self.state.unseen.id_source = IdSource::Backend;
        }
        Ok(())
    }

    /// Refuses to read a variable whose value may have stayed on another connection.
    pub(super) async fn check_user_variables(&mut self, work: &Work<'_>, is_new_hold: bool) -> Result<(), Fault> {
        const MAX_CHECKED: usize = 1000;
        if !self.state.unseen.may_have_lost_variables {
            return Ok(());
        }
        let lease = self.lease()?;
        // Such a program may have assigned any variable, and may have assigned NULL.
        if lease.pins.has(PinReason::StoredProgram) || lease.pins.has(PinReason::SqlPrepare) {
            return Ok(());
        }
        let doubtful = work.effects.list.iter().filter_map(|effect| match effect {
            Effect::ReadsUserVariable(variable) if !lease.pins.has_assigned(&variable.name) => Some(variable),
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

    pub(super) fn note_unseen_write(&mut self) -> Result<(), Fault> {
        self.state.unseen.wrote_under_shared_id |= self.state.unseen.id_source != IdSource::Backend;
        let client = self.client.id;
        let lease = self.lease()?;
        (lease.has_unseen_write, lease.connection.has_shared_id) = (true, true);
        lease.connection.unseen_state = Some(client);
        Ok(())
    }
}
