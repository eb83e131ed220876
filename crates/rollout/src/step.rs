//! Changes of stage. Each is one or two swaps of the stage's row, so other processes can recover from a crash.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use holdup_core::ShopId;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::pod::probe_tables;
use crate::stage::{Phase, Source, Term};
use crate::status::warnings;
use crate::upkeep::Handover;
use crate::{Error, Obstacle, Pod, Result, SEEN_WITHIN, Stage};

/// Buyers wait during a step. After this long they assume that it has crashed, and undo it.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A step that has not copied the last changes by then undoes itself.
const LAST_COPY_LIMIT: Duration = Duration::from_secs(5);
/// A pass as quick as this is not worth repeating before the pause.
const QUICK_PASS: Duration = Duration::from_millis(100);
const MOST_PASSES: usize = 10;
const AUDITS_AT_ONCE: usize = 8;
const COPY_TOO_SLOW: &str = "the tables cannot take Redis's latest changes within five seconds; try again when no import runs, \
                             at a quieter time, or from a host nearer the database";
const LOCKED_AFTER: Duration = Duration::from_secs(5);
pub(crate) const STILL_CATCHING_UP: &str = "Redis may lack the last holds that MySQL made; `holdup serve` or `holdup sweep` copies them once the tables answer";

/// The answer to a change of stage.
#[must_use = "the step may have been refused"]
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome")]
pub enum Step {
    /// The pod is in the stage.
    #[serde(rename = "ok")]
    Done {
        /// The stage before.
        from: Stage,
        /// The stage now.
        stage: Stage,
        /// How long buyers had to wait.
        paused_ms: u64,
        /// What is left to do.
        notes: Vec<String>,
    },
    /// Nothing was changed.
    #[serde(rename = "refused")]
    Refused {
        /// Why.
        obstacles: Vec<Obstacle>,
    },
}

impl Pod {
    /// Takes a planned step. `force` overrides warnings from the figures, but no check that keeps holds safe.
    pub async fn set_stage(&self, to: Stage, force: bool) -> Result<Step> {
        let mut term = self.recover(&Error::StageChanged).await?;
        let from = term.stage;
        if from == to && term.phase != Phase::Moving {
            return Ok(Step::Done { from, stage: to, paused_ms: 0, notes: Vec::new() });
        }
        if matches!(term.phase, Phase::CatchingUp(_)) {
            // If this fails, `invariants` refuses the step because of the phase.
            let _ = timeout(self.0.timeout, self.catch_up(term, SEEN_WITHIN)).await;
            term = self.0.watch.current().await?.term;
        }
        let mut obstacles = self.invariants(term, to).await?;
        if !force {
            obstacles.extend(warnings(from, to, &self.0.figures.report(term).await?));
        }
        if obstacles.is_empty() && from.redis_decides() && !to.redis_decides() {
            obstacles.extend(self.failed_audits().await?);
        }
        if from == Stage::MysqlOnly {
            obstacles.extend(self.sale_limits().await?);
        }
        if !obstacles.is_empty() {
            return Ok(Step::Refused { obstacles });
        }

        if from == Stage::MysqlOnly {
            term = self.begin_mirroring(term).await?;
            // One may have been set while the copy ran. None can be now.
            if let Some(obstacle) = self.sale_limits().await? {
                self.keep_decider(term, Stage::MysqlOnly).await?;
                self.clean_up(term).await;
                return Ok(Step::Refused { obstacles: vec![obstacle] });
            }
        }
        let (paused, notes) = match (from.redis_decides(), to.redis_decides()) {
            (true, false) => match self.hand_to_mysql(term, to).await? {
                Some(paused) => (paused, Vec::new()),
                None => return Ok(Step::Refused { obstacles: vec![Obstacle::invariant(COPY_TOO_SLOW)] }),
            },
            (false, true) => self.hand_to_redis(term, to).await?,
            _ if term.stage == to => Default::default(),
            _ => self.keep_decider(term, to).await.map(|()| Default::default())?,
        };
        let notes = if to == Stage::MysqlOnly { self.clean_up(term).await } else { notes };
        Ok(Step::Done { from, stage: to, paused_ms: paused.as_millis() as u64, notes })
    }

    /// Reads the stage again after `error`, and undoes a crashed step or refills an empty Redis.
    pub(crate) async fn recover(&self, error: &Error) -> Result<Term> {
        let seen = self.0.watch.current().await?;
        let term = seen.term;
        let done = match term.phase {
            Phase::Moving if seen.age_of_phase() > LONGEST_PAUSE => {
                self.0.watch.change(term, term.fenced(Phase::Steady)).await.map(drop)
            }
            Phase::Moving => Ok(()),
            _ if *error == Error::CountersLost && term.stage.redis_decides() => self.refill().await,
            _ => Ok(()),
        };
        match done {
            Ok(()) | Err(Error::StageChanged) => Ok(self.0.watch.last_seen().unwrap_or(term)),
            Err(error) => Err(error),
        }
    }

    async fn failed_audits(&self) -> Result<Vec<Obstacle>> {
        // An audit would wait minutes for a locked table.
        if timeout(LOCKED_AFTER, probe_tables(self.inventory())).await.is_err() {
            return Ok(vec![Obstacle::invariant("the reservation tables do not answer; is one locked?")]);
        }
        let audit = |shop| async move {
            let has_failed = !self.shop(shop).audit().await?.is_consistent();
            Ok(has_failed.then(|| Obstacle::invariant(format_args!("the tables of shop {shop} fail `holdup audit`"))))
        };
        let audits = stream::iter(Vec::from_iter(self.shops().await?.into_iter().map(audit))).buffered(AUDITS_AT_ONCE);
        audits.try_filter_map(|obstacle| std::future::ready(Ok(obstacle))).try_collect().await
    }

