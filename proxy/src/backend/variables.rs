//! The session variables that follow a client from one connection to the next.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use holdup_wire::Change;
use holdup_wire::sql::Dialect;
use mysql_common::collations::{Collation, CollationId};

use super::defaults::Shown;

/// Anyone may set these, in any order, and each is all of its own state. Setting any other variable pins.
///
/// `character_set_connection` is missing because `collation_connection` implies it. The `tx_` names,
/// `max_statement_time` and `max_recursive_iterations` are MariaDB's.
const CARRIED: &str = "\
    auto_increment_increment auto_increment_offset autocommit big_tables block_encryption_mode character_set_client \
    character_set_results collation_connection completion_type cte_max_recursion_depth default_storage_engine \
    default_tmp_storage_engine default_week_format div_precision_increment eq_range_index_dive_limit explain_format \
    foreign_key_checks group_concat_max_len group_replication_consistency information_schema_stats_expiry \
    innodb_lock_wait_timeout interactive_timeout join_buffer_size lc_messages lc_time_names lock_wait_timeout \
    long_query_time max_execution_time max_heap_table_size max_recursive_iterations max_seeks_for_key max_sort_length \
    max_sp_recursion_depth max_statement_time net_read_timeout net_write_timeout optimizer_prune_level \
    optimizer_search_depth optimizer_switch range_optimizer_max_mem_size read_buffer_size read_rnd_buffer_size \
    session_track_gtids session_track_schema session_track_state_change session_track_system_variables \
    session_track_transaction_info sort_buffer_size sql_auto_is_null sql_big_selects sql_buffer_result sql_mode \
    sql_notes sql_quote_show_create sql_safe_updates sql_select_limit sql_warnings time_zone tmp_table_size \
    transaction_isolation transaction_read_only tx_isolation tx_read_only unique_checks wait_timeout";

static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| CARRIED.split(' ').collect());

/// What every pooled connection tracks. A client's own values of these only filter what it is told.
pub(crate) const TRACKING: [(&str, &str); 4] = [
    ("session_track_schema", "ON"),
    ("session_track_state_change", "ON"),
    ("session_track_system_variables", "*"),
    ("session_track_transaction_info", "CHARACTERISTICS"),
];

/// It shows only a character set, but has a collation that every column's definition tells. So it is carried as that
/// collation's id, which `SET` also takes.
pub(crate) const RESULTS: &str = "character_set_results";

const CLIENT: &str = "character_set_client";

/// A prepared statement keeps the meaning that these gave its text.
const FIXED_AT_PREPARE: [&str; 5] =
    ["character_set_client", "collation_connection", "div_precision_increment", "group_concat_max_len", "sql_mode"];

/// A value for every carried variable that the server has. None is ever left to `DEFAULT`, which is not the default.
#[derive(Debug, Clone)]
pub(crate) struct Variables {
    /// In the order of [`NAMES`].
    values: Vec<Option<Arc<str>>>,
    hash: u64,
    pub(crate) dialect: Dialect,
    pub(crate) wait_timeout: Duration,
    pub(crate) write_timeout: Duration,
    pub(crate) tracks_transactions: bool,
    /// With `sql_auto_is_null`, a plain `IS NULL` finds the row that the connection has just inserted.
    pub(crate) finds_inserted_row: bool,
    /// MySQL reports this variable after every statement, so the answer is kept.
    tracks_statement_id: bool,
    /// The values of [`FIXED_AT_PREPARE`] as one string, for quick comparison.
    pub(crate) parsing: Arc<str>,
    full_assignment: OnceLock<String>,
    /// `None` inside if these values will do.
    for_moved_read: OnceLock<Option<Arc<Self>>>,
}

impl PartialEq for Variables {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.values == other.values
    }
}

impl Eq for Variables {}

