//! Finds a read a replica that is current, and keeps the replicas' freshness up to date.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use super::Cluster;
use super::freshness::Sample;
use crate::backend::Backend;
use crate::backend::monitor::{CATCH_UP_LIMIT, Status};
use crate::stats::{ReadRoute, ServerState};

/// How long a read waits when no replica is known to be behind, and the servers are only slow to answer. Giving up sooner
/// would send an overloaded primary more work.
const ANSWER_LIMIT: Duration = Duration::from_millis(100);

/// A read's place on a replica. It counts towards that server's load until it is dropped.
pub(crate) struct ReplicaRead {
    pub(crate) backend: Arc<Backend>,
    /// The server that the monitor has asked. The replica's name may lead to others too.
    pub(crate) peer: SocketAddr,
    pub(crate) server_id: u32,
}

impl ReplicaRead {
    fn new(backend: &Arc<Backend>, status: &Status) -> Self {
        backend.moved_reads.fetch_add(1, Ordering::Relaxed);
        Self { backend: Arc::clone(backend), peer: status.peer, server_id: status.server_id }
    }
}

impl Drop for ReplicaRead {
    fn drop(&mut self) {
        self.backend.moved_reads.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Cluster {
    /// A replica that has all that was committed before `moment`, or why the read must stay on the primary.
    pub(crate) async fn current_replica(&self, moment: Option<Instant>) -> Result<ReplicaRead, ReadRoute> {
        let (started, mut chosen, mut has_asked) = (Instant::now(), None, false);
        loop {
            let (progress, waited) = (pin!(self.replica_progress.notified()), started.elapsed());
            // Taking the first to be current would give the nearest replica every read, whatever its load.
            let (read, is_current) = self.best_replica(moment, chosen.take(), waited >= CATCH_UP_LIMIT / 2)?;
            if is_current {
                return Ok(read);
            }
            let limit = if read.backend.observed.lock().freshness.has_missed() { CATCH_UP_LIMIT } else { ANSWER_LIMIT };
            let next = [CATCH_UP_LIMIT / 2, limit].into_iter().find(|step| waited < *step).ok_or(ReadRoute::Lag)?;
            chosen = Some(read);
            if !std::mem::replace(&mut has_asked, true) {
                self.sample_wanted.notify_one();
            }
            let _ = timeout_at((started + next).into(), progress).await;
        }
    }

    /// The replica to use or to wait for, and whether it is current.
    fn best_replica(
        &self,
        moment: Option<Instant>,
        chosen: Option<ReplicaRead>,
        takes_any: bool,
    ) -> Result<(ReplicaRead, bool), ReadRoute> {
        let (topology, now, mut why_not) = (self.topology.read(), Instant::now(), ReadRoute::NoReplica);
        let chosen = chosen.map(|read| read.backend.id);
        let can_ask = topology.primary.as_ref().is_ok_and(|primary| primary.observed.lock().state == ServerState::Ok);
        let fit = topology.members.iter().filter(|member| !member.is_primary()).filter_map(|replica| {
            let observed = replica.observed.lock();
            if observed.state == ServerState::NoGtids {
                why_not = ReadRoute::NoGtids;
            }
            let status = observed.history.status().filter(|_| observed.serves_reads(now))?;
            let is_current = observed.freshness.is_current_as_of(moment);
            if !is_current && (observed.freshness.is_lagging() || !can_ask) {
                why_not = ReadRoute::Lag;
                return None;
            }
            let load = replica.moved_reads.load(Ordering::Relaxed);
            let rank = (takes_any && !is_current, chosen != Some(replica.id), !is_current, load, rand::random::<u32>());
            Some((rank, replica, Arc::clone(status), is_current))
        });
        let best = fit.min_by_key(|(rank, ..)| *rank);
        best.map(|(_, replica, status, is_current)| (ReplicaRead::new(replica, &status), is_current)).ok_or(why_not)
    }

    /// Passes the primary's position on to the replicas. Returns false if `status` is not that of a writable primary.
    ///
    /// A primary that has turned read-only may have a successor already, with later writes.
    pub(in crate::backend) fn share_sample(&self, primary: &Backend, status: &Status) -> bool {
        let topology = self.topology.read();
        let is_same = primary.observed.lock().history.status().is_some_and(|known| known.server_id == status.server_id);
        let is_sound = primary.is_primary() && is_same && status.is_writable;
        let Some(position) = status.position.as_ref().filter(|_| is_sound) else { return false };
        for replica in topology.members.iter().filter(|member| !member.is_primary()) {
            let mut observed = replica.observed.lock();
            if observed.history.status().is_some_and(|status| status.position.is_some()) {
                observed.freshness.note_sample(Sample { asked: status.asked, position: Arc::clone(position) });
                replica.monitor.new_sample.notify_one();
            }
        }
        true
    }

    /// Takes a replica's answer about `target`. Returns false if there was none, or the last probe would not expect it.
    pub(in crate::backend) fn note_confirmation(
        &self,
        replica: &Backend,
        target: &Sample,
        answer: Option<&(Status, bool)>,
    ) -> bool {
        let mut observed = replica.observed.lock();
        let role = |status: &Status| (status.server_id, status.is_writable);
        let expected =
            answer.filter(|(status, _)| observed.history.status().is_some_and(|known| role(known) == role(status)));
        match expected.and_then(|(status, has_target)| Some((status.position.as_ref()?, *has_target))) {
            Some((applied, has_target)) => observed.freshness.note_answer(target, has_target, applied),
            None => observed.failed = Some(Instant::now()),
        }
        drop(observed);
        self.replica_progress.notify_waiters();
        expected.is_some()
    }

    /// The reads that wait for a replica or run on one.
    pub(in crate::backend) fn moved_reads(&self) -> usize {
        self.topology.read().members.iter().map(|member| member.moved_reads.load(Ordering::Relaxed)).sum()
    }

    pub(crate) fn may_move_transactions_of(&self, tag: &str) -> bool {
        !self.unmovable_transactions.lock().contains(tag)
    }

    pub(crate) fn keep_transactions_on_primary(&self, tag: Arc<str>) {
        self.unmovable_transactions.lock().insert(tag);
    }
}
