//! Cuts SQL into tokens and comments as MySQL does, from chunks that may end anywhere.

use std::ops::Range;

use super::Dialect;

/// Longer than any keyword. The rest of a longer word is not kept.
const WORD_BYTES: usize = 32;

/// The kind of a token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword, an unquoted name or a number.
    Word,
    /// A string, with its quotes.
    Text,
    /// A name in quotes.
    QuotedName,
    /// Any other character.
    Symbol(u8),
}

pub(super) trait Sink {
    /// `word` is the start of a [`Kind::Word`] in lower case, and otherwise empty.
    fn token(&mut self, kind: Kind, word: &[u8], span: Range<usize>);

    /// Part of the inside of the next [`Kind::QuotedName`].
    fn name_text(&mut self, _text: &[u8]) {}

    fn comment_text(&mut self, _text: &[u8]) {}

    fn comment_end(&mut self) {}
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Between,
    Word,
    WordSecondByte,
    Quoted(u8),
    /// After a backslash.
    QuotedEscape(u8),
    QuotedSecondByte(u8),
    /// After a quote, which closes the token unless it is doubled.
    QuotedEnd(u8),
    Slash,
    Dash,
    TwoDashes,
    CommentOpened,
    /// After `/*M`, which may start MariaDB's `/*M!`.
    CommentOpenedM,
    /// The digits of `/*!80000`. What follows them is SQL.
    Version,
    /// After a `*` inside a versioned comment.
    VersionedStar,
    BlockComment,
    BlockCommentStar,
    LineComment,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Lexer {
    dialect: Dialect,
    state: State,
    in_versioned_comment: bool,
    /// How many bytes came before the current chunk.
    offset: usize,
    token_start: usize,
    word: [u8; WORD_BYTES],
    word_length: usize,
}

/// Each byte that a word may have in lower case, and zero for the others.
const IN_WORD: [u8; 256] = {
    let (mut table, mut index) = ([0; 256], 0);
    while index < table.len() {
        let byte = index as u8;
        if byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || byte >= 0x80 {
            table[index] = byte.to_ascii_lowercase();
        }
        index += 1;
    }
    table
};

impl Lexer {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self { dialect, ..Self::default() }
    }

    pub(super) fn feed(&mut self, chunk: &[u8], sink: &mut impl Sink) {
        let mut at = 0;
        while let Some(rest @ &[byte, ..]) = chunk.get(at..) {
            // Words and spaces are most of a query, and need no step of their own to be recognised.
            at += match self.state {
                State::Between if byte <= b' ' => 1,
                State::Between if IN_WORD[usize::from(byte)] != 0 => {
                    (self.token_start, self.word_length) = (self.offset + at, 0);
                    self.read_word(rest, self.offset + at, sink)
                }
                _ => self.step(rest, self.offset + at, sink),
            };
        }
        self.offset += chunk.len();
    }

    /// Reports the token or comment that the text ends in.
    pub(super) fn finish(&mut self, sink: &mut impl Sink) {
        // A line break ends everything that can end, and an unclosed string is the server's to refuse.
        self.feed(b"\n", sink);
    }

    /// After [`Lexer::finish`], whether the text ended inside a string or a quoted name.
    pub(super) fn is_in_quotes(&self) -> bool {
        matches!(self.state, State::Quoted(_) | State::QuotedEscape(_) | State::QuotedSecondByte(_))
    }

