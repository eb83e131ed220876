//! A query without its strings and comments. Only this crate knows where they end in each session's dialect.

use std::ops::Range;

use super::Dialect;
use super::fingerprint::COVERED_BYTES;
use super::lexer::{Kind, Lexer, Sink};

/// How much of a long outline is kept from each end: the verb is at one, and the tables and conditions at the other.
const KEPT_BYTES: usize = 480;

/// Longer than any name that MySQL allows.
const MAX_TOKEN_BYTES: usize = 256;

/// The text of a query, or of a statement to prepare, as it passes.
#[derive(Debug, Clone, Copy)]
pub struct QueryText<'a> {
    /// All of it, or its start.
    pub sql: &'a [u8],
    /// Whether `sql` is all of it.
    pub is_whole: bool,
    /// Whether it is being prepared, so that it will run without its text passing again.
    pub is_prepared: bool,
    /// The session's.
    pub dialect: Dialect,
}

struct Tokens(Vec<(Kind, Range<usize>)>);

impl Sink for Tokens {
    fn token(&mut self, kind: Kind, _: &[u8], span: Range<usize>) {
        if span.end <= COVERED_BYTES {
            self.0.push((kind, span));
        }
    }
}

impl QueryText<'_> {
    /// The word that stands for what an outline leaves out.
    pub const OMISSION: &'static str = "…";

    /// The text in about a kilobyte at most, with `''` for each string and no comments. Numbers stay.
    ///
    /// It ends early where the quoting is in doubt, because what looks like SQL from there on may be a string's inside.
    pub fn outline(&self) -> String {
        let sql = &self.sql[..self.sql.len().min(COVERED_BYTES + 1)];
        let is_whole = self.is_whole && sql.len() <= COVERED_BYTES;
        let (mut lexer, mut tokens) = (Lexer::new(self.dialect), Tokens(Vec::new()));
        lexer.feed(sql, &mut tokens);
        if is_whole {
            lexer.finish(&mut tokens);
        }
        let is_unbalanced = is_whole && lexer.is_in_quotes();

        let (mut words, mut end, mut is_cut) = (Vec::new(), 0, !is_whole || is_unbalanced);
        let mut after_string = false;
        for (kind, span) in tokens.0 {
            let (text, is_spaced) = (&sql[span.clone()], span.start > end && end > 0);
            // As in 'O'Brien'.
            let continues_string = after_string && !is_spaced && kind == Kind::Word;
            // MySQL 8.1 and later quote a program's code with `$$` or `$name$`.
            let opens_code = kind == Kind::Word && text.starts_with(b"$") && text[1..].contains(&b'$');
            let is_overlong = kind != Kind::Text && text.len() > MAX_TOKEN_BYTES;
            if continues_string || opens_code || is_overlong || (is_unbalanced && kind == Kind::QuotedName) {
                is_cut = true;
                break;
            }
            words.push(spell(kind, text, is_spaced));
            (end, after_string) = (span.end, kind == Kind::Text);
            if (is_unbalanced && after_string) || self.may_be_misread(kind, text) {
                is_cut = true;
                break;
            }
        }
        words.extend(is_cut.then(|| format!(" {}", Self::OMISSION)));
        abridge(&words).trim_start().to_owned()
    }

    /// After an unseen `SET NAMES gbk`, a backslash or a backtick can be the second byte of a character.
    fn may_be_misread(&self, kind: Kind, text: &[u8]) -> bool {
        !self.dialect.has_double_bytes()
            && match kind {
                Kind::Text => text.windows(2).any(|pair| pair[0] >= 0x80 && pair[1] == b'\\'),
                Kind::Word | Kind::QuotedName => std::str::from_utf8(text).is_err(),
                Kind::Symbol(_) => false,
            }
    }
}

fn spell(kind: Kind, text: &[u8], is_spaced: bool) -> String {
    let space = if is_spaced { " " } else { "" };
    match (kind, text) {
        (Kind::Text, _) => format!("{space}''"),
        (Kind::QuotedName, [b'"', name @ .., _]) => {
            format!("{space}`{}`", String::from_utf8_lossy(name).replace('`', "``"))
        }
        _ => format!("{space}{}", String::from_utf8_lossy(text)),
    }
}

fn abridge(words: &[String]) -> String {
    fn fitting<'a>(words: impl Iterator<Item = &'a String>) -> usize {
        let lengths = words.scan(0, |bytes, word| {
            *bytes += word.len();
            Some(*bytes)
        });
        lengths.take_while(|bytes| *bytes <= KEPT_BYTES).count()
    }
    let (head, tail) = (fitting(words.iter()), fitting(words.iter().rev()));
    if head + tail >= words.len() {
        return words.concat();
    }
    format!("{} {} {}", words[..head].concat(), QueryText::OMISSION, words[words.len() - tail..].concat())
}
