//! Reads a server. What the account may not see is left out.

use std::collections::HashMap;
use std::time::Duration;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Error, Result};

const SAMPLES: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct Facts {
    /// Global variables and status counters, by their names in lower case.
    pub(super) settings: HashMap<String, String>,
    pub(super) load: Load,
    /// `None` without the `PROCESS` privilege.
    pub(super) purge: Option<Purge>,
}

/// Averages over the time watched.
#[derive(Debug, Default)]
pub(super) struct Load {
    /// Threads with a statement, besides the doctor's own and those of replication and the event scheduler.
    pub(super) running: f64,
    pub(super) waiting_for_rows: f64,
    pub(super) queued_for_innodb: Option<f64>,
    pub(super) cores_used: Option<f64>,
    pub(super) cores: Option<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Purge {
    pub(super) history_length: u64,
    pub(super) oldest: Option<Transaction>,
}

/// Its SQL is left out, because that has literals.
#[derive(Debug)]
pub(super) struct Transaction {
    pub(super) thread_id: u64,
    pub(super) age_seconds: u64,
    pub(super) client: String,
    pub(super) is_idle: bool,
}

impl Facts {
    pub(super) async fn read(connection: &mut Conn, watch: Duration) -> Result<Self> {
        let mut settings = pairs(connection, "SHOW GLOBAL VARIABLES").await?;
        settings.extend(pairs(connection, "SHOW GLOBAL STATUS").await?);
        // The session's value is the account's own limit, if it has one.
        settings.extend(pairs(connection, "SHOW SESSION VARIABLES LIKE 'max_user_connections'").await?);
        Ok(Self { settings, load: watch_load(connection, watch).await?, purge: purge(connection).await? })
    }

    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.setting(name)?.parse().ok()
    }
}

/// No rows if the server refuses the statement, as for want of a privilege or of the table.
async fn rows<T: FromRow + Send + 'static>(connection: &mut Conn, sql: &str) -> Result<Vec<T>> {
    match connection.query_iter(format!("/* conn_tag:holdup_doctor */ {sql}")).await {
        Ok(result) => match result.try_collect_and_drop().await {
            Err(Error::Server(_)) => Ok(Vec::new()),
            rows => Ok(rows?.into_iter().flatten().collect()),
        },
        Err(Error::Server(_)) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

async fn value<T: FromRow + Send + 'static>(connection: &mut Conn, sql: &str) -> Result<Option<T>> {
    Ok(rows(connection, sql).await?.into_iter().next())
}

async fn pairs(connection: &mut Conn, sql: &str) -> Result<HashMap<String, String>> {
    let pairs: Vec<(String, String)> = rows(connection, sql).await?;
    Ok(pairs.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect())
}

/// The text quotes other clients' statements, so it need not be UTF-8.
async fn engine_status(connection: &mut Conn) -> Result<Option<String>> {
    let status: Option<(String, String, Vec<u8>)> = value(connection, "SHOW ENGINE INNODB STATUS").await?;
    Ok(status.map(|(_, _, text)| String::from_utf8_lossy(&text).into_owned()))
}

async fn watch_load(connection: &mut Conn, length: Duration) -> Result<Load> {
    // A profile's CPU times are those of the whole server process, and any account may have its own statements profiled.
    rows::<u8>(connection, "SET SESSION profiling_history_size = 100, profiling = 1").await?;
    // These count as running while they wait for something to do.
    let resident = "SELECT COUNT(*) FROM information_schema.PROCESSLIST \
                    WHERE COMMAND = 'Daemon' OR COMMAND LIKE 'Binlog Dump%' OR USER = 'system user'";
    let resident: u32 = value(connection, resident).await?.unwrap_or(0);
    let mut load = Load::default();
    let part = |count: f64| count / f64::from(SAMPLES);
    for _ in 0..SAMPLES {
        let sql = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Threads_running', 'Innodb_row_lock_current_waits')";
        let status = pairs(connection, sql).await?;
        let count = |name| status.get(name).and_then(|value| value.parse().ok()).unwrap_or(0.0);
        let others: f64 = count("threads_running") - 1.0 - f64::from(resident);
        load.running += part(others.max(0.0));
        // Some versions let this counter drift, or wrap below zero.
        load.waiting_for_rows += part(count("innodb_row_lock_current_waits").min(others).max(0.0));
        if let Some(queued) = engine_status(connection).await?.as_deref().and_then(queued_for_innodb) {
            *load.queued_for_innodb.get_or_insert(0.0) += part(queued);
        }
        rows::<u8>(connection, &format!("DO SLEEP({})", (length / SAMPLES).as_secs_f64())).await?;
    }
    let cpu = "SELECT SUM(CPU_USER + CPU_SYSTEM) / SUM(DURATION) FROM information_schema.PROFILING";
    load.cores_used = value(connection, cpu).await?;
    let cores = "SELECT VCPU_IDS FROM information_schema.RESOURCE_GROUPS WHERE RESOURCE_GROUP_NAME = 'USR_default'";
    let last_core: Option<String> = value(connection, cores).await?;
    load.cores = last_core.and_then(|ids| ids.rsplit('-').next()?.parse::<u32>().ok()?.checked_add(1));
    Ok(load)
}

/// From "8 queries inside InnoDB, 30 queries in queue".
fn queued_for_innodb(status: &str) -> Option<f64> {
    status.lines().rev().find_map(|line| line.strip_suffix(" queries in queue")?.rsplit(' ').next()?.parse().ok())
}

async fn purge(connection: &mut Conn) -> Result<Option<Purge>> {
    let length = "SELECT `COUNT` FROM information_schema.INNODB_METRICS WHERE NAME = 'trx_rseg_history_len'";
    let Some(history_length) = value(connection, length).await? else { return Ok(None) };
    // `trx_started` is in the server's own time zone, whatever the session's.
    rows::<u8>(connection, "SET SESSION time_zone = 'SYSTEM'").await?;
    let oldest = "SELECT trx_mysql_thread_id, GREATEST(0, TIMESTAMPDIFF(SECOND, trx_started, NOW())), \
                  COALESCE(CONCAT(p.USER, '@', p.HOST), 'no client'), trx_query IS NULL \
                  FROM information_schema.INNODB_TRX \
                  LEFT JOIN information_schema.PROCESSLIST p ON p.ID = trx_mysql_thread_id \
                  WHERE trx_mysql_thread_id <> CONNECTION_ID() ORDER BY trx_started, trx_mysql_thread_id LIMIT 1";
    let oldest = value(connection, oldest).await?;
    let oldest =
        oldest.map(|(thread_id, age_seconds, client, is_idle)| Transaction { thread_id, age_seconds, client, is_idle });
    Ok(Some(Purge { history_length, oldest }))
}
