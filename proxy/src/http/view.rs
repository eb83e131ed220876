//! The page, and the figures that it and the commands fetch.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::header;
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use crate::accounting::history::Timeline;
use crate::shared::Shared;
use crate::stats::{Report, Stats};

/// The page lists no more than this.
const MAX_FINDINGS: usize = 100;

/// Should a tag ever be taken for markup, it still could not run or fetch anything.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Window {
    #[default]
    All,
    Minute,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ViewQuery {
    #[serde(default)]
    window: Window,
    /// The tag whose distribution is wanted. By default the one that held most.
    tag: Option<String>,
}

impl ViewQuery {
    fn stats(&self, shared: &Shared) -> Stats {
        match self.window {
            Window::All => shared.stats(),
            Window::Minute => shared.last_minute(),
        }
    }
}

#[derive(Serialize)]
struct View {
    #[serde(flatten)]
    report: Report,
    timeline: Timeline,
    distribution: Option<Histogram>,
}

#[derive(Serialize)]
struct Histogram {
    conn_tag: String,
    /// The buckets of `/metrics`: each upper bound in seconds, and the holds that did not exceed it.
    buckets: Vec<(f64, u64)>,
    count: u64,
}

pub(super) fn routes() -> Router<Arc<Shared>> {
    const SCRIPT: &str = "text/javascript; charset=utf-8";
    const STYLE: &str = "text/css; charset=utf-8";
    let stats = async |State(shared): State<Arc<Shared>>, Query(query): Query<ViewQuery>| Json(query.stats(&shared));
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/page/page.css", file(STYLE, include_str!("page/page.css")))
        .route("/page/page.js", file(SCRIPT, include_str!("page/page.js")))
        .route("/page/charts.js", file(SCRIPT, include_str!("page/charts.js")))
        .route("/page/text.js", file(SCRIPT, include_str!("page/text.js")))
        .route("/page/uplot.css", file(STYLE, include_str!("page/uplot/uPlot.min.css")))
        .route("/page/uplot.js", file(SCRIPT, include_str!("page/uplot/uPlot.iife.min.js")))
        .route("/api/stats", get(stats))
        .route("/api/view", get(view))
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

async fn view(State(shared): State<Arc<Shared>>, Query(query): Query<ViewQuery>) -> Json<View> {
    let stats = query.stats(&shared);
    let chosen = query.tag.and_then(|name| stats.tag(&name)).or(stats.tags.first());
    let distribution = chosen.map(|tag| Histogram {
        conn_tag: tag.conn_tag.clone(),
        buckets: super::metrics::buckets(&tag.holds).into(),
        count: tag.holds.count(),
    });
    let mut report = Report::from(&stats);
    report.findings.truncate(MAX_FINDINGS);
    Json(View { report, timeline: shared.history.lock().timeline(), distribution })
}
