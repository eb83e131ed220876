//! Each fix looks again under the usual locks, since buyers have carried on since the audit.

use std::collections::{BTreeSet, HashSet};

use super::check::{LineRow, audit, examine, line_rows};
use super::{Audit, Problem};
use crate::book::{Book, Patience};
use crate::db::{Script, Session, Text, columns, unreadable};
use crate::names::{GroupId, PoolId, StockKey};
use crate::{Cause, ReservationId, Result};

pub(crate) async fn repair(session: &mut Session<'_>) -> Result<Audit> {
    let before = examine(session).await?;
    if before.audit.is_consistent() {
        return Ok(before.audit);
    }
    // Lines first: the ledger's allotment is derived from them.
    for (id, found) in &before.wrong_lines {
        rebuild_lines(session, id, found).await?;
    }
    let mut keys = BTreeSet::new();
    for problem in &before.audit.problems {
        match problem {
            Problem::Allotment { item, location, .. }
            | Problem::Pool { item, location, .. }
            | Problem::History { item, location, .. } => drop(keys.insert(StockKey::new(item, location))),
            Problem::StrayUnits { inventory_item_id, inventory_group_id, .. } => {
                let pool = PoolId { item_id: *inventory_item_id, group_id: GroupId(*inventory_group_id) };
                let (units, shop) = (&session.tables().units, session.shop);
                session.query(format!("DELETE FROM {units} WHERE shop_id = {shop} AND {pool}")).await?;
            }
            Problem::Claims { .. } | Problem::Lines { .. } | Problem::MissingLedgerRow { .. } => {}
        }
    }
    for key in keys {
        rebuild_stock(session, key).await?;
    }

    let mut after = audit(session).await?;
    let remaining: HashSet<_> = after.problems.iter().collect();
    after.repaired = before.audit.problems.into_iter().filter(|problem| !remaining.contains(problem)).collect();
    Ok(after)
}

async fn rebuild_lines(session: &mut Session<'_>, id: &ReservationId, found: &BTreeSet<LineRow>) -> Result<()> {
    let (table, shop, text) = (&session.tables().quantities, session.shop, Text(id));
    session.begin();
    let mut book = Book::new(&Patience::default());
    book.lock_reservations(session, vec![id]).await?;
    let right = book.record(id).map(line_rows).unwrap_or_default();

    let key = "shop_id, inventory_group_id, expires_at_us, reservation_id";
    let old = found.union(&right).map(|(group_id, expires_at, _)| format!("({shop},{group_id},{expires_at},{text})"));
    let new =
        right.iter().map(|(group_id, expires_at, units)| format!("({shop},{group_id},{expires_at},{text},{units})"));
    let mut script = Script::delete_if(session, table, key, old, "TRUE");
    script.append(Script::insert(table, &format!("{key}, quantity"), new, ""));
    session.write(script).await?;
    session.commit().await
}

async fn rebuild_stock(session: &mut Session<'_>, key: StockKey) -> Result<()> {
    let (quantities, movements, shop) = (&session.tables().quantities, &session.tables().movements, session.shop);
    session.begin();
    let mut book = Book::new(&Patience::default());
    book.lock_ledger(session, &BTreeSet::from([key.clone()])).await?;
    book.lock_units(session, &[(key.clone(), i64::MAX)]).await?;

    // With the ledger row and every unit row locked, nothing in flight can change these sums.
    let stock = format!("shop_id = {shop} AND inventory_group_id = {}", book.shelf(&key)?.pool.group_id);
    let sql = format!(
        "SELECT (SELECT COALESCE(SUM(quantity), 0) FROM {quantities} WHERE {stock}), \
         COALESCE(SUM(delta), 0), COALESCE(MAX(number), 0) FROM {movements} WHERE {stock}"
    );
    let (mut rows, now) = session.query_on_primary(sql).await?;
    let (held, moved, last_number): (i64, i64, u64) = columns(rows.pop().ok_or_else(|| unreadable("no sums"))?)?;
    book.now = now;
    let shelf = book.shelf(&key)?;
    shelf.rebuild(held)?;
    if let Some(ledger) = &mut shelf.ledger {
        ledger.movement_count = ledger.movement_count.max(last_number);
        // The ledger is the truth, so the history is brought to it.
        let unexplained = ledger.on_hand.saturating_sub(moved);
        if unexplained != 0 {
            shelf.record_movement(unexplained, Cause::Repair, "audit")?;
        }
    }
    book.commit(session).await
}
