//! Decides a batch of reserves on a snapshot of committed rows, in order of arrival.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::cart::Cart;
use super::keys::{GroupId, ItemKey, ReservationKey, StockId, StockKey};
use super::ledger::Ledger;
use super::lifecycle;
use super::location::Shipping;
use super::names::{Item, Location, ShopId};
use super::outcome::ReserveOutcome;
use super::placement::{Level, Stock};
use super::reservation::{Placed, Record, quantity_in};
use super::time::{Timestamp, Ttl};

#[derive(Debug)]
pub(crate) struct ReserveRequest {
    pub(crate) key: ReservationKey,
    pub(crate) cart: Cart,
    pub(crate) ttl: Ttl,
    pub(crate) replaces: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct SeenStock {
    pub(crate) ledger: Ledger,
    pub(crate) shipping: Shipping,
    /// Above the floor and not held. It is exact wherever that matters, and a lower bound elsewhere.
    pub(crate) free: i64,
    /// The part of `free` that is pending, and needs settlement.
    pub(crate) freed: i64,
    /// Held past its deadline, and free once its reservations are marked expired. The count may stop at what the batch needs.
    pub(crate) lapsed: i64,
}

impl SeenStock {
    pub(crate) fn new(ledger: Ledger, shipping: Shipping) -> Self {
        Self { ledger, shipping, free: ledger.spare(), freed: 0, lapsed: 0 }
    }
}

/// What a batch of reserves has learnt without a lock.
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) now: Timestamp,
    pub(crate) stock: HashMap<ShopId, HashMap<Item, BTreeMap<Location, SeenStock>>>,
    /// The locations in shipping order, for the items whose order is not that of the names.
    ranked: HashMap<ShopId, HashMap<Item, Vec<Location>>>,
    pub(crate) records: HashMap<ReservationKey, Record>,
    /// What changed between two reads, and so cannot be judged.
    pub(crate) changed_items: BTreeSet<ItemKey>,
    pub(crate) changed_ids: BTreeSet<ReservationKey>,
}

impl Snapshot {
    pub(crate) fn new(
        now: Timestamp,
        stock: HashMap<ShopId, HashMap<Item, BTreeMap<Location, SeenStock>>>,
        records: HashMap<ReservationKey, Record>,
    ) -> Self {
        let mut ranked = HashMap::<_, HashMap<_, _>>::new();
        for (shop, items) in &stock {
            for (item, all) in
                items.iter().filter(|(_, all)| !all.values().is_sorted_by_key(|seen| seen.shipping.rank()))
            {
                let mut locations: Vec<_> = all.keys().cloned().collect();
                locations.sort_by_cached_key(|location| all[location].shipping.rank());
                ranked.entry(*shop).or_default().insert(item.clone(), locations);
            }
        }
        Self { now, stock, ranked, records, ..Self::default() }
    }

    pub(crate) fn locations(&self, shop: ShopId, item: &Item) -> Option<&BTreeMap<Location, SeenStock>> {
        self.stock.get(&shop)?.get(item)
    }

    pub(crate) fn seen(&self, key: &StockKey) -> Option<&SeenStock> {
        self.locations(key.shop, &key.item)?.get(&key.location)
    }

    /// One shop's stock, less what earlier requests of the batch have `taken`. Lapsed holds count as free.
    pub(crate) fn view<'a>(&'a self, shop: ShopId, taken: Option<&'a Units>) -> impl Stock + 'a {
        View { items: self.stock.get(&shop), ranked: self.ranked.get(&shop), taken }
    }

    fn has_changed(&self, ReserveRequest { key, cart, .. }: &ReserveRequest) -> bool {
        let is_changed = |(item, _)| self.changed_items.contains(&ItemKey::new(key.shop, item));
        self.changed_ids.contains(key) || (!self.changed_items.is_empty() && cart.quantities.iter().any(is_changed))
    }
}

