//! Finds the statements behind a tag's hold time.
//!
//! A relayed query costs a fingerprint and two look-ups. Its text is looked at only when the fingerprint is new, and is
//! tokenized only when somebody reads the figures.
//!
//! | File | Keeps |
//! |---|---|
//! | `shape`, `glossary` | what each fingerprint stands for |
//! | `trail` | what one hold spent its time on, and so what is wrong with it |
//! | `casebook` | the sum of that over all holds |

mod casebook;
mod glossary;
mod shape;
#[cfg(test)]
mod tests;
mod trail;

pub(crate) use casebook::{Casebook, Origin, Party};
pub(crate) use glossary::Glossary;
pub(crate) use shape::Shape;
pub(crate) use trail::{Lead, Stretch, Trail};

/// Names reach terminals, as through the mysql shell, which prints what it is sent.
fn without_controls(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}
