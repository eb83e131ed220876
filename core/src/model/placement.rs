//! Which locations serve a cart or a claim.

use std::collections::BTreeMap;

use super::cart::{Cart, Routing};
use super::limits;
use super::names::{Item, Location};
use super::outcome::Shortage;
use super::reservation::{AsLine, Line, RecordOf, Totals, lines_of, quantity_in};

/// The stock of one item in one location, as placement sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Level {
    /// Units that are not sold.
    pub on_hand: i64,
    /// Those less the units held. Negative when stock was cut below its holds.
    pub free: i64,
}

/// One shop's stock.
pub trait Stock {
    /// The locations that stock an item, in the byte order of their names.
    fn locations(&self, item: &Item) -> impl Iterator<Item = &Location>;
    /// `None` if the location does not stock the item.
    fn level(&self, item: &Item, location: &Location) -> Option<Level>;
}

/// [`Stock`] as plain data.
pub type Levels = BTreeMap<Item, BTreeMap<Location, Level>>;

impl Stock for Levels {
    fn locations(&self, item: &Item) -> impl Iterator<Item = &Location> {
        self.get(item).into_iter().flat_map(BTreeMap::keys)
    }

    fn level(&self, item: &Item, location: &Location) -> Option<Level> {
        self.get(item)?.get(location).copied()
    }
}

/// Places a whole cart. The units in `replaced`, which the buyer gives up, count as free.
pub fn place_cart(cart: &Cart, replaced: &[impl AsLine], stock: &impl Stock) -> Result<Vec<Line>, Vec<Shortage>> {
    all_or_nothing(cart.quantities.iter().map(|(item, wanted)| {
        let own = |location: &Location| i64::from(quantity_in(replaced, item, location));
        cart.routing.place(item, wanted, stock, |location, level| level.free + own(location))
    }))
}

/// Takes each item where it was held, or else wherever the cart may ship from.
///
/// A hold whose stock was cut is served while that stock lasts. An expired reservation gets only free units.
pub fn place_claim<L: AsLine>(
    record: &RecordOf<L>,
    wanted: &Totals,
    stock: &impl Stock,
) -> Result<Vec<Line>, Vec<Shortage>> {
    all_or_nothing(wanted.iter().map(|(item, &wanted)| {
        let reach = |location: &Location, level: Level| {
            level.on_hand.clamp(0, quantity_in(record.allotted_lines(), item, location).into()) + level.free.max(0)
        };
        let limit = |line: &L| stock.level(item, line.location()).map_or(0, |level| reach(line.location(), level));
        take_item(&record.lines, item, wanted, limit).or_else(|_| record.routing.place(item, wanted, stock, reach))
    }))
}

/// Takes `wanted` from `lines` in order, and no more from a line than its quantity or its `limit`.
pub(crate) fn take_from<L: AsLine>(
    lines: &[L],
    wanted: &Totals,
    limit: impl Fn(&L) -> i64,
) -> Result<Vec<Line>, Vec<Shortage>> {
    all_or_nothing(wanted.iter().map(|(item, wanted)| take_item(lines, item, *wanted, &limit)))
}

fn take_item<L: AsLine>(
    lines: &[L],
    item: &Item,
    wanted: u32,
    limit: impl Fn(&L) -> i64,
) -> Result<Vec<Line>, Shortage> {
    let offers = lines_of(lines, item).iter().map(|line| (line.location(), limit(line).min(line.quantity().into())));
    split(item, wanted, offers).map_err(|available| Shortage::new(item, wanted, available))
}

/// Takes from each offer in turn, or says how many units could be had.
fn split<'a>(item: &Item, wanted: u32, offers: impl Iterator<Item = (&'a Location, i64)>) -> Result<Vec<Line>, u32> {
    let (mut lines, mut missing) = (Vec::new(), wanted);
    for (location, units) in offers {
        let quantity = units.clamp(0, missing.into()) as u32;
        if quantity > 0 {
            lines.push(Line { item: item.clone(), location: location.clone(), quantity });
            missing -= quantity;
        }
    }
    if missing == 0 { Ok(lines) } else { Err(wanted - missing) }
}

fn all_or_nothing(items: impl Iterator<Item = Result<Vec<Line>, Shortage>>) -> Result<Vec<Line>, Vec<Shortage>> {
    let (mut lines, mut short) = (Vec::new(), Vec::new());
    for item in items {
        match item {
            Ok(placed) => lines.extend(placed),
            Err(shortage) => short.push(shortage),
        }
    }
    if short.is_empty() { Ok(lines) } else { Err(short) }
}

impl Routing {
    /// The locations that stock `item` and may ship it, best first.
    pub(crate) fn candidates<'a>(
        &'a self,
        item: &'a Item,
        stock: &'a impl Stock,
    ) -> impl Iterator<Item = &'a Location> {
        let listed = self.from.iter().filter(move |location| stock.level(item, location).is_some());
        listed.chain(self.from.is_empty().then(|| stock.locations(item)).into_iter().flatten())
    }

    /// A line goes to the first location that has all of it, or else is split over the locations in order.
    fn place(
        &self,
        item: &Item,
        wanted: u32,
        stock: &impl Stock,
        usable: impl Fn(&Location, Level) -> i64,
    ) -> Result<Vec<Line>, Shortage> {
        let offer = |location| Some((location, usable(location, stock.level(item, location)?)));
        let offers = || self.candidates(item, stock).filter_map(offer);
        let placed = match offers().find(|(_, units)| *units >= wanted.into()) {
            Some(whole) => split(item, wanted, [whole].into_iter()),
            None if self.no_split => split(item, wanted, offers().max_by_key(|(_, units)| *units).into_iter()),
            None => split(item, wanted, offers()),
        };
        placed.map_err(|available| {
            let unknown_item = stock.locations(item).next().is_none();
            let unknown = self.from.iter().filter(|location| !unknown_item && stock.level(item, location).is_none());
            let unknown_locations = unknown.take(limits::UNKNOWN_LOCATIONS).cloned().collect();
            Shortage { unknown_item, unknown_locations, ..Shortage::new(item, wanted, available) }
        })
    }
}
