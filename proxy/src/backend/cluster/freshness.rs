//! The latest moment as of which a replica is known to have all that the primary had. It has no sockets and no clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::monitor::Position;

/// Past this many, every second one is dropped, which only makes the replica seem a little older.
const MAX_PENDING: usize = 512;

/// After so many in a row, reads no longer wait for the replica.
const MISSES_AS_LAG: u32 = 2;

/// The primary's position, in answer to a question that was sent at `asked`.
#[derive(Debug, Clone)]
pub(in crate::backend) struct Sample {
    pub(in crate::backend) asked: Instant,
    pub(in crate::backend) position: Arc<Position>,
}

#[derive(Debug, Default)]
pub(in crate::backend) struct Freshness {
    /// The samples that the replica has not confirmed, the oldest first.
    pending: VecDeque<Sample>,
    current_as_of: Option<Instant>,
    /// When the primary first showed a transaction that the replica was then found to lack.
    behind_since: Option<Instant>,
    misses: u32,
}

impl Freshness {
    pub(super) fn note_sample(&mut self, sample: Sample) {
        let latest = self.pending.back().map(|latest| latest.asked).or(self.current_as_of);
        if latest.is_some_and(|latest| sample.asked <= latest) {
            return;
        }
        if self.pending.len() >= MAX_PENDING {
            self.pending = self.pending.drain(..).step_by(2).collect();
        }
        self.pending.push_back(sample);
    }

    /// What to ask the replica for next.
    pub(in crate::backend) fn target(&self) -> Option<Sample> {
        self.pending.back().cloned()
    }

    /// Takes the replica's answer about `target`: whether its wait succeeded, and what it had applied.
    pub(super) fn note_answer(&mut self, target: &Sample, has_target: bool, applied: &Position) {
        // The answer says nothing about later samples: by then the replica may be gone.
        let asked = self.pending.partition_point(|sample| sample.asked <= target.asked);
        let has = |sample: &Sample| has_target || applied.set.contains(&sample.position.set);
        let confirmed = self.pending.range(..asked).rposition(has).map_or(0, |index| index + 1);
        self.current_as_of = self.pending.drain(..confirmed).next_back().map(|last| last.asked).or(self.current_as_of);
        self.behind_since = self.pending.front().map(|first| first.asked).filter(|_| confirmed < asked);
        self.misses = if confirmed < asked { self.misses.saturating_add(1) } else { 0 };
    }

    pub(super) fn is_current_as_of(&self, moment: Option<Instant>) -> bool {
        self.current_as_of.is_some() && self.current_as_of >= moment
    }

    /// Whether it lacked the last position that it was asked for.
    pub(super) fn has_missed(&self) -> bool {
        self.misses > 0
    }

    pub(super) fn is_lagging(&self) -> bool {
        self.misses >= MISSES_AS_LAG
    }

    /// `None` before the first answer.
    pub(super) fn lag(&self, now: Instant) -> Option<Duration> {
        self.behind_since
            .map(|since| now.saturating_duration_since(since))
            .or(self.current_as_of.map(|_| Duration::ZERO))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn position(transactions: u64) -> Arc<Position> {
        Arc::new(Position::parse(&format!("0-1-{transactions}"), true).unwrap())
    }

    #[test]
    fn a_replica_that_keeps_missing_lags_until_it_has_the_latest() {
        let (start, mut freshness) = (Instant::now(), Freshness::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut round = |seconds, written, applied| {
            freshness.note_sample(Sample { asked: at(seconds), position: position(written) });
            freshness.note_answer(&freshness.target().unwrap(), false, &position(applied));
            (freshness.current_as_of, freshness.is_lagging(), freshness.lag(at(seconds)).unwrap().as_secs())
        };
        assert_eq!(round(1, 5, 5), (Some(at(1)), false, 0));
        assert_eq!(round(2, 6, 5), (Some(at(1)), false, 0));
        assert_eq!(round(5, 7, 5), (Some(at(1)), true, 3));
        assert_eq!(round(6, 8, 7), (Some(at(5)), true, 0));
        assert_eq!(round(7, 8, 8), (Some(at(7)), false, 0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_replica_has_every_write_from_before_its_moment(steps in prop::collection::vec(0..40u8, 0..3000)) {
            let (start, mut freshness) = (Instant::now(), Freshness::default());
            let (mut writes, mut applied, mut asked) = (Vec::new(), 0, None);
            for (step, now) in steps.into_iter().zip((0..).map(|tick| start + Duration::from_millis(tick))) {
                match step {
                    0 => applied = writes.len().min(applied + 3),
                    1 => asked = freshness.target(),
                    2 => asked.take().iter().for_each(|target| freshness.note_answer(target, false, &position(applied as u64))),
                    3..10 => writes.push(now),
                    _ => freshness.note_sample(Sample { asked: now, position: position(writes.len() as u64) }),
                }
                prop_assert!(writes.get(applied).is_none_or(|missing| !freshness.is_current_as_of(Some(*missing))));
                prop_assert!(freshness.pending.len() <= MAX_PENDING);
            }
        }
    }
}
