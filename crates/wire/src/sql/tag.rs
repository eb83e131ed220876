//! Finds a statement's tag in its comments.

use std::fmt;
use std::hint::cold_path;
use std::sync::Arc;

use super::{SourceId, TraceId};

const MAX_KEY_BYTES: usize = 64;
const MAX_KEYS: usize = 16;

/// The name that a caller gave its work: valid UTF-8 without control characters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tag(Text<{ Tag::MAX_BYTES }>);

impl Tag {
    /// A longer name is cut to this.
    pub const MAX_BYTES: usize = 128;

    /// The name.
    pub fn as_str(&self) -> &str {
        std::str::from_utf8(self.0.bytes()).unwrap_or_default()
    }

    fn clean(raw: &Text<{ Tag::MAX_BYTES }>) -> Self {
        if raw.bytes().iter().all(|byte| matches!(byte, b' '..=b'~')) {
            return Self(*raw);
        }
        cold_path();
        let mut clean = Text::default();
        let characters = raw.bytes().utf8_chunks().flat_map(|chunk| {
            chunk.valid().chars().chain((!chunk.invalid().is_empty()).then_some(char::REPLACEMENT_CHARACTER))
        });
        for character in characters.map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }) {
            if clean.length + character.len_utf8() > Self::MAX_BYTES {
                break;
            }
            clean.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        Self(clean)
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Bytes kept inline, up to a limit past which they are dropped.
#[derive(Debug, Clone, Copy, Eq)]
struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self { bytes: [0; N], length: 0 }
    }
}

impl<const N: usize> PartialEq for Text<N> {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl<const N: usize> Text<N> {
    fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn extend(&mut self, bytes: &[u8]) {
        let room = &mut self.bytes[self.length..];
        let count = room.len().min(bytes.len());
        room[..count].copy_from_slice(&bytes[..count]);
        self.length += count;
    }
}

/// The comment keys that can name a statement, best first. `a#b` joins the values of two keys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TagKeys {
    keys: Vec<String>,
    /// Each choice lists its parts, as indexes into `keys`.
    choices: Vec<Vec<usize>>,
}

/// A list of tag keys that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTagKeys {
    /// No comment could match this key.
    #[error("{0:?} is not a comment key: use 1 to {MAX_KEY_BYTES} letters, digits, `_`, `-` or `.`")]
    Key(String),
    /// The list is empty or too long.
    #[error("list 1 to {MAX_KEYS} keys")]
    Count,
}

fn is_key_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

fn ends_bare_value(byte: u8) -> bool {
    byte == b',' || byte.is_ascii_whitespace()
}

impl TagKeys {
    /// holdup's own key, then those that Rails and sqlcommenter write.
    pub const DEFAULT: [&str; 4] = ["conn_tag", "job", "controller#action", "route"];

    /// Checks a list of keys.
    pub fn new(choices: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, InvalidTagKeys> {
        let mut this = Self { keys: Vec::new(), choices: Vec::new() };
        for choice in choices {
            let parts = choice.as_ref().split('#').map(|key| this.index_of(key)).collect::<Result<_, _>>()?;
            this.choices.push(parts);
        }
        if (1..=MAX_KEYS).contains(&this.keys.len()) { Ok(this) } else { Err(InvalidTagKeys::Count) }
    }

    fn index_of(&mut self, key: &str) -> Result<usize, InvalidTagKeys> {
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) || !key.bytes().all(is_key_byte) {
            return Err(InvalidTagKeys::Key(key.to_owned()));
        }
        Ok(self.keys.iter().position(|known| known == key).unwrap_or_else(|| {
            self.keys.push(key.to_owned());
            self.keys.len() - 1
        }))
    }
}

#[derive(Debug, Clone, Copy, Default)]
enum State {
    #[default]
    Key,
    /// After the `:` or `=`.
    BeforeValue,
    Bare,
    Quoted(u8),
    QuotedEscape(u8),
    /// After a `%`, and perhaps the first of its two digits.
    Percent(u8, Option<u8>),
}

/// Collects the values of the wanted keys from one statement's comments.
#[derive(Debug, Clone)]
pub(super) struct TagReader {
    keys: Arc<TagKeys>,
    /// One for each key, then the `traceparent` and the source location.
    values: Vec<Text<{ Tag::MAX_BYTES }>>,
    state: State,
    /// One byte longer than any wanted key, so that a longer one matches none.
    key: Text<{ MAX_KEY_BYTES + 1 }>,
    /// Where the current value goes, if it is wanted.
    target: Option<usize>,
}

impl TagReader {
    pub(super) fn new(keys: Arc<TagKeys>) -> Self {
        let values = vec![Text::default(); keys.keys.len() + 2];
        Self { keys, values, state: State::Key, key: Text::default(), target: None }
    }

