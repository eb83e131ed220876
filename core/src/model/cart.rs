use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::names::{Item, Location, Reference};
use super::{Invalid, limits};

/// How many units of each item.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quantities(Arc<[(Item, u32)]>);

impl Quantities {
    /// Adds up the lines of each item. There must be a line, and every quantity is at least 1.
    pub fn new(lines: impl IntoIterator<Item = (Item, u32)>) -> Result<Self, Invalid> {
        let mut totals = BTreeMap::<Item, u32>::new();
        for (item, quantity) in lines {
            if quantity == 0 {
                return Err(Invalid(format!("the quantity of {item:?} must be at least 1")));
            }
            let total = totals.get(&item).map_or(quantity, |earlier| earlier.saturating_add(quantity));
            if total > limits::QUANTITY {
                return Err(Invalid(format!("the quantity of {item:?} is over the limit of {}", limits::QUANTITY)));
            }
            totals.insert(item, total);
            if totals.len() > limits::CART_LINES {
                return Err(Invalid(format!("a cart has at most {} different items", limits::CART_LINES)));
            }
        }
        if totals.is_empty() {
            return Err(Invalid("a cart needs at least one line".into()));
        }
        Ok(Self(totals.into_iter().collect()))
    }

    /// Each item once, in byte order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Item, u32)> {
        self.0.iter().map(|(item, quantity)| (item, *quantity))
    }
}

/// What a buyer wants, and where it may ship from.
///
/// A line goes to the first location that has all of it, or else is split over the locations in order.
///
/// ```
/// use holdup_core::Cart;
///
/// let cart = Cart::new([("hat".parse()?, 1), ("scarf".parse()?, 1), ("hat".parse()?, 2)])?
///     .ship_from(["Leeds".parse()?, "Köln".parse()?])?
///     .no_split();
/// let lines: Vec<_> = cart.quantities().iter().map(|(item, quantity)| (item.as_str(), quantity)).collect();
/// assert_eq!(lines, [("hat", 3), ("scarf", 1)]);
/// # Ok::<(), holdup_core::Invalid>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cart {
    pub(crate) quantities: Quantities,
    pub(crate) routing: Routing,
    pub(crate) reference: Option<Reference>,
}

impl Cart {
    /// A cart that every location which sells may serve, by their priority and then by name.
    pub fn new(lines: impl IntoIterator<Item = (Item, u32)>) -> Result<Self, Invalid> {
        Ok(Self { quantities: Quantities::new(lines)?, routing: Routing::default(), reference: None })
    }

    /// Lets only these locations ship, best first. An empty list allows all.
    pub fn ship_from(mut self, locations: impl IntoIterator<Item = Location>) -> Result<Self, Invalid> {
        let mut seen = HashSet::new();
        let distinct = locations.into_iter().filter(|location| seen.insert(location.clone()));
        self.routing.from = distinct.take(limits::CART_LOCATIONS + 1).collect();
        if self.routing.from.len() > limits::CART_LOCATIONS {
            return Err(Invalid(format!("a cart lists at most {} locations", limits::CART_LOCATIONS)));
        }
        Ok(self)
    }

    /// Keeps each line in one location.
    #[must_use]
    pub fn no_split(mut self) -> Self {
        self.routing.no_split = true;
        self
    }

    /// Ships the whole cart from the first location that has all of it, as a bundle needs.
    #[must_use]
    pub fn one_location(mut self) -> Self {
        self.routing.one_location = true;
        self
    }

    /// Gives the reservation a reference, which lookups, lists and the history of its claim show. A cart with another
    /// reference is another cart.
    #[must_use]
    pub fn with_reference(self, reference: Option<Reference>) -> Self {
        Self { reference, ..self }
    }

    /// The cart's lines.
    pub fn quantities(&self) -> &Quantities {
        &self.quantities
    }
}

/// Where a cart may ship from. Its JSON is stored with the reservation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Routing {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) from: Vec<Location>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) no_split: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) one_location: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item(name: &str) -> Item {
        Item::new(name).unwrap()
    }

    #[test]
    fn lines_of_one_item_add_up_within_the_limit() {
        let quantities = Quantities::new([(item("b"), 2), (item("a"), 1), (item("b"), 3)]).unwrap();
        assert_eq!(quantities.iter().collect::<Vec<_>>(), [(&item("a"), 1), (&item("b"), 5)]);
        assert!(Quantities::new([(item("a"), limits::QUANTITY), (item("a"), u32::MAX)]).is_err());
        assert!(Quantities::new([(item("a"), 0)]).is_err());
        assert!(Quantities::new([]).is_err());
    }

    #[test]
    fn endless_input_is_refused_at_the_limit() {
        assert!(Cart::new((0..).map(|n: u64| (item(&n.to_string()), 1))).is_err());
        let cart = Cart::new([(item("a"), 1)]).unwrap();
        assert!(cart.ship_from((0..).map(|n: u64| Location::new(n.to_string()).unwrap())).is_err());
    }
}
