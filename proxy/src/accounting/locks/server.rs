//! Asks the primary who waits for a lock, and who its connections are.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::time::Duration;

use super::graph::{Event, Holder, LockKind, Queue, ThreadId};
use super::metadata::{self, MetadataLock, Running};
use super::rows::Transaction;
use crate::backend::{Cluster, MonitorError};

pub(super) const PROCESS: &str = "PROCESS ON *.*";
pub(super) const PERFORMANCE_SCHEMA: &str = "SELECT ON performance_schema.*";

/// Matches the state of a thread that waits for any lock but InnoDB's.
const WAITING_STATES: &str = "REGEXP '^(Waiting for .*lock|Waiting for table flush|User lock)$'";

/// Why lock waits cannot be seen. Each message says what to do about it.
#[derive(Debug, thiserror::Error)]
pub(super) enum SampleError {
    #[error("Add [monitor] to the config, with an account that has PROCESS ON *.* and SELECT ON performance_schema.*")]
    NoMonitor,
    #[error("MySQL shows who holds a lock only with `performance_schema` on")]
    NoPerformanceSchema,
    #[error(transparent)]
    Monitor(#[from] MonitorError),
}

/// A connection, as the server knows it.
#[derive(Debug, Default)]
pub(super) struct Process {
    pub(super) user: String,
    pub(super) host: String,
    /// The latest last.
    pub(super) statements: Vec<PastStatement>,
}

#[derive(Debug)]
pub(super) struct PastStatement {
    /// Its first event and its last, if the server tells.
    pub(super) events: Option<(Event, u64)>,
    /// Perhaps only its start. It has literals, so only its tag and its shape may be shown.
    pub(super) sql: String,
}

impl Event {
    fn parse(thread: &str, id: &str) -> Option<Self> {
        Some(Self { thread: thread.parse().ok()?, id: id.parse().ok()? })
    }

    /// A lock is stamped with the number that its thread's next event will have.
    pub(super) fn of_lock(thread: &str, next_id: &str) -> Option<Self> {
        Self::parse(thread, next_id).map(|next| Self { id: next.id.saturating_sub(1), ..next })
    }
}

pub(super) fn list(ids: impl Iterator<Item = impl Display>) -> String {
    ids.map(|id| id.to_string()).collect::<Vec<_>>().join(",")
}

fn thread_id(text: &str) -> Option<ThreadId> {
    text.parse().ok().map(ThreadId)
}

/// The primary, for the length of one sample.
pub(super) struct Server<'a> {
    cluster: &'a Cluster,
    is_mariadb: bool,
    has_performance_schema: bool,
}

impl<'a> Server<'a> {
    pub(super) async fn of(cluster: &'a Cluster) -> Result<Self, SampleError> {
        let mut server = Self { cluster, is_mariadb: false, has_performance_schema: false };
        for [version, is_on] in server.query("SELECT @@version, @@performance_schema + 0", PROCESS).await? {
            (server.is_mariadb, server.has_performance_schema) = (version.contains("MariaDB"), is_on == "1");
        }
        if server.is_mariadb || server.has_performance_schema {
            Ok(server)
        } else {
            Err(SampleError::NoPerformanceSchema)
        }
    }

    pub(super) async fn query<const N: usize>(
        &self,
        sql: &str,
        privilege: &'static str,
    ) -> Result<impl Iterator<Item = [String; N]> + use<N>, MonitorError> {
        Ok(self.cluster.query_primary(sql, privilege).await?.into_iter().filter_map(|row| row.try_into().ok()))
    }

    pub(super) async fn queues(&mut self) -> Result<Vec<Queue>, MonitorError> {
        let transactions = self.transactions().await?;
        let mut waiters = self.metadata_waiters().await?;
        let mut queues = match self.is_mariadb {
            true => self.mariadb_row_queues(&transactions).await?,
            false => self.mysql_row_queues(&transactions).await?,
        };
        if !waiters.is_empty() && self.has_performance_schema {
            let locks = self.metadata_locks(&transactions).await?;
            queues.extend(metadata::queues(&locks));
            let pending: HashSet<_> = locks.iter().filter(|it| !it.is_granted).map(|it| it.owner.thread).collect();
            if !waiters.is_subset(&pending) {
                queues.extend(metadata::flush_queue(&locks, &self.running_statements().await?));
            }
        }
        queues.iter().flat_map(|queue| &queue.waiters).for_each(|explained| _ = waiters.remove(explained));
        let waiters = Vec::from_iter(waiters);
        queues.push(Queue { kind: LockKind::Metadata, table: String::new(), holders: Vec::new(), waiters });
        Ok(queues)
    }

    async fn metadata_waiters(&mut self) -> Result<HashSet<ThreadId>, MonitorError> {
        if self.has_performance_schema {
            let sql = format!(
                "SELECT PROCESSLIST_ID FROM performance_schema.threads WHERE PROCESSLIST_STATE {WAITING_STATES}"
            );
            match self.query(&sql, PERFORMANCE_SCHEMA).await {
                // MariaDB shows row locks without it.
                Err(MonitorError::MissingPrivilege { .. }) if self.is_mariadb => self.has_performance_schema = false,
                rows => return Ok(rows?.filter_map(|[id]| thread_id(&id)).collect()),
            }
        }
        let sql = format!("SELECT ID FROM information_schema.PROCESSLIST WHERE STATE {WAITING_STATES}");
        Ok(self.query(&sql, PROCESS).await?.filter_map(|[id]| thread_id(&id)).collect())
    }

