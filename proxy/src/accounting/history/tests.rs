use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::Finished;

use super::History;
use crate::Config;
use crate::accounting::holds::tests::{IN_TRANSACTION, scan};
use crate::accounting::holds::{HoldRegistry, Meter};
use crate::stats::{FindingKind, HoldState, OTHER, Report, Stats, TagStats, UNTAGGED};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A proxy on a clock of its own.
struct Fixture {
    registry: Arc<HoldRegistry>,
    history: History,
    now: Instant,
}

impl Fixture {
    fn new() -> Self {
        let registry = Arc::new(HoldRegistry::new(1, &Config::default()));
        Self { history: History::new(registry.clock.started), registry, now: Instant::now() }
    }

    fn meter(&self, port: u16) -> Meter {
        self.registry.meter(0, ([10, 0, 0, 7], port).into())
    }

    fn run(&self, meter: &mut Meter, sql: &str, finished: Finished) {
        meter.start_command(&scan(sql), self.now);
        meter.finish_command(finished, self.now);
    }

    fn ago(&self, count: u64) -> Duration {
        self.registry.clock.date(self.now) - seconds(count)
    }

    fn stats(&self) -> Stats {
        let (details, started, until) = (self.registry.details(|| self.now), self.registry.clock.started, self.ago(0));
        let (findings, longest_holds, tags) =
            (details.findings, details.longest_holds, self.registry.totals(|| self.now));
        Stats { started, until, window: until - started, tags, findings, longest_holds, ..Stats::default() }
    }

    fn pass(&mut self, count: u64, step: u64) {
        for _ in 0..count / step {
            self.now += seconds(step);
            self.registry.upkeep(self.now);
            let (now, stats) = (self.ago(0), self.stats());
            self.history.sample(now, self.registry.held_times(self.now), 10);
            self.history.keep_reading(now, || stats);
        }
    }

    fn between(&self, since: u64, until: u64) -> Stats {
        self.history.between(self.ago(since)..self.ago(until), &self.stats())
    }
}

#[test]
fn an_incident_keeps_its_size_and_its_holds_half_an_hour_later() {
    let mut proxy = Fixture::new();
    let mut meters: Vec<_> = (0..5).map(|port| proxy.meter(port)).collect();
    proxy.pass(300, 5);
    meters.iter_mut().for_each(|meter| proxy.run(meter, "/* conn_tag:export */ BEGIN", IN_TRANSACTION));
    proxy.pass(600, 5);
    meters.iter_mut().for_each(|meter| proxy.run(meter, "COMMIT", Finished::default()));
    proxy.pass(1200, 5);

    let during = Report::from(&proxy.between(1700, 1300));
    assert!((during.tags[0].connections - 5.0).abs() < 1e-6 && during.tags[0].open_holds == 5, "{during:?}");
    assert!((400.0..=520.0).contains(&during.window_seconds), "{}", during.window_seconds);
    assert_eq!(during.findings[0].kind, FindingKind::IdleInTransaction);

    let around = Report::from(&proxy.between(2000, 900));
    assert_eq!((around.tags[0].held_seconds, around.tags[0].holds, around.tags[0].open_holds), (3000.0, 5, 0));
    assert!((600_000.0..640_000.0).contains(&around.tags[0].p50_ms), "{}", around.tags[0].p50_ms);
    let holds = around.holds.iter().map(|hold| (hold.state, hold.held_seconds, hold.ended_seconds_ago.map(f64::round)));
    assert_eq!(holds.collect::<Vec<_>>(), [(HoldState::Ended, 600.0, Some(1200.0)); 5]);
    assert!(proxy.between(900, 0).tags.is_empty() && proxy.between(9000, 8000).window.is_zero());
}

#[test]
fn a_tag_that_arrives_late_draws_no_spike_and_counts_once() {
    let mut proxy = Fixture::new();
    let mut meter = proxy.meter(1);
    proxy.pass(2, 1);
    proxy.run(&mut meter, "BEGIN", IN_TRANSACTION);
    proxy.pass(20, 1);
    proxy.run(&mut meter, "SELECT 1 /* conn_tag:late */", IN_TRANSACTION);
    proxy.pass(3, 1);

    let timeline = proxy.history.timeline(proxy.ago(23)..proxy.ago(0));
    assert_eq!(timeline.idle, [1.0; 23]);
    let charted = timeline.tags.iter().map(|tag| (&*tag.conn_tag, tag.connections.iter().sum::<f32>()));
    assert_eq!(charted.collect::<Vec<_>>(), [(UNTAGGED, 20.0), ("late", 3.0)]);

    let window = proxy.between(25, 0);
    assert_eq!(window.tags.iter().map(TagStats::held).sum::<Duration>(), seconds(23));
    assert_eq!(window.findings.iter().map(|finding| finding.time).sum::<Duration>(), seconds(23));
}

#[test]
fn a_day_of_many_tags_is_bounded_and_loses_no_time() {
    let mut proxy = Fixture::new();
    let mut meters: Vec<_> = (0..40).map(|port| proxy.meter(port)).collect();
    for (index, meter) in meters.iter_mut().enumerate() {
        proxy.run(meter, &format!("/* conn_tag:t{index} */ BEGIN"), IN_TRANSACTION);
    }
    proxy.pass(25 * 3600, 200);
    let all = Duration::ZERO..Duration::MAX;
    assert!(proxy.history.windows.overlapping(all.clone()).count() < 180);
    assert!(proxy.history.samples.overlapping(all).count() < 180);
    let day = proxy.between(30 * 3600, 0);
    assert!((24 * 3600..=24 * 3600 + 1200).contains(&day.window.as_secs()), "{:?}", day.window);
    assert_eq!(day.tags.iter().map(TagStats::held).sum::<Duration>(), 40 * day.window);
    assert!(day.tag(OTHER).is_some());
}

#[test]
fn the_last_minute_stays_between_60_and_75_seconds() {
    let started = seconds(7);
    let mut history = History::new(started);
    for second in 1..400 {
        let (window, until) = (seconds(second), started + seconds(second));
        let reading = || Stats { started, window, until, clients_accepted: second, ..Stats::default() };
        history.keep_reading(until, reading);
        let recent = history.last_minute(reading());
        assert!((second.min(60)..75).contains(&recent.window.as_secs()), "{:?} at {second}", recent.window);
        assert_eq!(recent.clients_accepted, recent.window.as_secs());
        assert!(second < 75 || recent.window.as_secs() == 60 + (7 + second) % 15);
        assert!(history.readings.len() <= 5);
    }
}
