//! The `mysql` stage: what the core has decided is copied to Redis in the background.
//!
//! The queue holds only ids and items, and the copy reads their present state. So the order of requests does not
//! matter, and whatever is dropped here is found by the next repair.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use holdup_core::{Item, ReservationId, ShopId};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::counters::PAGE;
use crate::figures::{Event, Store};
use crate::stores::Stores;
use crate::{Error, Pod, Result, Stage};

const MOST_WAITING: usize = 100_000;
/// The wait between batches, so that a busy pod is not read once for each buyer.
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Mirror(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    shops: BTreeMap<ShopId, Changed>,
    /// Ids and items that are queued or being copied.
    waiting: usize,
    has_worker: bool,
}

#[derive(Default)]
struct Changed {
    ids: BTreeSet<ReservationId>,
    items: BTreeSet<Item>,
}

impl Mirror {
    pub(crate) fn backlog(&self) -> usize {
        self.0.lock().waiting
    }

    /// Empties the queue. If it was empty, the caller stops being its worker.
    fn take(&self) -> Option<BTreeMap<ShopId, Changed>> {
        let mut queue = self.0.lock();
        queue.has_worker = !queue.shops.is_empty();
        queue.has_worker.then(|| std::mem::take(&mut queue.shops))
    }
}

pub(crate) fn follow(
    stores: &Stores,
    ids: impl IntoIterator<Item = ReservationId>,
    items: impl IntoIterator<Item = Item>,
) {
    let Some(rollout) = &stores.pod.0.rollout else { return };
    let Queue { shops, waiting, has_worker } = &mut *rollout.mirror.0.lock();
    if *waiting >= MOST_WAITING {
        return stores.count(Event::MirrorDropped, 1);
    }
    let changed = shops.entry(stores.shop).or_default();
    let before = changed.ids.len() + changed.items.len();
    changed.ids.extend(ids);
    changed.items.extend(items);
    *waiting += changed.ids.len() + changed.items.len() - before;
    if !std::mem::replace(has_worker, true) {
        tokio::spawn(work(stores.pod.clone()));
    }
}

async fn work(pod: Pod) {
    let Some(rollout) = &pod.0.rollout else { return };
    while let Some(shops) = rollout.mirror.take() {
        for (shop, changed) in shops {
            let names = changed.ids.len() + changed.items.len();
            // In any other stage, the step that led there has read the tables itself.
            if let Some(term) = pod.0.watch.last_seen().filter(|term| term.stage == Stage::Mysql) {
                let started = Instant::now();
                match copy(&pod.stores(term, shop), changed).await {
                    Ok(()) => pod.0.figures.time(term, Store::Redis, started.elapsed()),
                    Err(Error::StageChanged) => {}
                    Err(error) => pod.0.figures.mirror_failed(term, names, &error),
                }
            }
            rollout.mirror.0.lock().waiting -= names;
        }
        sleep(PAUSE).await;
    }
}

async fn copy(stores: &Stores, Changed { ids, items }: Changed) -> Result<()> {
    stores.mirror(&Vec::from_iter(ids)).await?;
    for items in Vec::from_iter(items).chunks(PAGE) {
        stores.write(&stores.pod.0.ledger.counts(stores.shop, items).await?, &[]).await?;
    }
    Ok(())
}
