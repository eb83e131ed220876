//! Whether a location sells, and when its turn to ship comes.

use serde::{Deserialize, Serialize};

use super::names::{ChangeId, Location};

/// How a location takes part in sales.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shipping {
    /// A lower one ships first. Locations without one ship last, and equals go by name.
    pub priority: Option<i32>,
    /// If not, its stock is counted and can be transferred, and none of it is available.
    pub sells: bool,
}

impl Default for Shipping {
    fn default() -> Self {
        Self { priority: None, sells: true }
    }
}

impl Shipping {
    /// The key by which a stable sort puts locations, given in the order of their names, in shipping order.
    pub(crate) fn rank(self) -> i64 {
        self.priority.map_or(i64::MAX, i64::from)
    }
}

/// One of a shop's locations.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LocationSettings {
    /// Its name.
    pub location: Location,
    /// Its settings.
    #[serde(flatten)]
    pub shipping: Shipping,
}

/// A change to a location's settings. It creates a location that the shop does not have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LocationChange {
    /// The change is applied once, however often it is sent with this key.
    pub id: ChangeId,
    /// The location.
    pub location: Location,
    /// `None` leaves the priority as it is, and `Some(None)` takes it away.
    pub priority: Option<Option<i32>>,
    /// `None` leaves it as it is.
    pub sells: Option<bool>,
}

impl LocationChange {
    pub(crate) fn apply(&self, old: Shipping) -> Shipping {
        Shipping { priority: self.priority.unwrap_or(old.priority), sells: self.sells.unwrap_or(old.sells) }
    }
}
