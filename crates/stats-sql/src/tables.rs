//! The tables. Their columns are the keys that `holdup --json report` prints.

use holdup_proxy::stats::Report;
use serde::Serialize;

use crate::refusal::Refusal;
use crate::value::Kind::{Integer, Real, Text};
use crate::value::{Kind, Value};

/// The name of the one schema.
pub(crate) const SCHEMA: &str = "stats";

pub(crate) type Columns = &'static [(&'static str, Kind)];

pub(crate) struct Table {
    pub(crate) name: &'static str,
    pub(crate) columns: Columns,
    read: fn(&Report, Columns) -> Vec<Vec<Value>>,
}

pub(crate) const TABLES: &[Table] = &[
    Table {
        name: "conn_tags",
        read: |report, columns| cells(&report.tags, columns),
        columns: &[
            ("conn_tag", Text),
            ("held_seconds", Real),
            ("idle_seconds", Real),
            ("busy_seconds", Real),
            ("share", Real),
            ("connections", Real),
            ("holds", Integer),
            ("p50_ms", Real),
            ("p99_ms", Real),
            ("max_ms", Real),
            ("open_holds", Integer),
            ("oldest_open_seconds", Real),
            ("reads", Integer),
            ("writes", Integer),
            ("transactions", Integer),
            ("errors", Integer),
            ("wait_seconds", Real),
            ("wait_p99_ms", Real),
            ("refusals", Integer),
            ("pins", Integer),
            ("lock_wait_seconds", Real),
            ("waiting", Integer),
            ("oldest_wait_seconds", Real),
        ],
    },
    Table {
        name: "findings",
        read: |report, columns| cells(&report.findings, columns),
        columns: &[
            ("kind", Text),
            ("conn_tag", Text),
            ("statement", Text),
            ("seconds", Real),
            ("connections", Real),
            ("count", Integer),
            ("user", Text),
            ("host", Text),
            ("reason", Text),
            ("summary", Text),
            ("fix", Text),
            ("trace_id", Text),
            ("source", Text),
            ("chain", Text),
        ],
    },
    Table {
        name: "holds",
        read: |report, columns| cells(&report.holds, columns),
        columns: &[
            ("conn_tag", Text),
            ("state", Text),
            ("held_seconds", Real),
            ("idle_seconds", Real),
            ("statements", Integer),
            ("user", Text),
            ("client", Text),
            ("thread_id", Integer),
            ("ended_seconds_ago", Real),
            ("statement", Text),
            ("backend", Text),
            ("local_port", Integer),
            ("started_microseconds", Integer),
            ("trace_id", Text),
            ("source", Text),
            ("proxy", Text),
        ],
    },
    Table {
        name: "statements",
        read: |report, columns| cells(&report.statements, columns),
        columns: &[
            ("conn_tag", Text),
            ("statement", Text),
            ("runs", Integer),
            ("busy_seconds", Real),
            ("lock_wait_seconds", Real),
            ("connections", Real),
            ("mean_ms", Real),
        ],
    },
    Table {
        name: "lock_waits",
        read: |report, columns| cells(&report.lock_waits, columns),
        columns: &[("conn_tag", Text), ("by", Text), ("seconds", Real)],
    },
];

impl Table {
    /// `name` is as the query has it, perhaps with backticks and the schema.
    pub(crate) fn named(name: &str) -> Result<&'static Self, Refusal> {
        let plain = name.replace('`', "").to_ascii_lowercase();
        let plain = plain.split_once('.').filter(|(schema, _)| *schema == SCHEMA).map_or(&*plain, |(_, table)| table);
        TABLES.iter().find(|table| table.name == plain).ok_or_else(|| Refusal::UnknownTable(name.to_owned()))
    }

    pub(crate) fn rows(&self, report: &Report) -> Vec<Vec<Value>> {
        (self.read)(report, self.columns)
    }
}

fn cells(rows: &[impl Serialize], columns: Columns) -> Vec<Vec<Value>> {
    let cell = |json: &serde_json::Value| json.as_str().map_or_else(|| Value::of_number(json.as_f64()), Value::from);
    let objects = rows.iter().filter_map(|row| serde_json::to_value(row).ok());
    objects.map(|object| columns.iter().map(|(name, _)| cell(&object[name])).collect()).collect()
}
