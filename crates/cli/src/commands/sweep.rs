use std::fmt;
use std::time::Duration;

use holdup_core::{Inventory, SweepOptions, Swept};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Status};
use crate::runtime;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep sweeping until Ctrl-C or SIGTERM
    #[arg(long)]
    daemon: bool,
    /// The pause between the daemon's passes
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "daemon", value_parser = interval)]
    interval: Duration,
    /// How long released and expired reservations are kept, and so how late a claim may come
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = humantime::parse_duration)]
    keep: Duration,
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(10)..=Duration::from_hours(24);
    if allowed.contains(&interval) { Ok(interval) } else { Err("it must be from 10ms to 1d".to_owned()) }
}

#[derive(Serialize, Default, PartialEq)]
struct Totals {
    expired: u64,
    pools_topped_up: u64,
    pruned: u64,
}

impl Totals {
    fn plus(&self, pass: &Swept) -> Self {
        Self {
            expired: self.expired + pass.expired,
            pools_topped_up: self.pools_topped_up + pass.pools_topped_up,
            pruned: self.pruned + pass.pruned,
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { expired, pools_topped_up, pruned } = self;
        write!(formatter, "{expired} expired, {pools_topped_up} pools topped up, {pruned} pruned")
    }
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let options = SweepOptions { interval: args.interval, keep_ended: args.keep };
    let totals = context.with_inventory(async |inventory| {
        if args.daemon {
            daemon(inventory, &options).await
        } else {
            Ok(Totals::default().plus(&inventory.sweep(&options).await?))
        }
    })?;
    context.output.ok(&totals, &totals)
}

/// Outlasts the database's outages: a failed pass is logged, and the next one tries again.
async fn daemon(inventory: &Inventory, options: &SweepOptions) -> Result<Totals, Failure> {
    let stop = runtime::stop_signal()?;
    output::note(format_args!("sweeping every {}", humantime::format_duration(options.interval)));
    let mut totals = Totals::default();
    let log = |pass: holdup_core::Result<Swept>| match pass {
        Ok(swept) => {
            totals = totals.plus(&swept);
            let pass = Totals::default().plus(&swept);
            if pass != Totals::default() {
                output::note(pass);
            }
        }
        Err(error) => output::note(format_args!("holdup: {}", Failure::from(error))),
    };
    inventory.sweep_until(options, stop.cancelled(), log).await;
    Ok(totals)
}