    pub(super) fn start(&mut self) {
        self.end_comment();
        self.values.iter_mut().for_each(|value| value.length = 0);
    }

    pub(super) fn read(&mut self, mut text: &[u8]) {
        while let Some((&byte, rest)) = text[self.read_run(text)..].split_first() {
            (self.state, text) = (self.step(self.state, byte), rest);
        }
    }

    /// Takes the bytes that only continue a key or a value, and says how many.
    #[inline]
    fn read_run(&mut self, text: &[u8]) -> usize {
        let end = match self.state {
            State::Key => text.iter().position(|&byte| !is_key_byte(byte) && byte < 0x80),
            State::Bare => text.iter().position(|&byte| ends_bare_value(byte)),
            State::Quoted(quote) => text.iter().position(|&byte| byte == quote || matches!(byte, b'\\' | b'%')),
            State::BeforeValue | State::QuotedEscape(_) | State::Percent(..) => return 0,
        };
        let run = &text[..end.unwrap_or(text.len())];
        match self.state {
            _ if run.is_empty() => {}
            State::Key => self.key.extend(run),
            state => _ = self.keep(run, state),
        }
        run.len()
    }

    pub(super) fn end_comment(&mut self) {
        self.state = State::Key;
        self.key.length = 0;
    }

    pub(super) fn tag(&self) -> Option<Tag> {
        let parts = self.keys.choices.iter().find(|parts| parts.iter().all(|&part| self.values[part].length > 0))?;
        let mut joined = self.values[parts[0]];
        for &part in &parts[1..] {
            joined.extend(b"#");
            joined.extend(self.values[part].bytes());
        }
        Some(Tag::clean(&joined))
    }

    fn trace_index(&self) -> usize {
        self.values.len() - 2
    }

    fn source_index(&self) -> usize {
        self.values.len() - 1
    }

    #[inline]
    pub(super) fn trace_id(&self) -> Option<TraceId> {
        TraceId::of(self.values[self.trace_index()].bytes())
    }

    #[inline]
    pub(super) fn source_id(&self) -> Option<SourceId> {
        SourceId::of(self.values[self.source_index()].bytes())
    }

    /// Without control characters, as a tag is.
    pub(super) fn source_location(&self) -> Tag {
        Tag::clean(&self.values[self.source_index()])
    }

    #[inline]
    fn step(&mut self, state: State, byte: u8) -> State {
        match state {
            State::Key if matches!(byte, b':' | b'=') && self.key.length > 0 => {
                let known = self.keys.keys.iter().position(|key| key.as_bytes() == self.key.bytes());
                let known = known.or_else(|| match self.key.bytes() {
                    b"traceparent" => Some(self.trace_index()),
                    // As Rails, Marginalia and sqlcommenter name it.
                    b"source_location" | b"line" | b"file" => Some(self.source_index()),
                    _ => None,
                });
                self.target = known.filter(|&index| self.values[index].length == 0);
                self.key.length = 0;
                State::BeforeValue
            }
            State::Key => {
                self.key.length = 0;
                State::Key
            }
            // After a word of prose, as in `note: conn_tag:x`, the space starts the next key.
            State::BeforeValue if byte.is_ascii_whitespace() && self.target.is_some() => State::BeforeValue,
            State::BeforeValue if matches!(byte, b'\'' | b'"') => State::Quoted(byte),
            State::BeforeValue | State::Bare if ends_bare_value(byte) => State::Key,
            State::BeforeValue | State::Bare => self.keep(&[byte], State::Bare),
            State::Quoted(quote) if byte == quote => State::Key,
            State::Quoted(quote) if byte == b'\\' => State::QuotedEscape(quote),
            State::Quoted(quote) if byte == b'%' => State::Percent(quote, None),
            State::Quoted(quote) | State::QuotedEscape(quote) => self.keep(&[byte], State::Quoted(quote)),
            State::Percent(quote, first) => self.decode_percent(quote, first, byte),
        }
    }

    #[inline(never)]
    fn decode_percent(&mut self, quote: u8, first: Option<u8>, byte: u8) -> State {
        let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
        match (first, first.and_then(digit), digit(byte)) {
            // Python's sqlcommenter doubles the sign for drivers that format with it, and not all of them undo that.
            (None, ..) if byte == b'%' => State::Percent(quote, None),
            (None, _, Some(_)) => State::Percent(quote, Some(byte)),
            (_, Some(high), Some(low)) => self.keep(&[high << 4 | low], State::Quoted(quote)),
            _ => {
                self.keep(b"%", State::Key);
                let state = self.keep(first.as_slice(), State::Quoted(quote));
                self.step(state, byte)
            }
        }
    }

    fn keep(&mut self, bytes: &[u8], next: State) -> State {
        if let Some(target) = self.target {
            self.values[target].extend(bytes);
        }
        next
    }
}
