//! A claim on the ledger alone, and the rows of `inventory_claims`.
//!
//! Locks: `inventory_ledger`, then `inventory_rollout` for sharing. A change of stage takes only the latter, so it
//! waits for deductions in flight, and none of the old epoch commits after it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::hold::key_of;
use super::{Count, Hold, control, read};
use crate::book::{Book, Patience};
use crate::db::{Script, Session, Tag, Text, columns};
use crate::names::GroupId;
use crate::ops::{Batched, Verdict};
use crate::outcome::Outcome;
use crate::reservation::Record;
use crate::{Cause, Item, Line, Operation, ReservationId, Result, Shortage, State};

/// A row of `inventory_claims`, in the shape of [`Record::COLUMNS`].
pub(super) const AS_RECORD: &str = "id, 'claimed', expires_at_us, NULL, detail";
const COLUMNS: &str = "shop_id, id, expires_at_us, detail, is_filed";
pub(super) const UNFILED_PER_PAGE: usize = 500;

/// A claim of a hold that another store keeps.
#[derive(Debug, Clone)]
pub struct Deduction {
    /// The reservation.
    pub id: ReservationId,
    /// What it held.
    pub hold: Hold,
    /// The units of each item to deduct.
    pub wanted: BTreeMap<Item, u32>,
    /// The most to take from each location, best first.
    pub from: Vec<Line>,
    /// The epoch in which that store decides.
    pub epoch: u64,
}

/// The answer to a [`Deduction`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Deducted {
    /// The id is claimed, by this call or by an earlier claim, which may have taken other quantities.
    Claimed {
        /// The claimed reservation.
        hold: Hold,
        /// The ledger rows that the call asked for, as they are now.
        counts: Vec<Count>,
    },
    /// The ledger lacks the stock.
    SoldOut {
        /// Every item that is short.
        short: Vec<Shortage>,
        /// The ledger rows that the call asked for, as they are now.
        counts: Vec<Count>,
    },
    /// The epoch is over, and nothing was written.
    Fenced,
}

impl Outcome for Deducted {
    fn word(&self) -> &'static str {
        match self {
            Self::Claimed { .. } => "claimed",
            Self::SoldOut { .. } => "sold_out",
            Self::Fenced => "fenced",
        }
    }
}

impl Batched for Deduction {
    type Outcome = Deducted;
    const OPERATION: Operation = Operation::Claim;
    const TAG: Tag = Tag::Claim;

    fn id(&self) -> &ReservationId {
        &self.id
    }

    fn lines(&self) -> usize {
        self.from.len()
    }

    async fn run(session: &mut Session<'_>, batch: &mut [Self], patience: &Patience) -> Result<Vec<Verdict<Deducted>>> {
        session.begin_on_ledger();
        let mut book = Book::new(patience);
        let keys: BTreeSet<_> = batch.iter().flat_map(Self::all_lines).map(key_of).collect();
        book.lock_ledger(session, &keys).await?;

        // Claims of one id queue on its ledger rows, so this read sees an earlier one. If they name different rows,
        // the later insert fails.
        let mut script = read::select_claims(session, batch.iter().map(Self::id));
        script.append(control::lock_epoch(session));
        let (mut rows, now) = session.query_on_primary(script).await?;
        book.now = now;
        let epoch: Option<u64> = rows.pop().map(columns).transpose()?;
        let mut claimed = read::to_holds(rows, now)?;

        let (mut verdicts, mut new) = (Vec::new(), Vec::new());
        for deduction in &*batch {
            let keys: Vec<_> = deduction.all_lines().map(key_of).collect();
            verdicts.push(if epoch != Some(deduction.epoch) {
                Verdict::Done(Deducted::Fenced)
            } else if let Some(blocker) = book.busy_stock(&keys) {
                Verdict::Blocked(blocker)
            } else if let Some(hold) = claimed.get(&deduction.id) {
                Verdict::Done(Deducted::Claimed { hold: hold.clone(), counts: deduction.counts(&book) })
            } else {
                Verdict::Done(match deduction.take(&book) {
                    Err(short) => Deducted::SoldOut { short, counts: deduction.counts(&book) },
                    Ok(lines) => {
                        let hold = deduction.sell(&mut book, lines)?;
                        new.push((&deduction.id, hold.to_record(|key| Some(book.shelves.get(key)?.pool.group_id))?));
                        claimed.insert(deduction.id.clone(), hold.clone());
                        Deducted::Claimed { hold, counts: deduction.counts(&book) }
                    }
                })
            });
        }
        let mut writes = insert(session, new.iter().map(|(id, record)| (*id, record)), false)?;
        writes.append(book.writes(session)?);
        session.write_and_commit(writes).await?;
        Ok(verdicts)
    }
}

