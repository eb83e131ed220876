//! What a query does to its session, or asks of it, that the server's own tracking does not tell in time.

use std::ops::Range;

use super::lexer::Kind;
use super::scanner::is_quotable_function;
use super::tokens::{Cursor, Token, defines_program, statements, tokens};
use super::{Control, Dialect};

/// State that stays on the connection until its session is reset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lasting {
    /// An assignment to `@name`.
    UserVariable,
    /// `PREPARE` or `EXECUTE` in SQL, whose text may do anything.
    SqlPrepare,
    /// `HANDLER`.
    Handler,
    /// `SET ROLE` or `SET RESOURCE GROUP`, which outlive a reset.
    Role,
    /// A backup lock, a replayed `BINLOG` event, or the last value of a MariaDB sequence.
    Other,
}

/// A value that MySQL keeps per connection, and a pooling proxy per client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionValue {
    /// `CONNECTION_ID()`.
    ConnectionId,
    /// `ROW_COUNT()`.
    RowCount,
    /// `FOUND_ROWS()`.
    FoundRows,
    /// `@@warning_count`.
    WarningCount,
    /// `@@error_count`.
    ErrorCount,
}

/// A table's name as it was spelled.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableName {
    /// `None` for the default schema.
    pub schema: Option<Vec<u8>>,
    /// The table.
    pub table: Vec<u8>,
}

/// One thing that a query does. Ranges are places in its text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Leaves state on the connection.
    Leaves(Lasting),
    /// Reads or writes a user variable.
    MentionsUserVariable,
    /// Reads a value that earlier commands, or the login, gave the session.
    Reads(SessionValue, Range<usize>),
    /// Reads or sets the last insert id, or may change it without saying so in its reply.
    UsesInsertId,
    /// Makes `FOUND_ROWS()` differ from the number of rows sent.
    CountsUnsentRows,
    /// Starts by reading the last statement's conditions.
    ReadsConditions,
    /// Assigns a session variable.
    Sets(String),
    /// MariaDB's `SET STATEMENT`, which assigns variables for one statement.
    BorrowsVariables,
    /// Reads a system variable.
    ReadsVariable(String),
    /// Reads or sets what the server tracks for the session.
    TouchesTracking,
    /// Makes the server report a change that is not state of its own: a variable, the schema or a dropped table.
    ExplainsChange,
    /// Calls a procedure by this name.
    Calls(String),
    /// `GET_LOCK`, with the name's literal if it is one.
    TakesLock(Option<Range<usize>>),
    /// `RELEASE_LOCK`.
    ReleasesLock,
    /// `RELEASE_ALL_LOCKS`.
    ReleasesAllLocks,
    /// `LOCK TABLES`.
    LocksTables,
    /// A `FLUSH TABLES` that keeps a lock, which the server does not track.
    FlushesWithLock,
    /// `UNLOCK TABLES`.
    UnlocksTables,
    /// `CREATE TEMPORARY TABLE`.
    CreatesTemporary(TableName),
    /// `DROP TABLE`, of either kind.
    Drops(TableName),
    /// Renames a table.
    Renames,
    /// `SAVEPOINT`, which opens no transaction without autocommit and exists all the same.
    SetsSavepoint,
    /// `COMMIT`, or a `ROLLBACK` of the whole transaction.
    EndsTransaction,
    /// Changes accounts, global variables, schemas or stored programs.
    Administers,
}

/// The result of a close look at a query.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Effects {
    /// Present if the whole query is of that kind.
    pub control: Option<Control>,
    /// In the order of the text.
    pub list: Vec<Effect>,
    /// Whether it is one `SET` whose outcome depends on nothing but its text and the variables that it reads.
    pub is_constant_set: bool,
    /// Whether its first statement is `USE`.
    pub starts_with_use: bool,
    /// Whether it only names stored programs and their tables, as a definition or a `SHOW` does.
    pub runs_no_program: bool,
}

