//! One stock change, in a transaction that may be the caller's.

use std::collections::BTreeSet;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::book::{Book, Patience};
use crate::db::{NOW, Script, Session, Text, columns, unreadable};
use crate::names::StockKey;
use crate::stock::checked_on_hand;
use crate::{Amount, Cause, ChangeId, Result, StockChange, StockOutcome};

pub(crate) async fn change_stock(session: &mut Session<'_>, change: &StockChange) -> Result<StockOutcome> {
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
    let before = stored.map_or(0, |ledger| ledger.on_hand);
    let (cause, after) = match *amount {
        Amount::Set(count) => (Cause::Set, Ok(count)),
        Amount::Add(delta) => (Cause::Add, checked_on_hand(item, before.checked_add(delta))),
    };

    // Tries of one change queue on the ledger row, so the receipt shows whether an earlier one committed. It is
    // inserted rather than looked up: under REPEATABLE READ two lookups in one gap would deadlock on their inserts.
    let is_stale = expect.is_some_and(|expected| expected != before);
    if let (false, Ok(after)) = (is_stale, &after) {
        set_on_hand(session, &mut book, &[(key.clone(), *after)], cause, id).await?;
        let mut writes = receipt.insert(session, after)?;
        writes.append(book.writes(session)?);
        match session.write(writes).await {
            Ok(()) => return session.commit().await.map(|()| StockOutcome::Changed { on_hand: *after }),
            Err(error) if error.is_duplicate_key() => {}
            Err(error) => return Err(error),
        }
    }

    let earlier = receipt.find(session).await?;
    if stored.is_some_and(|ledger| ledger.movement_count == 0) {
        let row = format!("({},{},{})", session.shop, Text(item), Text(location));
        session.write(Script::delete(session, &session.tables().ledger, "shop_id, item, location", [row])).await?;
    }
    let outcome = match earlier {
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

/// A row of `inventory_changes`: proof that a change was applied.
pub(super) struct Receipt<'a> {
    id: &'a ChangeId,
    fingerprint: String,
}

pub(super) enum Earlier<T> {
    None,
    Same(T),
    Different,
}

impl<'a> Receipt<'a> {
    pub(super) fn new(id: &'a ChangeId, request: impl IntoIterator<Item: Serialize>) -> Result<Self> {
        let mut hash = Sha256::new();
        for part in request {
            serde_json::to_writer(&mut hash, &part).map_err(unreadable)?;
        }
        Ok(Self { id, fingerprint: format!("{:x}", hash.finalize()) })
    }

    pub(super) fn insert(&self, session: &Session<'_>, result: &impl Serialize) -> Result<Script> {
        let result = serde_json::to_string(result).map_err(unreadable)?;
        let row = format!("({},{},x'{}',{},{NOW})", session.shop, Text(self.id), self.fingerprint, Text(&result));
        Ok(Script::insert(&session.tables().changes, "shop_id, id, fingerprint, result, at_us", [row], ""))
    }

    pub(super) async fn find<T: DeserializeOwned>(&self, session: &mut Session<'_>) -> Result<Earlier<T>> {
        let (table, shop, id) = (&session.tables().changes, session.shop, Text(self.id));
        let lock = if session.is_callers() { "LOCK IN SHARE MODE" } else { "" };
        let sql = format!(
            "SELECT fingerprint = x'{}', result FROM {table} WHERE shop_id = {shop} AND id = {id} {lock}",
            self.fingerprint
        );
        Ok(match session.query_on_primary(sql).await?.0.pop().map(columns::<(bool, Vec<u8>)>).transpose()? {
            None => Earlier::None,
            Some((true, result)) => Earlier::Same(serde_json::from_slice(&result).map_err(unreadable)?),
            Some((false, _)) => Earlier::Different,
        })
    }
}
