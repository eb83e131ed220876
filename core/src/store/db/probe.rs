//! Tells a statement that is overdue from one whose server or network has gone, by asking on another connection.

use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Tag;
use super::connection::log_in;
use crate::Config;
use crate::error::is_about_connection_limit;
use crate::store::sql::columns;

/// Above the time for which holdup's proxy lets a statement wait for a full pool, by default.
const ANSWER_LIMIT: Duration = Duration::from_secs(6);
const FRESH_FOR: Duration = Duration::from_secs(1);
/// An account sees its own threads without any privilege. The `LIMIT` overrides `sql_select_limit`.
const THREADS: &str = "SELECT id, time FROM information_schema.processlist \
                       WHERE db = DATABASE() AND command <> 'Sleep' LIMIT 1000000";

/// Uses one connection at a time, and shares what it finds between those who ask together.
#[derive(Debug, Default)]
pub(super) struct Probe(Mutex<Option<(Instant, Running)>>);

#[derive(Debug)]
enum Running {
    Only(Vec<u64>),
    Unknown,
}

impl Probe {
    pub(super) async fn may_be_running(&self, config: &Config, connection_id: u32) -> bool {
        let mut latest = self.0.lock().await;
        if latest.as_ref().is_none_or(|(at, _)| at.elapsed() > FRESH_FOR) {
            let running = match timeout(ANSWER_LIMIT, ask(config)).await {
                Ok(Ok(running)) => running,
                Ok(Err(mysql_async::Error::Server(error))) if is_about_connection_limit(error.code) => Running::Unknown,
                Ok(Err(_)) | Err(_) => Running::Only(Vec::new()),
            };
            *latest = Some((Instant::now(), running));
        }
        !matches!(&*latest, Some((_, Running::Only(ids))) if !ids.contains(&connection_id.into()))
    }
}

async fn ask(config: &Config) -> mysql_async::Result<Running> {
    let mut conn = log_in(config).await?;
    let rows: Vec<mysql_async::Row> = conn.query([Tag::Connect.comment(), THREADS].concat()).await?;
    let own_id = u64::from(conn.id());
    conn.disconnect().await?;
    let threads: Vec<(u64, i64)> = rows.into_iter().filter_map(|row| columns(row).ok()).collect();
    // A pooling proxy gives out ids of its own. Behind one, any slow statement may be the one in question.
    let has_real_ids = threads.iter().any(|(id, _)| *id == own_id);
    if !has_real_ids && threads.iter().any(|(_, seconds)| *seconds > 1) {
        return Ok(Running::Unknown);
    }
    Ok(Running::Only(threads.into_iter().map(|(id, _)| id).collect()))
}
