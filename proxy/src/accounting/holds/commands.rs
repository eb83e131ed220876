//! What the lock sampler needs to know of the holds on the primary.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use holdup_wire::sql::TraceId;

use super::HoldRegistry;
use super::client::ClientEntry;
use crate::accounting::findings::{Origin, Shape};
use crate::accounting::locks::ThreadId;

/// A command that is at the server now. Its thread and `since` tell it from any other.
#[derive(Debug, Clone)]
pub(crate) struct Command {
    pub(crate) since: Instant,
    /// The tag of its hold.
    pub(crate) tag: Arc<str>,
    /// The tag under which its statement is counted. It differs only in a hold that has passed to later work.
    pub(crate) runner: Arc<str>,
    pub(crate) shape: Option<Arc<Shape>>,
}

pub(crate) type Commands = HashMap<ThreadId, Command>;

/// An open hold that may have taken a lock.
#[derive(Debug)]
pub(crate) struct LocalHold {
    pub(crate) tag: Arc<str>,
    pub(crate) origin: Option<Arc<Origin>>,
    pub(crate) trace_id: Option<TraceId>,
    /// Roughly in the order that they ran.
    pub(crate) statements: Vec<LocalStatement>,
}

#[derive(Debug)]
pub(crate) struct LocalStatement {
    pub(crate) shape: Arc<Shape>,
    pub(crate) source: Option<Arc<str>>,
    pub(crate) may_lock_rows: bool,
}

fn thread_on_primary(client: &ClientEntry) -> Option<ThreadId> {
    client.identity.thread.filter(|_| !client.is_on_replica).map(|thread| ThreadId(thread.id))
}

impl HoldRegistry {
    pub(crate) fn commands_started_before(&self, cutoff: Instant) -> Commands {
        let mut commands = Commands::new();
        for shard in self.shards() {
            let shard = shard.lock();
            let running = shard.open_holds().filter(|(.., hold)| hold.is_busy() && hold.since <= cutoff);
            commands.extend(running.filter_map(|(tag, client, hold)| {
                let (tag, runner) = (Arc::clone(tag), Arc::clone(client.runner.tag(tag)));
                let shape = shard.digests.shape(client.profile.last_statement());
                Some((thread_on_primary(client)?, Command { since: hold.since, tag, runner, shape }))
            }));
        }
        commands
    }

    /// Leaves out a hold that began after `sampled`: its thread was then somebody else's.
    pub(crate) fn holds_on(&self, threads: &HashSet<ThreadId>, sampled: Instant) -> HashMap<ThreadId, LocalHold> {
        let mut holds = HashMap::new();
        for shard in self.shards() {
            let shard = shard.lock();
            for (tag, client, _) in shard.open_holds().filter(|(.., hold)| hold.started <= sampled) {
                let Some(thread) = thread_on_primary(client).filter(|id| threads.contains(id)) else { continue };
                let statements = client.profile.statements().filter_map(|(statement, may_lock_rows)| {
                    let (shape, source) =
                        (shard.digests.shape(Some(statement))?, shard.digests.source(Some(statement)));
                    Some(LocalStatement { shape, source, may_lock_rows })
                });
                let hold = LocalHold {
                    tag: Arc::clone(client.runner.caller(tag, shard.tags.name(None))),
                    origin: client.identity.origin.clone(),
                    trace_id: client.profile.trace_id,
                    statements: statements.collect(),
                };
                holds.insert(thread, hold);
            }
        }
        holds
    }
}
