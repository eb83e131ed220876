//! What a query does to its session, or asks of it, that the server's own tracking does not tell in time.

use std::collections::HashSet;
use std::ops::Range;

use super::step::{is_diagnostic, verb};
use super::tokens::{Cursor, defines_program, statements, tokens};
use super::{Conditions, ConditionsRead, Control, Diagnostic, Dialect, FoundRows, Step, Verb};

/// Every supported server runs a versioned comment up to this version.
const ALWAYS_RUN_VERSION: u32 = 50_699;

/// State that stays on the connection until its session is reset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lasting {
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
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableName {
    /// `None` for the default schema.
    pub schema: Option<Vec<u8>>,
    /// The table.
    pub table: Vec<u8>,
}

/// A user variable in a query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserVariable {
    /// In lower case, without quotes.
    pub name: String,
    /// From its `@`.
    pub place: Range<usize>,
}

/// One thing that a query does. Ranges are places in its text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Leaves state on the connection.
    Leaves(Lasting),
    /// Assigns the user variable with this name, in lower case.
    AssignsUserVariable(String),
    /// Reads a user variable that only an earlier query can have given its value.
    ReadsUserVariable(UserVariable),
    /// Reads a value that earlier commands, or the login, gave the session.
    Reads(SessionValue, Range<usize>),
    /// Reads or sets the last insert id, or may change it without saying so in its reply.
    UsesInsertId,
    /// Stores `CONNECTION_ID()`, or compares it with what is stored.
    UsesIdWithData,
    /// Creates a column that gets its name from the text of a [`SessionValue`].
    NamesColumnAfterValue,
    /// Calls `FOUND_ROWS()` after statements that may have left it as the last query did.
    NeedsFoundRows,
    /// Reads the last query's conditions, unless its own statements have raised some by then.
    ReadsConditions(ConditionsRead),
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
    /// `RELEASE_LOCK` or `RELEASE_ALL_LOCKS`.
    ReleasesLock,
    /// `RELEASE_ALL_LOCKS`, where it is sure to be called.
    ReleasesAllLocks,
    /// `LOCK TABLES`.
    LocksTables,
    /// A `FLUSH TABLES` that keeps a lock, which the server does not track.
    FlushesWithLock,
    /// `UNLOCK TABLES`.
    UnlocksTables,
    /// `BEGIN` or `START TRANSACTION`, which also ends `LOCK TABLES`.
    BeginsTransaction,
    /// `XA START`.
    BeginsXa,
    /// `XA PREPARE`, `XA COMMIT` or `XA ROLLBACK`. From then on the status flags tell whether a transaction is left.
    EndsXa,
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
    /// One for each statement.
    pub steps: Vec<Step>,
    /// Where each statement's effects end in the list.
    ends: Vec<usize>,
    /// Whether it is one `SET` whose outcome depends on nothing but its text and the variables that it reads.
    pub is_constant_set: bool,
    /// Whether its first statement is `USE`.
    pub starts_with_use: bool,
    /// Whether it only names stored programs and their tables, as a definition or a `SHOW` does.
    pub runs_no_program: bool,
    /// How many of its statements create or drop temporary tables.
    pub temporary_definitions: u32,
    /// Whether any other changes definitions.
    pub defines: bool,
}

