//! What the commands that change stock share: the id that makes them safe to repeat, and their options.

use std::fmt::Display;

use holdup_core::{ChangeId, ChangeOptions, PodError, Reason, SimilarLocations};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

pub(super) const ID_CONFLICT: &str = "conflict: this --id was used for another change";

#[derive(clap::Args)]
pub(super) struct IdArg {
    /// Your name for the change. Repeating the command with it changes nothing [default: a random one]
    #[arg(long)]
    id: Option<ChangeId>,
}

impl IdArg {
    pub(super) fn or_random(self) -> ChangeId {
        self.id.unwrap_or_else(ChangeId::random)
    }
}

#[derive(clap::Args)]
pub(super) struct ReasonArg {
    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    pub(super) reason: Option<Reason>,
}

#[derive(clap::Args)]
pub(super) struct SimilarArg {
    /// Accept a new location that looks like a misspelling or a new name of another
    #[arg(long)]
    similar_locations: bool,
}

impl SimilarArg {
    pub(super) fn get(&self) -> SimilarLocations {
        SimilarLocations::allowed_if(self.similar_locations)
    }

    pub(super) fn with(&self, ReasonArg { reason }: ReasonArg) -> ChangeOptions {
        ChangeOptions { reason, similar_locations: self.get() }
    }
}

/// A change's outcome beside its id, which the user may not have chosen.
#[derive(Serialize)]
pub(super) struct WithId<'a, T> {
    #[serde(flatten)]
    pub(super) outcome: T,
    pub(super) id: &'a ChangeId,
}

pub(super) fn reply(
    context: &Context,
    id: &ChangeId,
    is_refusal: bool,
    outcome: impl Serialize,
    text: impl Display,
) -> Result<Status, Failure> {
    context.output.reply(Status::refused_if(is_refusal), WithId { outcome, id }, text)
}

/// The change may have been made, so the user needs its id to try again without making it twice.
pub(super) fn failed_change(error: PodError, id: &ChangeId) -> Failure {
    if error.is_retryable() {
        Failure::failed(format!("{error} (to repeat this change safely, pass --id {id})"))
    } else {
        error.into()
    }
}
