//! The stored programs that one account sees, each analysed once, and how to read those that have changed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use holdup_wire::sql::ProgramKind::{self, ColumnDefault, Routine, Trigger, View};
use holdup_wire::sql::called_routines;

use super::body::{first_callees, is_word_character, needs_primary, own_risk};
use super::reader::Reader;
use super::scope::{KINDS, MAX_NAMES, Scope};
use super::{Catalogue, Risk, UNKNOWN};
use crate::fault::Fault;

/// A kind, and a name as the server spells it.
type Key = (ProgramKind, Arc<str>);

/// All programs with one key: those of several schemas, or a table's several triggers.
#[derive(Default)]
struct Program {
    /// In lower case, as all names below are.
    name: String,
    digests: BTreeSet<String>,
    risk: Risk,
    /// The words of its bodies, each with whether a body that has it also writes.
    mentions: HashMap<String, bool>,
    /// The stored routines that it calls.
    calls: Vec<String>,
    /// The procedures that it may call first, and whether each may get its caller's `ROW_COUNT()` and `FOUND_ROWS()`.
    first_callees: Vec<(String, [bool; 2])>,
    /// The schemas of the tables that a view reads.
    schemas: Vec<String>,
}

impl Program {
    /// `body` is in lower case. It is empty if the account may not read it.
    fn add_body(&mut self, kind: ProgramKind, body: &str) {
        let words: Vec<_> = body.split(|c: char| !is_word_character(c)).filter(|word| !word.is_empty()).collect();
        let writes = words.iter().any(|word| matches!(*word, "insert" | "update" | "delete" | "replace"));
        let quoted_names = body.split('`').skip(1).step_by(2);
        for word in words.iter().copied().chain(quoted_names) {
            *self.mentions.entry(word.to_owned()).or_default() |= writes;
        }
        if kind == View {
            // Its stored form has the names of stored functions in backticks.
            let called = body.split("`(").filter_map(|before| before.rsplit('`').next());
            self.calls.extend(called.take(body.matches("`(").count()).map(str::to_owned));
            let tables = ["from ", "join "].into_iter().flat_map(|keyword| body.split(keyword).skip(1));
            let schemas = tables.filter_map(|table| table.trim_start_matches('(').strip_prefix('`')?.split_once('`'));
            self.schemas
                .extend(schemas.filter(|(_, rest)| rest.starts_with(".`")).map(|(schema, _)| schema.to_owned()));
        } else if kind != ColumnDefault {
            self.calls.extend(called_routines(body));
            self.first_callees.extend(first_callees(body));
        }
        self.risk.writes |= kind == Routine && body.is_empty();
        self.risk |= if body.is_empty() { UNKNOWN } else { own_risk(body, &words) };
        let is_function = kind == Routine && words.contains(&"return");
        self.risk.needs_primary |= (is_function || kind == View) && needs_primary(body, &words, kind == View);
    }
}

/// The programs of one kind to forget, and the rows of name, digest and body that take their place.
pub(super) struct Change {
    pub(super) kind: ProgramKind,
    pub(super) names: HashSet<String>,
    pub(super) rows: Vec<Vec<String>>,
}

#[derive(Default)]
pub(super) struct Programs {
    by_key: HashMap<Key, Program>,
    /// Those whose contents can be listed, in lower case.
    pub(super) schemas: HashSet<String>,
    /// For each word, the programs that mention it, and whether they write.
    users_of: HashMap<String, HashMap<Key, bool>>,
}

impl Programs {
    /// Fetches the bodies of the programs that `scope` names, and of those in its kinds whose digests differ.
    pub(super) async fn read_changes(&self, reader: &mut Reader<'_>, scope: &Scope) -> Result<Vec<Change>, Fault> {
        let mut changes = Vec::new();
        for kind in KINDS {
            let Listing { table, name, place, body } = listing(kind);
            let digests = format!("SELECT CONCAT_WS('.', {place}), {name}, SHA2(NULLIF({body}, ''), 256)");
            let mut names: HashSet<_> = scope.names_of(kind).map(str::to_owned).collect();
            let mut reads_all = scope.has_all(kind) && self.by_key.keys().all(|(known, _)| *known != kind);
            if scope.has_all(kind) && !reads_all {
                names = self.differing(kind, reader.programs(&format!("{digests} FROM {table}")).await?);
                reads_all = names.len() > MAX_NAMES;
            }
            if reads_all || !names.is_empty() {
                let filter = if reads_all { String::new() } else { format!("AND {name} IN ({})", literals(&names)) };
                let rows = reader.programs(&format!("{digests}, {body} FROM {table} {filter}")).await?;
                changes.push(Change { kind, names, rows });
            }
        }
        Ok(changes)
    }

