//! The types and the rules of reservations. Nothing here reads a clock or a database, and no other layer has a copy of
//! a rule.

pub(crate) mod audit;
pub(crate) mod cart;
pub(crate) mod edits;
pub(crate) mod events;
pub(crate) mod external;
pub(crate) mod import;
pub(crate) mod keys;
pub(crate) mod ledger;
pub mod lifecycle;
pub mod limits;
pub(crate) mod listing;
pub(crate) mod location;
pub(crate) mod names;
pub(crate) mod outcome;
pub mod placement;
pub(crate) mod plan;
pub(crate) mod reservation;
pub(crate) mod stock;
pub(crate) mod stockroom;
pub(crate) mod tally;
#[cfg(test)]
mod tests;
pub(crate) mod time;

/// Input that the core refuses before it changes anything.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(crate) String);
