//! Turns one sample into named roots, each with the chain of this proxy's commands that wait because of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::graph::{Cause, Holder, Queue, ThreadId};
use super::naming::Directory;
use crate::accounting::findings::without_controls;
use crate::accounting::holds::Commands;
use crate::stats::{Example, FindingKind, LockChain, LockWaiters, Subject, UNKNOWN};

pub(super) type Causes = HashMap<ThreadId, Option<Cause>>;

#[derive(Debug)]
pub(super) struct Root {
    pub(super) subject: Subject,
    pub(super) example: Example,
    pub(super) chain: LockChain,
}

/// The waiters that are this proxy's, and those that stand between them and their roots.
fn waiters_of_interest(causes: &Causes, commands: &Commands) -> HashSet<ThreadId> {
    let mut waiters = HashSet::new();
    for &own in commands.keys().filter(|thread| causes.contains_key(thread)) {
        let mut next = Some(own);
        while let Some(thread) = next.filter(|thread| waiters.insert(*thread)) {
            next = causes.get(&thread).and_then(|cause| cause.as_ref()?.behind);
        }
    }
    waiters
}

/// The roots, and the waiters of others that are in a chain. Those that stall most come first.
pub(super) fn threads_to_name(causes: &Causes, commands: &Commands) -> Vec<ThreadId> {
    let mut stalled = HashMap::<ThreadId, usize>::new();
    for cause in waiters_of_interest(causes, commands).iter().filter_map(|waiter| *causes.get(waiter)?) {
        let behind = cause.behind.filter(|thread| !commands.contains_key(thread));
        behind.into_iter().chain([cause.root.thread]).for_each(|thread| *stalled.entry(thread).or_default() += 1);
    }
    let mut threads = Vec::from_iter(stalled);
    threads.sort_by_key(|(thread, stalled)| (std::cmp::Reverse(*stalled), *thread));
    threads.into_iter().map(|(thread, _)| thread).collect()
}

/// Waiters with the same root, table and statement. One holder's many rows are one chain.
#[derive(Default)]
struct Group {
    example: Example,
    own: Vec<ThreadId>,
    /// By depth, tag and the tag that they are behind.
    counts: BTreeMap<(usize, String, Option<String>), u64>,
}

/// The root for each of this proxy's threads that waits.
pub(super) fn roots(queues: &[Queue], causes: &Causes, directory: &Directory<'_>) -> HashMap<ThreadId, Arc<Root>> {
    let name = |thread| directory.caller(Holder { thread, event: None }).conn_tag;
    let (mut named, mut groups) = (HashMap::new(), BTreeMap::<_, Group>::new());
    for waiter in waiters_of_interest(causes, directory.commands) {
        let cause = causes.get(&waiter).copied().flatten();
        let (key, example) = named.entry(cause.map(|cause| cause.root_queue)).or_insert_with(|| match cause {
            Some(Cause { root, root_queue, .. }) => {
                let (queue, caller) = (&queues[root_queue], directory.caller(root));
                let (statement, example) = directory.statement(root, queue);
                ((Subject { statement, ..caller }, Some(root.thread), without_controls(&queue.table)), example)
            }
            None => ((Subject::new(FindingKind::BlocksOthers, UNKNOWN, ""), None, String::new()), Example::default()),
        });
        let group = groups.entry(key.clone()).or_insert_with(|| Group { example: example.clone(), ..Group::default() });
        let (depth, behind) = cause.map_or((0, None), |cause| (cause.depth, cause.behind.map(name)));
        *group.counts.entry((depth, name(waiter), behind)).or_default() += 1;
        group.own.extend(directory.commands.contains_key(&waiter).then_some(waiter));
    }
    let roots = groups.into_iter().flat_map(|((subject, thread, table), Group { example, own, counts })| {
        let waiters = counts.into_iter().map(|((_, conn_tag, behind), count)| LockWaiters { conn_tag, count, behind });
        let chain = LockChain {
            conn_tag: subject.conn_tag.clone(),
            // A prepared XA transaction has no connection, and the server gives zero.
            thread_id: thread.map(|thread| thread.0).filter(|id| *id != 0),
            table,
            statement: subject.statement.clone(),
            stalled: own.len() as u64,
            waiters: waiters.collect(),
            sentence: String::new(),
        }
        .with_sentence();
        let root =
            Arc::new(Root { subject, example: Example { chain: Some(chain.sentence.clone()), ..example }, chain });
        own.into_iter().map(move |thread| (thread, Arc::clone(&root)))
    });
    roots.collect()
}
