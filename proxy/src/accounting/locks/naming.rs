//! Says who a connection is, and which of its statements took a lock.

use std::collections::HashMap;
use std::sync::Arc;

use holdup_wire::sql::{Dialect, QueryText, Scanner, Summary, TagKeys};

use super::graph::{Event, Holder, LockKind, Queue, ThreadId};
use super::server::Process;
use crate::accounting::findings::{Shape, without_controls};
use crate::accounting::holds::{Commands, LocalHold};
use crate::stats::{Example, FindingKind, Subject, UNKNOWN, UNTAGGED};

/// The server cuts a statement's text at 1,024 bytes by default, so one about that long may be only a start.
const SURELY_WHOLE_BYTES: usize = 1000;

/// A statement that the server remembers, with its literals gone.
struct Remembered {
    events: Option<(Event, u64)>,
    summary: Summary,
    shape: Shape,
    source: Option<String>,
    /// Whether its end was left unread.
    is_ambiguous: bool,
}

struct Remote {
    user: String,
    host: String,
    statements: Vec<Remembered>,
}

/// All that is known of the connections in one sample.
pub(super) struct Directory<'a> {
    /// As the sample began.
    pub(super) commands: &'a Commands,
    holds: HashMap<ThreadId, LocalHold>,
    remotes: HashMap<ThreadId, Remote>,
}

/// A statement that may have taken a lock.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    text: &'a str,
    source: Option<&'a str>,
    may_lock_rows: bool,
}

impl Remembered {
    fn candidate(&self) -> Candidate<'_> {
        let may_lock_rows = self.summary.writes > 0 || self.summary.locks_or_calls || self.is_ambiguous;
        Candidate { text: self.shape.text(), source: self.source.as_deref(), may_lock_rows }
    }

    fn covers(&self, event: Event) -> bool {
        self.events.is_some_and(|(first, last)| first.thread == event.thread && (first.id..=last).contains(&event.id))
    }
}

impl Candidate<'_> {
    fn names(&self, table: &str) -> bool {
        let mut words = self.text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | '$'));
        !table.is_empty() && words.any(|word| word.eq_ignore_ascii_case(table))
    }
}

/// The start of `sql` that every dialect cuts into the same strings and comments. The server does not tell a session's
/// `sql_mode`, and under the wrong one the inside of a string would be shown as SQL.
fn unambiguous_start(sql: &str) -> &str {
    let end = ["\\'", "\\\"", "/*M!"].into_iter().filter_map(|mark| sql.find(mark)).min();
    &sql[..end.unwrap_or(sql.len())]
}

/// The first statement on a table takes its metadata lock. Of several that lock its rows, any may be the one.
fn deduce<'a>(statements: impl Iterator<Item = Candidate<'a>>, queue: &Queue) -> Option<Candidate<'a>> {
    let able: Vec<_> = statements.filter(|it| it.may_lock_rows || queue.kind == LockKind::Metadata).collect();
    let named: Vec<_> = able.iter().filter(|it| it.names(&queue.table)).copied().collect();
    match queue.kind {
        LockKind::Metadata => named.first().copied(),
        // A procedure, a trigger or a foreign key locks rows of a table that the statement does not name.
        LockKind::Row => {
            let (first, others) = if named.is_empty() { able.split_first()? } else { named.split_first()? };
            others.iter().all(|other| other.text == first.text).then_some(*first)
        }
    }
}

impl<'a> Directory<'a> {
    pub(super) fn new(
        commands: &'a Commands,
        holds: HashMap<ThreadId, LocalHold>,
        processes: HashMap<ThreadId, Process>,
        tag_keys: &Arc<TagKeys>,
    ) -> Self {
        let (mut scanner, dialect) = (Scanner::new(Arc::clone(tag_keys)), Dialect::default());
        let remotes = processes.into_iter().map(|(thread, Process { user, host, statements })| {
            let statements = statements.iter().map(|statement| {
                let sql = unambiguous_start(&statement.sql).as_bytes();
                let is_ambiguous = sql.len() < statement.sql.len();
                let is_whole = !is_ambiguous && sql.len() < SURELY_WHOLE_BYTES;
                let query = QueryText { sql, is_whole, is_prepared: false, dialect };
                scanner.start(dialect);
                scanner.feed(sql);
                let summary = scanner.finish();
                let source = summary.source.and_then(|_| query.source_location());
                Remembered { events: statement.events, summary, shape: Shape::of(&query), source, is_ambiguous }
            });
            let (user, host) = (without_controls(&user), without_controls(&host));
            (thread, Remote { user, host, statements: statements.collect() })
        });
        Self { commands, holds, remotes: remotes.collect() }
    }

