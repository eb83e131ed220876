//! The figures of one past period, cut down to what is worth keeping for a day.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use super::tiers::Period;
use crate::stats::{Counters, Finding, HoldRow, HoldState, OTHER, PoolStats, Stats, TagStats, UNTAGGED};

/// How many tags, findings, statements, pairs of tags and holds a stored period keeps.
const MAX_ROWS: usize = 32;

#[derive(Clone)]
pub(super) struct Window {
    pub(super) stats: Stats,
    reassigned: Reassigned,
}

/// What earlier periods counted as `(untagged)`, and this one counts again under the tags that then arrived.
#[derive(Clone, Default)]
struct Reassigned {
    busy: Duration,
    idle: Duration,
    findings: Vec<Finding>,
}

impl Window {
    /// Between two readings since the start.
    pub(super) fn between(earlier: &Stats, now: &Stats) -> Self {
        let mut stats = now.since(earlier);
        stats.longest_holds.retain(|hold| hold.ended_seconds_ago.is_none_or(|ago| ago <= stats.window.as_secs_f64()));
        let [before, after] = [earlier, now].map(|stats| stats.tag(UNTAGGED).map(|tag| (tag.busy, tag.idle)));
        let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
        let [found_before, found_after] = [earlier, now].map(|stats| {
            Vec::from_iter(stats.findings.iter().filter(|finding| finding.subject.conn_tag == UNTAGGED).cloned())
        });
        let reassigned = Reassigned {
            busy: before.0.saturating_sub(after.0),
            idle: before.1.saturating_sub(after.1),
            findings: Counters::since(&found_before, &found_after),
        };
        Self { stats, reassigned }
    }

    /// Folds the smaller tags into `(other)`, and drops the smaller rows of each other list.
    pub(super) fn condense(&mut self) {
        fn keep_first<T>(rows: &mut Vec<T>) {
            rows.truncate(MAX_ROWS);
            rows.shrink_to_fit();
        }
        let stats = &mut self.stats;
        stats.tags.sort_by_key(|tag| (tag.conn_tag == OTHER, Reverse(tag.held() + tag.waited)));
        if stats.tags.len() > MAX_ROWS {
            let mut other = TagStats::named(OTHER);
            stats.tags.drain(MAX_ROWS - 1..).for_each(|tag| other.merge(&tag));
            stats.tags.push(other);
        }
        for tag in &mut stats.tags {
            [&mut tag.holds, &mut tag.waits, &mut tag.open_hold_ages, &mut tag.open_wait_ages]
                .into_iter()
                .for_each(|distribution| distribution.coarsen());
        }
        stats.longest_holds.sort_by(|a, b| b.held_seconds.total_cmp(&a.held_seconds));
        keep_first(&mut stats.longest_holds);
        keep_first(&mut stats.tags);
        keep_first(&mut stats.findings);
        keep_first(&mut stats.statements);
        keep_first(&mut stats.blocked);
        stats.cluster.reads.sort_by_key(|reads| Reverse(reads.count));
        keep_first(&mut stats.cluster.reads);
        stats.cluster.reads.sort_by(|a, b| (&a.conn_tag, a.route).cmp(&(&b.conn_tag, b.route)));
        keep_first(&mut stats.lock_waits);
        keep_first(&mut stats.lock_chains);
        keep_first(&mut self.reassigned.findings);
    }

    /// Adds the period that follows. What describes a moment, such as open holds, is that of its end.
    pub(super) fn extend(&mut self, later: &Self) {
        self.take_back(&later.reassigned);
        let stats = &mut self.stats;
        for tag in &mut stats.tags {
            (tag.open_holds, tag.oldest_open, tag.open_hold_ages, tag.open_wait_ages) = Default::default();
        }
        stats.pool = stats.pool.map(|pool| PoolStats { opened: pool.opened, ..PoolStats::default() });
        (stats.clients, stats.lock_chains, stats.not_ready) = Default::default();
        let listed_later: HashSet<_> = later.stats.longest_holds.iter().map(HoldRow::id).collect();
        stats.longest_holds.retain(|hold| !listed_later.contains(&hold.id()));
        stats.longest_holds.iter_mut().for_each(|hold| hold.state = HoldState::Ended);
        let length = stats.window + later.stats.window;
        let switches = stats.cluster.switches + later.stats.cluster.switches;
        stats.cluster.servers.clear();
        stats.merge(&later.stats);
        (stats.window, stats.cluster.switches) = (length, switches);
    }

    /// Takes out what a later period counts under tags. The rest lies in periods before this one.
    fn take_back(&mut self, later: &Reassigned) {
        let mut none = TagStats::default();
        let untagged = self.stats.tags.iter_mut().find(|tag| tag.conn_tag == UNTAGGED).unwrap_or(&mut none);
        for (own, taken, rest) in [
            (&mut untagged.busy, later.busy, &mut self.reassigned.busy),
            (&mut untagged.idle, later.idle, &mut self.reassigned.idle),
        ] {
            *rest += taken.saturating_sub(*own);
            *own = own.saturating_sub(taken);
        }
        if !later.findings.is_empty() {
            Counters::add_all(&mut self.reassigned.findings, &Counters::since(&later.findings, &self.stats.findings));
            self.stats.findings = Counters::since(&self.stats.findings, &later.findings);
        }
    }
}

impl Period for Window {
    fn span(&self) -> Range<Duration> {
        self.stats.until.saturating_sub(self.stats.window)..self.stats.until
    }

    fn append(&mut self, later: &Self) {
        self.extend(later);
        self.condense();
    }
}
