//! `holdup rollout …`

mod status;
mod step;

use clap::Subcommand;
use holdup_rollout::Pod;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print each pod's stage and figures, and whether it is ready for the next stage
    Status(status::Args),
    /// Move one pod to a stage, or say why that is unsafe
    Set(step::SetArgs),
    /// Hand the decision back to Redis at once, even while the reservation tables are locked
    Kill(step::PodArgs),
    /// Move a pod's rollout to the Redis that this command is given, when the old one is gone
    UseRedis(step::PodArgs),
}

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Status, Failure> {
        match self {
            Self::Status(args) => status::run(&args, context),
            Self::Set(args) => step::set(&args, context),
            Self::Kill(args) => step::kill(&args, context),
            Self::UseRedis(args) => step::use_redis(&args, context),
        }
    }
}

/// The pod of that name, or else the only one.
fn chosen<'a>(pods: &'a [Pod], name: Option<&str>) -> Result<&'a Pod, Failure> {
    let found = match (name, pods) {
        (None, [only]) => Some(only),
        (name, all) => all.iter().find(|pod| Some(pod.name()) == name),
    };
    let names = || pods.iter().map(Pod::name).collect::<Vec<_>>().join(", ");
    found.ok_or_else(|| Failure::usage(format!("--pod must name one of these pods: {}", names())))
}
