//! Reserve and replace: survey, plan, then lock what the plan needs. A plan that the locks do not bear out is made
//! again, and never turned into "sold out".

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Plan, Step, plan, reserved};
use super::survey::Survey;
use super::{Batched, Verdict, expire, shortcut};
use crate::book::{Book, Ledger, Patience, count_pools};
use crate::db::{Database, Session, Tag};
use crate::names::StockKey;
use crate::reservation::Record;
use crate::{Cart, Operation, ReservationId, ReserveOutcome, Result, ShopId, Ttl};

/// From this many units of one item in a batch, one update of the ledger is cheaper than their unit rows.
pub(super) const BULK_UNITS: i64 = 16;
/// From this many items in a batch, one read of their ledger rows is cheaper than a pick from each pool.
const MANY_ITEMS: usize = 16;

#[derive(Debug)]
pub(crate) struct Reserve {
    pub(super) id: ReservationId,
    pub(super) cart: Cart,
    pub(super) ttl: Ttl,
    pub(super) replaces: bool,
    /// Stock that an earlier round could not get without waiting.
    waits_for: BTreeSet<StockKey>,
}

impl Reserve {
    pub(crate) fn new(id: &ReservationId, cart: &Cart, ttl: Ttl, replaces: bool) -> Self {
        Self { id: id.clone(), cart: cart.clone(), ttl, replaces, waits_for: BTreeSet::new() }
    }
}

impl Batched for Reserve {
    type Outcome = ReserveOutcome;
    const OPERATION: Operation = Operation::Reserve;
    const TAG: Tag = Tag::Reserve;

    fn id(&self) -> &ReservationId {
        &self.id
    }

    fn lines(&self) -> usize {
        self.cart.quantities.iter().len()
    }

    async fn shortcut(&self, database: &Database, shop: ShopId) -> Option<ReserveOutcome> {
        shortcut::reserve(database, shop, self).await
    }

    async fn run(
        session: &mut Session<'_>,
        batch: &mut [Self],
        patience: &Patience,
    ) -> Result<Vec<Verdict<ReserveOutcome>>> {
        let survey = Survey::take(session, batch).await?;
        let Plan { steps, to_expire } = plan(&survey, batch);
        let unexpirable = expire::free_up(session, &to_expire, patience).await?;
        session.retag(Tag::Reserve);

        session.begin();
        let mut book = Book::new(patience);
        let holds = || {
            batch.iter().zip(&steps).filter_map(|(request, step)| match step {
                Step::Hold(record) => Some((request, record)),
                _ => None,
            })
        };
        let (reused, new): (Vec<_>, Vec<_>) =
            holds().partition(|(request, _)| survey.records.contains_key(&request.id));
        let new = new.into_iter().map(|(request, record)| (request.id.clone(), record.clone()));
        book.insert_reservations(session, new.collect()).await?;
        book.grab_reservations(session, &reused.iter().map(|(request, _)| &request.id).collect::<Vec<_>>()).await?;
        book.write_ahead(session, &[]).await?;

        let mut needs = Needs::default();
        for (request, record) in holds().filter(|(request, _)| is_as_surveyed(&book, &survey, &request.id)) {
            needs.add(request, record, &survey);
        }
        let to_refill = lock_stock(session, &mut book, &needs).await?;

        let mut verdicts = Vec::with_capacity(batch.len());
        for (request, step) in batch.iter_mut().zip(steps) {
            verdicts.push(match step {
                Step::Answer(outcome) => Verdict::Done(outcome),
                Step::Defer => Verdict::Again,
                Step::Expire(stock) => {
                    stock.iter().find_map(|id| unexpirable.get(id).cloned()).map_or(Verdict::Again, Verdict::Blocked)
                }
                Step::Hold(record) => hold(&mut book, &survey, request, record)?,
            });
        }
        refill(session, &mut book, &to_refill).await?;
        session.memory().note(session.shop, &book, &survey, batch);
        book.commit(session).await?;
        Ok(verdicts)
    }
}

fn is_as_surveyed(book: &Book, survey: &Survey, id: &ReservationId) -> bool {
    survey.records.get(id).map_or_else(|| book.is_new(id), |surveyed| book.record(id) == Some(surveyed))
}

#[derive(Default)]
struct Needs {
    /// The units to take, and the ledger row as the survey saw it.
    units: BTreeMap<StockKey, (i64, Ledger)>,
    /// Ledger rows without which a request cannot go on.
    ledger_rows: BTreeSet<StockKey>,
}

impl Needs {
    fn add(&mut self, request: &Reserve, record: &Record, survey: &Survey) {
        for line in &record.detail.lines {
            if let Some(level) = survey.level(&line.key) {
                self.units.entry(line.key.clone()).or_insert((0, level.ledger)).0 += i64::from(line.quantity);
            }
        }
        let replaced = survey.records.get(&request.id).into_iter().flat_map(Record::allotted_keys);
        self.ledger_rows.extend(replaced.chain(&request.waits_for).cloned());
    }
}

