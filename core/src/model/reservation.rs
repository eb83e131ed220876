//! A reservation, as callers see it and as a store keeps it.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Serialize;

use super::Invalid;
use super::cart::{Cart, Routing};
use super::keys::{GroupId, StockKey};
use super::names::{Item, Location, Reference, ReservationId};
use super::time::Timestamp;

/// Units of one item in one location.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Line {
    /// The item.
    pub item: Item,
    /// Where it ships from.
    pub location: Location,
    /// How many units.
    pub quantity: u32,
}

/// Where a reservation stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Its stock is set aside until the deadline.
    Held,
    /// Its stock was deducted. This is final.
    Claimed,
    /// The caller gave it up.
    Released,
    /// Its deadline passed.
    Expired,
}

impl State {
    const ALL: [Self; 4] = [Self::Held, Self::Claimed, Self::Released, Self::Expired];

    /// The state's name in JSON and in the `reservations` table.
    pub fn word(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Claimed => "claimed",
            Self::Released => "released",
            Self::Expired => "expired",
        }
    }
}

impl FromStr for State {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.into_iter().find(|state| state.word() == text);
        found.ok_or_else(|| Invalid("a state is held, claimed, released or expired".into()))
    }
}

/// One reservation as it stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Reservation {
    /// The caller's id.
    pub id: ReservationId,
    /// Its state by the database's clock.
    pub state: State,
    /// The last deadline that it had.
    pub expires_at: Timestamp,
    /// What it holds, or held.
    pub lines: Vec<Line>,
    /// What was deducted: empty unless it is claimed.
    pub claimed: Vec<Line>,
    /// The reference that its cart was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
}

/// A [`Line`] in the form that some store keeps.
pub trait AsLine {
    /// The item.
    fn item(&self) -> &Item;
    /// Where it ships from.
    fn location(&self) -> &Location;
    /// How many units.
    fn quantity(&self) -> u32;

    /// The same stock, with another quantity.
    fn with_quantity(&self, quantity: u32) -> Line {
        Line { item: self.item().clone(), location: self.location().clone(), quantity }
    }
}

impl AsLine for Line {
    fn item(&self) -> &Item {
        &self.item
    }

    fn location(&self) -> &Location {
        &self.location
    }

    fn quantity(&self) -> u32 {
        self.quantity
    }
}

/// A line with its ledger row's id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Placed {
    pub(crate) key: StockKey,
    pub(crate) group_id: GroupId,
    pub(crate) quantity: u32,
}

impl AsLine for Placed {
    fn item(&self) -> &Item {
        &self.key.item
    }

    fn location(&self) -> &Location {
        &self.key.location
    }

    fn quantity(&self) -> u32 {
        self.quantity
    }
}

/// The units of each item.
pub type Totals = BTreeMap<Item, u32>;

pub(crate) fn to_lines(lines: &[impl AsLine]) -> Vec<Line> {
    lines.iter().map(|line| line.with_quantity(line.quantity())).collect()
}

/// The units of each item in `lines`.
pub fn totals(lines: &[impl AsLine]) -> Totals {
    let mut totals = Totals::new();
    for line in lines {
        let total = totals.entry(line.item().clone()).or_default();
        *total = total.saturating_add(line.quantity());
    }
    totals
}

/// `lines` are in the order of their items.
pub(crate) fn lines_of<'a, L: AsLine>(lines: &'a [L], item: &Item) -> &'a [L] {
    let rest = &lines[lines.partition_point(|line| line.item() < item)..];
    &rest[..rest.partition_point(|line| line.item() == item)]
}

pub(crate) fn quantity_in(lines: &[impl AsLine], item: &Item, location: &Location) -> u32 {
    lines_of(lines, item).iter().find(|line| line.location() == location).map_or(0, AsLine::quantity)
}

/// All that a store keeps of a reservation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordOf<L> {
    /// Its state as last written. [`State::Held`] lasts only until `expires_at`.
    pub state: State,
    /// Its last deadline.
    pub expires_at: Timestamp,
    /// What it holds or held, in the order of the items.
    pub lines: Vec<L>,
    /// What was deducted: empty unless it is claimed.
    pub claimed: Vec<L>,
    pub(crate) routing: Routing,
    pub(crate) reference: Option<Reference>,
    /// When it was released or marked expired, in a store that prunes by that.
    pub(crate) ended_at: Option<Timestamp>,
}

/// A row of `reservations`.
pub(crate) type Record = RecordOf<Placed>;

impl<L: AsLine> RecordOf<L> {
    /// A new hold of `lines`, which were placed for `cart`.
    pub fn held(cart: &Cart, lines: Vec<L>, expires_at: Timestamp) -> Self {
        let (routing, reference) = (cart.routing.clone(), cart.reference.clone());
        Self { state: State::Held, expires_at, lines, claimed: Vec::new(), routing, reference, ended_at: None }
    }

    /// A hold past its deadline is expired, whether or not anyone has marked it.
    pub fn state_at(&self, now: Timestamp) -> State {
        if self.is_lapsed(now) { State::Expired } else { self.state }
    }

    /// The same as callers see it.
    pub fn to_reservation(&self, id: &ReservationId, now: Timestamp) -> Reservation {
        let (lines, claimed) = (to_lines(&self.lines), to_lines(&self.claimed));
        let (state, reference) = (self.state_at(now), self.reference.clone());
        Reservation { id: id.clone(), state, expires_at: self.expires_at, lines, claimed, reference }
    }

    /// Whether it was made for this cart.
    pub fn is_for(&self, cart: &Cart) -> bool {
        (&self.routing, &self.reference) == (&cart.routing, &cart.reference)
            && totals(&self.lines).iter().map(|(item, total)| (item, *total)).eq(cart.quantities.iter())
    }

    /// Past its deadline, with its stock not yet given back.
    pub(crate) fn is_lapsed(&self, now: Timestamp) -> bool {
        self.state == State::Held && self.expires_at <= now
    }

    /// The lines that count against the ledger, lapsed or not.
    pub(crate) fn allotted_lines(&self) -> &[L] {
        if self.state == State::Held { &self.lines } else { &[] }
    }

    pub(crate) fn live_lines(&self, now: Timestamp) -> &[L] {
        if self.is_lapsed(now) { &[] } else { self.allotted_lines() }
    }

    pub(crate) fn try_map<M, E>(&self, convert: impl Fn(&L) -> Result<M, E>) -> Result<RecordOf<M>, E> {
        let all = |lines: &[L]| lines.iter().map(&convert).collect::<Result<_, E>>();
        let Self { state, expires_at, ended_at, .. } = *self;
        let (lines, claimed, routing) = (all(&self.lines)?, all(&self.claimed)?, self.routing.clone());
        Ok(RecordOf { state, expires_at, lines, claimed, routing, reference: self.reference.clone(), ended_at })
    }
}

impl Record {
    pub(crate) fn allotted_keys(&self) -> impl Iterator<Item = &StockKey> {
        self.allotted_lines().iter().map(|line| &line.key)
    }
}