impl Effects {
    /// Looks at a query. One whose [`Summary`](super::Summary) has nothing notable has no effects.
    pub fn of(sql: &[u8], dialect: Dialect) -> Self {
        let tokens = tokens(sql, dialect);
        let statements = statements(&tokens);
        let is_versioned = [&b"/*!"[..], b"/*M!"].iter().any(|mark| memchr::memmem::find(sql, mark).is_some());
        let mut reader = Reader { dialect, list: Vec::new(), is_first: true, has_selected: false };
        for statement in &statements {
            reader.read(*statement);
        }
        let is_constant_set = matches!(*statements, [only] if is_constant_set(only));
        let only_names = |statement: &Cursor<'_, '_>| {
            statement.starts_with("show|drop|rename|truncate|grant|revoke|lock|use")
                || (statement.starts_with("create|alter")
                    && (defines_program(*statement) || !statement.contains("select")))
        };
        Self {
            control: Control::recognise(&statements, is_versioned),
            list: reader.list,
            is_constant_set,
            starts_with_use: statements.first().is_some_and(|first| first.starts_with("use")),
            runs_no_program: statements.iter().all(only_names),
        }
    }

    /// Whether `effect` is among them.
    #[inline]
    pub fn has(&self, effect: &Effect) -> bool {
        !self.list.is_empty() && self.list.contains(effect)
    }
}

fn is_constant_set(statement: Cursor<'_, '_>) -> bool {
    let calls_only_text_functions = statement.0.windows(2).all(|pair| !pair[1].is("(") || pair[0].is("concat|replace"));
    statement.starts_with("set")
        && calls_only_text_functions
        && !statement.contains("default|global|persist|persist_only|select|password|role|statement")
}

struct Reader {
    dialect: Dialect,
    list: Vec<Effect>,
    /// In later statements the server's own counts are right: they come from this same query.
    is_first: bool,
    has_selected: bool,
}

impl Reader {
    fn read(&mut self, mut statement: Cursor<'_, '_>) {
        if statement.eat("set statement") {
            self.list.extend([Effect::ExplainsChange, Effect::BorrowsVariables]);
            while statement.next().is_some_and(|token| !token.is("for")) {}
        }
        let is_definition = statement.starts_with("create|alter");
        let copies_rows = is_definition && !defines_program(statement) && statement.contains("select");
        // The `@` of an account is no variable, and a column's default is not evaluated now.
        if copies_rows || !(is_definition || statement.starts_with("drop|rename|grant|revoke|show")) {
            let earlier = self.list.len();
            self.read_expressions(statement);
            // There the id is compared with the server's own ids, so it must be one of them.
            let is_own_id = |effect: &mut Effect| matches!(effect, Effect::Reads(SessionValue::ConnectionId, _));
            if self.list[earlier..].iter_mut().any(is_own_id) && statement.0.iter().any(shows_thread_ids) {
                self.list.extract_if(earlier.., is_own_id).for_each(drop);
            }
        }
        self.read_verb(statement);
        self.is_first = false;
        self.has_selected |= statement.starts_with("select|with|table|values|(");
    }

    fn read_verb(&mut self, mut rest: Cursor<'_, '_>) {
        use Effect::*;
        let statement = rest;
        let verb = rest.next().and_then(|token| token.name()).unwrap_or_default();
        let effects: &[Effect] = match &*verb {
            "set" => return self.read_set(rest),
            "use" => &[ExplainsChange],
            "call" => {
                let name = table_name(&mut rest).map(|name| String::from_utf8_lossy(&name.table).to_lowercase());
                &[Calls(name.unwrap_or_default()), UsesInsertId, CountsUnsentRows]
            }
            "load" => &[UsesInsertId],
            "prepare" | "execute" => &[Leaves(Lasting::SqlPrepare), UsesInsertId, CountsUnsentRows],
            "handler" => &[Leaves(Lasting::Handler)],
            "lock" if rest.starts_with("instance") => &[Leaves(Lasting::Other)],
            "backup" | "binlog" => &[Leaves(Lasting::Other)],
            "lock" => &[LocksTables],
            "unlock" if rest.starts_with("table|tables") => &[UnlocksTables],
            "flush" if rest.contains("read lock") || rest.contains("for export") => &[FlushesWithLock],
            "savepoint" => &[SetsSavepoint],
            "commit" | "rollback" if !rest.contains("to") => &[EndsTransaction],
            "get" if self.is_first => &[ReadsConditions],
            "show" if rest.starts_with("warnings|errors|count") && self.is_first => &[ReadsConditions],
            "show" if rest.starts_with("variables") || rest.starts_with("session|local variables") => {
                &[TouchesTracking, UsesInsertId]
            }
            "create" if rest.eat("temporary table") || rest.eat("or replace temporary table") => {
                rest.eat("if not exists");
                &[table_name(&mut rest).map_or(Leaves(Lasting::Other), CreatesTemporary)]
            }
            "drop" if rest.eat("temporary table|tables") || rest.eat("table|tables") => {
                rest.eat("if exists");
                self.list.extend(rest.list().filter_map(|mut name| table_name(&mut name)).map(Drops));
                &[ExplainsChange]
            }
            "alter" | "rename" if statement.contains("rename") => &[Renames, Administers],
            "create" | "alter" | "drop" if rest.starts_with("table|index|unique") => &[],
            "create" | "alter" | "drop" | "grant" | "revoke" | "flush" => &[Administers],
            _ => &[],
        };
        self.list.extend_from_slice(effects);
    }

