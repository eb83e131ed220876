use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::Finished;
use holdup_wire::sql::{Dialect, Scanner, Summary, TagKeys};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Fencing, HoldRegistry, Meter};
use crate::Config;
use crate::stats::{OTHER, TagStats, UNTAGGED};

pub(crate) const IN_TRANSACTION: Finished = Finished { failed: false, transactions: 0, in_transaction: true };

pub(crate) fn scan(sql: &str) -> Summary {
    let mut scanner = Scanner::new(Arc::new(TagKeys::new(TagKeys::DEFAULT).unwrap()));
    scanner.start(Dialect::default());
    scanner.feed(sql.as_bytes());
    scanner.finish()
}

struct Fixture {
    registry: Arc<HoldRegistry>,
    start: Instant,
}

impl Fixture {
    fn new(max_tags: usize) -> Self {
        Self {
            registry: Arc::new(HoldRegistry::new(2, &Config { max_tags, ..Config::default() })),
            start: Instant::now(),
        }
    }

    fn meter(&self, shard: usize) -> Meter {
        self.registry.meter(shard, ([10, 0, 0, 7], 4000).into())
    }

    fn at(&self, millisecond: u64) -> Instant {
        self.start + Duration::from_millis(millisecond)
    }

    fn run(&self, meter: &mut Meter, sql: &str, from: u64, to: u64, finished: Finished) {
        meter.start_command(&scan(sql), self.at(from));
        meter.finish_command(finished, self.at(to));
    }

    fn tag(&self, name: &str, millisecond: u64) -> Option<TagStats> {
        self.registry.totals(|| self.at(millisecond)).into_iter().find(|tag| tag.conn_tag == name)
    }
}

#[test]
fn the_first_tag_owns_the_hold_back_to_its_untagged_begin() {
    let fixture = Fixture::new(10);
    let mut meter = fixture.meter(0);
    fixture.run(&mut meter, "BEGIN", 0, 1, Finished { transactions: 1, ..IN_TRANSACTION });
    fixture.run(&mut meter, "SELECT 1 /* conn_tag:pay */", 10, 12, IN_TRANSACTION);
    fixture.run(&mut meter, "/* conn_tag:inner */ UPDATE t SET a = 1", 20, 24, IN_TRANSACTION);
    fixture.run(&mut meter, "COMMIT", 100, 108, Finished::default());

    let pay = fixture.tag("pay", 500).unwrap();
    assert_eq!((pay.busy.as_millis(), pay.idle.as_millis()), (15, 93));
    assert_eq!((pay.holds.count(), pay.holds.sum().as_millis(), pay.open_holds), (1, 108, 0));
    assert_eq!((pay.reads, pay.writes, pay.transactions), (1, 1, 1));
    assert!(fixture.tag("inner", 500).is_none() && fixture.tag(UNTAGGED, 500).is_none());
}

#[test]
fn an_open_hold_is_counted_up_to_the_reading() {
    let fixture = Fixture::new(10);
    let mut meter = fixture.meter(1);
    fixture.run(&mut meter, "/* conn_tag:stuck */ BEGIN", 0, 5, IN_TRANSACTION);
    let stuck = fixture.tag("stuck", 65).unwrap();
    assert_eq!((stuck.open_holds, stuck.holds.count()), (1, 0));
    assert_eq!((stuck.idle.as_millis(), stuck.oldest_open.as_millis()), (60, 65));
}

#[test]
fn a_silent_tag_makes_room_only_once_every_shard_is_done_with_it() {
    let fixture = Fixture::new(2);
    let (mut left, mut right, mut idler) = (fixture.meter(0), fixture.meter(1), fixture.meter(0));
    fixture.run(&mut left, "/* conn_tag:old */ DO 1", 0, 1, Finished::default());
    fixture.run(&mut idler, "/* conn_tag:open */ BEGIN", 0, 1, IN_TRANSACTION);
    fixture.run(&mut right, "/* conn_tag:old */ DO 1", 50, 51, Finished::default());
    fixture.run(&mut left, "/* conn_tag:new */ DO 1", 60, 61, Finished::default());
    assert_eq!(fixture.tag(OTHER, 70).unwrap().holds.count(), 1);

    fixture.registry.forget_silent_tags(fixture.at(120), Duration::from_millis(100));
    assert_eq!(fixture.tag("old", 120).unwrap().holds.count(), 2);

    fixture.registry.forget_silent_tags(fixture.at(200), Duration::from_millis(100));
    fixture.run(&mut left, "/* conn_tag:new */ DO 1", 210, 211, Finished::default());
    assert!(fixture.tag("old", 220).is_none());
    assert_eq!(fixture.tag("new", 220).unwrap().holds.count(), 1);
    assert_eq!(fixture.tag("open", 220).unwrap().open_holds, 1);
}

