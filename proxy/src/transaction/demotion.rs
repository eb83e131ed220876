//! Finds out that the primary has turned read-only before the monitor does, while a hold can still wait for the next.
//!
//! A single write needs no check: its refusal shows the same, and it can be sent again. A transaction, a `CALL` or a
//! batch cannot.

use holdup_wire::sql::Effect;

use super::Exchange;
use super::classify::{Class, Work};
use super::client_conn::Stage;
use super::recovery::Rerun;
use crate::fault::{Fault, read_only};

impl Exchange<'_> {
    /// Whether the command opens a hold that may write, and could go to another server that the proxy knows.
    #[inline]
    pub(super) fn could_await_next_primary(&self) -> bool {
        matches!(self.attempt.rerun, Rerun::OnNextPrimary(_))
            && !self.client.settings.config.replicas.is_empty()
            && self.conn.stage == Stage::Received
            && !self.state.is_read_only()
    }

    /// A deferred `BEGIN` is its own check, and saves this round trip.
    pub(super) fn must_check_for_demotion(&self, work: &Work<'_>, class: Class) -> bool {
        let opens_transaction = !self.state.autocommits()
            || work.effects.has(&Effect::BeginsTransaction)
            || work.effects.has(&Effect::BeginsXa);
        let is_needed = match work.is_atomic() {
            true => opens_transaction && work.summary.writes == 0,
            false => opens_transaction || work.may_write(class.risk),
        };
        is_needed && !self.state.deferred.has_begun() && !class.needs.needs_no_data
    }

    pub(super) async fn check_for_demotion(&mut self) -> Result<(), Fault> {
        let value = self.lease.connection.channel.select(&["@@read_only"]).await?.swap_remove(0);
        if matches!(&*value, "0" | "OFF") { Ok(()) } else { Err(Fault::Withheld(read_only())) }
    }
}
