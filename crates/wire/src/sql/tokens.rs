//! A whole query as a list of tokens, for the few statements that need a closer look.

use std::ops::Range;

use super::Dialect;
use super::lexer::{Kind, Lexer, Sink};

#[derive(Debug, Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a [u8],
    pub(super) start: usize,
}

impl Token<'_> {
    pub(super) fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// `expected` is a word in lower case or a symbol, or several of them with `|` between.
    pub(super) fn is(&self, expected: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol(_))
            && expected.split('|').any(|choice| self.text.eq_ignore_ascii_case(choice.as_bytes()))
    }

    /// How many parentheses are open after it, if `depth` were before it.
    pub(super) fn depth_after(&self, depth: usize) -> usize {
        match self.kind {
            Kind::Symbol(b'(') => depth + 1,
            Kind::Symbol(b')') => depth.saturating_sub(1),
            _ => depth,
        }
    }

    pub(super) fn number(&self) -> Option<u64> {
        std::str::from_utf8(self.text).ok()?.parse().ok()
    }

    /// A word or a quoted name as it is spelled, without the quotes.
    pub(super) fn spelling(&self) -> Option<&[u8]> {
        match self.kind {
            Kind::Word => Some(self.text),
            Kind::QuotedName => self.text.get(1..self.text.len() - 1),
            Kind::Text | Kind::Symbol(_) => None,
        }
    }

    /// The same in lower case.
    pub(super) fn name(&self) -> Option<String> {
        self.spelling().map(|spelling| String::from_utf8_lossy(spelling).to_lowercase())
    }
}

pub(super) fn tokens(sql: &[u8], dialect: Dialect) -> Vec<Token<'_>> {
    struct Collector<'a>(&'a [u8], Vec<Token<'a>>);
    impl Sink for Collector<'_> {
        fn token(&mut self, kind: Kind, _: &[u8], span: Range<usize>) {
            self.1.extend(self.0.get(span.clone()).map(|text| Token { kind, text, start: span.start }));
        }
    }
    let (mut lexer, mut collector) = (Lexer::new(dialect), Collector(sql, Vec::new()));
    lexer.feed(sql, &mut collector);
    lexer.finish(&mut collector);
    collector.1
}

/// Reads tokens off the front of a statement.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cursor<'t, 'a>(pub(super) &'t [Token<'a>]);

impl<'t, 'a> Cursor<'t, 'a> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn next(&mut self) -> Option<&'t Token<'a>> {
        self.0.split_off_first()
    }

    /// Takes the tokens of `pattern`, which has a space between them, if they all come next.
    pub(super) fn eat(&mut self, pattern: &str) -> bool {
        let mut ahead = *self;
        let found = pattern.split(' ').all(|expected| ahead.next().is_some_and(|token| token.is(expected)));
        if found {
            *self = ahead;
        }
        found
    }

    pub(super) fn starts_with(mut self, pattern: &str) -> bool {
        self.eat(pattern)
    }

    pub(super) fn contains(self, pattern: &str) -> bool {
        (0..self.0.len()).any(|index| Cursor(&self.0[index..]).starts_with(pattern))
    }

    pub(super) fn position_outside_parentheses(self, expected: &str) -> Option<usize> {
        let mut depth = 0;
        self.0.iter().position(|token| {
            let is_outside = depth == 0;
            depth = token.depth_after(depth);
            is_outside && token.is(expected)
        })
    }

    /// The span of a user variable that comes next, from its `@`. Its name may have dots in it.
    pub(super) fn user_variable(&mut self) -> Option<Range<usize>> {
        let [at, name, rest @ ..] = self.0 else { return None };
        if !at.is("@") || at.end() != name.start || (matches!(name.kind, Kind::Symbol(_)) && !name.is(".")) {
            return None;
        }
        let mut end = name.end();
        self.0 = rest;
        while let Some(part) =
            self.0.first().filter(|part| part.start == end && (part.kind == Kind::Word || part.is(".")))
        {
            end = part.end();
            self.next();
        }
        Some(at.start..end)
    }

    /// The rest, cut at the commas that are not inside parentheses.
    pub(super) fn list(self) -> impl Iterator<Item = Self> {
        let mut depth = 0usize;
        let items = self.0.split(move |token| {
            depth = token.depth_after(depth);
            depth == 0 && token.is(",")
        });
        items.map(Cursor)
    }
}

/// Whether a statement defines something whose body runs later.
pub(super) fn defines_program(statement: Cursor<'_, '_>) -> bool {
    let kinds = "procedure|function|trigger|event|view";
    let object = statement.0.iter().find(|token| token.is(kinds) || token.is("table|index|database|schema|user"));
    statement.starts_with("create|alter") && object.is_some_and(|object| object.is(kinds))
}

/// Cuts a query at its semicolons. A stored program keeps its own, up to the query's last `END`.
pub(super) fn statements<'t, 'a>(mut rest: &'t [Token<'a>]) -> Vec<Cursor<'t, 'a>> {
    let after_last_end = rest.iter().rev().position(|token| token.is("end"));
    let mut statements = Vec::new();
    while !rest.is_empty() {
        let end_from =
            |from: usize| rest[from..].iter().position(|token| token.is(";")).map_or(rest.len(), |at| from + at);
        let mut end = end_from(0);
        let head = Cursor(&rest[..end]);
        if defines_program(head) && head.contains("begin|then|do|loop|repeat") {
            end = end_from(after_last_end.map_or(0, |after| rest.len().saturating_sub(after)).max(end));
        }
        statements.push(Cursor(&rest[..end]));
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    statements
}