    /// The names that are new, gone or redefined, by a list of all names and digests.
    fn differing(&self, kind: ProgramKind, rows: Vec<Vec<String>>) -> HashSet<String> {
        let mut listed = HashMap::<String, BTreeSet<String>>::new();
        for [name, digest] in rows.into_iter().filter_map(|row| <[String; 2]>::try_from(row).ok()) {
            listed.entry(name).or_default().insert(digest);
        }
        let mut names = HashSet::new();
        for ((_, name), program) in self.by_key.iter().filter(|((known, _), _)| *known == kind) {
            if listed.remove(&**name).is_none_or(|digests| digests != program.digests) {
                names.insert(name.to_string());
            }
        }
        names.extend(listed.into_keys());
        names
    }

    pub(super) fn apply(&mut self, Change { kind, names, rows }: Change) {
        let mut new = HashMap::<String, Program>::new();
        for [name, digest, body] in rows.into_iter().filter_map(|row| <[String; 3]>::try_from(row).ok()) {
            let program = new.entry(name).or_default();
            if program.digests.insert(digest) {
                program.add_body(kind, &body.to_lowercase());
            }
        }
        names.iter().chain(new.keys()).for_each(|name| self.remove(&(kind, name.as_str().into())));
        for (name, program) in new {
            let key = (kind, Arc::from(name.as_str()));
            for (word, writes) in &program.mentions {
                self.users_of.entry(word.clone()).or_default().insert(key.clone(), *writes);
            }
            self.by_key.insert(key, Program { name: name.to_lowercase(), ..program });
        }
    }

    fn remove(&mut self, key: &Key) {
        for word in self.by_key.remove(key).into_iter().flat_map(|program| program.mentions.into_keys()) {
            let Some(users) = self.users_of.get_mut(&word) else { continue };
            users.remove(key);
            if users.is_empty() {
                self.users_of.remove(&word);
            }
        }
    }

    /// The risk of each name. Those in `trusted` are in lower case.
    pub(super) fn catalogue(&self, trusted: &HashSet<String>) -> Catalogue {
        let [routines, views] = [Routine, View].map(|wanted| {
            let of_kind = self.by_key.iter().filter(|((kind, _), _)| *kind == wanted);
            of_kind.map(|(_, program)| program.name.clone()).collect::<HashSet<_>>()
        });
        // A program runs with its definer's rights, so it can use routines and views that this account is not shown.
        let is_unlisted = |name: &String| !routines.contains(name) && !trusted.contains(name);
        let own = self.by_key.iter().map(|((kind, _), program)| {
            let mut risk = program.risk;
            if program.calls.iter().any(is_unlisted)
                || program.schemas.iter().any(|schema| !self.schemas.contains(schema))
            {
                risk |= UNKNOWN;
            }
            (*kind, &program.name, risk)
        });
        let mut news: Vec<_> = own.filter(|(.., risk)| *risk != Risk::default()).collect();
        let mut risks = HashMap::<String, [Risk; 3]>::new();
        // A program takes on the risks of the programs that it names.
        while let Some((kind, name, mut risk)) = news.pop() {
            // A write runs a table's defaults as it does its triggers.
            let kind = if kind == ColumnDefault { Trigger } else { kind };
            if trusted.contains(name) {
                risk = risk.trusted();
            }
            if risk == Risk::default() {
                continue;
            }
            let known = &mut risks.entry(name.clone()).or_default()[kind as usize];
            let before = *known;
            *known |= risk;
            let (callee, own) = (name, risk);
            for (user, writes) in self.users_of.get(name).filter(|_| *known != before).into_iter().flatten() {
                let Some(Program { name, first_callees, .. }) = self.by_key.get(user) else { continue };
                let mut risk = own.for_caller();
                for (_, [has_row_count, has_found_rows]) in first_callees.iter().filter(|(first, _)| first == callee) {
                    risk.needs_row_count |= own.needs_row_count && *has_row_count;
                    risk.needs_found_rows |= own.needs_found_rows && *has_found_rows;
                }
                match (kind, user.0) {
                    // Writing through a view fires its tables' triggers.
                    (Trigger, View) => news.push((Trigger, name, risk)),
                    (Trigger, _) if !writes => {}
                    (_, user_kind) => news.push((user_kind, name, risk)),
                }
            }
        }
        let has_unknown_routine = risks.values().any(|risks| risks[Routine as usize].is_unknown);
        Catalogue { risks, routines, views, trusted: trusted.clone(), has_unknown_routine, ..Catalogue::default() }
    }
}

