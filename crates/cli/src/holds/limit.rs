//! The thresholds that make a report fail.

use std::collections::BTreeMap;
use std::fmt;

use holdup_proxy::stats::{FindingKind, Report, TagRow};
use serde::Serialize;
use serde_json::{Value, json};

use super::compare::{Comparison, Rates};
use super::{Document, figures};

const IDLE_SHARE: &str = "idle_share";

#[derive(Debug, Clone, Copy)]
enum Measure {
    /// A column of `tags`, for each tag.
    Column,
    /// The connections that a tag's findings of this kind cost.
    Findings(FindingKind),
    /// The rise of the tags' rate over the saved report's, in percent.
    Growth,
}

/// `[TAG:]FIGURE=N`, or `[TAG:]FIGURE=+N%`.
#[derive(Debug, Clone)]
pub(crate) struct Limit {
    text: String,
    /// A tag, or the start of tags followed by `*`.
    tags: String,
    figure: String,
    measure: Measure,
    most: f64,
}

#[derive(Debug, Serialize)]
pub(crate) struct Breach {
    limit: String,
    conn_tag: String,
    /// There is none if no tag matched, if locks cannot be seen, or if something grew from nothing.
    value: Option<f64>,
    #[serde(skip)]
    words: String,
}

fn numeric_keys(row: impl Serialize) -> Vec<String> {
    let Value::Object(fields) = json!(row) else { return Vec::new() };
    fields.into_iter().filter(|(_, value)| value.is_number()).map(|(key, _)| key).collect()
}

impl Limit {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (subject, bound) =
            text.rsplit_once('=').ok_or("write it as [TAG:]FIGURE=N, such as checkout:p99_ms=250")?;
        let (tags, figure) = subject.rsplit_once(':').unwrap_or(("*", subject));
        let percentage = bound.strip_suffix('%').filter(|number| number.starts_with(['+', '-']));
        let most = percentage.unwrap_or(bound).parse().ok().filter(|most: &f64| most.is_finite());
        let most = most.ok_or("the limit must be a number, or a change such as +10%")?;
        let (measure, known) = match (percentage, serde_json::from_value(figure.into())) {
            (Some(_), _) => (Measure::Growth, numeric_keys(Rates::default())),
            (None, Ok(kind)) => (Measure::Findings(kind), vec![figure.to_owned()]),
            (None, Err(_)) => (Measure::Column, [numeric_keys(TagRow::default()), vec![IDLE_SHARE.into()]].concat()),
        };
        if !known.iter().any(|key| key == figure) {
            let or_kind = if percentage.is_some() { "" } else { ", or a kind of finding" };
            return Err(format!("the figure must be one of {}{or_kind}", known.join(", ")));
        }
        Ok(Self { text: text.into(), tags: tags.into(), figure: figure.into(), measure, most })
    }

    pub(crate) fn needs_comparison(&self) -> bool {
        matches!(self.measure, Measure::Growth)
    }

    fn covers(&self, tag: &str) -> bool {
        self.tags.strip_suffix('*').map_or(tag == self.tags, |start| tag.starts_with(start))
    }

    /// A limit that meets no tag is breached: the traffic may have missed the proxy, or the tag be misspelt.
    pub(crate) fn check(&self, report: &Report, comparison: Option<&Comparison>) -> Vec<Breach> {
        let breach = |tag: &str, value, words| Breach { limit: self.text.clone(), conn_tag: tag.into(), value, words };
        let needs_locks =
            matches!(self.measure, Measure::Findings(FindingKind::BlocksOthers)) || self.figure == "lock_wait_seconds";
        if needs_locks && report.are_locks_hidden {
            return vec![breach(&self.tags, None, "cannot be checked without a working [monitor] account".into())];
        }
        let tags: Vec<_> = report.tags.iter().filter(|tag| self.covers(&tag.conn_tag)).collect();
        // The holder of a lock has a finding here even if it is not this proxy's client.
        if tags.is_empty()
            && !report.all_findings().any(|found| {
                matches!(self.measure, Measure::Findings(kind) if kind == found.kind) && self.covers(&found.conn_tag)
            })
        {
            return vec![breach(&self.tags, None, "held no connection".into())];
        }
        let number = |row: Value| row[&self.figure].as_f64().unwrap_or(0.0);
        let column = |tag: &TagRow| if self.figure == IDLE_SHARE { tag.idle_share() } else { number(json!(tag)) };
        let mut values = BTreeMap::<&str, f64>::new();
        match self.measure {
            Measure::Column => values.extend(tags.into_iter().map(|tag| (&*tag.conn_tag, column(tag)))),
            Measure::Findings(kind) => {
                for found in report.all_findings().filter(|found| found.kind == kind && self.covers(&found.conn_tag)) {
                    *values.entry(&found.conn_tag).or_default() += found.connections;
                }
            }
            Measure::Growth => {}
        }
        if !self.needs_comparison() {
            let over = values.into_iter().filter(|(_, value)| *value > self.most);
            return over
                .map(|(tag, value)| breach(tag, Some(value), format!("has {}", figures::amount(value))))
                .collect();
        }
        let changes =
            comparison.iter().flat_map(|comparison| &comparison.tags).filter(|tag| self.covers(&tag.conn_tag));
        let rates = changes.map(|tag| (number(json!(tag.change.before)), number(json!(tag.change.after))));
        let (before, after) = rates.fold((0.0, 0.0), |sum, rates| (sum.0 + rates.0, sum.1 + rates.1));
        if after <= before * (1.0 + self.most / 100.0) {
            return Vec::new();
        }
        let growth = (before > 0.0).then(|| 100.0 * (after / before - 1.0));
        vec![breach(&self.tags, growth, growth.map_or("had none before".into(), |growth| format!("has {growth:+.1}%")))]
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Document {
    pub(crate) fn breaches(&mut self, breaches: &[Breach]) {
        if breaches.is_empty() {
            return self.paragraph("Every limit is kept.");
        }
        self.heading("Over the limit");
        let line = |breach: &Breach| {
            vec![format!("{}: {} {}", self.quote(&breach.limit), self.quote(&breach.conn_tag), breach.words)]
        };
        self.list(&breaches.iter().map(line).collect::<Vec<_>>());
    }
}
