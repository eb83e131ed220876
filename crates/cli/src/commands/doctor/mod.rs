//! `holdup doctor`

mod checks;
mod facts;
mod replication;

use std::time::Duration;

use holdup_proxy::Mode;
use mysql_async::{Conn, Opts, OptsBuilder};
use serde_json::json;
use tokio::time::timeout;

use self::checks::{Check, Grade};
use self::facts::Facts;
use self::replication::Replication;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;
use crate::runtime;
use crate::text::printable;

/// For connecting and reading, besides the time spent watching.
const PATIENCE: Duration = Duration::from_secs(20);
const MAX_WATCH: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(after_help = "It only reads. Point --url at MySQL itself; the URL need name no database.")]
pub(crate) struct Args {
    /// The connections that all your pools may open together [default: `pool.size` of the config file]
    #[arg(long, value_name = "N")]
    pool: Option<u64>,
    /// How long to watch the server's threads and CPU
    #[arg(long, value_name = "N", default_value = "2", value_parser = super::seconds)]
    seconds: Duration,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    if args.seconds > MAX_WATCH {
        return Err(Failure::usage("--seconds may be at most 600"));
    }
    let holdup_proxy::Config { pool: configured, replicas, .. } = context.config.rest()?;
    let pool = args.pool.or((configured.mode == Mode::Transaction).then_some(configured.size as u64));
    let opts = context.server()?;
    let address = format!("{}:{}", opts.ip_or_hostname(), opts.tcp_port());
    let (facts, replication) = runtime::one_thread(async {
        let reading = async {
            let mut connection = Conn::new(opts).await?;
            let facts = Facts::read(&mut connection, args.seconds).await?;
            let replication = Replication::read(&mut connection).await?;
            connection.disconnect().await.map(|()| (facts, replication))
        };
        let read = timeout(PATIENCE + args.seconds, reading).await;
        let read = read.map_err(|_| Failure::failed(format!("{address} did not answer in time")))?;
        read.map_err(|error| Failure::failed(format!("cannot read {address}: {error}")))
    })?;

    let (version, mut checks) = (facts.setting("version").unwrap_or("unknown"), checks::run(&facts, pool));
    checks.extend(checks::of_replication(None, Ok(&replication), !replicas.is_empty()));
    for replica in replicas.iter().map(ToString::to_string).filter(|replica| *replica != address) {
        let opts = at(&context.server()?, &replica);
        let read = runtime::one_thread(async { Ok(read_replica(opts).await) })?;
        checks.extend(checks::of_replication(Some(&replica), read.as_ref().map_err(String::as_str), true));
    }
    let lines: Vec<_> = checks.iter().map(describe).collect();
    let text = format!("{address}, version {}\n\n{}", printable(version), lines.join("\n"));
    context.output.ok(json!({ "version": version, "checks": checks }), text)
}

async fn read_replica(opts: Opts) -> Result<Replication, String> {
    let reading = async {
        let mut connection = Conn::new(opts).await?;
        let replication = Replication::read(&mut connection).await?;
        connection.disconnect().await.map(|()| replication)
    };
    timeout(PATIENCE, reading).await.map_err(|_| "it did not answer in time")?.map_err(|error| error.to_string())
}

/// The same account on another server.
fn at(opts: &Opts, address: &str) -> Opts {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    let moved = OptsBuilder::from_opts(opts.clone()).ip_or_hostname(host.trim_matches(['[', ']']));
    moved.tcp_port(port.parse().unwrap_or(opts.tcp_port())).into()
}

fn describe(check: &Check) -> String {
    let grade = match check.status {
        Grade::Ok => "ok",
        Grade::Warning => "WARNING",
        Grade::Unknown => "unknown",
    };
    let fix = check.fix.as_ref().map(|fix| format!("\n{:29}Fix: {fix}", "")).unwrap_or_default();
    let server = check.server.as_ref().map(|server| format!("{server}: ")).unwrap_or_default();
    format!("{grade:9}{:20}{server}{}{fix}", check.check, printable(&check.detail))
}
