//! The `shadow` stage: requests that Redis has answered are repeated on the core, and the outcomes compared.
//!
//! The shadow has tables and connections of its own, with a copy of the ledger. So it takes no lock that a real claim
//! needs, and no buyer ever waits for it.

mod compare;
mod decisions;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use holdup_core::external::{Count, Decision, ExternalRecord, Tables, Version};
use holdup_core::{Config, Inventory, Item, ReservationId, ShopId, StockLevel};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::decisions::DecisionWriter;
use crate::figures::Event;
use crate::pod::probe_tables;
use crate::request::Request;
use crate::stage::{Phase, Source, Term};
use crate::stores::Stores;
use crate::{Error, Result, Stage};

const MOST_WAITING: usize = 10_000;
/// The refusals of a sell-out must leave room for the requests that made holds.
const MOST_WAITING_FOR_A_REFUSAL: usize = MOST_WAITING / 2;

/// For each reservation: the number of its last waiting request, and a channel on which it passes on, when it is done,
/// the version of the last decision that was repeated.
type LastInLine = HashMap<(ShopId, ReservationId), (u64, oneshot::Receiver<Option<Version>>)>;
type StockReads = HashMap<(ShopId, Item), Shared<BoxFuture<'static, holdup_core::Result<Vec<StockLevel>>>>>;

pub(crate) struct Shadow {
    config: Config,
    pub(crate) tables: Tables,
    /// How many requests of each epoch are waiting.
    waiting: Mutex<BTreeMap<u64, usize>>,
    last_in_line: Mutex<LastInLine>,
    decisions: DecisionWriter,
    stock_reads: Arc<Mutex<StockReads>>,
}

impl Shadow {
    pub(crate) fn new(real: &Config) -> Result<Self> {
        let mut config = real.clone();
        let too_long = |_| Error::Config("with Redis, a table prefix is at most 25 characters long".into());
        config.table_prefix = format!("{}shadow_", real.table_prefix).parse().map_err(too_long)?;
        let tables = Tables::new(Inventory::new(config.clone())?);
        Ok(Self {
            config,
            tables,
            waiting: Mutex::default(),
            last_in_line: Mutex::default(),
            decisions: DecisionWriter::default(),
            stock_reads: Arc::default(),
        })
    }

    pub(crate) async fn create(&self) -> Result<()> {
        Ok(holdup_core::migrate(&self.config).await.map(drop)?)
    }

    /// For the start of a rollout, whose last step drops the tables.
    pub(crate) async fn create_if_removable(&self) -> Result<()> {
        holdup_core::require_drop_privileges(&self.config).await?;
        self.create().await
    }

    pub(crate) async fn migration_sql(&self) -> Result<holdup_core::MigrationSql> {
        Ok(holdup_core::migration_sql(&self.config).await?)
    }

    pub(crate) async fn remove(&self) -> Result<()> {
        Ok(holdup_core::drop_tables(&self.config).await?)
    }

    pub(crate) async fn remove_if_broken(&self) -> Result<()> {
        match probe_tables(self.tables.inventory()).await {
            Err(error) if !error.is_retryable() => self.remove().await,
            _ => Ok(()),
        }
    }

    pub(crate) fn backlog(&self) -> usize {
        self.waiting.lock().values().sum()
    }

    pub(crate) fn has_requests_before(&self, epoch: u64) -> bool {
        self.waiting.lock().range(..epoch).next().is_some()
    }

    fn is_last_in_line(&self, key: &(ShopId, ReservationId), number: u64) -> bool {
        self.last_in_line.lock().get(key).is_some_and(|(last, _)| *last == number)
    }

    fn leave_line(&self, key: &(ShopId, ReservationId), number: u64) {
        let mut line = self.last_in_line.lock();
        if line.get(key).is_some_and(|(last, _)| *last == number) {
            line.remove(key);
        }
    }

    /// Callers share the read in flight, since a sell-out refuses many buyers of one item.
    fn stock(&self, shop: ShopId, item: &Item) -> impl Future<Output = holdup_core::Result<Vec<StockLevel>>> + use<> {
        let start = |key: &(ShopId, Item)| {
            let (shop, key, reads) = (self.tables.inventory().shop(shop), key.clone(), Arc::clone(&self.stock_reads));
            let task = tokio::spawn(async move {
                let levels = shop.stock(&key.1).await;
                reads.lock().remove(&key);
                levels
            });
            let stopped = |_| Err(holdup_core::Error::Unavailable("the task that reads stock has stopped".into()));
            task.map(move |joined| joined.unwrap_or_else(stopped)).boxed().shared()
        };
        self.stock_reads.lock().entry((shop, item.clone())).or_insert_with_key(start).clone()
    }
}

