//! The stored programs that may leave state which neither the server's tracking nor a scan of the query shows.

use std::collections::{HashMap, HashSet};
use std::ops::BitOrAssign;

use holdup_wire::sql::{Dialect, names};

use super::channel::Channel;
use super::grants::may_fire_unseen_triggers;
use crate::PoolConfig;
use crate::fault::Fault;

/// Counters that move when a program is defined or dropped, or when the right to see one is given.
pub(super) const CHANGES_QUERY: &str = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_create_function', \
    'Com_create_procedure', 'Com_create_trigger', 'Com_create_view', 'Com_drop_function', 'Com_drop_procedure', \
    'Com_drop_trigger', 'Com_drop_view', 'Com_alter_table', 'Com_rename_table', 'Com_grant', 'Com_grant_roles', \
    'Com_revoke', 'Com_revoke_roles')";

/// `sys` is left out for its views with names like `session`. Its functions set variables in ways that are tracked.
const QUERIES: [(Trigger, &str); 3] = [
    (
        Trigger::Call,
        "SELECT routine_name, routine_definition FROM information_schema.routines WHERE routine_schema <> 'sys'",
    ),
    (
        Trigger::Write,
        "SELECT event_object_table, action_statement FROM information_schema.triggers WHERE trigger_schema <> 'sys'",
    ),
    (
        Trigger::Mention,
        "SELECT table_name, view_definition FROM information_schema.views WHERE table_schema NOT IN ('sys', 'mysql')",
    ),
];

/// What running a program may do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Risk {
    pub(crate) hides_state: bool,
    pub(crate) uses_insert_id: bool,
    pub(crate) reads_counts: bool,
    /// Too unlikely to pin for, but the connection must be reset before another client could meet what was left.
    pub(crate) may_run_unseen: bool,
}

impl BitOrAssign for Risk {
    fn bitor_assign(&mut self, other: Self) {
        self.hides_state |= other.hides_state;
        self.uses_insert_id |= other.uses_insert_id;
        self.reads_counts |= other.reads_counts;
        self.may_run_unseen |= other.may_run_unseen;
    }
}

const UNKNOWN: Risk = Risk { hides_state: true, uses_insert_id: true, reads_counts: true, may_run_unseen: false };
const UNSEEN_TRIGGER: Risk =
    Risk { hides_state: false, uses_insert_id: true, reads_counts: false, may_run_unseen: true };

/// The use of a name that runs a program: a routine's, a table's with triggers, or a view's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Trigger {
    Call,
    Write,
    Mention,
}

/// Names are compared without their schema or case, which can only pin too often.
#[derive(Debug, Default)]
pub(crate) struct Catalogue {
    /// Indexed by [`Trigger`].
    risks: HashMap<String, [Risk; 3]>,
    routines: HashSet<String>,
    trusts_all: bool,
    pub(super) lacks_triggers: bool,
}

impl Catalogue {
    pub(super) async fn load(channel: &mut Channel, config: &PoolConfig) -> Result<Self, Fault> {
        let trusted = &config.trusted_programs;
        if trusted.iter().any(|name| name == "*") {
            return Ok(Self { trusts_all: true, ..Self::default() });
        }
        let mut programs = Vec::new();
        for (trigger, query) in QUERIES {
            let rows = channel.ask(query).await?.texts()?;
            programs.extend(
                rows.iter().filter_map(|row| Some((trigger, row.first()?.to_lowercase(), row.get(1)?.to_lowercase()))),
            );
        }
        // MariaDB lists the triggers of every table that the account can write, if without their bodies.
        let lacks_triggers = !(config.trust_unseen_triggers || channel.is_mariadb)
            && may_fire_unseen_triggers(channel.ask("SHOW GRANTS").await?.texts()?.concat().iter().map(String::as_str));
        Ok(Self { lacks_triggers, ..Self::of(&programs, &trusted.iter().map(|name| name.to_lowercase()).collect()) })
    }

    /// Names and bodies are in lower case. A body that the account may not read is empty.
    fn of(programs: &[(Trigger, String, String)], trusted: &HashSet<String>) -> Self {
        let mut catalogue = Self::default();
        let mut users_of: HashMap<&str, HashSet<(Trigger, &str, bool)>> = HashMap::new();
        let mut news = Vec::new();
        let routines = programs.iter().filter(|(trigger, ..)| *trigger == Trigger::Call);
        catalogue.routines = routines.map(|(_, name, _)| name.clone()).collect();
        for (trigger, name, body) in programs {
            let words: Vec<_> = body.split(|c: char| !is_word_character(c)).filter(|word| !word.is_empty()).collect();
            let writes = words.iter().any(|word| matches!(*word, "insert" | "update" | "delete" | "replace"));
            let quoted_names = body.split('`').skip(1).step_by(2);
            for word in words.iter().copied().chain(quoted_names) {
                users_of.entry(word).or_default().insert((*trigger, name, writes));
            }
            // A view runs with its definer's rights, so it can call a function that this account is not shown. Its stored
            // form has the names of such functions in backticks.
            let mut called =
                body.split("`(").filter_map(|before| before.rsplit('`').next()).take(body.matches("`(").count());
            let calls_unlisted = *trigger == Trigger::Mention
                && called.any(|name| !catalogue.routines.contains(name) && !trusted.contains(name));
            let is_unknown = body.is_empty() || calls_unlisted;
            news.push((*trigger, name.as_str(), if is_unknown { UNKNOWN } else { own_risk(body, &words) }));
        }
        // A program takes on the risks of the programs that it names.
        while let Some((trigger, name, mut risk)) = news.pop() {
            risk.hides_state &= !trusted.contains(name);
            if risk == Risk::default() {
                continue;
            }
            let known = &mut catalogue.risks.entry(name.to_owned()).or_default()[trigger as usize];
            let before = *known;
            *known |= risk;
            for &(user_trigger, user, writes) in users_of.get(name).into_iter().flatten().filter(|_| *known != before) {
                match (trigger, user_trigger) {
                    // Writing through a view fires its tables' triggers.
                    (Trigger::Write, Trigger::Mention) => news.push((Trigger::Write, user, risk)),
                    (Trigger::Write, _) if !writes => {}
                    _ => news.push((user_trigger, user, risk)),
                }
            }
        }
        catalogue
    }

