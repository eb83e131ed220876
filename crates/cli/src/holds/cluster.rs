//! The part of a report about replicas.

use holdup_proxy::stats::{ReadRoute, Report, RoutedReads, ServerStats};

use super::Document;
use super::figures::{percent, time};

impl Document {
    pub(crate) fn cluster(&mut self, report: &Report, top: usize) {
        let cluster = &report.cluster;
        if cluster.servers.len() < 2 {
            return;
        }
        self.heading("Servers");
        let row = |server: &ServerStats| {
            vec![
                self.quote(&server.address),
                server.role.to_string(),
                server.state.to_string(),
                server.lag_seconds.map(time).unwrap_or_default(),
                server.pool.map(|pool| format!("{} of {}", pool.lent, pool.size)).unwrap_or_default(),
                server.pool.map(|pool| pool.waiting.to_string()).unwrap_or_default(),
            ]
        };
        let rows: Vec<_> = cluster.servers.iter().map(row).collect();
        self.table(&["server", "role", "state", ">lag", ">lent", ">waiting"], &rows);

        let total = |routes: &[RoutedReads]| routes.iter().map(|reads| reads.count).sum::<u64>();
        let mut tags: Vec<_> = cluster.reads.chunk_by(|a, b| a.conn_tag == b.conn_tag).collect();
        if tags.is_empty() {
            return;
        }
        tags.sort_by_key(|routes| std::cmp::Reverse(total(routes)));
        self.heading("Where reads went");
        let row = |routes: &&[RoutedReads]| {
            let (moved, stayed): (Vec<_>, Vec<_>) =
                routes.iter().cloned().partition(|reads| reads.route == ReadRoute::Replica);
            let reasons: Vec<_> = stayed.iter().map(|reads| format!("{} {}", reads.route, reads.count)).collect();
            let share = percent(total(&moved) as f64 / total(routes) as f64);
            vec![self.quote(&routes[0].conn_tag), total(routes).to_string(), share, reasons.join(", ")]
        };
        let rows: Vec<_> = tags.iter().take(top).map(row).collect();
        self.table(&["conn_tag", ">reads", ">on replicas", "why the others stayed"], &rows);
        self.omitted(tags.len(), top);
    }
}
