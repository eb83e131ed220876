//! Works out who blocks whom from a list of metadata locks. The server says only which are granted and which wait.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::graph::{Holder, LockKind, Queue, ThreadId};

/// One row of `performance_schema.metadata_locks`.
pub(super) struct MetadataLock {
    /// Its type, schema and name.
    pub(super) object: [String; 3],
    pub(super) mode: String,
    pub(super) is_granted: bool,
    pub(super) owner: Holder,
}

/// A statement that is at the server.
pub(super) struct Running {
    pub(super) thread: ThreadId,
    pub(super) age: Duration,
    pub(super) awaits_flush: bool,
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

/// A `FLUSH` waits for the statements that had a table open when it began, and no lock shows that wait.
pub(super) fn flush_queue(locks: &[MetadataLock], running: &[Running]) -> Option<Queue> {
    let (waiting, others): (Vec<_>, Vec<_>) = running.iter().partition(|it| it.awaits_flush);
    let flush_age = waiting.iter().map(|it| it.age).max()?;
    let older: HashMap<_, _> = others.iter().filter(|it| it.age >= flush_age).map(|it| (it.thread, it.age)).collect();
    // The monitor's own statement is among them while the flush is under a second old.
    let is_on_table = |lock: &&MetadataLock| lock.object[0] == "TABLE" && lock.object[1] != "performance_schema";
    let granted = locks.iter().filter(|lock| lock.is_granted).filter(is_on_table);
    let (_, oldest) = granted
        .filter_map(|lock| Some((Reverse(*older.get(&lock.owner.thread)?), lock)))
        .min_by_key(|(age, _)| *age)?;
    let waiters = waiting.iter().map(|it| it.thread).collect();
    Some(Queue { kind: LockKind::Metadata, table: oldest.object[2].clone(), holders: vec![oldest.owner], waiters })
}

#[cfg(test)]
mod tests {
    use super::super::graph::tests::queue;
    use super::*;

    /// A negative thread waits.
    fn locks_of(kind: &str, locks: &[(i32, &str)]) -> Vec<MetadataLock> {
        let lock = |&(thread, mode): &(i32, &str)| MetadataLock {
            object: [kind, "shop", "prices"].map(String::from),
            mode: mode.into(),
            is_granted: thread > 0,
            owner: Holder { thread: ThreadId(thread.unsigned_abs()), event: None },
        };
        locks.iter().map(lock).collect()
    }

    fn queues_of(kind: &str, locks: &[(i32, &str)]) -> Vec<Queue> {
        queues(&locks_of(kind, locks))
    }

    #[test]
    fn a_flush_waits_for_the_oldest_statement_that_has_a_table_open() {
        let locks = locks_of("TABLE", &[1, 2, 3, 5].map(|thread| (thread, "SHARED_READ")));
        let running = [(2, 6, false), (3, 9, false), (4, 5, true), (5, 2, true), (6, 60, false)].map(
            |(id, age, awaits_flush)| Running { thread: ThreadId(id), age: Duration::from_secs(age), awaits_flush },
        );
        assert_eq!(flush_queue(&locks, &running), Some(queue(&[3], &[4, 5])));
        assert_eq!(flush_queue(&locks, &running[2..]), None);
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