impl Effects {
    /// Looks at a query. One that needs no [closer look](super::Summary::needs_closer_look) has no effects.
    pub fn of(sql: &[u8], dialect: Dialect) -> Self {
        let tokens = tokens(sql, dialect);
        let statements = statements(&tokens);
        let is_versioned = [&b"/*!"[..], b"/*M!"].iter().any(|mark| memchr::memmem::find(sql, mark).is_some());
        let mut reader = Reader { sql, dialect, ..Reader::default() };
        let ends = statements.iter().map(|statement| reader.read(*statement)).collect();
        let is_constant_set = matches!(*statements, [only] if is_constant_set(only));
        let only_names = |statement: &Cursor<'_, '_>| {
            statement.starts_with("show|drop|rename|truncate|grant|revoke|lock|use")
                || (statement.starts_with("create|alter")
                    && (defines_program(*statement) || !statement.contains("select")))
        };
        let is_temporary = |statement: &&Cursor<'_, '_>| {
            statement.starts_with("create|drop temporary") || statement.starts_with("create or replace temporary")
        };
        let definitions = || statements.iter().filter(|statement| verb(**statement).0 == Verb::Define);
        Self {
            temporary_definitions: definitions().filter(is_temporary).count() as u32,
            defines: definitions().any(|statement| !is_temporary(&statement)),
            control: Control::recognise(&statements, is_versioned),
            list: reader.list,
            steps: reader.steps,
            ends,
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

    /// Each effect, after the index of its statement.
    pub fn by_statement(&self) -> impl Iterator<Item = (usize, &Effect)> {
        self.list.iter().enumerate().map(|(index, effect)| (self.ends.partition_point(|end| *end <= index), effect))
    }

    /// The ways in which it reads the last query's conditions.
    pub fn conditions_reads(&self) -> impl Iterator<Item = &ConditionsRead> {
        self.list.iter().filter_map(|effect| if let Effect::ReadsConditions(read) = effect { Some(read) } else { None })
    }

    /// About how much memory they take, apart from the names that they copy from the query.
    pub fn size_bytes(&self) -> usize {
        self.list.capacity() * size_of::<Effect>() + self.steps.capacity() * (size_of::<Step>() + size_of::<usize>())
    }
}

fn is_constant_set(statement: Cursor<'_, '_>) -> bool {
    let calls_only_text_functions = statement.0.windows(2).all(|pair| !pair[1].is("(") || pair[0].is("concat|replace"));
    statement.starts_with("set")
        && calls_only_text_functions
        && !statement.contains("default|global|persist|persist_only|select|password|role|statement")
}

/// What a query's earlier statements have done. Once they have set a value, the server's own is the client's.
#[derive(Default)]
pub(super) struct Before {
    pub(super) has_row_count: bool,
    pub(super) has_found_rows: bool,
    pub(super) may_have_found_rows: bool,
    has_cleared_conditions: bool,
    may_have_cleared_conditions: bool,
    may_have_raised_conditions: bool,
    /// In one of MariaDB's compound statements, whose semicolons end no statement.
    is_in_block: bool,
    end: usize,
}

#[derive(Default)]
pub(super) struct Reader<'a> {
    pub(super) sql: &'a [u8],
    pub(super) dialect: Dialect,
    pub(super) list: Vec<Effect>,
    steps: Vec<Step>,
    pub(super) before: Before,
    /// An earlier statement may have run a procedure, which may have assigned any variable.
    pub(super) may_have_run_program: bool,
    pub(super) read_variables: HashSet<String>,
    /// Those that the query gives a value which does not depend on their old one.
    pub(super) initialised_variables: HashSet<String>,
}

impl Reader<'_> {
    /// Returns the length of the list.
    fn read(&mut self, mut statement: Cursor<'_, '_>) -> usize {
        let earlier = self.list.len();
        self.before.is_in_block |= self.dialect.is_mariadb() && opens_block(statement);
        let may_not_run = self.before.is_in_block || self.depends_on_version(statement);
        self.before.end = statement.0.last().map_or(self.before.end, |last| last.end());
        if statement.eat("set statement") {
            self.list.extend([Effect::ExplainsChange, Effect::BorrowsVariables]);
            while statement.next().is_some_and(|token| !token.is("for")) {}
        }
        let step = if may_not_run { Step::opaque(self.dialect) } else { Step::of(statement, self.dialect) };
        // MariaDB clears the conditions before such a statement can count them.
        self.before.has_cleared_conditions |= self.dialect.is_mariadb() && step.conditions == Conditions::Cleared;

        let is_definition = statement.starts_with("create|alter");
        let copies_rows = is_definition && !defines_program(statement) && statement.contains("select");
        let names_accounts = statement.starts_with("drop|rename|grant|revoke|show")
            || statement.starts_with("set password|role|default");
        // The `@` of an account is no variable, and a column's default is not evaluated now.
        if copies_rows || !(is_definition || names_accounts) {
            self.read_expressions(statement);
        }
        if is_diagnostic(statement) {
            self.read_diagnostic(statement, may_not_run);
        }
        self.read_verb(statement);
        let is_void = |effect: &mut Effect| match effect {
            Effect::ReadsUserVariable(variable) => self.initialised_variables.contains(&variable.name),
            effect => may_not_run && ends_state(effect),
        };
        self.list.extract_if(earlier.., is_void).for_each(drop);
        self.note(statement, step);
        self.list.len()
    }

    fn note(&mut self, statement: Cursor<'_, '_>, step: Step) {
        let before = &mut self.before;
        before.has_row_count |= step.sets_row_count;
        before.has_found_rows |= !matches!(step.found_rows, FoundRows::Unchanged | FoundRows::Unsure);
        before.may_have_found_rows |= step.found_rows == FoundRows::Unsure;
        before.has_cleared_conditions |= step.conditions == Conditions::Cleared;
        before.may_have_cleared_conditions |= step.conditions == Conditions::Unsure;
        before.may_have_raised_conditions |= !is_diagnostic(statement);
        self.may_have_run_program |= statement.starts_with("call|execute");
        self.steps.push(step);
    }

