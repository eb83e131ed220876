//! Numbers, as the page writes them too.

pub(crate) fn time(seconds: f64) -> String {
    match seconds {
        600.0.. => format!("{:.0} min", seconds / 60.0),
        100.0.. => format!("{seconds:.0} s"),
        1.0.. => format!("{seconds:.1} s"),
        0.1.. => format!("{:.0} ms", seconds * 1000.0),
        0.001.. => format!("{:.1} ms", seconds * 1000.0),
        _ => format!("{:.2} ms", seconds * 1000.0),
    }
}

pub(crate) fn amount(value: f64) -> String {
    match value {
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

/// What a finding costs. Over a long window that can be little, and must not read as nothing.
pub(crate) fn cost(connections: f64) -> String {
    if connections < 0.005 { "<0.01".into() } else { amount(connections) }
}

pub(crate) fn percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

/// Zero for an empty window.
pub(crate) fn per_second(total: f64, seconds: f64) -> f64 {
    if seconds > 0.0 { total / seconds } else { 0.0 }
}
