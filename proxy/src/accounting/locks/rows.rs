//! Reads who waits for InnoDB's locks.
//!
//! The server's table of waits has a row for each pair in a queue: 125,250 rows for 500 waiters. It is never read whole.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::graph::{Event, Holder, LockKind, Queue, ThreadId};
use super::server::{PERFORMANCE_SCHEMA, PROCESS, Server, list};
use crate::backend::MonitorError;

/// Each round asks about twice as many waiters as the last, so ten cover 1,023 separate queues.
const MAX_ROUNDS: u32 = 10;

pub(super) struct Transaction {
    id: u64,
    pub(super) thread: ThreadId,
    /// The id of the lock that it waits for, or nothing.
    requested: String,
    has_locks: bool,
    /// As text that sorts by time.
    pub(super) started: String,
}

/// One lock in the way of a waiter.
struct Blocker {
    transaction: u64,
    lock: String,
    event: Option<Event>,
}

/// The lock that a transaction waits for.
#[derive(Default)]
struct Request {
    table: String,
    is_insert: bool,
}

impl Server<'_> {
    /// The one that began to wait last comes first.
    pub(super) async fn transactions(&self) -> Result<Vec<Transaction>, MonitorError> {
        let sql = "SELECT trx_id, trx_mysql_thread_id, trx_requested_lock_id, trx_lock_structs, trx_started \
                   FROM information_schema.INNODB_TRX ORDER BY trx_wait_started DESC, trx_id DESC";
        let rows = self.query(sql, PROCESS).await?.filter_map(|[id, thread, requested, locks, started]| {
            let (id, thread) = (id.parse().ok()?, ThreadId(thread.parse().ok()?));
            Some(Transaction { id, thread, requested, has_locks: locks != "0", started })
        });
        Ok(rows.collect())
    }

    /// The blockers of a queue's last waiter are its holders and all its other waiters, so one question settles it.
    /// An insert settles nobody else: it also waits for locks on the gap, which stop no other request.
    pub(super) async fn mysql_row_queues(&self, transactions: &[Transaction]) -> Result<Vec<Queue>, MonitorError> {
        let by_id: HashMap<_, _> = transactions.iter().enumerate().map(|(rank, one)| (one.id, (rank, one))).collect();
        let (mut queues, mut settled) = (Vec::new(), HashSet::new());
        for round in 0..MAX_ROUNDS {
            let open = transactions.iter().filter(|one| !one.requested.is_empty() && !settled.contains(&one.id));
            let asked: Vec<_> = open.take(1 << round).collect();
            if asked.is_empty() {
                break;
            }
            let (mut blockers, mut requests) = self.blockers_and_requests(list(asked.iter().map(|one| one.id))).await?;
            for waiter in asked {
                // A waiter with no blockers has got its lock meanwhile.
                let (true, Some(blockers)) = (settled.insert(waiter.id), blockers.remove(&waiter.id)) else { continue };
                let mut known: Vec<_> =
                    blockers.iter().filter_map(|it| Some((by_id.get(&it.transaction)?, it))).collect();
                known.sort_by_key(|((rank, _), _)| *rank);
                let (mut ahead, mut holders): (Vec<_>, Vec<_>) =
                    known.into_iter().partition(|((_, other), blocker)| other.requested == blocker.lock);
                // The first in line has the lock by now, or waits for one that is compatible with this waiter's.
                if holders.is_empty() {
                    holders.extend(ahead.pop());
                }
                holders.sort_by_key(|((_, holder), _)| &holder.started);
                let Request { table, is_insert } = requests.remove(&waiter.id).unwrap_or_default();
                let ahead =
                    ahead.iter().map(|((_, other), _)| *other).filter(|other| !is_insert && settled.insert(other.id));
                queues.push(Queue {
                    kind: LockKind::Row,
                    table,
                    holders: holders
                        .iter()
                        .map(|((_, one), it)| Holder { thread: one.thread, event: it.event })
                        .collect(),
                    waiters: ahead.chain([waiter]).map(|one| one.thread).collect(),
                });
            }
        }
        Ok(queues)
    }

    /// Both tables are searched by transaction, which skips the locks of all others. A holder may have millions.
    async fn blockers_and_requests(
        &self,
        waiters: String,
    ) -> Result<(HashMap<u64, Vec<Blocker>>, HashMap<u64, Request>), MonitorError> {
        let sql = format!(
            "SELECT REQUESTING_ENGINE_TRANSACTION_ID, BLOCKING_ENGINE_TRANSACTION_ID, BLOCKING_ENGINE_LOCK_ID, \
             BLOCKING_THREAD_ID, BLOCKING_EVENT_ID FROM performance_schema.data_lock_waits \
             FORCE INDEX (REQUESTING_ENGINE_TRANSACTION_ID) WHERE REQUESTING_ENGINE_TRANSACTION_ID IN ({waiters})"
        );
        let mut blockers = HashMap::<_, Vec<_>>::new();
        for [waiter, transaction, lock, thread, event] in self.query(&sql, PERFORMANCE_SCHEMA).await? {
            if let (Ok(waiter), Ok(transaction)) = (waiter.parse(), transaction.parse()) {
                blockers.entry(waiter).or_default().push(Blocker {
                    transaction,
                    lock,
                    event: Event::of_lock(&thread, &event),
                });
            }
        }
        let sql = format!(
            "SELECT ENGINE_TRANSACTION_ID, OBJECT_NAME, LOCK_MODE FROM performance_schema.data_locks FORCE INDEX \
             (ENGINE_TRANSACTION_ID) WHERE ENGINE_TRANSACTION_ID IN ({waiters}) AND LOCK_STATUS = 'WAITING'"
        );
        let requests = self.query(&sql, PERFORMANCE_SCHEMA).await?.filter_map(|[waiter, table, mode]| {
            Some((waiter.parse().ok()?, Request { table, is_insert: mode.contains("INSERT_INTENTION") }))
        });
        Ok((blockers, requests.collect()))
    }

    /// MariaDB lists each lock that waits or is waited for once, under the id `TRANSACTION:PLACE`.
    pub(super) async fn mariadb_row_queues(&self, transactions: &[Transaction]) -> Result<Vec<Queue>, MonitorError> {
        if transactions.iter().all(|one| one.requested.is_empty()) {
            return Ok(Vec::new());
        }
        let sql = "SELECT lock_id, lock_table, lock_mode FROM information_schema.INNODB_LOCKS";
        let locks: Vec<[String; 3]> = self.query(sql, PROCESS).await?.collect();
        // A lock on a gap stops only inserts, and only an insert waits for a gap.
        let on_gaps: HashSet<_> = locks.iter().filter(|[.., mode]| mode.contains("GAP")).map(|[id, ..]| id).collect();
        let mut queues = BTreeMap::new();
        for waiter in transactions {
            let Some((_, place)) = waiter.requested.split_once(':') else { continue };
            let new = || Queue { kind: LockKind::Row, table: String::new(), holders: Vec::new(), waiters: Vec::new() };
            queues.entry((place, on_gaps.contains(&waiter.requested))).or_insert_with(new).waiters.push(waiter.thread);
        }
        // Transactions that have only read all have the id zero.
        let mut by_id = HashMap::<_, Vec<_>>::new();
        transactions.iter().filter(|one| one.has_locks).for_each(|one| by_id.entry(one.id).or_default().push(one));
        let (gaps, rows): (Vec<_>, Vec<_>) = locks.iter().partition(|[id, ..]| on_gaps.contains(id));
        // A row's lock may cover its gap too, so it comes second among the holders for an insert.
        let for_inserts = gaps.iter().chain(&rows).map(|lock| (*lock, true));
        for ([lock, table, _], is_insert) in for_inserts.chain(rows.iter().map(|lock| (*lock, false))) {
            let Some((owner, place)) = lock.split_once(':') else { continue };
            let Some(queue) = queues.get_mut(&(place, is_insert)) else { continue };
            // It is written as `schema`.`table`, perhaps with a partition after it.
            queue.table = table.split('`').nth(3).unwrap_or_default().to_owned();
            let owners = owner.parse().ok().and_then(|id: u64| by_id.get(&id)).into_iter().flatten();
            if let [holder] = owners.filter(|one| one.requested != *lock).collect::<Vec<_>>()[..] {
                queue.holders.push(Holder { thread: holder.thread, event: None });
            }
        }
        Ok(queues.into_values().collect())
    }
}
