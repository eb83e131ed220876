//! A claim after expiry holds nothing, so it has to find free stock: where it was held, or else wherever its cart may
//! ship from. So has a live hold whose stock was cut. In the caller's transaction every read here locks.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::{Wanted, from_own_lines};
use super::expire::find_lapsed;
use super::survey::select_items;
use crate::book::{Blocker, Book, Ledger};
use crate::db::Session;
use crate::names::{GroupId, StockKey};
use crate::reservation::{Placed, Record};
use crate::{Error, Item, Location, ReservationId, Result, Shortage, State};

#[derive(Debug, Default)]
pub(super) struct LateClaims {
    ids: Vec<ReservationId>,
    demand: BTreeMap<Item, i64>,
    /// What the same claims held in each location.
    once_held: BTreeMap<StockKey, i64>,
    locations: BTreeMap<Item, BTreeMap<Location, GroupId>>,
    /// Items that may have more free stock than was found, behind this row.
    doubts: BTreeMap<Item, Blocker>,
}

impl LateClaims {
    pub(super) fn add(&mut self, id: &ReservationId, record: &Record, wanted: &Wanted) {
        self.ids.push(id.clone());
        for (item, quantity) in wanted {
            *self.demand.entry(item.clone()).or_default() += i64::from(*quantity);
        }
        for line in record.detail.lines.iter().filter(|line| wanted.contains_key(&line.key.item)) {
            *self.once_held.entry(line.key.clone()).or_default() += i64::from(line.quantity);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Locks the ledger rows in `keys` and those of the late items, and then enough of their free stock, or all of it.
    pub(super) async fn lock(
        &mut self,
        session: &mut Session<'_>,
        book: &mut Book,
        mut keys: BTreeSet<StockKey>,
    ) -> Result<()> {
        if session.is_callers() {
            let items = keys.into_iter().map(|key| key.item).chain(self.demand.keys().cloned()).collect();
            book.lock_items(session, &items).await?;
        } else {
            keys.extend(self.find_keys(session).await?);
            book.lock_ledger(session, &keys).await?;
            // Rows that stayed locked, or that were made since the first look.
            for key in self.find_keys(session).await?.into_iter().filter(|key| !book.shelves.contains_key(key)) {
                self.doubts.insert(key.item.clone(), Blocker::Stock(key));
            }
        }
        for (key, shelf) in book.shelves.iter().filter(|(key, _)| self.demand.contains_key(&key.item)) {
            self.locations.entry(key.item.clone()).or_default().insert(key.location.clone(), shelf.pool.group_id);
        }
        for id in &self.ids {
            expire_if_lapsed(book, id)?;
        }

        let short = self.shortfalls(book);
        let pools: Vec<_> = short.into_iter().filter(|(key, _)| has_pool(book, key)).collect();
        book.lock_units(session, &pools).await?;
        for (key, _) in &pools {
            self.doubts.extend(book.busy_stock([key]).map(|blocker| (key.item.clone(), blocker)));
        }
        self.expire_rivals(session, book).await
    }

    async fn find_keys(&self, session: &mut Session<'_>) -> Result<Vec<StockKey>> {
        let rows = session.query(select_items(session, self.demand.keys())).await?;
        rows.into_iter().map(|row| Ok(Ledger::from_row(row)?.0)).collect()
    }

    /// For items that cannot simply be served where they were held: how far each location is from serving all claims.
    fn shortfalls(&self, book: &Book) -> Vec<(StockKey, i64)> {
        let displaced = self.once_held.iter().filter(|(key, held)| book.takeable(key) < **held);
        let displaced: BTreeSet<_> = displaced.map(|(key, _)| &key.item).collect();
        let keys = book.shelves.keys().filter(|key| displaced.contains(&key.item));
        let shortfalls = keys.map(|key| (key.clone(), self.demand[&key.item] - book.takeable(key)));
        shortfalls.filter(|(_, missing)| *missing > 0).collect()
    }

    /// Other lapsed holds come before the ledger in the lock order, so they are taken without waiting.
    async fn expire_rivals(&mut self, session: &mut Session<'_>, book: &mut Book) -> Result<()> {
        let short = self.shortfalls(book);
        if short.is_empty() {
            return Ok(());
        }
        // The claims' own lines are still in the table, and free nothing more.
        let own = self.ids.len() as i64;
        let limits = short.iter().map(|(key, missing)| (book.shelves[key].pool.group_id, missing + own)).collect();
        let lapsed = match find_lapsed(session, limits).await {
            Err(Error::Busy) if session.is_callers() => {
                self.doubts.extend(short.into_iter().map(|(key, _)| (key.item.clone(), Blocker::Stock(key))));
                return Ok(());
            }
            lapsed => lapsed?,
        };
        book.grab_reservations(session, &lapsed.values().flatten().collect::<Vec<_>>()).await?;
        let rivals = lapsed.values().flatten().filter_map(|id| book.record(id));
        let keys: BTreeSet<_> = rivals.flat_map(Record::allotted_keys).cloned().collect();
        book.grab_ledger(session, &keys.iter().collect::<Vec<_>>()).await?;

        for (key, _) in short {
            for id in lapsed.get(&book.shelves[&key].pool.group_id).into_iter().flatten() {
                expire_if_lapsed(book, id)?;
                // It may also have lapsed since this transaction read the clock, or have been extended.
                let is_held = book.record(id).is_some_and(|record| record.state == State::Held);
                let blocker = book.busy_hold(id).or_else(|| is_held.then(|| Blocker::Reservation(id.clone())));
                self.doubts.extend(blocker.map(|blocker| (key.item.clone(), blocker)));
            }
        }
        Ok(())
    }

    pub(super) fn place(&self, book: &Book, record: &Record, wanted: &Wanted) -> Result<Vec<Placed>, Vec<Shortage>> {
        let free: Vec<_> = record.detail.lines.iter().map(|line| within_reach(book, record, &line.key)).collect();
        let displaced = from_own_lines(record, wanted, free.clone()).err().unwrap_or_default();
        let mut in_place = wanted.clone();
        let (mut moved, mut short) = (Vec::new(), Vec::new());
        for Shortage { item, wanted, .. } in displaced {
            in_place.remove(&item);
            let routing = &record.detail.routing;
            let candidates = self.locations.get(&item).map(|all| routing.candidates(all)).unwrap_or_default();
            let candidates = candidates.into_iter().map(|(location, group_id)| {
                let key = StockKey::new(&item, location);
                let free = within_reach(book, record, &key);
                ((key, *group_id), free)
            });
            match routing.place(wanted, &candidates.collect::<Vec<_>>()) {
                Ok(parts) => {
                    moved.extend(parts.into_iter().map(|((key, group_id), quantity)| Placed {
                        key,
                        group_id,
                        quantity,
                    }));
                }
                Err(available) => short.push(Shortage { item, wanted, available }),
            }
        }
        if !short.is_empty() {
            return Err(short);
        }
        moved.extend(from_own_lines(record, &in_place, free)?);
        moved.sort_by(|a, b| a.key.item.cmp(&b.key.item));
        Ok(moved)
    }

    pub(super) fn doubt(&self, short: &[Shortage]) -> Option<Blocker> {
        short.iter().find_map(|shortage| self.doubts.get(&shortage.item).cloned())
    }
}

/// The free units, and what is left of those that the reservation itself still holds.
fn within_reach(book: &Book, record: &Record, key: &StockKey) -> i64 {
    let own = record.allotted_lines().iter().find(|line| line.key == *key).map_or(0, |line| line.quantity);
    let on_hand = book.shelves.get(key).and_then(|shelf| shelf.ledger).map_or(0, |ledger| ledger.on_hand);
    on_hand.clamp(0, own.into()) + book.takeable(key).max(0)
}

fn has_pool(book: &Book, key: &StockKey) -> bool {
    book.shelves[key].stored.is_some_and(|ledger| ledger.may_have_units())
}

fn expire_if_lapsed(book: &mut Book, id: &ReservationId) -> Result<()> {
    if book.busy_hold(id).is_none() && book.record(id).is_some_and(|record| record.is_lapsed(book.now)) {
        book.end(id, State::Expired)?;
    }
    Ok(())
}
