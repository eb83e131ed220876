//! A statement as people see it: as it was written, but with no literal and no comment.

use std::sync::OnceLock;

use holdup_wire::sql::QueryText;
use sqlparser::dialect::MySqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

const VALUE: &str = "?";
const LIST: &str = "(...)";
const OMISSION: &str = "...";

#[derive(Debug)]
pub(crate) struct Shape {
    outline: Box<str>,
    text: OnceLock<String>,
}

impl Shape {
    pub(crate) fn of(query: &QueryText<'_>) -> Self {
        Self { outline: query.outline().into(), text: OnceLock::new() }
    }

    /// Empty for a statement that is not known.
    pub(crate) fn text_of(shape: Option<&Self>) -> String {
        shape.map(Self::text).unwrap_or_default().to_owned()
    }

    /// The first call does the work, so no relay thread makes it, and nobody who has a shard's lock.
    pub(crate) fn text(&self) -> &str {
        self.text.get_or_init(|| super::without_controls(&remove_literals(&self.outline)))
    }
}

/// Works on tokens alone, so a statement need not parse.
fn remove_literals(outline: &str) -> String {
    let mut tokens = Vec::new();
    let mut tokenizer = Tokenizer::new(&MySqlDialect {}, outline).with_unescape(false);
    let mut is_cut = tokenizer.tokenize_with_location_into_buf(&mut tokens).is_err();

    let mut parts = Parts::default();
    let mut after_string = false;
    for token in tokens.into_iter().map(|token| token.token) {
        let is_string = matches!(token, Token::SingleQuotedString(_));
        match token {
            Token::Whitespace(_) => {
                parts.is_spaced = true;
                continue;
            }
            Token::Word(word) if word.quote_style.is_some() => parts.push(word.to_string()),
            Token::Word(word) if word.value == QueryText::OMISSION => parts.push(OMISSION),
            // An apostrophe that was not escaped, as in 'the boys' toys', or a password that was not quoted.
            Token::Word(word) if (after_string && word.keyword == Keyword::NoKeyword) || parts.awaits_password() => {
                is_cut = true;
                break;
            }
            Token::Word(word) => match word.keyword {
                Keyword::NULL if parts.ends_with(&["is"]) || parts.ends_with(&["not"]) => parts.push(word.value),
                Keyword::NULL | Keyword::TRUE | Keyword::FALSE => parts.push(VALUE),
                _ if is_number(&word.value) || is_address(&word.value) => parts.push(VALUE),
                _ => parts.push(word.value),
            },
            Token::RParen if parts.close_list() => {}
            Token::RParen => {
                parts.push(")");
                parts.fold_repeated_row();
            }
            // Whatever else the tokenizer knows is shown only if it cannot hold a value.
            other => {
                let text = other.to_string();
                let is_operator = text.bytes().all(|byte| byte.is_ascii_punctuation() && byte != b'\'');
                parts.push(if is_operator { text } else { VALUE.into() });
            }
        }
        after_string = is_string;
    }
    if is_cut {
        parts.is_spaced = true;
        parts.push(OMISSION);
    }
    if parts.ends_with(&[OMISSION]) && parts.close_list() {
        parts.is_spaced = true;
        parts.push(OMISSION);
    }
    parts.list.iter().flat_map(|part| [if part.is_spaced { " " } else { "" }, &part.text]).collect()
}

/// The tokenizer takes some numbers for names, such as `0b101`.
fn is_number(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_digit() || first == '.') && !word.contains('_')
}

/// An email address that was not quoted.
fn is_address(word: &str) -> bool {
    word.trim_start_matches('@').contains('@')
}

struct Part {
    text: String,
    /// Whether a space comes before it.
    is_spaced: bool,
}

#[derive(Default)]
struct Parts {
    list: Vec<Part>,
    is_spaced: bool,
}

impl Parts {
    fn push(&mut self, text: impl Into<String>) {
        self.list.push(Part { text: text.into(), is_spaced: std::mem::take(&mut self.is_spaced) });
    }

    fn ends_with(&self, words: &[&str]) -> bool {
        let Some(start) = self.list.len().checked_sub(words.len()) else { return false };
        self.list[start..].iter().zip(words).all(|(part, word)| part.text.eq_ignore_ascii_case(word))
    }

    fn awaits_password(&self) -> bool {
        let has = |word| self.list.iter().any(|part| part.text.eq_ignore_ascii_case(word));
        let sets_password = self.list.get(1).is_some_and(|second| second.text.eq_ignore_ascii_case("password"));
        (self.ends_with(&["by"]) && has("identified")) || (self.ends_with(&["="]) && sets_password)
    }

    /// Drops the group in parentheses that has just closed, if it repeats the one before its comma.
    fn fold_repeated_row(&mut self) {
        let mut depth = 0;
        let opens = |part: &Part| {
            depth += i32::from(part.text == ")") - i32::from(part.text == "(");
            depth == 0
        };
        let Some(comma) = self.list.iter().rposition(opens).and_then(|opening| opening.checked_sub(1)) else { return };
        let (before, row) = (&self.list[..comma], &self.list[comma + 1..]);
        let repeats =
            before.iter().rev().map(|part| &part.text).take(row.len()).eq(row.iter().rev().map(|part| &part.text));
        if self.list[comma].text == "," && repeats {
            self.list.truncate(comma);
        }
    }

    /// Folds the open parenthesis and what follows it, if that is only values, so that lists of any length look alike.
    fn close_list(&mut self) -> bool {
        let is_in_list = |part: &Part| [VALUE, LIST, OMISSION, ",", "-"].contains(&&*part.text);
        let Some(opening) = self.list.iter().rposition(|part| !is_in_list(part)) else { return false };
        if self.list[opening].text != "(" || opening + 1 == self.list.len() {
            return false;
        }
        self.is_spaced = self.list[opening].is_spaced;
        self.list.truncate(opening);
        if self.ends_with(&[LIST, ","]) {
            self.list.pop();
            self.is_spaced = false;
        } else {
            self.push(LIST);
        }
        true
    }
}
