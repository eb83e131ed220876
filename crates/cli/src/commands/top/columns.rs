//! The figures in the list of tags.

use holdup_proxy::stats::TagRow;

use crate::holds::figures::{amount, per_second, percent, time};

pub(super) struct Column {
    pub(super) heading: &'static str,
    /// Of a tag, in a window of this many seconds.
    pub(super) value: fn(&TagRow, f64) -> f64,
    pub(super) show: fn(f64) -> String,
}

/// A narrow terminal loses the last ones first.
pub(super) const COLUMNS: &[Column] = &[
    Column { heading: "conns", value: |tag, _| tag.connections, show: amount },
    Column { heading: "share", value: |tag, _| tag.share, show: percent },
    Column { heading: "idle", value: |tag, _| tag.idle_share(), show: percent },
    Column { heading: "lock wait", value: |tag, _| tag.lock_wait_share(), show: percent },
    Column { heading: "holds/s", value: |tag, window| per_second(tag.holds as f64, window), show: amount },
    Column { heading: "p99", value: |tag, _| tag.p99_ms / 1000.0, show: time },
    Column { heading: "oldest", value: |tag, _| tag.oldest_open_seconds, show: time },
    Column { heading: "wait p99", value: |tag, _| tag.wait_p99_ms / 1000.0, show: time },
    Column { heading: "waiting", value: |tag, _| tag.waiting as f64, show: |count| format!("{count}") },
    Column { heading: "held", value: |tag, _| tag.held_seconds, show: time },
    Column { heading: "reads/s", value: |tag, window| per_second(tag.reads as f64, window), show: amount },
    Column { heading: "txns/s", value: |tag, window| per_second(tag.transactions as f64, window), show: amount },
    Column { heading: "errors", value: |tag, _| tag.errors as f64, show: |count| format!("{count}") },
];
