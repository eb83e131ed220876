//! The benchmark: one scenario played against each way of reserving stock, in fresh tables on the same server.
//!
//! A run has three rounds. A warm-up is not timed. The timed round lasts until its last buyer is answered, so no
//! strategy leaves work uncounted. Then everybody rushes for a scarce item until it is gone, which is where a store
//! would oversell.

mod crowd;
mod process;
mod scenario;
mod strategy;
mod tally;

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use holdup_core::Config;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use serde::Serialize;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use self::crowd::{Crowd, Round};
use self::process::{Job, Worker};
pub use self::process::{WorkerCommand, serve_parent};
pub use self::scenario::{Phase, Scenario, Workload};
use self::strategy::Site;
pub use self::strategy::Strategy;
use self::tally::Tally;
use crate::{CancellationToken, Error, Result, Scratch};

/// A scenario and the server to play it on.
#[derive(Clone)]
pub struct Bench {
    /// The server, as [`Config::from_url`] takes it.
    pub url: String,
    /// A Redis URL, for the strategies that need one.
    pub redis: Option<String>,
    /// The server's process on this machine, whose CPU time is then measured.
    pub server_pid: Option<u32>,
    /// What to play.
    pub scenario: Scenario,
    /// How to start the processes of a scenario that has several.
    pub worker: WorkerCommand,
}

/// The server that a benchmark runs on.
#[derive(Debug, Serialize)]
pub struct Server {
    /// Its version string.
    pub version: String,
    /// Whether each commit is flushed to the redo log, and to the binary log if there is one.
    pub durable: bool,
}

/// The figures of one strategy. An operation is a buyer served, or refused where the scenario is a sold-out one.
#[derive(Debug, Serialize)]
pub struct Run {
    /// The strategy.
    pub strategy: Strategy,
    /// Operations per second.
    pub per_second: f64,
    /// The median time of an operation.
    pub p50_ms: f64,
    /// The 99th percentile of the same.
    pub p99_ms: f64,
    /// Time for which connections were in use, per operation.
    pub hold_ms_per_op: f64,
    /// The server's CPU time per operation, if its process is known.
    pub server_cpu_ms_per_op: Option<f64>,
    /// Units promised to buyers beyond the stock, or promised and still for sale, over all three rounds.
    pub oversold: u64,
    /// Units of the scarce item that were left when every buyer had been told "sold out".
    pub undersold: u64,
    /// Operations in the timed round.
    pub operations: u64,
    /// "Sold out" answers in the timed round.
    pub sold_out: u64,
    /// Requests or transactions that were tried again in the timed round.
    pub retries: u64,
    /// Deadlocks in the timed round.
    pub deadlocks: u64,
    /// Answers in each second of the timed round.
    pub by_second: Vec<u64>,
}

impl Bench {
    /// Reads what the figures depend on from the server.
    pub async fn server(&self) -> Result<Server> {
        let mut connection = Conn::new(Config::from_url(&self.url)?.opts()).await?;
        let sql = "SELECT @@version, @@innodb_flush_log_at_trx_commit = 1 AND (@@sync_binlog = 1 OR NOT @@log_bin)";
        let (version, durable) = connection.query_first(sql).await?.unwrap_or_default();
        connection.disconnect().await?;
        Ok(Server { version, durable })
    }

    /// Plays the scenario against one strategy in scratch tables, and removes them.
    pub async fn run(&self, strategy: Strategy, stop: &CancellationToken) -> Result<Run> {
        Scratch::run(&Config::from_url(&self.url)?, strategy.tables(), async |scratch| {
            let site = Site { config: scratch.config(), redis: self.redis.as_deref() };
            let run = stop.run_until_cancelled(self.play(strategy, site)).await.unwrap_or(Err(Error::Interrupted));
            let left = strategy.leave_redis(site).await;
            run.and_then(|run| left.map(|()| run))
        })
        .await
    }

