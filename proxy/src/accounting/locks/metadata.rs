//! Works out who blocks whom from a list of metadata locks. The server says only which are granted and which wait.

use std::collections::BTreeMap;

use super::graph::{Holder, LockKind, Queue};

/// One row of `performance_schema.metadata_locks`.
pub(super) struct MetadataLock {
    /// Its type, schema and name.
    pub(super) object: [String; 3],
    pub(super) mode: String,
    pub(super) is_granted: bool,
    pub(super) owner: Holder,
}

/// Whether two connections cannot have these modes on one object at once.
fn conflicts(a: &str, b: &str) -> bool {
    let one_way = |strong: &str, other: &str| {
        let writes = matches!(other, "SHARED_WRITE" | "SHARED_WRITE_LOW_PRIO");
        match strong {
            "EXCLUSIVE" => true,
            "SHARED_NO_READ_WRITE" => !matches!(other, "SHARED" | "SHARED_HIGH_PRIO"),
            "SHARED_NO_WRITE" => writes || matches!(other, "SHARED_UPGRADABLE" | "SHARED_NO_WRITE"),
            "SHARED_READ_ONLY" => writes,
            "SHARED_UPGRADABLE" => other == "SHARED_UPGRADABLE",
            // On a whole server or schema, as `FLUSH TABLES WITH READ LOCK` takes it.
            "SHARED" => other == "INTENTION_EXCLUSIVE",
            // MariaDB's modes for the same.
            _ => strong.starts_with("BACKUP_FTWRL") && !other.starts_with("BACKUP_FTWRL"),
        }
    };
    one_way(a, b) || one_way(b, a)
}

/// One queue for each object and mode that is waited for. Holders keep the order that they have in `locks`.
pub(super) fn queues(locks: &[MetadataLock]) -> Vec<Queue> {
    let mut by_object = BTreeMap::<_, Vec<_>>::new();
    locks.iter().for_each(|lock| by_object.entry(&lock.object).or_default().push(lock));
    let mut queues = Vec::new();
    for ([kind, _, name], locks) in by_object {
        let mut waiting = BTreeMap::<&str, Vec<_>>::new();
        for lock in locks.iter().filter(|lock| !lock.is_granted) {
            waiting.entry(&lock.mode).or_default().push(lock.owner.thread);
        }
        for (mode, waiters) in waiting {
            let blockers = |is_granted: bool| -> Vec<_> {
                let conflicting =
                    locks.iter().filter(|lock| lock.is_granted == is_granted && conflicts(mode, &lock.mode));
                conflicting.map(|lock| lock.owner).collect()
            };
            // A request that no granted lock stops is behind a stronger request, which has priority.
            let holders = Some(blockers(true)).filter(|granted| !granted.is_empty()).unwrap_or_else(|| blockers(false));
            // The name of a lock from `GET_LOCK` is one of the application's literals.
            let table = if kind == "TABLE" { name.clone() } else { String::new() };
            queues.push(Queue { kind: LockKind::Metadata, table, holders, waiters });
        }
    }
    queues
}

#[cfg(test)]
mod tests {
    use super::super::graph::ThreadId;
    use super::super::graph::tests::queue;
    use super::*;

    /// A negative thread waits.
    fn queues_of(kind: &str, locks: &[(i32, &str)]) -> Vec<Queue> {
        let lock = |&(thread, mode): &(i32, &str)| MetadataLock {
            object: [kind, "shop", "prices"].map(String::from),
            mode: mode.into(),
            is_granted: thread > 0,
            owner: Holder { thread: ThreadId(thread.unsigned_abs()), event: None },
        };
        queues(&locks.iter().map(lock).collect::<Vec<_>>())
    }

    #[test]
    fn readers_wait_for_a_pending_alter_and_not_for_other_readers() {
        let locks =
            [(1, "SHARED_READ"), (2, "SHARED_UPGRADABLE"), (-2, "EXCLUSIVE"), (-3, "SHARED_READ"), (-4, "SHARED_READ")];
        assert_eq!(queues_of("TABLE", &locks), [queue(&[1, 2], &[2]), queue(&[2], &[3, 4])]);
    }

    #[test]
    fn a_writer_waits_for_a_read_lock_and_not_for_a_reader() {
        let locks = [(1, "SHARED_READ"), (2, "SHARED_READ_ONLY"), (-3, "SHARED_WRITE")];
        assert_eq!(queues_of("TABLE", &locks), [queue(&[2], &[3])]);
    }

    #[test]
    fn only_tables_are_named() {
        for (kind, held, wanted) in
            [("GLOBAL", "SHARED", "INTENTION_EXCLUSIVE"), ("USER LEVEL LOCK", "EXCLUSIVE", "EXCLUSIVE")]
        {
            assert_eq!(
                queues_of(kind, &[(1, held), (-2, wanted)]),
                [Queue { table: String::new(), ..queue(&[1], &[2]) }]
            );
        }
    }
}
