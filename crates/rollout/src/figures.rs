//! What the rollout counts. Each process adds its share to the pod's MySQL every second, where `status` finds the sum.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdup_core::external::{Figure, Tables};
use parking_lot::Mutex;

use crate::metrics::Series;
use crate::stage::Term;
use crate::{Error, Example, Latency, Mismatches, Report, Result};

const FLUSH_EVERY: Duration = Duration::from_secs(1);
const EXAMPLES_PER_KIND: u8 = 3;
/// A latency is known to within 19%.
const BUCKETS_PER_DOUBLING: f64 = 4.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    Served,
    Failed,
    Compared,
    Overtaken,
    MirrorFailed,
    MirrorDropped,
    HoldRepaired,
    CountRepaired,
    LateClaim,
    DataLost,
    Mismatch(Mismatch),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mismatch {
    SoldOutInMysql,
    SoldOutInRedis,
    Placement,
    State,
}

impl Mismatch {
    pub(crate) const ALL: [Self; 4] = [Self::SoldOutInMysql, Self::SoldOutInRedis, Self::Placement, Self::State];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::SoldOutInMysql => "sold_out_in_mysql",
            Self::SoldOutInRedis => "sold_out_in_redis",
            Self::Placement => "placement",
            Self::State => "state",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Store {
    Redis,
    Mysql,
}

/// A row of the figures, whose `Debug` form is its name in the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Count(Event),
    Latency(Store, u8),
    Example(Mismatch, u8),
}

pub(crate) struct Figures {
    tables: Tables,
    pub(crate) series: Series,
    /// By the first epoch of their stage.
    unsaved: Mutex<BTreeMap<(u64, Name), (u64, String)>>,
    /// Keeps a closing process from leaving in the middle of a save.
    saving: tokio::sync::Mutex<()>,
}

impl Figures {
    pub(crate) fn new(pod: &str, tables: Tables) -> Result<Arc<Self>> {
        let series = Series::new(pod).map_err(|error| Error::Config(error.to_string()))?;
        Ok(Arc::new(Self { tables, series, unsaved: Mutex::default(), saving: tokio::sync::Mutex::default() }))
    }

    pub(crate) fn count(self: &Arc<Self>, term: Term, event: Event, times: usize) {
        if times > 0 {
            self.series.count(event, times as u64);
            self.add(term, Name::Count(event), times as u64, None);
        }
    }

    pub(crate) fn time(self: &Arc<Self>, term: Term, store: Store, time: Duration) {
        self.series.time(store, time);
        let bucket = ((time.as_secs_f64() * 1e6).log2() * BUCKETS_PER_DOUBLING).ceil() as u8;
        self.add(term, Name::Latency(store, bucket), 1, None);
    }

    pub(crate) fn mirror_failed(self: &Arc<Self>, term: Term, writes: usize, error: &Error) {
        self.series.count(Event::MirrorFailed, writes as u64);
        self.add(term, Name::Count(Event::MirrorFailed), writes as u64, Some(error.to_string()));
    }

    pub(crate) fn mismatch(self: &Arc<Self>, term: Term, kind: Mismatch, example: &Example) {
        self.count(term, Event::Mismatch(kind), 1);
        let place = rand::random_range(0..EXAMPLES_PER_KIND);
        self.add(term, Name::Example(kind, place), 1, serde_json::to_string(example).ok());
    }

    fn add(self: &Arc<Self>, term: Term, name: Name, count: u64, note: Option<String>) {
        let mut unsaved = self.unsaved.lock();
        if unsaved.is_empty() {
            let figures = Arc::clone(self);
            tokio::spawn(async move {
                tokio::time::sleep(FLUSH_EVERY).await;
                figures.flush().await;
            });
        }
        let figure = unsaved.entry((term.first_epoch_of_stage, name)).or_default();
        figure.0 += count;
        if let Some(note) = note {
            figure.1 = note;
        }
    }

    pub(crate) async fn flush(&self) {
        let _saving = self.saving.lock().await;
        let mut epochs = BTreeMap::<_, Vec<_>>::new();
        for ((epoch, name), (count, note)) in std::mem::take(&mut *self.unsaved.lock()) {
            epochs.entry(epoch).or_default().push(Figure { name: format!("{name:?}"), count, note });
        }
        for (epoch, mut figures) in epochs {
            figures.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            if let Err(error) = self.tables.add_figures(epoch, &figures).await {
                tracing::warn!("cannot save the rollout's figures: {error}");
            }
        }
    }

    pub(crate) async fn report(&self, term: Term) -> Result<Report> {
        self.flush().await;
        let saved = self.tables.figures(term.first_epoch_of_stage).await?;
        let saved: BTreeMap<_, _> = saved.iter().map(|figure| (figure.name.as_str(), figure)).collect();
        let find = |name: Name| saved.get(format!("{name:?}").as_str()).copied();
        let count = |name| find(name).map_or(0, |figure| figure.count);
        let total = |event| count(Name::Count(event));
        let mismatches = Mismatch::ALL.map(|kind| {
            let notes = (0..EXAMPLES_PER_KIND).filter_map(|place| find(Name::Example(kind, place)));
            let examples = notes.filter_map(|figure| serde_json::from_str(&figure.note).ok()).collect();
            Mismatches { kind: kind.word(), count: total(Event::Mismatch(kind)), examples }
        });
        let latency =
            |store| latency(&(0..=u8::MAX).map(|bucket| count(Name::Latency(store, bucket))).collect::<Vec<_>>());
        Ok(Report {
            requests: total(Event::Served),
            errors: total(Event::Failed),
            comparisons: total(Event::Compared),
            mismatches: mismatches.into_iter().filter(|kind| kind.count > 0).collect(),
            overtaken: total(Event::Overtaken),
            mirror_failed: total(Event::MirrorFailed),
            mirror_error: find(Name::Count(Event::MirrorFailed)).map(|figure| figure.note.clone()),
            mirror_dropped: total(Event::MirrorDropped),
            holds_repaired: total(Event::HoldRepaired),
            counts_repaired: total(Event::CountRepaired),
            late_claims: total(Event::LateClaim),
            redis_losses: total(Event::DataLost),
            redis: latency(Store::Redis),
            mysql: latency(Store::Mysql),
        })
    }
}

fn latency(buckets: &[u64]) -> Option<Latency> {
    let all: u64 = buckets.iter().sum();
    let percentile_ms = |percent: u64| {
        let mut seen = 0;
        let bucket = buckets.iter().position(|count| {
            seen += count;
            seen > 0 && seen * 100 >= all * percent
        })?;
        Some((bucket as f64 / BUCKETS_PER_DOUBLING).exp2().round() / 1e3)
    };
    Some(Latency { p50_ms: percentile_ms(50)?, p99_ms: percentile_ms(99)? })
}
