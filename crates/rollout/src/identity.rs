//! Tells the pod's Redis from any other.
//!
//! A Redis that has the mark of the last fill is the pod's, whatever its address. One without the mark is either the
//! pod's after a loss, which must be filled, or a wrong one, which must not be. To tell them apart, processes record in
//! MySQL where they found the pod's Redis.

use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use holdup_core::ShopId;
use holdup_core::external::Figure;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::counters::Server;
use crate::stage::Term;
use crate::{Error, Pod, Result};

/// How long a process's first requests wait for the check. A silent store must not hold them up.
const FIRST_CHECK_WAIT: Duration = Duration::from_millis(500);
const RECHECK_AFTER: Duration = Duration::from_secs(1);
/// Redis gives its uptime in whole seconds, and by its own clock.
const UPTIME_SLACK: Duration = Duration::from_secs(2);

/// Where and when a process found the pod's Redis.
#[derive(Debug, Serialize, Deserialize)]
struct KnownServer {
    address: String,
    id: String,
    seen_at: SystemTime,
}

/// This process's latest check of its own Redis.
#[derive(Default)]
pub(crate) struct LastCheck(Mutex<Option<Check>>);

#[derive(Clone)]
struct Check {
    /// The rollout's id, and the epoch of the last fill.
    fill: (u64, u64),
    started: Instant,
    wait_until: Instant,
    result: Shared<BoxFuture<'static, Result<()>>>,
}

impl Pod {
    /// Fails if this process is known to have the wrong Redis. Once it has passed, it costs nothing until the next fill.
    pub(crate) async fn refuse_wrong_redis(&self, term: Term) -> Result<()> {
        let check = {
            let mut last = self.rollout(term.stage)?.last_check.0.lock();
            let fill = (term.rollout_id, term.filled_in);
            match last.as_ref().filter(|check| check.fill == fill).map(|check| (check, check.result.peek())) {
                Some((_, Some(Ok(())))) => return Ok(()),
                Some((check, result)) if result.is_none() || check.started.elapsed() < RECHECK_AFTER => check.clone(),
                None | Some((_, Some(Err(Error::WrongRedis { .. })))) => {
                    last.insert(self.start_check(term, FIRST_CHECK_WAIT)).clone()
                }
                // A store was down, and may still be.
                Some(_) => last.insert(self.start_check(term, Duration::ZERO)).clone(),
            }
        };
        let result = match check.result.clone().now_or_never() {
            None if check.wait_until > Instant::now() => timeout_at(check.wait_until, check.result).await.ok(),
            result => result,
        };
        result.filter(|result| matches!(result, Err(Error::WrongRedis { .. }))).unwrap_or(Ok(()))
    }

    fn start_check(&self, term: Term, wait: Duration) -> Check {
        let (pod, started) = (self.clone(), Instant::now());
        let task = tokio::spawn(async move {
            pod.verify_redis(term).await?;
            pod.record_redis(term).await
        });
        let result = task.map(|joined| joined.unwrap_or(Err(Error::StageChanged))).boxed().shared();
        Check { fill: (term.rollout_id, term.filled_in), started, wait_until: started + wait, result }
    }

    /// Fails unless this process's Redis is the pod's, with or without its data.
    pub(crate) async fn verify_redis(&self, term: Term) -> Result<()> {
        let Some(server) = self.server(term).await? else { return Ok(()) };
        if self.is_filled(term).await? {
            return Ok(());
        }
        let (prefix, figures) = (figure_prefix(term), self.0.ledger.figures(term.filled_in).await?);
        let notes = figures.iter().filter(|figure| figure.name.starts_with(&prefix));
        let known: Vec<KnownServer> = notes.filter_map(|figure| serde_json::from_str(&figure.note).ok()).collect();
        let now = self.0.watch.current().await?.database_time;
        if is_the_pods(&server, &known, term.stage_began, now) {
            return Ok(());
        }
        Err(Error::WrongRedis { given: server.address, known: known.into_iter().map(|known| known.address).collect() })
    }

    /// Records this process's Redis as the pod's, until the next fill.
    pub(crate) async fn record_redis(&self, term: Term) -> Result<()> {
        let Some(Server { address, id, .. }) = self.server(term).await? else { return Ok(()) };
        // A figure's name is at most 255 bytes.
        let name = figure_prefix(term) + &address.chars().filter(char::is_ascii).take(200).collect::<String>();
        let known = KnownServer { address, id, seen_at: self.0.watch.current().await?.database_time };
        let note = serde_json::to_string(&known).map_err(|_| Error::Unreadable("the database's clock"))?;
        Ok(self.0.ledger.add_figures(term.filled_in, &[Figure { name, count: 1, note }]).await?)
    }

    async fn server(&self, term: Term) -> Result<Option<Server>> {
        self.counters(term.stage)?.server(self.stores(term, ShopId(0)).scope()).await
    }
}

fn figure_prefix(term: Term) -> String {
    format!("Redis {:016x} ", term.rollout_id)
}

/// For a server that has lost the mark of the last fill.
fn is_the_pods(server: &Server, known: &[KnownServer], stage_began: Option<SystemTime>, now: SystemTime) -> bool {
    // One name, such as `localhost`, can lead to different servers. A successor is a copy of the old server, or started
    // after it was last seen.
    let succeeds = |seen_at: SystemTime| {
        server.is_copy || server.uptime <= now.duration_since(seen_at).unwrap_or_default() + UPTIME_SLACK
    };
    if known.is_empty() {
        return stage_began.is_none_or(succeeds);
    }
    known.iter().any(|known| known.id == server.id || (known.address == server.address && succeeds(known.seen_at)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_server_or_its_successor_at_a_known_address_may_be_filled() {
        let (seen_at, now) = (SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + Duration::from_secs(60));
        let known = [KnownServer { address: "known".into(), id: "old".into(), seen_at }];
        for (case, address, id, uptime_seconds, is_copy, with_record, without_record) in [
            ("flushed, under another name", "other", "old", 900, false, true, false),
            ("restarted", "known", "new", 30, false, true, true),
            ("a promoted replica", "known", "new", 900, true, true, true),
            ("another host's localhost", "known", "new", 900, false, false, false),
            ("a new server elsewhere", "other", "new", 30, false, false, true),
            ("a copy elsewhere", "other", "new", 900, true, false, true),
        ] {
            let server =
                Server { address: address.into(), id: id.into(), uptime: Duration::from_secs(uptime_seconds), is_copy };
            assert_eq!(is_the_pods(&server, &known, Some(seen_at), now), with_record, "{case}");
            assert_eq!(is_the_pods(&server, &[], Some(seen_at), now), without_record, "{case}");
        }
    }
}
