//! A proxy's hold times over a stretch of time, as `demo` and `check` show them.

use std::fmt;
use std::time::Duration;

use holdup_proxy::stats::{Stats, TagStats};
use serde::Serialize;
use url::Url;

use crate::failure::Failure;
use crate::output::Table;

const FETCH_LIMIT: Duration = Duration::from_secs(10);

/// A proxy's HTTP address.
#[derive(Clone)]
pub(crate) struct StatsSource(Url);

impl StatsSource {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let with_scheme = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        match Url::parse(&with_scheme).and_then(|url| url.join("/api/stats")) {
            Ok(url) if url.scheme() == "http" => Ok(Self(url)),
            _ => Err("it must be a proxy's HTTP address, such as http://127.0.0.1:9033".to_owned()),
        }
    }

    pub(crate) fn fetch(&self) -> Result<Stats, Failure> {
        let failed =
            |cause: &dyn fmt::Display| Failure::failed(format!("cannot read hold times from {}: {cause}", self.0));
        let request = ureq::get(self.0.as_str()).config().timeout_global(Some(FETCH_LIMIT)).proxy(None).build();
        let mut response = request.call().map_err(|error| failed(&error))?;
        let body = response.body_mut().with_config().limit(256 << 20).read_to_vec().map_err(|error| failed(&error))?;
        serde_json::from_slice(&body).map_err(|error| failed(&error))
    }
}

#[derive(Serialize)]
pub(crate) struct Holds {
    /// The most held first.
    pub(crate) tags: Vec<TagHolds>,
}

#[derive(Serialize)]
pub(crate) struct TagHolds {
    pub(crate) conn_tag: String,
    holds: u64,
    held_seconds: f64,
    idle_seconds: f64,
    /// Connections held, on average.
    pub(crate) connections: f64,
    p50_ms: f64,
    p99_ms: f64,
    /// Time at the server, per hold.
    pub(crate) busy_ms_per_hold: f64,
}

impl Holds {
    /// `window` is what a proxy counted during `length`.
    pub(crate) fn new(window: &Stats, length: Duration) -> Self {
        let ms = |time: Duration| time.as_secs_f64() * 1000.0;
        let summarise = |tag: &TagStats| TagHolds {
            conn_tag: tag.conn_tag.clone(),
            holds: tag.holds.count(),
            held_seconds: tag.held().as_secs_f64(),
            idle_seconds: tag.idle.as_secs_f64(),
            connections: tag.held().div_duration_f64(length),
            p50_ms: ms(tag.holds.quantile(0.5)),
            p99_ms: ms(tag.holds.quantile(0.99)),
            busy_ms_per_hold: ms(tag.busy) / tag.holds.count().max(1) as f64,
        };
        let mut tags: Vec<_> = window.tags.iter().filter(|tag| !tag.held().is_zero()).map(summarise).collect();
        tags.sort_by(|first, second| second.held_seconds.total_cmp(&first.held_seconds));
        Self { tags }
    }

    pub(crate) fn percent_of_all(&self, tag: &TagHolds) -> f64 {
        100.0 * tag.held_seconds / self.tags.iter().map(|tag| tag.held_seconds).sum::<f64>()
    }
}

impl TagHolds {
    pub(crate) fn percent_idle(&self) -> f64 {
        100.0 * self.idle_seconds / self.held_seconds
    }
}

impl fmt::Display for Holds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings = ["conn_tag", ">share", ">connections", ">idle", ">holds", ">p50 ms", ">p99 ms", ">busy ms/hold"];
        let mut table = Table::new(&headings);
        for tag in &self.tags {
            table.row(&[
                &tag.conn_tag,
                &format_args!("{:.1}%", self.percent_of_all(tag)),
                &format_args!("{:.2}", tag.connections),
                &format_args!("{:.0}%", tag.percent_idle()),
                &tag.holds,
                &format_args!("{:.1}", tag.p50_ms),
                &format_args!("{:.1}", tag.p99_ms),
                &format_args!("{:.1}", tag.busy_ms_per_hold),
            ]);
        }
        table.fmt(formatter)
    }
}
