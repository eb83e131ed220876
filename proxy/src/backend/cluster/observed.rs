//! What the monitor has seen of one server.

use std::sync::Arc;
use std::time::{Duration, Instant};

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
    /// It answers, but refuses the monitor.
    Refused(String),
    /// Its answer is overdue.
    Silent,
    Down(String),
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
}

impl History {
    pub(super) fn note(&mut self, observation: Observation) {
        if let Observation::Up(status, _) = &observation {
            let was_read_only = self.last_status.replace(Arc::clone(status)).is_some_and(|last| !last.is_writable);
            if status.is_writable {
                self.last_writable = Some(status.asked);
                self.turned_writable = was_read_only.then_some(status.asked).or(self.turned_writable);
            }
        }
        self.latest = observation;
    }

    pub(super) fn status(&self) -> Option<&Arc<Status>> {
        if let Observation::Up(status, _) = &self.latest { Some(status) } else { None }
    }

    /// Its state as the primary, or else as a replica of a server that last had this status.
    pub(super) fn state(&self, is_primary: bool, primary: Option<&Status>) -> ServerState {
        let (status, sources) = match &self.latest {
            Observation::Pending => return ServerState::Unmonitored,
            Observation::Refused(_) => return ServerState::MonitorFailed,
            Observation::Silent | Observation::Down(_) => return ServerState::Down,
            Observation::Up(..) if is_primary => return ServerState::Ok,
            Observation::Up(status, sources) => (status, sources.as_deref()),
        };
        let any_source = |test: fn(&Source) -> bool| sources.is_some_and(|sources| sources.iter().any(test));
        if status.is_writable {
            ServerState::Writable
        } else if sources.is_some() && !any_source(|source| source.running_threads == 2) {
            ServerState::Stopped
        } else if status.position.is_none() || primary.is_some_and(|primary| primary.position.is_none()) {
            ServerState::NoGtids
        } else if primary.is_some_and(|primary| !primary.by_origin.contains(&status.own)) {
            ServerState::Diverged
        } else if any_source(|source| source.has_filters) {
            ServerState::Filtered
        } else {
            ServerState::Ok
        }
    }
}

#[derive(Default)]
pub(in crate::backend) struct Observed {
    pub(super) history: History,
    /// Never `Lagging`, which changes more often.
    pub(super) state: ServerState,
    pub(in crate::backend) freshness: Freshness,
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