    /// Uses some of `rest`, which starts at `position` and is not empty. Using none always changes the state.
    #[inline]
    fn step(&mut self, rest: &[u8], position: usize, sink: &mut impl Sink) -> usize {
        let byte = rest[0];
        let (state, used) = match self.state {
            State::Between => self.start_token(byte, position, sink),
            State::Word => return self.read_word(rest, position, sink),
            State::WordSecondByte => (State::Word, usize::from(byte >= 0x40)),
            State::Quoted(quote) => {
                let (state, used) = self.read_quoted(rest, quote);
                if self.dialect.quotes_a_name(quote) {
                    sink.name_text(&rest[..used]);
                }
                (state, used)
            }
            State::QuotedEscape(quote) => (State::Quoted(quote), 1),
            State::QuotedSecondByte(quote) => (State::Quoted(quote), usize::from(byte >= 0x40)),
            State::QuotedEnd(quote) if byte == quote => (State::Quoted(quote), 1),
            State::QuotedEnd(quote) => {
                let kind = if self.dialect.quotes_a_name(quote) { Kind::QuotedName } else { Kind::Text };
                sink.token(kind, &[], self.token_start..position);
                (State::Between, 0)
            }
            State::Slash if byte == b'*' => (State::CommentOpened, 1),
            State::Slash => (Self::symbol(b'/', position - 1, sink), 0),
            State::Dash if byte == b'-' => (State::TwoDashes, 1),
            State::Dash => (Self::symbol(b'-', position - 1, sink), 0),
            State::TwoDashes if byte <= b' ' || byte == 0x7F => (State::LineComment, 0),
            State::TwoDashes => {
                Self::symbol(b'-', position - 2, sink);
                (State::Dash, 0)
            }
            State::CommentOpened | State::CommentOpenedM if byte == b'!' => {
                self.in_versioned_comment = true;
                (State::Version, 1)
            }
            State::CommentOpened if byte == b'M' && self.dialect.is_mariadb() => (State::CommentOpenedM, 1),
            State::CommentOpened => (State::BlockComment, 0),
            State::CommentOpenedM => {
                sink.comment_text(b"M");
                (State::BlockComment, 0)
            }
            State::Version if byte.is_ascii_digit() => (State::Version, 1),
            State::Version => (State::Between, 0),
            State::VersionedStar if byte == b'/' => {
                self.in_versioned_comment = false;
                (State::Between, 1)
            }
            State::VersionedStar => (Self::symbol(b'*', position - 1, sink), 0),
            State::BlockComment => match Self::read_comment(rest, b'*', sink) {
                Some(used) => (State::BlockCommentStar, used),
                None => (State::BlockComment, rest.len()),
            },
            State::BlockCommentStar if byte == b'/' => {
                sink.comment_end();
                (State::Between, 1)
            }
            State::BlockCommentStar => {
                sink.comment_text(b"*");
                (State::BlockComment, 0)
            }
            State::LineComment => match Self::read_comment(rest, b'\n', sink) {
                Some(used) => {
                    sink.comment_end();
                    (State::Between, used)
                }
                None => (State::LineComment, rest.len()),
            },
        };
        self.state = state;
        used
    }

    #[inline]
    fn start_token(&mut self, byte: u8, position: usize, sink: &mut impl Sink) -> (State, usize) {
        self.token_start = position;
        let state = match byte {
            b'\'' | b'"' | b'`' => State::Quoted(byte),
            b'/' => State::Slash,
            b'-' => State::Dash,
            b'#' => State::LineComment,
            b'*' if self.in_versioned_comment => State::VersionedStar,
            _ => Self::symbol(byte, position, sink),
        };
        (state, 1)
    }

    #[inline]
    fn symbol(byte: u8, position: usize, sink: &mut impl Sink) -> State {
        sink.token(Kind::Symbol(byte), &[], position..position + 1);
        State::Between
    }

    /// Returns the bytes used.
    #[inline]
    fn read_word(&mut self, rest: &[u8], position: usize, sink: &mut impl Sink) -> usize {
        let mut length = self.word_length;
        for (index, &byte) in rest.iter().enumerate() {
            let lower = IN_WORD[usize::from(byte)];
            if lower == 0 {
                self.state = State::Between;
                sink.token(Kind::Word, &self.word[..length], self.token_start..position + index);
                return index;
            }
            if let Some(slot) = self.word.get_mut(length) {
                *slot = lower;
                length += 1;
            }
            if byte >= 0x80 && self.dialect.starts_double_byte(byte) {
                (self.state, self.word_length) = (State::WordSecondByte, length);
                return index + 1;
            }
        }
        (self.state, self.word_length) = (State::Word, length);
        rest.len()
    }

    fn read_quoted(&self, rest: &[u8], quote: u8) -> (State, usize) {
        let escape = if self.dialect.escapes_within(quote) { b'\\' } else { quote };
        let found = if self.dialect.has_double_bytes() {
            rest.iter().position(|&byte| byte == quote || byte == escape || self.dialect.starts_double_byte(byte))
        } else {
            memchr::memchr2(quote, escape, rest)
        };
        match found {
            None => (State::Quoted(quote), rest.len()),
            Some(index) if rest[index] == quote => (State::QuotedEnd(quote), index + 1),
            Some(index) if rest[index] == escape => (State::QuotedEscape(quote), index + 1),
            Some(index) => (State::QuotedSecondByte(quote), index + 1),
        }
    }

    /// Passes on comment text up to `end`, and returns the bytes used if that was found.
    fn read_comment(rest: &[u8], end: u8, sink: &mut impl Sink) -> Option<usize> {
        let found = memchr::memchr(end, rest);
        sink.comment_text(&rest[..found.unwrap_or(rest.len())]);
        found.map(|index| index + 1)
    }
}