    async fn sale_limits(&self) -> Result<Option<Obstacle>> {
        Ok(self.0.tables.shop_with_sale_limits().await?.map(|shop| {
            Obstacle::invariant(format_args!(
                "shop {shop} has a floor, held pre-orders, or a location with a priority or that does not sell, and \
                 Redis would ignore them"
            ))
        }))
    }

    /// From `mysql-only` to `mysql`.
    async fn begin_mirroring(&self, old: Term) -> Result<Term> {
        self.rollout(Stage::Mysql)?.shadow.create_if_removable().await?;
        let new =
            Term { rollout_id: rand::random(), filled_in: old.epoch + 1, ..old.entering(Stage::Mysql, Phase::Steady) };
        // Most of the copying comes first, so that old claims are in `inventory_claims` before a kill is possible.
        self.copy_all_to_redis(new).await?;
        self.mark_filled(new).await?;
        self.record_redis(new).await?;
        let new = self.0.watch.change(old, new).await?;
        sleep(SEEN_WITHIN).await;
        self.copy_all_to_redis(new).await?;
        Ok(new)
    }

    /// Between `redis` and `shadow`, or from `mysql` to `mysql-only`.
    async fn keep_decider(&self, old: Term, to: Stage) -> Result<()> {
        if to == Stage::Shadow {
            self.rollout(to)?.shadow.remove_if_broken().await?;
            self.seed_shadow(old).await?;
        }
        let new = self.0.watch.change(old, old.entering(to, Phase::Steady)).await?;
        if to.redis_decides() {
            self.fence_redis(new).await?;
        }
        if to == Stage::Shadow {
            self.seed_shadow(new).await?;
        }
        Ok(())
    }

    /// Copies while Redis still decides, fences it, and copies what has changed since. Returns the pause, or `None`
    /// if that would be too long and Redis still decides.
    async fn hand_to_mysql(&self, old: Term, to: Stage) -> Result<Option<Duration>> {
        let (mut handover, mut last_pass) = (Handover::default(), Duration::MAX);
        // Each pass copies what changed during the one before, so they get shorter down to a floor.
        for _ in 0..MOST_PASSES {
            let started = Instant::now();
            handover.pass(self, old).await?;
            let before = std::mem::replace(&mut last_pass, started.elapsed());
            if last_pass < QUICK_PASS || last_pass > before / 4 * 3 {
                break;
            }
        }
        if last_pass > LAST_COPY_LIMIT {
            return Ok(None);
        }

        let started = Instant::now();
        let moving = self.0.watch.change(old, old.fenced(Phase::Moving)).await?;
        let copied = timeout(LAST_COPY_LIMIT, handover.pass(self, moving)).await;
        if let Ok(Ok(())) = copied {
            self.0.watch.change(moving, moving.entering(to, Phase::Steady)).await?;
            return Ok(Some(started.elapsed()));
        }
        // If this fails too, buyers undo the step themselves.
        let undone = self.0.watch.change(moving, moving.fenced(Phase::Steady)).await;
        copied.unwrap_or(undone.map(drop)).map(|()| None)
    }

    /// Waits until no process answers from the tables. Each shop's live holds are then loaded before Redis decides for it.
    async fn hand_to_redis(&self, old: Term, to: Stage) -> Result<(Duration, Vec<String>)> {
        self.repair_redis(old).await?;
        // A repair that had to fill Redis has raised the epoch.
        let is_same_stage =
            |term: &Term| term.first_epoch_of_stage == old.first_epoch_of_stage && term.phase == old.phase;
        let old = self.0.watch.last_seen().filter(is_same_stage).ok_or(Error::StageChanged)?;
        let started = Instant::now();
        let moving = self.0.watch.change(old, old.fenced(Phase::Moving)).await?;
        sleep(SEEN_WITHIN).await;
        let new = Term { loads_on_use: true, ..moving.entering(to, Phase::CatchingUp(Source::Tables)) };
        let new = self.0.watch.change(moving, new).await?;
        let paused = started.elapsed();
        let notes = match self.catch_up(new, Duration::ZERO).await {
            Err(error) if self.0.watch.last_seen().is_none_or(|term| term.phase != Phase::Steady) => {
                vec![format!("{STILL_CATCHING_UP} ({error})")]
            }
            // A sweeper may have finished first.
            _ => Vec::new(),
        };
        Ok((paused, notes))
    }

    /// After any call with this epoch, Redis refuses earlier epochs.
    async fn fence_redis(&self, term: Term) -> Result<()> {
        self.stores(term, ShopId(0)).peek(&[]).await.map(drop)
    }

    async fn clean_up(&self, term: Term) -> Vec<String> {
        let keys = async {
            self.counters(term.stage)?.clear(term.rollout_id).await?;
            // The key with the epoch stays, to fence a process that has been idle since Redis decided.
            self.fence_redis(term.fenced(Phase::Steady)).await
        };
        let keys = keys.await;
        let tables = async { self.rollout(term.stage)?.shadow.remove().await }.await;
        let keys =
            keys.err().map(|error| format!("the keys holdup:{:016x}:* are left in Redis: {error}", term.rollout_id));
        keys.into_iter().chain(tables.err().map(|error| format!("the shadow's tables are left: {error}"))).collect()
    }
}
