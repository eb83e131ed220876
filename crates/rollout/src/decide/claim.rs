//! A claim while Redis decides. It writes to two stores, and no transaction spans them.
//!
//! 1. Redis notes the claim, which keeps a release or an expiry from overtaking it.
//! 2. The ledger deducts: once for the id, never below zero, and only in this epoch.
//! 3. Redis notes how it ended. After a crash before this the stores disagree, until somebody repeats 2 and 3.

use std::collections::BTreeMap;

use holdup_core::outside::{Deducted, Deduction, Hold};
use holdup_core::{ClaimOutcome, Item, Line, Quantities, ReservationId, Shortage, State};

use crate::counters::Revision;
use crate::stores::{Entry, Intent, Stores, View, distinct};
use crate::{Error, Result};

type Wanted = BTreeMap<Item, u32>;

impl Stores {
    pub(crate) async fn claim(&self, id: &ReservationId, part: Option<&Quantities>) -> Result<ClaimOutcome> {
        // The ledger has refused the hold's own lines, and other locations may have the stock.
        let mut is_displaced = false;
        loop {
            let view = self.find(id).await?;
            let Some(hold) = view.hold(id) else { return Ok(ClaimOutcome::NotFound) };
            let from = match (hold.state, wanted(hold, part)) {
                (State::Released, _) => return Ok(ClaimOutcome::AlreadyReleased),
                (_, None) => return Ok(ClaimOutcome::Conflict),
                (State::Claimed, Some(wanted)) => return Ok(repeated(hold, &wanted)),
                (State::Held, Some(wanted)) if !is_displaced => Ok((hold.lines.clone(), wanted)),
                (State::Held | State::Expired, Some(wanted)) => {
                    let stock = self.read_one(id, &distinct(wanted.keys())).await?.filled()?;
                    if stock.revision(id) != view.revision(id) {
                        continue;
                    }
                    place_late(hold, &wanted, &stock).map(|lines| (lines, wanted))
                }
            };
            let intent = match from {
                Ok((lines, wanted)) => Intent {
                    wanted,
                    from: lines.into_iter().map(|line| (line.item, line.location, line.quantity)).collect(),
                },
                Err(short) => return Ok(ClaimOutcome::SoldOut { short }),
            };
            if !self.decide(id, &view, &Entry { claiming: Some(intent.clone()), ..self.entry(hold.clone()) }).await? {
                continue;
            }
            return match self.deduct(id, hold, &intent).await? {
                Deducted::Claimed { hold, counts } => {
                    let outcome = repeated(&hold, &intent.wanted);
                    // The ledger has the last word, so the buyer is answered whatever becomes of this write.
                    if let Err(error) = self.write(&counts, &[self.entry(hold).change(id, None)?]).await {
                        tracing::debug!(%error, "a claim is in the ledger and not in Redis");
                    }
                    Ok(outcome)
                }
                Deducted::SoldOut { short, .. } => match self.settled(id, &[]).await?.hold(id) {
                    // Stock came in between the two tries.
                    Some(hold) if hold.state == State::Claimed => Ok(repeated(hold, &intent.wanted)),
                    _ if !is_displaced => {
                        is_displaced = true;
                        continue;
                    }
                    _ => Ok(ClaimOutcome::SoldOut { short }),
                },
                Deducted::Fenced => Err(Error::StageChanged),
            };
        }
    }

    /// Steps 2 and 3, for a claim that anybody began.
    pub(crate) async fn finish_claim(&self, id: &ReservationId, revision: Revision, entry: &Entry) -> Result<()> {
        let Some(intent) = &entry.claiming else { return Ok(()) };
        let (counts, change) = match self.deduct(id, &entry.hold, intent).await? {
            Deducted::Claimed { hold, counts } => (counts, self.entry(hold).change(id, None)?),
            Deducted::SoldOut { counts, .. } => (counts, self.entry(entry.hold.clone()).change(id, Some(revision))?),
            Deducted::Fenced => return Err(Error::StageChanged),
        };
        self.write(&counts, &[change]).await.map(drop)
    }

    async fn deduct(&self, id: &ReservationId, hold: &Hold, intent: &Intent) -> Result<Deducted> {
        let (wanted, from, epoch) = (intent.wanted.clone(), intent.lines(), self.term.epoch);
        let deduction = Deduction { id: id.clone(), hold: hold.clone(), wanted, from, epoch };
        Ok(self.pod.0.ledger.deduct(self.shop, deduction).await?)
    }
}

/// `None` if the part is more than was held.
fn wanted(hold: &Hold, part: Option<&Quantities>) -> Option<Wanted> {
    let held = Hold::totals(&hold.lines);
    let Some(part) = part else { return Some(held) };
    part.iter().map(|(item, units)| (units <= *held.get(item)?).then(|| (item.clone(), units))).collect()
}

fn repeated(claimed: &Hold, wanted: &Wanted) -> ClaimOutcome {
    if Hold::totals(&claimed.claimed) == *wanted {
        ClaimOutcome::Claimed { lines: claimed.claimed.clone() }
    } else {
        ClaimOutcome::Conflict
    }
}

/// As the core does: where an item was held, or else wherever the cart may ship from.
fn place_late(hold: &Hold, wanted: &Wanted, stock: &View) -> Result<Vec<Line>, Vec<Shortage>> {
    let (mut lines, mut short) = (Vec::new(), Vec::new());
    for (item, &wanted) in wanted {
        let (mut free, mut missing, mut in_place) = (stock.free(item), wanted, Vec::new());
        for line in hold.lines.iter().filter(|line| line.item == *item && hold.state == State::Held) {
            let on_hand = stock.counter(item, &line.location).map_or(0, |(count, _)| count.on_hand);
            let free = free.entry(line.location.clone()).or_default();
            *free = (*free).max(0) + on_hand.clamp(0, line.quantity.into());
        }
        for line in hold.lines.iter().filter(|line| line.item == *item) {
            let quantity =
                free.get(&line.location).map_or(0, |free| (*free).clamp(0, line.quantity.min(missing).into())) as u32;
            missing -= quantity;
            in_place.extend((quantity > 0).then(|| Line { quantity, ..line.clone() }));
        }
        match if missing == 0 { Ok(in_place) } else { hold.place(item, wanted, &free) } {
            Ok(placed) => lines.extend(placed),
            Err(shortage) => short.push(shortage),
        }
    }
    if short.is_empty() { Ok(lines) } else { Err(short) }
}
