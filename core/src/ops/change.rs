//! One stock change, in a transaction that may be the caller's.

use std::collections::BTreeSet;

use super::locations::LocationCheck;
use super::receipt::{Earlier, Receipt};
use crate::book::{Book, Patience};
use crate::db::{Script, Session, Text, unreadable};
use crate::names::StockKey;
use crate::stock::checked_on_hand;
use crate::{Amount, Cause, ChangeId, Error, Result, SimilarLocations, StockChange, StockOutcome};

pub(crate) async fn change_stock(
    session: &mut Session<'_>,
    change: &StockChange,
    similar: SimilarLocations,
) -> Result<StockOutcome> {
    let StockChange { id, item, location, amount, expect } = change;
    let (Amount::Set(size) | Amount::Add(size)) = *amount;
    checked_on_hand(item, Some(size))?;
    let receipt = Receipt::new(id, [(item, location, amount, expect)])?;
    let key = StockKey::new(item, location);
    let keys = BTreeSet::from([key.clone()]);

    session.begin_on_ledger();
    let mut book = Book::new(&Patience::default());
    if expect.is_none_or(|expected| expected == 0) {
        book.create_ledger(session, &keys).await?;
    } else {
        book.lock_ledger(session, &keys).await?;
    }
    let stored = book.shelves.get(&key).and_then(|shelf| shelf.ledger);
    let is_new = stored.is_none_or(|ledger| ledger.movement_count == 0);
    let before = stored.map_or(0, |ledger| ledger.on_hand);
    let (cause, after) = match *amount {
        Amount::Set(count) => (Cause::Set, Ok(count)),
        Amount::Add(delta) => (Cause::Add, checked_on_hand(item, before.checked_add(delta))),
    };

    // Tries of one change queue on the ledger row, so the receipt shows whether an earlier one committed. It is
    // inserted rather than looked up: under REPEATABLE READ two lookups in one gap would deadlock on their inserts.
    let is_stale = expect.is_some_and(|expected| expected != before);
    let applied = async {
        let locations = LocationCheck::of_change(session, is_new.then_some(&key), similar).await?;
        let (false, &Ok(after)) = (is_stale, &after) else { return Ok(None) };
        set_on_hand(session, &mut book, &[(key.clone(), after)], cause, id).await?;
        let mut writes = receipt.insert(session, &after)?;
        writes.append(book.writes(session)?);
        locations.write_and_register(session, writes).await.map(|()| Some(after))
    };
    let failure = match applied.await {
        Ok(Some(on_hand)) => return session.commit().await.map(|()| StockOutcome::Changed { on_hand }),
        Ok(None) => None,
        Err(error) if error.is_duplicate_key() => None,
        // The caller may yet commit, so the new row has to go.
        Err(error @ (Error::Invalid(_) | Error::Busy)) if session.is_callers() => Some(error),
        Err(error) => return Err(error),
    };

    if is_new && stored.is_some() {
        let row = format!("({},{},{})", session.shop, Text(item), Text(location));
        session.write(Script::delete(session, &session.tables().ledger, "shop_id, item, location", [row])).await?;
    }
    failure.map_or(Ok(()), Err)?;
    let outcome = match receipt.find(session).await? {
        Earlier::Same(on_hand) => StockOutcome::Changed { on_hand },
        Earlier::Different => StockOutcome::Conflict,
        Earlier::None if is_stale => StockOutcome::Stale { on_hand: before },
        Earlier::None => return Err(after.map_or_else(Into::into, |_| unreadable("a movement's number is taken"))),
    };
    session.commit().await?;
    Ok(outcome)
}

/// Sets locked ledger rows in the book, and locks the unit rows that a cut leaves uncovered.
pub(super) async fn set_on_hand(
    session: &mut Session<'_>,
    book: &mut Book,
    counts: &[(StockKey, i64)],
    cause: Cause,
    id: &ChangeId,
) -> Result<()> {
    let mut surplus = Vec::new();
    for (key, count) in counts {
        let uncovered = book.shelf(key)?.ledger.filter(|ledger| ledger.may_have_units() && ledger.allotted > *count);
        surplus.extend(uncovered.map(|ledger| (key.clone(), ledger.allotted - count)));
    }
    book.lock_units(session, &surplus).await?;
    book.now = session.query_on_primary(Script::default()).await?.1;
    for (key, count) in counts {
        session.memory().forget_pool(session.shop, &key.item);
        let shelf = book.shelf(key)?;
        if let Some(ledger) = shelf.ledger.filter(|ledger| ledger.on_hand != *count || ledger.movement_count == 0) {
            shelf.change_on_hand(count - ledger.on_hand, cause, id.as_str())?;
        }
    }
    Ok(())
}
