//! `holdup doctor`

mod checks;
mod facts;

use std::time::Duration;

use holdup_proxy::Mode;
use mysql_async::Conn;
use serde_json::json;
use tokio::time::timeout;

use self::checks::{Check, Grade};
use self::facts::Facts;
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
    let configured = context.config.rest::<holdup_proxy::Config>()?.pool;
    let pool = args.pool.or((configured.mode == Mode::Transaction).then_some(configured.size as u64));
    let opts = context.server()?;
    let address = format!("{}:{}", opts.ip_or_hostname(), opts.tcp_port());
    let facts = runtime::one_thread(async {
        let reading = async {
            let mut connection = Conn::new(opts).await?;
            let facts = Facts::read(&mut connection, args.seconds).await?;
            connection.disconnect().await.map(|()| facts)
        };
        let read = timeout(PATIENCE + args.seconds, reading).await;
        let read = read.map_err(|_| Failure::failed(format!("{address} did not answer in time")))?;
        read.map_err(|error| Failure::failed(format!("cannot read {address}: {error}")))
    })?;

    let (version, checks) = (facts.setting("version").unwrap_or("unknown"), checks::run(&facts, pool));
    let lines: Vec<_> = checks.iter().map(describe).collect();
    let text = format!("{address}, version {}\n\n{}", printable(version), lines.join("\n"));
    context.output.ok(json!({ "version": version, "checks": checks }), text)
}

fn describe(check: &Check) -> String {
    let grade = match check.status {
        Grade::Ok => "ok",
        Grade::Warning => "WARNING",
        Grade::Unknown => "unknown",
    };
    let fix = check.fix.as_ref().map(|fix| format!("\n{:29}Fix: {fix}", "")).unwrap_or_default();
    format!("{grade:9}{:20}{}{fix}", check.check, printable(&check.detail))
}
