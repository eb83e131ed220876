//! The figures in Prometheus's text format.
//!
//! The families are built by hand: the crate's own vectors confuse the label pairs `("ab", "c")` and `("a", "bc")`.

mod cluster;
mod histograms;

use std::time::Duration;

use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use self::histograms::TagHistograms;
use crate::stats::{Blocked, Distribution, PoolStats, Stats, TagStats, UNTAGGED};

pub(super) const BUCKET_MICROSECONDS: [u64; 20] = [
    100,
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    30_000_000,
    60_000_000,
    120_000_000,
    300_000_000,
];

#[derive(Default)]
pub(super) struct Exporter {
    untagged_so_far: TagStats,
    histograms: TagHistograms,
}

impl Exporter {
    pub(super) fn render(&mut self, mut stats: Stats, max_histogram_tags: usize) -> String {
        self.keep_untagged_from_falling(&mut stats);
        self.histograms.update(&stats, max_histogram_tags);
        let mut families = Families::default();
        families.add_tags(&stats.tags, &self.histograms);
        families.add_proxy(&stats);
        families.add_cluster(&stats.cluster);
        stats.pool.iter().for_each(|pool| families.add_pool(pool, &stats, &self.histograms));
        // The encoder fails only on a family without a name or without metrics, and `Families` makes neither.
        TextEncoder::new().encode_to_string(&families.0).unwrap_or_default()
    }

    /// An open hold leaves `(untagged)` when its tag arrives, and Prometheus would take the fall for a restart.
    /// So these counters wait at their highest value until the truth has caught up.
    fn keep_untagged_from_falling(&mut self, stats: &mut Stats) {
        if stats.tag(UNTAGGED).is_none() {
            stats.tags.push(TagStats { conn_tag: UNTAGGED.into(), ..TagStats::default() });
        }
        let highest = &mut self.untagged_so_far;
        for now in stats.tags.iter_mut().filter(|tag| tag.conn_tag == UNTAGGED) {
            now.busy = now.busy.max(highest.busy);
            now.idle = now.idle.max(highest.idle);
            now.reads = now.reads.max(highest.reads);
            now.writes = now.writes.max(highest.writes);
            now.transactions = now.transactions.max(highest.transactions);
            now.errors = now.errors.max(highest.errors);
            *highest = now.clone();
        }
    }
}

#[derive(Default)]
struct Families(Vec<MetricFamily>);

type Labels<'a> = Vec<(&'static str, &'a str)>;

impl Families {
    fn add_tags(&mut self, tags: &[TagStats], histograms: &TagHistograms) {
        let each = |value: fn(&TagStats) -> f64| tags.iter().map(move |tag| (tag_label(tag), value(tag)));
        let holds = histograms.iter().map(|(tag, own)| (tag, &own.holds));
        self.histograms("hold_duration_seconds", "Finished holds.", holds);
        let states = tags.iter().flat_map(|tag| {
            [("busy", tag.busy), ("idle", tag.idle)]
                .map(|(state, time)| (vec![("conn_tag", &*tag.conn_tag), ("state", state)], time.as_secs_f64()))
        });
        self.counters("held_seconds_total", "Time held, open holds included. Its rate is connections held.", states);
        self.gauges("held_connections", "Holds open now.", each(|tag| tag.open_holds as f64));
        self.gauges("oldest_hold_seconds", "Age of the oldest open hold.", each(|tag| tag.oldest_open.as_secs_f64()));
        self.counters("reads_total", "Statements that read.", each(|tag| tag.reads as f64));
        self.counters("writes_total", "Statements that change data or definitions.", each(|tag| tag.writes as f64));
        self.counters("transactions_total", "Transactions opened.", each(|tag| tag.transactions as f64));
        self.counters("errors_total", "Commands answered with an error.", each(|tag| tag.errors as f64));
    }

