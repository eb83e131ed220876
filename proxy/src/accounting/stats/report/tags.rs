//! The rows for tags and their statements.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ratio;
use crate::stats::{Distribution, StatementStats, Stats, TagStats};

const MAX_STATEMENTS_PER_TAG: usize = 10;

/// A busy tag always has some holds and waits open. From this age on they are a stall.
pub(super) const STALLED: Duration = Duration::from_millis(500);

/// One caller. Times, counts and percentiles include its open holds and waits.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TagRow {
    /// Its name. It is the application's own text.
    pub conn_tag: String,
    /// Time for which it held a connection.
    pub held_seconds: f64,
    /// The part in which the server waited for it.
    pub idle_seconds: f64,
    /// The part in which a command was at the server.
    pub busy_seconds: f64,
    /// The part of that in which the command waited for a lock.
    #[serde(default)]
    pub lock_wait_seconds: f64,
    /// Its part of all callers' hold time, from 0 to 1.
    pub share: f64,
    /// Connections held, on average.
    pub connections: f64,
    /// Holds that ended.
    pub holds: u64,
    /// The median length of a hold.
    pub p50_ms: f64,
    /// The 99th percentile.
    pub p99_ms: f64,
    /// The longest.
    pub max_ms: f64,
    /// Holds open at the end of the window.
    pub open_holds: u64,
    /// The age of the oldest of them.
    pub oldest_open_seconds: f64,
    /// Statements that read.
    pub reads: u64,
    /// Statements that change data or definitions.
    pub writes: u64,
    /// Transactions opened.
    pub transactions: u64,
    /// Commands answered with an error.
    pub errors: u64,
    /// Time that it waited for the pool.
    pub wait_seconds: f64,
    /// The 99th percentile of those waits.
    pub wait_p99_ms: f64,
    /// Statements that wait for the pool at the end of the window.
    #[serde(default)]
    pub waiting: u64,
    /// The age of the oldest of those waits.
    #[serde(default)]
    pub oldest_wait_seconds: f64,
    /// Waits that ended without a connection.
    pub refusals: u64,
    /// Pins that began.
    pub pins: u64,
}

/// One of a caller's costliest statements.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StatementRow {
    /// The caller.
    pub conn_tag: String,
    /// The statement's shape, or nothing.
    pub statement: String,
    /// How often it ran.
    pub runs: u64,
    /// Its time at the server.
    pub busy_seconds: f64,
    /// The part in which it was seen to wait for a lock.
    pub lock_wait_seconds: f64,
    /// Its time at the server as a number of connections, on average.
    pub connections: f64,
    /// The time of one run, on average.
    pub mean_ms: f64,
}

/// What is open will last at least as long as it has. So its age can raise a percentile, and never lowers one.
fn quantile_ms(finished: &Distribution, all: &Distribution, fraction: f64) -> f64 {
    finished.quantile(fraction).max(all.quantile(fraction)).as_micros() as f64 / 1000.0
}

/// Callers that are stuck send nothing more, so their few open holds or waits would vanish among the earlier fast ones.
fn p99_ms(finished: &Distribution, open: &Distribution) -> f64 {
    let stall = Some(open.quantile(0.5)).filter(|age| *age >= STALLED && open.count() > 1).unwrap_or_default();
    quantile_ms(finished, &finished.plus(open), 0.99).max(stall.as_micros() as f64 / 1000.0)
}

pub(super) fn tag_rows(stats: &Stats, all_held_seconds: f64) -> Vec<TagRow> {
    let mut lock_waits = HashMap::<&str, Duration>::new();
    stats.lock_waits.iter().for_each(|pair| *lock_waits.entry(&pair.conn_tag).or_default() += pair.time);
    let row = |tag: &TagStats| {
        let (held_seconds, all_holds) = (tag.held().as_secs_f64(), tag.all_holds());
        let lock_wait = lock_waits.get(&*tag.conn_tag).copied().unwrap_or_default();
        TagRow {
            conn_tag: tag.conn_tag.clone(),
            held_seconds,
            idle_seconds: tag.idle.as_secs_f64(),
            busy_seconds: tag.busy.as_secs_f64(),
            lock_wait_seconds: lock_wait.min(tag.busy).as_secs_f64(),
            share: ratio(held_seconds, all_held_seconds),
            connections: ratio(held_seconds, stats.window.as_secs_f64()),
            holds: tag.holds.count(),
            p50_ms: quantile_ms(&tag.holds, &all_holds, 0.5),
            p99_ms: p99_ms(&tag.holds, &tag.open_hold_ages),
            max_ms: quantile_ms(&tag.holds, &all_holds, 1.0),
            open_holds: tag.open_holds,
            oldest_open_seconds: tag.oldest_open.as_secs_f64(),
            reads: tag.reads,
            writes: tag.writes,
            transactions: tag.transactions,
            errors: tag.errors,
            wait_seconds: tag.waited.as_secs_f64(),
            wait_p99_ms: p99_ms(&tag.waits, &tag.open_wait_ages),
            waiting: tag.open_wait_ages.count(),
            oldest_wait_seconds: tag.open_wait_ages.max().as_secs_f64(),
            refusals: tag.refusals,
            pins: tag.pins.values().sum(),
        }
    };
    stats.tags.iter().map(row).collect()
}

pub(super) fn statement_rows(stats: &Stats) -> Vec<StatementRow> {
    let mut listed = HashMap::<&str, usize>::new();
    let costliest = stats.statements.iter().filter(|statement| {
        let listed = listed.entry(&statement.conn_tag).or_default();
        *listed += 1;
        *listed <= MAX_STATEMENTS_PER_TAG
    });
    let row = |statement: &StatementStats| StatementRow {
        conn_tag: statement.conn_tag.clone(),
        statement: statement.statement.clone(),
        runs: statement.runs,
        busy_seconds: statement.busy.as_secs_f64(),
        lock_wait_seconds: statement.lock_wait.min(statement.busy).as_secs_f64(),
        connections: ratio(statement.busy.as_secs_f64(), stats.window.as_secs_f64()),
        mean_ms: 1000.0 * statement.busy.as_secs_f64() / statement.runs.max(1) as f64,
    };
    costliest.map(row).collect()
}

impl TagRow {
    /// The part of its hold time in which the server waited for it, from 0 to 1.
    pub fn idle_share(&self) -> f64 {
        ratio(self.idle_seconds, self.held_seconds)
    }

    /// The part of its hold time in which it waited for locks, from 0 to 1.
    pub fn lock_wait_share(&self) -> f64 {
        ratio(self.lock_wait_seconds, self.held_seconds)
    }
}
