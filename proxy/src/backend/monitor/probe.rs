//! Asks one server for its role, again and again, and tells the cluster.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::status::read_time_zone;
use super::{MonitorConnection, MonitorError, Question, Source, Status};
use crate::backend::cluster::Observation;
use crate::backend::pool::StatementQuota;
use crate::backend::{Backend, Channel, Cluster};
use crate::fault::Fault;
use crate::server::Settings;

/// With replicas. It bounds how long an old primary goes on serving reads when no write shows the switch.
const INTERVAL: Duration = Duration::from_millis(100);

/// For a server by itself, and for the questions that cost more.
const SLOW_INTERVAL: Duration = Duration::from_secs(1);

/// While holds wait for a primary. Probes on demand come no closer together either.
const QUICK_INTERVAL: Duration = Duration::from_millis(10);

/// After this a server counts as silent, though its answer is still awaited.
const OVERDUE_AFTER: Duration = Duration::from_secs(1);

struct Probe<'a> {
    /// What the last probe found, if its sources and time zone can be kept unless the role has changed.
    known: Option<(&'a Status, &'a Option<Vec<Source>>)>,
    has_replicas: bool,
    statements: Option<&'a StatementQuota>,
}

impl Question for Probe<'_> {
    type Answer = (Status, Option<Vec<Source>>);

    async fn ask(&self, channel: &mut Channel) -> Result<Self::Answer, Fault> {
        let mut status = Status::read(channel).await?;
        let role = |status: &Status| (status.server_id, status.is_writable);
        let (sources, time_zone) = match self.known {
            // A reload may have added the first replica since.
            Some((last, sources)) if role(last) == role(&status) && last.time_zone.is_some() => {
                (sources.clone(), last.time_zone.clone())
            }
            _ if self.has_replicas => (Source::read_all(channel).await?, Some(read_time_zone(channel).await?)),
            _ => (Some(Vec::new()), None),
        };
        status.time_zone = time_zone;
        if let Some(statements) = self.statements {
            statements.follow_server(channel).await?;
        }
        Ok((status, sources))
    }
}

/// What any account may ask.
struct Role;

impl Question for Role {
    type Answer = Status;

    async fn ask(&self, channel: &mut Channel) -> Result<Status, Fault> {
        Ok(Status { time_zone: Some(read_time_zone(channel).await?), ..Status::read(channel).await? })
    }
}

#[derive(Default)]
struct Prober {
    connection: MonitorConnection,
    /// Open while the monitor is refused.
    as_application: Option<MonitorConnection>,
    last: Option<(Status, Option<Vec<Source>>)>,
    last_slow_probe: Option<Instant>,
    has_named_grant: bool,
}

pub(in crate::backend) async fn keep_probing(cluster: Arc<Cluster>, backend: Arc<Backend>) {
    let mut prober = Prober::default();
    loop {
        let settings = cluster.settings();
        if settings.config.monitor.is_none() {
            prober = Prober::default();
            backend.monitor.probe_wanted.notified().await;
            continue;
        }
        let observation = {
            let mut probing = pin!(prober.probe(&cluster, &backend, &settings));
            match timeout(OVERDUE_AFTER, &mut probing).await {
                Ok(observation) => observation,
                Err(_) => {
                    cluster.observe(&backend, Observation::Silent);
                    probing.await
                }
            }
        };
        cluster.observe(&backend, observation);
        sleep(QUICK_INTERVAL).await;
        if !cluster.has_just_lost_primary() {
            let interval = if settings.config.replicas.is_empty() { SLOW_INTERVAL } else { INTERVAL };
            let _ = timeout(interval - QUICK_INTERVAL, backend.monitor.probe_wanted.notified()).await;
        }
    }
}

impl Prober {
    async fn probe(&mut self, cluster: &Cluster, backend: &Arc<Backend>, settings: &Arc<Settings>) -> Observation {
        let (config, has_primary) = (&settings.config, cluster.primary().is_some());
        let is_slow = self.last_slow_probe.is_none_or(|at| at.elapsed() >= SLOW_INTERVAL);
        if is_slow {
            self.last_slow_probe = Some(Instant::now());
            // After a failover by DNS, the server's name leads to another.
            if !has_primary || backend.is_demoted() {
                self.connection.close();
                self.as_application = None;
            }
        }
        let probe = Probe {
            known: self.last.as_ref().filter(|_| has_primary && !is_slow).map(|(status, sources)| (status, sources)),
            has_replicas: !config.replicas.is_empty(),
            // A hold that reads from a replica does not look at the limit, as others do.
            statements: Some(&*backend.pool.statements).filter(|_| is_slow && !config.reads.is_empty()),
        };
        let answer = self.connection.ask(backend, settings, &probe).await;
        self.last = answer.as_ref().ok().cloned();
        match answer {
            Ok((status, sources)) => {
                self.as_application = None;
                if sources.is_none() && !std::mem::replace(&mut self.has_named_grant, true) {
                    let privilege =
                        if status.is_mariadb { "REPLICA MONITOR ON *.*" } else { "REPLICATION CLIENT ON *.*" };
                    tracing::warn!(
                        "the monitor may not see how {} replicates, so it gets no reads as a replica, and a promotion is \
                         followed only if the proxy sees it happen: {}",
                        backend.address,
                        self.connection.grant(privilege)
                    );
                }
                Observation::Up(Arc::new(status), sources)
            }
            Err(error) => match lost_touch(&error) {
                Some(observation) => observation,
                None if config.replicas.is_empty() => Observation::Refused(error.to_string(), None),
                None => self.probe_as_application(backend, settings, error.to_string()).await,
            },
        }
    }

    /// Without the servers' roles, all traffic could go to a replica.
    async fn probe_as_application(
        &mut self,
        backend: &Arc<Backend>,
        settings: &Arc<Settings>,
        refusal: String,
    ) -> Observation {
        let connection = self.as_application.get_or_insert_with(MonitorConnection::of_application);
        match connection.ask(backend, settings, &Role).await {
            Ok(status) => Observation::Refused(refusal, Some(Arc::new(status))),
            Err(error) => lost_touch(&error).unwrap_or(Observation::Refused(refusal, None)),
        }
    }
}

fn lost_touch(error: &MonitorError) -> Option<Observation> {
    match error {
        MonitorError::Failed(Fault::Stalled(_) | Fault::LoginTimeout(_)) => Some(Observation::Silent),
        MonitorError::Failed(fault @ (Fault::Unreachable { .. } | Fault::BackendLost(_))) => {
            Some(Observation::Down(fault.to_string()))
        }
        _ => None,
    }
}