impl Hash for Variables {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

fn index(name: &str) -> Option<usize> {
    NAMES.binary_search(&name).ok()
}

fn is_plain(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_,:+-/=.* ".contains(&byte))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

fn lists(tracked: &str, name: &[u8]) -> bool {
    tracked.split(',').map(str::trim).any(|tracked| tracked == "*" || tracked.as_bytes().eq_ignore_ascii_case(name))
}

impl Variables {
    pub(crate) fn is_carried(name: &str) -> bool {
        index(name).is_some()
    }

    /// `SHOW VARIABLES` has the values in the form in which the server also reports changes.
    pub(super) fn new(shown: &Shown, is_mariadb: bool) -> Arc<Self> {
        Self::from_values(NAMES.iter().map(|name| Some(shown.get(*name)?.as_str().into())).collect(), is_mariadb)
    }

    /// Whether the server may cut short even a statement that takes no time.
    pub(crate) fn limits_time(&self) -> bool {
        ["max_execution_time", "max_statement_time"]
            .iter()
            .any(|name| self.get(name).contains(|c| matches!(c, '1'..='9')))
    }

    fn from_values(values: Vec<Option<Arc<str>>>, is_mariadb: bool) -> Arc<Self> {
        let get = |name| index(name).and_then(|index| values[index].as_deref()).unwrap_or_default();
        let seconds = |name| Duration::from_secs(get(name).parse().unwrap_or(u32::MAX).into());
        let mut hasher = DefaultHasher::new();
        values.hash(&mut hasher);
        Arc::new(Self {
            hash: hasher.finish(),
            dialect: Dialect::new(get("character_set_client"), get("sql_mode")).on_mariadb(is_mariadb),
            wait_timeout: seconds("wait_timeout"),
            write_timeout: seconds("net_write_timeout"),
            tracks_transactions: get("session_track_transaction_info") != "OFF",
            finds_inserted_row: matches!(get("sql_auto_is_null"), "ON" | "1"),
            tracks_statement_id: lists(get("session_track_system_variables"), b"statement_id"),
            parsing: FIXED_AT_PREPARE.map(get).join(" ").into(),
            full_assignment: OnceLock::new(),
            for_moved_read: OnceLock::new(),
            values,
        })
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        self.hash
    }

    /// Empty if the server has no such variable.
    pub(crate) fn get(&self, name: &str) -> &str {
        index(name).and_then(|index| self.values[index].as_deref()).unwrap_or_default()
    }

    /// Whether the variable is carried, and the server has it.
    pub(crate) fn has(&self, name: &str) -> bool {
        index(name).is_some_and(|index| self.values[index].is_some())
    }

    /// The character set in which the server sends messages.
    pub(crate) fn results_charset(&self) -> &'static str {
        self.results_collation().map_or("utf8mb4", |collation| collation.charset)
    }

    fn results_collation(&self) -> Option<Collation<'static>> {
        self.get(RESULTS).parse::<u16>().ok().map(|id| CollationId::from(id).into())
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        matches!(self.get(name), "ON" | "1")
    }

    /// Whether this value can be set again on another connection.
    pub(crate) fn can_carry(name: &str, value: &str) -> bool {
        // With this on, a plain `IS NULL` reads the last insert id.
        Self::is_carried(name) && is_plain(value) && !(name == "sql_auto_is_null" && matches!(value, "ON" | "1"))
    }

