//! What one hold spent its time on.
//!
//! Each moment of a hold goes to one observation at most, so that the findings' times can be added up.

use std::time::Duration;

use holdup_wire::sql::{Summary, TraceId};

use super::step::{Class, MIN_REPEATS, Step};
use super::{Attribution, Interval, Observation, Statement};
use crate::stats::{FindingKind, PinReason};

/// How many different statements a profile remembers besides the current one.
const MAX_EARLIER_STEPS: usize = 31;

/// What a profile needs to know of its hold as a whole.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HoldSummary {
    /// It has ended, and was one transaction without an error.
    pub(crate) was_one_transaction: bool,
    /// It ran on the primary, and opened no transaction.
    pub(crate) is_autocommit_on_primary: bool,
    /// Its length, if it has no tag.
    pub(crate) untagged: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
struct Pin {
    reason: PinReason,
    statement: Option<Statement>,
    idle: Duration,
}

/// A client has one for all its holds, so that the lists are allocated once. A hold of one statement needs neither.
#[derive(Debug, Clone, Default)]
pub(crate) struct HoldProfile {
    current: Step,
    /// The one that ran longest ago first.
    earlier: Vec<Step>,
    pins: Vec<Pin>,
    /// The pin that keeps the connection, while no transaction does.
    keeper: Option<PinReason>,
    /// The first statement that read or wrote.
    subject: Option<Statement>,
    /// Of the latest statement that had one.
    pub(crate) trace_id: Option<TraceId>,
    reads: u32,
    writes: u32,
    /// Whether a statement took locks, or may have done anything, without counting as a write.
    has_side_effects: bool,
    may_undo: bool,
    /// The time in observations that were reported before the hold's end.
    explained: Duration,
}

impl HoldProfile {
    #[inline]
    pub(crate) fn restart(&mut self) {
        self.earlier.clear();
        self.pins.clear();
        (self.current, self.keeper, self.subject, self.trace_id) = (Step::default(), None, None, None);
        (self.reads, self.writes, self.has_side_effects, self.may_undo) = (0, 0, false, false);
        self.explained = Duration::ZERO;
    }

    /// Notes that a statement starts. In a long hold the oldest step may have to make room, and is reported early.
    #[inline]
    pub(crate) fn run(&mut self, summary: &Summary, to: &mut Attribution<'_>) {
        self.reads = self.reads.saturating_add(summary.reads);
        self.writes = self.writes.saturating_add(summary.writes);
        self.has_side_effects |= summary.locks_or_calls && summary.writes == 0;
        self.may_undo |= summary.may_undo;
        let Some(fingerprint) = summary.fingerprint else { return };
        if self.current.fingerprint().is_some_and(|current| current != fingerprint) {
            let known = self.earlier.iter().rposition(|step| step.fingerprint() == Some(fingerprint));
            let next = known.map(|index| self.earlier.remove(index)).unwrap_or_default();
            if self.earlier.len() == MAX_EARLIER_STEPS {
                let oldest = self.earlier.remove(0);
                self.explained += self.report_step(&oldest, false, to);
            }
            self.earlier.push(std::mem::replace(&mut self.current, next));
        }
        if summary.trace_id.is_some() {
            self.trace_id = summary.trace_id;
        }
        self.current.statement = Some(Statement { fingerprint, source: summary.source });
        self.current.class = Class::of(summary);
        self.current.runs = self.current.runs.saturating_add(1);
        if self.subject.is_none() && self.current.class != Class::Control {
            self.subject = self.current.statement;
        }
    }

    /// Reports the statements so far, because the next ones may be another caller's.
    pub(crate) fn hand_over(&mut self, to: &mut Attribution<'_>) {
        self.explained += self.steps().map(|step| self.report_step(step, false, to)).sum::<Duration>();
        self.earlier.clear();
        (self.current, self.trace_id) = (Step::after(self.current.statement), None);
    }

    #[inline]
    pub(crate) fn spend(&mut self, interval: Interval) {
        match interval {
            Interval::Busy(time) => self.current.add_busy(time),
            Interval::Idle(time) => {
                match self.keeper.take().and_then(|keeper| self.pins.iter_mut().find(|pin| pin.reason == keeper)) {
                    Some(pin) => pin.idle += time,
                    None => self.current.add_idle(time),
                }
            }
        }
    }

