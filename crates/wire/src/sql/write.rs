//! The table that a simple write changes, and so the triggers that it can fire.

use super::effects::table_name;
use super::tokens::{Cursor, tokens};
use super::{Dialect, TableName, Verb};

/// The table is named within this many bytes, unless a long comment comes first.
const HEAD_BYTES: usize = 1024;

/// An `INSERT`, `REPLACE`, `UPDATE` or `DELETE` of one table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SimpleWrite {
    /// As it was spelled.
    pub table: TableName,
    /// The events whose triggers it may fire. If there is only one, each changed row fires them.
    pub events: &'static [Verb],
}

impl SimpleWrite {
    /// `sql` is one whole statement.
    pub fn of(sql: &[u8], dialect: Dialect) -> Option<Self> {
        let tokens = tokens(&sql[..sql.len().min(HEAD_BYTES)], dialect);
        // The last token may be cut short.
        let is_cut = sql.len() > HEAD_BYTES;
        let mut rest = Cursor(&tokens[..tokens.len().saturating_sub(is_cut.into())]);
        let verb = rest.next()?.name()?;
        while rest.eat("low_priority|high_priority|delayed|quick|ignore|into") {}
        if verb == "delete" && !rest.eat("from") {
            return None;
        }
        let table = table_name(&mut rest).filter(|_| !(is_cut && rest.is_empty()))?;
        let may_update = || sql.windows(b"duplicate".len()).any(|word| word.eq_ignore_ascii_case(b"duplicate"));
        let events: &[Verb] = match &*verb {
            "insert" if may_update() => &[Verb::Insert, Verb::Update],
            "insert" => &[Verb::Insert],
            "replace" => &[Verb::Insert, Verb::Delete],
            "update" if rest.starts_with("set") => &[Verb::Update],
            "delete" if rest.is_empty() || rest.starts_with("where|order|limit|;") => &[Verb::Delete],
            _ => return None,
        };
        Some(Self { table, events })
    }
}
