//! `holdup demo`: a small shop, run through the proxy on a real server.

mod handout;
mod metrics;
mod report;
mod route;
mod story;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use holdup_stats_sql::StatsPort;
use holdup_throwaway_servers::Mysql;
use holdup_workload::CancellationToken;
use holdup_workload::shop::{Checkouts, Storefront, Traffic};

use self::handout::Handout;
use self::report::Accounts;
use self::route::Route;
use self::story::Story;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Status};
use crate::runtime;

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

#[derive(clap::Args)]
#[command(
    after_help = "The demo starts the server program that MYSQLD names, or with --url works in scratch tables on \
                        your server. It ignores HOLDUP_URL."
)]
pub(crate) struct Args {
    /// Stop after about this long [default: at Ctrl-C]
    #[arg(long, value_name = "N", value_parser = super::seconds)]
    seconds: Option<Duration>,
    /// Run only the shop, with its flaw, against a --url that leads through a proxy of your own
    #[arg(long)]
    shop_only: bool,
    /// Where the shop serves its reservation metrics [default: a free port on loopback]
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<SocketAddr>,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let (length, metrics) = (args.seconds.unwrap_or(Duration::MAX), args.metrics.unwrap_or(ANY_PORT));
    let throwaway;
    // A URL left in the environment may be production's, so only a typed one counts.
    let url = match context.typed_url() {
        Some(url) if args.shop_only => return run_shop(url, length, metrics, context),
        Some(url) => url.to_owned(),
        None if args.shop_only => return Err(Failure::usage("--shop-only needs --url")),
        None => {
            output::note("Starting a throwaway MySQL");
            throwaway = Mysql::builder().durable().start()?;
            throwaway.url()
        }
    };
    let route = Route::to(&url)?;
    let stats_port = StatsPort::start(ANY_PORT, route.proxy.stats_reader()).map_err(Failure::failed)?;

    let reply = runtime::all_cores(async {
        let stop = runtime::stop_signal()?;
        Storefront::open(&holdup_core::Config::from_url(&route.url)?, async |shop| {
            let metrics = metrics::serve(metrics, shop.inventory()).await?;
            let handout = Handout::write(&route.url, shop.config(), route.proxy.http_address(), stats_port.address())?;
            Story { output: context.output, route: &route, shop, stop }.tell(&handout, metrics, length).await
        })
        .await?
    })?;
    context.output.verdict(reply.accounts.0.balance(), &reply, &reply.accounts)
}

fn run_shop(url: &str, length: Duration, metrics: SocketAddr, context: &Context) -> Result<Status, Failure> {
    let accounts = runtime::all_cores(async {
        let stop = runtime::stop_signal()?;
        Storefront::open(&holdup_core::Config::from_url(url)?, async |shop| {
            let metrics = metrics::serve(metrics, shop.inventory()).await?;
            output::note(format_args!("The shop is open. Its metrics are at http://{metrics}/metrics"));
            trade(shop, Traffic::default(), length, &stop).await?;
            Ok::<_, Failure>(Accounts(shop.books().await?))
        })
        .await?
    })?;
    context.output.verdict(accounts.0.balance(), &accounts, &accounts)
}

/// Trades for `length` or until Ctrl-C, and waits for the last shopper so that the books add up.
async fn trade(
    shop: &Storefront,
    traffic: Traffic,
    length: Duration,
    stop: &CancellationToken,
) -> Result<Checkouts, Failure> {
    let closing = stop.child_token();
    let close_on_time = async {
        closing.run_until_cancelled(tokio::time::sleep(length)).await;
        closing.cancel();
        Ok(())
    };
    Ok(tokio::try_join!(shop.trade(traffic, &closing), close_on_time)?.0)
}
