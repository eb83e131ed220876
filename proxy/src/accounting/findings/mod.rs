//! Finds the statements behind a tag's hold time.
//!
//! A relayed query costs a fingerprint and a few look-ups. Its text is looked at only when the fingerprint is new, and
//! is tokenized only when somebody reads the figures.
//!
//! | File | Keeps |
//! |---|---|
//! | `shape`, `digests` | what each fingerprint stands for |
//! | `step`, `profile` | what one hold spent its time on, and so what is wrong with it |
//! | `table` | the sum of that over all holds, by finding and by statement |

mod bounded;
mod digests;
mod origin;
mod profile;
mod shape;
mod step;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use bounded::BoundedTable;
pub(crate) use digests::DigestCache;
pub(crate) use origin::Origin;
pub(crate) use profile::{HoldProfile, HoldSummary};
pub(crate) use shape::Shape;
pub(crate) use step::{Interval, SLOW_WRITE, Statement};
pub(crate) use table::{Attribution, FindingTable, Observation};

/// Names reach terminals, as through the mysql shell, which prints what it is sent.
pub(crate) fn without_controls(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}
