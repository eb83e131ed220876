//! The stored programs that may leave state which neither the server's tracking nor a scan of the query shows.

mod cache;
mod grants;
mod programs;
mod reader;
mod scope;

use std::collections::{HashMap, HashSet};
use std::ops::BitOrAssign;

pub(crate) use cache::CatalogueCache;
use holdup_wire::sql::ProgramKind::{Routine, View};
use holdup_wire::sql::{Dialect, Reading, names};
pub(crate) use scope::Scope;

/// What running a program may do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Risk {
    pub(crate) hides_state: bool,
    pub(crate) uses_insert_id: bool,
    pub(crate) reads_counts: bool,
    /// It reads these counts before any statement of its own has set them.
    pub(crate) needs_row_count: bool,
    pub(crate) needs_found_rows: bool,
    pub(crate) reads_connection_id: bool,
    /// A function that writes, so that a read can fire triggers.
    writes: bool,
    /// A function or a view that a replica could not run, or would answer otherwise.
    needs_primary: bool,
    /// Its body cannot be read.
    pub(crate) is_unknown: bool,
    /// Too unlikely to pin for, but the connection must be reset before another client could meet what was left.
    pub(crate) may_run_unseen: bool,
}

impl Risk {
    /// What is left for a program in `pool.trusted_programs`.
    fn trusted(self) -> Self {
        let needs_primary = self != Self::default();
        Self { hides_state: false, reads_connection_id: false, is_unknown: false, needs_primary, ..self.for_caller() }
    }

    /// What a program takes on by naming this one, which then reads that program's counts.
    fn for_caller(self) -> Self {
        Self { needs_row_count: false, needs_found_rows: false, ..self }
    }
}

impl BitOrAssign for Risk {
    fn bitor_assign(&mut self, other: Self) {
        self.hides_state |= other.hides_state;
        self.uses_insert_id |= other.uses_insert_id;
        self.reads_counts |= other.reads_counts;
        self.needs_row_count |= other.needs_row_count;
        self.needs_found_rows |= other.needs_found_rows;
        self.reads_connection_id |= other.reads_connection_id;
        self.writes |= other.writes;
        self.needs_primary |= other.needs_primary;
        self.is_unknown |= other.is_unknown;
        self.may_run_unseen |= other.may_run_unseen;
    }
}

const UNSEEN_TRIGGER: Risk = Risk {
    hides_state: false,
    uses_insert_id: true,
    reads_counts: false,
    needs_row_count: false,
    needs_found_rows: false,
    reads_connection_id: false,
    writes: false,
    needs_primary: false,
    is_unknown: false,
    may_run_unseen: true,
};
const UNKNOWN: Risk =
    Risk { hides_state: true, reads_counts: true, is_unknown: true, may_run_unseen: false, ..UNSEEN_TRIGGER };

/// Names are compared without their schema or case, which can only pin too often.
#[derive(Debug, Default)]
pub(crate) struct Catalogue {
    /// By the use of the name, in the order of [`holdup_wire::sql::ProgramKind`]: called, written to, or just mentioned.
    risks: HashMap<String, [Risk; 3]>,
    routines: HashSet<String>,
    trusts_all: bool,
    lacks_triggers: bool,
}

impl Catalogue {
    /// What the programs that a query may run may do. `calls` are the procedures that it calls by name.
    pub(crate) fn risk<'a>(
        &self,
        sql: &[u8],
        dialect: Dialect,
        writes: bool,
        calls: impl Iterator<Item = &'a str>,
    ) -> Risk {
        let (mut risk, mut may_write) = (Risk::default(), writes);
        for name in calls.filter(|_| !self.trusts_all) {
            let known = self.risks.get(name).map_or_else(Risk::default, |risks| risks[Routine as usize]);
            risk |= if self.routines.contains(name) { known } else { UNKNOWN };
            may_write = true;
        }
        if !self.risks.is_empty() {
            let names = names(sql, dialect);
            let runs_defaults = writes || names.iter().any(|(name, is_called)| *is_called && name == "default");
            for (name, is_called) in names {
                let risks = self.risks.get(&name).into_iter().flatten();
                risks
                    .zip([is_called, runs_defaults, true])
                    .filter(|(_, applies)| *applies)
                    .for_each(|(one, _)| risk |= *one);
            }
        }
        if (may_write || risk.writes) && self.lacks_triggers {
            risk |= UNSEEN_TRIGGER;
        }
        risk
    }

    pub(crate) fn has_routine(&self, name: &str) -> bool {
        self.routines.contains(name)
    }

    /// Whether any program may store `CONNECTION_ID()`, or look for it.
    pub(crate) fn may_read_connection_id(&self) -> bool {
        self.lacks_triggers || self.risks.values().flatten().any(|risk| risk.reads_connection_id || risk.is_unknown)
    }

    /// What the part of a query that has not been seen yet may do. It can name any function or view.
    pub(crate) fn risk_of_unread_text(&self) -> Risk {
        let mut risk = Risk::default();
        for risks in self.risks.values() {
            risk |= risks[Routine as usize];
            risk |= risks[View as usize];
        }
        // It is pinned for them, but not refused.
        let hides_state = risk.hides_state || risk.reads_connection_id;
        Risk { hides_state, reads_connection_id: false, ..risk.for_caller() }
    }
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