#[test]
fn a_tag_that_only_waits_has_a_row_and_is_not_forgotten() {
    let fixture = Fixture::new(10);
    let meter = fixture.meter(0);
    let wait = meter.start_wait("starved", fixture.at(0));
    fixture.registry.forget_silent_tags(fixture.at(900), Duration::from_millis(100));
    let starved = fixture.tag("starved", 900).unwrap();
    assert_eq!((starved.open_wait_ages.count(), starved.waited.as_millis()), (1, 900));
    drop(wait);
    assert_eq!(fixture.tag("starved", 900).unwrap().open_wait_ages.count(), 0);
}

#[test]
fn only_the_hold_that_was_named_is_fenced() {
    let fixture = Fixture::new(10);
    let mut meter = fixture.meter(0);
    let fence = |hold, at| fixture.registry.fence(hold, false, fixture.at(at));
    fixture.run(&mut meter, "/* conn_tag:job */ BEGIN", 0, 1, IN_TRANSACTION);
    let first = fixture.registry.open_holds("job", fixture.at(10))[0].id();
    assert_eq!([10, 1400, 1500].map(|at| fence(first, at)), [Fencing::Refused, Fencing::Fenced, Fencing::Renewed]);
    fixture.run(&mut meter, "COMMIT", 1600, 1601, Finished::default());
    assert_eq!(meter.fenced_until.take(), Some(fixture.at(3500)));

    fixture.run(&mut meter, "/* conn_tag:job */ BEGIN", 4000, 4001, IN_TRANSACTION);
    assert_eq!(fence(first, 9000), Fencing::Refused);
    fixture.run(&mut meter, "COMMIT", 9100, 9101, Finished::default());
    assert_eq!(meter.fenced_until, None);
}

#[test]
fn waiting_behind_a_fence_does_not_make_work_old_enough_for_the_next() {
    let fixture = Fixture::new(10);
    let mut meter = fixture.meter(0);
    let fence = |at| {
        let hold = fixture.registry.open_holds("job", fixture.at(at))[0].id();
        fixture.registry.fence(hold, false, fixture.at(at))
    };
    fixture.run(&mut meter, "/* conn_tag:job */ BEGIN", 0, 1, IN_TRANSACTION);
    assert_eq!(fence(1500), Fencing::Fenced);
    fixture.run(&mut meter, "/* conn_tag:job */ BEGIN", 1600, 3501, IN_TRANSACTION);
    assert_eq!(meter.fenced_until.take(), Some(fixture.at(3500)));
    assert_eq!([3501, 4499, 4500].map(fence), [Fencing::Refused, Fencing::Refused, Fencing::Fenced]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_time_is_lost_and_the_cap_holds(
        commands in prop::collection::vec((0..4usize, prop::option::of(0..8u8), 0..50u64, 0..50u64, any::<bool>()), 1..80),
    ) {
        let fixture = Fixture::new(3);
        let mut meters: Vec<_> = (0..4).map(|client| fixture.meter(client % 2)).collect();
        let (mut opened, mut now, mut held, mut holds) = ([None; 4], 0, 0, 0);
        for (client, tag, pause, work, in_transaction) in commands {
            let sql = tag.map_or("SELECT 1".into(), |tag| format!("SELECT 1 /* conn_tag:t{tag} */"));
            let started = now + pause;
            now = started + work;
            fixture.run(&mut meters[client], &sql, started, now, Finished { in_transaction, ..Finished::default() });
            let since = *opened[client].get_or_insert(started);
            if !in_transaction {
                (opened[client], held, holds) = (None, held + now - since, holds + 1);
            }
        }
        held += opened.iter().flatten().map(|since| now - since).sum::<u64>();

        let tags = fixture.registry.totals(|| fixture.at(now));
        prop_assert_eq!(tags.iter().map(TagStats::held).sum::<Duration>(), Duration::from_millis(held));
        prop_assert_eq!(tags.iter().map(|tag| tag.holds.count()).sum::<u64>(), holds);
        prop_assert!(tags.iter().filter(|tag| !tag.conn_tag.starts_with('(')).count() <= 3);
    }
}
