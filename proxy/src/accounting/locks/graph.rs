//! Follows each lock wait to its root: a connection that holds a lock and waits for none.

use std::collections::{HashMap, HashSet, VecDeque};

/// A connection's id in the server's process list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ThreadId(pub(crate) u32);

/// A moment in one thread's work, as the performance schema numbers both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Event {
    pub(super) thread: u64,
    pub(super) id: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Holder {
    pub(super) thread: ThreadId,
    /// When it took the lock, if the server tells.
    pub(super) event: Option<Event>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LockKind {
    Row,
    Metadata,
}

/// Connections that wait for the same holders. A list of pairs would grow with the square of their number.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Queue {
    pub(super) kind: LockKind,
    /// Empty if it is not known, or the lock is on no table.
    pub(super) table: String,
    /// The likeliest cause first. Empty if the server does not tell.
    pub(super) holders: Vec<Holder>,
    pub(super) waiters: Vec<ThreadId>,
}

/// Why one connection waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Cause {
    pub(super) root: Holder,
    /// The index of the queue whose lock the root holds.
    pub(super) root_queue: usize,
    /// The waiter that it waits for, unless it waits for the root itself.
    pub(super) behind: Option<ThreadId>,
    /// How many waiters are between it and the root.
    pub(super) depth: usize,
}

/// Has every waiter. One in a deadlock that the server will end, or behind a holder that is not known, has no cause.
pub(super) fn trace(queues: &[Queue]) -> HashMap<ThreadId, Option<Cause>> {
    let mut causes: HashMap<_, _> = queues.iter().flat_map(|queue| &queue.waiters).map(|id| (*id, None)).collect();
    let mut held_by = HashMap::<ThreadId, Vec<usize>>::new();
    let mut frontier = VecDeque::new();
    for (index, queue) in queues.iter().enumerate() {
        match queue.holders.iter().find(|holder| !causes.contains_key(&holder.thread)) {
            Some(&root) => frontier.push_back((index, Cause { root, root_queue: index, behind: None, depth: 0 })),
            None => queue.holders.iter().for_each(|holder| held_by.entry(holder.thread).or_default().push(index)),
        }
    }
    frontier.extend(undetected_deadlocks(queues));
    // Breadth first, so that each waiter gets the nearest root.
    let mut reached = HashSet::new();
    while let Some((index, cause)) = frontier.pop_front() {
        for &waiter in &queues[index].waiters {
            causes.entry(waiter).or_default().get_or_insert(cause);
            let behind_it = held_by.remove(&waiter).into_iter().flatten().filter(|queue| reached.insert(*queue));
            frontier.extend(
                behind_it.map(|queue| (queue, Cause { behind: Some(waiter), depth: cause.depth + 1, ..cause })),
            );
        }
    }
    causes
}

/// The server misses a cycle that has both row locks and metadata locks, so it lasts until a wait times out. The holder
/// of a row in it stands as its root.
fn undetected_deadlocks(queues: &[Queue]) -> Vec<(usize, Cause)> {
    let places = queues.iter().enumerate().flat_map(|(index, queue)| queue.waiters.iter().map(move |id| (*id, index)));
    let waits_in: HashMap<_, _> = places.collect();
    // The first holder that is not itself in this queue, and the queue that it waits in.
    let step = |index: usize| {
        let holder = queues[index].holders.iter().find(|holder| waits_in.get(&holder.thread) != Some(&index))?;
        Some((*holder, *waits_in.get(&holder.thread)?))
    };
    let (mut seen, mut roots) = (HashSet::new(), Vec::new());
    for mut index in 0..queues.len() {
        let mut path = Vec::new();
        while seen.insert(index)
            && let Some((holder, next)) = step(index)
        {
            path.push((index, holder));
            index = next;
        }
        let cycle = path.iter().skip_while(|(member, _)| *member != index);
        let of_kind = |kind| cycle.clone().find(|(member, _)| queues[*member].kind == kind);
        if let (Some(&(root_queue, root)), Some(_)) = (of_kind(LockKind::Row), of_kind(LockKind::Metadata)) {
            roots.push((root_queue, Cause { root, root_queue, behind: None, depth: 0 }));
        }
    }
    roots
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub(crate) fn queue(holders: &[u32], waiters: &[u32]) -> Queue {
        Queue {
            kind: LockKind::Metadata,
            table: "prices".into(),
            holders: holders.iter().map(|id| Holder { thread: ThreadId(*id), event: None }).collect(),
            waiters: waiters.iter().copied().map(ThreadId).collect(),
        }
    }

    /// The root, and whom the waiter is behind.
    fn cause(queues: &[Queue], waiter: u32) -> Option<(u32, Option<u32>)> {
        trace(queues)[&ThreadId(waiter)].map(|cause| (cause.root.thread.0, cause.behind.map(|id| id.0)))
    }

    #[test]
    fn readers_behind_a_migration_wait_because_of_what_blocks_the_migration() {
        let queues = [queue(&[2], &[3, 4]), queue(&[2, 1], &[2]), queue(&[4], &[5])];
        assert_eq!([2, 3, 5].map(|id| cause(&queues, id)), [Some((1, None)), Some((1, Some(2))), Some((1, Some(4)))]);
    }

    #[test]
    fn a_deadlock_and_an_unknown_holder_have_no_root() {
        let queues = [queue(&[1], &[2, 3]), queue(&[2], &[1]), queue(&[], &[4]), queue(&[4], &[5])];
        assert_eq!([1, 2, 3, 4, 5].map(|id| cause(&queues, id)), [None; 5]);
    }

    #[test]
    fn a_cycle_through_both_kinds_of_lock_is_blamed_on_the_holder_of_the_row() {
        let queues = [queue(&[3], &[1, 4]), queue(&[3, 2], &[3]), Queue { kind: LockKind::Row, ..queue(&[1], &[2]) }];
        assert_eq!([2, 3, 1].map(|id| cause(&queues, id)), [Some((1, None)), Some((1, Some(2))), Some((1, Some(3)))]);
    }

    #[test]
    fn a_long_chain_needs_no_stack() {
        let queues: Vec<_> = (0..50_000).rev().map(|id| queue(&[id], &[id + 1])).collect();
        assert_eq!(cause(&queues, 50_000), Some((0, Some(49_999))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        /// Thread `n` waits in the queue `places[n]`, if there is such a queue.
        #[test]
        fn a_waiter_has_a_root_exactly_if_a_path_leads_to_one(
            holders in prop::collection::vec(prop::collection::vec(0..10u32, 0..3), 6),
            places in prop::collection::vec(0..8usize, 10),
        ) {
            let waiters = |index| (0..10).filter(|id| places[*id as usize] == index).collect::<Vec<_>>();
            let queues: Vec<_> = holders.iter().enumerate().map(|(index, held)| queue(held, &waiters(index))).collect();
            let blockers = |id: u32| holders.get(places[id as usize]);
            for (waiter, cause) in trace(&queues) {
                let mut upstream = HashSet::from([waiter.0]);
                for _ in 0..10 {
                    upstream.extend(upstream.clone().into_iter().filter_map(blockers).flatten());
                }
                upstream.retain(|id| blockers(*id).is_none());
                prop_assert_eq!(cause.is_some(), !upstream.is_empty());
                if let Some(Cause { root, behind, .. }) = cause {
                    prop_assert!(upstream.contains(&root.thread.0));
                    prop_assert!(blockers(waiter.0).unwrap().contains(&behind.unwrap_or(root.thread).0));
                }
            }
        }
    }
}