    /// The statements that the server remembers, from the one that took the lock if that is among them.
    fn remembered(&self, holder: Holder) -> (Option<&Remembered>, &[Remembered]) {
        let all = self.remotes.get(&holder.thread).map_or(&[][..], |remote| &remote.statements);
        match holder.event.and_then(|event| all.iter().rposition(|statement| statement.covers(event))) {
            Some(index) => (all.get(index), &all[index..]),
            // Earlier ones may be from other transactions, and so from other callers.
            None => (None, &all[all.len().saturating_sub(1)..]),
        }
    }

    /// The subject of its finding, but for the statement.
    pub(super) fn caller(&self, holder: Holder) -> Subject {
        let named = |tag: &str| Subject::new(FindingKind::BlocksOthers, tag, "");
        if let Some(hold) = self.holds.get(&holder.thread) {
            let origin = hold.origin.as_ref().filter(|_| &*hold.tag == UNTAGGED);
            return Subject {
                user: origin.map(|it| it.user.clone()),
                host: origin.map(|it| it.host),
                ..named(&hold.tag)
            };
        }
        // On a busy row the holder changes faster than a sample can follow.
        if let Some(command) = self.commands.get(&holder.thread) {
            return named(&command.runner);
        }
        let tag = self.remembered(holder).1.iter().rev().find_map(|statement| statement.summary.tag);
        match (tag, self.remotes.get(&holder.thread)) {
            (Some(tag), _) => named(tag.as_str()),
            (None, Some(Remote { user, host, .. })) => {
                Subject { user: Some(user.clone()), host: host.parse().ok(), ..named(&format!("{user}@{host}")) }
            }
            (None, None) => named(UNKNOWN),
        }
    }

    /// The shape of the statement that took the lock, which is empty if that cannot be known.
    pub(super) fn statement(&self, holder: Holder, queue: &Queue) -> (String, Example) {
        let (hold, (exact, since)) = (self.holds.get(&holder.thread), self.remembered(holder));
        // The proxy has read its own clients' statements in their own dialect.
        let exact = exact.filter(|exact| !exact.is_ambiguous || hold.is_none()).map(Remembered::candidate);
        let found = match (exact, hold, self.commands.get(&holder.thread)) {
            (Some(exact), ..) => {
                // A row lock has the event of the first lock on its page, so a later statement may have taken it.
                let may_be_the_one =
                    |later: Candidate<'_>| later.may_lock_rows && later.text != exact.text && later.names(&queue.table);
                let is_in_doubt =
                    queue.kind == LockKind::Row && since.iter().map(Remembered::candidate).any(may_be_the_one);
                (!is_in_doubt).then_some(exact)
            }
            (None, Some(hold), _) => {
                let statements = hold.statements.iter().map(|statement| Candidate {
                    text: statement.shape.text(),
                    source: statement.source.as_deref(),
                    may_lock_rows: statement.may_lock_rows,
                });
                deduce(statements, queue)
            }
            (None, None, Some(command)) => {
                let text = command.shape.as_deref().map(Shape::text);
                deduce(text.map(|text| Candidate { text, source: None, may_lock_rows: true }).into_iter(), queue)
            }
            (None, None, None) => deduce(since.iter().map(Remembered::candidate), queue),
        };
        let trace_id = hold.map_or_else(|| since.iter().rev().find_map(|it| it.summary.trace_id), |hold| hold.trace_id);
        let example = Example::new(trace_id, found.and_then(|found| found.source));
        (found.map(|found| found.text).unwrap_or_default().to_owned(), example)
    }
}