    async fn play(&self, strategy: Strategy, site: Site<'_>) -> Result<Run> {
        let scenario = &self.scenario;
        strategy.stock(site, scenario).await?;
        let mut crowds = self.gather(strategy, site).await?;
        let snapshot = if scenario.old_snapshot { Some(open_snapshot(site.config).await?) } else { None };

        let mut all = crowds.play(Round::Timed(scenario.warm_up())).await?;
        if scenario.sold_out {
            for item in 0..scenario.scarce_item() {
                all.add(&crowds.play(Round::SellOut(item)).await?);
            }
        }

        let cpu_before = self.server_cpu();
        let started = Instant::now();
        let timed = crowds.play(Round::Timed(scenario.duration)).await?;
        let elapsed = started.elapsed();
        let cpu = self.server_cpu().zip(cpu_before).map(|(after, before)| after.saturating_sub(before));
        all.add(&timed);
        if let Some(snapshot) = snapshot {
            snapshot.disconnect().await?;
        }

        let rush = crowds.play(Round::SellOut(scenario.scarce_item())).await?;
        all.add(&rush);
        crowds.leave().await?;

        let stock = scenario.stock();
        let operations = if scenario.sold_out { timed.sold_out } else { timed.served };
        let ms_per_op = |time: Duration| time.as_secs_f64() * 1000.0 / operations.max(1) as f64;
        Ok(Run {
            strategy,
            per_second: operations as f64 / elapsed.as_secs_f64(),
            p50_ms: timed.latency.quantile_ms(0.5),
            p99_ms: timed.latency.quantile_ms(0.99),
            hold_ms_per_op: ms_per_op(timed.connection_time),
            server_cpu_ms_per_op: cpu.map(ms_per_op),
            oversold: all.oversold(&stock, &strategy.unsold(site).await?),
            undersold: stock[scenario.scarce_item() as usize].saturating_sub(rush.served),
            operations,
            sold_out: timed.sold_out,
            retries: timed.retries,
            deadlocks: timed.deadlocks,
            by_second: timed.answers_by_second,
        })
    }

    async fn gather(&self, strategy: Strategy, site: Site<'_>) -> Result<Crowds> {
        let Scenario { buyers, processes, .. } = self.scenario;
        if processes <= 1 {
            return Ok(Crowds::Here(Crowd::gather(site, strategy, &self.scenario, 0..buyers).await?));
        }
        let first_buyer = |process: u16| (u32::from(buyers) * u32::from(process) / u32::from(processes)) as u16;
        let workers = (0..processes).map(async |process| {
            let job = Job {
                url: self.url.clone(),
                redis: self.redis.clone(),
                table_prefix: site.config.table_prefix.as_str().to_owned(),
                strategy,
                scenario: self.scenario,
                buyers: first_buyer(process)..first_buyer(process + 1),
            };
            Worker::start(&self.worker, &job).await
        });
        Ok(Crowds::Elsewhere(try_join_all(workers).await?))
    }

    fn server_cpu(&self) -> Option<Duration> {
        let pid = Pid::from_u32(self.server_pid?);
        let mut system = System::new().ok()?;
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        Some(Duration::from_millis(system.process(pid)?.accumulated_cpu_time()))
    }
}

enum Crowds {
    Here(Crowd),
    Elsewhere(Vec<Worker>),
}

impl Crowds {
    async fn play(&mut self, round: Round) -> Result<Tally> {
        match self {
            Self::Here(crowd) => crowd.play(round).await,
            Self::Elsewhere(workers) => {
                let mut tally = Tally::default();
                for part in try_join_all(workers.iter_mut().map(|worker| worker.play(round))).await? {
                    tally.add(&part);
                }
                Ok(tally)
            }
        }
    }

    async fn leave(self) -> Result<()> {
        match self {
            Self::Here(crowd) => crowd.leave().await,
            Self::Elsewhere(workers) => try_join_all(workers.into_iter().map(Worker::leave)).await.map(drop),
        }
    }
}

async fn open_snapshot(config: &Config) -> Result<Conn> {
    let mut connection = Conn::new(config.opts()).await?;
    connection.query_drop("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    connection.query_drop("/* conn_tag:bench_old_snapshot */ START TRANSACTION WITH CONSISTENT SNAPSHOT").await?;
    Ok(connection)
}
