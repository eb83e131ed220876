//! Draws the list of tags, or one tag.

use holdup_proxy::stats::{Distribution, Example, FindingRow, HoldRow, StatementRow};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};

use super::columns::COLUMNS;
use super::screen::Screen;
use crate::holds::context;
use crate::holds::figures::{amount, cost, percent, time};
use crate::text::printable;

const FIGURE_WIDTH: u16 = 9;
const MIN_TAG_WIDTH: u16 = 20;

/// More than any terminal has room for.
const MAX_FINDINGS: usize = 50;

const MAX_WARNINGS: usize = 4;

pub(super) fn draw(frame: &mut Frame<'_>, screen: &Screen) {
    let lines = status_lines(screen);
    let [status, body, keys] =
        Layout::vertical([Length(lines.len().max(2) as u16), Fill(1), Length(1)]).areas(frame.area());
    frame.render_widget(Paragraph::new(lines), status);
    let help = if let Some(tag) = screen.chosen_tag().filter(|_| screen.is_drilled_down) {
        one_tag(frame, body, screen, tag);
        "Esc back  ↑↓ other tags  w window  p pause  q quit"
    } else {
        let rows =
            u16::try_from(screen.report.tags.len() + 2).unwrap_or(u16::MAX).clamp(3, (body.height * 3 / 5).max(3));
        let [above, below] = Layout::vertical([Length(rows), Fill(1)]).areas(body);
        tags(frame, above, screen);
        frame.render_widget(findings(screen.report.findings.iter()), below);
        "↑↓ choose  Enter open  ←→ sort  r reverse  w window  p pause  q quit"
    };
    frame.render_widget(help.dim(), keys);
}

fn safe(text: &str) -> Span<'_> {
    Span::raw(printable(text))
}

fn right(text: impl Into<String>) -> Line<'static> {
    Line::from(text.into()).right_aligned()
}

fn section<'a>(title: impl Into<Line<'a>>) -> Block<'a> {
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title.into().bold().not_dim())
}

fn status_lines(screen: &Screen) -> Vec<Line<'_>> {
    let report = &screen.report;
    let pool = report.pool.map_or("session mode".into(), |pool| {
        format!("{}/{} lent, {} pinned, {} waiting", pool.lent, pool.size, pool.pinned, pool.waiting)
    });
    let paused = if screen.is_paused { ", paused" } else { "" };
    let (window, length, clients) = (screen.window.name(), time(report.window_seconds), report.clients);
    let first =
        Line::from(vec!["holdup".bold(), format!("  {window} ({length}){paused}  {clients} clients, {pool}").into()]);
    let chains = report.lock_chains.iter().take(MAX_WARNINGS / 2).map(|chain| chain.sentence.clone());
    let warnings = report.warnings.iter().map(|warning| format!("{} {}", warning.message, warning.detail));
    let alarms = screen.trouble.iter().cloned().chain(chains).chain(warnings).take(MAX_WARNINGS);
    [first].into_iter().chain(alarms.map(|text| printable(&text).into_owned().red().into())).collect()
}

fn tags(frame: &mut Frame<'_>, area: Rect, screen: &Screen) {
    let fitting = usize::from(area.width.saturating_sub(MIN_TAG_WIDTH) / (FIGURE_WIDTH + 1)).clamp(1, COLUMNS.len());
    // The columns scroll sideways, so that the one that sorts is in sight.
    let first = screen.sorted_by.map_or(0, |column| (column + 1).saturating_sub(fitting));
    let columns = &COLUMNS[first..first + fitting];
    let heading =
        |name: &str, column: Option<usize>| match (screen.sorted_by == column, screen.is_reversed ^ column.is_none()) {
            (false, _) => name.to_owned(),
            (true, is_ascending) => format!("{name}{}", if is_ascending { '▲' } else { '▼' }),
        };
    let headings = columns.iter().zip(first..).map(|(column, index)| right(heading(column.heading, Some(index))));
    let rows = screen.report.tags.iter().map(|tag| {
        let figures =
            columns.iter().map(|column| right((column.show)((column.value)(tag, screen.report.window_seconds))));
        Row::new([safe(&tag.conn_tag).into()].into_iter().chain(figures))
    });
    let table = Table::new(rows, [Fill(1)].into_iter().chain(columns.iter().map(|_| Length(FIGURE_WIDTH))))
        .header(Row::new([heading("conn_tag", None).into()].into_iter().chain(headings)).bold())
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(screen.chosen_row()));
}

fn findings<'a>(findings: impl Iterator<Item = &'a FindingRow>) -> Paragraph<'a> {
    let lines = findings.take(MAX_FINDINGS).flat_map(|finding| {
        let (cost, caller) = (cost(finding.connections), printable(&finding.caller()).into_owned());
        let what = vec![format!("{cost} ").yellow(), caller.bold(), ": ".into(), safe(&finding.summary)];
        let statement = (!finding.statement.is_empty()).then(|| vec!["     ".into(), safe(&finding.statement).cyan()]);
        let Example { trace_id, source, chain, .. } = &finding.example;
        let notes = [context(source.as_deref(), trace_id.as_deref()), chain.clone().unwrap_or_default()];
        let notes =
            notes.map(|note| (!note.is_empty()).then(|| vec!["     ".into(), printable(&note).into_owned().into()]));
        let fix = Some(vec!["     ".into(), finding.fix.dim()]);
        [Some(what), statement].into_iter().chain(notes).chain([fix]).flatten().map(Line::from)
    });
    let title = "Findings, by the connections that fixing each would free ";
    Paragraph::new(lines.collect::<Vec<_>>()).wrap(Wrap { trim: false }).block(section(title))
}

