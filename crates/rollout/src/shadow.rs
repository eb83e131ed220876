//! The `shadow` stage: requests that Redis has answered are repeated on the core, and the outcomes compared.
//!
//! The shadow has tables and connections of its own, with a copy of the ledger. So it takes no lock that a real claim
//! needs, and no buyer ever waits for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_core::outside::{Books, Count};
use holdup_core::{Config, Inventory, ReservationId, ShopId};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::sleep;

use crate::figures::{Event, Mismatch, Side};
use crate::pod::touch_tables;
use crate::request::{Gist, Refusal, Request};
use crate::stores::Stores;
use crate::{Error, Example, Result};

const MOST_WAITING: usize = 10_000;
/// Long enough for other processes to repeat what Redis decided just before.
const SECOND_LOOK: Duration = Duration::from_millis(75);
const LAST_LOOK: Duration = Duration::from_secs(1);

/// For each reservation: the number of its last waiting request, and a channel that closes when that is done.
type LastInLine = HashMap<(ShopId, ReservationId), (u64, oneshot::Receiver<()>)>;

pub(crate) struct Shadow {
    config: Config,
    pub(crate) books: Books,
    room: Arc<Semaphore>,
    last_in_line: Mutex<LastInLine>,
}

impl Shadow {
    pub(crate) fn new(real: &Config) -> Result<Self> {
        let mut config = real.clone();
        let too_long = |_| Error::Config("with Redis, a table prefix is at most 25 characters long".into());
        config.table_prefix = format!("{}shadow_", real.table_prefix).parse().map_err(too_long)?;
        config.shares_claims = false;
        let books = Books::new(Inventory::new(config.clone())?);
        Ok(Self { config, books, room: Arc::new(Semaphore::new(MOST_WAITING)), last_in_line: Mutex::default() })
    }

    pub(crate) async fn create(&self) -> Result<()> {
        Ok(holdup_core::migrate(&self.config).await.map(drop)?)
    }

    pub(crate) async fn remove(&self) -> Result<()> {
        Ok(holdup_core::drop_tables(&self.config).await?)
    }

    pub(crate) async fn remove_if_broken(&self) -> Result<()> {
        match touch_tables(self.books.inventory()).await {
            Err(error) if !error.is_retryable() => self.remove().await,
            _ => Ok(()),
        }
    }

    pub(crate) fn backlog(&self) -> usize {
        MOST_WAITING - self.room.available_permits()
    }
}

/// Repeats a request in the background, after this process's earlier ones for the same reservation.
pub(crate) fn repeat<R: Request>(stores: Stores, id: &ReservationId, request: R, decided: Gist) {
    let id = id.clone();
    in_background(stores, move |stores, shadow| {
        let (key, number, (done, closes)) = ((stores.shop, id.clone()), rand::random(), oneshot::channel::<()>());
        let ahead = shadow.last_in_line.lock().insert(key.clone(), (number, closes));
        async move {
            if let Some((_, ahead)) = ahead {
                let _ = ahead.await;
            }
            let result = compare(&stores, &id, &request, &decided).await;
            let mut line = stores.shadow()?.last_in_line.lock();
            if line.get(&key).is_some_and(|(last, _)| *last == number) {
                line.remove(&key);
            }
            drop(done);
            result
        }
    });
}

/// Copies changed stock to the shadow's ledger in the background.
pub(crate) fn restock(stores: Stores, counts: Vec<Count>) {
    in_background(stores, move |stores, _| async move { stores.set_shadow_counts(&counts).await });
}

fn in_background<F>(stores: Stores, start: impl FnOnce(Stores, &Shadow) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let Ok(shadow) = stores.shadow() else { return };
    let Ok(room) = Arc::clone(&shadow.room).try_acquire_owned() else { return stores.count(Event::MirrorDropped, 1) };
    let work = start(stores.clone(), shadow);
    tokio::spawn(async move {
        match work.await {
            Ok(()) | Err(Error::StageChanged) => {}
            Err(error) => stores.pod.0.figures.mirror_failed(stores.term, 1, &error),
        }
        drop(room);
    });
}

async fn compare<R: Request>(stores: &Stores, id: &ReservationId, request: &R, decided: &Gist) -> Result<()> {
    let shop = stores.shadow()?.books.inventory().shop(stores.shop);
    let started = Instant::now();
    let mut found = R::gist(&request.in_mysql(&shop, id).await?);
    stores.pod.0.figures.time(stores.term, Side::Mysql, started.elapsed());
    if found != *decided {
        // Requests reach the two stores in different orders. One that Redis refused steps back, so that the buyer whom
        // Redis served gets the last unit here too.
        if decided.leaves.is_err() {
            stores.copy_to_shadow(&stores.read_one(id, &[]).await?, std::slice::from_ref(id)).await?;
            sleep(SECOND_LOOK).await;
        }
        let mut pause = SECOND_LOOK;
        sleep(pause).await;
        // Another process may be slow to repeat the reserve that this request follows.
        let may_be_early = decided.leaves.is_ok() && found.leaves == Err(Refusal::Reservation);
        while may_be_early && pause < LAST_LOOK && shop.reservation(id).await?.is_none() {
            pause *= 2;
            sleep(pause).await;
        }
        found = R::gist(&request.in_mysql(&shop, id).await?);
    }
    if found == *decided {
        stores.count(Event::Compared, 1);
        return Ok(());
    }

    let view = stores.read_one(id, &[]).await?;
    let kind = match (decided.word, found.word) {
        (redis, mysql) if redis == mysql => Mismatch::Placement,
        (_, "sold_out") => Mismatch::SoldOutInMysql,
        ("sold_out", _) => Mismatch::SoldOutInRedis,
        _ => Mismatch::State,
    };
    let has_moved_on = decided.leaves.is_ok_and(|left| Some(left) != view.hold(id).map(|hold| hold.state));
    if kind == Mismatch::State && has_moved_on {
        stores.count(Event::Overtaken, 1);
    } else {
        let (redis, mysql) = (describe(decided), describe(&found));
        let example = Example { shop: stores.shop, id: id.clone(), operation: R::WORD.to_owned(), redis, mysql };
        stores.count(Event::Compared, 1);
        stores.pod.0.figures.mismatch(stores.term, kind, &example);
    }
    // One mismatch must not cause the next.
    stores.copy_to_shadow(&view, std::slice::from_ref(id)).await.map(drop)
}

fn describe(gist: &Gist) -> String {
    const LINES_SHOWN: usize = 5;
    let lines =
        gist.lines.iter().take(LINES_SHOWN).map(|line| format!(" {}={}@{}", line.item, line.quantity, line.location));
    gist.word.to_owned() + &lines.collect::<String>()
}

impl Stores {
    pub(crate) fn shadow(&self) -> Result<&Shadow> {
        Ok(&self.pod.rollout(self.term.stage)?.shadow)
    }
}