    fn read_set(&mut self, mut rest: Cursor<'_, '_>) {
        if rest.starts_with("role") || rest.starts_with("resource group") {
            return self.list.push(Effect::Leaves(Lasting::Role));
        }
        if rest.starts_with("password") || rest.starts_with("default role") {
            return self.list.push(Effect::Administers);
        }
        self.list.push(Effect::ExplainsChange);
        if rest.starts_with("transaction") {
            return;
        }
        if rest.eat("session|local transaction") {
            let names = if self.dialect.is_mariadb() {
                ["tx_isolation", "tx_read_only"]
            } else {
                ["transaction_isolation", "transaction_read_only"]
            };
            let set = names.into_iter().zip(["isolation", "read only|write"]).filter(|(_, word)| rest.contains(word));
            return self.list.extend(set.map(|(name, _)| Effect::Sets(name.into())));
        }
        // A scope written as a word holds for the assignments after it too.
        let mut default_is_global = false;
        for mut item in rest.list() {
            if item.user_variable().is_some() {
                self.list.push(Effect::Leaves(Lasting::UserVariable));
                continue;
            }
            let is_global = if item.eat("@ @") {
                !item.eat("session|local .") && item.eat("global|persist|persist_only .")
            } else {
                default_is_global =
                    item.eat("global|persist|persist_only") || (!item.eat("session|local") && default_is_global);
                default_is_global
            };
            let name = item.next().and_then(|token| token.name()).unwrap_or_default();
            match &*name {
                _ if is_global => self.list.push(Effect::Administers),
                "names" | "charset" | "character" | "char" => {
                    let names = ["character_set_client", "character_set_results", "collation_connection"];
                    self.list.extend(names.map(|name| Effect::Sets(name.into())));
                }
                _ => self.list.push(Effect::Sets(name)),
            }
        }
    }

    fn read_expressions(&mut self, statement: Cursor<'_, '_>) {
        let assigns_all = statement.starts_with("call|load|get|execute");
        let is_set = statement.starts_with("set");
        let mut rest = statement;
        loop {
            let before = &statement.0[..statement.0.len() - rest.0.len()];
            let Some(&Token { kind, start, .. }) = rest.0.first() else { return };
            if kind != Kind::Symbol(b'@') {
                // A built-in function can be called by a quoted name too.
                let may_be_built_in =
                    kind == Kind::Word || (kind == Kind::QuotedName && rest.0.get(1).is_some_and(|next| next.is("(")));
                if may_be_built_in && before.last().is_none_or(|token| token.kind != Kind::Symbol(b'.')) {
                    self.read_word(rest);
                }
                rest.next();
            } else if rest.eat("@ @") {
                self.read_system_variable(&mut rest, start, is_set);
            } else if rest.user_variable().is_some() {
                self.list.push(Effect::MentionsUserVariable);
                if assigns_all || before.last().is_some_and(|token| token.is("into")) || rest.starts_with(": =") {
                    self.list.push(Effect::Leaves(Lasting::UserVariable));
                }
            } else {
                rest.next();
            }
        }
    }

