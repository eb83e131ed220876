//! Which locations serve a cart or a claim.

use std::collections::{BTreeMap, HashSet};

use super::cart::{Cart, Routing};
use super::limits;
use super::names::{Item, Location};
use super::outcome::Shortage;
use super::reservation::{AsLine, Line, RecordOf, Totals, lines_of, quantity_in};

/// The stock of one item in one location, as placement sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Level {
    /// The units from which live holds are served: those on hand, and those that may be pre-ordered.
    pub claimable: i64,
    /// On-hand stock less the floor and the units held. Negative when stock was cut below its holds.
    pub free: i64,
    /// If not, the location serves only the holds that it has.
    pub sells: bool,
}

impl Level {
    /// Stock with a floor of zero, in a location that sells.
    pub fn new(on_hand: i64, free: i64) -> Self {
        Self { claimable: on_hand, free, sells: true }
    }

    /// The units that a buyer who holds `own` here can have: those while they last, and what is for sale.
    fn reach(self, own: u32) -> i64 {
        self.claimable.clamp(0, own.into()) + if self.sells { self.free.max(0) } else { 0 }
    }
}

/// One shop's stock.
pub trait Stock {
    /// The locations that stock an item, in shipping order.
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

/// Places a whole cart. The buyer can keep the units of the live hold in `replaced`.
pub fn place_cart(cart: &Cart, replaced: &[impl AsLine], stock: &impl Stock) -> Result<Vec<Line>, Vec<Shortage>> {
    let usable = |item: &Item, location: &Location, level: Level| level.reach(quantity_in(replaced, item, location));
    if cart.routing.one_location {
        return cart.routing.place_together(&Vec::from_iter(cart.quantities.iter()), stock, usable);
    }
    all_or_nothing(cart.quantities.iter().map(|(item, wanted)| cart.routing.place(item, wanted, stock, usable)))
}

/// Takes each item where it was held, or else wherever the cart may ship from.
///
/// A hold whose stock was cut is served while that stock lasts, whatever the floor and whether or not its location
/// still sells. An expired reservation gets only available units.
pub fn place_claim<L: AsLine>(
    record: &RecordOf<L>,
    wanted: &Totals,
    stock: &impl Stock,
) -> Result<Vec<Line>, Vec<Shortage>> {
    let reach = |item: &Item, at: &Location, level: Level| level.reach(quantity_in(record.allotted_lines(), item, at));
    let limit = |line: &L| {
        stock.level(line.item(), line.location()).map_or(0, |level| reach(line.item(), line.location(), level))
    };
    if record.routing.one_location {
        let lines = Vec::from_iter(wanted.iter().map(|(item, wanted)| (item, *wanted)));
        return take_from(&record.lines, wanted, limit)
            .or_else(|_| record.routing.place_together(&lines, stock, reach));
    }
    all_or_nothing(wanted.iter().map(|(item, &wanted)| {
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
    /// The locations that stock `item` and that the cart allows, best first. Some may not sell.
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
        usable: impl Fn(&Item, &Location, Level) -> i64,
    ) -> Result<Vec<Line>, Shortage> {
        let offer = |location| Some((location, usable(item, location, stock.level(item, location)?)));
        let offers = || self.candidates(item, stock).filter_map(offer);
        let placed = match offers().find(|(_, units)| *units >= wanted.into()) {
            Some(whole) => split(item, wanted, [whole].into_iter()),
            None if self.no_split => split(item, wanted, offers().max_by_key(|(_, units)| *units).into_iter()),
            None => split(item, wanted, offers()),
        };
        placed.map_err(|available| self.shortage(item, wanted, available, stock))
    }

    /// The cart goes to the first location that has all of it. Otherwise the shortages are those of the first location
    /// that lacks the fewest units.
    fn place_together(
        &self,
        wanted: &[(&Item, u32)],
        stock: &impl Stock,
        usable: impl Fn(&Item, &Location, Level) -> i64,
    ) -> Result<Vec<Line>, Vec<Shortage>> {
        let offer = |&(item, wanted): &(&Item, u32), location: &Location| {
            stock.level(item, location).map_or(0, |level| usable(item, location, level).clamp(0, wanted.into()) as u32)
        };
        let mut seen = HashSet::new();
        let locations = wanted.iter().flat_map(|(item, _)| self.candidates(item, stock)).filter(|at| seen.insert(*at));
        let mut best = None;
        for location in locations {
            let missing: u64 = wanted.iter().map(|line| u64::from(line.1 - offer(line, location))).sum();
            if missing == 0 {
                let line = |&(item, quantity): &(&Item, u32)| Line {
                    item: item.clone(),
                    location: location.clone(),
                    quantity,
                };
                return Ok(wanted.iter().map(line).collect());
            }
            best = best.filter(|(fewest, _)| *fewest <= missing).or(Some((missing, location)));
        }
        let offers = wanted.iter().map(|line| (line, best.map_or(0, |(_, location)| offer(line, location))));
        let short = offers.filter(|((_, wanted), available)| available < wanted);
        Err(short.map(|((item, wanted), available)| self.shortage(item, *wanted, available, stock)).collect())
    }

    fn shortage(&self, item: &Item, wanted: u32, available: u32, stock: &impl Stock) -> Shortage {
        let unknown_item = stock.locations(item).next().is_none();
        let unknown = self.from.iter().filter(|location| !unknown_item && stock.level(item, location).is_none());
        let unknown_locations = unknown.take(limits::UNKNOWN_LOCATIONS).cloned().collect();
        Shortage { unknown_item, unknown_locations, ..Shortage::new(item, wanted, available) }
    }
}
