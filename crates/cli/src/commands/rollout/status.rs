use futures_util::future::join_all;
use holdup_rollout::{Example, Latency, Obstacle, Pod};
use serde::Serialize;
use serde_json::json;

use super::chosen;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Status, Table};
use crate::pods;
use crate::text::printable;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this pod [default: all]
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
}

#[derive(Serialize)]
struct Row<'a> {
    pod: &'a str,
    #[serde(flatten)]
    status: Option<holdup_rollout::Status>,
    /// Why the pod has no status.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub(super) fn run(args: &Args, context: &Context) -> Result<Status, Failure> {
    context.with_rollouts(async |pods| {
        let wanted = if args.pod.is_some() { std::slice::from_ref(chosen(pods, args.pod.as_deref())?) } else { pods };
        let rows = join_all(wanted.iter().map(ask)).await;
        if rows.iter().all(|row| row.status.is_none()) {
            let causes =
                wanted.iter().zip(rows).filter_map(|(pod, row)| Some(pods::label(pods.len(), pod) + &row.error?));
            return Err(Failure::failed(causes.collect::<Vec<_>>().join("; ")));
        }
        context.output.ok(json!({ "pods": rows }), describe(&rows))
    })
}

async fn ask(pod: &Pod) -> Row<'_> {
    let status = async { pod.connect().await.map(|()| pod.status())?.await }.await;
    Row { pod: pod.name(), error: status.as_ref().err().map(ToString::to_string), status: status.ok() }
}

fn describe(rows: &[Row]) -> String {
    let headings = [
        "pod",
        "stage",
        ">requests",
        ">errors",
        ">compared",
        ">mismatched",
        ">redis p50/p99 ms",
        ">mysql p50/p99 ms",
        "next",
    ];
    let latency = |side: Option<Latency>| {
        side.map_or_else(|| "-".to_owned(), |side| format!("{:.1}/{:.1}", side.p50_ms, side.p99_ms))
    };
    let (mut table, mut details) = (Table::new(&headings), String::new());
    for Row { pod, status, error } in rows {
        let lines = match status {
            None => {
                table.row(&[pod, &"down"]);
                error.iter().cloned().collect()
            }
            Some(status) => {
                let report = &status.report;
                let mismatched: u64 = report.mismatches.iter().map(|kind| kind.count).sum();
                let next =
                    status.next.map(|next| format!("{next}: {}", if status.ready { "ready" } else { "not ready" }));
                let (redis, mysql, next) =
                    (latency(report.redis), latency(report.mysql), next.unwrap_or_else(|| "-".to_owned()));
                table.row(&[
                    pod,
                    &status.stage,
                    &report.requests,
                    &report.errors,
                    &report.comparisons,
                    &mismatched,
                    &redis,
                    &mysql,
                    &next,
                ]);
                findings(status)
            }
        };
        if !lines.is_empty() {
            details += &format!("\n\n{pod}:");
            details.extend(lines.iter().map(|line| format!("\n  {}", printable(line))));
        }
    }
    format!("{table}{details}")
}

fn findings(status: &holdup_rollout::Status) -> Vec<String> {
    let (report, mut lines) = (&status.report, Vec::new());
    for kind in &report.mismatches {
        lines.push(format!("mismatches of kind {}: {}", kind.kind, kind.count));
        lines.extend(kind.examples.iter().map(|Example { shop, id, operation, redis, mysql }| {
            format!("  shop {shop}, {operation} {id}: Redis said {redis}, MySQL said {mysql}")
        }));
    }
    let counts = [
        ("failed writes to the mirror", report.mirror_failed),
        ("dropped writes to the mirror", report.mirror_dropped),
        ("holds repaired", report.holds_repaired),
        ("counts repaired", report.counts_repaired),
        ("holds that Redis had not seen", report.late_claims),
        ("times that Redis lost its data", report.redis_losses),
    ];
    lines.extend(counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")));
    lines.extend(report.mirror_error.iter().map(|error| format!("the mirror's last error: {error}")));
    lines.extend(status.obstacles.iter().map(describe_obstacle));
    lines
}

pub(super) fn describe_obstacle(Obstacle { reason, can_force }: &Obstacle) -> String {
    format!("{}: {reason}", if *can_force { "unwise (--force overrides)" } else { "unsafe" })
}