    /// A copy with these values, leaving out variables that the server lacks.
    pub(crate) fn with<'a>(self: &Arc<Self>, changes: impl IntoIterator<Item = (&'a str, &'a str)>) -> Arc<Self> {
        let mut values = None;
        for (index, value) in changes.into_iter().filter_map(|(name, value)| Some((index(name)?, value))) {
            if self.values[index].is_some() {
                values.get_or_insert_with(|| self.values.clone())[index] = Some(value.into());
            }
        }
        let changed = values.filter(|values| *values != self.values);
        changed.map_or_else(|| Arc::clone(self), |values| Self::from_values(values, self.dialect.is_mariadb()))
    }

    /// A copy that waits at most a second for a table's lock, which is the least that MySQL takes. A lock on a replica
    /// need not exist on the primary, which can answer instead.
    pub(crate) fn for_moved_read(self: &Arc<Self>) -> &Arc<Self> {
        const NAME: &str = "lock_wait_timeout";
        let shortened = || (!matches!(self.get(NAME), "" | "0" | "1")).then(|| self.with([(NAME, "1")]));
        self.for_moved_read.get_or_init(shortened).as_ref().unwrap_or(self)
    }

    /// A copy that reads SQL as `other` does.
    pub(crate) fn parsing_like(self: &Arc<Self>, other: &Self) -> Arc<Self> {
        self.with(FIXED_AT_PREPARE.map(|name| (name, other.get(name))))
    }

    /// The statement that gives these values to a session that has `current`, if any differ.
    pub(crate) fn assignment(&self, current: &Self) -> Option<String> {
        let differs = |index: usize| current.values[index].is_some() && self.values[index] != current.values[index];
        Some(self.assignment_of(differs, &[])).filter(|sql| !sql.is_empty())
    }

    /// The statement that gives any session the pool's tracking, and these values.
    pub(super) fn full_assignment(&self) -> &str {
        self.full_assignment.get_or_init(|| self.assignment_of(|_| true, &TRACKING))
    }

    fn assignment_of(&self, is_wanted: impl Fn(usize) -> bool, more: &[(&str, &str)]) -> String {
        // MariaDB gives results and parameters a collation only through `SET NAMES`, which sets three variables.
        let needs_names = self.dialect.is_mariadb() && [RESULTS, CLIENT].into_iter().filter_map(index).any(&is_wanted);
        let is_for_clients = |charset| !matches!(charset, "ucs2" | "utf16" | "utf16le" | "utf32");
        let names = self.results_collation().filter(|results| needs_names && is_for_clients(results.charset));
        let due = NAMES.iter().zip(&self.values).enumerate().filter_map(|(index, (name, value))| {
            let is_due = match *name {
                RESULTS if names.is_some() => false,
                CLIENT if names.as_ref().is_some_and(|names| names.charset == self.get(CLIENT)) => false,
                CLIENT | "collation_connection" if names.is_some() => true,
                _ => is_wanted(index) && TRACKING.iter().all(|(tracking, _)| tracking != name),
            };
            Some((*name, value.as_deref().filter(|_| is_due)?))
        });
        let sql = assignment(due.chain(more.iter().copied()));
        match names {
            Some(names) => sql.replacen("SET", &format!("SET NAMES {} COLLATE {},", names.charset, names.collation), 1),
            None => sql,
        }
    }

    /// Whether a client with these values has asked to hear of `change`.
    pub(crate) fn reports(&self, change: &Change<'_>) -> bool {
        match change {
            Change::Variable { name: b"statement_id", .. } => self.tracks_statement_id,
            Change::Variable { name, .. } => lists(self.get("session_track_system_variables"), name),
            Change::Schema(_) => self.is_on("session_track_schema"),
            Change::Something => self.is_on("session_track_state_change"),
            Change::Transaction(_) => self.tracks_transactions,
            Change::Characteristics(_) => self.get("session_track_transaction_info") == "CHARACTERISTICS",
            Change::Other => true,
        }
    }
}

/// A `SET` statement, or nothing for no values. It avoids `@@`: `@@transaction_isolation` lasts one transaction.
///
/// Its strings mean the same under any `collation_connection` and `sql_mode`.
pub(crate) fn assignment<'a>(values: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut sql = String::new();
    for (name, value) in values {
        sql.push_str(if sql.is_empty() { "SET SESSION" } else { "," });
        let is_number = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let _ = match value {
            "" if name == RESULTS => write!(sql, " {name} = NULL"),
            _ if is_number => write!(sql, " {name} = {value}"),
            _ if is_plain(value) && !value.is_empty() => write!(sql, " {name} = _utf8mb4'{value}'"),
            _ => write!(sql, " {name} = _utf8mb4 X'{}'", hex(value.as_bytes())),
        };
    }
    sql
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_sorted_for_the_search() {
        assert!(NAMES.is_sorted() && FIXED_AT_PREPARE.into_iter().all(Variables::is_carried));
    }

    #[test]
    fn only_what_differs_is_assigned_and_never_the_tracking() {
        let rows = ["character_set_results", "session_track_schema", "time_zone", "wait_timeout"]
            .map(|name| (name.to_owned(), "old".to_owned()));
        let old = Variables::new(&rows.into(), false);
        let new = old.with([
            ("character_set_results", ""),
            ("session_track_schema", "OFF"),
            ("wait_timeout", "5"),
            ("tx_isolation", "x"),
        ]);
        assert_eq!(new.assignment(&old).unwrap(), "SET SESSION character_set_results = NULL, wait_timeout = 5");
        assert_eq!(old.assignment(&old), None);
    }
}
