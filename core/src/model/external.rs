//! The values that pass between the core and an external store.

use std::convert::Infallible;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::cart::Routing;
use super::import::{Basis, Import};
use super::keys::StockKey;
use super::ledger::Ledger;
use super::names::{Item, Location, Reference};
use super::reservation::{AsLine, Line, Record, RecordOf, State};
use super::time::Timestamp;

/// A row of the ledger, with its pending changes counted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Count {
    /// The item.
    pub item: Item,
    /// The location.
    pub location: Location,
    /// Units that are not sold.
    pub on_hand: i64,
    /// Grows with every change to `on_hand`, so that a copy can tell which of two counts is later.
    pub version: u64,
}

impl Count {
    pub(crate) fn new(StockKey { item, location, .. }: StockKey, ledger: &Ledger) -> Self {
        Self { item, location, on_hand: ledger.on_hand, version: ledger.movement_count }
    }
}

/// A reservation in a form that any store can keep.
pub type ExternalRecord = RecordOf<Line>;

impl ExternalRecord {
    pub(crate) fn at(record: &Record, now: Timestamp) -> Self {
        let Ok(external) = record.try_map::<_, Infallible>(|line| Ok(line.with_quantity(line.quantity)));
        Self { state: record.state_at(now), ended_at: None, ..external }
    }
}

type StoredLine = (Item, Location, u32);

/// The form in Redis, which the first release wrote without its last element.
#[derive(Serialize, Deserialize)]
struct Stored(
    #[serde(with = "StoredState")] State,
    u64,
    Vec<StoredLine>,
    Vec<StoredLine>,
    Routing,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Reference>,
);

#[derive(Serialize, Deserialize)]
#[serde(remote = "State", rename_all = "snake_case")]
enum StoredState {
    Held,
    Claimed,
    Released,
    Expired,
}

impl Serialize for ExternalRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { state, expires_at, lines, claimed, routing, reference, .. } = self.clone();
        let store =
            |lines: Vec<Line>| lines.into_iter().map(|line| (line.item, line.location, line.quantity)).collect();
        Stored(state, expires_at.micros, store(lines), store(claimed), routing, reference).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ExternalRecord {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Stored(state, expires_at, lines, claimed, routing, reference) = Stored::deserialize(deserializer)?;
        let line = |(item, location, quantity)| Line { item, location, quantity };
        let load = |lines: Vec<StoredLine>| lines.into_iter().map(line).collect();
        let expires_at = Timestamp::from_micros(expires_at);
        Ok(Self { state, expires_at, lines: load(lines), claimed: load(claimed), routing, reference, ended_at: None })
    }
}

impl Import {
    /// Its items in order, once for each location, with how each count is meant.
    #[doc(hidden)]
    pub fn items(&self) -> impl Iterator<Item = (&Item, Basis)> {
        self.counts.iter().map(|(_, count)| (&count.item, count.basis))
    }

    /// The same import, whose [`Basis::Available`] counts are beside these held units and not the core's own.
    #[doc(hidden)]
    #[must_use]
    pub fn beside(&self, held: impl IntoIterator<Item = (Item, Location, i64)>) -> Self {
        let held = held.into_iter().map(|(item, location, units)| ((item, location), units));
        Self { held_externally: Some(held.collect()), ..self.clone() }
    }
}