/// Strings are searched like code. The catalogue shows them with their escapes undone, so their ends cannot be found.
fn own_risk(body: &str, words: &[&str]) -> Risk {
    let has_user_variable = body.match_indices('@').any(|(at, _)| {
        let (before, after) = (&body[..at], &body[at + 1..]);
        let is_address = before.ends_with(|c| is_word_character(c) || matches!(c, '\'' | '"' | '%'))
            && !["into", "set", "select"].iter().any(|keyword| before.ends_with(keyword));
        !is_address
            && !before.ends_with('@')
            && after.starts_with(|c| is_word_character(c) || matches!(c, '`' | '\'' | '"'))
    });
    let has_word = |test: fn(&str) -> bool| words.iter().any(|word| test(word));
    let hides_state = has_user_variable
        || has_word(|word| matches!(word, "get_lock" | "prepare" | "execute" | "temporary" | "flush" | "nextval"))
        || has_word(|word| word.starts_with("session_track_"))
        || words.windows(2).any(|pair| matches!(pair, ["set", "resource"] | ["lock", "instance"] | ["next", "value"]))
        || (words.contains(&"handler") && words.windows(2).any(|pair| pair[0] == "handler" && pair[1] != "for"))
        || body.match_indices("role").any(|(at, _)| {
            let rest = body[at + "role".len()..].trim_start();
            body[..at].trim_end().ends_with("set")
                && !rest.starts_with(['=', '_', ':'])
                && rest.len() < body.len() - at - "role".len()
        });
    let uses_insert_id = has_word(|word| matches!(word, "last_insert_id" | "identity"));
    let reads_counts = has_word(|word| matches!(word, "row_count" | "found_rows"));
    let writes = words.contains(&"return")
        && words
            .windows(2)
            .any(|pair| matches!(pair, ["update" | "delete", _] | ["insert" | "replace", "into" | "ignore"]));
    Risk {
        hides_state,
        uses_insert_id,
        reads_counts,
        needs_row_count: is_called_first(
            body,
            "row_count",
            &["insert", "replace", "update", "delete", "select", "call"],
        ),
        needs_found_rows: is_called_first(body, "found_rows", &["select", "call"]),
        reads_connection_id: words.contains(&"connection_id") && first_call(body, "connection_id").is_some(),
        writes,
        ..Risk::default()
    }
}

/// For the body of a function or a view.
fn needs_primary(body: &str, words: &[&str], is_view: bool) -> bool {
    const OF_SERVER: [&str; 10] = [
        "is_free_lock",
        "is_used_lock",
        "lastval",
        "load_file",
        "release_all_locks",
        "release_lock",
        "setval",
        "uuid_short",
        "version",
        "current_role",
    ];
    let is_statement = |verb: &str| {
        let mut after = body.match_indices(verb).map(|(at, _)| body[at + verb.len()..].trim_start());
        words.contains(&verb) && after.any(|rest| !rest.starts_with('('))
    };
    let names_schema = |schema: &&str| {
        Reading::is_system_schema(schema.as_bytes())
            && [".", "`."].iter().any(|dot| body.contains(&format!("{schema}{dot}")))
    };
    body.contains("@@")
        || OF_SERVER.iter().any(|function| first_call(body, function).is_some())
        || words.iter().any(names_schema)
        || words
            .windows(2)
            .any(|pair| matches!(pair, ["for", "update" | "share"] | ["lock", "in"] | ["previous", "value"]))
        || (!is_view
            && (["insert", "replace"].into_iter().any(is_statement)
                || words.iter().any(|word| matches!(*word, "update" | "delete" | "call" | "outfile" | "dumpfile"))))
}

fn first_call(body: &str, function: &str) -> Option<usize> {
    body.match_indices(function).map(|(at, _)| at).find(|at| {
        let after = body[at + function.len()..].trim_start_matches(|c: char| c == '`' || c.is_whitespace());
        after.starts_with('(') && !body[..*at].ends_with(is_word_character)
    })
}

