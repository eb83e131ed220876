//! What one hold spent its time on.
//!
//! Each moment of a hold goes to one observation at most, so that the findings' times can be added up.

use std::time::Duration;

use holdup_wire::sql::{Fingerprint, Summary};

use crate::stats::{FindingKind, PinReason};

/// A shorter silence is the round trip that any next statement needs.
const MIN_GAP: Duration = Duration::from_millis(2);

/// A statement that runs this often in one hold is in a loop.
const MIN_REPEATS: u32 = 10;

/// In a loop, a shorter silence is the work on one row, and goes away with the loop.
const MAX_GAP_IN_LOOP: Duration = Duration::from_millis(10);

/// How many different statements a profile remembers besides the current one.
const MAX_EARLIER_STEPS: usize = 31;

/// Time in a hold, between one command's start or end and the next.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Interval {
    Busy(Duration),
    Idle(Duration),
}

/// One hold's part of a finding.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Observation {
    pub(crate) kind: FindingKind,
    pub(crate) statement: Option<Fingerprint>,
    pub(crate) reason: Option<PinReason>,
    pub(crate) time: Duration,
    pub(crate) count: u64,
}

impl Observation {
    pub(crate) fn new(kind: FindingKind, statement: Option<Fingerprint>, time: Duration, count: u64) -> Self {
        Self { kind, statement, reason: None, time, count }
    }
}

/// Every run of one statement, and the silences after them.
#[derive(Debug, Clone, Copy, Default)]
struct Step {
    statement: Option<Fingerprint>,
    /// Such as `BEGIN`: it neither reads nor writes.
    is_control: bool,
    runs: u32,
    gaps: u32,
    busy: Duration,
    round_trips: Duration,
    in_gaps: Duration,
}

#[derive(Debug, Clone, Copy)]
struct Pin {
    reason: PinReason,
    statement: Option<Fingerprint>,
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
    subject: Option<Fingerprint>,
    reads: u32,
    writes: u32,
    /// Whether a statement took locks, or may have done anything, without counting as a write.
    has_side_effects: bool,
    may_undo: bool,
    /// The time in observations that were given out before the hold's end.
    explained: Duration,
}

impl HoldProfile {
    #[inline]
    pub(crate) fn restart(&mut self) {
        self.earlier.clear();
        self.pins.clear();
        *self = Self {
            earlier: std::mem::take(&mut self.earlier),
            pins: std::mem::take(&mut self.pins),
            ..Self::default()
        };
    }

    /// Notes that a statement starts. In a long hold an old one may have to make room, and gives up its observations.
    #[inline]
    pub(crate) fn run(&mut self, summary: &Summary, mut report: impl FnMut(Observation)) {
        self.reads = self.reads.saturating_add(summary.reads);
        self.writes = self.writes.saturating_add(summary.writes);
        self.has_side_effects |= summary.locks_or_calls && summary.writes == 0;
        self.may_undo |= summary.may_undo;
        let Some(statement) = summary.fingerprint else { return };
        if self.current.statement.is_some_and(|current| current != statement) {
            let known = self.earlier.iter().rposition(|step| step.statement == Some(statement));
            let next = known.map(|index| self.earlier.remove(index)).unwrap_or_default();
            if self.earlier.len() == MAX_EARLIER_STEPS {
                let oldest = self.earlier.remove(0);
                self.explained += self.judge_step(&oldest, &mut report);
            }
            self.earlier.push(std::mem::replace(&mut self.current, next));
        }
        self.current.statement = Some(statement);
        self.current.is_control = summary.reads == 0 && summary.writes == 0 && !summary.locks_or_calls;
        self.current.runs = self.current.runs.saturating_add(1);
        self.subject = self.subject.or((!self.current.is_control).then_some(statement));
    }

    /// Gives out the observations of the statements so far, because the next ones may be another caller's.
    pub(crate) fn hand_over(&mut self, mut report: impl FnMut(Observation)) {
        self.explained += self.steps().map(|step| self.judge_step(step, &mut report)).sum::<Duration>();
        self.earlier.clear();
        self.current = Step { statement: self.current.statement, ..Step::default() };
    }

