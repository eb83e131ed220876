mod stock;
mod stockroom;

use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use mysql_async::Transaction;

use crate::model::keys::ReservationKey;
use crate::model::outcome::Outcome;
use crate::model::plan::ReserveRequest;
use crate::ops::claim::{self, Claim};
use crate::ops::extend::Extend;
use crate::ops::list::list;
use crate::ops::release::Release;
use crate::store::{Class, Session, Tag, read};
use crate::{
    Cart, ClaimOutcome, ExtendOutcome, Invalid, Inventory, ListCursor, Operation, Quantities, ReleaseOutcome,
    Reservation, ReservationFilter, ReservationId, ReservationPage, ReserveOutcome, Result, ShopId, Ttl, limits,
};

/// One shop's stock and reservations.
///
/// A write that is repeated with the same id gives the same outcome and changes nothing. So after an error, or after
/// dropping a call's future, repeat the call to learn what happened.
#[derive(Debug, Clone)]
pub struct Shop {
    pub(crate) inventory: Inventory,
    pub(crate) id: ShopId,
}

/// Reservations.
impl Shop {
    /// The shop's id.
    pub fn id(&self) -> ShopId {
        self.id
    }

    /// Holds all of a cart, or nothing. An id that was released or has expired can be used again.
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn hold(shop: &Shop) -> Result<()> {
    /// let cart = Cart::new([("hat".parse()?, 2), ("scarf".parse()?, 1)])?;
    /// match shop.reserve(&"checkout-1042".parse()?, &cart, "10m".parse()?).await? {
    ///     ReserveOutcome::Reserved { expires_at, .. } => println!("pay before {expires_at}"),
    ///     ReserveOutcome::SoldOut { short } => println!("only {} of {}", short[0].available, short[0].item),
    ///     ReserveOutcome::Conflict | ReserveOutcome::AlreadyClaimed => println!("the id is taken"),
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn reserve(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> Result<ReserveOutcome> {
        let request = ReserveRequest { key: self.key(id), cart: cart.clone(), ttl, replaces: false }.into();
        self.counted(Operation::Reserve, self.inventory.0.reserves.submit(request)).await
    }

    /// Like [`reserve`](Self::reserve), but swaps another cart that the id holds. If refused, the old hold stays.
    pub async fn replace(&self, id: &ReservationId, cart: &Cart, ttl: Ttl) -> Result<ReserveOutcome> {
        let request = ReserveRequest { key: self.key(id), cart: cart.clone(), ttl, replaces: true }.into();
        self.counted(Operation::Reserve, self.inventory.0.reserves.submit(request)).await
    }

    /// Deducts what is held from on-hand stock. After expiry it succeeds if the stock is still free.
    ///
    /// A paid order needs an answer, so repeat the call while its error may pass:
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn settle(shop: &Shop, id: &ReservationId) -> Result<ClaimOutcome> {
    /// loop {
    ///     match shop.claim(id).await {
    ///         Err(error) if error.is_retryable() => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
    ///         answer => return answer,
    ///     }
    /// }
    /// # }
    /// ```
    pub async fn claim(&self, id: &ReservationId) -> Result<ClaimOutcome> {
        let request = Claim { key: self.key(id), part: None };
        self.counted(Operation::Claim, self.inventory.0.claims.submit(request)).await
    }

    /// Claims part of what is held, and frees the rest.
    pub async fn claim_part(&self, id: &ReservationId, part: &Quantities) -> Result<ClaimOutcome> {
        let request = Claim { key: self.key(id), part: Some(part.clone()) };
        self.counted(Operation::Claim, self.inventory.0.claims.submit(request)).await
    }

    /// Claims in the caller's transaction, so that the deduction commits or rolls back with the caller's own rows.
    ///
    /// It is right at any isolation level, and a refusal or an error writes nothing. It is never retried: after
    /// [`Error::TransactionRolledBack`](crate::Error::TransactionRolledBack) or [`Error::Busy`](crate::Error::Busy),
    /// roll back and run the whole transaction again.
    ///
    /// It calls the procedure `claim_reservation`, so the account needs `EXECUTE`. A live hold locks only its own rows,
    /// and the open transaction delays no other buyer. If this future is dropped, drop the connection too. The
    /// [crate's front page](crate) has an example.
    pub async fn claim_in(&self, transaction: &mut Transaction<'_>, id: &ReservationId) -> Result<ClaimOutcome> {
        self.claim_in_callers(transaction, Claim { key: self.key(id), part: None }).await
    }

    /// [`claim_part`](Self::claim_part) in the caller's transaction, as for [`claim_in`](Self::claim_in).
    pub async fn claim_part_in(
        &self,
        transaction: &mut Transaction<'_>,
        id: &ReservationId,
        part: &Quantities,
    ) -> Result<ClaimOutcome> {
        self.claim_in_callers(transaction, Claim { key: self.key(id), part: Some(part.clone()) }).await
    }

    /// Frees what is held, and rules out a later claim.
    pub async fn release(&self, id: &ReservationId) -> Result<ReleaseOutcome> {
        self.counted(Operation::Release, self.inventory.0.releases.submit(Release(self.key(id)))).await
    }

    /// Keeps a live hold for at least `ttl` from now. It never shortens one.
    pub async fn extend(&self, id: &ReservationId, ttl: Ttl) -> Result<ExtendOutcome> {
        let request = Extend { key: self.key(id), ttl };
        self.counted(Operation::Extend, self.inventory.0.extends.submit(request)).await
    }

    /// Looks up a reservation.
    pub async fn reservation(&self, id: &ReservationId) -> Result<Option<Reservation>> {
        self.direct(Class::Direct, Tag::Read, self.key(id), |session, key| read::reservation(session, key).boxed())
            .await
    }

    /// A page of reservations. Pass each page's `next` with the same filter, until there is none.
    ///
    /// ```no_run
    /// # use holdup_core::*;
    /// # async fn holders(shop: &Shop) -> Result<()> {
    /// let filter = ReservationFilter { item: Some("hat".parse()?), ..ReservationFilter::default() };
    /// for hold in shop.reservations(&filter, None, 50).await?.reservations {
    ///     println!("{} until {}", hold.id, hold.expires_at);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn reservations(
        &self,
        filter: &ReservationFilter,
        after: Option<&ListCursor>,
        limit: usize,
    ) -> Result<ReservationPage> {
        check_page(limit)?;
        self.direct(Class::Direct, Tag::Read, (filter, after), |session, (filter, after)| {
            list(session, self.id, filter, *after, limit).boxed()
        })
        .await
    }
}

impl Shop {
    async fn claim_in_callers(&self, transaction: &mut Transaction<'_>, claim: Claim) -> Result<ClaimOutcome> {
        let work = async { claim::in_callers_transaction(&mut self.callers(transaction)?, &claim).await };
        self.counted(Operation::ClaimInTransaction, work).await
    }

    fn key(&self, id: &ReservationId) -> ReservationKey {
        ReservationKey::new(self.id, id)
    }

    fn callers<'a>(&'a self, transaction: &'a mut Transaction<'_>) -> Result<Session<'a>> {
        Session::callers(&self.inventory.0.database, transaction)
    }

    async fn direct<I: Send, T>(
        &self,
        class: Class,
        tag: Tag,
        input: I,
        work: impl for<'a> Fn(&'a mut Session<'_>, &'a mut I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        self.inventory.0.direct.run(class, tag, input, work).await
    }

    async fn counted<T: Outcome>(&self, operation: Operation, work: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        let result = work.await;
        self.inventory.0.database.stats.answered(operation, &result, started.elapsed());
        result
    }
}

fn check_page(limit: usize) -> Result<(), Invalid> {
    if (1..=limits::PAGE_ROWS).contains(&limit) {
        Ok(())
    } else {
        Err(Invalid(format!("a page has 1 to {} rows", limits::PAGE_ROWS)))
    }
}
