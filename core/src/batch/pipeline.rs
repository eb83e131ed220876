//! Sends an external store's reads of many shops in one round trip, so that a pass over a pod does not take one for each.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Direct;
use crate::store::external::read::{Rows, Select, query};
use crate::store::{Class, Tag};
use crate::{Error, Result};

const READS_PER_ROUND_TRIP: usize = 128;
/// Half of the default share of connections, which stock changes need too.
const MOST_WORKERS: usize = 4;

type Reply = oneshot::Sender<Result<Rows>>;

/// Reads that wait for a connection. Those that wait together are sent together.
pub(crate) struct Pipeline {
    direct: Arc<Direct>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    reads: VecDeque<(Select, Reply)>,
    workers: usize,
}

impl Pipeline {
    pub(crate) fn new(direct: &Arc<Direct>) -> Arc<Self> {
        Arc::new(Self { direct: Arc::clone(direct), queue: Mutex::default() })
    }

    pub(crate) async fn read(self: &Arc<Self>, select: Select) -> Result<Rows> {
        let (reply, answer) = oneshot::channel();
        let config = &self.direct.database.config;
        {
            let mut queue = self.queue.lock();
            if queue.reads.len() >= config.queue_limit.get() {
                return Err(Error::Overloaded);
            }
            queue.reads.push_back((select, reply));
            if queue.workers < MOST_WORKERS {
                queue.workers += 1;
                tokio::spawn(Arc::clone(self).work());
            }
        }
        let answer = tokio::time::timeout(config.timeout, answer).await.map_err(|_| Error::Timeout)?;
        answer.map_err(|_| Error::Unavailable("the task that reads has stopped".into()))?
    }

    async fn work(self: Arc<Self>) {
        while let Some((selects, replies)) = self.next_batch() {
            let answers = self
                .direct
                .run(Class::Direct, Tag::Rollout, selects, |session, selects| query(session, selects).boxed());
            match answers.await {
                Ok(answers) => replies.into_iter().zip(answers).for_each(|(reply, rows)| drop(reply.send(Ok(rows)))),
                Err(error) => replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone())))),
            }
        }
    }

    /// Retires the calling worker if nobody waits.
    fn next_batch(&self) -> Option<(Vec<Select>, Vec<Reply>)> {
        let mut queue = self.queue.lock();
        let wanted = std::iter::from_fn(|| queue.reads.pop_front()).filter(|(_, reply)| !reply.is_closed());
        let (selects, replies): (Vec<_>, Vec<_>) = wanted.take(READS_PER_ROUND_TRIP).unzip();
        queue.workers -= usize::from(selects.is_empty());
        (!selects.is_empty()).then_some((selects, replies))
    }
}