    /// Whether the statement starts in a comment that only some servers run.
    fn depends_on_version(&self, statement: Cursor<'_, '_>) -> bool {
        let gap = statement.0.first().map_or(&[][..], |first| &self.sql[self.before.end..first.start]);
        memchr::memchr_iter(b'!', gap).filter(|at| gap[..*at].ends_with(b"/*") || gap[..*at].ends_with(b"/*M")).any(
            |at| {
                let digits = gap[at + 1..].iter().take_while(|byte| byte.is_ascii_digit()).take(6);
                digits.fold(0, |version, digit| version * 10 + u32::from(digit - b'0')) > ALWAYS_RUN_VERSION
            },
        )
    }

    fn read_diagnostic(&mut self, statement: Cursor<'_, '_>, may_not_run: bool) {
        let before = &self.before;
        if before.has_cleared_conditions {
            return;
        }
        let can_stand_in = |read: &ConditionsRead| match read {
            _ if may_not_run || before.may_have_cleared_conditions => false,
            ConditionsRead::Get(_, items) => {
                let reads_newer_count = before.has_row_count && items.iter().any(|item| item.1 == Diagnostic::RowCount);
                !(before.may_have_raised_conditions || reads_newer_count)
            }
            _ => true,
        };
        let read = ConditionsRead::recognise(self.steps.len(), statement).filter(can_stand_in);
        self.list.push(Effect::ReadsConditions(read.unwrap_or(ConditionsRead::Other)));
    }

    pub(super) fn read_condition_count(&mut self, value: SessionValue, place: Range<usize>) {
        match self.before {
            Before { has_cleared_conditions: true, .. } => {}
            Before { may_have_cleared_conditions: true, .. } => {
                self.list.push(Effect::ReadsConditions(ConditionsRead::Other));
            }
            _ => self.list.push(Effect::Reads(value, place)),
        }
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
                &[Calls(name.unwrap_or_default()), UsesInsertId]
            }
            "load" => &[UsesInsertId],
            "prepare" | "execute" => &[Leaves(Lasting::SqlPrepare), UsesInsertId],
            "handler" => &[Leaves(Lasting::Handler)],
            "lock" if rest.starts_with("instance") => &[Leaves(Lasting::Other)],
            "backup" | "binlog" => &[Leaves(Lasting::Other)],
            "lock" => &[LocksTables],
            "unlock" if rest.starts_with("table|tables") => &[UnlocksTables],
            "flush" if rest.contains("read lock") || rest.contains("for export") => &[FlushesWithLock],
            "savepoint" => &[SetsSavepoint],
            "commit" | "rollback" if !rest.contains("to") => &[EndsTransaction],
            "begin" if rest.is_empty() || rest.starts_with("work") => &[BeginsTransaction],
            "start" if rest.starts_with("transaction") => &[BeginsTransaction],
            "xa" if rest.starts_with("start|begin") => &[BeginsXa],
            "xa" if rest.starts_with("prepare|commit|rollback") => &[EndsXa],
            // Anywhere else the call may be in a branch that is not taken.
            "select" | "do"
                if rest.eat("release_all_locks ( )") && rest.0.len() <= 2 && !rest.contains("limit|where|from") =>
            {
                &[ReleasesAllLocks]
            }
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
            // It gives the rows that are there their numbers.
            "alter" if self.dialect.is_mariadb() && (rest.contains("nextval (") || rest.contains("next value")) => {
                &[Leaves(Lasting::Other), Renames, Administers]
            }
            "alter" | "rename" if statement.contains("rename") => &[Renames, Administers],
            // A column's default can do what a trigger does.
            "create" | "alter" if rest.contains("nextval|next|connection_id|@") || rest.contains("like") => {
                &[Administers]
            }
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
}

fn ends_state(effect: &Effect) -> bool {
    use Effect::*;
    matches!(effect, Drops(_) | UnlocksTables | BeginsTransaction | EndsTransaction | EndsXa | ReleasesAllLocks)
}

fn opens_block(statement: Cursor<'_, '_>) -> bool {
    let has_label = statement.0.get(1).is_some_and(|second| second.is(":"));
    let has_body = statement.starts_with("begin") && statement.0.len() > 1 && !statement.starts_with("begin work");
    has_label || has_body || statement.starts_with("if|case|loop|while|repeat|for|declare")
}

pub(super) fn table_name(rest: &mut Cursor<'_, '_>) -> Option<TableName> {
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