    #[inline]
    pub(crate) fn spend(&mut self, interval: Interval) {
        match interval {
            Interval::Busy(time) => self.current.busy += time,
            Interval::Idle(time) => {
                match self.keeper.take().and_then(|keeper| self.pins.iter_mut().find(|pin| pin.reason == keeper)) {
                    Some(pin) => pin.idle += time,
                    None if time < MIN_GAP => self.current.round_trips += time,
                    None => {
                        self.current.in_gaps += time;
                        self.current.gaps = self.current.gaps.saturating_add(1);
                    }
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

    pub(crate) fn last_statement(&self) -> Option<Fingerprint> {
        self.current.statement
    }

    /// The statement that took longest, with the silences after it.
    pub(crate) fn costliest_statement(&self) -> Option<Fingerprint> {
        let steps = self.steps().map(|step| (step.statement, step.busy + step.round_trips + step.in_gaps));
        let pins = self.pins.iter().map(|pin| (pin.statement, pin.idle));
        steps.chain(pins).max_by_key(|(_, time)| *time)?.0
    }

    pub(crate) fn statements(&self) -> impl Iterator<Item = Fingerprint> {
        let pinning = self.pins.iter().map(|pin| pin.statement);
        self.steps().map(|step| step.statement).chain(pinning).chain([self.subject]).flatten()
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.earlier.iter().chain([&self.current])
    }

    /// Reports what is wrong with the hold so far. `was_one_transaction` can be known only at its end.
    ///
    /// For a hold without a tag, `untagged` is its length: what no other observation explains makes one of its own.
    #[inline]
    pub(crate) fn judge(
        &self,
        was_one_transaction: bool,
        untagged: Option<Duration>,
        mut report: impl FnMut(Observation),
    ) {
        let mut explained = self.explained;
        for step in self.steps() {
            explained += self.judge_step(step, &mut report);
        }
        for pin in &self.pins {
            report(Observation {
                reason: Some(pin.reason),
                ..Observation::new(FindingKind::Pinned, pin.statement, pin.idle, 1)
            });
            explained += pin.idle;
        }
        if was_one_transaction && let Some(observation) = self.needless_transaction() {
            report(observation);
            explained += observation.time;
        }
        if let Some(held) = untagged {
            let statement = self.subject.or(self.current.statement);
            report(Observation::new(FindingKind::Untagged, statement, held.saturating_sub(explained), 1));
        }
    }

    /// A pinned hold spans many requests, and it is no fault that each of them runs the same statement.
    fn is_loop(&self, step: &Step) -> bool {
        step.runs >= MIN_REPEATS && !step.is_control && self.pins.is_empty()
    }

    /// Returns the time that it reported.
    #[inline]
    fn judge_step(&self, step: &Step, report: &mut impl FnMut(Observation)) -> Duration {
        let is_loop = self.is_loop(step);
        let are_gaps_brief = is_loop && step.gaps > step.runs / 2 && step.in_gaps < MAX_GAP_IN_LOOP * step.gaps;
        let idle = if are_gaps_brief { Duration::ZERO } else { step.in_gaps };
        if !idle.is_zero() {
            report(Observation::new(FindingKind::IdleInTransaction, step.statement, idle, step.gaps.into()));
        }
        if !is_loop {
            return idle;
        }
        let spent = step.busy + step.round_trips + (step.in_gaps - idle);
        let all_but_one = spent - spent / step.runs;
        report(Observation::new(FindingKind::RepeatedStatement, step.statement, all_but_one, step.runs.into()));
        idle + all_but_one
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
        let overhead = |step: &Step| step.round_trips + if step.is_control { step.busy } else { Duration::ZERO };
        let overhead: Duration = self.steps().filter(|step| !self.is_loop(step)).map(overhead).sum();
        Some(Observation::new(kind, self.subject, overhead.saturating_sub(still_needed), 1))
            .filter(|observation| !observation.time.is_zero())
    }
}