impl Deduction {
    fn all_lines(&self) -> impl Iterator<Item = &Line> {
        self.from.iter().chain(&self.hold.lines)
    }

    /// Stock may have been cut below what is held. Claims are then served while it lasts.
    fn take(&self, book: &Book) -> Result<Vec<Line>, Vec<Shortage>> {
        let mut missing = self.wanted.clone();
        let mut lines = Vec::new();
        for line in &self.from {
            let Some(missing) = missing.get_mut(&line.item) else { continue };
            let ledger = book.shelves.get(&key_of(line)).and_then(|shelf| shelf.ledger);
            let quantity =
                ledger.map_or(0, |ledger| ledger.on_hand).clamp(0, line.quantity.min(*missing).into()) as u32;
            *missing -= quantity;
            lines.extend((quantity > 0).then(|| Line { quantity, ..line.clone() }));
        }
        let shortage = |(item, missing): (Item, u32)| {
            let wanted = self.wanted[&item];
            (missing > 0).then(|| Shortage { item, wanted, available: wanted - missing })
        };
        let short: Vec<_> = missing.into_iter().filter_map(shortage).collect();
        if short.is_empty() { Ok(lines) } else { Err(short) }
    }

    fn sell(&self, book: &mut Book, lines: Vec<Line>) -> Result<Hold> {
        for line in &lines {
            book.shelf(&key_of(line))?.change_on_hand(-i64::from(line.quantity), Cause::Claim, self.id.as_str())?;
        }
        let mut hold = self.hold.clone();
        (hold.state, hold.claimed) = (State::Claimed, lines);
        Ok(hold)
    }

    fn counts(&self, book: &Book) -> Vec<Count> {
        let count = |key| book.shelves.get(&key)?.ledger.map(|ledger| Count::new(key, &ledger));
        self.from.iter().map(key_of).filter_map(count).collect()
    }
}

/// The rows for the core's own claims, if it shares them. An id that another decider has claimed fails the insert.
pub(crate) fn shared_claims(session: &Session<'_>, book: &Book) -> Result<Script> {
    if !session.shares_claims() || book.sold.is_empty() {
        return Ok(Script::default());
    }
    let mut script = insert(session, book.sold.iter().filter_map(|id| Some((id, book.record(id)?))), true)?;
    // Last, so that the kill switch never waits for a transaction that waits for a reservation table.
    script.append(control::fence_core(session));
    Ok(script)
}

fn insert<'a>(
    session: &Session<'_>,
    claims: impl Iterator<Item = (&'a ReservationId, &'a Record)>,
    is_filed: bool,
) -> Result<Script> {
    let row = |(id, record): (&ReservationId, &Record)| {
        let (shop, expires_at) = (session.shop, record.expires_at.micros);
        Ok(format!("({shop},{},{expires_at},{},{is_filed})", Text(id), Text(&record.detail_json()?)))
    };
    Ok(Script::insert(&session.tables().claims, COLUMNS, claims.map(row).collect::<Result<Vec<_>>>()?, ""))
}

pub(super) async fn share(session: &mut Session<'_>, ids: &[ReservationId]) -> Result<()> {
    let (tables, shop) = (session.tables(), session.shop);
    let head = format!(
        "INSERT IGNORE INTO {} ({COLUMNS}) SELECT shop_id, id, expires_at_us, detail, TRUE FROM {} \
         FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND state = 'claimed' AND id IN",
        tables.claims, tables.reservations
    );
    session.write(Script::for_keys(&head, ids.iter().map(Text), "")).await
}

/// The next deductions that `reservations` does not show yet.
async fn unfiled_claims(
    session: &mut Session<'_>,
    after: Option<&ReservationId>,
) -> Result<Vec<(ReservationId, Record)>> {
    let (table, shop, after) = (&session.tables().claims, session.shop, Text(after.map_or("", AsRef::as_ref)));
    let sql = format!(
        "SELECT {AS_RECORD} FROM {table} FORCE INDEX (unfiled) WHERE shop_id = {shop} AND is_filed = FALSE \
         AND id > {after} ORDER BY id LIMIT {UNFILED_PER_PAGE}"
    );
    session.query(sql).await?.into_iter().map(Record::from_row).collect()
}

/// The units that those deductions took from each ledger row.
pub(crate) async fn unfiled_units(session: &mut Session<'_>) -> Result<HashMap<GroupId, i64>> {
    let (mut units, mut page) = (HashMap::new(), unfiled_claims(session, None).await?);
    while let Some((last, _)) = page.last() {
        for line in page.iter().flat_map(|(_, record)| record.claimed_lines()) {
            *units.entry(line.group_id).or_default() += i64::from(line.quantity);
        }
        page = unfiled_claims(session, Some(last)).await?;
    }
    Ok(units)
}
