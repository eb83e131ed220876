//! Finds the statements behind a tag's hold time.
//!
//! A relayed query costs a fingerprint and two look-ups. Its text is looked at only when the fingerprint is new, and is
//! tokenized only when somebody reads the figures.
//!
//! | File | Keeps |
//! |---|---|
//! | `shape`, `digests` | what each fingerprint stands for |
//! | `profile` | what one hold spent its time on, and so what is wrong with it |
//! | `table` | the sum of that over all holds |

mod digests;
mod profile;
mod shape;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use digests::DigestCache;
pub(crate) use profile::{HoldProfile, Interval, Observation};
pub(crate) use shape::Shape;
pub(crate) use table::{Caller, FindingTable, Origin};

/// Names reach terminals, as through the mysql shell, which prints what it is sent.
fn without_controls(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}