/// Where a kind is listed, and its columns there.
struct Listing {
    table: &'static str,
    name: &'static str,
    /// These tell apart the programs with one name.
    place: &'static str,
    body: &'static str,
}

/// `sys` is left out for its views with names like `session`. Its functions set variables in ways that are tracked.
fn listing(kind: ProgramKind) -> Listing {
    match kind {
        Routine => Listing {
            table: "information_schema.routines WHERE routine_schema <> 'sys'",
            name: "routine_name",
            place: "routine_schema, routine_type",
            body: "routine_definition",
        },
        Trigger => Listing {
            table: "information_schema.triggers WHERE trigger_schema <> 'sys'",
            name: "event_object_table",
            place: "trigger_schema, trigger_name",
            body: "action_statement",
        },
        View => Listing {
            table: "information_schema.views WHERE table_schema NOT IN ('sys', 'mysql')",
            name: "table_name",
            place: "table_schema",
            body: "view_definition",
        },
        ColumnDefault => Listing {
            table: "information_schema.columns \
                    WHERE table_schema NOT IN ('sys', 'mysql', 'information_schema', 'performance_schema') \
                    AND (LOWER(column_default) LIKE '%nextval(%' OR LOWER(column_default) LIKE '%connection_id(%' \
                    OR column_default LIKE '@%' OR column_default LIKE '(%@%')",
            name: "table_name",
            place: "table_schema, column_name",
            body: "column_default",
        },
    }
}

/// In hexadecimal, names mean the same under every `sql_mode` and character set.
fn literals(names: &HashSet<String>) -> String {
    let hex = |name: &String| name.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    names.iter().map(|name| format!("_utf8mb3 x'{}'", hex(name))).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BODIES: [&str; 6] = ["return @x", "select a()", "insert into b values ()", "select * from c", "do 1", ""];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Default::default() })]

        #[test]
        fn reading_only_what_differs_gives_what_reading_everything_does(
            states in prop::collection::vec(prop::collection::vec((0..KINDS.len(), 0..4usize, 0..6usize), 0..9), 1..5),
        ) {
            let mut kept = Programs::default();
            for state in states {
                let mut fresh = Programs::default();
                for kind in KINDS {
                    let of_kind = state.iter().filter(|(index, ..)| KINDS[*index] == kind);
                    let row = |&(_, name, body): &(usize, usize, usize)| {
                        vec![["a", "A", "b", "c"][name].to_owned(), body.to_string(), BODIES[body].to_owned()]
                    };
                    let mut rows: Vec<_> = of_kind.map(row).collect();
                    fresh.apply(Change { kind, names: HashSet::new(), rows: rows.clone() });
                    let listed = || rows.iter().map(|row| row[..2].to_vec()).collect();
                    prop_assert!(fresh.differing(kind, listed()).is_empty());
                    let names = kept.differing(kind, listed());
                    rows.retain(|row| names.contains(&row[0]));
                    kept.apply(Change { kind, names, rows });
                }
                prop_assert_eq!(&kept.users_of, &fresh.users_of);
                let [kept, fresh] = [&kept, &fresh].map(|programs| programs.catalogue(&HashSet::new()));
                prop_assert_eq!((kept.risks, kept.routines), (fresh.risks, fresh.routines));
            }
        }
    }
}
