//! Queries that are wholly about the connection, so that a pooling proxy answers them itself.

use std::ops::Range;

use super::SessionValue;
use super::tokens::Cursor;

/// A query that needs no backend connection, or none of the client's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Control {
    /// `SET TRANSACTION`, a plain `BEGIN`, or one after the other.
    Open(Vec<Opening>),
    /// A plain `COMMIT` or `ROLLBACK`.
    End,
    /// `KILL`.
    Kill {
        /// `KILL QUERY`, which leaves the connection open.
        only_query: bool,
        /// `None` stands for `CONNECTION_ID()`.
        target: Option<u64>,
    },
    /// `SHOW WARNINGS` or `SHOW ERRORS`.
    ShowConditions(Listing),
}

/// The conditions that `SHOW WARNINGS` or `SHOW ERRORS` lists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listing {
    /// Whether warnings and notes are left out.
    pub only_errors: bool,
    /// The rows that `LIMIT` keeps.
    pub rows: Range<u64>,
}

/// How a statement reads the conditions that an earlier query left. Ranges are places in the query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ConditionsRead {
    /// `SHOW WARNINGS` or `SHOW ERRORS`, as the statement with this index.
    Show(usize, Listing),
    /// `SHOW COUNT(*) WARNINGS` or `ERRORS`.
    Count(Range<usize>, SessionValue),
    /// `GET DIAGNOSTICS`, with each user variable and what it gets.
    Get(Range<usize>, Vec<(Range<usize>, Diagnostic)>),
    /// In a form or at a place where a proxy cannot stand in for the server.
    Other,
}

impl ConditionsRead {
    pub(super) fn recognise(index: usize, statement: Cursor<'_, '_>) -> Option<Self> {
        let place = statement.0.first()?.start..statement.0.last()?.end();
        let show = whole(statement, listing).map(|listing| Self::Show(index, listing));
        show.or_else(|| Some(Self::Count(place.clone(), whole(statement, count)?)))
            .or_else(|| Some(Self::Get(place, get_diagnostics(statement)?)))
    }
}

/// One step towards a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// `SET TRANSACTION`, for the next transaction only.
    Characteristics {
        /// The isolation level, as SQL.
        isolation: Option<&'static str>,
        /// `READ ONLY` or `READ WRITE`.
        read_only: Option<bool>,
    },
    /// `BEGIN` or `START TRANSACTION`.
    Begin {
        /// `READ ONLY`.
        read_only: bool,
    },
}

/// An item of `GET DIAGNOSTICS`. Conditions count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Diagnostic {
    /// `NUMBER`.
    Count,
    /// `ROW_COUNT`.
    RowCount,
    /// A condition's `MYSQL_ERRNO`.
    Code(u64),
    /// A condition's `MESSAGE_TEXT`.
    Message(u64),
    /// A condition's `RETURNED_SQLSTATE`.
    State(u64),
}

impl Control {
    /// What is in a versioned comment may not run, so only `KILL`, which the shell writes with one, may have any.
    pub(super) fn recognise(statements: &[Cursor<'_, '_>], is_versioned: bool) -> Option<Self> {
        match *statements {
            [only] if only.starts_with("kill") => whole(only, kill),
            _ if is_versioned => None,
            [only] => whole(only, characteristics)
                .or_else(|| whole(only, begin))
                .map(|opening| Self::Open(vec![opening]))
                .or_else(|| whole(only, end))
                .or_else(|| whole(only, listing).map(Self::ShowConditions)),
            [first, second] => Some(Self::Open(vec![whole(first, characteristics)?, whole(second, begin)?])),
            _ => None,
        }
    }
}

/// What `read` makes of a statement, if it uses all of it.
fn whole<'t, 'a, T>(mut rest: Cursor<'t, 'a>, read: impl FnOnce(&mut Cursor<'t, 'a>) -> Option<T>) -> Option<T> {
    read(&mut rest).filter(|_| rest.is_empty())
}

