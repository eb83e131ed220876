//! The published design: a bounded pool of unit rows, a transaction per buyer, and a refill inline behind one lock.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use holdup_core::{Config, limits};

use super::Answer;
use super::baseline::{self, Session, join};
use crate::Result;
use crate::bench::scenario::{Order, Rank, Scenario};

const LARGEST_POOL: u64 = limits::POOL_UNITS;
const SMALLEST_POOL: u64 = 8;
/// Pools are sized for this many units of demand, so that ten thousand items do not need ten million rows.
const POOLED_DEMAND: f64 = 200_000.0;
const LONGEST_PAUSE: Duration = Duration::from_millis(128);

/// By rank, with the scarce item last.
pub(super) fn pool_sizes(scenario: &Scenario) -> Vec<u64> {
    let size = |share: f64| ((share * POOLED_DEMAND) as u64).clamp(SMALLEST_POOL, LARGEST_POOL);
    scenario.shares().into_iter().map(size).chain([LARGEST_POOL]).collect()
}

/// Stocks the ledger and fills every pool ahead of the run.
pub(super) async fn stock(config: &Config, scenario: &Scenario) -> Result<()> {
    baseline::stock(config, scenario).await?;
    let mut session = Session::open(config).await?;
    let fills: Vec<(Rank, u64)> = (0..)
        .zip(scenario.stock().into_iter().zip(pool_sizes(scenario)).map(|(units, pool)| units.min(pool)))
        .collect();
    for fills in fills.chunks(100) {
        let statements = join(fills.iter().map(|&(item, units)| add_units(&session, item, 0..units)), "; ");
        session.run(format!("START TRANSACTION; {statements}; COMMIT")).await?;
    }
    session.run(format!("ANALYZE TABLE {}", session.names.units)).await?;
    session.close().await
}

/// Two round trips when the pools have rows.
pub(super) async fn reserve(session: &mut Session, pool_sizes: &[u64], order: &Order) -> Result<Answer> {
    let names = Arc::clone(&session.names);
    let units = &names.units;
    let pick =
        |item| format!("(SELECT item, id FROM {units} WHERE item = {item} ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)");
    let picks = join(order.items.iter().map(pick), " UNION ALL ");
    let mut pause = Duration::ZERO;
    loop {
        let picked: Vec<(Rank, u64)> =
            session.rows(format!("/* conn_tag:bench_reserve */ START TRANSACTION; {picks}")).await?;
        let Some(&short) = order.items.iter().find(|&&item| picked.iter().all(|unit| unit.0 != item)) else {
            // By whole keys: a list of ids can be planned as a scan, which waits for other buyers' rows.
            let delete = |(item, id): &(Rank, u64)| format!("DELETE FROM {units} WHERE item = {item} AND id = {id}");
            let deletes = join(picked.iter().map(delete), "; ");
            session.run(format!("{deletes}; {}; COMMIT", names.insert_hold(order))).await?;
            return Ok(Answer::Done);
        };
        match refill(session, short, pool_sizes[short as usize]).await? {
            Pool::Refilled => {}
            Pool::SoldOut => return Ok(Answer::SoldOut),
            Pool::Locked => {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                pause = (pause * 2).clamp(Duration::from_millis(1), LONGEST_PAUSE);
            }
        }
    }
}

enum Pool {
    Refilled,
    /// It has rows, which other buyers had locked or which came a moment ago.
    Locked,
    SoldOut,
}

/// Abandons the reserve's transaction. Of all who find the pool empty one inserts, and the rest wait for its lock.
async fn refill(session: &mut Session, item: Rank, size: u64) -> Result<Pool> {
    let names = Arc::clone(&session.names);
    let (counters, units) = (&names.counters, &names.units);
    let look = format!(
        "ROLLBACK; /* conn_tag:bench_refill */ \
         SELECT free, next_unit, (SELECT COUNT(*) FROM {units} WHERE item = {item}) FROM {counters} WHERE item = {item}"
    );
    let (free, next_unit, pooled): (u64, u64, u64) = session.rows(look).await?.pop().unwrap_or_default();
    if free == 0 && pooled == 0 {
        return Ok(Pool::SoldOut);
    }
    if free == 0 || pooled > size / 2 {
        return Ok(Pool::Locked);
    }

    let lock = format!(
        "/* conn_tag:bench_refill */ START TRANSACTION; SELECT next_unit FROM {counters} WHERE item = {item} FOR UPDATE"
    );
    let nobody_has_refilled = session.rows::<u64>(lock).await? == [next_unit];
    if nobody_has_refilled {
        let ids = next_unit..next_unit + free.min(size - pooled);
        session.run(format!("{}; COMMIT", add_units(session, item, ids))).await?;
    } else {
        session.run("COMMIT".to_owned()).await?;
    }
    Ok(Pool::Refilled)
}

fn add_units(session: &Session, item: Rank, ids: Range<u64>) -> String {
    format!(
        "UPDATE {} SET free = free - {}, next_unit = {} WHERE item = {item}; INSERT INTO {} VALUES {}",
        session.names.counters,
        ids.end - ids.start,
        ids.end,
        session.names.units,
        join(ids.clone().map(|id| format!("({item},{id})")), ","),
    )
}
