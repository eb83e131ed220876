use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use holdup_core::{PodSwept, Pods, SweepOptions};

use crate::config::ServeSettings;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Status};
use crate::{pods, runtime};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep sweeping until Ctrl-C or SIGTERM
    #[arg(long)]
    daemon: bool,
    /// The pause between the daemon's passes
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "daemon", value_parser = interval)]
    interval: Duration,
    #[command(flatten)]
    retention: Retention,
}

#[derive(clap::Args)]
pub(super) struct Retention {
    /// How long released and expired reservations are kept, and so how late a claim may come [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    keep: Option<Duration>,
    /// How long stock events are kept, and so how long their readers may stay away [default: 30d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    keep_events: Option<Duration>,
}

impl Retention {
    /// `holdup sweep` obeys `[serve]` too, or it would delete what the service is told to keep.
    pub(super) fn over(&self, file: &ServeSettings) -> SweepOptions {
        let default = SweepOptions::default();
        SweepOptions {
            keep_ended: self.keep.or(file.keep).unwrap_or(default.keep_ended),
            keep_events: self.keep_events.or(file.keep_events).unwrap_or(default.keep_events),
            ..default
        }
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(10)..=Duration::from_hours(24);
    if allowed.contains(&interval) { Ok(interval) } else { Err("it must be from 10ms to 1d".to_owned()) }
}

fn describe(swept: &PodSwept) -> String {
    let PodSwept { expired, settled, pools_topped_up, pruned, events, repaired } = swept;
    let events = if *events > 0 { format!(", {events} stock events") } else { String::new() };
    let repaired = if *repaired > 0 { format!(", {repaired} repaired") } else { String::new() };
    let settled = if *settled > 0 { format!(", {settled} settled") } else { String::new() };
    format!("{expired} expired, {pools_topped_up} pools topped up, {pruned} pruned{settled}{events}{repaired}")
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let options = SweepOptions { interval: args.interval, ..args.retention.over(&context.config.serve) };
    let totals = context.with_pods(async |pods| {
        if args.daemon {
            return daemon(pods, &options).await;
        }
        let mut totals = PodSwept::default();
        for swept in pods::in_each(pods.all().iter().map(Arc::as_ref), async |pod| pod.sweep(&options).await).await? {
            totals += swept;
        }
        Ok(totals)
    })?;
    context.output.ok(totals, describe(&totals))
}

/// Outlasts a database's outages: a failed pass is logged, and the next one tries again. Each pod has its own pace.
async fn daemon(pods: &Pods, options: &SweepOptions) -> Result<PodSwept, Failure> {
    let (stop, _ignored_hangups) = runtime::daemon_signals()?;
    if let [only] = pods.all()
        && let Err(error) = only.connect().await
        && !error.is_retryable()
    {
        return Err(error.into());
    }
    output::note(format_args!("sweeping every {}", humantime::format_duration(options.interval)));
    let totals = RefCell::new(PodSwept::default());
    let passes = pods.all().iter().map(async |pod| {
        let label = pods::label(pods.all().len(), &**pod);
        loop {
            match pod.sweep(options).await {
                Ok(swept) => {
                    *totals.borrow_mut() += swept;
                    // A shop that sells has something to settle in every pass.
                    if (PodSwept { settled: 0, ..swept }) != PodSwept::default() {
                        output::note(format_args!("{label}{}", describe(&swept)));
                    }
                }
                Err(error) => output::note(format_args!("holdup: {label}{}", Failure::from(error))),
            }
            tokio::time::sleep(options.interval).await;
        }
    });
    stop.run_until_cancelled(join_all(passes)).await;
    Ok(totals.take())
}
