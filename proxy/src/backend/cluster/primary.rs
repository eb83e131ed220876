//! Follows the primary, and lets clients wait for one.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use holdup_wire::Greeting;
use tokio::time::timeout_at;

use super::election::{Election, Member};
use super::fitness::{self, Checked};
use super::{Cluster, NoPrimary, Observation, Topology};
use crate::backend::{Backend, NotReady};
use crate::fault::Fault;
use crate::server::{Settings, Signal};
use crate::stats::ServerState;

/// For so long after the primary is lost, the monitor looks for the next as often as it can.
const QUICK_SEARCH: Duration = Duration::from_secs(60);

/// Takes one off a count when it is dropped.
struct Counted<'a>(&'a AtomicUsize);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Cluster {
    pub(crate) fn primary(&self) -> Option<Arc<Backend>> {
        self.topology.read().primary.clone().ok()
    }

    pub(in crate::backend) fn has_just_lost_primary(&self) -> bool {
        let topology = self.topology.read();
        let is_lost = matches!(
            topology.primary,
            Err(NoPrimary::NoneWritable | NoPrimary::NotPromoted { .. } | NoPrimary::MonitorRefused(_))
        );
        is_lost && topology.since.elapsed() < QUICK_SEARCH
    }

    /// Takes the outcome of a probe.
    pub(in crate::backend) fn observe(&self, backend: &Arc<Backend>, observation: Observation) {
        let mut topology = self.topology.write();
        let before = {
            let mut observed = backend.observed.lock();
            let before = observed.history.clone();
            observed.history.note(observation.clone());
            observed.probes += 1;
            before
        };
        if let Some(status) = observation.status() {
            if before.last_status.is_some_and(|last| last.server_id != status.server_id) {
                backend.pool.retire_connections();
                backend.monitor.close_idle();
                backend.observed.lock().freshness = Default::default();
            }
            if backend.is_primary()
                && matches!((before.latest, &observation), (Observation::Refused(..), Observation::Up(..)))
            {
                self.accounts.invalidate_catalogues();
            }
        }
        let is_backend = topology.members.first().is_some_and(|first| first.id == backend.id);
        self.review(&mut topology, is_backend);
        drop(topology);
        if let Observation::Up(status, _) = &observation {
            self.share_sample(backend, status);
        }
    }

    /// Brings the roles and states up to date with what has been observed.
    pub(super) fn review(&self, topology: &mut Topology, has_probed_backend: bool) {
        let members: Vec<_> = topology
            .members
            .iter()
            .map(|member| Member {
                address: member.address.to_string(),
                history: member.observed.lock().history.clone(),
            })
            .collect();
        let index = |backend: &Arc<Backend>| topology.members.iter().position(|member| member.id == backend.id);
        let (current, last) =
            (topology.primary.as_ref().ok().and_then(index), topology.last_primary.as_ref().and_then(index));
        // A server by itself gets all traffic, read-only or not.
        let election = Election { members: &members, current, last, is_backend_new: topology.is_backend_new };
        let winner = if members.len() == 1 { Ok(0) } else { election.winner() };
        topology.is_backend_new &= !has_probed_backend;
        let mut wakes_clients =
            self.set_primary(topology, winner.clone().map(|index| Arc::clone(&topology.members[index])));

        let source = winner.ok().or(last).and_then(|index| members[index].history.last_status.as_deref());
        let checked = topology.members.iter().zip(&members).map(|(backend, Member { history, .. })| Checked {
            history,
            is_primary: backend.is_primary(),
            has_diverged: backend.observed.lock().divergence.check(history.status(), source),
        });
        let states = fitness::states(&checked.collect::<Vec<_>>(), source);
        for ((backend, Member { address, history }), state) in topology.members.iter().zip(&members).zip(states) {
            let before = std::mem::replace(&mut backend.observed.lock().state, state);
            if state != before {
                wakes_clients |= state == ServerState::Down;
                log_state(address, &history.latest, before, state);
                self.replica_progress.notify_waiters();
                // This opens the connection for samples, which the first reads would otherwise wait for.
                if state == ServerState::Ok && members.len() > 1 {
                    self.sample_wanted.notify_one();
                }
            }
        }
        self.probed.notify_waiters();
        if wakes_clients {
            self.clients.send_to_all(Signal::Cluster);
        }
    }

    /// Returns whether that changed anything.
    fn set_primary(&self, topology: &mut Topology, primary: Result<Arc<Backend>, NoPrimary>) -> bool {
        if primary == topology.primary {
            return false;
        }
        match &primary {
            Ok(new) if topology.members.len() > 1 || topology.last_primary.is_some() => {
                tracing::info!("the primary is {}", new.address)
            }
            Err(why) if *why != NoPrimary::Starting => tracing::warn!("there is no primary: {why}"),
            _ => {}
        }
        topology.primary.iter().for_each(|old| old.is_primary.store(false, Ordering::Release));
        if let Ok(new) = &primary {
            if let Some(old) = topology.last_primary.replace(Arc::clone(new)).filter(|old| old.id != new.id) {
                topology.switches += 1;
                old.is_replaced.store(true, Ordering::Release);
                old.monitor.close_idle();
                // The new primary may lack the old one's last transactions.
                topology.members.iter().for_each(|member| member.observed.lock().freshness = Default::default());
                self.accounts.invalidate_logins();
                // A replica has the same stored programs, and reading them again would lengthen the pause.
                if !topology.members.contains(&old) {
                    self.accounts.invalidate_catalogues();
                }
            }
            new.is_replaced.store(false, Ordering::Release);
            new.is_primary.store(true, Ordering::Release);
        }
        topology.members.iter().for_each(|member| member.monitor.probe_wanted.notify_one());
        (topology.primary, topology.since) = (primary, Instant::now());
        true
    }

