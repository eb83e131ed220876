//! Chooses between the primary and a replica. In doubt, the primary.

use std::sync::Arc;
use std::time::Instant;

use holdup_wire::sql::{Effect, NotPlain, Reading};

use super::classify::Work;
use super::request::BUFFERED_BYTES;
use super::{Pipeline, Session, State};
use crate::Reads;
use crate::backend::{ReplicaRead, Risk};
use crate::fault::Fault;
use crate::stats::{ReadRoute, UNTAGGED};

pub(super) enum Route {
    Primary,
    Replica(ReplicaRead),
    /// The replica's connection on which the client's read-only transaction is open.
    Snapshot,
}

/// Where the current command's reads go, to be counted when it ends.
pub(super) struct Routing {
    pub(super) label: Arc<str>,
    pub(super) route: ReadRoute,
    pub(super) reads: u32,
}

impl Pipeline<'_> {
    #[inline]
    pub(super) fn may_use_replica(&self, work: &Work<'_>) -> bool {
        self.replica.is_some() || (work.summary.reads > 0 && !self.session.client.settings.config.replicas.is_empty())
    }

    /// `runs` is false for a prepare, which joins no transaction and is no read.
    pub(super) async fn route(&mut self, work: &Work<'_>, arrived: Instant, runs: bool) -> Result<Route, Fault> {
        let session = &mut self.session;
        let tag = session.state.deferred.tag.or(work.summary.tag);
        let tag = tag.as_ref().map_or(UNTAGGED, |tag| tag.as_str());
        let held = self.replica.as_ref().or(self.primary.as_ref()).filter(|lease| lease.is_tagged);
        let label = held
            .map_or_else(|| session.client.meter.label(tag, arrived), |lease| Arc::clone(&lease.slot.request().tag));
        let settings = Arc::clone(&session.client.settings);
        let listing = settings.reads(if held.is_some() { &label } else { tag });
        let chosen = match (&self.primary, listing) {
            _ if self.replica.is_some() && !runs => Err(ReadRoute::Transaction),
            _ if self.replica.is_some() => session.route_in_snapshot(work, &label).await?,
            (_, None) => Err(ReadRoute::NotListed),
            (Some(lease), _) => Err(if lease.may_pin() { ReadRoute::Pinned } else { ReadRoute::Transaction }),
            (None, _) if session.attempt.has_left_replica => Err(ReadRoute::ReplicaFailed),
            (None, Some(listing)) => session.route_new_hold(work, &label, arrived, listing, runs).await,
        };
        let (route, reads) =
            (*chosen.as_ref().err().unwrap_or(&ReadRoute::Replica), if runs { work.summary.reads } else { 0 });
        session.attempt.routing = Some(Routing { label, route, reads });
        Ok(chosen.unwrap_or(Route::Primary))
    }
}