/// Whether no statement with one of the `verbs` is sure to run before the first that calls `function`.
fn is_called_first(body: &str, function: &str, verbs: &[&str]) -> bool {
    first_call(body, function).is_some_and(|at| {
        let earlier = body[..at].rsplit_once(';').map_or("", |(earlier, _)| earlier);
        // Backwards, counting the branches that have ended by the time of the call.
        let mut ended_branches = 0usize;
        !earlier.rsplit(';').any(|statement| {
            let words: Vec<_> = statement.split(|c| !is_word_character(c)).filter(|word| !word.is_empty()).collect();
            if matches!(words[..], ["end", "if" | "case" | "while", ..]) {
                ended_branches += 1;
                return false;
            }
            let has_run =
                ended_branches == 0 && !words.contains(&"handler") && words.iter().any(|word| verbs.contains(word));
            let starts_statement =
                |index: usize| index == 0 || matches!(words[index - 1], "begin" | "then" | "else" | "do" | "loop");
            let opened = (0..words.len())
                .filter(|index| matches!(words[*index], "if" | "case" | "while") && starts_statement(*index));
            ended_branches = ended_branches.saturating_sub(opened.count());
            has_run
        })
    })
}

#[cfg(test)]
mod tests {
    use holdup_wire::sql::ProgramKind::{self, Trigger};

    use super::programs::{Change, Programs};
    use super::*;

    fn pins(bodies: &[(ProgramKind, &str, &str)], sql: &str) -> bool {
        let mut programs = Programs::default();
        for &(kind, name, body) in bodies {
            programs.apply(Change {
                kind,
                names: HashSet::new(),
                rows: vec![vec![name.into(), String::new(), body.into()]],
            });
        }
        let catalogue = programs.catalogue(&["trusted".to_owned()].into());
        catalogue
            .risk(sql.as_bytes(), Dialect::default(), !sql.starts_with("SELECT"), sql.strip_prefix("CALL ").into_iter())
            .hides_state
    }

    #[test]
    fn bodies_are_judged_by_what_they_may_leave_behind() {
        for body in
            ["return @n := 1", "select 1 into@n", "return get_lock('a', 0)", "handler t open", "set role all", ""]
        {
            assert!(pins(&[(Routine, "f", body)], "SELECT F(1)"), "{body}");
        }
        for body in [
            "return @@time_zone",
            "return a like '%@%' or a = 'x@example.com'",
            "declare exit handler for 1062 begin end",
            "update t set role = 1, roles = 2",
        ] {
            assert!(!pins(&[(Routine, "f", body)], "SELECT f(1)"), "{body}");
        }
    }

    #[test]
    fn only_a_function_that_is_sure_to_read_can_run_on_a_replica() {
        let needs = |body: &str| needs_primary(body, &body.split(|c| !is_word_character(c)).collect::<Vec<_>>(), false);
        for body in ["insert t values (1)", "call p()", "select a into b from t for share", "@@port", "`mysql`.`user`"]
        {
            assert!(needs(body), "{body}");
        }
        assert!(!needs("return (select replace (version, 'mysql', '') from t where updated)"));
    }

    #[test]
    fn a_statement_in_a_branch_may_not_have_set_the_count() {
        let is_first = |body| is_called_first(body, "row_count", &["delete"]);
        assert!(is_first("begin if k then do 1; delete from t; end if; do row_count()"));
        assert!(!is_first("begin delete from t; if k then do 1; end if; do row_count()"));
        assert!(!is_first("begin if k then delete from t; do row_count()"));
    }

    #[test]
    fn a_risk_reaches_whatever_runs_the_program() {
        let programs = [
            (Routine, "counts", "return @n := @n + 1"),
            (Routine, "trusted", ""),
            (Trigger, "orders", "set new.n = counts()"),
            (View, "open orders", "select * from `orders`"),
            (Routine, "orders_now", "insert into `open orders` values ()"),
            (Routine, "reads", "select * from orders"),
            (Routine, "loops", "call loops()"),
            (View, "definers", "select `d`.`unlisted`() as `a`"),
            (View, "harmless", "select count(`a`), `trusted`(1) from `t`"),
        ];
        for sql in [
            "INSERT INTO orders VALUES ()",
            "DELETE FROM `open orders`",
            "CALL orders_now",
            "CALL unknown",
            "SELECT * FROM definers",
        ] {
            assert!(pins(&programs, sql), "{sql}");
        }
        for sql in [
            "SELECT counts FROM orders, `open orders`",
            "CALL reads",
            "SELECT * FROM harmless",
            "CALL loops",
            "CALL trusted",
            "SELECT 'counts()'",
        ] {
            assert!(!pins(&programs, sql), "{sql}");
        }
    }
}
