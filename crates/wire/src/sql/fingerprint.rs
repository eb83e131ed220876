//! Tells statements apart, whatever their values and comments, at the cost of a multiplication per byte of a name.

use std::num::NonZeroU64;
use std::ops::Range;

use super::lexer::Kind;

/// Tokens that end after this many bytes of a query count for neither its fingerprint nor its outline.
pub(super) const COVERED_BYTES: usize = 8 * 1024;

/// The same for queries that differ only in values, the lengths of lists of values, comments, spacing and case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(NonZeroU64);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Fingerprinter {
    tokens: u64,
    /// The quoted name that is still arriving.
    name: u64,
    /// Among an insert's rows, at this depth of parentheses.
    in_rows: Option<u32>,
}

#[inline]
pub(super) fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(23) ^ value).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[inline]
fn mix_bytes(hash: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(hash, |hash, &byte| mix(hash, byte.into()))
}

impl Fingerprinter {
    #[inline]
    pub(super) fn name_text(&mut self, text: &[u8]) {
        if !matches!(self.in_rows, Some(1..)) {
            self.name = mix_bytes(self.name, text);
        }
    }

    /// After an insert's `VALUES`. The number of rows must not tell inserts apart, even if each row calls a function.
    pub(super) fn expect_rows(&mut self) {
        self.in_rows.get_or_insert(0);
    }

    #[inline]
    pub(super) fn token(&mut self, kind: Kind, word: &[u8], span: &Range<usize>) {
        if let Some(depth) = self.in_rows {
            self.in_rows = match kind {
                Kind::Symbol(b'(') => Some(depth.saturating_add(1)),
                Kind::Symbol(b')') => Some(depth.saturating_sub(1)),
                Kind::Symbol(b';') => None,
                Kind::Word if depth == 0 => None,
                _ => Some(depth),
            };
            if depth > 0 {
                return;
            }
        }
        if span.end > COVERED_BYTES {
            return;
        }
        self.tokens = match (kind, word) {
            (Kind::Text | Kind::Symbol(b',' | b'(' | b')' | b'?' | b'.' | b';' | b'-'), _) => return,
            (Kind::Word, b"null" | b"true" | b"false") => return,
            // A name may start with a digit too, as `2fa_codes` does.
            (Kind::Word, [b'0'..=b'9', rest @ ..]) if !rest.contains(&b'_') => return,
            // Only the start of a long word is known.
            (Kind::Word, _) => mix(mix_bytes(self.tokens, word), span.len() as u64),
            (Kind::QuotedName, _) => mix(self.tokens, std::mem::take(&mut self.name)),
            (Kind::Symbol(symbol), _) => mix(self.tokens, symbol.into()),
        };
    }

    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        NonZeroU64::new(self.tokens).map(Fingerprint)
    }
}
