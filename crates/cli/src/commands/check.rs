use clap::value_parser;
use holdup_proxy::stats;
use holdup_workload::sale::{Report, Sale};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Failure;
use crate::holds::{Document, Span, StatsSource, Style};
use crate::output::Status;
use crate::runtime;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Units on sale
    #[arg(long, value_name = "N", default_value_t = 2_500, value_parser = value_parser!(u64).range(1..=10_000_000))]
    units: u64,
    /// Buyers, who each try for one unit [default: ten for each unit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(2..=100_000_000))]
    buyers: Option<u64>,
    /// How many buyers try at once. They share a few connections
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u16).range(1..=4_096))]
    at_once: u16,
    /// The HTTP address of the proxy that --url leads through, to print its hold times for the run
    #[arg(long, value_name = "URL", value_parser = StatsSource::parse)]
    from: Option<StatsSource>,
}

#[derive(Serialize)]
struct Reply {
    #[serde(flatten)]
    sale: Report,
    #[serde(flatten)]
    holds: Option<stats::Report>,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let sale = Sale { units: args.units, buyers: args.buyers.unwrap_or(args.units * 10), at_once: args.at_once.into() };
    if sale.buyers <= sale.units {
        return Err(Failure::usage("--buyers must be more than --units, or nobody is turned away"));
    }
    let database = context.database()?;

    let read = || args.from.as_ref().map(|proxy| proxy.fetch(Span::SinceStart)).transpose();
    let before = read()?;
    let sale = runtime::all_cores(async { Ok(sale.run(&database, &runtime::stop_signal()?).await?) })?;
    let holds = read()?.zip(before).map(|(after, before)| (&after.since(&before)).into());

    let reply = Reply { sale, holds };
    context.output.verdict(reply.sale.is_exact(), &reply, describe(&reply))
}

fn describe(Reply { sale, holds }: &Reply) -> String {
    let Report {
        units, buyers, sold, sold_out, sold_after_sold_out, on_hand, held, per_second, p50_ms, p99_ms, ..
    } = sale;
    let verdict = if sale.is_exact() { "ok: exactly the stock was sold" } else { "INCONSISTENT" };
    let mut text = format!(
        "{verdict}\n\
         sale    {buyers} buyers for {units} units: {sold} bought, {sold_out} were told \"sold out\"\n\
         order   {sold_after_sold_out} sales began after a \"sold out\"\n\
         ledger  {on_hand} on hand, {held} held\n\
         audit   {}\n\
         speed   {per_second:.0} buyers a second, p50 {p50_ms:.1} ms, p99 {p99_ms:.1} ms",
        super::audit::describe(&sale.audit),
    );
    if let Some(holds) = holds {
        let mut document = Document::new(Style::Plain);
        document.tags(holds, usize::MAX);
        if holds.tag("inventory_reserve").is_none() {
            document.paragraph("The sale did not pass through this proxy: point --url at it.");
        }
        text += &format!("\n\n{document}");
    }
    text
}
