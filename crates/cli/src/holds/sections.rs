//! The parts of a printed report. Each shows at most `top` rows.

use holdup_proxy::stats::{Example, FindingRow, HoldRow, Report, StatementRow, TagRow, Warning};

use super::Document;
use super::figures::{amount, cost, per_second, percent, time};

/// Single holds are examples, and a few say as much as many.
const MAX_HOLDS: usize = 5;

/// Where to look for a case, as in `at app/pay.rb:12, trace 4bf9…`. It is empty if no comment told.
pub(crate) fn context(source: Option<&str>, trace_id: Option<&str>) -> String {
    let parts = [source.map(|source| format!("at {source}")), trace_id.map(|id| format!("trace {id}"))];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

impl Document {
    pub(crate) fn warnings(&mut self, report: &Report, top: usize) {
        let chains = report.lock_chains.iter().take(top).map(|chain| {
            let thread = chain.thread_id.map(|id| format!(" Its thread is {id}.")).unwrap_or_default();
            let taken = (!chain.statement.is_empty())
                .then(|| format!("The lock was taken by {}", self.quote(&chain.statement)));
            [format!("{}.{thread}", self.quote(&chain.sentence))].into_iter().chain(taken).collect()
        });
        let warning = |Warning { message, detail, .. }: &Warning| {
            vec![format!("{message} {}", self.quote(detail)).trim_end().into()]
        };
        let items: Vec<_> = chains.chain(report.warnings.iter().map(warning)).collect();
        if !items.is_empty() {
            self.heading("Warnings");
            self.list(&items);
            self.omitted(report.lock_chains.len(), top);
        }
    }

    pub(crate) fn tags(&mut self, report: &Report, top: usize) {
        if report.tags.is_empty() {
            return self.paragraph(format_args!("No connection was held in {}.", time(report.window_seconds)));
        }
        self.heading(format_args!("Hold time by tag, over {}", time(report.window_seconds)));
        let mut headings = vec![
            "conn_tag",
            ">share",
            ">connections",
            ">idle",
            ">holds",
            ">open",
            ">p50",
            ">p99",
            ">reads/s",
            ">txns/s",
        ];
        let has_lock_waits = !report.lock_waits.is_empty();
        headings.extend(report.pool.iter().flat_map(|_| [">waiting", ">wait p99"]));
        headings.extend(has_lock_waits.then_some(">lock wait"));
        let rate = |count: u64| amount(per_second(count as f64, report.window_seconds));
        let row = |tag: &TagRow| {
            let cells = [
                self.quote(&tag.conn_tag),
                percent(tag.share),
                amount(tag.connections),
                percent(tag.idle_share()),
                tag.holds.to_string(),
                tag.open_holds.to_string(),
                time(tag.p50_ms / 1000.0),
                time(tag.p99_ms / 1000.0),
                rate(tag.reads),
                rate(tag.transactions),
            ];
            let waits = report.pool.iter().flat_map(|_| [tag.waiting.to_string(), time(tag.wait_p99_ms / 1000.0)]);
            cells.into_iter().chain(waits).chain(has_lock_waits.then(|| percent(tag.lock_wait_share()))).collect()
        };
        self.table(&headings, &report.tags.iter().take(top).map(row).collect::<Vec<_>>());
        self.omitted(report.tags.len(), top);
    }

    pub(crate) fn findings(&mut self, report: &Report, top: usize) {
        if report.findings.is_empty() {
            let is_calm = report.warnings.is_empty() && report.lock_chains.is_empty();
            return self.paragraph(if is_calm { "No findings." } else { "No finding explains the warnings." });
        }
        self.heading("Findings, by the connections that fixing each would free");
        let item = |finding: &FindingRow| {
            let (caller, cost) = (self.quote(&finding.caller()), cost(finding.connections));
            let Example { trace_id, source, chain, .. } = &finding.example;
            let lines = [
                format!("{caller}, {cost} connections. {}", finding.summary),
                self.quote(&finding.statement),
                self.quote(&context(source.as_deref(), trace_id.as_deref())),
                self.quote(chain.as_deref().unwrap_or_default()),
            ];
            lines.into_iter().filter(|line| !line.is_empty()).chain([finding.fix.to_owned()]).collect()
        };
        self.list(&report.findings.iter().take(top).map(item).collect::<Vec<_>>());
        self.omitted(report.findings.len(), top);
    }

    pub(crate) fn waits(&mut self, report: &Report, top: usize) {
        for (heading, pairs) in [
            ("Who waited for locks, and on whom at the root", &report.lock_waits),
            ("Who waited on whom", &report.blocked),
        ] {
            if pairs.is_empty() {
                continue;
            }
            self.heading(heading);
            let rows = pairs.iter().take(top);
            let rows =
                rows.map(|pair| vec![self.quote(&pair.conn_tag), self.quote(&pair.by), time(pair.time.as_secs_f64())]);
            self.table(&["waited", "on", ">for"], &rows.collect::<Vec<_>>());
            self.omitted(pairs.len(), top);
        }
    }

    pub(crate) fn statements(&mut self, report: &Report, tag: Option<&str>, top: usize) {
        let row = |row: &StatementRow| {
            let figures = [amount(row.connections), row.runs.to_string(), time(row.mean_ms / 1000.0)];
            [self.quote(&row.conn_tag)].into_iter().chain(figures).chain([self.quote(&row.statement)]).collect()
        };
        let chosen = report.statements.iter().filter(|row| tag.is_none_or(|tag| row.conn_tag == tag));
        let rows: Vec<_> = chosen.take(top).map(row).collect();
        if !rows.is_empty() {
            self.heading("The costliest statements, by time at the server");
            self.table(&["conn_tag", ">connections", ">runs", ">mean", "statement"], &rows);
        }
    }

    pub(crate) fn longest_holds(&mut self, report: &Report, top: usize) {
        let mut holds: Vec<_> = report.holds.iter().collect();
        if holds.is_empty() {
            return;
        }
        holds.sort_by(|first, second| second.held_seconds.total_cmp(&first.held_seconds));
        holds.truncate(top.min(MAX_HOLDS));
        self.heading("Longest holds");
        self.hold_table(&holds);
    }

    pub(crate) fn hold_table(&mut self, holds: &[&HoldRow]) {
        let row = |hold: &&HoldRow| {
            let context = context(hold.source.as_deref(), hold.trace_id.as_deref());
            let context = if context.is_empty() { context } else { format!(" ({context})") };
            vec![
                self.quote(&hold.conn_tag),
                hold.state.to_string(),
                time(hold.held_seconds),
                self.quote(hold.user.as_deref().unwrap_or_default()),
                hold.client.to_string(),
                self.quote(hold.proxy.as_deref().unwrap_or_default()),
                hold.thread_id.map(|id| id.to_string()).unwrap_or_default(),
                self.quote(&(hold.statement.clone() + &context)),
            ]
        };
        let rows: Vec<_> = holds.iter().map(row).collect();
        self.table(&["conn_tag", "state", ">held", "user", "client", "proxy", ">thread", "statement"], &rows);
    }

    pub(super) fn omitted(&mut self, all: usize, shown: usize) {
        if all > shown {
            self.paragraph(format_args!("And {} more.", all - shown));
        }
    }
}
