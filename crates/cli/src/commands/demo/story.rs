//! The demo's four parts: find the culprit, fix it, keep a slow caller from starving checkouts, and trace a pile-up.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use holdup_proxy::Budget;
use holdup_proxy::stats::Report;
use holdup_workload::CancellationToken;
use holdup_workload::shop::{Checkouts, Payment, SLOW_CALLER, Storefront, Traffic};

use super::handout::Handout;
use super::report::{Accounts, Crowding, Reply};
use super::route::{POOL_SIZE, Route};
use crate::failure::Failure;
use crate::holds::{Comparison, Document, Style};
use crate::output::{self, Output};

/// How long each of the first two parts takes, unless the demo is shorter.
const MEASUREMENT: Duration = Duration::from_secs(5);
/// Long enough for several samples of the locks.
const MIN_PILE_UP: Duration = Duration::from_secs(2);
const SLOW_CALLER_MAX: usize = POOL_SIZE / 2;

pub(super) struct Story<'a> {
    pub(super) output: Output,
    pub(super) route: &'a Route,
    pub(super) shop: &'a Storefront,
    pub(super) stop: CancellationToken,
}

impl Story<'_> {
    /// After Ctrl-C the parts that are left are skipped.
    pub(super) async fn tell(
        &self,
        handout: &Handout,
        metrics: SocketAddr,
        length: Duration,
    ) -> Result<Reply, Failure> {
        let (flawed, started, each) = (Traffic::default(), Instant::now(), MEASUREMENT.min(length / 4));
        let (address, http) = (self.route.proxy.address(), self.route.proxy.http_address());
        self.say(format_args!(
            "A shop is running through the proxy at {address}, on a pool of {POOL_SIZE} connections.\n\
             {} shoppers browse, reserve and pay, and a payment takes about {} ms.\n\n\
             Live page: http://{http}/\nThe shop's metrics: http://{metrics}/metrics\n\
             To try in a second terminal:\n\n{handout}\n\n== 1. Measuring the shop as it is\n",
            flawed.shoppers,
            flawed.payment_time.as_millis(),
        ))?;
        let (report, _) = self.measure(flawed, each).await?;
        self.show(|document| {
            document.tags(&report, 6);
            document.findings(&report, 3);
        })?;

        let fixed = Traffic { payment: Payment::BeforeTransaction, ..flawed };
        let comparison = self.compare(&report, fixed, each).await?;
        let crowding = self.crowd(Traffic { slow_callers: 2 * POOL_SIZE, ..fixed }, each * 3 / 5).await?;
        let pile_up = self.pile_up(Traffic { has_migration: true, ..fixed }, MIN_PILE_UP.max(each * 4 / 5)).await?;

        let left = length.saturating_sub(started.elapsed());
        if !left.is_zero() && !self.stop.is_cancelled() {
            self.say(
                "The first shop is open again, and the page and the commands above work. Ctrl-C ends with an audit.\n",
            )?;
            super::trade(self.shop, flawed, left, &self.stop).await?;
        }
        Ok(Reply { report, comparison, crowding, pile_up, accounts: Accounts(self.shop.books().await?) })
    }

    async fn compare(&self, before: &Report, fixed: Traffic, length: Duration) -> Result<Option<Comparison>, Failure> {
        if self.stop.is_cancelled() {
            return Ok(None);
        }
        self.say("== 2. The same shop, with the payment call moved out of the transaction\n")?;
        let comparison = Comparison::new(&before.into(), &self.measure(fixed, length).await?.0);
        self.show(|document| document.comparison(&comparison, 3))?;
        Ok(Some(comparison))
    }

    async fn crowd(&self, traffic: Traffic, length: Duration) -> Result<Vec<Crowding>, Failure> {
        let mut runs = Vec::new();
        for max in [None, Some(SLOW_CALLER_MAX)].into_iter().take_while(|_| !self.stop.is_cancelled()) {
            if max.is_none() {
                let workers = traffic.slow_callers;
                self.say(format_args!(
                    "== 3. Checkouts beside {workers} slow {SLOW_CALLER} jobs, without and with a budget\n"
                ))?;
            }
            let budget = max.map(|_| Budget { tag: SLOW_CALLER.into(), max, ..Budget::default() });
            self.route.set_budgets(budget.into_iter().collect())?;
            let (report, checkouts) = self.measure(traffic, length).await?;
            runs.push(Crowding::new(max, &report, checkouts));
        }
        self.route.set_budgets(Vec::new())?;
        if !runs.is_empty() {
            self.show(|document| Crowding::describe(&runs, document))?;
        }
        Ok(runs)
    }

    async fn pile_up(&self, traffic: Traffic, length: Duration) -> Result<Option<Report>, Failure> {
        if self.stop.is_cancelled() {
            return Ok(None);
        }
        self.say("== 4. A deploy goes out, and the shop stops. The report, taken while it is stuck\n")?;
        let (before, closing) = (self.route.proxy.stats(), self.stop.child_token());
        let measuring = async {
            closing.run_until_cancelled(tokio::time::sleep(length)).await;
            let report = Report::from(&self.route.proxy.stats().since(&before));
            closing.cancel();
            Ok(report)
        };
        let (_, report) = tokio::try_join!(self.shop.trade(traffic, &closing), measuring)?;
        self.show(|document| {
            document.warnings(&report, 1);
            document.tags(&report, 3);
            document.findings(&report, 1);
        })?;
        Ok(Some(report))
    }

    async fn measure(&self, traffic: Traffic, length: Duration) -> Result<(Report, Checkouts), Failure> {
        let before = self.route.proxy.stats();
        let checkouts = super::trade(self.shop, traffic, length, &self.stop).await?;
        Ok(((&self.route.proxy.stats().since(&before)).into(), checkouts))
    }

    fn show(&self, write: impl FnOnce(&mut Document)) -> Result<(), Failure> {
        let mut document = Document::new(Style::Plain);
        write(&mut document);
        self.say(format_args!("{document}\n"))
    }

    /// With `--json`, standard output is kept for the one object.
    fn say(&self, text: impl Display) -> Result<(), Failure> {
        if self.output.json {
            output::note(text);
            Ok(())
        } else {
            output::print(text)
        }
    }
}
