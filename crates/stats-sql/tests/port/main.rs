//! The port, through a driver, the mysql shell and bare sockets.
#![cfg(test)]

mod guard;
mod queries;

use holdup_proxy::stats::Stats;
use holdup_stats_sql::StatsPort;
use serde_json::json;

/// Three tags over ten seconds, one finding and one open hold.
fn figures() -> Stats {
    let none = json!({"sum_seconds": 0, "microsecond_counts": []});
    let tag = |name: &str, busy: f64, idle: f64, reads: u64| {
        json!({
            "conn_tag": name, "busy_seconds": busy, "idle_seconds": idle, "reads": reads, "writes": 0, "transactions": 0,
            "errors": 0, "open_holds": 0, "oldest_open_seconds": 0, "holds": none, "waits": none, "refusals": 0, "pins": {},
        })
    };
    let mut stats = serde_json::to_value(Stats::default()).unwrap();
    stats["window_seconds"] = 10.into();
    stats["tags"] = json!([tag("checkout", 1.0, 29.0, 5), tag("cart_add", 7.5, 0.0, 900), tag("it's é", 2.0, 0.5, 5)]);
    stats["findings"] = json!([{
        "kind": "idle_in_transaction", "conn_tag": "checkout", "statement": "BEGIN", "seconds": 29, "count": 58, "occasions": 58,
    }]);
    stats["longest_holds"] = json!([{
        "conn_tag": "checkout", "state": "idle", "held_seconds": 0.5, "idle_seconds": 0.25, "statements": 1, "user": "app",
        "client": "10.0.0.7:4000", "thread_id": 81, "statement": "BEGIN",
    }]);
    stats["lock_waits"] = json!([{"conn_tag": "cart_add", "by": "checkout", "seconds": 3}]);
    stats["statements"] = json!([holdup_proxy::stats::StatementStats::default()]);
    serde_json::from_value(stats).unwrap()
}

fn start() -> StatsPort {
    StatsPort::start(([127, 0, 0, 1], 0).into(), figures).unwrap()
}
