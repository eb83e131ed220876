//! Tells which replicas would answer as the primary does, once they are current. It has no sockets and no clock.

use std::sync::Arc;
use std::time::Duration;

use super::observed::{History, Observation};
use crate::backend::monitor::Status;
use crate::stats::ServerState;

/// MySQL sends a transaction to its replicas just before it commits that itself.
const COMMIT_ALLOWANCE: Duration = Duration::from_millis(50);

/// Finds out whether a replica has transactions that the primary lacks. The two are asked at different moments, so a
/// replica's status is kept until the primary has shown all of it, or has had the time to.
#[derive(Debug, Default)]
pub(super) struct Divergence {
    unmatched: Option<Arc<Status>>,
    /// With the id of the primary that it holds for.
    verdict: Option<(u32, bool)>,
}

impl Divergence {
    /// Takes the latest statuses. Returns `None` while it is too early to tell.
    pub(super) fn check(&mut self, replica: Option<&Arc<Status>>, primary: Option<&Status>) -> Option<bool> {
        let Some((replica, primary)) = replica.zip(primary) else {
            *self = Self::default();
            return None;
        };
        let earlier = self.unmatched.take();
        self.unmatched = Some(Arc::clone(replica));
        // After a switch, an earlier status could be from before the old primary's last transactions arrived.
        let earlier = earlier.filter(|_| self.verdict.is_none_or(|(id, _)| id == primary.server_id));
        self.verdict.take_if(|(id, _)| *id != primary.server_id);
        let is_matched = |status: &Status| primary.by_origin.contains(&status.by_origin);
        match earlier {
            _ if is_matched(replica) => self.verdict = Some((primary.server_id, false)),
            Some(earlier) if is_matched(&earlier) => self.verdict = Some((primary.server_id, false)),
            Some(earlier) if primary.asked >= earlier.answered + COMMIT_ALLOWANCE => {
                self.verdict = Some((primary.server_id, true));
            }
            Some(earlier) => self.unmatched = Some(earlier),
            None => {}
        }
        self.verdict.map(|(_, has_diverged)| has_diverged)
    }
}

/// A server, with what [`Divergence::check`] said of it.
pub(super) struct Checked<'a> {
    pub(super) history: &'a History,
    pub(super) is_primary: bool,
    pub(super) has_diverged: Option<bool>,
}

