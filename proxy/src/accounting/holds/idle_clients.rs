//! Finds the clients that sat idle while others were told "too many connections".

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::HoldRegistry;
use crate::accounting::findings::{Attribution, DigestCache, FindingTable, Observation, Origin};
use crate::stats::FindingKind;

/// A refusal shows that the server is full, but not for how long. It is taken to stand for this much time.
const REFUSAL_SPAN: Duration = Duration::from_secs(1);

/// Whose connections count towards a limit that was reached.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum LimitScope {
    Everyone,
    Account(String),
}

#[derive(Default)]
pub(super) struct IdleClients {
    pub(super) findings: FindingTable,
    /// Of the refusals since the last scan.
    pub(super) scopes: HashSet<LimitScope>,
    last_scan: Option<Instant>,
}

impl HoldRegistry {
    /// Counts the idle clients, if anybody has been refused since the last time.
    pub(super) fn scan_idle_clients(&self, now: Instant) {
        let mut state = self.idle_clients.lock();
        let scopes = std::mem::take(&mut state.scopes);
        if scopes.is_empty() {
            return;
        }
        let since_last = state.last_scan.replace(now).map(|last| now.saturating_duration_since(last));
        let span = since_last.unwrap_or(REFUSAL_SPAN).min(REFUSAL_SPAN);
        let mut idle = HashMap::<(Arc<str>, Arc<Origin>), (Duration, u64)>::new();
        for shard in self.shards() {
            let shard = shard.lock();
            for (_, client) in shard.clients.iter().filter(|(_, client)| client.hold.is_none()) {
                let Some(origin) = &client.identity.origin else { continue };
                let tag = client.last_tag.as_ref().unwrap_or(shard.tags.name(None));
                let (time, count) = idle.entry((Arc::clone(tag), Arc::clone(origin))).or_default();
                *time += now.saturating_duration_since(client.last_active).min(span);
                *count += 1;
            }
        }
        idle.retain(|(_, origin), _| {
            scopes.contains(&LimitScope::Everyone) || scopes.contains(&LimitScope::Account(origin.user.clone()))
        });
        for ((tag, origin), (time, count)) in &idle {
            let (table, digests) = (&mut state.findings, &DigestCache::default());
            let mut to = Attribution { table, digests, owner: tag, runner: tag, origin: Some(origin) };
            to.add(Observation::new(FindingKind::IdleConnections, None, *time, *count), None);
        }
    }
}