/// Repeats a request in the background, after this process's earlier ones for the same reservation.
pub(crate) fn repeat<R: Request>(
    stores: Stores,
    id: &ReservationId,
    request: R,
    outcome: R::Outcome,
    decision: Option<Decision>,
) {
    let (id, is_served) = (id.clone(), R::comparable(&outcome).leaves.is_ok());
    in_background(stores, if is_served { MOST_WAITING } else { MOST_WAITING_FOR_A_REFUSAL }, move |stores, shadow| {
        let (key, number, (done, next)) = ((stores.shop, id.clone()), rand::random(), oneshot::channel());
        let ahead = shadow.last_in_line.lock().insert(key.clone(), (number, next));
        async move {
            let shadow = stores.shadow()?;
            let mut result = match decision.clone() {
                Some(decision) => shadow.decisions.save(&shadow.tables, key.clone(), decision).await,
                None => Ok(()),
            };
            let mut repeated = if let Some((_, ahead)) = ahead { ahead.await.ok().flatten() } else { None };
            // Without its decision the request is left out, so that a repair sees a difference and mends both.
            if result.is_ok() {
                result = compare::compare(&stores, &id, &request, &outcome, decision.as_ref()).await;
                let version = |decision: Decision| if result.is_ok() { decision.version } else { Version::default() };
                repeated = decision.map(version).or(repeated);
            }
            // The requests still in line are to be compared with what Redis had before them.
            if let Some(version) = repeated.filter(|_| shadow.is_last_in_line(&key, number)) {
                result = result.and(stores.apply_later_decisions(&id, version).await);
            }
            if is_served {
                result = result.and(restore_after_loss(&stores, &id).await);
            }
            shadow.leave_line(&key, number);
            let _ = done.send(repeated);
            result
        }
    });
}

/// If Redis has been refilled since it answered, the refill may have read the shadow before this request got there.
async fn restore_after_loss(stores: &Stores, id: &ReservationId) -> Result<()> {
    let term = stores.pod.0.watch.term().await?;
    let is_same_stage = term.stage == Stage::Shadow && term.first_epoch_of_stage == stores.term.first_epoch_of_stage;
    if is_same_stage && term.filled_in > stores.term.epoch && term.phase != Phase::Moving {
        let stores = stores
            .pod
            .stores(Term { phase: Phase::CatchingUp(Source::Shadow), loads_on_use: true, ..term }, stores.shop);
        stores.adopt(&stores.shadow()?.tables.holds(stores.shop, std::slice::from_ref(id)).await?).await?;
    }
    Ok(())
}

/// Copies changed stock to the shadow's ledger in the background.
pub(crate) fn restock(stores: Stores, counts: Vec<Count>) {
    in_background(stores, MOST_WAITING, move |stores, _| async move { stores.set_shadow_counts(&counts).await });
}

fn in_background<F>(stores: Stores, most_waiting: usize, start: impl FnOnce(Stores, &Shadow) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let Ok(shadow) = stores.shadow() else { return };
    if shadow.backlog() >= most_waiting {
        return stores.count(Event::MirrorDropped, 1);
    }
    *shadow.waiting.lock().entry(stores.term.epoch).or_default() += 1;
    let work = start(stores.clone(), shadow);
    tokio::spawn(async move {
        match work.await {
            Ok(()) | Err(Error::StageChanged) => {}
            Err(error) => stores.pod.0.figures.mirror_failed(stores.term, 1, &error),
        }
        if let Ok(shadow) = stores.shadow() {
            shadow.waiting.lock().retain(|epoch, count| {
                *count -= usize::from(*epoch == stores.term.epoch);
                *count > 0
            });
        }
    });
}

impl Stores {
    pub(crate) fn shadow(&self) -> Result<&Shadow> {
        Ok(&self.pod.rollout(self.term.stage)?.shadow)
    }

    async fn hold_in_shadow(&self, id: &ReservationId) -> Result<Option<ExternalRecord>> {
        Ok(self.shadow()?.tables.holds(self.shop, std::slice::from_ref(id)).await?.remove(id))
    }
}
