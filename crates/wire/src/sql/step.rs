//! What each statement of a query does to the values that the next one can read.

use super::tokens::{Cursor, defines_program};
use super::{Dialect, Verb};

/// What `FOUND_ROWS()` gives after a statement that succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FoundRows {
    /// What it gave before.
    Unchanged,
    /// The number of rows in the result.
    Sent,
    /// The first number in the OK packet's message: the rows that an update matched or an insert selected.
    Reported,
    /// 1, unless `sql_select_limit` is 0. MySQL runs `DO` as a `SELECT`.
    One,
    /// A new number that the reply does not show.
    Hidden,
    /// Perhaps a new number, by the server's plan.
    Unsure,
}

/// What a statement that raises no conditions does to the earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conditions {
    /// They stay. On MySQL only a diagnostic statement keeps them, and on MariaDB any that uses no table.
    Kept,
    /// Its text does not tell.
    Unsure,
    /// They are gone.
    Cleared,
}

impl Conditions {
    /// After a statement that uses no table, and is not a diagnostic one.
    pub fn of_tableless(dialect: Dialect) -> Self {
        if dialect.is_mariadb() { Self::Kept } else { Self::Cleared }
    }

    /// After all these statements.
    pub fn after(steps: &[Step]) -> Self {
        steps.iter().map(|step| step.conditions).max().unwrap_or(Self::Kept)
    }
}

/// One statement of a query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    /// What it does to `FOUND_ROWS()`.
    pub found_rows: FoundRows,
    /// What it does to `SHOW WARNINGS`.
    pub conditions: Conditions,
    /// False for `GET DIAGNOSTICS`, which leaves `ROW_COUNT()` as it was.
    pub sets_row_count: bool,
    /// False if it may have any number of results, so that later ones cannot be matched with their statements.
    pub has_one_result: bool,
}

impl Step {
    /// A statement that runs others, or that may not run at all.
    pub(super) fn opaque(dialect: Dialect) -> Self {
        Self { found_rows: FoundRows::Unsure, has_one_result: false, ..Self::plain(Verb::Other, dialect) }
    }

    /// The one statement of a query that needs no [closer look](super::Summary::needs_closer_look).
    #[inline]
    pub fn plain(verb: Verb, dialect: Dialect) -> Self {
        let found_rows = match verb {
            Verb::Select => FoundRows::Sent,
            Verb::Update if !dialect.is_mariadb() => FoundRows::Reported,
            _ => FoundRows::Unchanged,
        };
        let has_table = matches!(verb, Verb::Insert | Verb::Update | Verb::Delete | Verb::Load);
        let conditions = if has_table || !dialect.is_mariadb() { Conditions::Cleared } else { Conditions::Unsure };
        Self { found_rows, conditions, sets_row_count: true, has_one_result: true }
    }

    pub(super) fn of(statement: Cursor<'_, '_>, dialect: Dialect) -> Self {
        if statement.starts_with("call|execute") || defines_program(statement) {
            return Self::opaque(dialect);
        }
        let (verb, from_verb) = verb(statement);
        let plain = Self::plain(verb, dialect);
        Self {
            found_rows: found_rows(verb, from_verb, dialect).unwrap_or(plain.found_rows),
            conditions: match plain.conditions {
                _ if is_diagnostic(statement) => Conditions::Kept,
                Conditions::Unsure => conditions_on_mariadb(statement),
                known => known,
            },
            sets_row_count: !statement.starts_with("get"),
            ..plain
        }
    }
}

pub(super) fn is_diagnostic(statement: Cursor<'_, '_>) -> bool {
    statement.starts_with("get") || statement.starts_with("show warnings|errors|count")
}

/// The verb, and the statement from there on.
pub(super) fn verb<'t, 'a>(statement: Cursor<'t, 'a>) -> (Verb, Cursor<'t, 'a>) {
    let at = match statement.starts_with("with") {
        true => statement.position_outside_parentheses("select|insert|replace|update|delete"),
        false => statement.0.iter().position(|token| !token.is("(")),
    };
    let rest = Cursor(&statement.0[at.unwrap_or(0)..]);
    (rest.0.first().map_or(Verb::Other, |word| Verb::of(&word.text.to_ascii_lowercase())), rest)
}

/// `None` if it is what the verb alone gives.
fn found_rows(verb: Verb, statement: Cursor<'_, '_>, dialect: Dialect) -> Option<FoundRows> {
    let position = |words| statement.0.iter().position(|token| token.is(words));
    let skips_rows = || {
        statement.contains("sql_calc_found_rows|offset")
            || statement.0.windows(3).any(|three| three[0].is("limit") && three[2].is(","))
    };
    let joins =
        || Cursor(&statement.0[..position("set|where|order").unwrap_or(statement.0.len())]).contains(",|join|using");
    Some(match verb {
        Verb::Select if statement.contains("into") || skips_rows() => FoundRows::Hidden,
        Verb::Select => return None,
        Verb::Show => found_rows_of_show(statement),
        Verb::Insert
            if position("select").is_some_and(|at| position("values|value|set").is_none_or(|other| at < other)) =>
        {
            if skips_rows() || statement.contains("returning") {
                FoundRows::Hidden
            } else {
                FoundRows::Reported
            }
        }
        Verb::Update if !dialect.is_mariadb() => return None,
        Verb::Update | Verb::Delete if joins() => FoundRows::Unsure,
        Verb::Define if !dialect.is_mariadb() => return None,
        _ if statement.starts_with("do") && !dialect.is_mariadb() => FoundRows::One,
        _ if statement.contains("select") && !statement.starts_with("grant|revoke|prepare") => FoundRows::Unsure,
        _ => return None,
    })
}

/// The server turns some of these into a `SELECT` from `information_schema`, and answers others directly.
fn found_rows_of_show(mut rest: Cursor<'_, '_>) -> FoundRows {
    const SELECTS: &str = "tables|table|columns|fields|index|indexes|keys|databases|schemas|triggers|events|variables|\
        status|collation|character|charset|count";
    if !rest.eat("show") {
        let describes_table = rest.0.len() == 2 || (rest.0.len() == 4 && rest.0[2].is("."));
        return if describes_table { FoundRows::Sent } else { FoundRows::Unsure };
    }
    while rest.eat("extended|full|global|session|local") {}
    match () {
        () if rest.starts_with(SELECTS) => FoundRows::Sent,
        () if rest.starts_with("warnings|errors|create|grants") => FoundRows::Unchanged,
        () => FoundRows::Unsure,
    }
}

fn conditions_on_mariadb(statement: Cursor<'_, '_>) -> Conditions {
    const TABLELESS: &str = "select|do|set|begin|start|commit|rollback|savepoint|release|unlock|use";
    let has_table = statement.position_outside_parentheses("from").is_some_and(|at| {
        statement.starts_with("select") && statement.0.get(at + 1).is_some_and(|name| !name.is("dual"))
    });
    if has_table || statement.starts_with("lock|truncate") || statement.starts_with("create|alter|drop temporary|table")
    {
        Conditions::Cleared
    } else if statement.starts_with(TABLELESS) && !statement.contains("from|nextval|lastval|setval|for") {
        Conditions::Kept
    } else {
        Conditions::Unsure
    }
}
