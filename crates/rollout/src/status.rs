//! A pod's stage and figures, and the obstacles to a step.

use holdup_core::Timestamp;
use serde::Serialize;

use crate::stage::{Phase, Term};
use crate::{Error, Pod, Report, Result, Stage};

/// A stage must have seen this many requests before its figures mean anything.
const FEWEST_REQUESTS: u64 = 1_000;
const MOST_MISMATCHES: f64 = 0.001;
const MOST_FAILURES: f64 = 0.01;

/// A pod's stage and figures.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The stage.
    pub stage: Stage,
    /// When it began, unless the pod has never had a rollout.
    pub since: Option<Timestamp>,
    /// `steady`; `moving` during a step; or `catching_up` after a kill or a loss of Redis's data.
    pub phase: &'static str,
    /// The figures.
    #[serde(flatten)]
    pub report: Report,
    /// The next stage.
    pub next: Option<Stage>,
    /// Whether there is a next stage, with no obstacle.
    pub ready: bool,
    /// The obstacles to the next stage.
    pub obstacles: Vec<Obstacle>,
}

/// A reason not to take a step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Obstacle {
    /// What is wrong.
    pub reason: String,
    /// Whether `force` overrides it. It does not if the step could lose holds.
    pub can_force: bool,
}

impl Obstacle {
    pub(crate) fn invariant(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), can_force: false }
    }
}

impl Pod {
    /// The stage, and what all processes have counted in it up to about a second ago.
    pub async fn status(&self) -> Result<Status> {
        let term = self.0.watch.current().await?.term;
        let (report, next) = (self.0.figures.report(term).await?, term.stage.next());
        let mut obstacles = Vec::new();
        if let Some(next) = next {
            obstacles.extend(self.invariants(term, next).await?);
            obstacles.extend(warnings(term.stage, next, &report));
        }
        let phase = match term.phase {
            Phase::Steady => "steady",
            Phase::Moving => "moving",
            Phase::CatchingUp(_) => "catching_up",
        };
        let (since, ready) = (term.stage_began.map(Into::into), next.is_some() && obstacles.is_empty());
        Ok(Status { stage: term.stage, since, phase, report, next, ready, obstacles })
    }

    /// What would make a step lose holds.
    pub(crate) async fn invariants(&self, term: Term, to: Stage) -> Result<Vec<Obstacle>> {
        let mut reasons = Vec::new();
        match term.phase {
            Phase::Steady => {}
            Phase::Moving => reasons.push("another step is under way".to_owned()),
            Phase::CatchingUp(_) => {
                reasons.push("Redis may still lack reservations; `holdup sweep` copies them".to_owned())
            }
        }
        // The step from `mysql` to `mysql-only` must work while Redis is down.
        if (term.stage, to) != (Stage::Mysql, Stage::MysqlOnly) {
            let asked = Term { stage: term.stage.min(to), ..term };
            let is_filled = async {
                if term.stage != Stage::MysqlOnly {
                    self.verify_redis(term).await?;
                }
                self.is_filled(asked).await
            };
            match is_filled.await {
                Ok(is_filled) if is_filled || !term.stage.redis_decides() => {}
                Ok(_) => reasons.push(Error::CountersLost.to_string()),
                Err(error @ (Error::Counters(_) | Error::NeedsRedis(_) | Error::WrongRedis { .. })) => {
                    reasons.push(error.to_string());
                }
                Err(Error::StageChanged) => reasons.push(Error::StageChanged.to_string()),
                Err(error) => return Err(error),
            }
        }
        Ok(reasons.into_iter().map(Obstacle::invariant).collect())
    }
}

/// The obstacles that `force` overrides. A step back has none.
pub(crate) fn warnings(from: Stage, to: Stage, report: &Report) -> Vec<Obstacle> {
    let mut reasons = Vec::new();
    let mut too_few = |count: u64, what: &str| {
        reasons.extend(
            (count < FEWEST_REQUESTS).then(|| format!("{count} {what} so far, and {FEWEST_REQUESTS} are wanted")),
        );
    };
    let mut shares = Vec::new();
    match from.next().filter(|_| to > from) {
        Some(Stage::Mysql) => {
            too_few(report.comparisons, "comparisons");
            let mismatches = report.mismatches.iter().map(|kind| kind.count).sum();
            shares.push((mismatches, report.comparisons, MOST_MISMATCHES, "comparisons were mismatches"));
            let missed = report.mirror_failed + report.mirror_dropped;
            shares.push((
                missed,
                report.comparisons + missed,
                MOST_FAILURES,
                "requests failed or were dropped in the shadow",
            ));
        }
        Some(Stage::MysqlOnly) => {
            too_few(report.requests, "requests decided by MySQL");
            shares.push((report.errors, report.requests + report.errors, MOST_FAILURES, "requests ended in an error"));
        }
        _ => {}
    }
    for (part, all, most, what) in shares.into_iter().filter(|(part, all, most, _)| *part as f64 > *all as f64 * most) {
        reasons.push(format!("{part} of {all} {what}, which is over {}%", most * 100.0));
    }
    reasons.extend(from.next().filter(|next| *next < to).map(|next| format!("it skips the stage `{next}`")));
    reasons.into_iter().map(|reason| Obstacle { reason, can_force: true }).collect()
}