/// Locks enough to serve `needs` if it can, and returns the pools that ran low, with their demand.
async fn lock_stock(session: &mut Session<'_>, book: &mut Book, needs: &Needs) -> Result<Vec<(StockKey, i64)>> {
    let is_bulk = |units: i64, ledger: &Ledger| units >= BULK_UNITS && ledger.spare() > 0;
    let has_ledger = |book: &Book, key| book.shelves.get(key).is_some_and(|shelf| shelf.ledger.is_some());

    // All the waiting comes first.
    let mut waited = needs.ledger_rows.clone();
    let past_pool =
        needs.units.iter().filter(|(_, (units, ledger))| is_bulk(*units, ledger) || !ledger.may_have_units());
    waited.extend(past_pool.map(|(key, _)| key.clone()));
    book.lock_ledger(session, &waited).await?;
    let short = needs.units.iter().filter(|(key, (units, _))| has_ledger(book, key) && book.takeable(key) < *units);
    let short: Vec<_> = short.map(|(key, (units, _))| (key.clone(), units - book.takeable(key).max(0))).collect();
    book.lock_units(session, &short).await?;

    // The pools are left for the items whose ledger rows others hold.
    let has_many_items = needs.units.len() >= MANY_ITEMS;
    if has_many_items {
        let ample =
            needs.units.iter().filter(|(key, (units, ledger))| !waited.contains(key) && ledger.spare() > *units);
        book.try_ledger(session, &ample.map(|(key, _)| key).collect::<Vec<_>>()).await?;
    }

    let from_pool = needs.units.iter().filter(|(key, (_, ledger))| !has_ledger(book, key) && ledger.may_have_units());
    let from_pool: Vec<_> = from_pool.map(|(key, (units, ledger))| (key, *ledger, *units)).collect();
    book.pick_units(session, &from_pool, short.last().map(|(key, _)| key)).await?;

    // An empty pool is not an empty shelf. Whoever gets the ledger row refills, and the others come back to wait.
    let drained = from_pool.iter().filter(|(key, _, units)| book.takeable(key) < *units && !waited.contains(key));
    let drained: Vec<_> = drained.map(|(key, ..)| *key).collect();
    book.try_ledger(session, &drained).await?;

    let ran_low = needs.units.iter().filter(|(key, (units, ledger))| {
        let chose_ledger =
            is_bulk(*units, ledger) || (has_many_items && !waited.contains(key) && !drained.contains(key));
        has_ledger(book, key) && !(chose_ledger && ledger.may_have_units() && book.takeable(key) > *units)
    });
    Ok(ran_low.map(|(key, (units, _))| (key.clone(), *units)).collect())
}

fn hold(book: &mut Book, survey: &Survey, request: &mut Reserve, record: Record) -> Result<Verdict<ReserveOutcome>> {
    let id = &request.id;
    if !is_as_surveyed(book, survey, id) {
        return Ok(book.busy_reservation(id).map_or(Verdict::Again, Verdict::Blocked));
    }
    let replaced = survey.records.get(id).map_or(&[][..], Record::allotted_lines);
    if let Some(blocker) = book.busy_stock(replaced.iter().map(|line| &line.key)) {
        return Ok(Verdict::Blocked(blocker));
    }
    let own: BTreeMap<_, i64> = replaced.iter().map(|line| (&line.key, line.quantity.into())).collect();
    let lines = &record.detail.lines;
    let short =
        lines.iter().filter(|line| book.takeable(&line.key) + own.get(&line.key).unwrap_or(&0) < line.quantity.into());
    let short: Vec<_> = short.map(|line| line.key.clone()).collect();
    if !short.is_empty() {
        if book.is_new(id) {
            book.set_record(id, None);
        }
        let verdict = book.busy_stock(&short).map_or(Verdict::Again, Verdict::Blocked);
        request.waits_for.extend(short);
        return Ok(verdict);
    }
    book.give_back(replaced)?;
    book.take(lines)?;
    let outcome = reserved(&record);
    book.set_record(id, Some(record));
    Ok(Verdict::Done(outcome))
}

pub(super) async fn refill(session: &mut Session<'_>, book: &mut Book, pools: &[(StockKey, i64)]) -> Result<()> {
    let ledgers: Vec<_> = pools.iter().filter_map(|(key, _)| book.shelves.get(key)?.stored).collect();
    let counted = count_pools(session, &ledgers).await?;
    for (key, demand) in pools {
        if let Some(shelf) = book.shelves.get_mut(key) {
            shelf.refill(counted.get(&shelf.pool.group_id).copied(), demand.unsigned_abs());
        }
    }
    Ok(())
}
