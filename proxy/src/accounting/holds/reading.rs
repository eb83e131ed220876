//! Reads the figures out of the shards, with the open holds and waits counted up to now.
//!
//! The clock is read under each shard's lock, so that no open hold is counted past its end.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::HoldRegistry;
use super::client::ClientEntry;
use super::hold::Hold;
use super::shard::Shard;
use super::snapshot::HoldSnapshot;
use crate::accounting::findings::FindingTable;
use crate::stats::{Counters, Finding, HoldRow, HoldState, MAX_LISTED_HOLDS, Recorder, StatementStats, TagStats};

/// What lies behind the totals, since the start.
pub(crate) struct Details {
    pub(crate) findings: Vec<Finding>,
    pub(crate) statements: Vec<StatementStats>,
    /// In no order.
    pub(crate) longest_holds: Vec<HoldRow>,
}

/// Hold time since the start, for the timeline. A hold counts as untagged here for as long as it was seen to be.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct HeldTime {
    pub(crate) busy: Duration,
    pub(crate) idle: Duration,
    /// To add to the two above, or to take from them, to get the time charted under this tag.
    pub(crate) correction_seconds: f64,
}

pub(crate) type HeldTimes = HashMap<Arc<str>, HeldTime>;

impl HoldRegistry {
    pub(crate) fn totals(&self, now: impl Fn() -> Instant) -> Vec<TagStats> {
        let mut tags = HashMap::new();
        self.shards().for_each(|shard| shard.lock().add_totals(&mut tags, &now));
        tags.into_values().collect()
    }

    pub(crate) fn details(&self, now: impl Fn() -> Instant) -> Details {
        self.scan_idle_clients(now());
        let (mut tables, mut holds) = (vec![self.idle_clients.lock().findings.clone()], Vec::new());
        tables.extend(self.shards().map(|shard| shard.lock().details(&mut holds, &now)));
        // There may be an open hold for every client, and rows cost more to make than to drop.
        holds.sort_by_key(|hold| Reverse(hold.held()));
        let (ended, open): (Vec<_>, Vec<_>) = holds.iter().partition(|hold| hold.state == HoldState::Ended);
        let (listed, now) = (open.into_iter().take(MAX_LISTED_HOLDS).chain(ended), now());
        Details {
            findings: Finding::merged(tables.iter().flat_map(FindingTable::findings)),
            statements: StatementStats::merged(tables.iter().flat_map(FindingTable::statements)),
            longest_holds: listed.map(|hold| hold.to_row(self.clock, now)).collect(),
        }
    }

    /// Every open hold that a tag began or has taken over, the longest first, with its present caller's tag and age.
    pub(crate) fn open_holds(&self, tag: &str, now: Instant) -> Vec<HoldRow> {
        let mut holds = Vec::new();
        self.shards().for_each(|shard| holds.extend(shard.lock().present_work(tag, now)));
        holds.sort_by_key(|hold| Reverse(hold.held()));
        holds.iter().map(|hold| hold.to_row(self.clock, now)).collect()
    }

    /// Far cheaper than [`HoldRegistry::totals`]. Only the timeline may call it.
    pub(crate) fn held_times(&self, now: Instant) -> HeldTimes {
        let mut times = HeldTimes::new();
        self.shards().for_each(|shard| shard.lock().add_held_times(&mut times, now));
        times
    }
}

impl Shard {
    fn add_totals(&self, tags: &mut HashMap<Arc<str>, TagStats>, now: impl Fn() -> Instant) {
        fn entry<'a>(tags: &'a mut HashMap<Arc<str>, TagStats>, name: &Arc<str>) -> &'a mut TagStats {
            tags.entry(Arc::clone(name)).or_insert_with(|| TagStats::named(name))
        }
        let now = now();
        self.tags.iter().for_each(|totals| totals.add_to(entry(tags, &totals.name)));
        let (mut holds, mut waits) = (HashMap::new(), HashMap::new());
        for (name, _, hold) in self.open_holds() {
            let (stats, counts) = (entry(tags, name), hold.counts_at(now));
            counts.add_to(stats);
            stats.open_holds += 1;
            stats.oldest_open = stats.oldest_open.max(counts.held());
            holds.entry(name).or_insert_with(Recorder::new).record(counts.held());
        }
        for (name, since) in self.open_waits() {
            let waited = now.saturating_duration_since(since);
            entry(tags, name).waited += waited;
            waits.entry(name).or_insert_with(Recorder::new).record(waited);
        }
        holds.iter().for_each(|(name, ages)| entry(tags, name).open_hold_ages.merge(&ages.distribution()));
        waits.iter().for_each(|(name, ages)| entry(tags, name).open_wait_ages.merge(&ages.distribution()));
    }

    /// Returns a copy of the findings with those of the open holds added, and adds the holds worth listing.
    fn details(&self, holds: &mut Vec<HoldSnapshot>, now: impl Fn() -> Instant) -> FindingTable {
        let (mut table, now) = (self.findings.clone(), now());
        for (tag, client, hold) in self.open_holds() {
            let mut profile = client.profile.clone();
            profile.spend(hold.interval_until(now));
            let mut to = client.runner.attribution(tag, &client.identity, &mut table, &self.digests);
            profile.report(hold.summary(hold.counts_at(now).held(), false, client.is_on_replica), &mut to);
        }
        holds.extend(self.open_holds().map(|(tag, client, hold)| self.snapshot(tag, client, hold, now)));
        holds.extend(self.tags.iter().flat_map(|totals| totals.longest.holds()).cloned());
        table
    }

    fn present_work(&self, tag: &str, now: Instant) -> impl Iterator<Item = HoldSnapshot> {
        self.open_holds().filter_map(move |(owner, client, hold)| {
            let caller = client.runner.caller(owner, self.tags.name(None));
            (**owner == *tag || **caller == *tag)
                .then(|| self.snapshot(owner, client, hold, now).narrowed(caller, client.runner.since(hold)))
        })
    }

    fn snapshot(&self, tag: &Arc<str>, client: &ClientEntry, hold: &Hold, now: Instant) -> HoldSnapshot {
        let state = match (hold.is_busy(), client.profile.is_kept_by_pin()) {
            (true, _) => HoldState::Busy,
            (false, true) => HoldState::Pinned,
            (false, false) => HoldState::Idle,
        };
        HoldSnapshot::new(tag, client, hold, state, &self.digests, now)
    }

    fn add_held_times(&mut self, times: &mut HeldTimes, now: Instant) {
        self.charted_at = Some(now);
        let ended = self.tags.iter().map(|totals| (&totals.name, totals.counts, totals.charted_as_untagged));
        let open = self.open_holds().map(|(name, _, hold)| (name, hold.counts_at(now), Duration::ZERO));
        for (name, counts, charted_as_untagged) in ended.chain(open) {
            let time = times.entry(Arc::clone(name)).or_default();
            time.busy += counts.busy;
            time.idle += counts.idle;
            time.correction_seconds -= charted_as_untagged.as_secs_f64();
        }
        times.entry(Arc::clone(self.tags.name(None))).or_default().correction_seconds += self.tagged_late.as_secs_f64();
    }
}
