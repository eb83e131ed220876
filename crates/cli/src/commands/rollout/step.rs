//! `rollout set`, `rollout kill` and `rollout use-redis`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use holdup_rollout::{Pod, Stage, Step};
use serde::Serialize;

use super::chosen;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;
use crate::text::printable;

#[derive(clap::Args)]
pub(crate) struct SetArgs {
    /// The stage
    #[arg(value_parser = PossibleValuesParser::new(Stage::ALL.map(Stage::word)).try_map(|word| word.parse::<Stage>()))]
    stage: Stage,
    /// The pod, where the config has several
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// Go ahead whatever the figures say. What keeps holds safe is still checked
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub(crate) struct PodArgs {
    /// The pod, where the config has several
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
}

#[derive(Serialize)]
struct Reply<'a> {
    #[serde(flatten)]
    step: Step,
    pod: &'a str,
}

pub(super) fn set(args: &SetArgs, context: &Context) -> Result<Status, Failure> {
    take(args.pod.as_deref(), context, "already", async |pod| pod.set_stage(args.stage, args.force).await)
}

pub(super) fn kill(args: &PodArgs, context: &Context) -> Result<Status, Failure> {
    take(args.pod.as_deref(), context, "already", async |pod| pod.kill().await)
}

pub(super) fn use_redis(args: &PodArgs, context: &Context) -> Result<Status, Failure> {
    take(args.pod.as_deref(), context, "on this Redis", async |pod| pod.use_redis().await)
}

/// `if_same_stage` ends the message of a step that leaves the stage as it was.
fn take(
    pod: Option<&str>,
    context: &Context,
    if_same_stage: &str,
    step: impl AsyncFnOnce(&Pod) -> holdup_rollout::Result<Step>,
) -> Result<Status, Failure> {
    context.with_rollouts(async |pods| {
        let pod = chosen(pods, pod)?;
        pod.connect().await?;
        let step = step(pod).await?;
        let (status, text) =
            (Status::refused_if(matches!(step, Step::Refused { .. })), describe(pod.name(), &step, if_same_stage));
        context.output.reply(status, Reply { step, pod: pod.name() }, text)
    })
}

fn describe(pod: &str, step: &Step, if_same_stage: &str) -> String {
    let mut lines = Vec::new();
    match step {
        Step::Done { from, stage, paused_ms, notes } => {
            lines.push(match (from == stage, paused_ms) {
                (true, _) => format!("pod {pod} is at {stage} {if_same_stage}"),
                (false, 0) => format!("pod {pod} went from {from} to {stage}"),
                (false, _) => format!("pod {pod} went from {from} to {stage}, and buyers waited {paused_ms} ms"),
            });
            lines.extend(notes.iter().map(|note| format!("note: {note}")));
        }
        Step::Refused { obstacles } => {
            lines.push(format!("refused: pod {pod} stays as it is"));
            lines.extend(obstacles.iter().map(super::status::describe_obstacle));
        }
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}