type Units = HashMap<GroupId, i64>;

struct View<'a> {
    items: Option<&'a HashMap<Item, BTreeMap<Location, SeenStock>>>,
    ranked: Option<&'a HashMap<Item, Vec<Location>>>,
    taken: Option<&'a Units>,
}

impl Stock for View<'_> {
    fn locations(&self, item: &Item) -> impl Iterator<Item = &Location> {
        let ranked = self.ranked.and_then(|items| items.get(item));
        let by_name = self.items.filter(|_| ranked.is_none()).and_then(|items| items.get(item));
        ranked.into_iter().flatten().chain(by_name.into_iter().flat_map(BTreeMap::keys))
    }

    fn level(&self, item: &Item, location: &Location) -> Option<Level> {
        let SeenStock { ledger, shipping, free, lapsed, .. } = self.items?.get(item)?.get(location)?;
        let taken = self.taken.and_then(|taken| taken.get(&ledger.id.group_id)).unwrap_or(&0);
        Some(Level { claimable: ledger.claimable(), free: free + lapsed - taken, sells: shipping.sells })
    }
}

#[derive(Debug)]
pub(crate) enum Step {
    /// Committed rows alone give the answer.
    Answer(ReserveOutcome),
    /// The answer depends on whether earlier requests of the batch commit.
    Defer,
    /// It fits once lapsed holds on this stock are marked expired.
    Expire(Vec<StockId>),
    Hold(Record),
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) steps: Vec<Step>,
    /// Units of lapsed holds that the batch needs.
    pub(crate) to_expire: BTreeMap<StockId, i64>,
    taken: Units,
    placed: HashSet<ReservationKey>,
}

impl Plan {
    pub(crate) fn new<'a>(snapshot: &Snapshot, batch: impl Iterator<Item = &'a ReserveRequest>) -> Self {
        let mut plan = Self::default();
        for request in batch {
            let step = plan.decide(snapshot, request);
            plan.steps.push(step);
        }
        plan
    }

    fn decide(&mut self, snapshot: &Snapshot, request: &ReserveRequest) -> Step {
        let ReserveRequest { key, cart, ttl, replaces } = request;
        let (existing, alone) = (snapshot.records.get(key), snapshot.view(key.shop, None));
        let replaced = match lifecycle::reserve(existing, cart, *replaces, snapshot.now, &alone) {
            Err(outcome) => return Step::Answer(outcome),
            Ok(_) if snapshot.has_changed(request) => return Step::Defer,
            Ok(replaced) => replaced,
        };
        let place = |taken| lifecycle::place(existing, cart, snapshot.now, &snapshot.view(key.shop, taken));
        let Ok(lines) = place(Some(&self.taken)) else {
            return match place(None) {
                Err(short) => Step::Answer(ReserveOutcome::SoldOut { short }),
                Ok(_) => Step::Defer,
            };
        };
        if !self.placed.insert(key.clone()) {
            return Step::Defer;
        }

        let (mut placed, mut lapsed) = (Vec::new(), Vec::new());
        for line in lines {
            let more = i64::from(line.quantity) - i64::from(quantity_in(replaced, &line.item, &line.location));
            let key = StockKey { shop: key.shop, item: line.item, location: line.location };
            let Some(SeenStock { ledger: Ledger { id, .. }, free, .. }) = snapshot.seen(&key) else {
                return Step::Defer;
            };
            let taken = self.taken.entry(id.group_id).or_default();
            if more > 0 && more + *taken > *free {
                self.to_expire.insert(*id, more + *taken - free);
                lapsed.push(*id);
            }
            *taken += more.max(0);
            placed.push(Placed { key, group_id: id.group_id, quantity: line.quantity });
        }
        if lapsed.is_empty() {
            Step::Hold(Record::held(cart, placed, ttl.deadline(snapshot.now)))
        } else {
            Step::Expire(lapsed)
        }
    }
}
