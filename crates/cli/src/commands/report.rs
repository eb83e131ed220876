//! `holdup report`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{io, thread};

use clap::ValueEnum;
use holdup_proxy::stats::{Report, Stats};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Failure;
use crate::holds::{Baseline, Breach, Comparison, Document, Limit, Sources, Span, Style, merged};
use crate::output::{self, Output, Status};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Json,
    Markdown,
}

#[derive(clap::Args)]
#[command(after_help = "By default the report covers the time since each proxy started.")]
pub(crate) struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Measure for this long, starting now
    #[arg(long, value_name = "N", value_parser = super::seconds, group = "window")]
    seconds: Option<Duration>,
    /// Cover the last 60 to 75 seconds
    #[arg(long, group = "window")]
    last_minute: bool,
    /// Cover the past from this long ago, such as 30m. Each proxy keeps a day, coarser with age
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, group = "window")]
    since: Option<Duration>,
    /// With --since, end this long ago [default: now]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, requires = "since")]
    until: Option<Duration>,
    /// Show only this tag's statements, and not the costliest of all tags
    #[arg(long, value_name = "TAG")]
    statements_of: Option<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// The most rows in each table. JSON has them all
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Set it beside a report that was saved as JSON
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Exit with 3 above this, such as 'checkout_*:p99_ms=250', idle_in_transaction=0.5 or, with --compare, reads=+10%
    #[arg(long, value_name = "[TAG:]FIGURE=N", value_parser = Limit::parse)]
    max: Vec<Limit>,
    /// Measure while this command runs. Its output goes to standard error
    #[arg(last = true, value_name = "COMMAND", group = "window")]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Reply<'a> {
    outcome: &'static str,
    #[serde(flatten)]
    report: &'a Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison: Option<Comparison>,
    breaches: Vec<Breach>,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    if let Some(limit) = args.max.iter().find(|limit| limit.needs_comparison() && args.compare.is_none()) {
        return Err(Failure::usage(format!("--max {limit} needs --compare")));
    }
    if context.output.json && args.format == Format::Markdown {
        return Err(Failure::usage("--json and --format markdown exclude each other"));
    }
    let span = match (args.since, args.until.unwrap_or_default()) {
        (Some(since), until) if since <= until => {
            return Err(Failure::usage("--since must be longer ago than --until"));
        }
        (Some(since), until) => Span::Past { since, until },
        (None, _) if args.last_minute => Span::LastMinute,
        (None, _) => Span::SinceStart,
    };
    let baseline = args.compare.as_deref().map(Baseline::read).transpose()?;
    let sources = args.sources.resolve(context)?;
    let stats = match (args.seconds, args.command.split_first()) {
        (Some(length), _) => measure(&sources, || {
            thread::sleep(length);
            Ok(())
        })?,
        (None, Some((program, arguments))) => measure(&sources, || run_command(program, arguments))?,
        (None, None) => {
            let each = sources.fetch_all(span)?;
            let windows = || each.iter().map(|stats| stats.window);
            if windows().min() < windows().max().map(|longest| longest.mul_f64(0.9)) {
                output::note("holdup: the proxies differ in age, and rates are over the oldest's time; try --seconds");
            }
            if let Span::Past { since, until } = span
                && windows().max() < Some((since - until).mul_f64(0.9))
            {
                output::note(
                    "holdup: some of that time is missing: a proxy keeps one day, and nothing from before its start",
                );
            }
            merged(each)
        }
    };

    let (report, top) = (Report::from(&stats), args.top as usize);
    let comparison = baseline.map(|baseline| Comparison::new(&baseline, &report));
    let breaches: Vec<_> = args.max.iter().flat_map(|limit| limit.check(&report, comparison.as_ref())).collect();
    let mut document = Document::new(if args.format == Format::Markdown { Style::Markdown } else { Style::Plain });
    document.warnings(&report, top);
    document.tags(&report, top);
    document.findings(&report, top);
    document.waits(&report, top);
    document.statements(&report, args.statements_of.as_deref(), top);
    document.cluster(&report, top);
    document.longest_holds(&report, top);
    comparison.iter().for_each(|comparison| document.comparison(comparison, top));
    if !args.max.is_empty() {
        document.breaches(&breaches);
    }

    let (status, outcome) = if breaches.is_empty() { (Status::Done, "ok") } else { (Status::Refused, "over_limit") };
    let output = Output { json: context.output.json || args.format == Format::Json };
    output.reply(status, Reply { outcome, report: &report, comparison, breaches }, document)
}

fn measure(sources: &Sources, during: impl FnOnce() -> Result<(), Failure>) -> Result<Stats, Failure> {
    let before = sources.fetch_all(Span::SinceStart)?;
    during()?;
    let after = sources.fetch_all(Span::SinceStart)?;
    if after.iter().zip(&before).any(|(after, before)| after.has_restarted_since(before)) {
        output::note("holdup: a proxy restarted meanwhile, and what it had measured until then is missing");
    }
    Ok(merged(after.iter().zip(&before).map(|(after, before)| after.since(before))))
}

fn run_command(program: &OsString, arguments: &[OsString]) -> Result<(), Failure> {
    let name = program.display();
    match Command::new(program).args(arguments).stdout(io::stderr()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Failure::failed(format!("{name} failed ({status})"))),
        Err(error) => Err(Failure::failed(format!("cannot run {name}: {error}"))),
    }
}