impl Session<'_> {
    async fn route_new_hold(
        &mut self,
        work: &Work<'_>,
        label: &str,
        arrived: Instant,
        listing: &Reads,
        runs: bool,
    ) -> Result<Route, ReadRoute> {
        let (reading, cluster) = (work.reading(), &self.client.shared.cluster);
        let opens_transaction = runs && !(self.state.deferred.is_empty() && self.state.autocommits());
        if opens_transaction
            && !(listing.transactions
                && self.state.opens_snapshot()
                && reading.uses_snapshot
                && cluster.may_move_transactions_of(label))
        {
            return Err(ReadRoute::Transaction);
        }
        if self.state.isolation().eq_ignore_ascii_case("read uncommitted") {
            return Err(ReadRoute::Locking);
        }
        self.check_plain(work, &reading, false).await?;
        let read = cluster.current_replica(arrived.checked_sub(listing.max_staleness).max(self.last_write)).await?;
        if opens_transaction {
            // Without autocommit, this statement begins it.
            let deferred = &mut self.state.deferred;
            (deferred.begin, deferred.tag) = (deferred.begin.or(Some(true)), deferred.tag.or(work.summary.tag));
        }
        Ok(Route::Replica(read))
    }

    /// The primary has another snapshot, so it can take only the statements that read none.
    async fn route_in_snapshot(&self, work: &Work<'_>, label: &Arc<str>) -> Result<Result<Route, ReadRoute>, Fault> {
        let reading = work.reading();
        let Err(why) = self.check_plain(work, &reading, true).await else { return Ok(Ok(Route::Snapshot)) };
        let catalogue = self.identity.account.catalogue.current();
        let calls_program = reading.not_plain != Some(NotPlain::OtherStatement)
            && reading.functions.iter().any(|name| catalogue.has_routine(name));
        if reading.uses_snapshot || calls_program {
            self.client.shared.cluster.keep_transactions_on_primary(Arc::clone(label));
            return Err(Fault::NeedsPrimary(why));
        }
        Ok(Err(why))
    }

    /// Whether a replica with the primary's data would give the primary's answer, and be left with no state.
    async fn check_plain(&self, work: &Work<'_>, reading: &Reading, in_snapshot: bool) -> Result<(), ReadRoute> {
        let in_system_schema = work
            .schema
            .unwrap_or(&self.state.schema)
            .as_ref()
            .is_some_and(|schema| Reading::is_system_schema(schema.as_bytes()));
        let is_carried = |effect: &Effect| matches!(effect, Effect::Reads(..) | Effect::NeedsFoundRows);
        match reading.not_plain {
            _ if work.opens_cursor || work.needs_own_connection => return Err(ReadRoute::NotSelect),
            Some(NotPlain::OtherStatement) => return Err(ReadRoute::NotSelect),
            Some(NotPlain::Locks) => return Err(ReadRoute::Locking),
            Some(NotPlain::SessionState) => return Err(ReadRoute::SessionState),
            Some(NotPlain::ServerState) => return Err(ReadRoute::ServerState),
            None if in_system_schema => return Err(ReadRoute::ServerState),
            None if !work.effects.list.iter().all(|effect| is_carried(effect) || *effect == Effect::UsesInsertId) => {
                return Err(ReadRoute::SessionState);
            }
            None => {}
        }
        let (cache, cluster) = (&self.identity.account.catalogue, &self.client.shared.cluster);
        if cache.is_due(Instant::now()) {
            cache.check_as_monitor(&self.identity.kind, cluster).await;
        }
        let (catalogue, version) = cache.versioned(Instant::now());
        let only_reads = work.risk(&catalogue, &self.state.schema) == Risk::default()
            && reading.functions.iter().all(|name| catalogue.has_routine(name));
        // A snapshot has nowhere else to go when the catalogue is stale, and its transaction stops any write.
        if (version.is_some() || in_snapshot) && only_reads { Ok(()) } else { Err(ReadRoute::Function) }
    }
}

impl Work<'_> {
    /// A long query is not looked at, and stays on the primary.
    fn reading(&self) -> Reading {
        if self.is_cut || self.sql.len() > BUFFERED_BYTES {
            let (not_plain, uses_snapshot) = (Some(NotPlain::OtherStatement), self.summary.reads > 0);
            return Reading { not_plain, functions: Vec::new(), uses_snapshot };
        }
        Reading::of(self.sql, self.dialect)
    }
}

impl State {
    /// The level of the client's next transaction, as SQL.
    fn isolation(&self) -> String {
        let by_default = || {
            ["transaction_isolation", "tx_isolation"]
                .map(|name| self.variables.get(name))
                .into_iter()
                .find(|level| !level.is_empty())
        };
        self.deferred.isolation.or_else(by_default).unwrap_or_default().replace('-', " ")
    }

    /// Whether its next statement begins a transaction that reads from one snapshot, so that one moment decides it all.
    fn opens_snapshot(&self) -> bool {
        (self.deferred.has_begun() || !self.autocommits())
            && self.is_read_only()
            && self.isolation().eq_ignore_ascii_case("repeatable read")
            && !self.variables.tracks_transactions
    }
}
