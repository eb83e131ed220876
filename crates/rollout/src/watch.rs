//! What this process knows of the stage. It reads the row again only while it has requests.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use holdup_core::external::Tables;
use parking_lot::Mutex;

use crate::stage::{Phase, Term};
use crate::{Error, Result};

/// This long after a change of stage, no process gives an answer under the old one.
pub const SEEN_WITHIN: Duration = Duration::from_secs(1);
pub(crate) const POLL_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Observation {
    pub(crate) term: Term,
    pub(crate) database_time: SystemTime,
    /// When the read was sent. The term was current at this moment or later.
    asked: Instant,
}

impl Observation {
    pub(crate) fn age_of_phase(&self) -> Duration {
        self.term.phase_began.and_then(|began| self.database_time.duration_since(began).ok()).unwrap_or_default()
    }
}

type PendingRead = Shared<BoxFuture<'static, Result<Observation>>>;

pub(crate) struct Watch {
    tables: Tables,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    latest: Option<Observation>,
    pending: Option<PendingRead>,
}

impl Watch {
    pub(crate) fn new(tables: Tables) -> Arc<Self> {
        Arc::new(Self { tables, state: Mutex::default() })
    }

    pub(crate) fn last_seen(&self) -> Option<Term> {
        self.state.lock().latest.map(|seen| seen.term)
    }

    /// A recent term. While Redis decides, an old one is returned at once, since Redis refuses an old epoch itself.
    pub(crate) async fn term(self: &Arc<Self>) -> Result<Term> {
        let (now, latest) = (Instant::now(), self.state.lock().latest);
        if let Some(Observation { term, asked, .. }) = latest {
            let age = now.saturating_duration_since(asked);
            if age >= POLL_EVERY {
                drop(self.shared_read());
            }
            if age < SEEN_WITHIN || (term.stage.redis_decides() && term.phase != Phase::Moving) {
                return Ok(term);
            }
        }
        Ok(self.seen_since(now.checked_sub(SEEN_WITHIN).unwrap_or(now)).await?.term)
    }

    /// The row as it is now.
    pub(crate) async fn current(self: &Arc<Self>) -> Result<Observation> {
        self.seen_since(Instant::now()).await
    }

    /// Replaces the row if it is still `old`, and records when the new phase and stage began.
    pub(crate) async fn change(self: &Arc<Self>, old: Term, new: Term) -> Result<Term> {
        let now = Some(self.current().await?.database_time);
        let new = Term { stage_began: new.stage_began.or(now), phase_began: now, ..new };
        if !self.tables.swap_control(&old.to_control()?, &new.to_control()?).await? {
            return Err(Error::StageChanged);
        }
        self.current().await?;
        Ok(new)
    }

    async fn seen_since(self: &Arc<Self>, moment: Instant) -> Result<Observation> {
        loop {
            let seen = self.shared_read().await?;
            if seen.asked >= moment {
                return Ok(seen);
            }
        }
    }

    /// Joins the read in flight, or starts one.
    fn shared_read(self: &Arc<Self>) -> PendingRead {
        let start = || {
            let task = tokio::spawn(Arc::clone(self).read());
            let stopped = |_| holdup_core::Error::Unavailable("the task that reads the stage has stopped".into());
            async move { task.await.map_err(stopped)? }.boxed().shared()
        };
        self.state.lock().pending.get_or_insert_with(start).clone()
    }

    async fn read(self: Arc<Self>) -> Result<Observation> {
        let asked = Instant::now();
        let seen = self.tables.control().await.map_err(Error::from).and_then(|(control, now)| {
            Ok(Observation { term: Term::from_control(&control)?, database_time: now.into(), asked })
        });
        let mut state = self.state.lock();
        state.pending = None;
        state.latest = seen.as_ref().ok().copied().or(state.latest);
        seen
    }
}
