//! What this process last saw of the pools and of its own holds.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::book::Book;
use crate::cart::Routing;
use crate::ops::reserve::{BULK_UNITS, Reserve};
use crate::ops::survey::Survey;
use crate::reservation::{Placed, Record};
use crate::{Cart, Item, ReservationId, ShopId, Timestamp};

const MOST_REMEMBERED: usize = 4_096;
/// After this long, another process has probably taken from the pool.
const POOL_MEMORY: Duration = Duration::from_secs(5);
/// A wrong guess means that other processes are at work, and further guesses would only get in their way.
const REST_AFTER_MISS: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pools: HashMap<(ShopId, Item), Sighting>,
    holds: HashMap<(ShopId, ReservationId), Record>,
    missed: Option<Instant>,
    /// Holds whose stock was cut, and whose claim in a caller's transaction is to be tried again.
    displaced: HashSet<(ShopId, ReservationId)>,
}

/// An item's first-choice pool, as a lone reserve left it.
#[derive(Debug)]
struct Sighting {
    line: Placed,
    routing: Routing,
    units: Range<u64>,
    /// Taken out by each claim, and put back by one that knows what it left.
    count: Option<Count>,
    /// The database's clock, and this process's just after.
    clocks: (Timestamp, Instant),
}

/// What a claim's movement needs of a ledger row.
#[derive(Debug, Clone, Copy)]
pub(super) struct Count {
    pub(super) on_hand: i64,
    pub(super) movements: u64,
}

impl Memory {
    /// Keeps what a lone reserve leaves behind, and forgets the pools that a crowd has touched.
    pub(in crate::ops) fn note(&mut self, shop: ShopId, book: &Book, survey: &Survey, batch: &[Reserve]) {
        for key in book.shelves.keys() {
            self.forget_pool(shop, &key.item);
        }
        let [Reserve { id, cart: Cart { routing, .. }, .. }] = batch else { return };
        let Some(record) = book.record(id).filter(|_| book.is_new(id)) else { return };
        let [line] = &record.detail.lines[..] else { return };
        self.saw_hold(shop, id, record.clone());

        let first_choice = routing.first_listed().or_else(|| survey.stock.get(&line.key.item)?.keys().next());
        if first_choice == Some(&line.key.location)
            && let Some((shelf, level)) = book.shelves.get(&line.key).zip(survey.level(&line.key))
            && let Some(units) = shelf.likely_units(&level.ledger)
        {
            if self.pools.len() >= MOST_REMEMBERED {
                self.pools.clear();
            }
            let clocks = (survey.now, survey.taken);
            let count = Some(Count { on_hand: level.ledger.on_hand, movements: level.ledger.movement_count });
            let sighting = Sighting { line: line.clone(), routing: routing.clone(), units, count, clocks };
            self.pools.insert((shop, line.key.item.clone()), sighting);
        }
    }

    pub(in crate::ops) fn forget_pool(&mut self, shop: ShopId, item: &Item) {
        self.pools.remove(&(shop, item.clone()));
    }

    pub(super) fn saw_hold(&mut self, shop: ShopId, id: &ReservationId, record: Record) {
        if self.holds.len() >= MOST_REMEMBERED {
            self.holds.clear();
        }
        self.holds.insert((shop, id.clone()), record);
    }

    /// The hold, and its stock's count if that was seen a moment ago.
    pub(super) fn take_hold(&mut self, shop: ShopId, id: &ReservationId) -> Option<(Record, Option<Count>)> {
        let record = self.holds.remove(&(shop, id.clone()))?;
        let count = self.recent_pool(shop, record.detail.lines.first()?).and_then(|pool| pool.count.take());
        (!self.is_resting()).then_some((record, count))
    }

    pub(super) fn saw_count(&mut self, shop: ShopId, line: &Placed, count: Option<Count>) {
        if let Some(pool) = self.recent_pool(shop, line) {
            pool.count = count;
        }
    }

    fn recent_pool(&mut self, shop: ShopId, line: &Placed) -> Option<&mut Sighting> {
        let pool = self.pools.get_mut(&(shop, line.key.item.clone()))?;
        (pool.line.group_id == line.group_id && pool.clocks.1.elapsed() <= POOL_MEMORY).then_some(pool)
    }

    /// The hold to write, the ids of its unit rows, and the database's time.
    pub(super) fn guess_hold(&mut self, shop: ShopId, request: &Reserve) -> Option<(Record, Range<u64>, Timestamp)> {
        let mut lines = request.cart.quantities.iter();
        let (item, quantity) = lines.next().filter(|_| lines.len() == 0 && !self.is_resting())?;
        let pool = self.pools.get_mut(&(shop, item.clone()))?;
        let units = pool.units.start..pool.units.start + u64::from(quantity);
        let age = pool.clocks.1.elapsed();
        let is_known_id = self.holds.contains_key(&(shop, request.id.clone()));
        let fits = units.end <= pool.units.end && i64::from(quantity) < BULK_UNITS;
        if is_known_id || !fits || pool.routing != request.cart.routing || age > POOL_MEMORY {
            return None;
        }
        pool.units.start = units.end;
        let now = pool.clocks.0.after(age);
        let lines = vec![Placed { quantity, ..pool.line.clone() }];
        Some((Record::held(lines, pool.routing.clone(), now.after(request.ttl.duration())), units, now))
    }

    pub(in crate::ops) fn saw_displaced(&mut self, shop: ShopId, id: &ReservationId) {
        if self.displaced.len() >= MOST_REMEMBERED {
            self.displaced.clear();
        }
        self.displaced.insert((shop, id.clone()));
    }

    pub(in crate::ops) fn take_displaced(&mut self, shop: ShopId, id: &ReservationId) -> bool {
        self.displaced.remove(&(shop, id.clone()))
    }

    pub(super) fn rest(&mut self) {
        self.missed = Some(Instant::now());
    }

    fn is_resting(&self) -> bool {
        self.missed.is_some_and(|at| at.elapsed() < REST_AFTER_MISS)
    }
}
