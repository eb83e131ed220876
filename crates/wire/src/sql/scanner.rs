//! Sums up a query: its tag, and what its statements do.

use std::ops::Range;
use std::sync::Arc;

use super::fingerprint::Fingerprinter;
use super::lexer::{Kind, Lexer, Sink};
use super::tag::TagReader;
use super::{Dialect, Fingerprint, SourceId, Tag, TagKeys, TraceId};

/// What a statement does, going by its leading keyword.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Verb {
    /// `SELECT`, `TABLE` or `VALUES`.
    Select,
    /// `SHOW`, `EXPLAIN` or `DESCRIBE`.
    Show,
    /// `INSERT` or `REPLACE`.
    Insert,
    /// `UPDATE`.
    Update,
    /// `DELETE`.
    Delete,
    /// `LOAD DATA` or `LOAD XML`.
    Load,
    /// `CREATE`, `ALTER`, `DROP`, `RENAME` or `TRUNCATE`.
    Define,
    /// Anything else, or nothing.
    #[default]
    Other,
}

impl Verb {
    pub(super) fn of(word: &[u8]) -> Self {
        match word {
            b"select" | b"table" | b"values" => Self::Select,
            b"show" | b"explain" | b"describe" | b"desc" => Self::Show,
            b"insert" | b"replace" => Self::Insert,
            b"update" => Self::Update,
            b"delete" => Self::Delete,
            b"load" => Self::Load,
            b"create" | b"alter" | b"drop" | b"rename" | b"truncate" => Self::Define,
            _ => Self::Other,
        }
    }

    pub(super) fn is_dml(self) -> bool {
        matches!(self, Self::Select | Self::Insert | Self::Update | Self::Delete)
    }
}

/// What one pass over a query found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Summary {
    /// The tag in its comments.
    pub tag: Option<Tag>,
    /// What its first statement does.
    pub verb: Verb,
    /// How many statements it has.
    pub statements: u32,
    /// How many of them read.
    pub reads: u32,
    /// How many of them change data or definitions.
    pub writes: u32,
    /// How many of its tokens may have [`Effects`](super::Effects). Most queries have none.
    pub notable: u32,
    /// How many of those read something that the server keeps per connection.
    pub session_reads: u32,
    /// Whether a write may have a subquery or a join.
    pub writes_with_reads: bool,
    /// Whether it may take locks or run other statements, whatever its verb.
    pub locks_or_calls: bool,
    /// Whether it rolls back, or sets a savepoint for that.
    pub may_undo: bool,
    /// Whether it has a `COMMIT` or a whole `ROLLBACK`. Either may chain a new transaction, which no status flag shows.
    pub ends_transaction: bool,
    /// Whether it has a `BEGIN`, or a statement after the end of a transaction.
    pub begins_transaction: bool,
    /// What tells it from other queries, unless it has no words or is only about a savepoint, whose name is often new.
    pub fingerprint: Option<Fingerprint>,
    /// The trace that its comments name.
    pub trace_id: Option<TraceId>,
    /// The line of source code that they name. [`QueryText::source_location`](super::QueryText::source_location) has the text.
    pub source: Option<SourceId>,
}

impl Summary {
    /// Whether the query is one `SELECT`, `INSERT`, `UPDATE` or `DELETE`, which cannot itself start a transaction.
    pub fn is_lone_dml(&self) -> bool {
        self.statements == 1 && self.verb.is_dml()
    }

    /// Whether its [`Effects`](super::Effects) can say more than its verb does.
    pub fn needs_closer_look(&self) -> bool {
        self.notable > 0 || self.statements > 1 || self.writes_with_reads
    }