    /// Notes that the current statement pinned the connection.
    pub(crate) fn pin(&mut self, reason: PinReason) {
        if self.pins.iter().all(|pin| pin.reason != reason) {
            self.pins.push(Pin { reason, statement: self.current.statement, idle: Duration::ZERO });
        }
    }

    /// Notes that only this pin keeps the connection, until the next command.
    pub(crate) fn keep_for(&mut self, reason: PinReason) {
        self.pin(reason);
        self.keeper = Some(reason);
    }

    pub(crate) fn is_kept_by_pin(&self) -> bool {
        self.keeper.is_some()
    }

    pub(crate) fn last_statement(&self) -> Option<Statement> {
        self.current.statement
    }

    /// The statement that took longest, with the idle time after it.
    pub(crate) fn costliest_statement(&self) -> Option<Statement> {
        let steps = self.steps().map(|step| (step.statement, step.total_time()));
        let pins = self.pins.iter().map(|pin| (pin.statement, pin.idle));
        steps.chain(pins).max_by_key(|(_, time)| *time)?.0
    }

    /// Those that ran, then those that pinned, each with whether it may have locked rows.
    pub(crate) fn statements(&self) -> impl Iterator<Item = (Statement, bool)> {
        let ran = self.steps().map(|step| (step.statement, step.class == Class::Locking));
        let others = self.pins.iter().map(|pin| pin.statement).chain([self.subject]).map(|other| (other, false));
        ran.chain(others).filter_map(|(statement, locks)| Some((statement?, locks)))
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.earlier.iter().chain([&self.current])
    }

    /// Reports the hold's statements so far, and what is wrong with it.
    #[inline]
    pub(crate) fn report(&self, hold: HoldSummary, to: &mut Attribution<'_>) {
        let (mut explained, trace_id) = (self.explained, self.trace_id.as_ref());
        for step in self.steps() {
            explained += self.report_step(step, hold.is_autocommit_on_primary && self.pins.is_empty(), to);
        }
        for pin in &self.pins {
            let observation = Observation::new(FindingKind::Pinned, pin.statement, pin.idle, 1);
            to.add(Observation { reason: Some(pin.reason), ..observation }, trace_id);
            explained += pin.idle;
        }
        if hold.was_one_transaction
            && let Some(observation) = self.needless_transaction()
        {
            to.add(observation, trace_id);
            explained += observation.time;
        }
        if let Some(held) = hold.untagged {
            let statement = self.subject.or(self.current.statement);
            to.add(Observation::new(FindingKind::Untagged, statement, held.saturating_sub(explained), 1), trace_id);
        }
    }

    /// A pinned hold spans many requests, and it is no fault that each of them runs the same statement.
    fn is_loop(&self, step: &Step) -> bool {
        step.runs >= MIN_REPEATS && step.class != Class::Control && self.pins.is_empty()
    }

    /// Returns the time that went to findings.
    #[inline]
    fn report_step(&self, step: &Step, could_move: bool, to: &mut Attribution<'_>) -> Duration {
        if let Some(statement) = step.statement {
            let plain_read_time = (could_move && step.class == Class::PlainRead).then_some(step.busy);
            to.add_runs(statement, step.runs, step.busy + step.slow, plain_read_time);
        }
        let mut explained = Duration::ZERO;
        if step.has_findings() {
            for observation in step.observations(self.is_loop(step)) {
                to.add(observation, self.trace_id.as_ref());
                explained += observation.time;
            }
        }
        explained
    }

    /// Without the transaction, the connection would be free between statements, and `BEGIN` and `COMMIT` would go.
    fn needless_transaction(&self) -> Option<Observation> {
        let (kind, still_needed) = match (self.reads, self.writes) {
            _ if self.has_side_effects || !self.pins.is_empty() => return None,
            (1.., 0) => (FindingKind::ReadOnlyTransaction, Duration::ZERO),
            // The write would then wait for the log itself, as its `COMMIT` does now.
            (0, 1) if !self.may_undo => (FindingKind::SingleStatementTransaction, self.current.busy),
            _ => return None,
        };
        let overhead =
            |step: &Step| step.round_trips + if step.class == Class::Control { step.busy } else { Duration::ZERO };
        let overhead: Duration = self.steps().filter(|step| !self.is_loop(step)).map(overhead).sum();
        Some(Observation::new(kind, self.subject, overhead.saturating_sub(still_needed), 1))
            .filter(|observation| !observation.time.is_zero())
    }
}
