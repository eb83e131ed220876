//! Which stored programs a query may define, so that only those need to be read again.

use super::Dialect;
use super::lexer::Kind;
use super::tokens::{Cursor, tokens};

/// What has a body that runs later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProgramKind {
    /// A function or a procedure.
    Routine,
    /// A trigger, which goes by its table's name.
    Trigger,
    /// A view.
    View,
    /// The expression in a column's `DEFAULT`, which goes by its table's name.
    ColumnDefault,
}

/// Something that a query may have changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Definition {
    /// The programs of this name in any schema. The name is in ASCII, and spelled as in the query.
    Named(ProgramKind, String),
    /// Any program of this kind.
    Any(ProgramKind),
    /// Who may see or run which programs.
    Privileges,
}

/// What an administrative query may define. It errs towards too much: a program's body is searched like the rest.
pub fn definitions(sql: &[u8], dialect: Dialect) -> Vec<Definition> {
    use ProgramKind::{ColumnDefault, Routine, Trigger, View};
    let tokens = tokens(sql, dialect);
    let (mut rest, mut found) = (Cursor(&tokens), Vec::new());
    let (mut awaits_table, mut is_renaming) = (false, false);
    while let Some(token) = rest.next() {
        awaits_table |= token.is("trigger");
        is_renaming = token.is("rename") || (is_renaming && !token.is(";"));
        if token.is("function|procedure") {
            found.extend(name(Routine, rest));
        } else if token.is("view") {
            found.extend(name(View, rest));
        } else if token.is("table") && !is_renaming {
            found.extend(name(ColumnDefault, rest));
        } else if awaits_table && token.is("on") {
            awaits_table = false;
            found.extend(name(Trigger, rest));
        } else if is_renaming && token.is("rename|to|as") && !rest.starts_with("table|tables|to|as") {
            found.extend([Trigger, View, ColumnDefault].into_iter().filter_map(|kind| name(kind, rest)));
        } else if token.is("package") {
            found.push(Definition::Any(Routine));
        } else if token.is("grant|revoke|role|privileges") {
            found.push(Definition::Privileges);
        }
    }
    found
}

/// The program whose name comes next.
fn name(kind: ProgramKind, mut rest: Cursor<'_, '_>) -> Option<Definition> {
    let _ = rest.eat("if not exists") || rest.eat("if exists");
    let mut name = rest.next().filter(|token| !matches!(token.kind, Kind::Symbol(_)))?;
    if rest.eat(".") {
        name = rest.next()?;
    }
    // Other spellings depend on the client's character set or on escapes.
    let plain = name.spelling().filter(|spelling| spelling.is_ascii() && !spelling.iter().any(|b| b"`\"".contains(b)));
    Some(plain.map_or(Definition::Any(kind), |plain| Definition::Named(kind, String::from_utf8_lossy(plain).into())))
}

#[cfg(test)]
mod tests {
    use super::Definition::{Any, Named, Privileges};
    use super::ProgramKind::{ColumnDefault, Routine, Trigger, View};
    use super::*;

    #[test]
    fn a_definition_names_its_programs() {
        let named = |kind, name: &str| Named(kind, name.into());
        let renamed = [Trigger, View, ColumnDefault].map(|kind| named(kind, "b"));
        for (sql, expected) in [
            (
                "CREATE DEFINER = a@b FUNCTION IF NOT EXISTS d.Twice(n INT) RETURNS INT RETURN 2",
                vec![named(Routine, "Twice")],
            ),
            ("CREATE OR REPLACE VIEW `open orders` AS SELECT view, 1 FROM t", vec![named(View, "open orders")]),
            (
                "/*!50003 CREATE*/ /*!50003 TRIGGER a AFTER UPDATE ON `t` FOR EACH ROW DO 1 */",
                vec![named(Trigger, "t")],
            ),
            (
                "CREATE PROCEDURE p() BEGIN DO 1; END; CREATE PROCEDURE q() BEGIN END",
                vec![named(Routine, "p"), named(Routine, "q")],
            ),
            ("ALTER TABLE a RENAME b", [&[named(ColumnDefault, "a")], &renamed[..]].concat()),
            ("RENAME TABLE a TO d.b; SELECT 1 AS c", renamed.to_vec()),
            ("ALTER VIEW größe AS SELECT 1", vec![Any(View)]),
            ("CREATE VIEW `a``b` AS SELECT 1", vec![Any(View)]),
            ("GRANT EXECUTE ON d.* TO a", vec![Privileges]),
            ("SET GLOBAL max_connections = 9; CREATE DATABASE d", vec![]),
        ] {
            assert_eq!(definitions(sql.as_bytes(), Dialect::default()), expected, "{sql}");
        }
    }
}
