//! Pages of a shop's reservations.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::names::Item;
use super::reservation::{AsLine, Record, Reservation, State, lines_of};
use super::time::Timestamp;
use super::{Invalid, limits};

/// Which reservations to list. The default is every live hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReservationFilter {
    /// Holds come by deadline, and released and expired ones by when they ended, earliest first. Claimed ones come by
    /// id, or with an item by location and then newest first.
    pub state: State,
    /// Only those that have this item.
    pub item: Option<Item>,
}

impl Default for ReservationFilter {
    fn default() -> Self {
        Self { state: State::Held, item: None }
    }
}

impl ReservationFilter {
    /// Whether a reservation that an index has at `position` belongs there. It may have changed since the index was read.
    pub(crate) fn lists(&self, record: &Record, position: &ListCursor, now: Timestamp) -> bool {
        let lines = if record.state == State::Claimed { &record.claimed } else { &record.lines };
        let lines = self.item.as_ref().map_or(&lines[..], |item| lines_of(lines, item));
        let is_in_place = match (record.state, &self.item) {
            (State::Claimed, None) => true,
            // A claim that was split is in the history of each of its locations.
            (State::Claimed, Some(_)) => lines.first().is_some_and(|line| line.location().as_str() == position.name),
            _ => record.ended_at.unwrap_or(record.expires_at).micros == position.number,
        };
        record.state_at(now) == self.state && !lines.is_empty() && is_in_place
    }
}

/// A place in a list of reservations. It has a meaning only with the filter that gave it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListCursor {
    /// A time in microseconds, or a movement's number.
    pub(crate) number: u64,
    /// A reservation id, or the movement's location.
    pub(crate) name: String,
}

impl fmt::Display for ListCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.", self.number)?;
        self.name.bytes().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for ListCursor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (number, hex) = text.split_once('.').filter(|(_, hex)| hex.len() <= 2 * limits::NAME_BYTES)?;
            let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
            Some(Self { number: number.parse().ok()?, name: String::from_utf8(bytes.collect::<Option<_>>()?).ok()? })
        };
        parse().ok_or_else(|| Invalid("this is not a cursor of a list of reservations".into()))
    }
}

impl Serialize for ListCursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Some of a shop's reservations.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct ReservationPage {
    /// There may be fewer than were asked for, or none, although more follow.
    pub reservations: Vec<Reservation>,
    /// Where the next page starts. `None` ends the list.
    pub next: Option<ListCursor>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_as_text_and_other_text_is_refused() {
        let cursor = ListCursor { number: u64::MAX, name: "a.b /é\0".into() };
        assert_eq!(cursor.to_string().parse(), Ok(cursor));
        for text in ["", "7", "x.61", "7.6", "7.ff", "7.é", "7.6é", &format!("7.{}", "61".repeat(256))] {
            assert!(text.parse::<ListCursor>().is_err(), "{text}");
        }
    }
}
