use std::env;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use holdup_throwaway_servers::{Mysql, Redis};
use holdup_workload::bench::{self, Bench, Phase, Run, Scenario, Server, Strategy, WorkerCommand, Workload};
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde_json::json;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Status, Table};
use crate::runtime;
use crate::text::printable;

pub(super) const WORKER: &str = "bench-worker";
const STRATEGIES: &[&str] =
    &["quantity-row", "redis", "unit-rows", "holdup", "http", "stage-redis", "stage-shadow", "stage-mysql"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// One item for everybody; carts of 1 to 5 out of 10,000 items; or carts of 2 equally popular items
    #[arg(long, default_value = "flash-sale", value_parser = named::<Workload>(&["flash-sale", "catalog", "pairs"]))]
    workload: Workload,
    /// A reserve; a reserve and its claim; or the claim in the buyer's own transaction, with an order's insert
    #[arg(long, default_value = "checkout", value_parser = named::<Phase>(&["reserve", "checkout", "order"]))]
    phase: Phase,
    /// Keep each order's transaction open for this long after its claim, such as 2ms
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    before_commit: Duration,
    /// Deal the items of --workload pairs to this many shops
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=Scenario::MOST_SHOPS.into()))]
    shops: u16,
    /// Buyers at once, over all processes. A baseline opens a connection for each
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u16).range(1..=10_000))]
    buyers: u16,
    /// How long each strategy is timed
    #[arg(long, value_name = "S", default_value = "10", value_parser = super::seconds)]
    seconds: Duration,
    /// Spread the buyers over this many processes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=64))]
    processes: u16,
    /// The strategies [default: the first four]
    #[arg(long, value_delimiter = ',', value_parser = named::<Strategy>(STRATEGIES))]
    strategy: Vec<Strategy>,
    /// Sell the item out first, and measure the refusals
    #[arg(long)]
    sold_out: bool,
    /// Keep a snapshot open throughout, so that InnoDB cannot purge deleted rows
    #[arg(long)]
    old_snapshot: bool,
    /// The process of the server that --url names, on this machine, to measure its CPU time
    #[arg(long, value_name = "PID")]
    server_pid: Option<u32>,
}

/// Reads an option's value by the name that it has in JSON.
fn named<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names)
        .try_map(|name| T::deserialize(IntoDeserializer::<value::Error>::into_deserializer(name)))
}

impl Args {
    fn scenario(&self) -> Result<Scenario, Failure> {
        let &Self { workload, phase, buyers, processes, seconds: duration, sold_out, old_snapshot, .. } = self;
        let &Self { before_commit, shops, .. } = self;
        if !before_commit.is_zero() && (phase != Phase::Order || before_commit > Duration::from_secs(1)) {
            return Err(Failure::usage("--before-commit is for --phase order, and at most 1s"));
        }
        if shops > 1 && workload != Workload::Pairs {
            return Err(Failure::usage("--shops is for --workload pairs"));
        }
        if processes > buyers {
            return Err(Failure::usage("--processes is more than --buyers"));
        }
        if sold_out && workload != Workload::FlashSale {
            return Err(Failure::usage("--sold-out is for --workload flash-sale"));
        }
        if phase == Phase::Order && !self.strategy.iter().all(|strategy| Strategy::DESIGNS.contains(strategy)) {
            return Err(Failure::usage(
                "--phase order needs the buyer's own transaction, which http and the stages lack",
            ));
        }
        if duration > Scenario::LONGEST {
            return Err(Failure::usage(format!("--seconds is at most {}", Scenario::LONGEST.as_secs())));
        }
        Ok(Scenario { workload, phase, before_commit, shops, buyers, processes, duration, sold_out, old_snapshot })
    }
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let scenario = args.scenario()?;
    let worker = WorkerCommand { program: env::current_exe().map_err(Failure::failed)?, args: vec![WORKER.into()] };
    let throwaway;
    let (url, server_pid) = match context.url() {
        Some(url) => (url, args.server_pid),
        None => {
            throwaway = start_server(scenario.buyers)?;
            output::note(format_args!("started a server with its data in {}", throwaway.data_dir().display()));
            (throwaway.url(), throwaway.pid())
        }
    };
    let mut strategies = if args.strategy.is_empty() { Strategy::DESIGNS.into() } else { args.strategy.clone() };
    let needs_redis = context.redis().is_none() && strategies.iter().any(|strategy| strategy.needs_redis());
    let throwaway_redis = match needs_redis.then(Redis::start).transpose() {
        Err(error @ holdup_throwaway_servers::Error::NoRedis(_)) if args.strategy.is_empty() => {
            output::note(format_args!("leaving out redis, for want of --redis: {error}"));
            strategies.retain(|strategy| !strategy.needs_redis());
            None
        }
        started => started?,
    };
    let redis = context.redis().or_else(|| throwaway_redis.as_ref().map(Redis::url));
    let bench = Bench { url, redis, server_pid, scenario, worker };

    runtime::all_cores(async {
        let server = bench.server().await?;
        let stop = runtime::stop_signal()?;
        let mut runs = Vec::new();
        for strategy in strategies {
            output::note(format_args!("running {strategy}"));
            runs.push(bench.run(strategy, &stop).await?);
        }
        let is_exact = runs.iter().all(|run| run.oversold == 0 && run.undersold == 0);
        context.output.verdict(is_exact, json!({ "server": server, "runs": runs }), describe(&server, &runs))
    })
}

pub(super) fn run_worker() -> Result<Status, Failure> {
    runtime::all_cores(async { Ok(bench::serve_parent().await.map(|()| Status::Done)?) })
}

fn start_server(buyers: u16) -> Result<Mysql, Failure> {
    const SPARE_CONNECTIONS: u16 = 2000;
    match Mysql::builder().durable().on_disk().arg(format!("--max-connections={}", buyers + SPARE_CONNECTIONS)).start()
    {
        Err(holdup_throwaway_servers::Error::NoProgram) => {
            Err(Failure::usage("no database: pass --url, name a server program in MYSQLD, or run scripts/bench"))
        }
        started => Ok(started?),
    }
}

fn describe(server: &Server, runs: &[Run]) -> String {
    let baseline = runs.iter().find(|run| run.strategy == Strategy::UnitRows).map(|run| run.per_second);
    let or_dash = |figure: Option<String>| figure.unwrap_or_else(|| "-".to_owned());
    let mut table = Table::new(&[
        "strategy",
        ">per second",
        ">to unit-rows",
        ">p50 ms",
        ">p99 ms",
        ">hold ms/op",
        ">server CPU ms/op",
        ">deadlocks",
        ">oversold",
        ">undersold",
    ]);
    for run in runs {
        table.row(&[
            &run.strategy,
            &format_args!("{:.0}", run.per_second),
            &or_dash(baseline.map(|baseline| format!("{:.2}x", run.per_second / baseline))),
            &format_args!("{:.2}", run.p50_ms),
            &format_args!("{:.2}", run.p99_ms),
            &format_args!("{:.3}", run.hold_ms_per_op),
            &or_dash(run.server_cpu_ms_per_op.map(|ms| format!("{ms:.3}"))),
            &run.deadlocks,
            &run.oversold,
            &run.undersold,
        ]);
    }
    let commits = if server.durable { "durable commits" } else { "commits that are NOT durable" };
    format!("server {}, with {commits}\n{table}", printable(&server.version))
}