    fn read_system_variable(&mut self, rest: &mut Cursor<'_, '_>, start: usize, is_set: bool) {
        if !rest.eat("session|local .") && rest.eat("global|persist|persist_only .") {
            rest.next();
            return;
        }
        let Some((name, end)) = rest.next().and_then(|token| Some((token.name()?, token.end()))) else { return };
        let is_assigned = is_set && (rest.starts_with("=") || rest.starts_with(": ="));
        self.list.push(match &*name {
            "warning_count" if self.is_first && !is_assigned => Effect::Reads(SessionValue::WarningCount, start..end),
            "error_count" if self.is_first && !is_assigned => Effect::Reads(SessionValue::ErrorCount, start..end),
            "identity" | "last_insert_id" => Effect::UsesInsertId,
            _ if name.starts_with("session_track_") => Effect::TouchesTracking,
            _ => Effect::ReadsVariable(name),
        });
    }

    fn read_word(&mut self, here: Cursor<'_, '_>) {
        let Some(word) = here.0.first() else { return };
        let reads = |value| Effect::Reads(value, word.start..here.0.get(2).map_or(word.end(), |close| close.end()));
        let mut lower = [0; 20];
        let spelling = word.spelling().unwrap_or_default();
        let length = spelling.len().min(lower.len());
        lower[..length].copy_from_slice(&spelling[..length]);
        lower.make_ascii_lowercase();
        let after = Cursor(&here.0[1..]);
        self.list.push(match &lower[..length] {
            _ if word.kind == Kind::QuotedName && !is_quotable_function(spelling) => return,
            b"connection_id" if after.starts_with("( )") => reads(SessionValue::ConnectionId),
            b"row_count" if after.starts_with("( )") && self.is_first => reads(SessionValue::RowCount),
            b"found_rows" if after.starts_with("( )") && !self.has_selected => reads(SessionValue::FoundRows),
            b"last_insert_id" | b"identity" => Effect::UsesInsertId,
            b"sql_calc_found_rows" | b"offset" => Effect::CountsUnsentRows,
            b"limit" if after.0.get(1).is_some_and(|token| token.is(",")) => Effect::CountsUnsentRows,
            b"get_lock" if after.starts_with("(") => Effect::TakesLock(match after.0 {
                [_, name, comma, ..] if name.kind == Kind::Text && comma.is(",") => Some(name.start..name.end()),
                _ => None,
            }),
            b"release_lock" if after.starts_with("(") => Effect::ReleasesLock,
            b"release_all_locks" if after.starts_with("(") => Effect::ReleasesAllLocks,
            b"nextval" | b"next" if self.dialect.is_mariadb() && after.starts_with("(|value") => {
                Effect::Leaves(Lasting::Other)
            }
            name if name.starts_with(b"session_track_") => Effect::TouchesTracking,
            _ => return,
        });
    }
}

fn shows_thread_ids(token: &Token<'_>) -> bool {
    const NAMES: [&str; 5] = ["is_used_lock", "processlist", "processlist_id", "ps_thread_id", "trx_mysql_thread_id"];
    token.spelling().is_some_and(|spelling| NAMES.iter().any(|name| spelling.eq_ignore_ascii_case(name.as_bytes())))
}

fn table_name(rest: &mut Cursor<'_, '_>) -> Option<TableName> {
    let first = rest.next()?.spelling()?.to_vec();
    Some(if rest.eat(".") {
        TableName { schema: Some(first), table: rest.next()?.spelling()?.to_vec() }
    } else {
        TableName { schema: None, table: first }
    })
}

/// Each word and quoted name of a query, in lower case, and whether a parenthesis follows it.
pub fn names(sql: &[u8], dialect: Dialect) -> Vec<(String, bool)> {
    let tokens = tokens(sql, dialect);
    let is_called = |index: usize| tokens.get(index + 1).is_some_and(|next| next.is("("));
    tokens.iter().enumerate().filter_map(|(index, token)| Some((token.name()?, is_called(index)))).collect()
}
