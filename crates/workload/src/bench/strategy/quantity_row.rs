//! One counter row per item, updated under its lock.

use super::Answer;
use super::baseline::{Session, join};
use crate::Result;
use crate::bench::scenario::Order;

const OUT_OF_RANGE: u16 = 1690;

/// One round trip: the unsigned counter refuses to pass zero, so the row is never locked while the client thinks.
pub(super) async fn reserve(session: &mut Session, order: &Order) -> Result<Answer> {
    let statements = format!(
        "/* conn_tag:bench_reserve */ START TRANSACTION; {}; \
         UPDATE {} SET free = free - 1 WHERE item IN ({}); COMMIT",
        session.names.insert_hold(order),
        session.names.counters,
        join(&order.items, ", "),
    );
    match session.run(statements).await {
        Err(error) if error.server_code() == Some(OUT_OF_RANGE) => Ok(Answer::SoldOut),
        result => result.map(|()| Answer::Done),
    }
}
