//! What a statement's comments say of where it came from: its trace, and its line of source code.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use super::lexer::{Kind, Lexer, Sink};
use super::tag::TagReader;
use super::{QueryText, TagKeys};

/// The id in a W3C `traceparent`. It is kept as it came, and checked only when somebody reads it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TraceId([u8; 32]);

impl TraceId {
    /// The form is `VERSION-TRACE-SPAN-FLAGS`.
    #[inline]
    pub(super) fn of(traceparent: &[u8]) -> Option<Self> {
        let [_, _, b'-', id @ .., b'-'] = traceparent.get(..36)? else { return None };
        id.try_into().ok().map(Self)
    }

    /// Its 32 hexadecimal digits, or `None` if the comment had something else in their place.
    pub fn as_str(&self) -> Option<&str> {
        std::str::from_utf8(&self.0).ok().filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }
}

/// A hash of a source location, which is cheaper to pass around than its text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SourceId(NonZeroU32);

impl SourceId {
    #[inline]
    pub(super) fn of(location: &[u8]) -> Option<Self> {
        let word = |chunk: &[u8]| chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let hash = location.chunks(8).map(word).fold(0, super::fingerprint::mix);
        NonZeroU32::new((hash >> 32) as u32).map(Self)
    }
}

struct Comments(TagReader);

impl Sink for Comments {
    fn token(&mut self, _: Kind, _: &[u8], _: Range<usize>) {}

    fn comment_text(&mut self, text: &[u8]) {
        self.0.read(text);
    }

    fn comment_end(&mut self) {
        self.0.end_comment();
    }
}

impl QueryText<'_> {
    /// The text behind the query's [`SourceId`]. This scans the query again.
    pub fn source_location(&self) -> Option<String> {
        let mut comments = Comments(TagReader::new(Arc::new(TagKeys::new(TagKeys::DEFAULT).ok()?)));
        let mut lexer = Lexer::new(self.dialect);
        lexer.feed(self.sql, &mut comments);
        lexer.finish(&mut comments);
        // Ruby writes `FILE:LINE:in 'METHOD'`, and a value without quotes ends at the space.
        let location = comments.0.source_location();
        Some(location.as_str().trim_end_matches(":in").to_owned()).filter(|text| !text.is_empty())
    }
}
