//! Deletes by primary key, which the two servers need written differently.

use super::db::{Flavor, Session};
use super::sql::{Key, Script, predicate};
use super::tables::Table;

impl Script {
    /// Deletes one row for each primary key, and fails if one is missing.
    pub(super) fn delete<K: Key>(session: &Session<'_>, table: &Table, keys: impl IntoIterator<Item = K>) -> Self {
        Self::in_chunks(keys, true, |keys| delete_statement(session, table, keys))
    }

    /// Deletes those of the rows that exist.
    pub(super) fn delete_any<K: Key>(session: &Session<'_>, table: &Table, keys: impl IntoIterator<Item = K>) -> Self {
        Self::in_chunks(keys, false, |keys| delete_statement(session, table, keys))
    }
}

/// On a small table the optimizer would sooner scan, and a scan waits for other transactions' rows. A hint holds MySQL
/// to the keys. MariaDB has no such hint, and is held to them by a join.
fn delete_statement<K: Key>(session: &Session<'_>, table: &Table, keys: &[K]) -> String {
    if session.flavor() == Flavor::Mysql {
        return format!("DELETE /*+ INDEX(`{}` PRIMARY) */ FROM {table} WHERE {}", table.bare, predicate(keys));
    }
    // A caller's safe-update mode would take the list of keys for a scanned table.
    let setting = if session.is_callers() { "SET STATEMENT sql_safe_updates = 0 FOR " } else { "" };
    let columns = format!("{}, {}", K::PREFIX.join(", "), K::REST);
    let row = |key: &K| {
        let prefix: String = key.prefix().as_ref().iter().map(|value| format!("{value},")).collect();
        format!("({prefix}{})", key.rest())
    };
    format!(
        "{setting}DELETE {table} FROM (SELECT NULL AS {} UNION ALL VALUES {}) AS doomed \
         STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) USING ({columns})",
        columns.replace(", ", ", NULL AS "),
        keys.iter().map(row).collect::<Vec<_>>().join(",")
    )
}
