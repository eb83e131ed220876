//! A claim while Redis decides. It writes to two stores, and no transaction spans them.
//!
//! 1. Redis notes the claim, which keeps a release or an expiry from overtaking it.
//! 2. The ledger deducts: once for the id, never below zero, and only in this epoch.
//! 3. Redis notes how it ended. After a crash before this the stores disagree, until somebody repeats 2 and 3.

use holdup_core::external::lifecycle::{self, claimed};
use holdup_core::external::placement::place_claim;
use holdup_core::external::{Deducted, Deduction, ExternalRecord};
use holdup_core::{ClaimOutcome, Quantities, ReservationId, State};

use crate::counters::Revision;
use crate::stores::{Entry, Intent, Stores, distinct};
use crate::{Error, Result};

impl Stores {
    pub(crate) async fn claim(&self, id: &ReservationId, part: Option<&Quantities>) -> Result<ClaimOutcome> {
        // The ledger has refused the hold's own lines, and other locations may have the stock.
        let mut is_displaced = false;
        loop {
            let view = self.find(id).await?;
            let (hold, wanted) = match lifecycle::claim(view.hold(id), part) {
                Ok(found) => found,
                Err(outcome) => return Ok(outcome),
            };
            let from = if hold.state == State::Held && !is_displaced {
                hold.lines.clone()
            } else {
                let stock = self.read_one(id, &distinct(wanted.keys())).await?.filled()?;
                if stock.revision(id) != view.revision(id) {
                    continue;
                }
                match place_claim(hold, &wanted, &stock) {
                    Ok(lines) => lines,
                    Err(short) => return Ok(ClaimOutcome::SoldOut { short }),
                }
            };
            let intent = Intent {
                wanted,
                from: from.into_iter().map(|line| (line.item, line.location, line.quantity)).collect(),
            };
            if !self.decide(id, &view, &Entry { claiming: Some(intent.clone()), ..self.entry(hold.clone()) }).await? {
                continue;
            }
            return match self.deduct(id, hold, &intent).await? {
                Deducted::Claimed { hold, counts } => {
                    let outcome = claimed(&hold, &intent.wanted);
                    // The ledger has the last word, so the buyer is answered whatever becomes of this write.
                    if let Err(error) = self.write(&counts, &[self.entry(hold).change(id, None)?]).await {
                        tracing::debug!(%error, "a claim is in the ledger and not in Redis");
                    }
                    Ok(outcome)
                }
                Deducted::SoldOut { short, .. } => match self.settled(id, &[]).await?.hold(id) {
                    // Stock came in between the two tries.
                    Some(hold) if hold.state == State::Claimed => Ok(claimed(hold, &intent.wanted)),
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

    async fn deduct(&self, id: &ReservationId, hold: &ExternalRecord, intent: &Intent) -> Result<Deducted> {
        let (wanted, from, epoch) = (intent.wanted.clone(), intent.lines(), self.term.epoch);
        let deduction = Deduction { id: id.clone(), hold: hold.clone(), wanted, from, epoch };
        Ok(self.pod.0.ledger.deduct(self.shop, deduction).await?)
    }
}