    /// What the programs that a query may run may do. `calls` are the procedures that it calls by name.
    pub(crate) fn risk<'a>(
        &self,
        sql: &[u8],
        dialect: Dialect,
        writes: bool,
        calls: impl Iterator<Item = &'a str>,
    ) -> Risk {
        let mut risk = if writes && self.lacks_triggers { UNSEEN_TRIGGER } else { Risk::default() };
        for name in calls.filter(|_| !self.trusts_all) {
            let known = self.risks.get(name).map_or_else(Risk::default, |risks| risks[Trigger::Call as usize]);
            risk |= if self.routines.contains(name) { known } else { UNKNOWN };
        }
        if !self.risks.is_empty() {
            for (name, is_called) in names(sql, dialect) {
                let risks = self.risks.get(&name).into_iter().flatten();
                risks.zip([is_called, writes, true]).filter(|(_, applies)| *applies).for_each(|(one, _)| risk |= *one);
            }
        }
        risk
    }

    /// What the part of a query that has not been seen yet may do. It can name any function or view.
    pub(crate) fn risk_of_unread_text(&self) -> Risk {
        let mut risk = Risk::default();
        for risks in self.risks.values() {
            risk |= risks[Trigger::Call as usize];
            risk |= risks[Trigger::Mention as usize];
        }
        risk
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
        || words.windows(2).any(|pair| matches!(pair, ["set", "resource"] | ["lock", "instance"]))
        || (words.contains(&"handler") && words.windows(2).any(|pair| pair[0] == "handler" && pair[1] != "for"))
        || body.match_indices("role").any(|(at, _)| {
            let rest = body[at + "role".len()..].trim_start();
            body[..at].trim_end().ends_with("set")
                && !rest.starts_with(['=', '_', ':'])
                && rest.len() < body.len() - at - "role".len()
        });
    let uses_insert_id = has_word(|word| matches!(word, "last_insert_id" | "identity"));
    let reads_counts = has_word(|word| matches!(word, "row_count" | "found_rows"));
    Risk { hides_state, uses_insert_id, reads_counts, may_run_unseen: false }
}

#[cfg(test)]
mod tests {
    use super::Trigger::{Call, Mention, Write};
    use super::*;

    fn pins(programs: &[(Trigger, &str, &str)], sql: &str) -> bool {
        let programs: Vec<_> =
            programs.iter().map(|(trigger, name, body)| (*trigger, name.to_string(), body.to_string())).collect();
        let catalogue = Catalogue::of(&programs, &["trusted".to_owned()].into());
        catalogue
            .risk(sql.as_bytes(), Dialect::default(), !sql.starts_with("SELECT"), sql.strip_prefix("CALL ").into_iter())
            .hides_state
    }

    #[test]
    fn bodies_are_judged_by_what_they_may_leave_behind() {
        for body in
            ["return @n := 1", "select 1 into@n", "return get_lock('a', 0)", "handler t open", "set role all", ""]
        {
            assert!(pins(&[(Call, "f", body)], "SELECT F(1)"), "{body}");
        }
        for body in [
            "return @@time_zone",
            "return a like '%@%' or a = 'x@example.com'",
            "declare exit handler for 1062 begin end",
            "update t set role = 1, roles = 2",
        ] {
            assert!(!pins(&[(Call, "f", body)], "SELECT f(1)"), "{body}");
        }
    }

    #[test]
    fn a_risk_reaches_whatever_runs_the_program() {
        let programs = [
            (Call, "counts", "return @n := @n + 1"),
            (Call, "trusted", ""),
            (Write, "orders", "set new.n = counts()"),
            (Mention, "open orders", "select * from `orders`"),
            (Call, "orders_now", "insert into `open orders` values ()"),
            (Call, "reads", "select * from orders"),
            (Call, "loops", "call loops()"),
            (Mention, "definers", "select `d`.`unlisted`() as `a`"),
            (Mention, "harmless", "select count(`a`), `trusted`(1) from `t`"),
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
