//! The kill switch: one swap of the stage's row, with no pause and nothing copied first.

use std::time::Duration;

use tokio::time::timeout;

use crate::stage::{Phase, Source};
use crate::step::STILL_CATCHING_UP;
use crate::{Error, Obstacle, Pod, Result, SEEN_WITHIN, Stage, Step};

const KILL_TRIES: u32 = 5;
/// How long a kill waits for the reservation tables, which may be locked.
const CATCH_UP_LIMIT: Duration = Duration::from_millis(2_500);
const NO_HOLD_IS_SAFE: &str =
    "Redis had lost its data, so any held stock may be promised again until the tables answer";

impl Pod {
    /// Hands the decision back to Redis at once, in `shadow`. It needs no reservation table.
    pub async fn kill(&self) -> Result<Step> {
        let mut tries = 1..KILL_TRIES;
        loop {
            match self.try_kill().await {
                // Another process changed the row first. A kill overrides any step, so it tries again.
                Err(Error::StageChanged) if tries.next().is_some() => {}
                step => return step,
            }
        }
    }

    async fn try_kill(&self) -> Result<Step> {
        let term = self.0.watch.current().await?.term;
        let refused =
            |reason: &dyn std::fmt::Display| Ok(Step::Refused { obstacles: vec![Obstacle::invariant(reason)] });
        let (from, mut notes) = (term.stage, Vec::new());
        if from == Stage::MysqlOnly {
            return refused(&"Redis has no copy of the holds at `mysql-only`; `rollout set shadow` makes one");
        }
        if from.redis_decides() {
            if term.phase == Phase::Moving {
                self.0.watch.change(term, term.fenced(Phase::Steady)).await?;
            }
            return Ok(Step::Done { from, stage: from, paused_ms: 0, notes });
        }
        let is_filled = match async { self.verify_redis(term).await.map(|()| self.is_filled(term))?.await }.await {
            Err(error @ (Error::Counters(_) | Error::WrongRedis { .. })) => {
                return refused(&format_args!("nobody could reserve: {error}"));
            }
            reached => reached?,
        };
        let term = self.0.watch.change(term, term.entering(Stage::Shadow, Phase::CatchingUp(Source::Tables))).await?;
        let caught_up = timeout(CATCH_UP_LIMIT, self.catch_up(term, SEEN_WITHIN)).await;
        if !matches!(caught_up, Ok(Ok(()))) {
            notes.extend((!is_filled).then(|| NO_HOLD_IS_SAFE.to_owned()));
            notes.push(STILL_CATCHING_UP.to_owned());
        }
        Ok(Step::Done { from, stage: Stage::Shadow, paused_ms: 0, notes })
    }
}
