use std::time::Duration;

use axum::http::{Method, StatusCode};
use holdup_core::Pods;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};

const LATENCY_BOUNDS: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

pub(crate) struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    durations: HistogramVec,
    pub(crate) connections: IntGauge,
    pub(crate) turned_away: IntCounter,
}

impl Metrics {
    pub(crate) fn new(pods: &Pods) -> prometheus::Result<Self> {
        let opts = |name: &str, help: &str| Opts::new(format!("holdup_http_{name}"), help);
        let durations =
            HistogramOpts::from(opts("request_duration_seconds", "Time from a request's head to its answer."));
        let metrics = Self {
            registry: Registry::new(),
            requests: IntCounterVec::new(opts("requests_total", "Requests answered."), &["method", "route", "status"])?,
            durations: HistogramVec::new(durations.buckets(LATENCY_BOUNDS.into()), &["method", "route"])?,
            connections: IntGauge::with_opts(opts("connections", "Connections open now."))?,
            turned_away: IntCounter::with_opts(opts("refused_connections_total", "Connections past the limit."))?,
        };
        metrics.registry.register(Box::new(metrics.requests.clone()))?;
        metrics.registry.register(Box::new(metrics.durations.clone()))?;
        metrics.registry.register(Box::new(metrics.connections.clone()))?;
        metrics.registry.register(Box::new(metrics.turned_away.clone()))?;
        for pod in pods.all() {
            metrics.registry.register(pod.metrics())?;
        }
        Ok(metrics)
    }

    /// No label holds a caller's own text: `route` is the pattern that matched.
    pub(crate) fn answered(&self, method: &Method, route: &str, status: StatusCode, time: Duration) {
        let method =
            if matches!(*method, Method::GET | Method::PUT | Method::POST) { method.as_str() } else { "other" };
        self.requests.with_label_values(&[method, route, status.as_str()]).inc();
        self.durations.with_label_values(&[method, route]).observe(time.as_secs_f64());
    }

    pub(crate) fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
