//! This process's share of the figures, for Prometheus.

use std::collections::BTreeMap;
use std::time::Duration;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts};

use crate::figures::{Event, Mismatch, Store};
use crate::{Pod, Stage};

const LATENCY_BOUNDS: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

pub(crate) struct Series {
    counters: BTreeMap<Event, IntCounter>,
    durations: HistogramVec,
    stage: IntGaugeVec,
    backlog: IntGauge,
    all: Vec<Box<dyn Collector>>,
}

impl Series {
    pub(crate) fn new(pod: &str) -> prometheus::Result<Self> {
        let opts = |name: &str, help: &str| {
            Opts::new(format!("holdup_rollout_{name}"), help).const_label(holdup_core::Metrics::POD_LABEL, pod)
        };
        let help = "Each store's time for a request, or for a batch of copies to Redis.";
        let durations = HistogramOpts::from(opts("duration_seconds", help)).buckets(LATENCY_BOUNDS.into());
        let durations = HistogramVec::new(durations, &["store"])?;
        let stage = IntGaugeVec::new(opts("stage", "1 for the stage that this process last saw."), &["stage"])?;
        let backlog = IntGauge::with_opts(opts("mirror_backlog", "Writes that the other store has yet to see."))?;
        let mut all: Vec<Box<dyn Collector>> =
            vec![Box::new(durations.clone()), Box::new(stage.clone()), Box::new(backlog.clone())];

        let mut counters = BTreeMap::new();
        for (name, help, event) in [
            ("comparisons_total", "Requests whose two outcomes were compared.", Event::Compared),
            ("overtaken_total", "Requests that a later one overtook on the way to the shadow.", Event::Overtaken),
            ("late_claims_total", "Live holds that Redis had not seen when it began to decide.", Event::LateClaim),
            ("redis_losses_total", "Times that Redis was found empty and filled again.", Event::DataLost),
        ] {
            let counter = IntCounter::with_opts(opts(name, help))?;
            all.push(Box::new(counter.clone()));
            counters.insert(event, counter);
        }
        let requests = [("answered", Event::Served), ("error", Event::Failed)];
        let mismatches = Mismatch::ALL.map(|kind| (kind.word(), Event::Mismatch(kind)));
        let misses = [("failed", Event::MirrorFailed), ("dropped", Event::MirrorDropped)];
        let repairs = [("hold", Event::HoldRepaired), ("count", Event::CountRepaired)];
        for (name, help, label, events) in [
            ("requests_total", "Requests to the deciding store during a rollout.", "result", &requests[..]),
            ("mismatches_total", "Comparisons that differed.", "kind", &mismatches),
            ("mirror_misses_total", "Writes that the other store did not get.", "cause", &misses),
            ("repairs_total", "What a repair put right.", "kind", &repairs),
        ] {
            let family = IntCounterVec::new(opts(name, help), &[label])?;
            counters.extend(events.iter().map(|(value, event)| (*event, family.with_label_values(&[value]))));
            all.push(Box::new(family));
        }
        Ok(Self { counters, durations, stage, backlog, all })
    }

    pub(crate) fn count(&self, event: Event, times: u64) {
        if let Some(counter) = self.counters.get(&event) {
            counter.inc_by(times);
        }
    }

    pub(crate) fn time(&self, store: Store, time: Duration) {
        let store = match store {
            Store::Redis => "redis",
            Store::Mysql => "mysql",
        };
        self.durations.with_label_values(&[store]).observe(time.as_secs_f64());
    }
}

/// A pod's `holdup_rollout_*` and `holdup_inventory_*` metrics, each with the label `holdup_pod`.
pub struct Metrics {
    pod: Pod,
    core: holdup_core::Metrics,
}

impl Metrics {
    /// A collector to register once for each pod.
    pub fn new(pod: &Pod) -> Self {
        Self { pod: pod.clone(), core: holdup_core::Metrics::for_pod(pod.inventory(), pod.name()) }
    }
}

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        self.pod.0.figures.series.all.iter().flat_map(|collector| collector.desc()).chain(self.core.desc()).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let series = &self.pod.0.figures.series;
        series.backlog.set(self.pod.backlog() as i64);
        if let Some(term) = self.pod.0.watch.last_seen() {
            for stage in Stage::ALL {
                series.stage.with_label_values(&[stage.word()]).set((stage == term.stage).into());
            }
        }
        series.all.iter().flat_map(|collector| collector.collect()).chain(self.core.collect()).collect()
    }
}
