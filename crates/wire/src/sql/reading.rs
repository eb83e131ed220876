//! Whether a query is a plain read, which any server with the same data answers alike.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::lexer::Kind;
use super::step::verb;
use super::tokens::{Cursor, Token, statements, tokens};
use super::{Dialect, Verb};

/// The keywords that a parenthesis may follow, and the built-in functions that use nothing of their server or connection.
///
/// `FOUND_ROWS` and `ROW_COUNT` are here because a pooling proxy supplies their values.
static PLAIN_CALLS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("plain_calls.txt").split_ascii_whitespace().collect());

pub(super) fn is_plain_call(name: &str) -> bool {
    PLAIN_CALLS.contains(name)
}

/// These describe one server, or are not replicated.
const SYSTEM_SCHEMAS: [&str; 4] = ["information_schema", "performance_schema", "mysql", "sys"];

/// Why a query is not a plain read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NotPlain {
    /// One of its statements is no `SELECT`.
    OtherStatement,
    /// It takes, releases or looks at locks.
    Locks,
    /// It uses a user variable, `INTO`, a sequence, or the connection's own ids.
    SessionState,
    /// It reads a system variable or a system schema.
    ServerState,
}

/// What a query's text tells of where it may run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reading {
    /// The first reason why it is not a plain read.
    pub not_plain: Option<NotPlain>,
    /// The other functions that it calls, in lower case: stored ones, loadable ones, and built-in ones like `VERSION`.
    pub functions: Vec<String>,
    /// Whether it may read rows from the snapshot of an open read-only transaction.
    pub uses_snapshot: bool,
}

impl Reading {
    /// Looks at a whole query.
    pub fn of(sql: &[u8], dialect: Dialect) -> Self {
        let tokens = tokens(sql, dialect);
        let (mut reading, mut end, mut has_left_transaction) = (Self::default(), 0, false);
        for statement in statements(&tokens) {
            let (Some(first), Some(last)) = (statement.0.first(), statement.0.last()) else { continue };
            // A verb in a versioned comment may not be the one that runs.
            let gap = &sql[std::mem::replace(&mut end, last.end())..first.start];
            let is_versioned = [&b"/*!"[..], b"/*M!"].iter().any(|mark| memchr::memmem::find(gap, mark).is_some());
            if is_versioned || verb(statement).0 != Verb::Select {
                reading.not_plain.get_or_insert(NotPlain::OtherStatement);
            }
            (0..statement.0.len()).for_each(|index| reading.read_token(statement, index));
            has_left_transaction |=
                statement.starts_with("commit|rollback|begin|start") && !statement.contains("to|not");
            reading.uses_snapshot |= !has_left_transaction && uses_snapshot(statement);
        }
        if end == 0 {
            reading.not_plain = Some(NotPlain::OtherStatement);
        }
        reading
    }

    /// Whether a name is that of a schema which describes one server.
    pub fn is_system_schema(name: &[u8]) -> bool {
        SYSTEM_SCHEMAS.iter().any(|schema| name.eq_ignore_ascii_case(schema.as_bytes()))
    }

    fn read_token(&mut self, statement: Cursor<'_, '_>, index: usize) {
        let (here, token) = (Cursor(&statement.0[index..]), &statement.0[index]);
        let is_before = |symbol| here.0.get(1).is_some_and(|next| next.kind == Kind::Symbol(symbol));
        let previous = statement.0[..index].last();
        let found = match token.kind {
            Kind::Symbol(b'@') => Some(if is_before(b'@') { NotPlain::ServerState } else { NotPlain::SessionState }),
            Kind::Symbol(_) | Kind::Text => None,
            _ if is_before(b'.') => {
                token.spelling().is_some_and(Self::is_system_schema).then_some(NotPlain::ServerState)
            }
            _ if is_before(b'(') => self.read_call(token, previous),
            _ if is_lock_clause(here) => Some(NotPlain::Locks),
            _ if token.is("into|nextval|currval") || here.starts_with("next|previous value") => {
                Some(NotPlain::SessionState)
            }
            _ => None,
        };
        self.not_plain = self.not_plain.or(found);
    }

    fn read_call(&mut self, token: &Token<'_>, previous: Option<&Token<'_>>) -> Option<NotPlain> {
        let name = token.name()?;
        match &*name {
            "get_lock" | "release_lock" | "release_all_locks" | "is_free_lock" | "is_used_lock" => {
                Some(NotPlain::Locks)
            }
            "last_insert_id" | "connection_id" | "nextval" | "lastval" | "setval" => Some(NotPlain::SessionState),
            _ => {
                let is_qualified = previous.is_some_and(|previous| previous.is("."));
                // After these words the parenthesis has a table's columns or a type's length.
                let is_no_call = previous.is_some_and(|previous| previous.is("with|recursive|as"));
                if !is_no_call && (is_qualified || !is_plain_call(&name)) {
                    self.functions.push(name);
                }
                None
            }
        }
    }
}

fn is_lock_clause(here: Cursor<'_, '_>) -> bool {
    here.starts_with("for update|share") || here.starts_with("lock in")
}

/// A write fails in a read-only transaction, and a locking read takes the latest rows.
fn uses_snapshot(statement: Cursor<'_, '_>) -> bool {
    let rests = || (0..statement.0.len()).map(|index| Cursor(&statement.0[index..]));
    let has_table = rests().any(|rest| rest.starts_with("from|table") && !rest.starts_with("from dual"));
    match verb(statement).0 {
        Verb::Select => has_table && !rests().any(is_lock_clause),
        Verb::Other => has_table || statement.starts_with("call|execute|handler|checksum"),
        _ => false,
    }
}
