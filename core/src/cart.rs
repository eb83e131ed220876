use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Item, Location, limits};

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
}

impl Cart {
    /// A cart that every location may serve, in the byte order of their names.
    pub fn new(lines: impl IntoIterator<Item = (Item, u32)>) -> Result<Self, Invalid> {
        Ok(Self { quantities: Quantities::new(lines)?, routing: Routing::default() })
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

    /// The cart's lines.
    pub fn quantities(&self) -> &Quantities {
        &self.quantities
    }
}

/// Where a cart may ship from. Its JSON is stored with the reservation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Routing {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    from: Vec<Location>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    no_split: bool,
}

impl Routing {
    pub(crate) fn first_listed(&self) -> Option<&Location> {
        self.from.first()
    }

    /// The locations in `stocked` that may ship, best first.
    pub(crate) fn candidates<'a, T>(&self, stocked: &'a BTreeMap<Location, T>) -> Vec<(&'a Location, &'a T)> {
        if self.from.is_empty() {
            stocked.iter().collect()
        } else {
            self.from.iter().filter_map(|location| stocked.get_key_value(location)).collect()
        }
    }

    /// Spreads one line over candidates and their available units, or says how many units could be had.
    pub(crate) fn place<T: Clone>(&self, wanted: u32, candidates: &[(T, i64)]) -> Result<Vec<(T, u32)>, u32> {
        let usable = |available: i64| available.clamp(0, wanted.into()) as u32;
        if let Some((whole, _)) = candidates.iter().find(|(_, available)| usable(*available) == wanted) {
            return Ok(vec![(whole.clone(), wanted)]);
        }
        if self.no_split {
            return Err(candidates.iter().map(|(_, available)| usable(*available)).max().unwrap_or(0));
        }
        let mut missing = wanted;
        let mut parts = Vec::new();
        for (candidate, available) in candidates {
            let part = usable(*available).min(missing);
            if part > 0 {
                parts.push((candidate.clone(), part));
                missing -= part;
            }
        }
        if missing == 0 { Ok(parts) } else { Err(wanted - missing) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_line_is_placed_exactly_when_it_fits(
            wanted in 1u32..30,
            stock in prop::collection::vec(-3i64..20, 0..5),
            no_split: bool,
        ) {
            let candidates: Vec<(usize, i64)> = stock.iter().copied().enumerate().collect();
            let positive = stock.iter().map(|units| (*units).max(0));
            let best = if no_split { positive.max().unwrap_or(0) } else { positive.sum() };
            match (Routing { from: Vec::new(), no_split }).place(wanted, &candidates) {
                Err(available) => prop_assert!(i64::from(available) == best && available < wanted),
                Ok(parts) => {
                    prop_assert_eq!(parts.iter().map(|(_, part)| part).sum::<u32>(), wanted);
                    prop_assert!(parts.iter().all(|(index, part)| *part > 0 && i64::from(*part) <= stock[*index]));
                    if let Some(first) = stock.iter().position(|units| *units >= wanted.into()) {
                        prop_assert_eq!(parts, [(first, wanted)]);
                    } else {
                        prop_assert!(!no_split);
                    }
                }
            }
        }
    }
}