fn characteristics(rest: &mut Cursor<'_, '_>) -> Option<Opening> {
    const LEVELS: [&str; 4] = ["read uncommitted", "read committed", "repeatable read", "serializable"];
    rest.eat("set transaction").then_some(())?;
    let (mut isolation, mut read_only) = (None, None);
    loop {
        if isolation.is_none() && rest.eat("isolation level") {
            isolation = Some(LEVELS.into_iter().find(|level| rest.eat(level))?);
        } else if read_only.is_none() && rest.starts_with("read only|write") {
            read_only = Some(rest.starts_with("read only"));
            rest.eat("read only|write");
        } else {
            return None;
        }
        if !rest.eat(",") {
            return Some(Opening::Characteristics { isolation, read_only });
        }
    }
}

fn begin(rest: &mut Cursor<'_, '_>) -> Option<Opening> {
    let read_only = rest.eat("start transaction read only");
    (read_only || rest.eat("start transaction") || rest.eat("begin work") || rest.eat("begin"))
        .then_some(Opening::Begin { read_only })
}

fn end(rest: &mut Cursor<'_, '_>) -> Option<Control> {
    (rest.eat("commit|rollback work") || rest.eat("commit|rollback")).then_some(Control::End)
}

fn kill(rest: &mut Cursor<'_, '_>) -> Option<Control> {
    let only_query = rest.starts_with("kill query");
    let _ = rest.eat("kill query|connection") || rest.eat("kill");
    if rest.eat("connection_id ( )") {
        return Some(Control::Kill { only_query, target: None });
    }
    let is_enclosed = rest.eat("(");
    let mut id = *rest.next()?;
    (!is_enclosed || rest.eat(")")).then_some(())?;
    // Drivers that fill in placeholders themselves may quote the number.
    id.text = id.text.strip_prefix(b"'").and_then(|text| text.strip_suffix(b"'")).unwrap_or(id.text);
    Some(Control::Kill { only_query, target: Some(id.number()?) })
}

fn count(rest: &mut Cursor<'_, '_>) -> Option<SessionValue> {
    let errors = rest.eat("show count ( * ) errors").then_some(SessionValue::ErrorCount);
    errors.or_else(|| rest.eat("show count ( * ) warnings").then_some(SessionValue::WarningCount))
}

fn listing(rest: &mut Cursor<'_, '_>) -> Option<Listing> {
    let only_errors = rest.starts_with("show errors");
    rest.eat("show warnings|errors").then_some(())?;
    let (mut offset, mut count) = (0, u64::MAX);
    if rest.eat("limit") {
        count = rest.next()?.number()?;
        if rest.eat(",") {
            (offset, count) = (count, rest.next()?.number()?);
        } else if rest.eat("offset") {
            offset = rest.next()?.number()?;
        }
    }
    Some(Listing { only_errors, rows: offset..offset.saturating_add(count) })
}

fn get_diagnostics(mut rest: Cursor<'_, '_>) -> Option<Vec<(Range<usize>, Diagnostic)>> {
    (rest.eat("get current diagnostics") || rest.eat("get diagnostics")).then_some(())?;
    let condition = if rest.eat("condition") { Some(rest.next()?.number()?) } else { None };
    let item = |item: &mut Cursor<'_, '_>| {
        let variable = item.user_variable().filter(|_| item.eat("="))?;
        let diagnostic = match (&*item.next()?.name()?, condition) {
            ("number", None) => Diagnostic::Count,
            ("row_count", None) => Diagnostic::RowCount,
            ("mysql_errno", Some(number)) => Diagnostic::Code(number),
            ("message_text", Some(number)) => Diagnostic::Message(number),
            ("returned_sqlstate", Some(number)) => Diagnostic::State(number),
            _ => return None,
        };
        Some((variable, diagnostic))
    };
    rest.list().map(|one| whole(one, item)).collect()
}
