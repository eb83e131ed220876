//! Finds out which replicas are current: asks the primary for its position, then has each replica wait for that.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{MonitorConnection, Position, Question, Status};
use crate::backend::{Backend, Channel, Cluster};
use crate::fault::Fault;

/// How long a read waits for a replica that is behind, and a replica for a position.
pub(in crate::backend) const CATCH_UP_LIMIT: Duration = Duration::from_millis(20);

/// A replica confirms one position at a time, so asking the primary sooner would gain little. Meanwhile reads gather.
const MAX_PAUSE_FOR_REPLICAS: Duration = Duration::from_millis(5);

/// With this many moved reads under way, questions are spaced out. That costs each read a little, and spares the primary much.
const BUSY_READS: usize = 24;
const BUSY_INTERVAL: Duration = Duration::from_millis(1);

/// The server's status, once it has this position if one is given.
struct StatusAt<'a>(Option<&'a Position>);

impl Question for StatusAt<'_> {
    /// With whether it has the position.
    type Answer = (Status, bool);

    async fn ask(&self, channel: &mut Channel) -> Result<Self::Answer, Fault> {
        match self.0 {
            Some(target) => Status::await_position(channel, target, CATCH_UP_LIMIT).await,
            None => Ok((Status::read(channel).await?, false)),
        }
    }
}

/// Asks the primary whenever a read needs it. One question is in flight at a time, for all reads that came before it.
pub(in crate::backend) async fn keep_sampling(cluster: Arc<Cluster>) {
    let mut connection = MonitorConnection::default();
    loop {
        cluster.sample_wanted.notified().await;
        let Some(primary) = cluster.primary() else { continue };
        let settings = cluster.settings();
        // A primary that has frozen must not keep this task from its successor.
        let asking = timeout(settings.config.connect_timeout, connection.ask(&primary, &settings, &StatusAt(None)));
        let (asked, answer) = (Instant::now(), asking.await);
        let confirmed = pin!(cluster.replica_progress.notified());
        if matches!(&answer, Ok(Ok((status, _))) if cluster.share_sample(&primary, status)) {
            let _ = timeout(MAX_PAUSE_FOR_REPLICAS, confirmed).await;
            if cluster.moved_reads() >= BUSY_READS {
                sleep_until(asked + BUSY_INTERVAL).await;
            }
        } else {
            connection.close();
            primary.monitor.probe_wanted.notify_one();
            sleep(CATCH_UP_LIMIT).await;
        }
    }
}

/// Asks a replica after each sample, even if it had that position before: it may have died or turned writable since.
pub(in crate::backend) async fn keep_confirming(cluster: Arc<Cluster>, replica: Arc<Backend>) {
    let (mut connection, mut last) = (MonitorConnection::default(), None::<Status>);
    loop {
        replica.monitor.new_sample.notified().await;
        let Some(target) = replica.observed.lock().freshness.target() else { continue };
        // MariaDB's wait leaves out what a server wrote itself while it was the primary.
        let position = last.as_ref().and_then(|last| last.position.as_ref());
        let must_wait = position.is_none_or(|position| !position.set.contains(&target.position.set));
        let question = StatusAt(Some(&*target.position).filter(|_| must_wait));
        let answer = connection.ask(&replica, &cluster.settings(), &question).await.ok();
        if !cluster.note_confirmation(&replica, &target, answer.as_ref()) {
            connection.close();
            replica.monitor.probe_wanted.notify_one();
        }
        last = answer.map(|(status, _)| status);
    }
}
