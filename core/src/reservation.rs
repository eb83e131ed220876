use std::collections::BTreeMap;

use mysql_async::Row;
use serde::{Deserialize, Serialize};

use crate::cart::Routing;
use crate::db::{Text, columns, unreadable};
use crate::names::{GroupId, StockKey};
use crate::{Cart, Item, Location, Quantities, ReservationId, Result, ShopId, Timestamp};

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
}

/// A line with its ledger row's id, stored as the JSON array `[item, location, group_id, quantity]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredLine", into = "StoredLine")]
pub(crate) struct Placed {
    pub(crate) key: StockKey,
    pub(crate) group_id: GroupId,
    pub(crate) quantity: u32,
}

type StoredLine = (Item, Location, GroupId, u32);

impl From<StoredLine> for Placed {
    fn from((item, location, group_id, quantity): StoredLine) -> Self {
        Self { key: StockKey { item, location }, group_id, quantity }
    }
}

impl From<Placed> for StoredLine {
    fn from(line: Placed) -> Self {
        (line.key.item, line.key.location, line.group_id, line.quantity)
    }
}

pub(crate) fn public_lines(lines: &[Placed]) -> Vec<Line> {
    let public = |line: &Placed| Line {
        item: line.key.item.clone(),
        location: line.key.location.clone(),
        quantity: line.quantity,
    };
    lines.iter().map(public).collect()
}

pub(crate) fn totals(lines: &[Placed]) -> BTreeMap<Item, u32> {
    let mut totals = BTreeMap::<Item, u32>::new();
    for line in lines {
        let total = totals.entry(line.key.item.clone()).or_default();
        *total = total.saturating_add(line.quantity);
    }
    totals
}

pub(crate) fn add_up_to(lines: &[Placed], quantities: &Quantities) -> bool {
    totals(lines).iter().map(|(item, total)| (item, *total)).eq(quantities.iter())
}

/// A row of `reservations`.
///
/// It carries its own lines, so one record lock reads them all. Reading them as a range would lock the gaps beside
/// them in a caller's `REPEATABLE READ` transaction, and stall other buyers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) state: State,
    pub(crate) expires_at: Timestamp,
    pub(crate) ended_at: Option<Timestamp>,
    pub(crate) detail: Detail,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Detail {
    pub(crate) lines: Vec<Placed>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) routing: Routing,
    /// What a claim took, where that differs from `lines`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claimed: Option<Vec<Placed>>,
}

fn is_default(routing: &Routing) -> bool {
    *routing == Routing::default()
}

impl Record {
    pub(crate) const COLUMNS: &str = "id, state, expires_at_us, ended_at_us, detail";

    pub(crate) fn held(lines: Vec<Placed>, routing: Routing, expires_at: Timestamp) -> Self {
        Self { state: State::Held, expires_at, ended_at: None, detail: Detail { lines, routing, claimed: None } }
    }

    pub(crate) fn from_row(row: Row) -> Result<(ReservationId, Self)> {
        let (id, state, expires_at, ended_at, detail): (String, String, u64, Option<u64>, Vec<u8>) = columns(row)?;
        let states = [State::Held, State::Claimed, State::Released, State::Expired];
        let damaged = |cause: &dyn std::fmt::Display| unreadable(format_args!("reservation {id:?}: {cause}"));
        let record = Self {
            state: states.into_iter().find(|known| known.word() == state).ok_or_else(|| damaged(&"unknown state"))?,
            expires_at: Timestamp::from_micros(expires_at),
            ended_at: ended_at.map(Timestamp::from_micros),
            detail: serde_json::from_slice(&detail).map_err(|error| damaged(&error))?,
        };
        Ok((id.parse().map_err(unreadable)?, record))
    }

    pub(crate) fn detail_json(&self) -> Result<String> {
        serde_json::to_string(&self.detail).map_err(unreadable)
    }

    /// The row as SQL values: the shop, then [`Self::COLUMNS`].
    pub(crate) fn to_values(&self, shop: ShopId, id: &ReservationId) -> Result<String> {
        let detail = self.detail_json()?;
        let ended_at = self.ended_at.map_or_else(|| "NULL".to_owned(), |at| at.micros.to_string());
        let (state, expires_at) = (self.state.word(), self.expires_at.micros);
        Ok(format!("({shop},{},'{state}',{expires_at},{ended_at},{})", Text(id), Text(&detail)))
    }

    /// A hold past its deadline is expired, whether or not anyone has marked it.
    pub(crate) fn state_at(&self, now: Timestamp) -> State {
        if self.is_lapsed(now) { State::Expired } else { self.state }
    }

    /// Past its deadline, with its stock not yet given back.
    pub(crate) fn is_lapsed(&self, now: Timestamp) -> bool {
        self.state == State::Held && self.expires_at <= now
    }

    /// The lines that count against the ledger.
    pub(crate) fn allotted_lines(&self) -> &[Placed] {
        if self.state == State::Held { &self.detail.lines } else { &[] }
    }

    pub(crate) fn allotted_keys(&self) -> impl Iterator<Item = &StockKey> {
        self.allotted_lines().iter().map(|line| &line.key)
    }

    pub(crate) fn claimed_lines(&self) -> &[Placed] {
        if self.state == State::Claimed { self.detail.claimed.as_ref().unwrap_or(&self.detail.lines) } else { &[] }
    }

    pub(crate) fn is_for(&self, cart: &Cart) -> bool {
        self.detail.routing == cart.routing && add_up_to(&self.detail.lines, &cart.quantities)
    }

    pub(crate) fn to_public(&self, id: ReservationId, now: Timestamp) -> Reservation {
        let (lines, claimed) = (public_lines(&self.detail.lines), public_lines(self.claimed_lines()));
        Reservation { id, state: self.state_at(now), expires_at: self.expires_at, lines, claimed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_does_not_change() {
        let stored = concat!(
            r#"{"lines":[["hat","east",7,3]],"routing":{"from":["east","west"],"no_split":true},"#,
            r#""claimed":[["hat","west",8,2]]}"#
        );
        let detail: Detail = serde_json::from_str(stored).unwrap();
        assert_eq!((detail.lines[0].group_id, detail.lines[0].quantity), (GroupId(7), 3));
        assert_eq!(serde_json::to_string(&detail).unwrap(), stored);
    }
}
