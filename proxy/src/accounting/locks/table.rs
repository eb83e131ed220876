//! Charges the time of waiting commands to their roots. Time is passed in, so tests need no clock.
//!
//! A command is taken to have done what its first sample shows from its start, and to go on so until the next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chains::Root;
use super::graph::ThreadId;
use crate::accounting::findings::{BoundedTable, Shape};
use crate::accounting::holds::{Command, Commands};
use crate::stats::{Blocked, Counters, Finding, OTHER, StatementStats, Stats};

/// New pairs of a waiter and a root past this many are charged to `(other)`.
const MAX_PAIRS: usize = 10_000;

/// A root that has stalled nobody for this long starts a new pile-up, whose chain replaces the last one's.
const PILE_UP_GAP: Duration = Duration::from_secs(10);

/// Connections of one tag that wait because of one root. The pool passes their blame on to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct LockStall {
    pub(crate) victim: Arc<str>,
    pub(crate) root: Arc<str>,
    pub(crate) connections: usize,
}

/// A command that was in a sample.
struct Watched {
    command: Command,
    root: Option<Arc<Root>>,
    charged_until: Instant,
    has_waited: bool,
}

struct RootCost {
    finding: Finding,
    /// How many it stalled at the worst moment of its latest pile-up.
    peak: u64,
    last_charged: Instant,
}

#[derive(Default)]
pub(crate) struct LockTable {
    /// Why the last sample failed.
    pub(super) hidden: Option<String>,
    watched: HashMap<ThreadId, Watched>,
    /// By waiter and root, each with when it was last charged.
    pairs: HashMap<(Arc<str>, String), (Duration, Instant)>,
    roots: BoundedTable<RootCost, 256>,
    statements: BoundedTable<StatementStats, 1024>,
}

impl LockTable {
    pub(super) fn is_watching(&self, thread: ThreadId, command: &Command) -> bool {
        self.hidden.is_none() && self.watched.get(&thread).is_some_and(|watched| watched.command.since == command.since)
    }

    /// Notes which of `commands` a sample found waiting. [`LockTable::charge`] then adds their time.
    pub(super) fn observe(&mut self, commands: Commands, mut roots: HashMap<ThreadId, Arc<Root>>) {
        let mut before = std::mem::take(&mut self.watched);
        for (thread, command) in commands {
            let known = before.remove(&thread).filter(|watched| watched.command.since == command.since);
            let (charged_until, has_waited) =
                known.map_or((command.since, false), |it| (it.charged_until, it.has_waited));
            self.watched.insert(thread, Watched { command, root: roots.remove(&thread), charged_until, has_waited });
        }
    }

    /// After a failed sample. What each command has been charged is kept, or the next sample would charge it again.
    pub(super) fn forget_roots(&mut self) {
        self.watched.values_mut().for_each(|watched| watched.root = None);
    }

    /// Charges up to `now` the watched commands that are still among `running`, and forgets the others.
    pub(super) fn charge(&mut self, running: &Commands, now: Instant) {
        self.watched.retain(|thread, watched| running.get(thread).is_some_and(|it| it.since == watched.command.since));
        if self.hidden.is_some() {
            return;
        }
        for Watched { command, root, charged_until, has_waited } in self.watched.values_mut() {
            let time = now.saturating_duration_since(std::mem::replace(charged_until, now));
            let statement = command.shape.as_deref().map(Shape::text).unwrap_or_default();
            let new = || StatementStats {
                conn_tag: command.runner.to_string(),
                statement: statement.into(),
                ..Default::default()
            };
            if let Some(stats) = self.statements.entry((&command.runner, statement), time, new) {
                stats.sampled += time;
                stats.lock_wait += if root.is_some() { time } else { Duration::ZERO };
            }
            let Some(root) = root else { continue };

            let mut pair = (Arc::clone(&command.tag), root.subject.conn_tag.clone());
            if self.pairs.len() >= MAX_PAIRS && !self.pairs.contains_key(&pair) {
                pair.1 = OTHER.into();
            }
            let (waited, last_charged) = self.pairs.entry(pair).or_insert((Duration::ZERO, now));
            (*waited, *last_charged) = (*waited + time, now);

            let new = || RootCost { finding: Finding::new(root.subject.clone()), peak: 0, last_charged: now };
            if let Some(cost) = self.roots.entry(&root.subject, time, new) {
                cost.add(root, time, !std::mem::replace(has_waited, true), now);
            }
        }
    }

    pub(super) fn upkeep(&mut self, now: Instant, forget_after: Duration) {
        self.pairs.retain(|_, (_, last_charged)| now.saturating_duration_since(*last_charged) < forget_after);
        self.roots.upkeep();
        self.statements.upkeep();
    }

    fn waiting(&self) -> impl Iterator<Item = (&Command, &Arc<Root>)> {
        self.watched.values().filter_map(|watched| Some((&watched.command, watched.root.as_ref()?)))
    }

    pub(super) fn stalls(&self) -> Vec<LockStall> {
        let mut counts = BTreeMap::<_, usize>::new();
        self.waiting()
            .for_each(|(command, root)| *counts.entry((&command.tag, &*root.subject.conn_tag)).or_default() += 1);
        let stall = |((victim, root), connections): ((_, &str), _)| LockStall {
            victim: Arc::clone(victim),
            root: root.into(),
            connections,
        };
        counts.into_iter().map(stall).collect()
    }

    pub(crate) fn add_totals(&self, stats: &mut Stats) {
        let pairs = self.pairs.iter().map(|((tag, by), (time, _))| Blocked {
            conn_tag: tag.to_string(),
            by: by.clone(),
            time: *time,
        });
        (stats.lock_waits, stats.locks_hidden) = (Counters::merged(pairs), self.hidden.clone());
    }

    pub(crate) fn add_details(&self, stats: &mut Stats) {
        let roots: BTreeMap<_, _> = self.waiting().map(|(_, root)| (Arc::as_ptr(root), root)).collect();
        stats.lock_chains = roots.values().map(|root| root.chain.clone()).collect();
        Counters::add_all(&mut stats.findings, &Vec::from_iter(self.roots.values().map(|cost| cost.finding.clone())));
        Counters::add_all(&mut stats.statements, &Vec::from_iter(self.statements.values().cloned()));
    }
}

impl RootCost {
    fn add(&mut self, root: &Root, time: Duration, is_new_waiter: bool, now: Instant) {
        let is_new_pile_up = self.peak == 0 || now.saturating_duration_since(self.last_charged) > PILE_UP_GAP;
        if is_new_pile_up || root.chain.stalled > self.peak {
            (self.peak, self.finding.example) = (root.chain.stalled, root.example.clone());
        }
        self.finding.time += time;
        self.finding.count += u64::from(is_new_waiter);
        self.finding.occasions += u64::from(is_new_pile_up);
        self.last_charged = now;
    }
}
