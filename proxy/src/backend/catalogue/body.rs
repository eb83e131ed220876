//! What one stored program may do, by its own body. Bodies are in lower case.

use holdup_wire::sql::{Reading, called_routines};

use super::Risk;

const SET_ROW_COUNT: &[&str] = &["insert", "replace", "update", "delete", "select", "call"];
const SET_FOUND_ROWS: &[&str] = &["select", "call"];

pub(super) fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

/// Strings are searched like code. The catalogue shows them with their escapes undone, so their ends cannot be found.
pub(super) fn own_risk(body: &str, words: &[&str]) -> Risk {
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
        needs_row_count: is_called_first(body, "row_count", SET_ROW_COUNT),
        needs_found_rows: is_called_first(body, "found_rows", SET_FOUND_ROWS),
        reads_connection_id: words.contains(&"connection_id") && first_call(body, "connection_id").is_some(),
        writes,
        ..Risk::default()
    }
}

/// For the body of a function or a view.
pub(super) fn needs_primary(body: &str, words: &[&str], is_view: bool) -> bool {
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
    first_call(body, function).is_some_and(|at| comes_first(body, at, verbs))
}

/// The procedures that it may call while `ROW_COUNT()` is still its own caller's or `FOUND_ROWS()` is, and which of the two.
pub(super) fn first_callees(body: &str) -> impl Iterator<Item = (String, [bool; 2])> {
    body.match_indices("call").filter(|(at, _)| !body[..*at].ends_with(is_word_character)).filter_map(|(at, _)| {
        let name = called_routines(body[at..].split(['(', ';']).next()?).pop()?;
        let counts = [SET_ROW_COUNT, SET_FOUND_ROWS].map(|verbs| comes_first(body, at, verbs));
        counts.contains(&true).then_some((name, counts))
    })
}

/// Whether no statement with one of the `verbs` is sure to run before the one at this offset.
fn comes_first(body: &str, at: usize, verbs: &[&str]) -> bool {
    let earlier = body[..at].rsplit_once(';').map_or("", |(earlier, _)| earlier);
    // Backwards, counting the branches that have ended by the time of the call.
    let mut ended_branches = 0usize;
    !earlier.rsplit(';').any(|statement| {
        let words: Vec<_> = statement.split(|c| !is_word_character(c)).filter(|word| !word.is_empty()).collect();
        if matches!(words[..], ["end", "if" | "case" | "while", ..]) {
            ended_branches += 1;
            return false;
        }
        let only_declares = words.iter().any(|word| matches!(*word, "handler" | "cursor"));
        let has_run = ended_branches == 0 && !only_declares && words.iter().any(|word| verbs.contains(word));
        let starts_statement =
            |index: usize| index == 0 || matches!(words[index - 1], "begin" | "then" | "else" | "do" | "loop");
        let opened = (0..words.len())
            .filter(|index| matches!(words[*index], "if" | "case" | "while") && starts_statement(*index));
        ended_branches = ended_branches.saturating_sub(opened.count());
        has_run
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
