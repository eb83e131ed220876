//! The values that pass between the stores.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::book::Ledger;
use crate::cart::Routing;
use crate::names::{GroupId, StockKey};
use crate::reservation::{Detail, Placed, Record, public_lines};
use crate::{
    Basis, Cart, Error, Import, Item, Line, Location, Reservation, ReservationId, Result, Shortage, State, Timestamp,
};

/// A row of the ledger.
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
    pub(super) fn new(StockKey { item, location }: StockKey, ledger: &Ledger) -> Self {
        Self { item, location, on_hand: ledger.on_hand, version: ledger.movement_count }
    }
}

/// All that there is to a reservation, in a form that any store can keep.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredHold", into = "StoredHold")]
pub struct Hold {
    /// Its state when it was read. [`State::Held`] lasts only until `expires_at`.
    pub state: State,
    /// Its last deadline.
    pub expires_at: Timestamp,
    /// What it holds, or held.
    pub lines: Vec<Line>,
    /// What was deducted: empty unless it is claimed.
    pub claimed: Vec<Line>,
    routing: Routing,
}

impl Hold {
    /// Holds a cart, given the free units in each location of an item. The core would choose the same locations.
    pub fn of(
        cart: &Cart,
        expires_at: Timestamp,
        free: impl Fn(&Item) -> BTreeMap<Location, i64>,
    ) -> Result<Self, Vec<Shortage>> {
        let routing = cart.routing.clone();
        let mut hold = Self { state: State::Held, expires_at, lines: Vec::new(), claimed: Vec::new(), routing };
        let mut short = Vec::new();
        for (item, wanted) in cart.quantities.iter() {
            match hold.place(item, wanted, &free(item)) {
                Ok(lines) => hold.lines.extend(lines),
                Err(shortage) => short.push(shortage),
            }
        }
        if short.is_empty() { Ok(hold) } else { Err(short) }
    }

    /// The same as the core shows it.
    pub fn to_reservation(&self, id: &ReservationId, now: Timestamp) -> Reservation {
        let (lines, claimed) = (self.lines.clone(), self.claimed.clone());
        Reservation { id: id.clone(), state: self.state_at(now), expires_at: self.expires_at, lines, claimed }
    }

    /// Spreads one item over the locations that this hold's cart may ship from.
    pub fn place(&self, item: &Item, wanted: u32, free: &BTreeMap<Location, i64>) -> Result<Vec<Line>, Shortage> {
        let candidates = self.routing.candidates(free).into_iter().map(|(location, free)| (location, *free));
        let line =
            |(location, quantity): (&Location, _)| Line { item: item.clone(), location: location.clone(), quantity };
        match self.routing.place(wanted, &candidates.collect::<Vec<_>>()) {
            Ok(parts) => Ok(parts.into_iter().map(line).collect()),
            Err(available) => Err(Shortage { item: item.clone(), wanted, available }),
        }
    }

    /// The units of each item in `lines`.
    pub fn totals(lines: &[Line]) -> BTreeMap<Item, u32> {
        let mut totals = BTreeMap::<Item, u32>::new();
        for line in lines {
            let total = totals.entry(line.item.clone()).or_default();
            *total = total.saturating_add(line.quantity);
        }
        totals
    }

    /// Whether it was made for this cart.
    pub fn is_for(&self, cart: &Cart) -> bool {
        let totals = Self::totals(&self.lines);
        self.routing == cart.routing && totals.iter().map(|(item, total)| (item, *total)).eq(cart.quantities.iter())
    }

    /// Its state at another moment.
    pub fn state_at(&self, now: Timestamp) -> State {
        if self.state == State::Held && self.expires_at <= now { State::Expired } else { self.state }
    }

    pub(super) fn from_record(record: &Record, now: Timestamp) -> Self {
        Self {
            state: record.state_at(now),
            expires_at: record.expires_at,
            lines: public_lines(&record.detail.lines),
            claimed: public_lines(record.claimed_lines()),
            routing: record.detail.routing.clone(),
        }
    }

    /// The record has no `ended_at`.
    pub(super) fn to_record(&self, group_of: impl Fn(&StockKey) -> Option<GroupId>) -> Result<Record> {
        let (lines, claimed) = (placed(&self.lines, &group_of)?, placed(&self.claimed, &group_of)?);
        let claimed = Some(claimed).filter(|claimed| !claimed.is_empty() && *claimed != lines);
        let detail = Detail { lines, routing: self.routing.clone(), claimed };
        Ok(Record { state: self.state, expires_at: self.expires_at, ended_at: None, detail })
    }
}

pub(super) fn key_of(line: &Line) -> StockKey {
    StockKey::new(&line.item, &line.location)
}

fn placed(lines: &[Line], group_of: impl Fn(&StockKey) -> Option<GroupId>) -> Result<Vec<Placed>> {
    let place = |line: &Line| {
        let key = key_of(line);
        let group_id = group_of(&key).ok_or_else(|| Error::no_ledger_row(&line.item))?;
        Ok(Placed { key, group_id, quantity: line.quantity })
    };
    lines.iter().map(place).collect()
}

type StoredLine = (Item, Location, u32);

#[derive(Serialize, Deserialize)]
struct StoredHold(#[serde(with = "StoredState")] State, u64, Vec<StoredLine>, Vec<StoredLine>, Routing);

#[derive(Serialize, Deserialize)]
#[serde(remote = "State", rename_all = "snake_case")]
enum StoredState {
    Held,
    Claimed,
    Released,
    Expired,
}

impl From<Hold> for StoredHold {
    fn from(Hold { state, expires_at, lines, claimed, routing }: Hold) -> Self {
        let store =
            |lines: Vec<Line>| lines.into_iter().map(|line| (line.item, line.location, line.quantity)).collect();
        Self(state, expires_at.micros, store(lines), store(claimed), routing)
    }
}

impl From<StoredHold> for Hold {
    fn from(StoredHold(state, expires_at, lines, claimed, routing): StoredHold) -> Self {
        let line = |(item, location, quantity)| Line { item, location, quantity };
        let load = |lines: Vec<StoredLine>| lines.into_iter().map(line).collect();
        Self {
            state,
            expires_at: Timestamp::from_micros(expires_at),
            lines: load(lines),
            claimed: load(claimed),
            routing,
        }
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::default().after(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl Import {
    /// Its items in order, once for each location, with how each count is meant.
    pub fn items(&self) -> impl Iterator<Item = (&Item, Basis)> {
        self.counts.iter().map(|(_, count)| (&count.item, count.basis))
    }

    /// The same import, whose [`Basis::Available`] counts are beside these held units and not the core's own.
    #[must_use]
    pub fn beside(&self, held: impl IntoIterator<Item = (Item, Location, i64)>) -> Self {
        let held = held.into_iter().map(|(item, location, units)| (StockKey { item, location }, units));
        Self { held_outside: Some(held.collect()), ..self.clone() }
    }
}
