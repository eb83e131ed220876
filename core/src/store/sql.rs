//! Builds statements as text, since a batch's shape differs every time and could not be prepared.

use std::fmt::{self, Display, Write};
use std::str::FromStr;

use mysql_async::Row;
use mysql_async::prelude::{FromRow, FromValue};

use super::tables::Table;
use crate::{Error, Invalid, Result};

/// The database's clock in microseconds, whatever the session's time zone.
pub(super) const NOW: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";

/// Keys in one predicate. At 1,000 values MariaDB turns an `IN` list into a join, which may scan and lock other rows.
const KEYS_PER_STATEMENT: usize = 300;
const ROWS_PER_INSERT: usize = 2_000;
const BYTES_PER_STATEMENT: usize = 256 * 1024;

/// A user's text as a hexadecimal literal, which means the same in every SQL mode and character set.
pub(super) struct Text<'a, T: ?Sized>(pub(super) &'a T);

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

/// A value of an index's leading columns.
///
/// Neighbours that share their `prefix` are written as `a = 1 AND b IN (…)`, which the server plans much faster than a
/// list of long keys.
pub(super) trait Key {
    const PREFIX: &'static [&'static str];
    /// The other columns, separated by commas.
    const REST: &'static str;

    fn prefix(&self) -> impl AsRef<[u64]>;
    fn rest(&self) -> impl Display;
}

impl<K: Key> Key for &K {
    const PREFIX: &'static [&'static str] = K::PREFIX;
    const REST: &'static str = K::REST;

    fn prefix(&self) -> impl AsRef<[u64]> {
        K::prefix(self)
    }

    fn rest(&self) -> impl Display {
        K::rest(self)
    }
}

/// The condition that selects these keys. Writing to a string cannot fail, here and below.
pub(super) fn predicate<K: Key>(keys: &[K]) -> String {
    let mut sql = String::new();
    let (open, close) = if K::REST.contains(',') { ("(", ")") } else { ("", "") };
    for run in keys.chunk_by(|a, b| a.prefix().as_ref() == b.prefix().as_ref()) {
        sql.push_str(if sql.is_empty() { "(" } else { " OR " });
        for (column, value) in K::PREFIX.iter().zip(run[0].prefix().as_ref()) {
            let _ = write!(sql, "{column} = {value} AND ");
        }
        let _ = write!(sql, "{open}{}{close} IN (", K::REST);
        for (index, key) in run.iter().enumerate() {
            let _ = write!(sql, "{}{open}{}{close}", if index == 0 { "" } else { "," }, key.rest());
        }
        sql.push(')');
    }
    if sql.is_empty() { "FALSE".to_owned() } else { sql + ")" }
}

/// The same for any number of keys, in lists that are each short enough.
pub(super) fn long_predicate<K: Key>(keys: &[K]) -> String {
    let lists: Vec<_> = keys.chunks(KEYS_PER_STATEMENT).map(predicate).collect();
    if lists.is_empty() { predicate(keys) } else { format!("({})", lists.join(" OR ")) }
}

/// The condition for rows that sort after these values. MySQL makes no index range of a comparison of rows.
pub(super) fn after(key: &[(&str, &dyn Display)]) -> String {
    match key {
        [] => "TRUE".to_owned(),
        [(column, value)] => format!("{column} > {value}"),
        [(column, value), rest @ ..] => format!("({column} > {value} OR {column} = {value} AND {})", after(rest)),
    }
}

/// A select that overflows unless `condition` holds. The error keeps the server from the rest of the packet, and so from
/// `COMMIT`. MariaDB's `DO` would swallow it.
pub(super) fn select_or_fail(condition: impl Display) -> String {
    format!("SELECT ~0 + (({condition}) IS NOT TRUE)")
}

#[derive(Debug)]
pub(super) struct Statement {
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
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn append(&mut self, other: impl Into<Self>) {
        self.0.extend(other.into().0);
    }

    /// `head WHERE keys tail`, as often as it takes. Sorted keys are locked in order.
    pub(super) fn for_keys<K: Key>(head: &str, keys: impl IntoIterator<Item = K>, tail: &str) -> Self {
        Self::in_chunks(keys, false, |keys| format!("{head} WHERE {} {tail}", predicate(keys)))
    }

