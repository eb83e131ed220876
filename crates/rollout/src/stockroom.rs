//! Operations that only some stages allow. Redis knows on-hand stock and its own holds, and nothing else.

use holdup_core::{
    ChangeOptions, EventCursor, EventPage, FloorChange, ListCursor, LocationChange, LocationOutcome, LocationSettings,
    Removal, RemoveOutcome, ReservationFilter, ReservationPage, SimilarLocations, StockOutcome, Transfer,
    TransferOutcome,
};

use crate::{Error, Result, Shop, Stage};

/// The first stage at which an operation is right, and why not before.
#[derive(Clone, Copy)]
pub(crate) struct Allowed(Stage, &'static str);

const WITH_HOLDS_IN_MYSQL: Allowed = Allowed(Stage::Mysql, "it goes by the holds in MySQL, and Redis has them");
pub(crate) const WITHOUT_REDIS: Allowed =
    Allowed(Stage::MysqlOnly, "Redis decides or can take over, and would ignore it");

impl Allowed {
    pub(crate) fn check(self, operation: &'static str, stage: Stage) -> Result<()> {
        let Self(first_stage, reason) = self;
        if stage < first_stage { Err(Error::WrongStage { operation, stage, first_stage, reason }) } else { Ok(()) }
    }
}

/// The stockroom.
impl Shop {
    /// Moves units that are not held. It needs the stage `mysql` or later.
    pub async fn transfer(&self, transfer: &Transfer, options: &ChangeOptions) -> Result<TransferOutcome> {
        let work = |core: holdup_core::Shop| async move { core.transfer(transfer, options).await };
        let outcome = self.in_core("a transfer", WITH_HOLDS_IN_MYSQL, work).await?;
        if !outcome.is_refusal() {
            self.propagate(std::slice::from_ref(&transfer.item)).await;
        }
        Ok(outcome)
    }

    /// Retires stock that is not held. It needs the stage `mysql` or later.
    pub async fn remove_stock(&self, removal: &Removal, options: &ChangeOptions) -> Result<RemoveOutcome> {
        let work = |core: holdup_core::Shop| async move { core.remove_stock(removal, options).await };
        let outcome = self.in_core("a removal", WITH_HOLDS_IN_MYSQL, work).await?;
        if !outcome.is_refusal() {
            self.propagate(std::slice::from_ref(&removal.item)).await;
        }
        Ok(outcome)
    }

    /// Sets a floor. It needs the stage `mysql-only`.
    pub async fn set_floor(&self, change: &FloorChange, options: &ChangeOptions) -> Result<StockOutcome> {
        self.in_core("a floor", WITHOUT_REDIS, |core| async move { core.set_floor(change, options).await }).await
    }

    /// Sets a location's priority, or whether it sells. It needs the stage `mysql-only`.
    pub async fn set_location(&self, change: &LocationChange, similar: SimilarLocations) -> Result<LocationOutcome> {
        let work = |core: holdup_core::Shop| async move { core.set_location(change, similar).await };
        self.in_core("a location's setting", WITHOUT_REDIS, work).await
    }

    /// The shop's locations, at any stage.
    pub async fn locations(&self) -> Result<Vec<LocationSettings>> {
        Ok(self.core().locations().await?)
    }

    /// A page of reservations. It needs the stage `mysql` or later.
    pub async fn reservations(
        &self,
        filter: &ReservationFilter,
        after: Option<&ListCursor>,
        limit: usize,
    ) -> Result<ReservationPage> {
        let work = |core: holdup_core::Shop| async move { core.reservations(filter, after, limit).await };
        self.in_core("a list of reservations", WITH_HOLDS_IN_MYSQL, work).await
    }

    /// A page of stock events. It needs the stage `mysql` or later, whose first sweep reports what has changed meanwhile.
    pub async fn stock_events(&self, after: Option<EventCursor>, limit: usize) -> Result<EventPage> {
        let work = |core: holdup_core::Shop| async move { core.stock_events(after, limit).await };
        self.in_core("a list of events", WITH_HOLDS_IN_MYSQL, work).await
    }

    async fn in_core<T, F: Future<Output = holdup_core::Result<T>>>(
        &self,
        operation: &'static str,
        allowed: Allowed,
        work: impl Fn(holdup_core::Shop) -> F + Copy,
    ) -> Result<T> {
        self.in_term(|stores| async move {
            allowed.check(operation, stores.term.stage)?;
            // A write checks the stage's row itself, just before it commits.
            work(stores.core()).await.map_err(|error| match error {
                holdup_core::Error::RolloutUnderWay => Error::StageChanged,
                error => error.into(),
            })
        })
        .await
    }
}
