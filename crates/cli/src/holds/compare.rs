//! Two reports side by side. Their windows may differ, so everything is per second.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use holdup_proxy::stats::{Report, TagRow};
use serde::{Deserialize, Serialize};

use super::Document;
use super::figures::{amount, per_second};
use crate::failure::Failure;

const MAX_FILE_BYTES: u64 = 256 << 20;

/// What a comparison needs of a report.
#[derive(Deserialize)]
pub(crate) struct Baseline {
    window_seconds: f64,
    tags: Vec<TagRow>,
}

impl Baseline {
    pub(crate) fn read(path: &Path) -> Result<Self, Failure> {
        let bad = |cause: &dyn std::fmt::Display| Failure::failed(format!("--compare {}: {cause}", path.display()));
        let mut text = String::new();
        let file = File::open(path).map_err(|error| bad(&error))?;
        if file.take(MAX_FILE_BYTES).read_to_string(&mut text).map_err(|error| bad(&error))? as u64 == MAX_FILE_BYTES {
            return Err(bad(&"it is larger than 256 MiB"));
        }
        let saved: Self = serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
            .map_err(|error| bad(&format_args!("it is not what `holdup --json report` prints: {error}")))?;
        if saved.window_seconds > 0.0 { Ok(saved) } else { Err(bad(&"its `window_seconds` is not above zero")) }
    }
}

impl From<&Report> for Baseline {
    fn from(report: &Report) -> Self {
        Self { window_seconds: report.window_seconds, tags: report.tags.clone() }
    }
}

/// Per second. Hold time per second is the number of connections held.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(super) struct Rates {
    held_seconds: f64,
    idle_seconds: f64,
    reads: f64,
    writes: f64,
    transactions: f64,
}

impl Rates {
    fn of(tag: &TagRow, window_seconds: f64) -> Self {
        let rate = |total| per_second(total, window_seconds);
        Self {
            held_seconds: rate(tag.held_seconds),
            idle_seconds: rate(tag.idle_seconds),
            reads: rate(tag.reads as f64),
            writes: rate(tag.writes as f64),
            transactions: rate(tag.transactions as f64),
        }
    }

    fn add(&mut self, other: Self) {
        self.held_seconds += other.held_seconds;
        self.idle_seconds += other.idle_seconds;
        self.reads += other.reads;
        self.writes += other.writes;
        self.transactions += other.transactions;
    }
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Change {
    pub(super) before: Rates,
    pub(super) after: Rates,
}

#[derive(Debug, Serialize)]
pub(super) struct TagChange {
    pub(super) conn_tag: String,
    #[serde(flatten)]
    pub(super) change: Change,
}

#[derive(Debug, Serialize)]
pub(crate) struct Comparison {
    total: Change,
    /// The largest change in hold time first.
    pub(super) tags: Vec<TagChange>,
}

impl Comparison {
    pub(crate) fn new(before: &Baseline, after: &Report) -> Self {
        let (mut total, mut tags) = (Change::default(), BTreeMap::<&str, Change>::new());
        for tag in &before.tags {
            let rates = Rates::of(tag, before.window_seconds);
            tags.entry(&tag.conn_tag).or_default().before.add(rates);
            total.before.add(rates);
        }
        for tag in &after.tags {
            let rates = Rates::of(tag, after.window_seconds);
            tags.entry(&tag.conn_tag).or_default().after.add(rates);
            total.after.add(rates);
        }
        let mut tags: Vec<_> =
            tags.into_iter().map(|(name, change)| TagChange { conn_tag: name.into(), change }).collect();
        let size = |tag: &TagChange| (tag.change.after.held_seconds - tag.change.before.held_seconds).abs();
        tags.sort_by(|first, second| size(second).total_cmp(&size(first)));
        Self { total, tags }
    }
}

impl Change {
    fn shown(&self) -> [(f64, f64); 3] {
        let Self { before, after } = self;
        [
            (before.held_seconds, after.held_seconds),
            (before.reads, after.reads),
            (before.transactions, after.transactions),
        ]
    }
}

fn growth((before, after): (f64, f64)) -> String {
    match (before > 0.0, after > 0.0) {
        // Adding zero drops the sign of a change that rounds to nothing.
        (true, _) => format!("{:+}%", (100.0 * (after / before - 1.0)).round() + 0.0),
        (false, true) => "new".into(),
        (false, false) => "none".into(),
    }
}

impl Document {
    pub(crate) fn comparison(&mut self, comparison: &Comparison, top: usize) {
        self.heading("Before and after, per second");
        let row = |name: String, change: &Change| {
            let cells = change.shown().into_iter().flat_map(|pair| match pair {
                (0.0, 0.0) => Default::default(),
                (before, after) => [format!("{} -> {}", amount(before), amount(after)), growth(pair)],
            });
            [name].into_iter().chain(cells).collect()
        };
        let tags = comparison.tags.iter().take(top).map(|tag| row(self.quote(&tag.conn_tag), &tag.change));
        let rows: Vec<_> = tags.chain([row("all tags".into(), &comparison.total)]).collect();
        self.table(&["conn_tag", ">connections", ">", ">reads", ">", ">transactions", ">"], &rows);
        let [held, reads, transactions] = comparison.total.shown().map(growth);
        self.paragraph(format_args!("In all: hold time {held}, reads {reads}, transactions {transactions}."));
    }
}
