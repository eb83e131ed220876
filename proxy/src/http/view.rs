//! The page, and the figures that it and the commands fetch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{StatusCode, header};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::metrics::{BUCKET_MICROSECONDS, buckets};
use crate::accounting::history::{LIVE_TIMELINE, Timeline};
use crate::accounting::holds::Fencing;
use crate::server::Shared;
use crate::stats::{HoldId, HoldRow, Report, Stats, TagStats};

/// The page lists no more than this.
const MAX_FINDINGS: usize = 100;

/// A hold's id takes about a tenth of this.
const MAX_FENCE_BYTES: usize = 1024;

/// How long a request waits to hear whether the backend is up. A slower answer serves the next request.
const READINESS_WAIT: Duration = Duration::from_millis(300);

/// Should a tag ever be taken for markup, it still could not run or fetch anything.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

type Rejection = (StatusCode, &'static str);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Named {
    All,
    Minute,
}

/// One of: a `window`; `since` and `until`, in seconds ago; `from` and `to`, in seconds since the Unix epoch.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WindowQuery {
    window: Option<Named>,
    since: Option<f64>,
    until: Option<f64>,
    from: Option<f64>,
    to: Option<f64>,
}

enum Window {
    Named(Named),
    /// Since the Unix epoch.
    Past(Range<Duration>),
}

impl WindowQuery {
    fn resolve(self, now: Duration) -> Result<Window, Rejection> {
        let bad = |message| (StatusCode::BAD_REQUEST, message);
        let time = |seconds| Duration::try_from_secs_f64(seconds).map_err(|_| bad("times are seconds, from zero up\n"));
        let range = match self {
            Self { window, since: None, until: None, from: None, to: None } => {
                return Ok(Window::Named(window.unwrap_or(Named::All)));
            }
            Self { window: None, since: Some(since), until, from: None, to: None } => {
                let end = until.map(time).transpose()?.map_or(Duration::MAX, |until| now.saturating_sub(until));
                now.saturating_sub(time(since)?)..end
            }
            Self { window: None, since: None, until: None, from: Some(from), to: Some(to) } => time(from)?..time(to)?,
            _ => return Err(bad("give `window`, or `since` and perhaps `until`, or `from` and `to`\n")),
        };
        if range.start > range.end { Err(bad("the window ends before it starts\n")) } else { Ok(Window::Past(range)) }
    }
}

/// The figures of the window, and the time that its charts cover.
async fn read(shared: &Arc<Shared>, query: WindowQuery) -> Result<(Stats, Range<Duration>), Rejection> {
    let checker = Arc::clone(shared);
    let _ = tokio::time::timeout(READINESS_WAIT, tokio::spawn(async move { checker.readiness().await })).await;
    let now = Stats { not_ready: shared.not_ready.lock().clone(), ..shared.stats() };
    let live = now.until.saturating_sub(LIVE_TIMELINE)..Duration::MAX;
    let history = shared.history.lock();
    Ok(match query.resolve(now.until)? {
        Window::Named(Named::All) => (now, live),
        Window::Named(Named::Minute) => (history.last_minute(now), live),
        Window::Past(range) => (history.between(range.clone(), &now), range),
    })
}

/// It has every tag's distribution, so that the page can show any of them without asking again.
#[derive(Serialize)]
struct View {
    #[serde(flatten)]
    report: Report,
    /// The present, since the Unix epoch.
    now_seconds: f64,
    are_locks_visible: bool,
    timeline: Timeline,
    /// The upper bounds of the buckets of `/metrics`.
    bucket_seconds: Vec<f64>,
    /// By tag, the holds that did not exceed each bound, then all of them. Open holds count by their age.
    distributions: BTreeMap<String, Vec<u64>>,
}

async fn view(State(shared): State<Arc<Shared>>, Query(query): Query<WindowQuery>) -> Result<Json<View>, Rejection> {
    let (stats, charted) = read(&shared, query).await?;
    let distribution = |tag: &TagStats| {
        let holds = tag.all_holds();
        (tag.conn_tag.clone(), buckets(&holds).into_iter().map(|(_, count)| count).chain([holds.count()]).collect())
    };
    let mut report = Report::from(&stats);
    report.findings.truncate(MAX_FINDINGS);
    Ok(Json(View {
        report,
        now_seconds: shared.holds.clock.date(Instant::now()).as_secs_f64(),
        are_locks_visible: stats.locks_hidden.is_none(),
        timeline: shared.history.lock().timeline(charted),
        bucket_seconds: BUCKET_MICROSECONDS.map(|bound| Duration::from_micros(bound).as_secs_f64()).into(),
        distributions: stats.tags.iter().map(distribution).collect(),
    }))
}

async fn stats(State(shared): State<Arc<Shared>>, Query(query): Query<WindowQuery>) -> Result<Json<Stats>, Rejection> {
    Ok(Json(read(&shared, query).await?.0))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TagQuery {
    tag: String,
}

async fn open_holds(State(shared): State<Arc<Shared>>, Query(query): Query<TagQuery>) -> Json<Vec<HoldRow>> {
    Json(shared.holds.open_holds(&query.tag, Instant::now()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FenceQuery {
    #[serde(default)]
    only_idle: bool,
}

/// The body must be declared as JSON, which a page of another origin cannot do unasked.
async fn fence(
    State(shared): State<Arc<Shared>>,
    Query(query): Query<FenceQuery>,
    Json(hold): Json<HoldId>,
) -> Json<bool> {
    let fencing = shared.holds.fence(hold, query.only_idle, Instant::now());
    // Once for each hold, so that requests cannot fill the log.
    if fencing == Fencing::Fenced {
        tracing::info!(client = %hold.client, "a hold is fenced for a KILL");
    }
    Json(fencing != Fencing::Refused)
}

pub(super) fn routes() -> Router<Arc<Shared>> {
    const SCRIPT: &str = "text/javascript; charset=utf-8";
    const STYLE: &str = "text/css; charset=utf-8";
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/page/page.css", file(STYLE, include_str!("page/page.css")))
        .route("/page/page.js", file(SCRIPT, include_str!("page/page.js")))
        .route("/page/sections.js", file(SCRIPT, include_str!("page/sections.js")))
        .route("/page/charts.js", file(SCRIPT, include_str!("page/charts.js")))
        .route("/page/cluster.js", file(SCRIPT, include_str!("page/cluster.js")))
        .route("/page/text.js", file(SCRIPT, include_str!("page/text.js")))
        .route("/page/uplot.css", file(STYLE, include_str!("page/uplot/uPlot.min.css")))
        .route("/page/uplot.js", file(SCRIPT, include_str!("page/uplot/uPlot.iife.min.js")))
        .route("/api/stats", get(stats))
        .route("/api/view", get(view))
        .route("/api/holds", get(open_holds))
        .route("/api/fence", post(fence).layer(DefaultBodyLimit::max(MAX_FENCE_BYTES)))
}

fn file(kind: &'static str, text: &'static str) -> MethodRouter<Arc<Shared>> {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, text))
}