    fn add_pool(&mut self, pool: &PoolStats, stats: &Stats, histograms: &TagHistograms) {
        let tags = || stats.tags.iter().map(|tag| (tag_label(tag), tag));
        let waits = histograms.iter().map(|(tag, own)| (tag, &own.waits));
        self.histograms("wait_duration_seconds", "Waits for the pool.", waits);
        let refusals = tags().map(|(labels, tag)| (labels, tag.refusals as f64));
        self.counters("wait_refusals_total", "Waits that ended without a connection.", refusals);
        let waiting = tags().map(|(labels, tag)| (labels, tag.open_wait_ages.count() as f64));
        self.gauges("waiting_statements", "Statements that wait for the pool now.", waiting);
        let oldest = tags().map(|(labels, tag)| (labels, tag.open_wait_ages.max().as_secs_f64()));
        self.gauges("oldest_wait_seconds", "Age of the oldest open wait for the pool.", oldest);
        let blocked = pairs(&stats.blocked);
        self.counters("blocked_seconds_total", "Time that conn_tag waited while by held the pool.", blocked);
        let pins = stats
            .tags
            .iter()
            .flat_map(|tag| tag.pins.iter().map(move |(reason, count)| (tag, reason.to_string(), *count)));
        let pins: Vec<_> = pins.collect();
        let pins = pins
            .iter()
            .map(|(tag, reason, count)| (vec![("conn_tag", &*tag.conn_tag), ("reason", reason)], *count as f64));
        self.counters("pins_total", "Pins that began.", pins);
        self.gauges("pool_size", "The most connections that the pool may have.", one(pool.size));
        self.gauges("pool_open_connections", "Connections that the pool has.", one(pool.open));
        self.gauges("pool_lent_connections", "Connections that clients hold.", one(pool.lent));
        self.gauges("pool_pinned_connections", "Lent connections that are pinned.", one(pool.pinned));
        self.gauges("pool_waiting", "Statements that wait for a connection.", one(pool.waiting));
        self.counters("pool_opened_total", "Connections that the pool opened.", one(pool.opened));
    }

    fn add_proxy(&mut self, stats: &Stats) {
        self.gauges("clients", "Clients connected now.", one(stats.clients));
        self.counters("clients_accepted_total", "Clients that connected.", one(stats.clients_accepted));
        self.counters("client_faults_total", "Errors of the proxy's own that clients got.", one(stats.client_faults));
        self.counters("clients_turned_away_total", "Clients told \"too many connections\".", one(stats.turned_away));
        let help = "Time that conn_tag waited for locks at whose root was by.";
        self.counters("lock_wait_seconds_total", help, pairs(&stats.lock_waits));
        self.gauges("locks_visible", "Whether lock waits can be seen.", one(stats.locks_hidden.is_none().into()));
        self.gauges("start_time_seconds", "When the proxy started, since the epoch.", one(stats.started.as_secs()));
    }

    fn counters<'a>(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels<'a>, f64)>) {
        self.add(name, help, MetricType::COUNTER, values, |metric, value| {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        });
    }

    fn gauges<'a>(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels<'a>, f64)>) {
        self.add(name, help, MetricType::GAUGE, values, |metric, value| {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        });
    }

    fn histograms<'a>(&mut self, name: &str, help: &str, by_tag: impl Iterator<Item = (&'a str, &'a Distribution)>) {
        let values = by_tag.map(|(tag, distribution)| (vec![("conn_tag", tag)], distribution));
        self.add(name, help, MetricType::HISTOGRAM, values, |metric, value| metric.set_histogram(histogram(value)));
    }

    fn add<'a, T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        values: impl IntoIterator<Item = (Labels<'a>, T)>,
        set: impl Fn(&mut Metric, T),
    ) {
        let metrics = values.into_iter().map(|(labels, value)| {
            let mut metric = Metric::from_label(labels.into_iter().map(label_pair).collect());
            set(&mut metric, value);
            metric
        });
        let mut family = MetricFamily::default();
        family.set_name(format!("holdup_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.set_metric(metrics.collect());
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }
}

fn one(value: u64) -> [(Labels<'static>, f64); 1] {
    [(Labels::new(), value as f64)]
}

fn pairs(pairs: &[Blocked]) -> impl Iterator<Item = (Labels<'_>, f64)> {
    pairs.iter().map(|pair| (vec![("conn_tag", &*pair.conn_tag), ("by", &*pair.by)], pair.time.as_secs_f64()))
}

fn tag_label(tag: &TagStats) -> Labels<'_> {
    vec![("conn_tag", &tag.conn_tag)]
}

fn label_pair((name, value): (&str, &str)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value.to_owned());
    pair
}

/// Each upper bound in seconds, and how many durations did not exceed it.
pub(super) fn buckets(distribution: &Distribution) -> [(f64, u64); BUCKET_MICROSECONDS.len()] {
    let (mut fine, mut so_far) = (distribution.buckets().peekable(), 0);
    BUCKET_MICROSECONDS.map(Duration::from_micros).map(|bound| {
        while let Some((_, count)) = fine.next_if(|(duration, _)| *duration <= bound) {
            so_far += count;
        }
        (bound.as_secs_f64(), so_far)
    })
}

fn histogram(distribution: &Distribution) -> Histogram {
    let buckets = buckets(distribution).map(|(bound, count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(count);
        bucket
    });
    let mut histogram = Histogram::default();
    histogram.set_sample_count(distribution.count());
    histogram.set_sample_sum(distribution.sum().as_secs_f64());
    histogram.set_bucket(buckets.into());
    histogram
}
