//! The parts of a printed report. Each shows at most `top` rows.

use holdup_proxy::stats::{FindingRow, HoldRow, Report, TagRow};

use super::Document;
use super::figures::{amount, per_second, percent, time};

/// Single holds are examples, and a few say as much as many.
const MAX_HOLDS: usize = 5;

impl Document {
    pub(crate) fn tags(&mut self, report: &Report, top: usize) {
        if report.tags.is_empty() {
            return self.paragraph(format_args!("No connection was held in {}.", time(report.window_seconds)));
        }
        self.heading(format_args!("Hold time by tag, over {}", time(report.window_seconds)));
        let mut headings =
            vec!["conn_tag", ">share", ">connections", ">idle", ">holds", ">p50", ">p99", ">reads/s", ">txns/s"];
        headings.extend(report.pool.map(|_| ">wait p99"));
        let rate = |count: u64| amount(per_second(count as f64, report.window_seconds));
        let row = |tag: &TagRow| {
            let cells = [
                self.quote(&tag.conn_tag),
                percent(tag.share),
                amount(tag.connections),
                percent(tag.idle_share()),
                tag.holds.to_string(),
                time(tag.p50_ms / 1000.0),
                time(tag.p99_ms / 1000.0),
                rate(tag.reads),
                rate(tag.transactions),
            ];
            cells.into_iter().chain(report.pool.map(|_| time(tag.wait_p99_ms / 1000.0))).collect()
        };
        self.table(&headings, &report.tags.iter().take(top).map(row).collect::<Vec<_>>());
        self.omitted(report.tags.len(), top);
    }

    pub(crate) fn findings(&mut self, report: &Report, top: usize) {
        if report.findings.is_empty() {
            return self.paragraph("No findings.");
        }
        self.heading("Findings, by the connections that fixing each would free");
        let item = |finding: &FindingRow| {
            let (caller, cost) = (self.quote(&finding.caller()), amount(finding.connections));
            let lines = [format!("{caller}, {cost} connections. {}", finding.summary), self.quote(&finding.statement)];
            lines.into_iter().filter(|line| !line.is_empty()).chain([finding.fix.to_owned()]).collect()
        };
        self.list(&report.findings.iter().take(top).map(item).collect::<Vec<_>>());
        self.omitted(report.findings.len(), top);
    }

    pub(crate) fn waits(&mut self, report: &Report, top: usize) {
        if report.blocked.is_empty() {
            return;
        }
        self.heading("Who waited on whom");
        let rows = report.blocked.iter().take(top);
        let rows =
            rows.map(|pair| vec![self.quote(&pair.conn_tag), self.quote(&pair.by), time(pair.time.as_secs_f64())]);
        self.table(&["waited", "on", ">for"], &rows.collect::<Vec<_>>());
        self.omitted(report.blocked.len(), top);
    }

    pub(crate) fn longest_holds(&mut self, report: &Report, top: usize) {
        let mut holds: Vec<_> = report.holds.iter().collect();
        if holds.is_empty() {
            return;
        }
        holds.sort_by(|first, second| second.held_seconds.total_cmp(&first.held_seconds));
        self.heading("Longest holds, open or of the last five minutes");
        let row = |hold: &HoldRow| {
            vec![
                self.quote(&hold.conn_tag),
                hold.state.to_string(),
                time(hold.held_seconds),
                self.quote(hold.user.as_deref().unwrap_or_default()),
                hold.client.to_string(),
                hold.thread_id.map(|id| id.to_string()).unwrap_or_default(),
                self.quote(&hold.statement),
            ]
        };
        let rows: Vec<_> = holds.into_iter().take(top.min(MAX_HOLDS)).map(row).collect();
        self.table(&["conn_tag", "state", ">held", "user", "client", ">thread", "statement"], &rows);
    }

    pub(super) fn omitted(&mut self, all: usize, shown: usize) {
        if all > shown {
            self.paragraph(format_args!("And {} more.", all - shown));
        }
    }
}
