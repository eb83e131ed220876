//! `holdup demo`: a small shop, run through the proxy on a real server.

mod handout;
mod report;
mod route;

use std::fmt::Display;
use std::time::{Duration, Instant};

use holdup_proxy::Proxy;
use holdup_servers::Mysql;
use holdup_workload::CancellationToken;
use holdup_workload::shop::{Storefront, Traffic};

use self::handout::Handout;
use self::report::Report;
use crate::context::Context;
use crate::failure::Failure;
use crate::holds::Holds;
use crate::output::{self, Status};
use crate::runtime;

/// When a longer demo first shows its figures.
const FIRST_REPORT: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
#[command(
    after_help = "The demo starts the server program that MYSQLD names, or with --url works in scratch tables on \
                        your server. It ignores HOLDUP_URL."
)]
pub(crate) struct Args {
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_name = "N", value_parser = super::seconds)]
    seconds: Option<Duration>,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let throwaway;
    // A URL left in the environment may be production's, so only a typed one counts.
    let url = match context.typed_url() {
        Some(url) => url.to_owned(),
        None => {
            output::note("Starting a throwaway MySQL");
            throwaway = Mysql::builder().durable().start()?;
            throwaway.url()
        }
    };
    let (proxy, proxied_url) = route::through_proxy(&url)?;

    let report = runtime::all_cores(async {
        let stop = runtime::stop_signal()?;
        Storefront::open(&holdup_core::Config::from_url(&proxied_url)?, async |shop| {
            let handout = Handout::write(&proxied_url, shop.config(), proxy.http_address())?;
            let demo = Demo { context, proxy: &proxy, shop, stop };
            demo.play(&handout, args.seconds).await
        })
        .await?
    })?;
    context.output.verdict(report.books.balance(), &report, &report)
}

struct Demo<'a> {
    context: &'a Context,
    proxy: &'a Proxy,
    shop: &'a Storefront,
    stop: CancellationToken,
}

impl Demo<'_> {
    /// Returns the last report, unprinted.
    async fn play(&self, handout: &Handout, length: Option<Duration>) -> Result<Report, Failure> {
        let traffic = Traffic::default();
        self.say(format_args!(
            "A shop is running through the proxy at {}. {} shoppers browse, reserve and pay; a payment takes about {} ms.\n\
             Metrics are at http://{}/metrics. To try in a second terminal:\n\n{handout}\n\nMeasuring...\n",
            self.proxy.address(),
            traffic.shoppers,
            traffic.payment.as_millis(),
            self.proxy.http_address(),
        ))?;

        let length = length.unwrap_or(Duration::MAX);
        let is_long = length > 2 * FIRST_REPORT;
        let first = self.measure(traffic, if is_long { FIRST_REPORT } else { length }).await?;
        if !is_long || self.stop.is_cancelled() {
            return Ok(first);
        }
        self.say(format_args!("{first}\n\nThe shop stays open, and the commands above work, until Ctrl-C.\n"))?;
        self.measure(traffic, length - FIRST_REPORT).await
    }

    /// Trades for `length` or until Ctrl-C, and waits for the last shopper so that the books add up.
    async fn measure(&self, traffic: Traffic, length: Duration) -> Result<Report, Failure> {
        let (before, started) = (self.proxy.stats(), Instant::now());
        let closing = self.stop.child_token();
        let close_on_time = async {
            closing.run_until_cancelled(tokio::time::sleep(length)).await;
            closing.cancel();
            Ok(())
        };
        tokio::try_join!(self.shop.trade(traffic, &closing), close_on_time)?;
        let elapsed = started.elapsed();
        let holds = Holds::new(&self.proxy.stats().since(&before), elapsed);
        Ok(Report { seconds: elapsed.as_secs_f64(), holds, books: self.shop.books().await? })
    }

    /// With `--json`, standard output is kept for the one object.
    fn say(&self, text: impl Display) -> Result<(), Failure> {
        if self.context.output.json {
            output::note(text);
            Ok(())
        } else {
            output::print(text)
        }
    }
}
