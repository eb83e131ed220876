//! Builds statements as text, since a batch's shape differs every time and could not be prepared.

use std::fmt::{self, Display, Write};

use mysql_async::Row;
use mysql_async::prelude::FromRow;

use super::Session;
use super::server::Flavor;
use crate::schema::Table;
use crate::{Error, Result};

/// The database's clock in microseconds, whatever the session's time zone.
pub(crate) const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";

/// Keys in one predicate. At 1,000 values MariaDB turns an `IN` list into a join, which may scan and lock other rows.
const KEYS_PER_STATEMENT: usize = 300;
const ROWS_PER_INSERT: usize = 2_000;
const BYTES_PER_STATEMENT: usize = 256 * 1024;

/// A user's text as a hexadecimal literal, which means the same in every SQL mode and character set.
pub(crate) struct Text<'a, T: ?Sized>(pub(crate) &'a T);

impl<T: AsRef<str> + ?Sized> Display for Text<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        let mut digits = [[0; 2]; 64];
        f.write_str("x'")?;
        for bytes in self.0.as_ref().as_bytes().chunks(digits.len()) {
            for (pair, byte) in digits.iter_mut().zip(bytes) {
                *pair = [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]];
            }
            f.write_str(str::from_utf8(digits[..bytes.len()].as_flattened()).map_err(|_| fmt::Error)?)?;
        }
        f.write_str("'")
    }
}

#[derive(Debug)]
pub(crate) struct Statement {
    pub(super) sql: String,
    /// How many rows it must affect. Any other number fails the transaction.
    pub(super) must_affect: Option<u64>,
}

/// Statements that are sent together, in as few round trips as their size allows.
#[derive(Debug, Default)]
pub(crate) struct Script(pub(super) Vec<Statement>);

impl From<String> for Script {
    fn from(sql: String) -> Self {
        Self(vec![Statement { sql, must_affect: None }])
    }
}

impl Script {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn append(&mut self, other: impl Into<Self>) {
        self.0.extend(other.into().0);
    }

    /// `head (key, key, …) tail`, as often as it takes. Sorted keys are locked in order.
    pub(crate) fn for_keys(head: &str, keys: impl IntoIterator<Item: Display>, tail: &str) -> Self {
        Self::listing(&format!("{head} ("), keys, ",", &format!(") {tail}"), KEYS_PER_STATEMENT, false)
    }

    /// `part UNION ALL part …`, as often as it takes.
    pub(crate) fn union(parts: impl IntoIterator<Item: Display>) -> Self {
        Self::listing("(", parts, ") UNION ALL (", ")", KEYS_PER_STATEMENT, false)
    }

    pub(crate) fn insert(table: &Table, columns: &str, rows: impl IntoIterator<Item: Display>, tail: &str) -> Self {
        Self::listing(&format!("INSERT INTO {table} ({columns}) VALUES "), rows, ",", tail, ROWS_PER_INSERT, false)
    }

    /// Deletes one row for each value of the primary key `key`, and fails if one is missing.
    pub(crate) fn delete(
        session: &Session<'_>,
        table: &Table,
        key: &str,
        keys: impl IntoIterator<Item: Display>,
    ) -> Self {
        Self::delete_within(session, table, "TRUE", key, keys)
    }

    /// The same, where `prefix` fixes the columns before `key`. The server plans short keys much faster.
    pub(crate) fn delete_within(
        session: &Session<'_>,
        table: &Table,
        prefix: &str,
        key: &str,
        keys: impl IntoIterator<Item: Display>,
    ) -> Self {
        let (head, tail) = around_doomed_keys(session, table, key, prefix);
        Self::listing(&head, keys, ",", &tail, KEYS_PER_STATEMENT, true)
    }

    /// Deletes those of the rows that exist and meet `condition`.
    pub(crate) fn delete_if(
        session: &Session<'_>,
        table: &Table,
        key: &str,
        keys: impl IntoIterator<Item: Display>,
        condition: &str,
    ) -> Self {
        let (head, tail) = around_doomed_keys(session, table, key, condition);
        Self::listing(&head, keys, ",", &tail, KEYS_PER_STATEMENT, false)
    }

    fn listing(
        head: &str,
        entries: impl IntoIterator<Item: Display>,
        separator: &str,
        tail: &str,
        most: usize,
        one_row_each: bool,
    ) -> Self {
        let mut entries = entries.into_iter().peekable();
        let mut statements = Vec::new();
        while entries.peek().is_some() {
            let mut sql = head.to_owned();
            let mut count = 0;
            for entry in entries.by_ref() {
                // Writing to a string cannot fail.
                let _ = write!(sql, "{}{entry}", if count == 0 { "" } else { separator });
                count += 1;
                if count == most || sql.len() >= BYTES_PER_STATEMENT {
                    break;
                }
            }
            sql.push_str(tail);
            statements.push(Statement { sql, must_affect: one_row_each.then_some(count as u64) });
        }
        Self(statements)
    }
}

/// On a small table the optimizer would sooner scan, and a scan waits for other transactions' rows. A hint holds MySQL
/// to the keys. MariaDB has no such hint, and is held to them by a join.
fn around_doomed_keys(session: &Session<'_>, table: &Table, key: &str, condition: &str) -> (String, String) {
    match session.flavor() {
        Flavor::Mysql => (
            format!("DELETE /*+ INDEX(`{}` PRIMARY) */ FROM {table} WHERE ({key}) IN (", table.bare),
            format!(") AND {condition}"),
        ),
        Flavor::Mariadb { .. } => {
            // A caller's safe-update mode would take the list of keys for a scanned table.
            let prefix = if session.is_callers() { "SET STATEMENT sql_safe_updates = 0 FOR " } else { "" };
            let names = key.replace(", ", ", NULL AS ");
            (
                format!("{prefix}DELETE {table} FROM (SELECT NULL AS {names} UNION ALL VALUES "),
                format!(") AS doomed STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) USING ({key}) WHERE {condition}"),
            )
        }
    }
}

pub(crate) fn columns<T: FromRow>(row: Row) -> Result<T> {
    T::from_row_opt(row).map_err(|_| unreadable("a column has another type"))
}

pub(crate) fn unreadable(cause: impl Display) -> Error {
    Error::Inconsistent(format!("a row cannot be read ({cause})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_leaves_nothing_for_the_server_to_interpret() {
        assert_eq!(Text("a'\\\0é").to_string(), "x'61275c00c3a9'");
        assert_eq!(Text(&"é".repeat(100)).to_string(), format!("x'{}'", "c3a9".repeat(100)));
    }

    #[test]
    fn long_lists_are_split_in_order_and_whole() {
        let script = Script::for_keys("IN", 0..=KEYS_PER_STATEMENT, "END");
        assert_eq!(script.0.len(), 2);
        assert!(script.0[0].sql.starts_with("IN (0,1,") && script.0[0].sql.ends_with(",299) END"));
        assert_eq!(script.0[1].sql, "IN (300) END");
        assert!(Script::for_keys("IN", 0..0, "END").is_empty());
    }
}
