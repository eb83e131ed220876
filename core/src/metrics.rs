//! [`Stats`] for Prometheus.

use std::collections::HashMap;

use prometheus::core::{Collector, Desc};
use prometheus::proto::{self, Bucket, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::{Histogram, Inventory, OperationStats, Stats};

/// An inventory's counters as `holdup_inventory_*` metrics. They are read at each scrape, and cost nothing in between.
///
/// ```no_run
/// # fn register(inventory: &holdup_core::Inventory) -> prometheus::Result<()> {
/// prometheus::register(Box::new(holdup_core::Metrics::new(inventory)))
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Metrics {
    inventory: Inventory,
    pod: Option<String>,
    descriptions: Vec<Desc>,
}

impl Metrics {
    /// The label that names a database. Kubernetes puts the process's own name in `pod`.
    pub const POD_LABEL: &str = "holdup_pod";

    /// For a registry that has one inventory.
    pub fn new(inventory: &Inventory) -> Self {
        Self::labelled(inventory, None)
    }

    /// For a registry that has several. Every series gets the label [`POD_LABEL`](Self::POD_LABEL).
    pub fn for_pod(inventory: &Inventory, pod: &str) -> Self {
        Self::labelled(inventory, Some(pod.to_owned()))
    }

    fn labelled(inventory: &Inventory, pod: Option<String>) -> Self {
        let fixed: HashMap<_, _> = pod.iter().map(|pod| (Self::POD_LABEL.to_owned(), pod.clone())).collect();
        let describe = |family: &MetricFamily| {
            let labels = family.get_metric().first()?.get_label().iter().map(|pair| pair.name().to_owned());
            Desc::new(family.name().to_owned(), family.help().to_owned(), labels.collect(), fixed.clone()).ok()
        };
        let descriptions = families(&inventory.stats(), None).iter().filter_map(describe).collect();
        Self { inventory: inventory.clone(), pod, descriptions }
    }
}

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        families(&self.inventory.stats(), self.pod.as_deref())
    }
}

fn families(stats: &Stats, pod: Option<&str>) -> Vec<MetricFamily> {
    let series = |labels: &[(&str, &str)]| {
        Metric::from_label(labels.iter().copied().chain(pod.map(|pod| (Metrics::POD_LABEL, pod))).map(label).collect())
    };
    let of = |stats: &OperationStats| series(&[("operation", stats.operation.word())]);
    let total = |name, help, value| family(name, help, MetricType::COUNTER, [counter(series(&[]), value)]);

    // Every outcome has a series from the start, or `rate` would miss the first of its kind.
    let requests = stats.operations.iter().flat_map(|stats| {
        stats.operation.answers().map(move |word| {
            let calls = stats.outcomes.get(word).copied().unwrap_or(0);
            counter(series(&[("operation", stats.operation.word()), ("outcome", word)]), calls as f64)
        })
    });
    let latencies = stats.operations.iter().map(|stats| histogram(of(stats), &stats.latency_seconds));
    let shared = stats.operations.iter().filter(|stats| stats.operation.shares_transactions());
    let batches = shared.map(|stats| histogram(of(stats), &stats.batch_size));
    let queued = gauge(series(&[]), stats.queued as f64);
    let backlog = gauge(series(&[]), stats.settlement_backlog as f64);
    vec![
        family("requests_total", "Calls by their outcome.", MetricType::COUNTER, requests),
        family("request_duration_seconds", "Time from a call to its answer.", MetricType::HISTOGRAM, latencies),
        family("batch_size", "Requests in each shared transaction.", MetricType::HISTOGRAM, batches),
        total("refills_total", "Pools of unit rows refilled.", stats.refills as f64),
        total("retries_total", "Transactions that failed and were run again.", stats.retries as f64),
        total("deadlocks_total", "Transactions rolled back to end a deadlock.", stats.deadlocks as f64),
        total("expiries_total", "Reservations marked as expired.", stats.expiries as f64),
        total("settled_total", "Pending claims and restocks folded into ledger rows.", stats.settled as f64),
        family(
            "settlement_backlog",
            "Pending claims and restocks that the last sweep found.",
            MetricType::GAUGE,
            [backlog],
        ),
        total("sell_outs_total", "Times that an item sold out in all its locations.", stats.sell_outs as f64),
        total("slow_lane_total", "Requests moved aside to wait for a locked row.", stats.sent_to_slow_lane as f64),
        total("connection_seconds_total", "Time that connections were in use.", stats.connection_time.as_secs_f64()),
        family("queued_requests", "Requests queued or in flight now.", MetricType::GAUGE, [queued]),
    ]
}

fn family(name: &str, help: &str, kind: MetricType, metrics: impl IntoIterator<Item = Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(format!("holdup_inventory_{name}"));
    family.set_help(help.to_owned());
    family.set_field_type(kind);
    family.set_metric(metrics.into_iter().collect());
    family
}

fn label((name, value): (&str, &str)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value.to_owned());
    pair
}

fn counter(mut series: Metric, value: f64) -> Metric {
    let mut counter = Counter::default();
    counter.set_value(value);
    series.set_counter(counter);
    series
}

fn gauge(mut series: Metric, value: f64) -> Metric {
    let mut gauge = Gauge::default();
    gauge.set_value(value);
    series.set_gauge(gauge);
    series
}

fn histogram(mut series: Metric, observed: &Histogram) -> Metric {
    let buckets = observed.buckets.iter().map(|&(bound, count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(count);
        bucket
    });
    let mut histogram = proto::Histogram::default();
    histogram.set_sample_count(observed.count);
    histogram.set_sample_sum(observed.sum);
    histogram.set_bucket(buckets.collect());
    series.set_histogram(histogram);
    series
}