    async fn running_statements(&self) -> Result<Vec<Running>, MonitorError> {
        let sql = "SELECT PROCESSLIST_ID, PROCESSLIST_TIME, PROCESSLIST_STATE = 'Waiting for table flush' \
                   FROM performance_schema.threads WHERE PROCESSLIST_COMMAND IN ('Query', 'Execute')";
        let running = self.query(sql, PERFORMANCE_SCHEMA).await?.filter_map(|[id, seconds, awaits_flush]| {
            let age = Duration::from_secs(seconds.parse().ok()?);
            Some(Running { thread: thread_id(&id)?, age, awaits_flush: awaits_flush == "1" })
        });
        Ok(running.collect())
    }

    /// Those of the oldest transaction first. A join with `threads` would scan that table once for each lock.
    async fn metadata_locks(&self, transactions: &[Transaction]) -> Result<Vec<MetadataLock>, MonitorError> {
        let sql = "SELECT OBJECT_TYPE, OBJECT_SCHEMA, OBJECT_NAME, LOCK_TYPE, LOCK_STATUS, OWNER_THREAD_ID, OWNER_EVENT_ID \
                   FROM performance_schema.metadata_locks WHERE LOCK_STATUS IN ('GRANTED', 'PENDING')";
        let rows = self.query(sql, PERFORMANCE_SCHEMA).await?;
        let sql = "SELECT THREAD_ID, PROCESSLIST_ID FROM performance_schema.threads";
        let threads: HashMap<_, _> = self.query(sql, PERFORMANCE_SCHEMA).await?.map(|[own, id]| (own, id)).collect();
        let locks = rows.filter_map(|[kind, schema, name, mode, status, thread, event]| {
            let owner = Holder { thread: thread_id(threads.get(&thread)?)?, event: Event::of_lock(&thread, &event) };
            Some(MetadataLock { object: [kind, schema, name], mode, is_granted: status == "GRANTED", owner })
        });
        let started: HashMap<_, _> = transactions.iter().map(|one| (one.thread, &one.started)).collect();
        let mut locks: Vec<_> = locks.collect();
        locks.sort_by_key(|lock| {
            (!started.contains_key(&lock.owner.thread), started.get(&lock.owner.thread), lock.owner.thread)
        });
        Ok(locks)
    }

    pub(super) async fn processes(&self, threads: &[ThreadId]) -> Result<HashMap<ThreadId, Process>, MonitorError> {
        let (mut processes, mut by_own_id) = (HashMap::new(), HashMap::new());
        if threads.is_empty() {
            return Ok(processes);
        }
        let ids = list(threads.iter().map(|id| id.0));
        let rows = if self.has_performance_schema {
            let sql = format!(
                "SELECT PROCESSLIST_ID, PROCESSLIST_USER, PROCESSLIST_HOST, LEFT(PROCESSLIST_INFO, 8192), THREAD_ID \
                 FROM performance_schema.threads WHERE PROCESSLIST_ID IN ({ids})"
            );
            self.query(&sql, PERFORMANCE_SCHEMA).await?
        } else {
            let sql = format!(
                "SELECT ID, USER, REGEXP_REPLACE(HOST, ':[0-9]+$', ''), LEFT(INFO, 8192), NULL \
                 FROM information_schema.PROCESSLIST WHERE ID IN ({ids})"
            );
            self.query(&sql, PROCESS).await?
        };
        let mut running = Vec::new();
        for [id, user, host, sql, own_id] in rows {
            let Some(id) = thread_id(&id) else { continue };
            by_own_id.extend(own_id.parse::<u64>().map(|own_id| (own_id, id)));
            processes.insert(id, Process { user, host, statements: Vec::new() });
            running.push((id, PastStatement { events: None, sql }));
        }
        let past = if by_own_id.is_empty() { Vec::new() } else { self.past_statements(&by_own_id).await? };
        for (id, statement) in past.into_iter().chain(running).filter(|(_, statement)| !statement.sql.is_empty()) {
            processes.entry(id).or_default().statements.push(statement);
        }
        Ok(processes)
    }

    /// By default MySQL keeps the last ten of each thread, and MariaDB none.
    async fn past_statements(
        &self,
        threads: &HashMap<u64, ThreadId>,
    ) -> Result<Vec<(ThreadId, PastStatement)>, MonitorError> {
        let [history, current] = ["history", "current"].map(|table| {
            format!(
                "SELECT THREAD_ID, EVENT_ID, END_EVENT_ID, SQL_TEXT FROM performance_schema.events_statements_{table} \
                 WHERE THREAD_ID IN ({}) AND NESTING_EVENT_LEVEL = 0",
                list(threads.keys())
            )
        });
        let rows = self.query(&format!("{history} UNION ALL {current} ORDER BY EVENT_ID"), PERFORMANCE_SCHEMA).await?;
        let statements = rows.filter_map(|[thread, first, last, sql]| {
            let (first, last) = (Event::parse(&thread, &first)?, last.parse().unwrap_or(u64::MAX));
            Some((*threads.get(&first.thread)?, PastStatement { events: Some((first, last)), sql }))
        });
        Ok(statements.collect())
    }
}
