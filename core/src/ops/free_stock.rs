//! Locks the stock of claims that their guards do not let pass.
//!
//! A claim after expiry holds nothing, so it has to find free stock: where it was held, or else wherever its cart may
//! ship from. So may a live hold whose stock was cut. In the caller's transaction every read here locks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::keys::{ItemKey, LocationKey, ReservationKey, StockKey};
use crate::model::placement::{Level, Stock};
use crate::model::reservation::{Record, Totals};
use crate::store::{Blocker, Session, UnitOfWork, locations, stock};
use crate::{Error, Item, Location, Result, Shipping, ShopId, State};

#[derive(Debug, Default)]
pub(super) struct FreeStock {
    claims: BTreeSet<ReservationKey>,
    /// The items whose ledger rows are needed, in all their locations, and the units that the claims want of each.
    demand: BTreeMap<ItemKey, i64>,
    /// What the same claims held in each location.
    held: BTreeMap<StockKey, Held>,
    /// The items of each claim that ships from one location. If one of them has to move, they all do.
    bundles: Vec<Vec<ItemKey>>,
    /// In shipping order.
    locations: BTreeMap<ItemKey, Vec<Location>>,
    shipping: HashMap<LocationKey, Shipping>,
    /// Items that may have more free stock than was found, behind this row.
    blockers: BTreeMap<ItemKey, Blocker>,
}

#[derive(Debug, Default)]
struct Held {
    live: i64,
    expired: i64,
}

impl FreeStock {
    pub(super) fn add(&mut self, work: &UnitOfWork, key: &ReservationKey, record: &Record, wanted: &Totals) {
        self.claims.insert(key.clone());
        let is_live = record.state_at(work.now) == State::Held;
        if record.routing.one_location {
            self.bundles.push(wanted.keys().map(|item| ItemKey::new(key.shop, item)).collect());
        }
        for lines in record.lines.chunk_by(|a, b| a.key.item == b.key.item) {
            let item = lines[0].key.item_key();
            if is_live && !record.routing.one_location && lines.iter().all(|line| work.is_covered(&line.key)) {
                continue;
            }
            let units = wanted.get(&item.item).copied().unwrap_or(0);
            for line in lines.iter().filter(|_| units > 0) {
                let held = self.held.entry(line.key.clone()).or_default();
                *(if is_live { &mut held.live } else { &mut held.expired }) += i64::from(line.quantity);
            }
            *self.demand.entry(item).or_default() += i64::from(units);
        }
    }

    pub(super) fn serves(&self, key: &ReservationKey) -> bool {
        self.claims.contains(key)
    }

    /// Locks and settles the items' ledger rows, and then locks enough of their free stock, or all of it.
    pub(super) async fn lock(&mut self, session: &mut Session<'_>, work: &mut UnitOfWork) -> Result<()> {
        if self.claims.is_empty() {
            return Ok(());
        }
        let items = self.demand.keys().cloned().collect();
        if session.is_callers() {
            work.lock_items(session, &items).await?;
        } else {
            let keys = stock::locations_of(session, &items).await?;
            work.lock_ledger(session, &keys).await?;
            // Rows that stayed locked, or that were made since the first look.
            for key in stock::locations_of(session, &items).await?.into_iter().filter(|key| work.ledger(key).is_none())
            {
                self.blockers.insert(key.item_key(), Blocker::Stock(key));
            }
        }
        work.settle_all(session).await?;
        self.shipping =
            locations::shipping(session, work.ledgers().map(|(key, _)| key.location_key()).collect()).await?;
        let mut listed: Vec<_> = work.ledgers().filter(|(_, row)| row.exists()).map(|(key, _)| key).collect();
        listed.sort_by_cached_key(|key| self.shipping_of(key).rank());
        for key in listed {
            self.locations.entry(key.item_key()).or_default().push(key.location.clone());
        }
        for key in &self.claims {
            expire_if_lapsed(work, key)?;
        }

        let mut pools = self.shortfalls(work);
        pools.retain(|(key, _)| work.may_have_units(key));
        work.lock_units(session, &pools).await?;
        for (key, _) in &pools {
            self.blockers.extend(work.busy_stock([key]).map(|blocker| (key.item_key(), blocker)));
        }
        self.expire_rivals(session, work).await?;
        // A lapsed hold that was claimed in part since the settlement has left its lines, and freed units as pending.
        work.settle(session, &Vec::from_iter(self.shortfalls(work).into_iter().map(|(key, _)| key))).await
    }

    fn shipping_of(&self, key: &StockKey) -> Shipping {
        self.shipping.get(&key.location_key()).copied().unwrap_or_default()
    }