fn one_tag(frame: &mut Frame<'_>, area: Rect, screen: &Screen, name: &str) {
    let report = &screen.report;
    let block = section(vec![safe(name), " ".into()]);
    let Some((tag, stats)) = report.tag(name).zip(screen.stats.tag(name)) else {
        return frame.render_widget(Paragraph::new("It held nothing in this window.").block(block), area);
    };
    let [top, advice, costliest, bottom] = Layout::vertical([Length(8), Fill(1), Fill(1), Fill(1)]).areas(area);
    let [summary, lengths] = Layout::horizontal([Fill(3), Fill(2)]).spacing(2).areas(top);

    let [p50, p99, max] = [tag.p50_ms, tag.p99_ms, tag.max_ms].map(|milliseconds| time(milliseconds / 1000.0));
    let mut lines = vec![
        format!("{} connections, {} of all hold time", amount(tag.connections), percent(tag.share)),
        format!("held {}: {} busy, {} idle", time(tag.held_seconds), time(tag.busy_seconds), time(tag.idle_seconds)),
        format!("p50 {p50}, p99 {p99}, max {max}"),
        format!("{} holds, {} open, {} transactions", tag.holds, tag.open_holds, tag.transactions),
        format!("{} reads, {} writes, {} errors, {} pins", tag.reads, tag.writes, tag.errors, tag.pins),
    ];
    let pairs = || report.lock_waits.iter().chain(&report.blocked);
    let waited = pairs().filter(|pair| pair.conn_tag == name).max_by_key(|pair| pair.time);
    lines.extend(waited.map(|pair| format!("waited {} on {}", time(pair.time.as_secs_f64()), printable(&pair.by))));
    let kept = pairs().filter(|pair| pair.by == name && pair.conn_tag != name).max_by_key(|pair| pair.time);
    lines.extend(
        kept.map(|pair| format!("kept {} waiting {}", printable(&pair.conn_tag), time(pair.time.as_secs_f64()))),
    );
    frame.render_widget(Paragraph::new(lines.join("\n")).block(block), summary);
    frame.render_widget(distribution(&stats.all_holds(), lengths.width), lengths);
    frame.render_widget(findings(report.findings.iter().filter(|finding| finding.conn_tag == name)), advice);
    frame.render_widget(statements(report.statements.iter().filter(|row| row.conn_tag == name)), costliest);
    frame.render_widget(holds(report.holds.iter().filter(|hold| hold.conn_tag == name)), bottom);
}

/// By powers of ten.
fn distribution(holds: &Distribution, width: u16) -> Paragraph<'static> {
    const LABELS: [&str; 7] = ["≤ 1 ms", "≤ 10 ms", "≤ 100 ms", "≤ 1 s", "≤ 10 s", "≤ 100 s", "longer"];
    let mut counts = [0; LABELS.len()];
    for (length, count) in holds.buckets() {
        let bin = (length.as_micros().saturating_sub(1) / 100).checked_ilog10().unwrap_or(0) as usize;
        counts[bin.min(LABELS.len() - 1)] += count;
    }
    let per_hold = f64::from(width.saturating_sub(18)) / counts.into_iter().max().unwrap_or(0).max(1) as f64;
    let line = |(label, count): (&str, u64)| {
        Line::from(vec![
            format!("{label:>8} {count:>8} ").into(),
            "█".repeat((count as f64 * per_hold).ceil() as usize).blue(),
        ])
    };
    Paragraph::new(LABELS.into_iter().zip(counts).map(line).collect::<Vec<_>>()).block(section("Hold lengths "))
}

fn statements<'a>(statements: impl Iterator<Item = &'a StatementRow>) -> Table<'a> {
    let rows = statements.map(|row| {
        let figures = [amount(row.connections), row.runs.to_string(), time(row.mean_ms / 1000.0)].map(right);
        Row::new(figures.into_iter().chain([safe(&row.statement).into()]))
    });
    Table::new(rows, [Length(6), Length(8), Length(10), Fill(1)])
        .header(Row::new([right("conns"), right("runs"), right("mean"), "statement".into()]).bold())
        .block(section("Statements, by time at the server "))
}

fn holds<'a>(holds: impl Iterator<Item = &'a HoldRow>) -> Table<'a> {
    let rows = holds.map(|hold| {
        let client = format!("{}@{}", printable(hold.user.as_deref().unwrap_or_default()), hold.client);
        let thread = hold.thread_id.map(|id| id.to_string()).unwrap_or_default();
        let state = Line::from(hold.state.to_string());
        let proxy = safe(hold.proxy.as_deref().unwrap_or_default()).into();
        Row::new([
            state,
            right(time(hold.held_seconds)),
            right(thread),
            client.into(),
            proxy,
            safe(&hold.statement).into(),
        ])
    });
    let headings =
        Row::new(["state".into(), right("held"), right("thread"), "client".into(), "proxy".into(), "statement".into()]);
    Table::new(rows, [Length(6), Length(8), Length(10), Length(28), Length(18), Fill(1)])
        .header(headings.bold())
        .block(section("Longest holds, open and recent "))
}
