//! Reserve and replace: read a snapshot, plan, then lock what the plan needs. A plan that the locks do not bear out is
//! made again, and never turned into "sold out".

use std::collections::{BTreeMap, BTreeSet};

use super::{Batched, Verdict, expire};
use crate::model::keys::{ReservationKey, StockKey};
use crate::model::ledger::Ledger;
use crate::model::lifecycle;
use crate::model::plan::{Plan, ReserveRequest, Snapshot, Step};
use crate::model::reservation::{Record, quantity_in};
use crate::store::{Blocker, LockWait, Session, Tag, UnitOfWork, snapshot, stock};
use crate::{Operation, ReserveOutcome, Result};

/// From this many units of one item in a batch, one update of the ledger is cheaper than their unit rows.
const BULK_UNITS: i64 = 16;
/// From this many items in a batch, one read of their ledger rows is cheaper than a pick from each pool.
const MANY_ITEMS: usize = 2;
/// Freeing more lapsed units than this may take long, so it is left to the slow lane.
const MOST_TO_FREE_IN_BATCH: i64 = 2 * expire::PER_TRANSACTION;

#[derive(Debug)]
pub(crate) struct Reserve {
    request: ReserveRequest,
    /// Stock that an earlier round could not get without waiting.
    waits_for: BTreeSet<StockKey>,
    /// It was sent to a slow lane of its own, to free lapsed stock there.
    may_free_any: bool,
}

impl From<ReserveRequest> for Reserve {
    fn from(request: ReserveRequest) -> Self {
        Self { request, waits_for: BTreeSet::new(), may_free_any: false }
    }
}

impl Batched for Reserve {
    type Outcome = ReserveOutcome;
    const OPERATION: Operation = Operation::Reserve;
    const TAG: Tag = Tag::Reserve;

    fn key(&self) -> &ReservationKey {
        &self.request.key
    }

    fn lines(&self) -> usize {
        self.request.cart.quantities.iter().len()
    }

    async fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        lock_wait: &LockWait,
    ) -> Result<Vec<Verdict<ReserveOutcome>>> {
        let may_free_any = batch.iter().all(|reserve| reserve.may_free_any);
        batch.iter_mut().for_each(|reserve| reserve.may_free_any = false);
        let requests: Vec<_> = batch.iter().map(|reserve| &reserve.request).collect();
        let snapshot = snapshot::take(session, &requests).await?;
        let Plan { steps, mut to_expire, .. } = Plan::new(&snapshot, requests.into_iter());
        to_expire.retain(|_, units| may_free_any || *units <= MOST_TO_FREE_IN_BATCH);
        let unexpirable = expire::free_up(session, &to_expire, lock_wait).await?;
        session.retag(Tag::Reserve);

        session.begin();
        let mut work = UnitOfWork::new(lock_wait);
        let holds = || {
            batch.iter().zip(&steps).filter_map(|(reserve, step)| match step {
                Step::Hold(record) => Some((reserve, record)),
                _ => None,
            })
        };
        let (reused, new): (Vec<_>, Vec<_>) =
            holds().partition(|(reserve, _)| snapshot.records.contains_key(reserve.key()));
        let new = new.into_iter().map(|(reserve, record)| (reserve.key().clone(), record.clone()));
        work.queue_inserts(session, new.collect()).await?;
        work.try_lock_reservations(session, &reused.iter().map(|(reserve, _)| reserve.key()).collect::<Vec<_>>())
            .await?;
        work.write_ahead(session).await?;

        let mut needs = Needs::default();
        let may_hold = |key| work.is_inserting(key) || is_as_seen(&work, &snapshot, key);
        for (reserve, record) in holds().filter(|(reserve, _)| may_hold(reserve.key())) {
            needs.add(reserve, record, &snapshot);
        }
        let to_refill = lock_stock(session, &mut work, &needs).await?;
        work.confirm_inserts(session).await?;

        let mut verdicts = Vec::with_capacity(batch.len());
        for (reserve, step) in batch.iter_mut().zip(steps) {
            verdicts.push(match step {
                Step::Answer(outcome) => Verdict::Done(outcome),
                Step::Defer => Verdict::Again,
                Step::Expire(stock) if stock.iter().any(|id| !to_expire.contains_key(id)) => {
                    reserve.may_free_any = true;
                    Verdict::Blocked(Blocker::Reservation(reserve.key().clone()))
                }
                Step::Expire(stock) => {
                    stock.iter().find_map(|id| unexpirable.get(id).cloned()).map_or(Verdict::Again, Verdict::Blocked)
                }
                Step::Hold(record) => hold(&mut work, &snapshot, reserve, record)?,
            });
        }
        refill(session, &mut work, &to_refill).await?;
        work.commit(session).await?;
        Ok(verdicts)
    }
}

fn is_as_seen(work: &UnitOfWork, snapshot: &Snapshot, key: &ReservationKey) -> bool {
    snapshot.records.get(key).map_or_else(|| work.is_new(key), |seen| work.record(key) == Some(seen))
}

#[derive(Default)]
struct Needs {
    /// The units to take, and the ledger row as the snapshot saw it.
    units: BTreeMap<StockKey, (i64, Ledger)>,
    /// Ledger rows without which a request cannot go on.
    ledger_rows: BTreeSet<StockKey>,
    /// Those of them that have free units among their pending changes.
    restocked: BTreeSet<StockKey>,
}

impl Needs {
    fn add(&mut self, reserve: &Reserve, record: &Record, snapshot: &Snapshot) {
        for line in &record.lines {
            if let Some(seen) = snapshot.seen(&line.key) {
                self.units.entry(line.key.clone()).or_insert((0, seen.ledger)).0 += i64::from(line.quantity);
                self.restocked.extend((seen.freed > 0).then(|| line.key.clone()));
            }
        }
        let replaced = snapshot.records.get(reserve.key()).into_iter().flat_map(Record::allotted_keys);
        self.ledger_rows.extend(replaced.chain(&reserve.waits_for).cloned());
    }
}