    /// `part UNION ALL part …`, as often as it takes.
    pub(super) fn union(parts: impl IntoIterator<Item: Display>) -> Self {
        Self::listing("(", parts, ") UNION ALL (", ")", KEYS_PER_STATEMENT)
    }

    pub(super) fn insert(table: &Table, columns: &str, rows: impl IntoIterator<Item: Display>, tail: &str) -> Self {
        Self::listing(&format!("INSERT INTO {table} ({columns}) VALUES "), rows, ",", tail, ROWS_PER_INSERT)
    }

    pub(super) fn in_chunks<K>(
        keys: impl IntoIterator<Item = K>,
        one_row_each: bool,
        sql: impl Fn(&[K]) -> String,
    ) -> Self {
        let statement =
            |keys: &[K]| Statement { sql: sql(keys), must_affect: one_row_each.then_some(keys.len() as u64) };
        Self(Vec::from_iter(keys).chunks(KEYS_PER_STATEMENT).map(statement).collect())
    }

    fn listing(
        head: &str,
        entries: impl IntoIterator<Item: Display>,
        separator: &str,
        tail: &str,
        most: usize,
    ) -> Self {
        let mut entries = entries.into_iter().peekable();
        let mut script = Self::default();
        while entries.peek().is_some() {
            let mut sql = head.to_owned();
            for (count, entry) in (1..).zip(entries.by_ref()) {
                let _ = write!(sql, "{}{entry}", if count == 1 { "" } else { separator });
                if count == most || sql.len() >= BYTES_PER_STATEMENT {
                    break;
                }
            }
            script.append(sql + tail);
        }
        script
    }
}

pub(super) fn columns<T: FromRow>(row: Row) -> Result<T> {
    T::from_row_opt(row).map_err(|_| unreadable("a column has another type"))
}

/// Takes a row's columns one by one.
pub(super) struct Columns<'a>(&'a mut Row, usize);

impl<'a> Columns<'a> {
    pub(super) fn of(row: &'a mut Row) -> Self {
        Self(row, 0)
    }

    pub(super) fn next<T: FromValue>(&mut self) -> Result<T> {
        self.1 += 1;
        self.0.take_opt(self.1 - 1).and_then(|value| value.ok()).ok_or_else(|| unreadable("a column has another type"))
    }
}

/// An item, a location or an id that was read from a table.
pub(super) fn name<T: FromStr<Err = Invalid>>(text: &str) -> Result<T> {
    text.parse().map_err(unreadable)
}

pub(crate) fn unreadable(cause: impl Display) -> Error {
    Error::Inconsistent(format!("a row cannot be read ({cause})"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ShopId;
    use crate::model::keys::{ReservationKey, StockKey};

    fn key(shop: u64, id: &str) -> ReservationKey {
        ReservationKey::new(ShopId(shop), &id.parse().unwrap())
    }

    #[test]
    fn text_leaves_nothing_for_the_server_to_interpret() {
        assert_eq!(Text("a'\\\0é").to_string(), "x'61275c00c3a9'");
        assert_eq!(Text(&"é".repeat(100)).to_string(), format!("x'{}'", "c3a9".repeat(100)));
    }

    #[test]
    fn every_key_keeps_its_shop() {
        let sql = predicate(&[key(1, "a"), key(1, "b"), key(2, "a")]);
        assert_eq!(sql, "(shop_id = 1 AND id IN (x'61',x'62') OR shop_id = 2 AND id IN (x'61'))");
        let stock = StockKey::new(ShopId(3), &"a".parse().unwrap(), &"b".parse().unwrap());
        assert_eq!(predicate(&[stock]), "(shop_id = 3 AND (item, location) IN ((x'61',x'62')))");
    }

    #[test]
    fn long_lists_are_split_in_order_and_whole() {
        let script = Script::for_keys("GET", (0..=KEYS_PER_STATEMENT as u64).map(|shop| key(shop, "a")), "END");
        assert_eq!(script.0.len(), 2);
        assert!(script.0[0].sql.ends_with("OR shop_id = 299 AND id IN (x'61')) END"));
        assert_eq!(script.0[1].sql, "GET WHERE (shop_id = 300 AND id IN (x'61')) END");
        assert!(Script::for_keys("GET", Vec::<ReservationKey>::new(), "END").is_empty());
    }
}
