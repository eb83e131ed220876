//! Finds out whether a write has fired a trigger that the account may not see.
//!
//! MySQL leaves a statement that runs a stored program out of the session's `SHOW PROFILES`, which needs no privilege.
//! A server without profiles lists nothing, so there every such write counts as having fired one.

use std::sync::Arc;

use holdup_wire::sql::SimpleWrite;

use super::Exchange;
use super::classify::Work;
use super::translator::Seen;
use crate::backend::{Answer, Catalogue, Channel};
use crate::fault::Fault;

const START: &str = "SET SESSION profiling = 1, profiling_history_size = 100";

/// The first empties the list, which the next client must not read.
const STOP: [&str; 2] =
    ["SET SESSION profiling = 0, profiling_history_size = 0", "SET SESSION profiling_history_size = DEFAULT"];

/// A profile has this much of its statement's text.
const LISTED_CHARACTERS: usize = 300;

/// A write that runs with profiling on. Its profile is read before the next statement, or when its transaction ends.
#[derive(Debug)]
pub(super) struct Profiled {
    /// The one that it was judged by.
    catalogue: Arc<Catalogue>,
    /// The [`letters`] of its text.
    text: Vec<u8>,
    /// How many of its statements the server has begun.
    statements: usize,
    /// Present if the profile tells about all writes of this kind.
    example_of: Option<SimpleWrite>,
}

/// What is left of a text whatever the character set that it comes back in.
fn letters(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().copied().filter(u8::is_ascii_alphanumeric)
}

impl Profiled {
    /// Each statement of a batch is listed with the text from its start on. The proxy's own come before and after.
    fn is_listed_in(&self, profiles: &Answer) -> Result<bool, Fault> {
        let text_of = |mut row: Vec<String>| letters(row.pop().unwrap_or_default().as_bytes()).collect::<Vec<_>>();
        let listed = profiles.texts()?.into_iter().map(text_of);
        let own = listed.skip_while(|text| !self.text.starts_with(text));
        Ok(own.take_while(|text| memchr::memmem::find(&self.text, text).is_some()).count() >= self.statements)
    }
}

/// The server's refusal, as when it has no profiles, gives an empty answer.
async fn ask(channel: &mut Channel, sql: &str) -> Result<Answer, Fault> {
    match channel.ask(sql).await {
        Err(Fault::Server(_)) => Ok(Answer::default()),
        answer => answer,
    }
}

impl Exchange<'_> {
    pub(super) async fn start_profile(&mut self) -> Result<(), Fault> {
        let catalogue = self.identity.account.catalogue.current();
        let lease = &mut *self.lease;
        lease.connection.channel.settle().await?;
        lease.hold.profiled = Some(Box::new(Profiled { catalogue, text: Vec::new(), statements: 0, example_of: None }));
        ask(&mut lease.connection.channel, START).await.map(drop)
    }

    /// Notes the statement that [`Exchange::start_profile`] was for. `sent` is its text as the server got it.
    #[cold]
    pub(super) fn note_profiled(&mut self, work: &Work<'_>, sent: &[u8], seen: &Seen) {
        // A temporary table may stand in for the one of that name.
        let is_example = seen.tally.row_count > Some(0) && seen.error.is_none() && !self.lease.may_pin();
        let Some(profiled) = self.lease.hold.profiled.as_mut() else { return };
        let all = work.summary.statements.max(1) as usize;
        profiled.statements = if seen.error.is_some() { all.min(seen.tally.finished + 1) } else { all };
        profiled.text = letters(sent).take(if all > 1 { usize::MAX } else { LISTED_CHARACTERS }).collect();
        let write = work.simple_write(&self.state.schema).filter(|_| is_example);
        profiled.example_of = write.filter(|_| !profiled.catalogue.names_program(work.sql, work.dialect));
    }

    /// Pins the client if its write ran a stored program, as one that cannot be read would have done beforehand.
    pub(super) async fn read_profile(&mut self) -> Result<(), Fault> {
        let lease = &mut *self.lease;
        let Some(profiled) = lease.hold.profiled.take() else { return Ok(()) };
        // Later statements of a client with its own id may have pushed the write off the list.
        let is_settled = self.state.unseen.has_backend_id;
        let channel = &mut lease.connection.channel;
        lease.hold.is_spoiled = true;
        channel.settle().await?;
        let has_fired = is_settled || !profiled.is_listed_in(&ask(channel, "SHOW PROFILES").await?)?;
        STOP.into_iter().for_each(|sql| channel.enqueue_query(sql));
        channel
            .settle()
            .await
            .or_else(|fault| if has_fired && channel.unanswered == 0 { Ok(()) } else { Err(fault) })?;
        lease.hold.is_spoiled = false;
        if is_settled {
            return Ok(());
        }
        profiled.example_of.into_iter().for_each(|write| profiled.catalogue.hidden.learn(write, has_fired));
        if !has_fired {
            return Ok(());
        }
        self.identity.account.catalogue.report_hidden_program(&self.identity.kind.user, &self.client.shared.cluster);
        self.use_backend_id();
        Ok(())
    }
}
