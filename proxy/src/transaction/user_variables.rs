//! A trigger that the account may not see can set a user variable without a trace. No other client may read it.

use holdup_wire::sql::Effect;

use super::Session;
use super::pins::Cleanup;
use super::statement::Work;
use crate::fault::Fault;
use crate::stats::PinReason;

/// Far below the most columns that a result may have.
const MAX_VARIABLES_PER_CHECK: usize = 500;

/// The same for `@a`, `@A`, `@'a'` and ``@`a` ``.
fn key(spelling: &[u8]) -> Vec<u8> {
    match spelling {
        [b'@', b'`' | b'\'' | b'"', name @ .., _] | [b'@', name @ ..] | name => name.to_ascii_lowercase(),
    }
}

/// Escapes, padding and accents give a name further spellings, which only the server can tell.
fn may_have_other_keys(key: &[u8]) -> bool {
    key.iter().any(|byte| !byte.is_ascii_graphic() || b"\\`'\"".contains(byte))
}

impl Session<'_> {
    /// Queues what it takes to unset those of the statement's variables that an earlier client left.
    pub(super) async fn clear_foreign_variables(&mut self, work: &Work<'_>) -> Result<(), Fault> {
        let lease = self.lease()?;
        if !lease.connection.is_shared
            || lease.pins.has(PinReason::StoredProgram)
            || lease.pins.has(PinReason::SqlPrepare)
        {
            return Ok(());
        }
        let mentioned = work.effects.list.iter().filter_map(|effect| match effect {
            Effect::MentionsUserVariable(place) => Some(&work.sql[place.clone()]),
            _ => None,
        });
        let names: Vec<_> = mentioned.filter(|name| lease.own_variables.insert(key(name))).collect();
        for chunk in names.chunks(MAX_VARIABLES_PER_CHECK) {
            let tests: Vec<_> = chunk.iter().map(|name| [*name, b" IS NULL"].concat()).collect();
            let unset = lease.connection.channel.select(&tests).await?;
            for (name, _) in chunk.iter().zip(unset).filter(|(_, unset)| unset != "1") {
                lease.pins.cleanup = lease.pins.cleanup.max(Cleanup::Reset);
                // It may be this client's after all, and clearing it would give a wrong answer.
                let doubt = if lease.pins.has(PinReason::UserVariable)
                    && lease.own_variables.iter().any(|key| may_have_other_keys(key))
                {
                    Some("several spellings of a user variable whose name is not plain ASCII")
                } else {
                    let unseen = "user variables that are set by a stored program which the account may not see";
                    lease.may_have_hidden_state.then_some(unseen)
                };
                if let Some(what) = doubt {
                    names.iter().for_each(|name| _ = lease.own_variables.remove(&key(name)));
                    return Err(Fault::Unsupported(what.into()));
                }
                lease.connection.channel.enqueue_query([b"SET ", *name, b" = NULL"].concat());
            }
        }
        Ok(())
    }
}