    /// For a command that belongs to the query without running it.
    pub fn only_tag(&self) -> Self {
        Self { tag: self.tag, begins_transaction: self.begins_transaction, ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Position {
    #[default]
    BeforeVerb,
    /// Among the tables of a `WITH`, at this depth of parentheses. The verb comes after them.
    CommonTables(u32),
    /// In a definition, before it is known whether that has a body of statements.
    DefinitionHead,
    /// After `SET`, which MariaDB's `SET STATEMENT … FOR` puts before another verb.
    AfterSet,
    BeforeFor,
    AfterRollback,
    /// Among the tables of an `UPDATE` or a `DELETE`.
    Targets,
    InStatement,
    /// In a stored program, whose semicolons end nothing that runs now.
    InProgram,
}

#[derive(Debug, Clone)]
struct Findings {
    tags: TagReader,
    fingerprinter: Fingerprinter,
    summary: Summary,
    position: Position,
    names_savepoint: bool,
    /// Counts down from a `LIMIT` to the token at which a comma would give it an offset.
    until_limit_comma: u8,
    /// The start of the quoted name that is arriving, with its closing quote, and how long all of that is.
    name: ([u8; 18], usize),
}

/// The functions with effects that are not keywords, so that MySQL also finds them in backticks.
pub(super) fn is_quotable_function(name: &[u8]) -> bool {
    ["get_lock", "release_lock", "release_all_locks", "last_insert_id", "connection_id", "found_rows"]
        .iter()
        .any(|function| name.eq_ignore_ascii_case(function.as_bytes()))
}

impl Findings {
    fn count(&mut self, verb: Verb) -> Position {
        let summary = &mut self.summary;
        if summary.statements == 0 {
            summary.verb = verb;
        }
        summary.statements = summary.statements.saturating_add(1);
        summary.notable = summary.notable.saturating_add(u32::from(!verb.is_dml()));
        match verb {
            Verb::Select | Verb::Show => summary.reads = summary.reads.saturating_add(1),
            Verb::Other => {}
            _ => summary.writes = summary.writes.saturating_add(1),
        }
        if matches!(verb, Verb::Update | Verb::Delete) { Position::Targets } else { Position::InStatement }
    }

    #[inline]
    fn look_for_effects(&mut self, kind: Kind, word: &[u8]) {
        self.until_limit_comma = if word == b"limit" { 3 } else { self.until_limit_comma.saturating_sub(1) };
        self.summary.locks_or_calls |= matches!(word, b"update" | b"share" | b"get_lock");
        let reads_session = match word {
            b"connection_id" | b"row_count" | b"found_rows" | b"warning_count" | b"error_count" => true,
            _ => word.starts_with(b"session_track_"),
        };
        let is_notable = match (kind, word) {
            (Kind::Symbol(b'@'), _) => true,
            (Kind::QuotedName, _) => {
                let length = std::mem::take(&mut self.name.1);
                self.name.0.get(..length.saturating_sub(1)).is_some_and(is_quotable_function)
            }
            (Kind::Symbol(b','), _) => self.until_limit_comma == 1,
            (_, b"last_insert_id" | b"identity" | b"sql_calc_found_rows" | b"offset") => true,
            (_, b"into") => self.summary.verb == Verb::Select && self.summary.writes == 0,
            (_, b"select") => {
                self.summary.writes_with_reads |= self.summary.writes > 0;
                false
            }
            (_, b"get_lock" | b"release_lock" | b"release_all_locks" | b"nextval" | b"next") => true,
            _ => reads_session,
        };
        if is_notable {
            self.summary.notable = self.summary.notable.saturating_add(1);
            self.summary.session_reads = self.summary.session_reads.saturating_add(reads_session.into());
        }
    }

    /// Finds each statement's verb.
    #[inline(never)]
    fn follow_head(&mut self, kind: Kind, word: &[u8]) {
        if self.position == Position::BeforeVerb {
            self.summary.begins_transaction |= self.summary.ends_transaction;
            match word {
                b"call" | b"execute" | b"do" | b"xa" | b"lock" | b"handler" => self.summary.locks_or_calls = true,
                b"begin" | b"start" => self.summary.begins_transaction = true,
                b"commit" | b"rollback" => self.summary.ends_transaction = true,
                _ => {}
            }
        }
        self.position = match (self.position, kind) {
            (Position::InProgram, _) => Position::InProgram,
            (_, Kind::Symbol(b';')) => Position::BeforeVerb,
            (Position::BeforeVerb, Kind::Word) if word == b"with" => Position::CommonTables(0),
            (Position::BeforeVerb, Kind::Word) => match self.count(Verb::of(word)) {
                _ if matches!(word, b"create" | b"alter") => Position::DefinitionHead,
                _ if word == b"set" => Position::AfterSet,
                position if matches!(word, b"rollback" | b"savepoint" | b"release") => {
                    (self.summary.may_undo, self.names_savepoint) = (true, word != b"rollback");
                    if self.names_savepoint { position } else { Position::AfterRollback }
                }
                position => position,
            },
            (Position::AfterRollback, _) if word == b"to" => {
                (self.names_savepoint, self.summary.ends_transaction) = (true, false);
                Position::InStatement
            }
            (Position::Targets, _) if matches!(word, b"set" | b"where") => Position::InStatement,
            (Position::Targets, _) if kind == Kind::Symbol(b',') || matches!(word, b"join" | b"using") => {
                self.summary.writes_with_reads = true;
                Position::InStatement
            }
            (Position::AfterSet, _) if word == b"statement" => Position::BeforeFor,
            (Position::AfterSet, _) => Position::InStatement,
            (Position::BeforeFor, _) if word == b"for" => {
                self.summary.statements -= 1;
                Position::BeforeVerb
            }
            (Position::CommonTables(depth), Kind::Symbol(b'(')) => Position::CommonTables(depth.saturating_add(1)),
            (Position::CommonTables(depth), Kind::Symbol(b')')) => Position::CommonTables(depth.saturating_sub(1)),
            (Position::CommonTables(0), Kind::Word) if Verb::of(word).is_dml() => self.count(Verb::of(word)),
            (Position::DefinitionHead, Kind::Word) => match word {
                b"procedure" | b"function" | b"trigger" | b"event" => Position::InProgram,
                b"table" | b"view" | b"index" | b"database" | b"schema" | b"user" => Position::InStatement,
                _ => Position::DefinitionHead,
            },
            (position, _) => position,
        };
    }
}

impl Sink for Findings {
    #[inline]
    fn token(&mut self, kind: Kind, word: &[u8], span: Range<usize>) {
        self.fingerprinter.token(kind, word, &span);
        self.look_for_effects(kind, word);
        if self.position != Position::InStatement || kind == Kind::Symbol(b';') {
            self.follow_head(kind, word);
        } else if self.summary.verb == Verb::Insert && word == b"values" {
            self.fingerprinter.expect_rows();
        }
    }

    #[inline]
    fn name_text(&mut self, text: &[u8]) {
        self.fingerprinter.name_text(text);
        let (start, length) = &mut self.name;
        start.iter_mut().skip(*length).zip(text).for_each(|(kept, byte)| *kept = *byte);
        *length = length.saturating_add(text.len());
    }

    fn comment_text(&mut self, text: &[u8]) {
        self.tags.read(text);
    }

    fn comment_end(&mut self) {
        self.tags.end_comment();
    }
}

/// Scans one query after another, and allocates for none of them.
#[derive(Debug, Clone)]
pub struct Scanner {
    lexer: Lexer,
    findings: Findings,
}

impl Scanner {
    /// A scanner that looks for these keys.
    pub fn new(keys: Arc<TagKeys>) -> Self {
        let findings = Findings {
            tags: TagReader::new(keys),
            fingerprinter: Fingerprinter::default(),
            summary: Summary::default(),
            position: Position::default(),
            names_savepoint: false,
            until_limit_comma: 0,
            name: Default::default(),
        };
        Self { lexer: Lexer::default(), findings }
    }

    /// Begins a query.
    pub fn start(&mut self, dialect: Dialect) {
        self.lexer = Lexer::new(dialect);
        self.findings.tags.start();
        self.findings.fingerprinter = Fingerprinter::default();
        self.findings.summary = Summary::default();
        self.findings.position = Position::default();
        self.findings.names_savepoint = false;
        self.findings.until_limit_comma = 0;
        self.findings.name.1 = 0;
    }

    /// Reads the next part of the query's text.
    pub fn feed(&mut self, text: &[u8]) {
        self.lexer.feed(text, &mut self.findings);
    }

    /// Ends the query.
    pub fn finish(&mut self) -> Summary {
        self.lexer.finish(&mut self.findings);
        self.so_far()
    }

    /// What is known of a query that has not ended.
    pub fn so_far(&self) -> Summary {
        let Findings { tags, fingerprinter, summary, names_savepoint, .. } = &self.findings;
        let is_savepoint = *names_savepoint && summary.statements == 1;
        let fingerprint = fingerprinter.fingerprint().filter(|_| !is_savepoint);
        Summary { tag: tags.tag(), fingerprint, trace_id: tags.trace_id(), source: tags.source_id(), ..*summary }
    }
}
