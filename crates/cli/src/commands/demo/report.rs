//! What the demo measured.

use std::fmt;

use holdup_proxy::stats::Report;
use holdup_workload::shop::{Books, Checkouts, SLOW_CALLER};
use serde::Serialize;

use crate::commands::audit;
use crate::holds::figures::{amount, time};
use crate::holds::{Comparison, Document};
use crate::output::Table;

#[derive(Serialize)]
pub(super) struct Reply {
    /// Of the shop with its flaw.
    #[serde(flatten)]
    pub(super) report: Report,
    pub(super) comparison: Option<Comparison>,
    #[serde(rename = "beside_slow_caller")]
    pub(super) crowding: Vec<Crowding>,
    /// Taken while the product pages were stuck.
    pub(super) pile_up: Option<Report>,
    #[serde(flatten)]
    pub(super) accounts: Accounts,
}

/// How checkouts fared beside the slow caller.
#[derive(Serialize)]
pub(super) struct Crowding {
    budget_max: Option<usize>,
    checkouts: Checkouts,
    slow_caller_connections: f64,
    /// By all other tags.
    waited_on_slow_caller_seconds: f64,
}

impl Crowding {
    pub(super) fn new(budget_max: Option<usize>, report: &Report, checkouts: Checkouts) -> Self {
        let waits = report.blocked.iter().filter(|pair| pair.by == SLOW_CALLER && pair.conn_tag != SLOW_CALLER);
        Self {
            budget_max,
            checkouts,
            slow_caller_connections: report.tag(SLOW_CALLER).map_or(0.0, |tag| tag.connections),
            waited_on_slow_caller_seconds: waits.map(|pair| pair.time).sum::<std::time::Duration>().as_secs_f64(),
        }
    }

    pub(super) fn describe(runs: &[Self], document: &mut Document) {
        let row = |run: &Self| {
            vec![
                run.budget_max.map_or("none".into(), |max| format!("max = {max}")),
                amount(run.slow_caller_connections),
                time(run.waited_on_slow_caller_seconds),
                run.checkouts.count.to_string(),
                time(run.checkouts.p50_ms / 1000.0),
                time(run.checkouts.p95_ms / 1000.0),
            ]
        };
        let headings = ["budget", ">their connections", ">others waited on them", ">checkouts", ">p50", ">p95"];
        document.table(&headings, &runs.iter().map(row).collect::<Vec<_>>());
        document.paragraph("A checkout is timed from its reserve to its commit, less the payment.");
    }
}

#[derive(Serialize)]
pub(super) struct Accounts(pub(super) Books);

impl fmt::Display for Accounts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(books) = self;
        let mut table = Table::new(&["item", ">stock", ">paid orders", ">on hand"]);
        for sales in &books.sales {
            table.row(&[&sales.item, &sales.stock, &sales.ordered, &sales.on_hand]);
        }
        let verdict = if books.balance() { "the books balance" } else { "THE BOOKS DO NOT BALANCE" };
        write!(
            formatter,
            "Oversell audit:\n\n{table}\n\n{} oversold: {verdict}. The tables are {}.",
            books.oversold,
            audit::describe(&books.audit),
        )
    }
}