    /// For items that cannot simply be served where they were held: how far each location is from serving all claims.
    fn shortfalls(&self, work: &UnitOfWork) -> Vec<(StockKey, i64)> {
        let is_short = |(key, held): &(&StockKey, &Held)| {
            let available = if self.shipping_of(key).sells { work.takeable(key).max(0) } else { 0 };
            held.expired > available || held.live > work.ledger(key).map_or(0, |row| row.claimable().max(0))
        };
        let mut displaced: BTreeSet<_> = self.held.iter().filter(is_short).map(|(key, _)| key.item_key()).collect();
        let moving: Vec<_> =
            self.bundles.iter().filter(|items| items.iter().any(|item| displaced.contains(item))).collect();
        displaced.extend(moving.into_iter().flatten().cloned());
        let keys = work.ledgers().map(|(key, _)| key);
        let keys = keys.filter(|key| displaced.contains(&key.item_key()) && self.shipping_of(key).sells);
        let shortfalls = keys.map(|key| (key.clone(), self.demand[&key.item_key()] - work.takeable(key)));
        shortfalls.filter(|(_, missing)| *missing > 0).collect()
    }

    /// Other lapsed holds come before the ledger in the lock order, so they are taken without waiting.
    async fn expire_rivals(&mut self, session: &mut Session<'_>, work: &mut UnitOfWork) -> Result<()> {
        let short = self.shortfalls(work);
        // The claims' own lines are still in the table, and free nothing more.
        let own = self.claims.len() as i64;
        let limits: Vec<_> =
            short.iter().filter_map(|(key, missing)| Some((work.ledger(key)?.id, missing + own, None))).collect();
        let lapsed = match stock::find_lapsed(session, &limits).await {
            Err(Error::Busy) if session.is_callers() => {
                self.blockers.extend(short.into_iter().map(|(key, _)| (key.item_key(), Blocker::Stock(key))));
                return Ok(());
            }
            lapsed => lapsed?,
        };
        let rivals: BTreeSet<_> = lapsed.values().flatten().map(|line| &line.reservation).collect();
        work.try_lock_reservations(session, &Vec::from_iter(rivals.iter().copied())).await?;
        let keys: BTreeSet<_> =
            rivals.iter().filter_map(|key| work.record(key)).flat_map(Record::allotted_keys).cloned().collect();
        let keys = Vec::from_iter(&keys);
        work.try_lock_ledger(session, &keys).await?;
        work.note_busy_ledger(&keys);

        for ((key, _), (id, ..)) in short.iter().zip(&limits) {
            for rival in lapsed.get(&id.group_id).into_iter().flatten().map(|line| &line.reservation) {
                expire_if_lapsed(work, rival)?;
                // It may also have lapsed since this transaction read the clock, or have been extended.
                let is_held = work.record(rival).is_some_and(|record| record.state == State::Held);
                let blocker = work.busy_hold(rival).or_else(|| is_held.then(|| Blocker::Reservation(rival.clone())));
                self.blockers.extend(blocker.map(|blocker| (key.item_key(), blocker)));
            }
        }
        Ok(())
    }

    pub(super) fn view<'a>(&'a self, work: &'a UnitOfWork, shop: ShopId) -> impl Stock + 'a {
        View { free_stock: self, work, shop }
    }

    pub(super) fn blocker<'a>(&self, shop: ShopId, mut items: impl Iterator<Item = &'a Item>) -> Option<Blocker> {
        items.find_map(|item| self.blockers.get(&ItemKey::new(shop, item)).cloned())
    }
}

struct View<'a> {
    free_stock: &'a FreeStock,
    work: &'a UnitOfWork,
    shop: ShopId,
}

impl Stock for View<'_> {
    fn locations(&self, item: &Item) -> impl Iterator<Item = &Location> {
        self.free_stock.locations.get(&ItemKey::new(self.shop, item)).into_iter().flatten()
    }

    fn level(&self, item: &Item, location: &Location) -> Option<Level> {
        let key = StockKey::new(self.shop, item, location);
        match self.work.settled_ledger(&key) {
            Some(row) => {
                let sells = self.free_stock.shipping_of(&key).sells;
                Some(Level { claimable: row.claimable(), free: self.work.takeable(&key), sells })
            }
            // Its guard promises enough for any hold, and no more is known.
            None => self.work.is_covered(&key).then_some(Level::new(i64::MAX, 0)),
        }
    }
}

fn expire_if_lapsed(work: &mut UnitOfWork, key: &ReservationKey) -> Result<()> {
    if work.busy_hold(key).is_none() && work.record(key).is_some_and(|record| record.is_lapsed(work.now)) {
        work.end(key, State::Expired)?;
    }
    Ok(())
}
