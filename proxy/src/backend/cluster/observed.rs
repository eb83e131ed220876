//! What the monitor has seen of one server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fitness::Divergence;
use super::freshness::Freshness;
use crate::backend::Backend;
use crate::backend::monitor::{Source, Status};
use crate::stats::ServerState;

/// How long reads avoid a replica on which a connection could not be opened or was lost.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The outcome of one probe.
#[derive(Debug, Clone, Default)]
pub(in crate::backend) enum Observation {
    /// The first has not ended.
    #[default]
    Pending,
    /// With its replication channels, if the account may see them.
    Up(Arc<Status>, Option<Vec<Source>>),
    /// It answers, but refuses the monitor. With its status, if an application's account could read that.
    Refused(String, Option<Arc<Status>>),
    /// Its answer is overdue.
    Silent,
    Down(String),
}

impl Observation {
    pub(super) fn status(&self) -> Option<&Arc<Status>> {
        if let Self::Up(status, _) | Self::Refused(_, Some(status)) = self { Some(status) } else { None }
    }

    /// `None` if they are unknown.
    pub(super) fn sources(&self) -> Option<&[Source]> {
        if let Self::Up(_, sources) = self { sources.as_deref() } else { None }
    }
}

/// What the choice of a primary goes by.
#[derive(Debug, Clone, Default)]
pub(super) struct History {
    pub(super) latest: Observation,
    /// Kept while the server is down.
    pub(super) last_status: Option<Arc<Status>>,
    pub(super) last_writable: Option<Instant>,
    /// When it was first seen writable after being read-only.
    pub(super) turned_writable: Option<Instant>,
    /// Whether it was a replica until then, and not a former primary that has replicated from nobody since.
    pub(super) turned_as_replica: bool,
    /// When it was first seen with no channel, having been a writable replica.
    pub(super) detached: Option<Instant>,
    /// It has been writable with no running channel, and no channel has been seen running since.
    was_independent: bool,
    /// A channel has been seen running, and has not been reset.
    has_channel: bool,
}

impl History {
    pub(super) fn note(&mut self, observation: Observation) {
        if let Some(status) = observation.status() {
            let last = self.last_status.replace(Arc::clone(status));
            let sources = observation.sources();
            if status.is_writable {
                self.last_writable = Some(status.asked);
                match last {
                    Some(last) if !last.is_writable => {
                        (self.turned_writable, self.turned_as_replica) = (Some(status.answered), !self.was_independent);
                    }
                    Some(_) if self.has_channel && sources.is_some_and(<[_]>::is_empty) => {
                        self.detached = Some(status.answered);
                    }
                    _ => {}
                }
            }
            let is_replicating = sources.into_iter().flatten().any(|source| source.running_threads > 0);
            self.was_independent = !is_replicating && (self.was_independent || status.is_writable);
            self.has_channel = is_replicating || (self.has_channel && sources.is_none_or(|all| !all.is_empty()));
        }
        self.latest = observation;
    }

    pub(super) fn status(&self) -> Option<&Arc<Status>> {
        self.latest.status()
    }
}

#[derive(Default)]
pub(in crate::backend) struct Observed {
    pub(super) history: History,
    /// Never `Lagging`, which changes more often.
    pub(super) state: ServerState,
    pub(in crate::backend) freshness: Freshness,
    pub(super) divergence: Divergence,
    pub(super) failed: Option<Instant>,
    /// Counts the probes that have ended.
    pub(super) probes: u64,
}

impl Observed {
    pub(super) fn serves_reads(&self, now: Instant) -> bool {
        self.state == ServerState::Ok && self.failed.is_none_or(|at| now >= at + PAUSE_AFTER_FAILURE)
    }

    /// The proxy's own figure starts with the proxy, so a replica that was behind before then tells the rest.
    pub(super) fn lag(&self, now: Instant) -> Option<Duration> {
        let Observation::Up(_, sources) = &self.history.latest else { return None };
        let reported = sources.iter().flatten().filter_map(|source| source.behind).max();
        match self.freshness.lag(now) {
            Some(Duration::ZERO) => Some(Duration::ZERO),
            measured => measured.max(reported),
        }
    }
}

impl Backend {
    /// Whether the primary was writable once and is not now. That lasts only for a server by itself.
    pub(in crate::backend) fn is_demoted(&self) -> bool {
        let history = &self.observed.lock().history;
        self.is_primary()
            && history.last_writable.is_some()
            && history.status().is_some_and(|status| !status.is_writable)
    }

    /// Whether the monitor has lost touch with it.
    pub(crate) fn is_down(&self) -> bool {
        self.observed.lock().state == ServerState::Down
    }

    /// Whether a new read could be moved to it.
    pub(crate) fn serves_reads(&self) -> bool {
        self.observed.lock().serves_reads(Instant::now())
    }

    /// Has reads avoid this replica for a moment, and the monitor look at it.
    pub(crate) fn note_failure(&self) {
        self.observed.lock().failed = Some(Instant::now());
        self.monitor.probe_wanted.notify_one();
    }
}