    /// Waits for a primary until `pool.wait_timeout` has passed `since`.
    pub(crate) async fn await_primary(&self, since: Instant, settings: &Settings) -> Result<Arc<Backend>, Fault> {
        let config = &settings.config.pool;
        let (ahead, _counted) =
            (self.waiting_for_primary.fetch_add(1, Ordering::Relaxed), Counted(&self.waiting_for_primary));
        loop {
            let probed = pin!(self.probed.notified());
            let why = match self.topology.read().primary.clone() {
                Ok(primary) => return Ok(primary),
                Err(why) => why,
            };
            if matches!(why, NoPrimary::Several(_))
                || ahead >= config.max_waiting
                || timeout_at((since + config.wait_timeout).into(), probed).await.is_err()
            {
                return Err(Fault::NoPrimary(why));
            }
        }
    }

    /// Waits for the monitor's word on a primary that refused a write or a connection. Returns whether it lost its role.
    ///
    /// A server by itself keeps its role, so there the wait is for it to be writable again, or for a reload.
    pub(crate) async fn recheck(&self, backend: &Backend, since: Instant, settings: &Settings) -> bool {
        // A probe that is in flight may have been answered before the refusal.
        let enough = backend.observed.lock().probes + 2;
        loop {
            let probed = pin!(self.probed.notified());
            if !backend.is_primary() {
                return true;
            }
            let is_probed = backend.observed.lock().probes >= enough;
            if is_probed && !backend.is_demoted() {
                return false;
            }
            backend.monitor.probe_wanted.notify_one();
            if timeout_at((since + settings.config.pool.wait_timeout).into(), probed).await.is_err() {
                return false;
            }
        }
    }

    /// For a login that failed with `fault`: whether the monitor finds that its server is no longer the primary.
    pub(crate) async fn is_worth_retrying(
        &self,
        backend: &Backend,
        fault: &Fault,
        since: Instant,
        settings: &Settings,
    ) -> bool {
        let has_time = since.elapsed() < settings.config.pool.wait_timeout;
        has_time
            && fault.is_unreachable()
            && !settings.config.replicas.is_empty()
            && self.recheck(backend, since, settings).await
    }

    /// The primary, or failing that any server that is up: logins and their first `SET`s need no data.
    pub(crate) async fn any_server(&self, settings: &Settings) -> Result<Arc<Backend>, Fault> {
        self.await_primary(Instant::now(), settings).await.or_else(|fault| {
            self.members().into_iter().find(|member| member.observed.lock().history.status().is_some()).ok_or(fault)
        })
    }

    /// The greeting on which a pooled client's is modelled.
    pub(crate) async fn greeting(&self, settings: &Settings) -> Result<Greeting, Fault> {
        let latest = self.primary().and_then(|primary| primary.health.last_greeting());
        let greeting = match latest.or_else(|| self.greeting.lock().clone()) {
            Some(greeting) => greeting,
            None => self.any_server(settings).await?.greeting(settings).await?,
        };
        Ok(self.greeting.lock().insert(greeting).clone())
    }

    /// A switch that clients can wait out does not make the proxy unready.
    pub(crate) async fn readiness(&self) -> Result<(), NotReady> {
        let (settings, since) = (self.settings(), self.topology.read().since);
        let is_switching = self.topology.read().last_primary.is_some() && self.has_just_lost_primary();
        if is_switching && since.elapsed() < settings.config.pool.wait_timeout {
            return Ok(());
        }
        let primary = self.await_primary(since, &settings).await.map_err(|fault| NotReady(fault.to_string()))?;
        primary.check_health(&settings).await
    }
}

impl PartialEq for Backend {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

fn log_state(address: &str, latest: &Observation, before: ServerState, state: ServerState) {
    let problem = match (state, latest) {
        (ServerState::Ok, _) if before == ServerState::Unmonitored => return,
        (ServerState::Ok, _) => return tracing::info!("{address} is in order again"),
        (_, Observation::Down(cause) | Observation::Refused(cause, _)) => return tracing::warn!("{address}: {cause}"),
        (ServerState::Down, _) => "it does not answer the monitor",
        (ServerState::Writable, _) => "it is writable, and not the primary",
        (ServerState::Stopped, _) => "it is not replicating",
        (ServerState::NoGtids, _) => {
            "GTIDs are off. Set `gtid_mode = ON` on every server, and `log_bin` on the primary"
        }
        (ServerState::Diverged, _) => "it has transactions that the primary lacks",
        (ServerState::UnknownSource, Observation::Up(_, None)) => "the monitor may not see its replication filters",
        (ServerState::UnknownSource, _) => "it replicates from a server that is neither the primary nor a fit replica",
        (ServerState::OtherTimeZone, _) => "its system time zone is not the primary's",
        (ServerState::Filtered, _) => "it has replication filters",
        _ => return,
    };
    tracing::warn!("{address} gets no reads as a replica: {problem}");
}
