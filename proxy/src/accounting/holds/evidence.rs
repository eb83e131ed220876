//! Reads findings and single holds out of the shards.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::HoldRegistry;
use super::client::HoldSnapshot;
use super::shard::Shard;
use crate::accounting::findings::{Caller, DigestCache, FindingTable, Observation, Origin};
use crate::stats::{Finding, FindingKind, HoldRow, HoldState, MAX_LISTED_HOLDS};

/// A refusal shows that the server is full, but not for how long. It is taken to stand for this much time.
const REFUSAL_SPAN: Duration = Duration::from_secs(1);

/// Whose connections count towards a limit that was reached.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum LimitScope {
    Everyone,
    Account(String),
}

/// The clients that sat idle while others were refused.
#[derive(Default)]
pub(super) struct IdleClientScan {
    findings: FindingTable,
    /// Behind the refusals since it was last taken.
    pub(super) scopes: HashSet<LimitScope>,
    last_taken: Option<Instant>,
}

type IdleClients = HashMap<(Arc<str>, Arc<Origin>), (Duration, u64)>;

impl Shard {
    /// The findings with those of the open holds added, and the holds worth listing.
    fn gather(&self, now: Instant, snapshots: &mut Vec<HoldSnapshot>) -> FindingTable {
        let mut findings = self.findings.clone();
        for (tag, client, hold) in self.open_holds() {
            let (mut profile, counts) = (client.profile.clone(), hold.counts_at(now));
            let state = match (hold.is_busy(), profile.is_kept_by_pin()) {
                (true, _) => HoldState::Busy,
                (false, true) => HoldState::Pinned,
                (false, false) => HoldState::Idle,
            };
            profile.spend(hold.interval_until(now));
            profile.judge(false, hold.tag.is_none().then(|| counts.held()), |observation| {
                findings.add(client.identity.caller(client.caller.of(&observation, tag)), observation, &self.digests);
            });
            let (identity, shape) = (client.identity.during(hold), self.digests.shape(profile.last_statement()));
            snapshots.push(HoldSnapshot { tag: Arc::clone(tag), identity, state, counts, shape, at: now });
        }
        snapshots.extend(self.all_totals().flat_map(|totals| totals.longest.holds()).cloned());
        findings
    }

    fn add_idle_clients(&self, idle: &mut IdleClients, now: Instant, span: Duration) {
        for client in self.clients().filter(|client| client.hold.is_none()) {
            let Some(origin) = &client.identity.origin else { continue };
            let tag = client.last_tag.as_ref().unwrap_or(&self.untagged);
            let (time, count) = idle.entry((Arc::clone(tag), Arc::clone(origin))).or_default();
            *time += now.saturating_duration_since(client.last_active).min(span);
            *count += 1;
        }
    }
}

impl HoldRegistry {
    /// The findings since the start, open holds included, and the longest holds in no order.
    pub(crate) fn evidence(&self, now: impl Fn() -> Instant) -> (Vec<Finding>, Vec<HoldRow>) {
        self.scan_idle_clients(now());
        let mut snapshots = Vec::new();
        let mut tables = vec![self.idle_scan.lock().findings.clone()];
        for shard in &self.shards {
            let shard = shard.0.lock();
            tables.push(shard.gather(now(), &mut snapshots));
        }
        // There may be an open hold for every client, and rows cost more to make than to drop.
        snapshots.sort_by_key(|hold| Reverse(hold.counts.held()));
        let (ended, mut open): (Vec<_>, Vec<_>) =
            snapshots.into_iter().partition(|hold| hold.state == HoldState::Ended);
        open.truncate(MAX_LISTED_HOLDS);
        let now = now();
        let holds = open.into_iter().chain(ended).map(|hold| hold.into_row(now)).collect();
        (Finding::merged(tables.into_iter().flat_map(FindingTable::into_findings)), holds)
    }

    /// Keeps memory within its bounds. It is meant to run once a second.
    pub(crate) fn tidy_evidence(&self, now: Instant) {
        self.scan_idle_clients(now);
        self.idle_scan.lock().findings.upkeep();
        self.shards.iter().for_each(|shard| shard.0.lock().tidy(now));
    }

    /// Counts the idle clients, if anybody has been refused since the last time.
    fn scan_idle_clients(&self, now: Instant) {
        let mut idle_scan = self.idle_scan.lock();
        let scopes = std::mem::take(&mut idle_scan.scopes);
        if scopes.is_empty() {
            return;
        }
        let since_last = idle_scan.last_taken.replace(now).map(|last| now.saturating_duration_since(last));
        let span = since_last.unwrap_or(REFUSAL_SPAN).min(REFUSAL_SPAN);
        let mut idle = IdleClients::new();
        self.shards.iter().for_each(|shard| shard.0.lock().add_idle_clients(&mut idle, now, span));
        idle.retain(|(_, origin), _| {
            scopes.contains(&LimitScope::Everyone) || scopes.contains(&LimitScope::Account(origin.user.clone()))
        });
        for ((tag, origin), (time, count)) in &idle {
            let observation = Observation::new(FindingKind::IdleConnections, None, *time, *count);
            idle_scan.findings.add(Caller { tag, origin: Some(origin) }, observation, &DigestCache::default());
        }
    }
}