/// Locks enough to serve `needs` if it can, and returns the pools that ran low, with their demand.
async fn lock_stock(session: &mut Session<'_>, work: &mut UnitOfWork, needs: &Needs) -> Result<Vec<(StockKey, i64)>> {
    let is_bulk = |units: i64, ledger: &Ledger| units >= BULK_UNITS && ledger.spare() > 0;
    let has_ledger = |work: &UnitOfWork, key| work.ledger(key).is_some();

    let has_many_items = needs.units.len() >= MANY_ITEMS;
    let is_ample = |units: i64, ledger: &Ledger| has_many_items && ledger.spare() > units;

    // All the waiting comes first.
    let mut waited = &needs.ledger_rows | &needs.restocked;
    let past_pool = needs.units.iter().filter(|(_, (units, ledger))| {
        is_bulk(*units, ledger) || !(ledger.may_have_units() || is_ample(*units, ledger))
    });
    waited.extend(past_pool.map(|(key, _)| key.clone()));
    work.lock_ledger(session, &waited).await?;
    work.settle(session, &Vec::from_iter(needs.restocked.iter().cloned())).await?;
    let short = needs.units.iter().filter(|(key, (units, _))| has_ledger(work, key) && work.takeable(key) < *units);
    let short: Vec<_> = short.map(|(key, (units, _))| (key.clone(), units - work.takeable(key).max(0))).collect();
    work.lock_units(session, &short).await?;

    // The pools are left for the items whose ledger rows others hold. Such an item gets a pool in the next round.
    let ample = needs.units.iter().filter(|(key, (units, ledger))| !waited.contains(key) && is_ample(*units, ledger));
    work.try_lock_ledger(session, &ample.map(|(key, _)| key).collect::<Vec<_>>()).await?;

    let from_pool = needs.units.iter().filter(|(key, (_, ledger))| !has_ledger(work, key) && ledger.may_have_units());
    let from_pool: Vec<_> = from_pool.map(|(key, (units, ledger))| (key, *ledger, *units)).collect();
    work.pick_units(session, &from_pool, short.last().map(|(key, _)| key)).await?;

    // An empty pool does not mean sold out. Whoever gets the ledger row refills, and the others come back to wait.
    let drained = from_pool.iter().filter(|(key, _, units)| work.takeable(key) < *units && !waited.contains(key));
    let drained: Vec<_> = drained.map(|(key, ..)| *key).collect();
    work.try_lock_ledger(session, &drained).await?;

    let backlogged = work.ledgers().filter(|(key, row)| row.may_have_backlog() && !needs.restocked.contains(key));
    let backlogged: Vec<_> = backlogged.map(|(key, _)| key.clone()).collect();
    work.settle(session, &backlogged).await?;

    let ran_low = needs.units.iter().filter(|(key, (units, ledger))| {
        let was_free = has_many_items && !waited.contains(key) && !drained.contains(key);
        let chose_ledger = was_free || (is_bulk(*units, ledger) && ledger.may_have_units());
        has_ledger(work, key) && !(chose_ledger && work.takeable(key) > *units)
    });
    Ok(ran_low.map(|(key, (units, _))| (key.clone(), *units)).collect())
}

fn hold(
    work: &mut UnitOfWork,
    snapshot: &Snapshot,
    reserve: &mut Reserve,
    record: Record,
) -> Result<Verdict<ReserveOutcome>> {
    let key = &reserve.request.key;
    if !is_as_seen(work, snapshot, key) {
        return Ok(work.busy_reservation(key).map_or(Verdict::Again, Verdict::Blocked));
    }
    let replaced = snapshot.records.get(key).map_or(&[][..], Record::allotted_lines);
    if let Some(blocker) = work.busy_stock(replaced.iter().map(|line| &line.key)) {
        return Ok(Verdict::Blocked(blocker));
    }
    let own = |key: &StockKey| i64::from(quantity_in(replaced, &key.item, &key.location));
    // A live hold keeps its own units even where the stock is overdrawn.
    let is_live = snapshot.records.get(key).is_some_and(|old| !old.live_lines(snapshot.now).is_empty());
    let least = if is_live { 0 } else { i64::MIN };
    let usable = |key| work.takeable(key).max(least) + own(key);
    let short = record.lines.iter().filter(|line| usable(&line.key) < line.quantity.into());
    let short: Vec<_> = short.map(|line| line.key.clone()).collect();
    if !short.is_empty() {
        if work.is_new(key) {
            work.set_record(key, None);
        }
        let verdict = work.busy_stock(&short).map_or(Verdict::Again, Verdict::Blocked);
        reserve.waits_for.extend(short);
        return Ok(verdict);
    }
    work.give_back(replaced)?;
    work.take(&record.lines)?;
    let outcome = lifecycle::reserved(&record);
    work.set_record(key, Some(record));
    Ok(Verdict::Done(outcome))
}

pub(super) async fn refill(session: &mut Session<'_>, work: &mut UnitOfWork, pools: &[(StockKey, i64)]) -> Result<()> {
    let ledgers: Vec<_> =
        pools.iter().filter(|(key, _)| work.may_have_units(key)).filter_map(|(key, _)| work.ledger(key)).collect();
    let counted = stock::count_pools(session, &ledgers).await?;
    for (key, demand) in pools {
        let stock = work.stock(key)?;
        stock.refill(counted.get(&stock.id.group_id).copied(), demand.unsigned_abs());
    }
    Ok(())
}
