//! Housekeeping. Nothing depends on it for correctness, and it leaves any row that others hold for the next pass.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::expire::{self, expire, find_lapsed};
use super::reserve::refill;
use crate::book::{Book, Ledger, Patience, count_pools};
use crate::db::{NOW, Script, Session, Tag, Text, columns, unreadable};
use crate::names::GroupId;
use crate::{ReservationId, Result, ShopId, Timestamp};

const PATIENCE: Patience = Patience { limit: Some(Duration::from_millis(50)), stuck: Vec::new() };
const STOCK_PER_TRANSACTION: usize = 20;
const PRUNES_PER_TRANSACTION: usize = 500;

/// How to sweep.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SweepOptions {
    /// The pause between passes. One second by default.
    pub interval: Duration,
    /// How long released and expired reservations are kept. After that a late claim finds nothing. Seven days by
    /// default.
    pub keep_ended: Duration,
}

impl Default for SweepOptions {
    fn default() -> Self {
        Self { interval: Duration::from_secs(1), keep_ended: Duration::from_secs(7 * 24 * 60 * 60) }
    }
}

/// What one pass did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Swept {
    /// Reservations marked as expired.
    pub expired: u64,
    /// Pools of unit rows that were refilled.
    pub pools_topped_up: u64,
    /// Released and expired reservations that were deleted.
    pub pruned: u64,
}

/// Stock that has holds on it.
struct Busy {
    group_id: GroupId,
    holds: i64,
    has_lapsed: bool,
}

/// The two reads that find work cover all shops. Each transaction stays within one.
pub(crate) async fn sweep(session: &mut Session<'_>, options: &SweepOptions, swept: &mut Swept) -> Result<()> {
    let tables = session.tables();
    session.retag(Tag::Expire);
    let sql = format!(
        "SELECT shop_id, inventory_group_id, COUNT(*), MIN(expires_at_us) <= {NOW} FROM {} \
         GROUP BY shop_id, inventory_group_id",
        tables.quantities
    );
    let (rows, now) = session.query_on_primary(sql).await?;
    let mut shops = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let (shop, group_id, holds, has_lapsed) = columns(row)?;
        shops.entry(ShopId(shop)).or_default().push(Busy { group_id: GroupId(group_id), holds, has_lapsed });
    }
    for (shop, stock) in shops {
        session.shop = shop;
        for chunk in stock.chunks(STOCK_PER_TRANSACTION) {
            expire_lapsed(session, chunk, swept).await?;
            top_up(session, chunk, swept).await?;
        }
    }

    session.retag(Tag::Prune);
    let cutoff = now.before(options.keep_ended);
    let sql = format!("SELECT shop_id, MIN(ended_at_us) FROM {} GROUP BY shop_id", tables.endings);
    for row in session.query(sql).await? {
        let (shop, oldest) = columns(row)?;
        session.shop = ShopId(shop);
        while Timestamp::from_micros(oldest) <= cutoff && prune(session, cutoff, swept).await? {}
    }
    Ok(())
}

async fn expire_lapsed(session: &mut Session<'_>, stock: &[Busy], swept: &mut Swept) -> Result<()> {
    session.retag(Tag::Expire);
    let mut pending: Vec<_> = stock.iter().filter(|busy| busy.has_lapsed).map(|busy| busy.group_id).collect();
    while !pending.is_empty() {
        let share = expire::MOST / pending.len() as i64;
        let lapsed = find_lapsed(session, pending.iter().map(|group_id| (*group_id, share)).collect()).await?;
        let expired = expire(session, lapsed.values().flatten().collect(), &PATIENCE).await?.expired;
        swept.expired += expired;
        pending.retain(|id| expired > 0 && lapsed.get(id).is_some_and(|ids| ids.len() as i64 == share));
    }
    Ok(())
}

/// Refills ahead of demand, so that buyers seldom need the ledger row.
async fn top_up(session: &mut Session<'_>, stock: &[Busy], swept: &mut Swept) -> Result<()> {
    session.retag(Tag::Replenish);
    let (table, shop, columns) = (&session.tables().ledger, session.shop, Ledger::COLUMNS);
    let head = format!(
        "SELECT {columns} FROM {table} FORCE INDEX (inventory_group_id) \
         WHERE shop_id = {shop} AND inventory_group_id IN"
    );
    let holds: BTreeMap<_, _> = stock.iter().map(|busy| (busy.group_id, busy.holds)).collect();
    let rows = session.query(Script::for_keys(&head, holds.keys(), "")).await?;
    let mut found = rows.into_iter().map(Ledger::from_row).collect::<Result<Vec<_>>>()?;
    found.retain(|(_, ledger)| ledger.spare() > 0);
    let pools = count_pools(session, &found.iter().map(|(_, ledger)| *ledger).collect::<Vec<_>>()).await?;
    let low = found.into_iter().filter_map(|(key, ledger)| {
        let (units, demand) =
            (pools.get(&ledger.pool.group_id).map_or(0, |pool| pool.units), holds[&ledger.pool.group_id]);
        ledger.wants_refill(units).then_some((key, demand))
    });
    let low: Vec<_> = low.collect();

    session.begin();
    let mut book = Book::new(&PATIENCE);
    book.lock_ledger(session, &low.iter().map(|(key, _)| key.clone()).collect::<BTreeSet<_>>()).await?;
    refill(session, &mut book, &low).await?;
    let refilled = book.refills();
    book.commit(session).await?;
    swept.pools_topped_up += refilled;
    Ok(())
}

/// Returns whether there may be more to prune.
async fn prune(session: &mut Session<'_>, cutoff: Timestamp, swept: &mut Swept) -> Result<bool> {
    let (table, shop) = (&session.tables().endings, session.shop);
    let sql = format!(
        "SELECT ended_at_us, reservation_id FROM {table} WHERE shop_id = {shop} AND ended_at_us <= {} \
         ORDER BY ended_at_us LIMIT {PRUNES_PER_TRANSACTION}",
        cutoff.micros
    );
    let mut endings = Vec::<(u64, ReservationId)>::new();
    for row in session.query(sql).await? {
        let (at, id): (u64, String) = columns(row)?;
        endings.push((at, id.parse().map_err(unreadable)?));
    }

    session.begin();
    let mut book = Book::new(&PATIENCE);
    book.lock_reservations(session, endings.iter().map(|(_, id)| id).collect()).await?;
    endings.retain(|(_, id)| book.busy_reservation(id).is_none());
    let mut pruned = 0;
    for (at, id) in &endings {
        // The id may have been reserved again, or claimed late.
        if book.record(id).is_some_and(|record| record.ended_at == Some(Timestamp::from_micros(*at))) {
            book.set_record(id, None);
            pruned += 1;
        }
    }
    // Another sweeper may have deleted some of these while this one waited.
    let keys = endings.iter().map(|(at, id)| format!("({shop},{at},{})", Text(id)));
    let script = Script::delete_if(session, table, "shop_id, ended_at_us, reservation_id", keys, "TRUE");
    session.write(script).await?;
    book.commit(session).await?;
    swept.pruned += pruned;
    Ok(endings.len() == PRUNES_PER_TRANSACTION)
}
