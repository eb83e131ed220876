//! Sends the reads of many shops in one round trip, so that a pass over a pod does not take one for each shop.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::FutureExt;
use mysql_async::{Row, Value};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::db::{Class, Script, Session, Tag};
use crate::{Error, Inventory, Result, ShopId, Timestamp};

const READS_PER_ROUND_TRIP: usize = 128;
/// Half of the default share of connections, which stock changes need too.
const MOST_WORKERS: usize = 4;

/// Selects of several shops, whose rows are kept apart. None may have NULL in its first column.
#[derive(Default)]
pub(crate) struct PerShop(Script);

impl PerShop {
    /// Leaves the session at `shop`.
    pub(crate) fn add(&mut self, session: &mut Session<'_>, shop: ShopId, select: impl FnOnce(&Session<'_>) -> Script) {
        session.shop = shop;
        self.0.append(select(session));
        // Marks the end of these rows.
        self.0.append("SELECT NULL".to_owned());
    }

    /// The rows of each select in the order added, and the database's clock.
    pub(crate) async fn query(self, session: &mut Session<'_>) -> Result<(Vec<Vec<Row>>, Timestamp)> {
        let (rows, now) = session.query_on_primary(self.0).await?;
        let (mut groups, mut group) = (Vec::new(), Vec::new());
        for row in rows {
            if row.as_ref(0) == Some(&Value::NULL) {
                groups.push(std::mem::take(&mut group));
            } else {
                group.push(row);
            }
        }
        Ok((groups, now))
    }
}

/// Reads that wait for a connection. Those that wait together are sent together.
#[derive(Default)]
pub(super) struct Pipeline(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    reads: VecDeque<Read>,
    workers: usize,
}

struct Read {
    shop: ShopId,
    select: Box<dyn Fn(&Session<'_>) -> Script + Send + Sync>,
    reply: oneshot::Sender<Result<(Vec<Row>, Timestamp)>>,
}

impl Pipeline {
    /// The rows of `select`, and the database's clock just afterwards.
    pub(super) async fn read(
        self: &Arc<Self>,
        inventory: &Inventory,
        shop: ShopId,
        select: impl Fn(&Session<'_>) -> Script + Send + Sync + 'static,
    ) -> Result<(Vec<Row>, Timestamp)> {
        let (reply, answer) = oneshot::channel();
        let config = &inventory.0.database.config;
        {
            let mut queue = self.0.lock();
            if queue.reads.len() >= config.queue_limit.get() {
                return Err(Error::Overloaded);
            }
            queue.reads.push_back(Read { shop, select: Box::new(select), reply });
            if queue.workers < MOST_WORKERS {
                queue.workers += 1;
                tokio::spawn(Arc::clone(self).work(inventory.clone()));
            }
        }
        let answer = tokio::time::timeout(config.timeout, answer).await.map_err(|_| Error::Timeout)?;
        answer.map_err(|_| Error::Unavailable("the task that reads has stopped".into()))?
    }

    async fn work(self: Arc<Self>, inventory: Inventory) {
        while let Some(mut batch) = self.next_batch() {
            let result = inventory.direct(Class::Direct, ShopId(0), Tag::Rollout, &mut batch, |session, batch| {
                let mut selects = PerShop::default();
                for read in &*batch {
                    selects.add(session, read.shop, &read.select);
                }
                selects.query(session).boxed()
            });
            match result.await {
                Ok((groups, now)) => {
                    batch.into_iter().zip(groups).for_each(|(read, rows)| drop(read.reply.send(Ok((rows, now)))));
                }
                Err(error) => batch.into_iter().for_each(|read| drop(read.reply.send(Err(error.clone())))),
            }
        }
    }

    /// Retires the calling worker if nobody waits.
    fn next_batch(&self) -> Option<Vec<Read>> {
        let mut queue = self.0.lock();
        let wanted = std::iter::from_fn(|| queue.reads.pop_front()).filter(|read| !read.reply.is_closed());
        let batch: Vec<_> = wanted.take(READS_PER_ROUND_TRIP).collect();
        queue.workers -= usize::from(batch.is_empty());
        (!batch.is_empty()).then_some(batch)
    }
}
