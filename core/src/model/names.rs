use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use unicode_normalization::UnicodeNormalization;

use super::{Invalid, limits};

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $noun:literal) => {
        $(#[$doc])*
        ///
        /// Any text of 1 to 255 bytes, compared byte for byte.
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Checks the length of `text`.
            pub fn new(text: impl AsRef<str>) -> Result<Self, Invalid> {
                checked(text.as_ref(), $noun).map(Self)
            }

            /// The text as it was given.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                Self::new(text)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::new(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
            }
        }
    };
}

name! {
    /// What is sold, such as a SKU.
    Item, "an item"
}
name! {
    /// Where stock is kept.
    Location, "a location"
}
name! {
    /// The caller's name for one reservation, such as its checkout id.
    ReservationId, "a reservation id"
}
name! {
    /// The idempotency key of one stock change or import.
    ChangeId, "a change id"
}
name! {
    /// Why stock was changed, in the caller's words.
    Reason, "a reason"
}
name! {
    /// What a reservation belongs to in the caller's system, such as a customer or an order. It need not be unique.
    Reference, "a reference"
}

fn checked(text: &str, noun: &str) -> Result<Arc<str>, Invalid> {
    match text.len() {
        0 => Err(Invalid(format!("{noun} cannot be empty"))),
        1..=limits::NAME_BYTES => Ok(text.into()),
        bytes => Err(Invalid(format!("{noun} is {bytes} bytes long, and the limit is {}", limits::NAME_BYTES))),
    }
}

/// Every [`Location::default`] shares this allocation, which tells it from a location that was named `default`.
static OMITTED: LazyLock<Arc<str>> = LazyLock::new(|| "default".into());

impl Default for Location {
    /// Stands for naming no location. Its stock is kept in the location `default`, which it equals.
    ///
    /// A count for it is refused if the item is kept only in other locations. To add `default` to those, name it with
    /// [`Location::new`].
    fn default() -> Self {
        Self(Arc::clone(&OMITTED))
    }
}

impl Location {
    pub(crate) fn is_omitted(&self) -> bool {
        Arc::ptr_eq(&self.0, &OMITTED)
    }

    /// The name without its case, width, spacing, punctuation and the accents of Latin letters. Locations that share it are similar.
    ///
    /// A break between two digits is kept, so that the shelves `1-11` and `11-1` stay apart.
    pub(crate) fn folded(&self) -> String {
        let (name, mut folded) = (without_accents(&self.0), String::new());
        for word in name.split(|character: char| !character.is_alphanumeric()) {
            if folded.ends_with(char::is_numeric) && word.starts_with(char::is_numeric) {
                folded.push(' ');
            }
            // By way of upper case, in which `ß` is `SS`.
            folded.extend(word.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase));
        }
        if folded.is_empty() { name } else { folded }
    }
}

/// In other scripts a mark often makes another letter, so it stays.
fn without_accents(name: &str) -> String {
    let mut plain = String::new();
    for character in name.nfkd() {
        match character {
            '\u{300}'..='\u{36f}' if plain.ends_with(|base: char| base.is_ascii_alphabetic()) => {}
            'Ø' | 'ø' => plain.push('o'),
            'Ł' | 'ł' => plain.push('l'),
            'Đ' | 'đ' => plain.push('d'),
            other => plain.push(other),
        }
    }
    plain.nfc().collect()
}

impl ChangeId {
    /// A key that no other change has. Keep it to repeat the change after an error.
    pub fn random() -> Self {
        Self(format!("{:032x}", rand::random::<u128>()).into())
    }
}

/// One shop. Shops share tables and nothing else.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShopId(pub u64);

impl FromStr for ShopId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

impl fmt::Display for ShopId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What goes before each table's name: up to 32 lower-case letters, digits and underscores.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TablePrefix(String);

impl TablePrefix {
    /// The prefix as it was given.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for TablePrefix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() <= 32 && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
            Ok(Self(text.to_owned()))
        } else {
            Err(Invalid("a table prefix is up to 32 lower-case letters, digits and underscores".into()))
        }
    }
}

impl fmt::Display for TablePrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
