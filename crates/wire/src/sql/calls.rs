//! The stored routines that a stored program's body calls.

use super::Dialect;
use super::lexer::Kind;
use super::reading::is_plain_call;
use super::tokens::{Token, tokens};

/// What else a parenthesis may follow in a body: keywords, types, and the built-in functions that are not plain.
const BUILT_IN: &str = "\
    bit blob check connection_id current_role current_user dec do elseif enum exit for found get_lock integer is_free_lock \
    is_used_lock last_insert_id lastval load_file mediumint nextval nvarchar real release_all_locks release_lock return \
    returning session_user set setval smallint system_user text tinyint unique until user uuid_short value version while";

/// After these words comes a table, an index, a type or a cursor, whose parenthesis is no call.
const BEFORE_OTHER_NAME: &str =
    "into|insert|replace|ignore|table|exists|references|key|index|constraint|with|recursive|as|open|cursor";

/// Their names in lower case, without their schemas. A built-in function that is seldom used may be among them.
pub fn called_routines(body: &str) -> Vec<String> {
    let tokens = tokens(body.as_bytes(), Dialect::default());
    // The catalogue shows strings with their escapes undone. Then their ends are lost, so all of it is taken for code.
    let is_cut_short =
        |pair: &[Token<'_>]| pair[0].kind == Kind::Text && pair[1].kind == Kind::Word && pair[0].end() == pair[1].start;
    if tokens.windows(2).any(is_cut_short) {
        return called_routines(&body.replace(['\'', '"'], " "));
    }
    let called = (0..tokens.len()).filter_map(|index| {
        let (before, after) = (&tokens[..index], tokens.get(index + 1));
        let (before, is_qualified) = match before {
            [before @ .., _, dot] if dot.is(".") => (before, true),
            before => (before, false),
        };
        let follows = |words| before.last().is_some_and(|previous| previous.is(words));
        if follows("call") && !after.is_some_and(|next| next.is(".")) {
            return tokens[index].name();
        }
        let name =
            after.filter(|next| next.is("(") && !follows(BEFORE_OTHER_NAME)).and_then(|_| tokens[index].name())?;
        (is_qualified || !(is_plain_call(&name) || BUILT_IN.split(' ').any(|word| word == name))).then_some(name)
    });
    called.collect()
}
