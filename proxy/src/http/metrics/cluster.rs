//! The families for each server, and for where reads went.

use super::{Families, one};
use crate::stats::{ClusterStats, PoolStats, Role, ServerStats};

impl Families {
    pub(super) fn add_cluster(&mut self, ClusterStats { servers, switches, reads }: &ClusterStats) {
        let each = |value: fn(&ServerStats) -> Option<f64>| {
            servers.iter().filter_map(move |server| Some((vec![("server", &*server.address)], value(server)?)))
        };
        let is_primary = each(|server| Some(f64::from(server.role == Role::Primary)));
        self.gauges("server_primary", "1 for the primary, and 0 for a replica.", is_primary);
        let states: Vec<_> = servers.iter().map(|server| (&server.address, server.state.to_string())).collect();
        let states = states.iter().map(|(server, state)| (vec![("server", server.as_str()), ("state", state)], 1.0));
        self.gauges("server_state", "1 for the state that the monitor last found.", states);
        let lag = each(|server| server.lag_seconds);
        self.gauges("server_lag_seconds", "How long a replica has lacked a transaction of the primary's.", lag);
        self.counters("primary_switches_total", "Times that another server became the primary.", one(*switches));

        let pools = |value: fn(PoolStats) -> u64| {
            servers
                .iter()
                .filter_map(move |server| Some((vec![("server", &*server.address)], value(server.pool?) as f64)))
        };
        self.gauges("server_open_connections", "Connections that the server's pool has.", pools(|pool| pool.open));
        self.gauges("server_lent_connections", "Those of them that clients hold.", pools(|pool| pool.lent));
        self.gauges("server_waiting", "Statements that wait for the server's pool.", pools(|pool| pool.waiting));

        let routes: Vec<_> = reads.iter().map(|reads| (reads, reads.route.to_string())).collect();
        let routes = routes
            .iter()
            .map(|(reads, route)| (vec![("conn_tag", &*reads.conn_tag), ("route", route)], reads.count as f64));
        self.counters(
            "routed_reads_total",
            "Reads that a replica answered, or why they stayed on the primary.",
            routes,
        );
    }
}
