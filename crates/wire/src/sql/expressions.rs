//! The effects of the variables and function calls in a statement.

use std::ops::Range;

use super::effects::Reader;
use super::lexer::Kind;
use super::scanner::is_quotable_function;
use super::tokens::{Cursor, Token};
use super::{Effect, Lasting, SessionValue, UserVariable};

/// How far the value of an assignment is searched for the variable itself.
const MAX_VALUE_TOKENS: usize = 100;

impl Reader<'_> {
    pub(super) fn read_expressions(&mut self, statement: Cursor<'_, '_>) {
        let earlier = self.list.len();
        self.read_tokens(statement);
        let is_own_id = |effect: &mut Effect| matches!(effect, Effect::Reads(SessionValue::ConnectionId, _));
        if !self.list[earlier..].iter_mut().any(is_own_id) {
        } else if statement.0.iter().any(shows_thread_ids) {
            // There the id is compared with the server's own ids, so it must be one of them.
            self.list.extract_if(earlier.., is_own_id).for_each(drop);
            self.list.extend((!stores_nothing(statement)).then_some(Effect::UsesIdWithData));
        } else if !only_shows_values(statement) {
            self.list.push(Effect::UsesIdWithData);
        }
        let has_replacement = self.list[earlier..].iter().any(|effect| matches!(effect, Effect::Reads(..)));
        if has_replacement && statement.starts_with("create") && !self.has_aliases(statement, earlier) {
            self.list.push(Effect::NamesColumnAfterValue);
        }
    }

    /// Whether each item of a select list that reads a session value has a name of its own.
    fn has_aliases(&self, statement: Cursor<'_, '_>, earlier: usize) -> bool {
        let places = self.list[earlier..].iter().filter_map(|effect| match effect {
            Effect::Reads(_, place) => Some(place.start),
            _ => None,
        });
        let places: Vec<_> = places.collect();
        let mut rest = statement;
        while let Some(token) = rest.next() {
            if !token.is("select") {
                continue;
            }
            let end = rest.position_outside_parentheses("from|where|union|limit|)").unwrap_or(rest.0.len());
            for item in Cursor(&rest.0[..end]).list() {
                let (Some(first), [.., before, last]) = (item.0.first(), item.0) else { continue };
                let next_place = places.get(places.partition_point(|place| *place < first.start));
                let is_named = before.is("as") || (before.is(")") && last.spelling().is_some() && !last.is("end"));
                if !is_named && next_place.is_some_and(|place| *place < last.end()) {
                    return false;
                }
            }
            rest = Cursor(&rest.0[end..]);
        }
        true
    }

    fn read_tokens(&mut self, statement: Cursor<'_, '_>) {
        let assigns_all = statement.starts_with("call|load|get|execute");
        let is_set = statement.starts_with("set");
        let (mut rest, mut depth, mut is_after_into) = (statement, 0usize, false);
        loop {
            let previous = statement.0[..statement.0.len() - rest.0.len()].last();
            let Some(token @ &Token { kind, start, .. }) = rest.0.first() else { return };
            if kind != Kind::Symbol(b'@') {
                // A built-in function can be called by a quoted name too.
                let may_be_built_in =
                    kind == Kind::Word || (kind == Kind::QuotedName && rest.0.get(1).is_some_and(|next| next.is("(")));
                if previous.is_some_and(|token| token.kind == Kind::Symbol(b'.')) {
                    self.read_member(token);
                } else if may_be_built_in {
                    self.read_word(rest);
                }
                depth = token.depth_after(depth);
                is_after_into = token.is("into") || (is_after_into && kind == Kind::Symbol(b','));
                rest.next();
            } else if rest.eat("@ @") {
                self.read_system_variable(&mut rest, start, is_set);
            } else if let Some(place) = rest.user_variable() {
                let starts_item = is_set && depth == 0 && previous.is_some_and(|token| token.is("set|,"));
                let has_value = starts_item || rest.starts_with(": =");
                self.read_user_variable(place, assigns_all || is_after_into || has_value, has_value.then_some(rest));
            } else {
                rest.next();
            }
        }
    }

    fn user_variable(&self, place: Range<usize>) -> UserVariable {
        let name = match &self.sql[place.start + 1..place.end] {
            [b'`' | b'\'' | b'"', name @ .., _] => name,
            name => name,
        };
        UserVariable { name: String::from_utf8_lossy(name).to_lowercase(), place }
    }

    fn read_user_variable(&mut self, place: Range<usize>, is_assigned: bool, value: Option<Cursor<'_, '_>>) {
        let variable = self.user_variable(place);
        if !is_assigned {
            if !self.may_have_run_program && self.read_variables.insert(variable.name.clone()) {
                self.list.push(Effect::ReadsUserVariable(variable));
            }
            return;
        }
        let value = value.map_or(&[][..], |value| &value.0[..value.0.len().min(MAX_VALUE_TOKENS)]);
        let value = &value[..Cursor(value).position_outside_parentheses(",|)|from").unwrap_or(value.len())];
        let mut in_value = (0..value.len()).filter_map(|at| Cursor(&value[at..]).user_variable());
        if !in_value.any(|place| self.user_variable(place).name == variable.name) {
            self.initialised_variables.insert(variable.name.clone());
        }
        self.list.push(Effect::AssignsUserVariable(variable.name));
    }

    fn read_system_variable(&mut self, rest: &mut Cursor<'_, '_>, start: usize, is_set: bool) {
        if !rest.eat("session|local .") && rest.eat("global|persist|persist_only .") {
            rest.next();
            return;
        }
        let Some((name, end)) = rest.next().and_then(|token| Some((token.name()?, token.end()))) else { return };
        let is_assigned = is_set && (rest.starts_with("=") || rest.starts_with(": ="));
        match &*name {
            "warning_count" if !is_assigned => self.read_condition_count(SessionValue::WarningCount, start..end),
            "error_count" if !is_assigned => self.read_condition_count(SessionValue::ErrorCount, start..end),
            "identity" | "last_insert_id" => self.list.push(Effect::UsesInsertId),
            _ if name.starts_with("session_track_") => self.list.push(Effect::TouchesTracking),
            _ => self.list.push(Effect::ReadsVariable(name)),
        }
    }

    /// MariaDB's Oracle mode writes `sequence.nextval`, which is also how a column of that name looks.
    fn read_member(&mut self, member: &Token<'_>) {
        if self.dialect.is_oracle() && member.is("nextval") {
            self.list.push(Effect::Leaves(Lasting::Other));
        }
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
            b"row_count" if after.starts_with("( )") && !self.before.has_row_count => reads(SessionValue::RowCount),
            b"found_rows" if after.starts_with("( )") && !self.before.has_found_rows => {
                if self.before.may_have_found_rows { Effect::NeedsFoundRows } else { reads(SessionValue::FoundRows) }
            }
            b"last_insert_id" | b"identity" => Effect::UsesInsertId,
            b"get_lock" if after.starts_with("(") => Effect::TakesLock(match after.0 {
                [_, name, comma, ..] if name.kind == Kind::Text && comma.is(",") => Some(name.start..name.end()),
                _ => None,
            }),
            b"release_lock" | b"release_all_locks" if after.starts_with("(") => Effect::ReleasesLock,
            b"nextval" | b"next" if self.dialect.is_mariadb() && after.starts_with("(|value") => {
                Effect::Leaves(Lasting::Other)
            }
            name if name.starts_with(b"session_track_") => Effect::TouchesTracking,
            _ => return,
        });
    }
}

/// Whether its values only go to the client, and meet no stored data.
fn only_shows_values(statement: Cursor<'_, '_>) -> bool {
    let has_table = statement.0.windows(2).any(|pair| pair[0].is("from") && !pair[1].is("dual"));
    !has_table && stores_nothing(statement)
}

fn stores_nothing(statement: Cursor<'_, '_>) -> bool {
    statement.starts_with("select|do") && !statement.contains("into") && !statement.contains(": =")
}

fn shows_thread_ids(token: &Token<'_>) -> bool {
    const NAMES: [&str; 5] = ["is_used_lock", "processlist", "processlist_id", "ps_thread_id", "trx_mysql_thread_id"];
    token.spelling().is_some_and(|spelling| NAMES.iter().any(|name| spelling.eq_ignore_ascii_case(name.as_bytes())))
}