/// Each server's state, given the last status of the latest primary.
pub(super) fn states(servers: &[Checked<'_>], primary: Option<&Status>) -> Vec<ServerState> {
    let mut states: Vec<_> = servers.iter().map(|server| server.state(primary)).collect();
    let Some(primary) = primary else { return states };
    // A filter anywhere on the way leaves out rows and still passes their GTIDs on, so each step must be known.
    let mut unproven: Vec<_> =
        (0..servers.len()).filter(|index| states[*index] == ServerState::Ok && !servers[*index].is_primary).collect();
    let mut fit = vec![primary.server_id];
    while let Some(next) = unproven.iter().position(|index| servers[*index].replicates_only_from(&fit)) {
        fit.extend(servers[unproven.swap_remove(next)].history.status().map(|status| status.server_id));
    }
    unproven.into_iter().for_each(|index| states[index] = ServerState::UnknownSource);
    states
}

impl Checked<'_> {
    /// Its state, if its sources are fit.
    fn state(&self, primary: Option<&Status>) -> ServerState {
        let (status, sources) = match &self.history.latest {
            Observation::Pending => return ServerState::Unmonitored,
            Observation::Refused(..) => return ServerState::MonitorFailed,
            Observation::Silent | Observation::Down(_) => return ServerState::Down,
            Observation::Up(..) if self.is_primary => return ServerState::Ok,
            Observation::Up(status, _) if status.is_writable => return ServerState::Writable,
            Observation::Up(_, None) => return ServerState::UnknownSource,
            Observation::Up(status, Some(sources)) => (status, sources),
        };
        let primary_is = |test: &dyn Fn(&Status) -> bool| primary.is_some_and(test);
        if !sources.iter().any(|source| source.running_threads == 2) {
            ServerState::Stopped
        } else if status.position.is_none() || primary_is(&|primary| primary.position.is_none()) {
            ServerState::NoGtids
        } else if self.has_diverged == Some(true) || primary_is(&|primary| !primary.by_origin.contains(&status.own)) {
            ServerState::Diverged
        } else if sources.iter().any(|source| source.has_filters) {
            ServerState::Filtered
        } else if primary_is(&|primary| primary.time_zone != status.time_zone) {
            ServerState::OtherTimeZone
        } else if primary.is_some() && self.has_diverged.is_none() {
            ServerState::Unmonitored
        } else {
            ServerState::Ok
        }
    }

    fn replicates_only_from(&self, server_ids: &[u32]) -> bool {
        let mut sources = self.history.latest.sources().into_iter().flatten();
        sources.all(|source| source.running_threads == 0 || server_ids.contains(&source.server_id))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::ServerState::{Diverged, Filtered, Ok, OtherTimeZone, UnknownSource, Unmonitored};
    use super::*;
    use crate::backend::cluster::fixtures::observation;

    /// The states of servers 2 and 3 after the steps, which are a second apart. Server 1 is the primary.
    fn replicas(steps: &[[&str; 3]]) -> Vec<ServerState> {
        let (mut servers, start, mut latest) = (<[(History, Divergence); 3]>::default(), Instant::now(), Vec::new());
        for (step, second) in steps.iter().zip(0..) {
            for (((history, _), text), id) in servers.iter_mut().zip(step).zip(1..) {
                history.note(observation(text, id, start + Duration::from_secs(second)));
            }
            let primary = servers[0].0.last_status.clone();
            let checked = servers.iter_mut().enumerate().map(|(index, (history, divergence))| Checked {
                has_diverged: divergence.check(history.status(), primary.as_deref()),
                is_primary: index == 0,
                history,
            });
            latest = states(&checked.collect::<Vec<_>>(), primary.as_deref());
        }
        latest.split_off(1)
    }

    #[test]
    fn every_step_from_the_primary_must_be_known_to_have_no_filter() {
        assert_eq!(replicas(&[["rw", "ro <3", "ro <1 x9"]]), [Ok, Ok]);
        assert_eq!(replicas(&[["rw", "ro <1 filtered", "ro <2"]]), [Filtered, UnknownSource]);
        for [second, third] in [["ro <9", "ro <1 <9"], ["ro <3", "ro <2"], ["ro ?", "ro <2"]] {
            assert_eq!(replicas(&[["rw", second, third]]), [UnknownSource; 2], "{second}, {third}");
        }
    }

    #[test]
    fn a_transaction_of_any_origin_that_the_primary_lacks_is_a_divergence() {
        let extra = ["rw", "ro <1 =9", "ro <1 =1"];
        assert_eq!(replicas(&[extra]), [Unmonitored; 2]);
        assert_eq!(replicas(&[extra, extra]), [Diverged; 2]);
        assert_eq!(replicas(&[extra, extra, ["rw + =9", "ro <1 =9", "ro <1 =1"]]), [Ok; 2]);
    }

    #[test]
    fn a_replica_that_was_asked_after_the_primary_has_not_diverged() {
        let steps = [["rw", "ro <1", "ro <1"], ["rw", "ro <1 =1", "ro <1"], ["rw +", "ro <1 =1 =9", "ro <1"]];
        (1..=3).for_each(|count| assert_eq!(replicas(&steps[..count]), [Ok; 2]));
    }

    #[test]
    fn a_new_primary_is_compared_afresh() {
        let status = |text, id| Arc::clone(observation(text, id, Instant::now()).status().unwrap());
        let (mut divergence, replica) = (Divergence::default(), status("ro =1", 3));
        assert_eq!(divergence.check(Some(&status("ro", 3)), Some(&status("rw +", 1))), Some(false));
        assert_eq!(divergence.check(Some(&replica), Some(&status("rw", 2))), None);
    }

    #[test]
    fn the_system_time_zone_must_be_the_primarys() {
        assert_eq!(replicas(&[["rw abroad", "ro <1", "ro <1 abroad"]]), [OtherTimeZone, Ok]);
    }
}
