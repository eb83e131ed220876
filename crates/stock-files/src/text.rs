//! From the bytes of a text file to its text.

use std::borrow::Cow;
use std::str::FromStr;

use encoding_rs::UTF_8;

use crate::records::count_line_ends;
use crate::{Error, Fault};

/// The character encoding of a text file with no byte-order mark. It is parsed from a label such as `windows-1252`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

/// A label that names no [`Encoding`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("not a known encoding, such as windows-1252, macintosh, shift_jis, gbk or utf-16le")]
pub struct UnknownEncoding;

impl Default for Encoding {
    fn default() -> Self {
        Self(UTF_8)
    }
}

impl FromStr for Encoding {
    type Err = UnknownEncoding;

    fn from_str(label: &str) -> Result<Self, UnknownEncoding> {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).map(Self).ok_or(UnknownEncoding)
    }
}

impl Encoding {
    pub(crate) fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
        let (text, encoding, is_malformed) = self.0.decode(bytes);
        // Text in a legacy encoding is next to never valid UTF-8 as well.
        if encoding != UTF_8 && encoding.is_ascii_compatible() && !bytes.is_ascii() && str::from_utf8(bytes).is_ok() {
            let line_ends = count_line_ends(&bytes[..encoding_rs::Encoding::ascii_valid_up_to(bytes)]);
            return Err(Fault::AlreadyUtf8(encoding.name()).on(1 + line_ends));
        }
        if !is_malformed {
            return Ok(text);
        }
        let sound = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        Err(Fault::NotText(encoding.name()).on(1 + count_line_ends(sound.as_bytes())))
    }
}
